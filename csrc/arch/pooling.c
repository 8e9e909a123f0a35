#include "arch/pooling.h"

#include "arch/settings.h"
#include "base/text.h"
#include "model/value.h"

#define MODULES "modules.json"
#define PROMPTS "config_sentence_transformers.json"
#define PACKAGE "sentence_transformers.models."
#define FLAG_PREFIX "pooling_mode_"
#define USUAL_FOLDER "1_Pooling"

/* By the value of pooling_type. A Pooling module has a word for its mode, or a flag for each. */
static const struct {
    const char *word, *flag;
} modes[] = {
    [1] = {"mean", FLAG_PREFIX "mean_tokens"},
    [2] = {"cls", FLAG_PREFIX "cls_token"},
    [3] = {"lasttoken", FLAG_PREFIX "lasttoken"},
};

/* Besides the Pooling module's own. */
static const char *const module_files[] = {MODULES, PROMPTS, "sentence_bert_config.json"};

typedef struct modules {
    const wb_json *list; /* NULL if the model has none */
    const char *pooling; /* the name of the Pooling module's config, or NULL */
    wb_str other;        /* the type of a module that changes the vector in some other way */
} modules;

static modules read_modules(wb_reading *reading, const wb_model *model) {
    const wb_value *file = wb_model_lookup(model, WB_FILES, wb_cstr(MODULES));
    const char *where = wb_reading_printf(reading, "%s: " MODULES, wb_model_label(model));
    modules found = {0};
    wb_error cause;
    if (file && wb_json_load(file->data, &reading->arena, &found.list, &cause))
        wb_reading_fail(reading, cause.status, "%s: %s", where, cause.message);
    if (found.list && found.list->type != WB_JSON_ARRAY)
        wb_reading_fail(reading, WB_ERR_FORMAT, "%s: it must hold a list of modules", where);
    for (const wb_json *item = found.list ? found.list->first : NULL; item; item = item->next) {
        wb_fields module = wb_fields_of_json(reading, item, where);
        wb_str type = wb_field_text(module, "type", NULL);
        wb_str folder = wb_field_text(module, "path", "");
        if (wb_str_ends_with(type, ".Pooling") && !found.pooling)
            found.pooling = wb_reading_printf(reading, "%.*s/config.json", WB_SHOW(folder));
        else if (!wb_str_ends_with(type, ".Transformer") && !wb_str_ends_with(type, ".Normalize"))
            found.other = type;
    }
    return found;
}

/* 0 for a mode that llama.cpp lacks, and for several at once. Without any, the module averages. */
static size_t mode_of(wb_fields config) {
    const wb_json *word = wb_field(config, "pooling_mode");
    size_t found = 0, flags = 0;
    if (!config.json)
        return 0;
    WB_JSON_EACH(member, config.json) {
        if (!wb_str_starts_with(member->key, FLAG_PREFIX))
            continue;
        if (member->type == WB_JSON_TRUE)
            flags++;
        else if (member->type != WB_JSON_FALSE && member->type != WB_JSON_NULL)
            wb_field_wrong(config, wb_reading_text(config.reading, member->key), "true or false");
    }
    if (wb_json_is(word, WB_JSON_ARRAY) && word->count == 1)
        word = word->first;
    for (size_t mode = 1; mode < WB_COUNT(modes); mode++)
        if (word ? wb_json_is_text(word, modes[mode].word)
                 : flags == 1 && wb_field_flag(config, modes[mode].flag, false))
            found = mode;
    return !word && !flags && wb_field_flag(config, modes[1].flag, true) ? 1 : found;
}

static const char *key_of(wb_converter *converter, const char *suffix) {
    return wb_reading_printf(&converter->reading, "%s.%s", converter->family.architecture, suffix);
}

static const wb_value *kept_file(wb_reading *reading, const wb_model *model, wb_str name) {
    const char *key = wb_reading_printf(reading, WB_HF_PREFIX "%.*s", WB_SHOW(name));
    const wb_value *text = wb_model_lookup(model, WB_METADATA, wb_cstr(key));
    return text && text->type == WB_TYPE_STRING ? text : NULL;
}

/* ---- To keys -------------------------------------------------------------------------------- */

static void keep_file(wb_converter *converter, const wb_model *from, wb_model *to,
                      const char *name) {
    const wb_value *file = wb_model_lookup(from, WB_FILES, wb_cstr(name));
    const char *key = wb_reading_printf(&converter->reading, WB_HF_PREFIX "%s", name);
    if (file && wb_utf8_valid(file->data))
        wb_converter_set_text(converter, to, key, file->data);
}

static void set_type(wb_converter *converter, wb_fields config, wb_model *to) {
    const char *key = key_of(converter, "pooling_type");
    size_t mode = mode_of(config);
    if (wb_model_lookup(to, WB_METADATA, wb_cstr(key)))
        return;
    if (mode)
        wb_converter_set(converter, to, key, wb_value_from_int(WB_TYPE_U32, (int64_t)mode));
    else
        wb_report_add(converter->report, WB_NOTE_LOSS,
                      "%s %s: llama.cpp will give a vector for each token", config.where,
                      config.json ? "pools otherwise than by the mean, the first token or the last"
                                  : "is missing");
}

void wb_pooling_to_keys(wb_converter *converter, const wb_model *from, wb_model *to,
                        bool keeps_files) {
    wb_reading *reading = &converter->reading;
    modules found = read_modules(reading, from);
    if (!found.list || wb_converter_failed(converter))
        return;
    if (found.pooling)
        set_type(converter, wb_fields_of_file(reading, from, found.pooling), to);
    wb_str prompt =
        wb_field_text(wb_fields_of_file(reading, from, PROMPTS), "default_prompt_name", "");
    if (prompt.size)
        wb_report_add(converter->report, WB_NOTE_LOSS,
                      "llama.cpp does not put the prompt '%.*s' of " PROMPTS " before each text",
                      WB_SHOW(prompt));
    if (found.other.size)
        wb_report_add(
            converter->report, WB_NOTE_LOSS,
            "llama.cpp does not run the module '%.*s', so its embeddings are not the model's",
            WB_SHOW(found.other));
    /* The list would name a module whose weights are gone. */
    if (found.other.size || !keeps_files)
        return;
    for (size_t i = 0; i < WB_COUNT(module_files); i++)
        keep_file(converter, from, to, module_files[i]);
    if (found.pooling)
        keep_file(converter, from, to, found.pooling);
}

void wb_remove_kept_files(wb_converter *converter, wb_model *model) {
    wb_reading *reading = &converter->reading;
    wb_str name;
    if (wb_converter_failed(converter))
        return;
    for (size_t i = 0; wb_model_entry(model, WB_FILES, i, &name); i++)
        if (kept_file(reading, model, name))
            WB_THEN(reading, wb_model_draft(model, WB_FILES, name, NULL, reading->err));
    WB_THEN(reading, wb_model_sweep(model, WB_FILES, reading->err));
}

/* ---- To files ------------------------------------------------------------------------------- */

static void restore_file(wb_reading *reading, const wb_model *from, wb_model *to,
                         const char *name) {
    const wb_value *text = kept_file(reading, from, wb_cstr(name));
    if (!text || wb_model_has_file(to, name))
        return;
    wb_value file = wb_value_from_text(WB_TYPE_BYTES, text->data);
    WB_THEN(reading, wb_model_set(to, WB_FILES, wb_cstr(name), &file, reading->err));
}

static void add_module(wb_arena *arena, wb_json *list, const char *folder, const char *type) {
    wb_json *module = wb_json_new(arena, WB_JSON_OBJECT);
    const wb_json *position = wb_json_integer(arena, list ? list->count : 0);
    wb_json_set(arena, module, "idx", position);
    wb_json_set(arena, module, "name", position ? wb_json_string(arena, position->text) : NULL);
    wb_json_set(arena, module, "path", wb_json_string(arena, wb_cstr(folder)));
    wb_json_set(arena, module, "type", wb_json_string(arena, wb_cstr(type)));
    wb_json_append(arena, list, module);
}

static void write_modules(wb_reading *reading, wb_model *to) {
    wb_json *list = wb_json_new(&reading->arena, WB_JSON_ARRAY);
    add_module(&reading->arena, list, "", PACKAGE "Transformer");
    add_module(&reading->arena, list, USUAL_FOLDER, PACKAGE "Pooling");
    WB_THEN(reading, wb_model_set_json_file(to, MODULES, list, WB_JSON_FILE, reading->err));
}

static void write_mode(wb_converter *converter, wb_model *to, const char *name, size_t wanted) {
    wb_reading *reading = &converter->reading;
    wb_arena *arena = &reading->arena;
    wb_json *config = wb_json_new(arena, WB_JSON_OBJECT);
    wb_fields whole = wb_fields_of_file(reading, to, "config.json");
    const wb_model *settings =
        wb_settings_of_config(converter, wb_family_text_config(&converter->family, whole), NULL);
    if (!settings)
        return;
    const wb_json *width =
        wb_field(wb_fields_of_metadata(reading, settings), key_of(converter, "embedding_length"));
    wb_json_set(arena, config, "word_embedding_dimension", width);
    for (size_t mode = 1; mode < WB_COUNT(modes); mode++)
        wb_json_set(arena, config, modes[mode].flag, wb_json_bool(arena, mode == wanted));
    WB_THEN(reading, wb_model_set_json_file(to, name, config, WB_JSON_FILE, reading->err));
}

void wb_pooling_to_files(wb_converter *converter, const wb_model *from, wb_model *to) {
    wb_reading *reading = &converter->reading;
    const char *key = key_of(converter, "pooling_type");
    size_t mode = wb_field_index(wb_fields_of_metadata(reading, from), key, 0);
    if (wb_converter_failed(converter))
        return;
    for (size_t i = 0; i < WB_COUNT(module_files); i++)
        restore_file(reading, from, to, module_files[i]);
    const char *name = read_modules(reading, to).pooling;
    if (name)
        restore_file(reading, from, to, name);
    if (mode >= WB_COUNT(modes))
        wb_report_add(converter->report, WB_NOTE_LOSS,
                      "%s is %zu, for which sentence-transformers has no module", key, mode);
    if (!mode || mode >= WB_COUNT(modes))
        return;
    if (!name) {
        name = USUAL_FOLDER "/config.json";
        write_modules(reading, to);
    }
    if (mode_of(wb_fields_of_file(reading, to, name)) != mode)
        write_mode(converter, to, name, mode);
}
