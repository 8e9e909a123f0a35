#include "write/plan.h"

#include <math.h>

#include "compute/rounded.h"
#include "model/packed.h"
#include "model/renaming.h"
#include "model/ties.h"
#include "write/config_dtype.h"
#include "write/factors.h"
#include "write/llama_cpp.h"
#include "write/survival.h"
#include "write/unpacking.h"

typedef struct planner {
    const wb_model *model;
    const wb_format *format;
    const wb_write_options *options;
    wb_report *report;
    wb_model *planned;
    const wb_choices *choices;
    wb_tie_keeper ties;
    size_t nearest_blocks; /* the tensors that stochastic rounding was asked for and cannot help */
} planner;

static wb_status encode(planner *p, const wb_tensor *tensor, const wb_encoding *wanted,
                        const wb_encode_options *how, wb_tensor **out, wb_error *err) {
    bool stochastic = wb_wants_stochastic_rounding(p->options);
    wb_tensor *encoded;
    WB_TRY(wb_tensor_encode(tensor, wanted, how, &encoded, err));
    p->nearest_blocks += stochastic && encoded != tensor && !wb_encoding_is_dense(wanted);
    wb_status status = wb_tensor_round(tensor, encoded, stochastic, out, err);
    wb_tensor_release(encoded);
    return status;
}

/* Tied tensors share one re-encoding, so that they are still stored once. */
static wb_status encode_once(planner *p, const wb_choice *choice, wb_tensor **out, wb_error *err) {
    const wb_tensor *tensor = choice->tensor;
    const wb_encoding *wanted = wb_chosen_encoding(choice);
    const wb_tensor *shared = wb_tie_keeper_shared(&p->ties, tensor, p->planned, wanted);
    if (shared) {
        *out = wb_tensor_retain(shared);
        return WB_OK;
    }
    const wb_tensor *merged = wb_tie_keeper_merged(&p->ties, tensor);
    const wb_source *bytes = tensor->streams[WB_STREAM_DATA];
    if (bytes->data || wb_source_is_remote(bytes) || merged)
        WB_TRY(wb_ties_add(&p->ties.encoded, tensor, err));
    wb_encode_options how = wb_encode_options_for(p->choices, choice);
    return encode(p, merged ? merged : tensor, wanted, &how, out, err);
}

/* For a form that the format has no code for. Rearranging floats loses nothing, so that needs no
 * asking; decoding a quantized tensor does. */
static wb_status substitute(const planner *p, const wb_tensor *tensor, wb_tensor **out,
                            wb_error *err) {
    const wb_encoding *own = tensor->form.encoding;
    const wb_encoding *plain = wb_encoding_is_dense(own) ? own : WB_ENCODING(WB_F32);
    wb_form form = wb_form_as(&tensor->form, plain);
    bool weights = wb_encoding_holds_weights(own);
    if (p->choices->overall && weights && !p->format->holds(&form))
        form.encoding = WB_ENCODING(WB_F32);
    bool allowed =
        wb_encoding_is_dense(own) || wb_encoding_is_sparse(own) || (p->choices->overall && weights);
    if (!allowed || !p->format->holds(&form))
        return wb_fail(err, WB_ERR_UNSUPPORTED, "tensor '%.*s': %s has no code for %s %s: %s",
                       WB_SHOW(tensor->name), p->format->name, own->name,
                       wb_form_shape_text(&tensor->form).text,
                       weights ? "pass an encoding, such as f16 or f32, or choose another format"
                               : "skip or cast the tensor, or choose another format");
    wb_report_about(p->report, WB_NOTE_FALLBACK, tensor->name,
                    "is stored as row-major %s: %s has no code for %s in %s", form.encoding->name,
                    p->format->name, own->name, wb_layout_name(tensor->form.layout));
    return wb_tensor_encode(tensor, form.encoding, NULL, out, err);
}

/* A row compares with the tensors of the source, as they were before any renaming. */
static wb_report_row from_source(const wb_model *model, wb_report_row row) {
    const wb_former *former = wb_model_former(model, row.name);
    if (!former || !former->source_count)
        return row;
    uint64_t nbytes = 0;
    for (size_t i = 0; i < former->source_count; i++)
        nbytes += wb_tensor_nbytes(former->sources[i]);
    row.source_encoding = former->sources[0]->form.encoding;
    row.source_nbytes = nbytes / former->sibling_count;
    return row;
}

static void add_row(planner *p, const wb_choice *choice, const wb_tensor *stored) {
    const wb_tensor *tensor = choice->tensor;
    wb_report_row row = {.name = tensor->name,
                         .source_encoding = tensor->form.encoding,
                         .encoding = stored->form.encoding,
                         .source_nbytes = wb_tensor_nbytes(tensor),
                         .nbytes = wb_tensor_nbytes(stored),
                         .survived = NAN,
                         .expected_error = choice->expected_error};
    wb_report_add_row(p->report, from_source(p->model, row));
}

static wb_status apply_choice(planner *p, const wb_choice *choice, wb_tensor **out, wb_error *err) {
    if (choice->encoding)
        return encode_once(p, choice, out, err);
    if (!p->format->holds(&choice->tensor->form))
        return substitute(p, choice->tensor, out, err);
    if (choice->tensor->unadapted)
        return encode_once(p, choice, out, err);
    *out = wb_tensor_retain(choice->tensor);
    return WB_OK;
}

static wb_status require_storable(const wb_format *format, wb_str name, const wb_tensor *stored,
                                  wb_error *err) {
    if (!format->holds(&stored->form))
        return wb_fail(err, WB_ERR_UNSUPPORTED, "tensor '%.*s': %s cannot hold %s of shape %s",
                       WB_SHOW(name), format->name, stored->form.encoding->name,
                       wb_form_shape_text(&stored->form).text);
    if (format != &wb_format_hk &&
        wb_tensor_nbytes(stored) != wb_tensor_stream_size(stored, WB_STREAM_DATA))
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "tensor '%.*s' has a scale or residual stream, which only HK can store: "
                       "pass another encoding, or write HK",
                       WB_SHOW(name));
    return WB_OK;
}

static wb_status plan_tensor(planner *p, const wb_choice *choice, wb_error *err) {
    const wb_tensor *tensor = choice->tensor;
    if (choice->skipped) {
        wb_report_add(p->report, WB_NOTE_INFO, "tensor '%.*s' is skipped", WB_SHOW(tensor->name));
        return WB_OK;
    }
    const wb_former *former = wb_model_former(p->model, tensor->name);
    if (former && former->refusal)
        return wb_fail_hint(
            err, WB_ERR_UNSUPPORTED, wb_hint_for_tensor("encoding", tensor->name, WB_SKIP),
            "%s: keep the names, or if the model does without it, leave it out with",
            former->refusal);
    wb_tensor *stored;
    WB_TRY(apply_choice(p, choice, &stored, err));
    wb_status status = require_storable(p->format, tensor->name, stored, err);
    if (!status)
        add_row(p, choice, stored);
    if (!status)
        status = wb_model_add(p->planned, tensor->name, stored, err);
    wb_tensor_release(stored);
    return status;
}

static void summarise(const planner *p) {
    if (p->nearest_blocks)
        wb_report_add(p->report, WB_NOTE_FALLBACK,
                      "stochastic rounding is for float types: quantized tensors (%zu here) get "
                      "their nearest codes",
                      p->nearest_blocks);
}

static wb_status plan_all(planner *p, wb_error *err) {
    for (const wb_choice *choice = p->choices->begin; choice < p->choices->end; choice++)
        WB_TRY(wb_tie_keeper_show(&p->ties, choice->tensor, err));
    for (const wb_choice *choice = p->choices->begin; choice < p->choices->end; choice++)
        WB_TRY(plan_tensor(p, choice, err));
    WB_TRY(wb_add_factors(p->choices, p->planned, err));
    WB_TRY(wb_update_config_dtype(p->choices, p->planned, err));
    summarise(p);
    return wb_label_for_llama_cpp(p->choices, p->planned, err);
}

static wb_status plan_model(const wb_model *model, const wb_format *format,
                            const wb_write_options *options, wb_report *report, wb_model **out,
                            wb_error *err) {
    wb_choices choices = {.model = model, .format = format, .options = options, .report = report};
    planner p = {.model = model,
                 .format = format,
                 .options = options,
                 .report = report,
                 .choices = &choices};
    WB_TRY(wb_model_new(model, &p.planned, err));
    wb_status status = wb_choose(&choices, err);
    if (!status)
        status = plan_all(&p, err);
    wb_choices_free(&choices);
    wb_tie_keeper_free(&p.ties);
    if (status)
        wb_model_release(p.planned);
    else
        *out = p.planned;
    return status;
}

wb_status wb_plan_tensors(const wb_model *model, const wb_format *format,
                          const wb_write_options *options, wb_report *report, wb_model **out,
                          wb_error *err) {
    wb_write_options adapted = *options;
    wb_arena arena = {0};
    wb_model *prepared = NULL;
    wb_status status = wb_unpack_for_writing(model, format, &adapted, &arena, &prepared, err);
    if (!status)
        status = plan_model(prepared, format, &adapted, report, out, err);
    wb_model_release(prepared);
    wb_arena_free(&arena);
    return status;
}
