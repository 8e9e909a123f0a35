#include "arch/tokenizer/files.h"

#include "arch/tokenizer/tokenizer.h"
#include "base/text.h"
#include "model/keys.h"

bool wb_is_vocabulary_file(wb_str name) {
    static const char *const patterns[] = {
        "tokenizer.json", "tokenizer.model", "tokenizer.model.v[0-9]*",
        "vocab.json",     "merges.txt",      "tekken.json",
        "vocab.txt",      "spiece.model",    "sentencepiece.bpe.model"};
    for (size_t i = 0; i < WB_COUNT(patterns); i++)
        if (wb_glob_match(wb_cstr(patterns[i]), name))
            return true;
    return false;
}

bool wb_is_token_file(wb_str name) {
    return wb_is_vocabulary_file(name) || wb_str_is(name, "added_tokens.json");
}

bool wb_is_template_file(wb_str name) {
    return wb_str_is(name, "chat_template.jinja") || wb_str_is(name, "chat_template.json") ||
           wb_glob_match(wb_cstr("additional_chat_templates/*.jinja"), name);
}

bool wb_is_tokenizer_file(wb_str name) {
    return wb_is_token_file(name) || wb_is_template_file(name) ||
           wb_str_is(name, WB_SETTINGS_FILE) || wb_str_is(name, WB_SPECIALS_FILE);
}

bool wb_has_entry_that(const wb_model *model, wb_table table, wb_name_test *test) {
    wb_str name;
    for (size_t i = 0; i < wb_model_entry_count(model, table); i++)
        if (wb_model_entry(model, table, i, &name) && test(name))
            return true;
    return false;
}

wb_str wb_text_file(wb_reading *reading, const wb_model *model, wb_str name) {
    const wb_value *file = wb_model_lookup(model, WB_FILES, name);
    wb_str text = file && file->data.size ? file->data : wb_cstr("");
    wb_error cause;
    if (!wb_json_clean(&text, &reading->arena, &cause) && wb_utf8_valid(text))
        return text;
    if (wb_reading_ok(reading))
        wb_reading_fail(reading, WB_ERR_FORMAT, "%s: %.*s is not UTF-8 text", wb_model_label(model),
                        WB_SHOW(name));
    return wb_cstr("");
}

wb_fields wb_stored_config(wb_reading *reading, const wb_model *model) {
    wb_fields config = wb_fields_of_file(reading, model, WB_CONFIG_FILE);
    return wb_field(config, "text_config") ? wb_fields_part(config, "text_config") : config;
}

wb_json *wb_edit_file(wb_reading *reading, const wb_model *model, const char *name) {
    return wb_json_copy(&reading->arena, wb_fields_of_file(reading, model, name).json);
}

bool wb_same_value(const wb_value *a, const wb_value *b) {
    double x, y;
    if (!a || !b)
        return a == b;
    if (wb_value_to_float(a, &x) && wb_value_to_float(b, &y))
        return a->type == WB_TYPE_F32 || b->type == WB_TYPE_F32 ? (float)x == (float)y : x == y;
    if (a->type == WB_TYPE_ARRAY && a->item_type != b->item_type)
        return false;
    return a->type == b->type && a->bits == b->bits && wb_str_equal(a->data, b->data);
}

void wb_put_entry(wb_reading *reading, wb_model *model, wb_table table, wb_str name,
                  wb_value value) {
    if (wb_reading_ok(reading) && !wb_same_value(wb_model_lookup(model, table, name), &value))
        reading->status = wb_model_set(model, table, name, &value, reading->err);
}

void wb_put_file(wb_reading *reading, wb_model *model, wb_str name, wb_str bytes) {
    wb_put_entry(reading, model, WB_FILES, name, wb_value_from_text(WB_TYPE_BYTES, bytes));
}

void wb_put_json_file(wb_reading *reading, wb_model *model, const char *name,
                      const wb_json *object) {
    if (!wb_reading_ok(reading))
        return;
    const wb_json *stored = wb_fields_of_file(reading, model, name).json;
    bool is_new = stored ? !wb_json_equal(stored, object) : object->count > 0;
    if (is_new && wb_reading_ok(reading))
        reading->status = wb_model_set_json_file(model, name, object, WB_JSON_FILE, reading->err);
}

/* A safetensors file holds every value as text. */
static void put_retyped(wb_reading *reading, wb_model *to, const wb_model *from, wb_str key,
                        const wb_value *value) {
    wb_buffer storage = {0};
    wb_value typed;
    wb_type type;
    wb_error cause;
    wb_key_type(from, key, &type);
    if (wb_key_convert(value, type, &storage, &typed, &cause))
        wb_reading_fail(reading, cause.status == WB_ERR_MEMORY ? WB_ERR_MEMORY : WB_ERR_FORMAT,
                        "%s: '%.*s': %s", wb_model_label(from), WB_SHOW(key), cause.message);
    else
        wb_put_entry(reading, to, WB_METADATA, key, typed);
    wb_buffer_free(&storage);
}

void wb_copy_entries(wb_reading *reading, wb_model *to, const wb_model *from, wb_table table,
                     wb_name_test *test) {
    for (size_t i = 0; wb_reading_ok(reading) && i < wb_model_entry_count(from, table); i++) {
        wb_str name;
        const wb_value *value = wb_model_entry(from, table, i, &name);
        if (!value || !test(name))
            continue;
        if (table == WB_METADATA && wb_key_is_mistyped(from, name, value))
            put_retyped(reading, to, from, name, value);
        else
            wb_put_entry(reading, to, table, name, *value);
    }
}

void wb_remove_entries(wb_reading *reading, wb_model *model, wb_table table, wb_name_test *test) {
    for (size_t i = 0; wb_reading_ok(reading) && i < wb_model_entry_count(model, table); i++) {
        wb_str name;
        if (wb_model_entry(model, table, i, &name) && test(name))
            reading->status = wb_model_draft(model, table, name, NULL, reading->err);
    }
    if (wb_reading_ok(reading))
        reading->status = wb_model_sweep(model, table, reading->err);
}

wb_model *wb_scratch_model(wb_reading *reading, const wb_model *like) {
    wb_model *model = NULL;
    if (wb_reading_ok(reading))
        reading->status = wb_model_new(like, &model, reading->err);
    return model;
}
