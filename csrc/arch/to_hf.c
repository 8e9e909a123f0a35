/* Giving a model the names, row order and files that transformers reads. */
#include "arch/naming.h"
#include "arch/pooling.h"
#include "arch/prediction.h"
#include "arch/provenance.h"
#include "arch/settings.h"
#include "arch/tokenizer/tokenizer.h"
#include "base/text.h"

static bool is_setting(const wb_converter *converter, wb_table table, wb_str key) {
    size_t size = strlen(converter->family.architecture);
    return table == WB_METADATA && wb_str_starts_with(key, converter->family.architecture) &&
           wb_str_starts_with(wb_str_after(key, size), ".");
}

static bool is_converted(const wb_converter *converter, wb_table table, wb_str key) {
    static const char *const globs[] = {"tokenizer.*",       "hk.*",
                                        (WB_HF_PREFIX "*"),  WB_ARCHITECTURE_KEY,
                                        "general.file_type", "general.quantization_version",
                                        "general.alignment", "general.type",
                                        "general.size_label"};
    for (size_t i = 0; table == WB_METADATA && i < WB_COUNT(globs); i++)
        if (wb_glob_match(wb_cstr(globs[i]), key))
            return true;
    return is_setting(converter, table, key);
}

/* A file that says the same already keeps its bytes. */
static void store_file(wb_converter *converter, wb_model *to, const char *name,
                       const wb_json *values) {
    wb_reading *reading = &converter->reading;
    if (wb_converter_failed(converter) || !wb_is_true(values))
        return;
    if (!wb_json_equal(values, wb_fields_of_file(reading, to, name).json))
        WB_THEN(reading, wb_model_set_json_file(to, name, values, WB_JSON_FILE, reading->err));
}

static bool is_of_this_family(const wb_converter *converter, wb_fields config,
                              const wb_model *model) {
    wb_family found;
    return wb_family_of_config(config, model, &found) &&
           strcmp(found.name, converter->family.name) == 0;
}

/* ---- From GGUF's names ---------------------------------------------------------------------- */

/* The tensors may have changed since the config was stored. */
static void follow_tensors(wb_converter *converter, const wb_model *model, const wb_json *derived,
                           wb_fields original) {
    wb_arena *arena = &converter->reading.arena;
    wb_json *config = (wb_json *)original.json;
    const wb_tensor *head = wb_model_find(model, wb_cstr(WB_HEAD));
    const wb_tensor *embedding = wb_model_find(model, wb_cstr(WB_EMBEDDING));
    bool was_tied = wb_family_ties_head(&converter->family, original);
    bool tied = !head || (was_tied && embedding && wb_converter_same(converter, head, embedding));
    wb_json_set(arena, config, "vocab_size", wb_json_get(derived, "vocab_size"));
    if (tied != was_tied)
        wb_json_set(arena, config, "tie_word_embeddings", wb_json_bool(arena, tied));
}

/* Another class has other defaults, and may not read the forms in which the original was stored. */
static bool becomes_another(const wb_converter *converter) {
    return wb_field(converter->family.fields, "becomes") != NULL;
}

static const wb_json *config_of(wb_converter *converter, const wb_model *model) {
    const wb_json *derived = wb_config_of_settings(converter, model);
    wb_fields original = wb_stored_file(&converter->reading, model, "config.json");
    if (becomes_another(converter) || !is_of_this_family(converter, original, model))
        return derived;
    original.json = wb_reconcile_config(converter, original, derived);
    follow_tensors(converter, model, derived, original);
    return original.json;
}

static void take_tensors(wb_converter *converter, const wb_model *from, const wb_arrangement *all,
                         wb_model *to) {
    wb_fields provenance = wb_provenance_of(converter, from);
    /* transformers looks for a head beside the root, so a model that has gained one needs its root.
     */
    bool rootless =
        wb_field_flag(provenance, "rootless", false) && !wb_model_find(from, wb_cstr(WB_HEAD));
    wb_str root = rootless ? wb_cstr("") : wb_usual_root(&converter->family);
    for (const wb_placed *next = all->begin; next != all->end; next++) {
        wb_placed placed = *next;
        if (!placed.match.rule)
            continue;
        placed.tensor = wb_provenance_narrow(converter, provenance, next, &all->how);
        wb_add_placed(converter, to, wb_rooted_name(converter, next, root), &placed, NULL);
    }
    wb_provenance_restore_buffers(converter, provenance, to);
}

static const char *find_obstacle(wb_converter *converter, const wb_model *model) {
    wb_reading *reading = &converter->reading;
    const wb_family *family = &converter->family;
    const char *missing = wb_missing_setting(converter, model);
    if (missing)
        return wb_reading_printf(reading, "the metadata lacks %s", missing);
    wb_scope scope = wb_scope_of_metadata(family, model);
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++)
        if (!wb_is_generated(family, tensor->name) &&
            !wb_match_name(family, &scope, WB_GGUF, tensor->name, NULL).rule)
            return wb_reading_printf(reading, "transformers' %s has no place for tensor '%.*s'",
                                     family->name, WB_SHOW(tensor->name));
    return NULL;
}

static void convert_tokenizer(wb_converter *converter, const wb_model *from,
                              const wb_naming *naming, wb_model *to) {
    wb_tokenizer_request request = {from, naming->pre_tokenizer, wb_embedding_rows(from),
                                    .report = converter->report};
    if (converter->family.name)
        request.options = wb_field(converter->family.fields, "tokenizer");
    WB_THEN(&converter->reading, wb_tokenizer_to_files(&request, to, converter->reading.err));
}

static const wb_model *from_gguf_names(wb_converter *converter, const wb_model *from,
                                       const wb_naming *naming) {
    wb_reading *reading = &converter->reading;
    wb_model *to = wb_start_like(converter, from, is_converted);
    store_file(converter, to, "config.json", config_of(converter, from));
    store_file(converter, to, "generation_config.json",
               wb_stored_file(reading, from, "generation_config.json").json);
    convert_tokenizer(converter, from, naming, to);
    wb_pooling_to_files(converter, from, to);
    wb_arrangement all = {
        .how = {.scope = wb_scope_of_metadata(&converter->family, from), .to = WB_HF}};
    all.how.interleaved = wb_is_interleaved(converter, from);
    if (!becomes_another(converter))
        all.forms = wb_field_list(wb_provenance_of(converter, from), "forms", WB_JSON_STRING);
    wb_arrange(converter, from, &all);
    take_tensors(converter, from, &all, to);
    return to;
}

static const wb_model *keep_names(wb_converter *converter, const wb_model *from,
                                  const wb_naming *naming, const char *why) {
    if (naming->asked)
        wb_converter_refuse(converter, wb_model_label(from),
                            wb_reading_printf(&converter->reading,
                                              "the tensors cannot take Hugging Face's names: %s",
                                              why));
    bool whole = wb_model_find(from, wb_cstr(WB_EMBEDDING)) &&
                 wb_model_hyperparameter(from, "context_length");
    wb_report_add(converter->report, whole ? WB_NOTE_LOSS : WB_NOTE_FALLBACK,
                  "the tensors keep their GGUF names, and transformers will not load them: %s",
                  why);
    return from;
}

/* ---- From Hugging Face's names -------------------------------------------------------------- */

static bool has_key(const wb_converter *converter, const wb_model *model,
                    bool (*test)(const wb_converter *, wb_table, wb_str)) {
    wb_str key;
    for (size_t i = 0; wb_model_entry(model, WB_METADATA, i, &key); i++)
        if (test(converter, WB_METADATA, key))
            return true;
    return false;
}

/* A config may hold all of these in rope_parameters, so one cannot change without the others. */
static bool is_of_rope(const wb_json *member) {
    return wb_str_starts_with(member->key, "rope_") ||
           wb_str_is(member->key, "partial_rotary_factor");
}

static bool is_changed(const wb_json *member, const wb_json *before) {
    return !wb_json_equal(member, wb_json_find(before, member->key));
}

/* Only what the edits change is taken from the config that the settings give. */
static const wb_json *edited_config(wb_converter *converter, const wb_model *from,
                                    wb_fields config) {
    wb_arena *arena = &converter->reading.arena;
    wb_fields text = wb_family_text_config(&converter->family, config);
    wb_model *settings = wb_settings_of_config(converter, text, NULL);
    if (!settings)
        return NULL;
    const wb_json *before = wb_config_of_settings(converter, settings);
    wb_apply_edited_settings(converter, from, settings);
    const wb_json *after = wb_config_of_settings(converter, settings);
    if (wb_converter_failed(converter))
        return NULL;
    bool nested = text.json != config.json;
    wb_json *whole = wb_json_copy(arena, config.json);
    wb_json *edited = nested ? wb_json_copy(arena, wb_field(config, "text_config")) : whole;
    bool rope_changed = false;
    WB_JSON_EACH(member, after) {
        rope_changed |= is_of_rope(member) && is_changed(member, before);
    }
    if (rope_changed)
        wb_json_remove(edited, "rope_parameters");
    WB_JSON_EACH(member, after) {
        if (is_changed(member, before) || (rope_changed && is_of_rope(member)))
            wb_json_set(arena, edited, wb_reading_text(&converter->reading, member->key), member);
    }
    if (nested)
        wb_json_set(arena, whole, "text_config", edited);
    return whole;
}

static bool has_settings(wb_converter *converter, const wb_model *from) {
    wb_reading aside = {.err = &(wb_error){0}}; /* a damaged config is no reason to stop a copy */
    wb_converter trial = {0};
    bool found =
        wb_family_of_config(wb_fields_of_file(&aside, from, "config.json"), from, &trial.family) &&
        has_key(&trial, from, is_setting);
    converter->reading.arena.failed |= wb_reading_end(&aside, WB_OK) == WB_ERR_MEMORY;
    return found;
}

/* GGUF's keys on such a model were set after its files were stored, so they go into the files. */
static const wb_model *apply_edits(wb_converter *converter, const wb_model *from,
                                   const wb_naming *naming) {
    wb_reading *reading = &converter->reading;
    wb_model *to = NULL;
    if (has_settings(converter, from)) {
        wb_fields config = wb_fields_of_file(reading, from, "config.json");
        if (!wb_family_of_config(config, from, &converter->family))
            return NULL;
        to = wb_start_like(converter, from, is_setting);
        store_file(converter, to, "config.json", edited_config(converter, from, config));
        wb_pooling_to_files(converter, from, to);
    } else {
        to = wb_converter_model(converter, from);
    }
    WB_THEN(reading, wb_model_add_all(to, from, reading->err));
    wb_tokenizer_request request = {from, naming->pre_tokenizer, .report = converter->report};
    if (!wb_model_count(from) &&
        wb_model_lookup(from, WB_METADATA, wb_cstr("tokenizer.ggml.tokens")))
        convert_tokenizer(converter, from, naming, to);
    else
        WB_THEN(reading, wb_tokenizer_update_files(&request, to, reading->err));
    return to;
}

const wb_model *wb_to_hf(wb_converter *converter, const wb_model *from, const wb_naming *naming) {
    wb_reading *reading = &converter->reading;
    if (!wb_has_gguf_names(from))
        return apply_edits(converter, from, naming);
    /* A folder that holds GGUF names is copied as it is. */
    if (!naming->asked && wb_str_is(wb_cstr(wb_model_format(from)), "safetensors"))
        return from;
    if (!wb_family_of_metadata(reading, from, &converter->family)) {
        wb_str name = wb_model_text(from, WB_ARCHITECTURE_KEY);
        return keep_names(
            converter, from, naming,
            wb_reading_printf(reading,
                              "its architecture is '%.*s', and no description of it is known",
                              WB_SHOW(name)));
    }
    const wb_model *trunk = wb_without_prediction_layers(converter, from);
    const char *obstacle = find_obstacle(converter, trunk);
    if (obstacle)
        return keep_names(converter, from, naming, obstacle);
    if (wb_model_count(trunk) < wb_model_count(from))
        wb_report_add(converter->report, WB_NOTE_LOSS,
                      "the layers that predict several tokens are left out: transformers has no "
                      "place for them");
    return from_gguf_names(converter, trunk, naming);
}
