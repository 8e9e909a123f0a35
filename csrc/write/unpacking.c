#include "write/unpacking.h"

#include "arch/unpack/bundles.h"
#include "base/text.h"
#include "compute/dequantize.h"
#include "model/report.h"
#include "write/factors.h"
#include "write/llama_cpp.h"
#include "write/rules.h"

typedef struct request {
    const wb_model *model;
    const wb_format *format;
    wb_write_options *options;
    wb_bundles bundles;
} request;

/* The encoding or WB_SKIP that the caller gives a name; NULL keeps its bytes. */
static const char *wish_for(const request *self, wb_str name) {
    const wb_write_options *options = self->options;
    size_t index = wb_index_find(&self->model->names, name);
    if (options->choices)
        return index == WB_ABSENT ? NULL : options->choices[index];
    for (size_t i = 0; i < options->rule_count; i++)
        if (wb_rule_matches(&options->rules[i], name))
            return options->rules[i].encoding;
    return NULL;
}

static bool is_skipped(const request *self, wb_str name) {
    return wb_str_is(wb_cstr(wish_for(self, name)), WB_SKIP);
}

/* Whether all the members are kept as they are, or else all skipped. */
static bool stays_whole(const request *self, const wb_bundle *bundle) {
    bool for_runtime = self->format == &wb_format_gguf || self->format == &wb_format_p64;
    size_t skipped = 0, kept = 0;
    for (size_t i = 0; i < bundle->count; i++) {
        const wb_tensor *member = bundle->members[i];
        skipped += is_skipped(self, member->name);
        kept += !wish_for(self, member->name) && self->format->holds(&member->form);
    }
    if (for_runtime && !(self->format == &wb_format_gguf && wb_bundle_is_for_llama_cpp(bundle)))
        return false;
    return skipped == bundle->count || (kept == bundle->count && !wish_for(self, bundle->name));
}

/* Whether any tensor is skipped, re-encoded or unpacked, so that the config would be untrue. */
static bool changes_any(const request *self) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(self->model, i)); i++)
        if (wish_for(self, tensor->name) || !self->format->holds(&tensor->form) ||
            wb_quantized_behind(tensor))
            return true;
    return false;
}

static bool reencodes_all(const wb_write_options *options) {
    return options->encoding || options->mix || options->size || options->ffn || options->layout;
}

/* The members of an unknown scheme's weights are unknown too, so nothing of it may be touched. */
static wb_status only_copies(const request *self, bool *out, wb_error *err) {
    const wb_bundle *bundle;
    bool declared;
    WB_TRY(wb_model_declares_scheme(self->model, &declared, err));
    bool touched = declared && changes_any(self);
    if (touched)
        WB_TRY(wb_require_known_scheme(self->model, err));
    *out = !reencodes_all(self->options) && (!touched || wb_bundle_at(&self->bundles, 0));
    for (size_t i = 0; *out && (bundle = wb_bundle_at(&self->bundles, i)); i++)
        *out = stays_whole(self, bundle);
    return WB_OK;
}

static wb_status add_members(const wb_bundle *bundle, wb_model *model, wb_error *err) {
    for (size_t i = 0; i < bundle->count; i++)
        if (!wb_model_find(model, bundle->members[i]->name))
            WB_TRY(wb_model_add(model, bundle->members[i]->name, bundle->members[i], err));
    return WB_OK;
}

/* The same tensors, and after them the members that a selection has left behind. */
static wb_status complete(const request *self, wb_model **out, wb_error *err) {
    const wb_bundle *bundle;
    if (!self->model->whole || !wb_bundle_at(&self->bundles, 0)) {
        *out = wb_model_retain(self->model);
        return WB_OK;
    }
    WB_TRY(wb_model_new(self->model, out, err));
    WB_TRY(wb_model_add_all(*out, self->model, err));
    for (size_t i = 0; (bundle = wb_bundle_at(&self->bundles, i)); i++)
        WB_TRY(add_members(bundle, *out, err));
    return WB_OK;
}

/* What was chosen for a weight's codes is the choice for the weight. */
static wb_status follow_choices(request *self, const wb_model *result, wb_arena *arena,
                                wb_error *err) {
    const char **choices =
        (const char **)wb_arena_alloc(arena, wb_model_count(result) + 1, sizeof *choices);
    const wb_tensor *tensor;
    if (!choices)
        return wb_fail_memory(err);
    for (size_t i = 0; (tensor = wb_model_tensor(result, i)); i++) {
        const wb_bundle *bundle = wb_bundle_named(&self->bundles, tensor->name);
        choices[i] = wish_for(self, bundle ? bundle->members[0]->name : tensor->name);
    }
    self->options->choices = choices;
    return WB_OK;
}

static wb_status prepare(request *self, wb_arena *arena, wb_model **out, wb_error *err) {
    bool copies;
    WB_TRY(wb_bundles_find(self->model, &self->bundles, err));
    WB_TRY(only_copies(self, &copies, err));
    WB_TRY(copies ? complete(self, out, err) : wb_model_unpack(self->model, out, err));
    return self->options->choices ? follow_choices(self, *out, arena, err) : WB_OK;
}

wb_status wb_unpack_for_writing(const wb_model *model, const wb_format *format,
                                wb_write_options *options, wb_arena *arena, wb_model **out,
                                wb_error *err) {
    request self = {.model = model, .format = format, .options = options};
    wb_model *result = NULL;
    wb_status status = prepare(&self, arena, &result, err);
    wb_bundles_free(&self.bundles);
    if (status)
        wb_model_release(result);
    else
        *out = result;
    return status;
}

/* A block type that holds the values exactly stays, where the format has it. Floats become the
 * type that the model is run in, since f32 would double the size for nothing. */
static const wb_encoding *usual_encoding(const wb_choices *choices, const wb_tensor *tensor) {
    const wb_quantized *weight = wb_quantized_behind(tensor);
    bool is_computed_float = tensor->form.encoding->id == WB_F32 || tensor->unrounded;
    if (!weight || (!is_computed_float && choices->format->holds(&tensor->form)))
        return NULL;
    bool needs_f32 = choices->for_llama_cpp && !wb_llama_cpp_quantizes(tensor);
    return needs_f32 ? WB_ENCODING(WB_F32) : weight->model_type;
}

wb_status wb_choose_for_unpacked(wb_choices *choices, wb_error *err) {
    const wb_encoding *narrow = NULL;
    size_t rounded = 0;
    for (wb_choice *choice = choices->begin; choice < choices->end; choice++) {
        if (choice->encoding || choice->skipped)
            continue;
        WB_TRY(wb_choose_unscaled(choices, choice, err));
        const wb_encoding *usual = usual_encoding(choices, choice->tensor);
        if (usual)
            wb_decide(choice, usual);
        if (usual && usual->id != WB_F32) {
            narrow = usual;
            rounded++;
        }
    }
    if (narrow)
        wb_report_add(choices->report, WB_NOTE_FALLBACK,
                      "unpacked weights (%zu here) are rounded to %s, the type that the model runs "
                      "in: the encoding f32 keeps every bit",
                      rounded, narrow->name);
    return WB_OK;
}
