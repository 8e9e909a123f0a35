/* What the configs say of generating: the tokens to stop at, and the defaults of sampling. */
#include "arch/tokenizer/keys.h"

#include <math.h>

#include "base/text.h"
#include "model/report.h"

#define STOPS_SETTING "eos_token_id"
#define SAMPLING "general.sampling."

/* ---- Stop tokens ---------------------------------------------------------------------------- */

static const char *const stop_keys[WB_STOP_KEYS] = {WB_GGML "eos_token_id", WB_GGML "eot_token_id",
                                                    WB_GGML "eom_token_id"};

/* llama.cpp stops at these without a key. */
static const char *const known_stops[] = {
    "<end_of_turn>", "<eos>",      "<turn|>",    "<|call|>",   "<|end_of_text|>", "<|endoftext|>",
    "<|eom_id|>",    "<|eot_id|>", "<|im_end|>", "<|return|>", "<|tool_response>"};

static bool has_stop(const wb_stops *stops, size_t id) {
    for (size_t i = 0; i < stops->count; i++)
        if (stops->ids[i] == id)
            return true;
    return false;
}

void wb_add_stop(wb_stops *stops, size_t id) {
    if (id != WB_ABSENT && stops->count < WB_COUNT(stops->ids) && !has_stop(stops, id))
        stops->ids[stops->count++] = id;
}

/* A config gives one id or a list. These two walk either. */
static const wb_json *first_id(const wb_json *value) {
    return wb_json_is(value, WB_JSON_ARRAY) ? value->first : value;
}

static const wb_json *next_id(const wb_json *value, const wb_json *item) {
    return item == value ? NULL : item->next;
}

void wb_add_configured(wb_stops *stops, wb_fields config, const char *key, size_t limit) {
    const wb_json *value = wb_field(config, key);
    for (const wb_json *item = first_id(value); item; item = next_id(value, item)) {
        uint64_t id;
        if (!wb_json_is_integer(item))
            wb_field_wrong(config, key, "an integer or a list of them");
        if (wb_json_to_u64(item, &id) && id < limit)
            wb_add_stop(stops, id);
    }
}

static void add_value(wb_stops *stops, const wb_value *value, size_t limit) {
    int64_t id;
    if (wb_value_to_int(value, &id) && (uint64_t)id < limit)
        wb_add_stop(stops, (size_t)id);
}

wb_stops wb_stops_of_keys(const wb_model *keys) {
    const wb_value *listed = wb_key(keys, WB_HK_STOPS_KEY);
    wb_value rest = listed ? *listed : (wb_value){0}, item;
    wb_stops stops = {0};
    for (size_t i = 0; i < WB_STOP_KEYS; i++)
        add_value(&stops, wb_key(keys, stop_keys[i]), wb_token_count(keys));
    while (wb_value_next(&rest, &item))
        add_value(&stops, &item, wb_token_count(keys));
    return stops;
}

static wb_str text_of_token(const wb_model *keys, size_t id) {
    wb_value rest = *wb_key(keys, WB_TOKENS_KEY), item = {0};
    for (size_t i = 0; i <= id; i++)
        wb_value_next(&rest, &item);
    return item.data;
}

static bool is_known_stop(wb_str text) {
    for (size_t i = 0; i < WB_COUNT(known_stops); i++)
        if (wb_str_is(text, known_stops[i]))
            return true;
    return false;
}

void wb_stops_to_keys(wb_reading *reading, const wb_stops *stops, wb_model *keys,
                      wb_report *report) {
    for (size_t i = 0; i < wb_min(stops->count, WB_STOP_KEYS); i++)
        wb_put_key(reading, keys, stop_keys[i],
                   wb_value_from_int(WB_TYPE_U32, (int64_t)stops->ids[i]));
    for (size_t i = WB_STOP_KEYS; i < stops->count; i++) {
        wb_str text = text_of_token(keys, stops->ids[i]);
        if (!is_known_stop(text))
            wb_report_add(
                report, WB_NOTE_LOSS,
                "GGUF has keys for three stop tokens, so llama.cpp will not stop at '%.*s'",
                WB_SHOW(text));
    }
}

/* A vision-language model's config has the ids at its top, in its text part, or in both. */
static bool replace_in_config(wb_arena *arena, wb_json *config, const char *key,
                              const wb_json *value) {
    const wb_json *part = wb_json_get(config, "text_config");
    bool at_top = wb_json_get(config, key), in_part = wb_json_get(part, key);
    if (at_top)
        wb_json_set(arena, config, key, value);
    if (in_part) {
        wb_json *edited = wb_json_copy(arena, part);
        wb_json_set(arena, edited, key, value);
        wb_json_set(arena, config, "text_config", edited);
    }
    return at_top || in_part;
}

void wb_replace_configured(wb_reading *reading, wb_model *to, const char *key, size_t id) {
    static const char *const files[] = {WB_CONFIG_FILE, WB_GENERATION_FILE};
    for (size_t i = 0; i < WB_COUNT(files); i++) {
        wb_json *config = wb_edit_file(reading, to, files[i]);
        replace_in_config(&reading->arena, config, key,
                          wb_json_integer(&reading->arena, (int64_t)id));
        wb_put_json_file(reading, to, files[i], config);
    }
}

/* transformers reads generation_config.json in place of config.json where there is one. */
static void write_stops(wb_reading *reading, wb_model *to, const wb_json *list) {
    wb_arena *arena = &reading->arena;
    const wb_json *value = list->count == 1 ? list->first : list;
    bool in_config =
        wb_model_has_file(to, WB_CONFIG_FILE) && !wb_model_has_file(to, WB_GENERATION_FILE);
    wb_json *config = wb_edit_file(reading, to, WB_CONFIG_FILE);
    if (!replace_in_config(arena, config, STOPS_SETTING, in_config ? value : list->first) &&
        in_config)
        wb_json_set(arena, config, STOPS_SETTING, value);
    wb_put_json_file(reading, to, WB_CONFIG_FILE, config);
    if (in_config)
        return;
    wb_json *generation = wb_edit_file(reading, to, WB_GENERATION_FILE);
    wb_json_set(arena, generation, STOPS_SETTING, value);
    wb_put_json_file(reading, to, WB_GENERATION_FILE, generation);
}

/* Writes the wanted stops, followed by those in force now that are not among the dropped. */
static void replace_stops(wb_reading *reading, wb_model *to, const wb_stops *wanted,
                          const wb_stops *dropped) {
    wb_arena *arena = &reading->arena;
    const wb_json *old =
        wb_field(wb_fields_of_file(reading, to, WB_GENERATION_FILE), STOPS_SETTING);
    wb_json *list = wb_json_new(arena, WB_JSON_ARRAY);
    old = old ? old : wb_field(wb_stored_config(reading, to), STOPS_SETTING);
    for (size_t i = 0; i < wanted->count; i++)
        wb_json_append(arena, list, wb_json_integer(arena, (int64_t)wanted->ids[i]));
    for (const wb_json *item = first_id(old); item; item = next_id(old, item)) {
        uint64_t id;
        if (wb_json_to_u64(item, &id) && !has_stop(dropped, id) && !has_stop(wanted, id))
            wb_json_append(arena, list, item);
    }
    if (wb_reading_ok(reading))
        write_stops(reading, to, list);
}

void wb_put_stop_first(wb_reading *reading, wb_model *to, size_t id, bool only_config) {
    wb_stops wanted = {.ids = {id}, .count = 1};
    if (!only_config) {
        replace_stops(reading, to, &wanted, &wanted);
        return;
    }
    wb_json *config = wb_edit_file(reading, to, WB_CONFIG_FILE);
    replace_in_config(&reading->arena, config, STOPS_SETTING,
                      wb_json_integer(&reading->arena, (int64_t)id));
    wb_put_json_file(reading, to, WB_CONFIG_FILE, config);
}

/* The configs are left alone if they would give these keys again. Otherwise the keys replace the
 * stops that they stood for, and the ones that never had a key stay. */
void wb_stops_to_files(wb_reading *reading, const wb_model *keys, const wb_model *stated,
                       wb_model *to) {
    wb_stops wanted = wb_stops_of_keys(keys), found = {.ids = {wanted.ids[0]}, .count = 1};
    size_t limit = wb_token_count(keys);
    if (!wanted.count)
        return;
    if (stated)
        found = wb_stops_of_keys(stated);
    wb_add_configured(&found, wb_stored_config(reading, to), STOPS_SETTING, limit);
    wb_add_configured(&found, wb_fields_of_file(reading, to, WB_GENERATION_FILE), STOPS_SETTING,
                      limit);
    found.count = wb_min(found.count, wb_max(wanted.count, WB_STOP_KEYS));
    if (found.count != wanted.count ||
        memcmp(found.ids, wanted.ids, wanted.count * sizeof(size_t)) != 0)
        replace_stops(reading, to, &wanted, &found);
}

/* ---- Sampling ------------------------------------------------------------------------------- */

/* The settings that only llama.cpp has go by the names that its own converter reads. */
static const struct {
    const char *key, *setting;
    wb_type type;
    bool needs_sampling; /* transformers ignores it without do_sample */
} defaults[] = {
    {SAMPLING "sequence", "sequence", WB_TYPE_STRING, false},
    {SAMPLING "top_k", "top_k", WB_TYPE_I32, true},
    {SAMPLING "top_p", "top_p", WB_TYPE_F32, true},
    {SAMPLING "min_p", "min_p", WB_TYPE_F32, true},
    {SAMPLING "xtc_probability", "xtc_probability", WB_TYPE_F32, false},
    {SAMPLING "xtc_threshold", "xtc_threshold", WB_TYPE_F32, false},
    {SAMPLING "temp", "temperature", WB_TYPE_F32, true},
    {SAMPLING "penalty_last_n", "penalty_last_n", WB_TYPE_I32, false},
    {SAMPLING "penalty_repeat", "repetition_penalty", WB_TYPE_F32, false},
    {SAMPLING "mirostat", "mirostat", WB_TYPE_I32, false},
    {SAMPLING "mirostat_tau", "mirostat_tau", WB_TYPE_F32, false},
    {SAMPLING "mirostat_eta", "mirostat_eta", WB_TYPE_F32, false},
};

bool wb_is_sampling_key(wb_str name) {
    for (size_t i = 0; i < WB_COUNT(defaults); i++)
        if (wb_str_is(name, defaults[i].key))
            return true;
    return false;
}

static bool to_value(const wb_json *setting, wb_type type, wb_value *out) {
    double number;
    if (type == WB_TYPE_STRING) {
        *out = wb_value_from_text(type, setting->text);
        return setting->type == WB_JSON_STRING;
    }
    if (!wb_json_to_double(setting, &number) || !(fabs(number) <= INT32_MAX))
        return false;
    *out = type == WB_TYPE_F32 ? wb_value_from_float(type, number)
                               : wb_value_from_int(type, (int64_t)number);
    return type == WB_TYPE_F32 || number == floor(number);
}

/* llama.cpp is greedy at a temperature of 0. */
void wb_sampling_to_keys(wb_fields generation, wb_model *keys, wb_report *report) {
    wb_reading *reading = generation.reading;
    for (size_t i = 0; i < WB_COUNT(defaults); i++) {
        const wb_json *setting = wb_field(generation, defaults[i].setting);
        wb_value value;
        if (setting && to_value(setting, defaults[i].type, &value))
            wb_put_key(reading, keys, defaults[i].key, value);
        else if (setting)
            wb_report_add(report, WB_NOTE_LOSS, "%s: '%s' is %s, which %s cannot hold",
                          generation.where, defaults[i].setting, wb_reading_show(reading, setting),
                          defaults[i].key);
    }
    if (wb_json_is(wb_field(generation, "do_sample"), WB_JSON_FALSE))
        wb_put_key(reading, keys, SAMPLING "temp", wb_value_from_float(WB_TYPE_F32, 0));
}

wb_json *wb_edit_generation(wb_reading *reading, const wb_model *model) {
    static const char *const ids[] = {"bos_token_id", STOPS_SETTING, "pad_token_id"};
    wb_json *generation = wb_edit_file(reading, model, WB_GENERATION_FILE);
    wb_fields config = wb_stored_config(reading, model);
    for (size_t i = 0; i < WB_COUNT(ids) && !wb_model_has_file(model, WB_GENERATION_FILE); i++)
        wb_json_set(&reading->arena, generation, ids[i], wb_field(config, ids[i]));
    return generation;
}

void wb_sampling_to_files(wb_reading *reading, const wb_model *keys, wb_model *to) {
    wb_arena *arena = &reading->arena;
    wb_model *stated = wb_scratch_model(reading, NULL);
    wb_json *generation = NULL;
    double temperature;
    bool is_greedy =
        wb_value_to_float(wb_key(keys, SAMPLING "temp"), &temperature) && temperature <= 0;
    wb_sampling_to_keys(wb_fields_of_file(reading, to, WB_GENERATION_FILE), stated, NULL);
    for (size_t i = 0; i < WB_COUNT(defaults) && wb_reading_ok(reading); i++) {
        const char *key = defaults[i].key;
        if (!wb_key(keys, key) || wb_same_value(wb_key(keys, key), wb_key(stated, key)))
            continue;
        generation = generation ? generation : wb_edit_generation(reading, to);
        if (defaults[i].needs_sampling)
            wb_json_set(arena, generation, "do_sample", wb_json_bool(arena, !is_greedy));
        if (is_greedy && strcmp(key, SAMPLING "temp") == 0)
            wb_json_remove(generation, defaults[i].setting);
        else
            wb_json_set(arena, generation, defaults[i].setting,
                        wb_field(wb_fields_of_metadata(reading, keys), key));
    }
    if (generation)
        wb_put_json_file(reading, to, WB_GENERATION_FILE, generation);
    wb_model_release(stated);
}
