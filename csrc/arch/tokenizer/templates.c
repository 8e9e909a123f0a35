/* Chat templates: a default one and any number of named ones. A folder has three places for them.
 */
#include "arch/tokenizer/keys.h"

#include "base/text.h"
#include "os/path.h"

#define DEFAULT_KEY "tokenizer.chat_template"
#define NAMED_PREFIX DEFAULT_KEY "."
#define NAMES_KEY DEFAULT_KEY "s"
#define DEFAULT_FILE "chat_template.jinja"
#define PROCESSOR_FILE "chat_template.json"
#define FOLDER "additional_chat_templates/"
#define EXTENSION ".jinja"
#define SETTING "chat_template"

static bool holds_template(wb_str key) {
    return wb_str_is(key, DEFAULT_KEY) || wb_str_starts_with(key, NAMED_PREFIX);
}

bool wb_is_template_key(wb_str name) {
    return holds_template(name) || wb_str_is(name, NAMES_KEY);
}

typedef struct chat_template {
    wb_str name, text;
    bool is_default;
} chat_template;

/* Finds the next template among the keys from `*at` on. */
static bool next_template(const wb_model *keys, size_t *at, chat_template *out) {
    while (*at < wb_model_entry_count(keys, WB_METADATA)) {
        wb_str key;
        const wb_value *value = wb_model_entry(keys, WB_METADATA, (*at)++, &key);
        if (!value || value->type != WB_TYPE_STRING || !holds_template(key))
            continue;
        out->is_default = wb_str_is(key, DEFAULT_KEY);
        out->name = out->is_default ? wb_cstr("default") : wb_str_after(key, strlen(NAMED_PREFIX));
        out->text = value->data;
        return true;
    }
    return false;
}

/* ---- To keys -------------------------------------------------------------------------------- */

static void put_template(wb_reading *reading, wb_model *keys, wb_str name, wb_str text) {
    wb_buffer key = {0};
    wb_buffer_put_str(&key, wb_cstr(DEFAULT_KEY));
    if (!wb_str_is(name, "default")) {
        wb_buffer_put(&key, ".", 1);
        wb_buffer_put_str(&key, name);
    }
    reading->arena.failed |= key.failed;
    if (!wb_utf8_valid(text))
        wb_reading_fail(reading, WB_ERR_FORMAT, "the chat template '%.*s' is not UTF-8",
                        WB_SHOW(name));
    wb_put_entry(reading, keys, WB_METADATA, wb_buffer_str(&key),
                 wb_value_from_text(WB_TYPE_STRING, text));
    wb_buffer_free(&key);
}

static void put_listed(wb_fields file, wb_model *keys, bool is_default) {
    WB_JSON_EACH(item, wb_field_list(file, SETTING, WB_JSON_OBJECT)) {
        wb_fields entry = wb_fields_item(file, SETTING, item);
        wb_str name = wb_field_text(entry, "name", NULL);
        if (wb_str_is(name, "default") == is_default)
            put_template(file.reading, keys, name, wb_field_text(entry, "template", NULL));
    }
}

static void put_settings(wb_reading *reading, const wb_model *files, wb_model *keys) {
    wb_fields file = wb_fields_of_file(reading, files, WB_SETTINGS_FILE);
    if (!wb_field(file, SETTING))
        file = wb_fields_of_file(reading, files, PROCESSOR_FILE);
    if (wb_json_is(wb_field(file, SETTING), WB_JSON_ARRAY)) {
        put_listed(file, keys, true);
        put_listed(file, keys, false);
    } else if (wb_field_text(file, SETTING, "").size) {
        put_template(reading, keys, wb_cstr("default"), wb_field_text(file, SETTING, ""));
    }
}

static void put_folder(wb_reading *reading, const wb_model *files, wb_model *keys) {
    wb_str path;
    for (size_t i = 0; i < wb_model_entry_count(files, WB_FILES); i++) {
        if (!wb_model_entry(files, WB_FILES, i, &path) || !wb_str_starts_with(path, FOLDER) ||
            !wb_is_template_file(path))
            continue;
        wb_str name = {path.data + strlen(FOLDER), path.size - strlen(FOLDER EXTENSION)};
        put_template(reading, keys, name, wb_text_file(reading, files, path));
    }
}

static void put_names(wb_reading *reading, wb_model *keys) {
    wb_buffer names = {0};
    size_t count = 0, at = 0;
    for (chat_template found; wb_reading_ok(reading) && next_template(keys, &at, &found);) {
        if (!found.is_default)
            wb_buffer_put_prefixed(&names, found.name, sizeof(uint64_t));
        count += !found.is_default;
    }
    reading->arena.failed |= names.failed;
    if (count)
        wb_put_key(reading, keys, NAMES_KEY,
                   wb_value_from_array(WB_TYPE_STRING, count, wb_buffer_str(&names)));
    wb_buffer_free(&names);
}

void wb_templates_to_keys(wb_reading *reading, const wb_model *files, wb_model *keys) {
    if (!wb_reading_ok(reading))
        return;
    if (wb_model_has_file(files, DEFAULT_FILE))
        put_template(reading, keys, wb_cstr("default"),
                     wb_text_file(reading, files, wb_cstr(DEFAULT_FILE)));
    else
        put_settings(reading, files, keys);
    put_folder(reading, files, keys);
    put_names(reading, keys);
}

/* ---- From keys ------------------------------------------------------------------------------ */

bool wb_same_templates(const wb_model *a, const wb_model *b) {
    return !wb_keys_differ(a, b, holds_template) && !wb_keys_differ(b, a, holds_template);
}

static wb_str path_of(wb_reading *reading, const chat_template *found) {
    const char *path =
        wb_arena_printf(&reading->arena, FOLDER "%.*s" EXTENSION, WB_SHOW(found->name));
    return wb_cstr(found->is_default || !path ? DEFAULT_FILE : path);
}

static bool all_make_file_names(wb_reading *reading, const wb_model *keys) {
    size_t at = 0;
    for (chat_template found; next_template(keys, &at, &found);) {
        wb_str path = path_of(reading, &found);
        bool is_whole = path.size == strlen(FOLDER EXTENSION) + found.name.size;
        if (!found.is_default &&
            (!is_whole || !wb_path_is_plain_name(found.name) || found.name.data[0] == '.'))
            return false;
    }
    return true;
}

/* The default template alone is a string, and any others make a list. NULL if there are none. */
static const wb_json *as_setting(wb_arena *arena, const wb_model *keys) {
    wb_json *list = wb_json_new(arena, WB_JSON_ARRAY);
    chat_template found = {0};
    size_t at = 0, count = 0;
    for (; next_template(keys, &at, &found); count++) {
        wb_json *entry = wb_json_new(arena, WB_JSON_OBJECT);
        wb_json_set(arena, entry, "name", wb_json_string(arena, found.name));
        wb_json_set(arena, entry, "template", wb_json_string(arena, found.text));
        wb_json_append(arena, list, entry);
    }
    if (count == 1 && found.is_default)
        return wb_json_string(arena, found.text);
    return count ? list : NULL;
}

static bool is_jinja_file(wb_str name) {
    return wb_is_template_file(name) && wb_str_ends_with(name, EXTENSION);
}

void wb_templates_to_files(wb_reading *reading, const wb_model *keys, wb_model *to) {
    wb_arena *arena = &reading->arena;
    if (!wb_reading_ok(reading))
        return;
    bool in_files =
        wb_has_entry_that(to, WB_FILES, is_jinja_file) && all_make_file_names(reading, keys);
    bool for_processor =
        !in_files && wb_model_has_file(to, PROCESSOR_FILE) && wb_key(keys, DEFAULT_KEY);
    const wb_json *setting = in_files ? NULL : as_setting(arena, keys);
    wb_json *settings = wb_edit_file(reading, to, WB_SETTINGS_FILE);
    wb_remove_entries(reading, to, WB_FILES, wb_is_template_file);
    if (setting)
        wb_json_set(arena, settings, SETTING, setting);
    else
        wb_json_remove(settings, SETTING);
    wb_put_json_file(reading, to, WB_SETTINGS_FILE, settings);
    if (for_processor) {
        wb_json *file = wb_json_new(arena, WB_JSON_OBJECT);
        wb_json_set(arena, file, SETTING, wb_json_string(arena, wb_model_text(keys, DEFAULT_KEY)));
        wb_put_json_file(reading, to, PROCESSOR_FILE, file);
    }
    size_t at = 0;
    for (chat_template found; in_files && next_template(keys, &at, &found);)
        wb_put_file(reading, to, path_of(reading, &found), found.text);
}
