/* Giving a model the names, row order and metadata that llama.cpp, or HK's engine, reads. */
#include <inttypes.h>

#include "arch/file_types.h"
#include "arch/labels.h"
#include "arch/misfits.h"
#include "arch/naming.h"
#include "arch/pooling.h"
#include "arch/provenance.h"
#include "arch/roles.h"
#include "arch/settings.h"
#include "arch/tokenizer/tokenizer.h"
#include "base/text.h"

typedef struct conversion {
    wb_converter *converter;
    const wb_naming *naming;
    const wb_model *from;
    wb_fields config; /* the text model's */
    wb_model *settings, *to;
    wb_scope scope; /* of the settings */
    wb_provenance provenance;
    wb_json *dropped; /* for each part that is left out, the first of its tensors */
} conversion;

static bool is_for(const wb_naming *naming, const char *format) {
    return strcmp(naming->format, format) == 0;
}

static bool is_converted_key(const wb_converter *converter, wb_table table, wb_str name) {
    (void)converter;
    return table == WB_METADATA &&
           (wb_str_is(name, "format") || wb_str_is(name, WB_ROPE_STYLE_KEY));
}

static bool is_converted_file(const wb_converter *converter, wb_table table, wb_str name) {
    (void)converter;
    return table == WB_FILES && (wb_is_tokenizer_file(name) || wb_str_is(name, "config.json") ||
                                 wb_str_is(name, "generation_config.json"));
}

static bool is_converted(const wb_converter *converter, wb_table table, wb_str name) {
    return is_converted_key(converter, table, name) || is_converted_file(converter, table, name);
}

static bool is_nothing(const wb_converter *converter, wb_table table, wb_str name) {
    (void)converter, (void)table, (void)name;
    return false;
}

/* llama.cpp computes with vectors, and a few other tensors, only in f32. */
static const wb_tensor *widen(wb_converter *converter, const wb_tensor *tensor,
                              const wb_tensor_rule *rule) {
    bool needed = tensor->form.ndim < 2 || (rule && wb_field_flag(rule->fields, "f32", false));
    return needed ? wb_converter_widen(converter, tensor) : tensor;
}

/* ---- From Hugging Face's names -------------------------------------------------------------- */

/* A config that belongs to other weights would give a model that loads and talks nonsense. */
static void check_axis(const conversion *self, const wb_placed *placed, const char *what,
                       int axis) {
    const wb_json *expression = wb_field(placed->match.rule->fields, what);
    const wb_form *form = &placed->tensor->form;
    if (!expression)
        return;
    wb_scope scope = self->scope;
    scope.layer = placed->match.layer;
    const wb_json *length = wb_evaluate(&scope, expression).json;
    uint64_t wanted;
    if (wb_json_to_u64(length, &wanted) && (axis < 0 || form->shape[axis] != wanted))
        wb_reading_fail(&self->converter->reading, WB_ERR_FORMAT,
                        "%s: by %s, tensor '%.*s' must have %" PRIu64 " %s, but its shape is %s",
                        self->config.where, wb_config_terms(&self->converter->family, expression),
                        WB_SHOW(placed->name), wanted, what, wb_form_shape_text(form).text);
}

static void take_placed(conversion *self, wb_placed placed) {
    int ndim = placed.tensor->form.ndim;
    bool is_bias = wb_str_ends_with(placed.name, "bias");
    check_axis(self, &placed, "rows", ndim - (ndim > 1 && !is_bias ? 2 : 1));
    if (!is_bias)
        check_axis(self, &placed, "columns", ndim - 1);
    placed.tensor = widen(self->converter, placed.tensor, placed.match.rule);
    const wb_encoding *former = placed.sources[0]->form.encoding;
    wb_arena *arena = &self->converter->reading.arena;
    if (placed.tensor->form.encoding->id == WB_F32 &&
        (former->id == WB_F16 || former->id == WB_BF16))
        wb_json_add(arena, self->provenance.widened, placed.name,
                    wb_json_string(arena, wb_cstr(former->name)));
    wb_add_placed(self->converter, self->to, placed.name, &placed, NULL);
}

/* Nothing is lost with a tied head that was saved beside its embedding. */
static void take_dropped(conversion *self, const wb_placed *placed) {
    wb_arena *arena = &self->converter->reading.arena;
    const wb_tensor *embedding = wb_model_find(self->to, wb_cstr(WB_EMBEDDING));
    if (wb_json_get(self->dropped, placed->dropped) ||
        (embedding && wb_converter_same(self->converter, placed->tensor, embedding)))
        return;
    wb_json_set(arena, self->dropped, placed->dropped, wb_json_string(arena, placed->name));
}

static void take_unplaced(conversion *self, const wb_placed *placed) {
    wb_converter *converter = self->converter;
    wb_reading *reading = &converter->reading;
    if (!wb_is_buffer(&converter->family, placed->name)) {
        wb_add_placed(converter, self->to, placed->name, placed,
                      wb_reading_printf(reading,
                                        "%s: llama.cpp's %s has no place for tensor '%.*s'",
                                        wb_model_label(self->from), converter->family.architecture,
                                        WB_SHOW(placed->name)));
    } else if (!wb_provenance_add_buffer(converter, &self->provenance, placed->tensor)) {
        wb_report_add(converter->report, WB_NOTE_LOSS,
                      "the buffer '%.*s' is left out: llama.cpp computes its own",
                      WB_SHOW(placed->name));
    }
}

static bool is_rootless(const wb_family *family, const wb_model *model) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++)
        if (wb_without_root(family, tensor->name).size != tensor->name.size)
            return false;
    return true;
}

/* HK's engine reads either order of q's and k's rows, and its own converter leaves them alone. */
static bool keeps_row_order(const conversion *self) {
    return is_for(self->naming, "hk") && wb_field(self->converter->family.fields, "hk_rope_style");
}

static void take_tensors(conversion *self) {
    wb_converter *converter = self->converter;
    const wb_family *family = &converter->family;
    wb_arrangement all = {.how = {.scope = self->scope, .to = WB_GGUF}};
    all.how.scope.fields.where = wb_model_label(self->from);
    all.how.interleaved = wb_family_interleaves(family) && !keeps_row_order(self);
    wb_arrange(converter, self->from, &all);
    for (const wb_placed *placed = all.begin; placed != all.end && !wb_converter_failed(converter);
         placed++) {
        if (placed->match.rule)
            take_placed(self, *placed);
        else if (!placed->dropped)
            take_unplaced(self, placed);
    }
    for (const wb_placed *placed = all.begin; placed != all.end; placed++)
        if (placed->dropped)
            take_dropped(self, placed);
    const wb_tensor *generated;
    for (size_t i = 0; (generated = wb_model_tensor(self->settings, i)); i++)
        WB_THEN(&converter->reading,
                wb_model_add(self->to, generated->name, generated, converter->reading.err));
    self->provenance.rootless = is_rootless(family, self->from);
    self->provenance.forms = all.forms;
}

static bool has_rule_for_head(const conversion *self) {
    const wb_family *family = &self->converter->family;
    return wb_match_name(family, &self->scope, WB_GGUF, wb_cstr(WB_HEAD), NULL).rule != NULL;
}

static void note_losses(const conversion *self) {
    wb_converter *converter = self->converter;
    WB_JSON_EACH(part, self->dropped) {
        wb_report_add(converter->report, WB_NOTE_LOSS,
                      "the GGUF leaves out %.*s, such as tensor '%.*s'", WB_SHOW(part->key),
                      WB_SHOW(part->text));
    }
    bool tied = wb_family_ties_head(&converter->family, self->config);
    if (!tied && wb_embedding_rows(self->to) && !wb_model_find(self->to, wb_cstr(WB_HEAD)) &&
        has_rule_for_head(self))
        wb_report_add(converter->report, WB_NOTE_LOSS,
                      "the model has no lm_head.weight, though its config does not tie it: "
                      "llama.cpp will use the embedding in its place");
}

static void set_count(const conversion *self, const char *key, uint64_t count) {
    wb_converter_set(self->converter, self->to, key,
                     wb_value_from_int(WB_TYPE_U32, (int64_t)count));
}

static void set_file_type(const conversion *self) {
    const wb_tensor *embedding = wb_model_find(self->to, wb_cstr(WB_EMBEDDING));
    wb_encoding_id id = embedding ? embedding->form.encoding->id : WB_UNKNOWN;
    wb_file_type type;
    /* An embedding of fewer bits says little about the other tensors. */
    if ((id == WB_F32 || id == WB_F16 || id == WB_BF16) && wb_file_type_of(id, &type))
        set_count(self, WB_FILE_TYPE_KEY, type);
}

static void take_metadata(conversion *self) {
    wb_converter *converter = self->converter;
    const char *architecture = converter->family.architecture;
    const wb_value *value;
    wb_str key;
    wb_converter_set_text(converter, self->to, WB_ARCHITECTURE_KEY, wb_cstr(architecture));
    for (size_t i = 0; (value = wb_model_entry(self->settings, WB_METADATA, i, &key)); i++)
        wb_converter_set(converter, self->to, wb_reading_text(&converter->reading, key), *value);
    if (wb_embedding_rows(self->to))
        set_count(self, wb_reading_printf(&converter->reading, "%s.vocab_size", architecture),
                  wb_embedding_rows(self->to));
    if (!is_for(self->naming, "p64")) { /* which would only list these as lost */
        set_file_type(self);
        wb_provenance_store(converter, &self->provenance, self->from, self->to);
        wb_label_model(converter, self->from, self->to);
    }
    wb_pooling_to_keys(converter, self->from, self->to, !is_for(self->naming, "p64"));
    if (!is_for(self->naming, "hk"))
        wb_remove_kept_files(converter, self->to);
    if (keeps_row_order(self))
        wb_converter_set_text(converter, self->to, WB_ROPE_STYLE_KEY, wb_cstr("neox"));
    wb_tokenizer_request request = {self->from,
                                    self->naming->pre_tokenizer,
                                    wb_embedding_rows(self->to),
                                    self->config.json,
                                    wb_field(converter->family.fields, "tokenizer"),
                                    converter->report};
    WB_THEN(&converter->reading, wb_tokenizer_to_keys(&request, self->to, converter->reading.err));
}

static const wb_model *from_hf_names(wb_converter *converter, const wb_model *from,
                                     const wb_naming *naming, wb_fields config) {
    conversion self = {converter,
                       naming,
                       from,
                       wb_family_text_config(&converter->family, config),
                       .provenance = wb_provenance_new(converter),
                       .dropped = wb_json_new(&converter->reading.arena, WB_JSON_OBJECT)};
    self.settings = wb_settings_of_config(converter, self.config, converter->report);
    wb_apply_edited_settings(converter, from, self.settings);
    /* HK has room for the original files too. */
    self.to =
        wb_start_like(converter, from, is_for(naming, "hk") ? is_converted_key : is_converted);
    if (wb_converter_failed(converter))
        return NULL;
    self.scope = wb_scope_of_metadata(&converter->family, self.settings);
    take_tensors(&self);
    note_losses(&self);
    take_metadata(&self);
    return self.to;
}

/* ---- Other models --------------------------------------------------------------------------- */

static bool is_rope_style(const wb_converter *converter, wb_table table, wb_str name) {
    (void)converter;
    return table == WB_METADATA && wb_str_is(name, WB_ROPE_STYLE_KEY);
}

static void take_in_runtime_order(wb_converter *converter, const wb_model *from, wb_model *to) {
    wb_scope scope = wb_scope_of_metadata(&converter->family, from);
    bool wanted = wb_family_interleaves(&converter->family);
    bool moves = wb_is_interleaved(converter, from) != wanted;
    const wb_tensor *tensor;
    for (size_t i = 0; !wb_converter_failed(converter) && (tensor = wb_model_tensor(from, i));
         i++) {
        const wb_tensor_rule *rule =
            wb_match_name(&converter->family, &scope, WB_GGUF, tensor->name, NULL).rule;
        const wb_tensor *result =
            widen(converter, moves ? wb_reorder(converter, &scope, tensor, wanted) : tensor, rule);
        WB_THEN(&converter->reading,
                wb_model_add(to, tensor->name, result, converter->reading.err));
    }
}

/* Only a model that was imported into HK has much left to do. */
static const wb_model *from_gguf_names(wb_converter *converter, const wb_model *from,
                                       const wb_naming *naming) {
    wb_reading *reading = &converter->reading;
    bool leaves_hk = !is_for(naming, "hk");
    bool has_keys = wb_model_lookup(from, WB_METADATA, wb_cstr(WB_PROVENANCE_KEY)) != NULL;
    bool reorders = leaves_hk && wb_model_lookup(from, WB_METADATA, wb_cstr(WB_ROPE_STYLE_KEY)) &&
                    wb_family_of_metadata(reading, from, &converter->family);
    wb_model *to =
        wb_start_like(converter, from, leaves_hk && has_keys ? is_converted_file : is_nothing);
    if (leaves_hk)
        wb_remove_kept_files(converter, to);
    if (reorders) {
        to = wb_converter_failed(converter) ? NULL : wb_start_like(converter, to, is_rope_style);
        take_in_runtime_order(converter, from, to);
    } else {
        WB_THEN(reading, wb_model_add_all(to, from, reading->err));
    }
    wb_tokenizer_request request = {from, naming->pre_tokenizer, wb_embedding_rows(from),
                                    .report = converter->report};
    WB_THEN(reading, wb_tokenizer_refresh_keys(&request, to, reading->err));
    return to;
}

static bool looks_like_a_language_model(const wb_model *model) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++)
        if (wb_role_group_of(tensor->name) != WB_GROUP_OTHER &&
            wb_str_ends_with(tensor->name, ".weight"))
            return true;
    return false;
}

static void explain_missing_config(wb_converter *converter, const wb_model *from, bool asked) {
    if (asked)
        wb_reading_fail(&converter->reading, WB_ERR_UNSUPPORTED,
                        "%s: GGUF names follow from config.json, and the model has none: convert "
                        "the folder that holds it",
                        wb_model_label(from));
    else if (looks_like_a_language_model(from))
        wb_report_add(converter->report, WB_NOTE_FALLBACK,
                      "the tensors keep their names, as there is no config.json: for a model that "
                      "llama.cpp runs, convert the folder that holds it");
}

/* Opening has no report, so there it is an error. */
static void explain_unknown(wb_converter *converter, wb_fields config, const wb_naming *naming) {
    wb_reading *reading = &converter->reading;
    wb_hint hint = WB_HINT("architecture", NULL);
    const char *text = wb_reading_printf(
        reading,
        "the architecture is unknown (model_type %s, architectures %s), so %s: describe its "
        "family in a JSON file, and pass that with",
        wb_reading_show(reading, wb_field(config, "model_type")),
        wb_reading_show(reading, wb_field(config, "architectures")),
        is_for(naming, "") ? "the tensors cannot take GGUF's names"
                           : "the tensors keep their names, and llama.cpp will not run the result");
    if (is_for(naming, ""))
        WB_THEN(reading, wb_fail_hint(reading->err, WB_ERR_UNSUPPORTED, hint, "%s", text));
    else
        wb_report_hint(converter->report, WB_NOTE_LOSS, hint, "%s", text);
}

const wb_model *wb_to_gguf(wb_converter *converter, const wb_model *from, const wb_naming *naming) {
    wb_reading *reading = &converter->reading;
    if (wb_has_gguf_names(from))
        return from_gguf_names(converter, from, naming);
    wb_fields config = wb_fields_of_file(reading, from, "config.json");
    if (config.json)
        WB_THEN(reading, wb_model_refuse_unmerged(from, reading->err));
    if (!config.json)
        explain_missing_config(converter, from, naming->asked);
    else if (wb_family_of_config(config, from, &converter->family) &&
             wb_matches_any(&converter->family, from))
        return from_hf_names(converter, from, naming, config);
    else if (wb_model_count(from))
        explain_unknown(converter, config, naming);
    else
        wb_report_add(converter->report, WB_NOTE_LOSS, "the model has no tensors");
    return from;
}
