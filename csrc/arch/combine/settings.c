/* What goes with the weights of a combination. Settings have no average, so the result has those
 * of the lead, and a loss names those of the other models that differ. */
#include "arch/combine/group.h"
#include "arch/tokenizer/keys.h"
#include "base/text.h"

enum { MOST_NAMED = 8 };

/* A model's settings in the forms that compare, whether it has files or keys. */
typedef struct settings {
    const wb_model *model;
    const wb_model *keys; /* of its tokenizer */
} settings;

static settings settings_of(wb_converter *converter, const wb_model *model, uint64_t rows) {
    wb_stated stated = {0};
    if (wb_token_count(model) || wb_converter_failed(converter))
        return (settings){model, model};
    wb_read_stated(&converter->reading, &(wb_tokenizer_request){.from = model, .rows = rows},
                   &stated);
    const wb_model *keys = wb_converter_keep(converter, stated.keys);
    return (settings){model, keys ? keys : model};
}

/* ---- Vocabularies --------------------------------------------------------------------------- */

static bool has_vocabulary(const wb_model *model) {
    return wb_token_count(model) || wb_has_entry_that(model, WB_FILES, wb_is_vocabulary_file);
}

/* It is empty for a row that no text leads to. */
static wb_str next_token(wb_value *tokens, size_t id) {
    wb_value item = {0};
    bool is_token = wb_value_next(tokens, &item) &&
                    !wb_is_filler(&(wb_token){item.data, .type = WB_TOKEN_UNUSED}, id);
    return is_token ? item.data : wb_cstr("");
}

/* The result's tokenizer may have put spare rows to use. */
static void refuse_other_tokens(wb_group *group, const char *owner, settings kept,
                                const wb_member *member, settings other) {
    if (!wb_token_count(kept.keys) || !wb_token_count(other.keys))
        return;
    wb_value ours = *wb_key(kept.keys, WB_TOKENS_KEY), theirs = *wb_key(other.keys, WB_TOKENS_KEY);
    for (size_t id = 0; theirs.count; id++) {
        wb_str our = next_token(&ours, id), their = next_token(&theirs, id);
        if (!their.size || wb_str_equal(our, their))
            continue;
        wb_reading_fail(&group->converter.reading, WB_ERR_DATA,
                        "%s and %s have other vocabularies: token %zu is %s%.*s%s in the first and "
                        "'%.*s' in the second",
                        owner, member->label, id, our.size ? "'" : "unused", WB_SHOW(our),
                        our.size ? "'" : "", WB_SHOW(their));
        return;
    }
}

/* Checkpoints are often saved without a tokenizer, and then another member's serves. */
static const wb_member *owner_of_tokenizer(const wb_group *group) {
    for (size_t i = 0; i < group->count && !has_vocabulary(group->lead->model); i++)
        if (has_vocabulary(group->members[i].model))
            return &group->members[i];
    return group->lead;
}

static bool is_generation_file(wb_str name) {
    return wb_str_is(name, WB_GENERATION_FILE);
}

static bool is_config_file(wb_str name) {
    return wb_str_is(name, WB_CONFIG_FILE);
}

/* Likewise a state dict has no config. */
static void borrow_config(wb_group *group, wb_model *result) {
    if (wb_has_gguf_names(group->lead->model))
        return;
    for (size_t i = 0; i < group->count && !wb_model_has_file(result, WB_CONFIG_FILE); i++)
        wb_copy_entries(&group->converter.reading, result, group->members[i].arranged, WB_FILES,
                        is_config_file);
}

static wb_model *start_result(wb_group *group, const wb_member *owner) {
    wb_converter *converter = &group->converter;
    wb_reading *reading = &converter->reading;
    wb_model *start = wb_converter_model(converter, group->lead->arranged), *laid = NULL;
    if (start)
        borrow_config(group, start);
    if (owner == group->lead)
        return start;
    WB_THEN(reading, wb_model_with_tokenizer(start, owner->model, 0, NULL, &laid, reading->err));
    laid = wb_converter_keep(converter, laid);
    if (laid)
        wb_copy_entries(reading, laid, start, WB_FILES, is_generation_file);
    return laid;
}

/* ---- Differences ---------------------------------------------------------------------------- */

typedef struct comparison {
    wb_reading *reading;
    settings kept, other;
    settings before; /* or `kept` again */
    wb_buffer names;
    size_t count;
} comparison;

static void add_difference(comparison *self, const char *file, wb_str name) {
    if (self->count++ < MOST_NAMED)
        wb_buffer_printf(&self->names, "%s%.*s%s%s", self->names.size ? ", " : "", WB_SHOW(name),
                         *file ? " in " : "", file);
}

/* What says how a file was saved, and not how the model runs. */
static bool is_housekeeping(wb_str key) {
    static const char *const patterns[] = {"_*", "*_version", "dtype", "torch_dtype", "use_cache"};
    for (size_t i = 0; i < WB_COUNT(patterns); i++)
        if (wb_glob_match(wb_cstr(patterns[i]), key))
            return true;
    return false;
}

/* Each version of transformers writes other defaults into a config, so there a missing key says
 * nothing. */
static void compare_document(comparison *self, const char *file, bool missing_differs) {
    const wb_json *kept = wb_stored_file(self->reading, self->kept.model, file).json;
    const wb_json *other = wb_stored_file(self->reading, self->other.model, file).json;
    const wb_json *before = wb_stored_file(self->reading, self->before.model, file).json;
    bool has_none = !kept || !kept->count;
    if (other && other->count && has_none && !(before && wb_json_equal(before, other)))
        add_difference(self, "", wb_cstr(file));
    for (const wb_json *next = other && !has_none ? other->first : NULL; next; next = next->next) {
        const wb_json *ours = wb_json_find(kept, next->key), *old = wb_json_find(before, next->key);
        bool differs = ours ? !wb_json_equal(ours, next) : missing_differs;
        if (differs && !is_housekeeping(next->key) && !(old && wb_json_equal(old, next)))
            add_difference(self, file, next->key);
    }
}

static void compare_entries(comparison *self, const wb_model *const models[3], wb_table table,
                            wb_name_test *test) {
    const wb_value *value;
    wb_str key;
    for (size_t i = 0; (value = wb_model_entry(models[0], table, i, &key)); i++)
        if (test(key) && !wb_same_value(value, wb_model_lookup(models[1], table, key)) &&
            !wb_same_value(value, wb_model_lookup(models[2], table, key)))
            add_difference(self, "", key);
}

static bool is_chat_key(wb_str key) {
    return wb_is_template_key(key) || wb_is_sampling_key(key) ||
           wb_str_is(key, WB_GGML "eos_token_id") || wb_str_is(key, WB_GGML "bos_token_id");
}

/* Such as "llama.rope.freq_base". */
static bool is_model_key(wb_str key) {
    return wb_str_find(key, ".") != SIZE_MAX && !wb_str_starts_with(key, "general.") &&
           !wb_str_starts_with(key, "tokenizer.") && !wb_str_starts_with(key, "quantize.") &&
           !wb_str_starts_with(key, "split.") && !wb_str_starts_with(key, WB_HF_PREFIX);
}

static bool is_other_file(wb_str name) {
    return !wb_is_tokenizer_file(name) && !is_config_file(name) && !is_generation_file(name);
}

static void note_differences(wb_group *group, const wb_member *member, comparison *self) {
    const wb_model *const models[] = {self->other.model, self->kept.model, self->before.model};
    const wb_model *const keys[] = {self->other.keys, self->kept.keys, self->before.keys};
    bool keys_compare = wb_has_gguf_names(models[0]) && wb_has_gguf_names(models[1]);
    bool tokens_compare = wb_token_count(keys[0]) && wb_token_count(keys[1]);
    compare_entries(self, keys, WB_METADATA, is_chat_key);
    compare_document(self, WB_CONFIG_FILE, false);
    compare_document(self, WB_GENERATION_FILE, true);
    compare_entries(self, models, WB_FILES, is_other_file);
    if (keys_compare)
        compare_entries(self, models, WB_METADATA, is_model_key);
    if (!tokens_compare)
        compare_entries(self, models, WB_FILES, wb_is_token_file);
    if (self->count > MOST_NAMED)
        wb_buffer_printf(&self->names, " and %zu more", self->count - MOST_NAMED);
    if (self->count)
        wb_report_add(group->converter.report, WB_NOTE_LOSS,
                      "the result has the settings of %s, and not these of %s: %s",
                      group->lead->label, member->label, wb_buffer_str(&self->names).data);
    wb_buffer_free(&self->names);
}

/* ---- The result ----------------------------------------------------------------------------- */

static void untie(wb_reading *reading, wb_model *result) {
    wb_arena *arena = &reading->arena;
    wb_json *config = wb_edit_file(reading, result, WB_CONFIG_FILE);
    const wb_json *inner = wb_json_get(config, "text_config");
    wb_json_set(arena, config, "tie_word_embeddings", wb_json_bool(arena, false));
    if (wb_json_is(inner, WB_JSON_OBJECT)) {
        wb_json *text = wb_json_copy(arena, inner);
        wb_json_set(arena, text, "tie_word_embeddings", wb_json_bool(arena, false));
        wb_json_set(arena, config, "text_config", text);
    }
    wb_put_json_file(reading, result, WB_CONFIG_FILE, config);
}

wb_model *wb_group_settings(wb_group *group) {
    wb_converter *converter = &group->converter;
    if (wb_converter_failed(converter))
        return NULL;
    const wb_member *owner = owner_of_tokenizer(group);
    uint64_t rows = group->lead->embedding ? group->lead->embedding->form.shape[0] : 0;
    wb_model *result = start_result(group, owner);
    if (!result)
        return NULL;
    if (group->unties && wb_model_has_file(result, WB_CONFIG_FILE))
        untie(&converter->reading, result);
    settings kept = settings_of(converter, result, rows);
    settings before = group->before ? settings_of(converter, group->before, rows) : kept;
    for (size_t i = 0; i < group->count && !wb_converter_failed(converter); i++) {
        const wb_member *member = &group->members[i];
        if (member == group->lead)
            continue;
        bool is_before = member->model == group->before;
        settings other = is_before ? before : settings_of(converter, member->arranged, rows);
        refuse_other_tokens(group, owner->label, kept, member, other);
        if (!is_before)
            note_differences(group, member,
                             &(comparison){&converter->reading, kept, other, .before = before});
    }
    return wb_converter_failed(converter) ? NULL : result;
}
