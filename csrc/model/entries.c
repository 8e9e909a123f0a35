/* A model's ordered key/value tables: metadata, header fields and folder files. */
#include "model/model.h"

#include <stdio.h>

#include "base/json.h"
#include "base/text.h"
#include "model/deferred.h"
#include "model/keys.h"
#include "model/value.h"
#include "os/path.h"

static wb_entry *entry_at(const wb_entries *entries, size_t index) {
    return index < entries->list.size / sizeof(wb_entry) ? (wb_entry *)entries->list.data + index
                                                         : NULL;
}

/* A model made like another shows that one's header. */
static const wb_entries *table_of(const wb_model *model, wb_table table) {
    return &(table == WB_HEADER && model->origin ? model->origin : model)->tables[table];
}

size_t wb_model_entry_count(const wb_model *model, wb_table table) {
    return table_of(model, table)->list.size / sizeof(wb_entry);
}

const wb_value *wb_model_entry(const wb_model *model, wb_table table, size_t index, wb_str *key) {
    const wb_entry *entry = entry_at(table_of(model, table), index);
    if (!entry || entry->is_removed)
        return NULL;
    if (key)
        *key = entry->key;
    return entry->deferred ? wb_deferred_value(entry) : &entry->value;
}

const wb_value *wb_model_lookup(const wb_model *model, wb_table table, wb_str key) {
    return wb_model_entry(model, table, wb_index_find(&table_of(model, table)->index, key), NULL);
}

wb_status wb_model_link(wb_model *model, wb_table table, wb_str key, wb_value value,
                        wb_error *err) {
    return wb_model_link_entry(model, table, &(wb_entry){.key = key, .value = value}, err);
}

wb_status wb_model_link_entry(wb_model *model, wb_table table, const wb_entry *entry,
                              wb_error *err) {
    wb_entries *entries = &model->tables[table];
    wb_str key = entry->key;
    size_t position = entries->list.size / sizeof(wb_entry), earlier;
    if (position >= WB_MAX_KEYS)
        return wb_fail(err, WB_ERR_FORMAT, "more than %d metadata keys", WB_MAX_KEYS);
    entries->list.failed = false;
    wb_buffer_put(&entries->list, entry, sizeof *entry);
    WB_TRY(wb_buffer_check(&entries->list, err));
    wb_status status = wb_index_add(&entries->index, key, position, &earlier, err);
    if (!status && earlier != WB_ABSENT)
        status = wb_fail(err, WB_ERR_FORMAT, "the metadata key '%.*s' is repeated", WB_SHOW(key));
    if (status)
        entries->list.size -= sizeof(wb_entry);
    return status;
}

wb_status wb_model_link_table(wb_model *model, const wb_model *from, wb_table table,
                              wb_error *err) {
    const wb_entry *entry;
    for (size_t i = 0; (entry = entry_at(&from->tables[table], i)); i++)
        if (!entry->is_removed)
            WB_TRY(wb_model_link_entry(model, table, entry, err));
    return WB_OK;
}

wb_status wb_model_header_int(wb_model *model, const char *key, uint64_t number, wb_error *err) {
    return wb_model_link(model, WB_HEADER, wb_cstr(key),
                         (wb_value){.type = WB_TYPE_U64, .bits = number}, err);
}

static wb_status copy_in(wb_model *model, wb_str *text, wb_error *err) {
    text->data = wb_arena_copy(&model->arena, *text);
    return text->data ? WB_OK : wb_fail_memory(err);
}

wb_status wb_model_header_text(wb_model *model, const char *key, wb_type type, wb_str text,
                               wb_error *err) {
    WB_TRY(copy_in(model, &text, err));
    return wb_model_link(model, WB_HEADER, wb_cstr(key), wb_value_from_text(type, text), err);
}

static bool mark_removed(wb_entries *entries, wb_str key) {
    wb_entry *entry = entry_at(entries, wb_index_find(&entries->index, key));
    if (entry)
        entry->is_removed = true;
    return entry != NULL;
}

wb_status wb_model_sweep(wb_model *model, wb_table table, wb_error *err) {
    wb_entries *entries = &model->tables[table];
    const wb_entry *entry;
    size_t kept = 0, earlier;
    wb_index_clear(&entries->index);
    for (size_t i = 0; (entry = entry_at(entries, i)); i++) {
        if (entry->is_removed)
            continue;
        WB_TRY(wb_index_add(&entries->index, entry->key, kept, &earlier, err));
        *entry_at(entries, kept++) = *entry;
    }
    entries->list.size = kept * sizeof *entry;
    return WB_OK;
}

wb_status wb_model_unlink(wb_model *model, wb_table table, wb_str key, wb_error *err) {
    return mark_removed(&model->tables[table], key) ? wb_model_sweep(model, table, err) : WB_OK;
}

/* Callers pack arrays and write JSON themselves, so neither is taken on trust. */
static wb_status check_value(const wb_value *value, wb_error *err) {
    if (wb_value_is_stand_in(value))
        return wb_fail(err, WB_ERR_ARGUMENT, "the file has not been fetched");
    wb_status status =
        wb_type_name(value->type) ? WB_OK : wb_fail(err, WB_ERR_FORMAT, "no such type");
    if (value->type == WB_TYPE_JSON) {
        wb_arena arena = {0};
        const wb_json *root;
        status = wb_json_parse(value->data, &arena, &root, err);
        wb_arena_free(&arena);
    } else if (value->type == WB_TYPE_ARRAY) {
        wb_buffer packed = {0};
        wb_value parsed;
        wb_value_put(&packed, value);
        wb_cursor cursor = wb_cursor_over(wb_buffer_str(&packed));
        status = packed.failed ? wb_fail_memory(err)
                               : wb_value_parse(&cursor, WB_TYPE_ARRAY, &parsed, err);
        if (!status && wb_cursor_left(&cursor))
            status = wb_fail(err, WB_ERR_FORMAT, "the array has more bytes than items");
        wb_buffer_free(&packed);
    }
    if (status == WB_ERR_FORMAT)
        status = err->status = WB_ERR_ARGUMENT;
    return status;
}

static wb_status check_key(const wb_model *model, wb_table table, wb_str key, wb_error *err) {
    if (model->format || table == WB_HEADER)
        return wb_fail(err, WB_ERR_ARGUMENT, "opened models and headers are read-only");
    if (table == WB_FILES && !wb_path_is_inside(key))
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "'%.*s' is not a plain file name, or a path inside the model's folder",
                       WB_SHOW(key));
    if (table == WB_METADATA && wb_str_starts_with(key, WB_RESERVED_PREFIX))
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "the metadata key '%.*s' is reserved, like all that start with '%s'",
                       WB_SHOW(key), WB_RESERVED_PREFIX);
    return WB_OK;
}

/* Gives a script's plain number, or list of numbers, the type of the value that it replaces. */
static wb_status adopt_type(wb_value *value, const wb_value *old, wb_buffer *items, wb_error *err) {
    wb_value cast;
    bool fits =
        value->type == WB_TYPE_ARRAY
            ? old->type == WB_TYPE_ARRAY && wb_value_cast_array(value, old->item_type, items, &cast)
            : wb_value_cast(value, old->type, &cast);
    if (!fits)
        return WB_OK;
    *value = cast;
    value->untyped = old->untyped;
    return wb_buffer_check(items, err);
}

static wb_status put(wb_model *model, wb_table table, wb_str key, const wb_value *value,
                     wb_error *err) {
    if (check_value(value, err)) {
        wb_error_prefix(err, "metadata '%.*s'", WB_SHOW(key));
        return err->status;
    }
    wb_entries *entries = &model->tables[table];
    wb_entry *old = entry_at(entries, wb_index_find(&entries->index, key));
    wb_value own = *value;
    wb_buffer items = {0};
    bool inherits =
        own.untyped && old && !old->is_removed && !wb_key_is_mistyped(model, key, &old->value);
    wb_status status = inherits ? adopt_type(&own, &old->value, &items, err) : WB_OK;
    if (!status)
        status = copy_in(model, &own.data, err);
    wb_buffer_free(&items);
    WB_TRY(status);
    if (old) {
        *old = (wb_entry){.key = old->key, .value = own};
        return WB_OK;
    }
    WB_TRY(copy_in(model, &key, err));
    return wb_model_link(model, table, key, own, err);
}

wb_status wb_model_draft(wb_model *model, wb_table table, wb_str key, const wb_value *value,
                         wb_error *err) {
    WB_TRY(check_key(model, table, key, err));
    if (value)
        return put(model, table, key, value, err);
    mark_removed(&model->tables[table], key);
    return WB_OK;
}

wb_status wb_model_set(wb_model *model, wb_table table, wb_str key, const wb_value *value,
                       wb_error *err) {
    WB_TRY(check_key(model, table, key, err));
    return value ? put(model, table, key, value, err) : wb_model_unlink(model, table, key, err);
}

wb_str wb_model_text(const wb_model *model, const char *key) {
    const wb_value *value = wb_model_lookup(model, WB_METADATA, wb_cstr(key));
    return value && value->type == WB_TYPE_STRING ? value->data : wb_cstr("");
}

bool wb_model_int(const wb_model *model, const char *key, int64_t *out) {
    return wb_value_to_int(wb_model_lookup(model, WB_METADATA, wb_cstr(key)), out);
}

bool wb_model_has_file(const wb_model *model, const char *name) {
    return wb_model_lookup(model, WB_FILES, wb_cstr(name)) != NULL;
}

bool wb_model_has_unpermuted_rows(const wb_model *model) {
    return wb_str_is(wb_model_text(model, WB_ROPE_STYLE_KEY), "neox") &&
           wb_str_is(wb_model_text(model, "general.architecture"), "llama");
}

const wb_value *wb_model_hyperparameter(const wb_model *model, const char *suffix) {
    char key[400];
    wb_str architecture = wb_model_text(model, "general.architecture");
    snprintf(key, sizeof key, "%.*s.%s", WB_SHOW(architecture), suffix);
    return wb_model_lookup(model, WB_METADATA, wb_cstr(key));
}
