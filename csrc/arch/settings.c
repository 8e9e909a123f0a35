#include "arch/settings.h"

#include <math.h>

#include "arch/rope.h"
#include "base/text.h"
#include "model/value.h"

static const struct type {
    const char *name, *wanted;
    wb_type stored;
    double least, most;
} types[] = {
    {"count", "a positive integer", WB_TYPE_U32, 1, INT32_MAX},
    {"positive", "a positive number", WB_TYPE_F32, 1e-300, 3.4e38},
    {"u32", "an integer from 0 up", WB_TYPE_U32, 0, INT32_MAX},
    {"i32", "an integer", WB_TYPE_I32, INT32_MIN, INT32_MAX},
    {"f32", "a number", WB_TYPE_F32, -3.4e38, 3.4e38},
    {"bool", "true or false", WB_TYPE_BOOL, 0, 0},
    {"string", "a string", WB_TYPE_STRING, 0, 0},
};

typedef struct setting {
    const char *key; /* with the architecture */
    const struct type *type;
    const wb_json *expression;
    bool optional;
} setting;

static setting read_setting(const wb_family *family, const wb_json *member) {
    const char *key = wb_reading_printf(family->fields.reading, "%s.%.*s", family->architecture,
                                        WB_SHOW(member->key));
    setting result = {key, types, member, wb_is_true(wb_json_get(member, "optional"))};
    for (const struct type *type = types; type < types + WB_COUNT(types); type++) {
        if (wb_json_get(member, type->name) &&
            !wb_json_is(wb_json_get(member, type->name), WB_JSON_NULL)) {
            result.type = type;
            result.expression = wb_json_get(member, type->name);
        }
    }
    return result;
}

static bool to_scalar(const struct type *type, const wb_json *json, wb_value *out) {
    double number;
    if (type->stored == WB_TYPE_STRING) {
        *out = wb_value_from_text(WB_TYPE_STRING, json ? json->text : wb_cstr(""));
        return wb_json_is(json, WB_JSON_STRING);
    }
    if (type->stored == WB_TYPE_BOOL) {
        *out = wb_value_from_int(WB_TYPE_BOOL, wb_is_true(json));
        return wb_json_is(json, WB_JSON_TRUE) || wb_json_is(json, WB_JSON_FALSE);
    }
    if (!wb_json_to_double(json, &number) || !(number >= type->least && number <= type->most))
        return false;
    bool real = type->stored == WB_TYPE_F32;
    *out = real ? wb_value_from_float(WB_TYPE_F32, number)
                : wb_value_from_int(type->stored, (int64_t)number);
    return real || number == floor(number);
}

/* A list becomes an array, unless it is the value of a key that should hold one positive number. */
static bool to_value(const setting *self, const wb_json *json, bool is_key, wb_buffer *items,
                     wb_value *out) {
    bool is_plain = is_key && self->type->least > 0;
    if (!wb_json_is(json, WB_JSON_ARRAY) || is_plain)
        return to_scalar(self->type, json, out);
    WB_JSON_EACH(item, json) {
        if (!to_scalar(self->type, item, out))
            return false;
        wb_value_put(items, out);
    }
    *out = wb_value_from_array(self->type->stored, json->count, wb_buffer_str(items));
    return true;
}

/* ---- From a config -------------------------------------------------------------------------- */

static void store(wb_converter *converter, const wb_scope *scope, setting self, wb_model *to) {
    wb_result result = wb_evaluate(scope, self.expression);
    if (!result.json && self.optional)
        return;
    wb_buffer items = {0};
    wb_value value = {0};
    if (!to_value(&self, result.json, result.key != NULL, &items, &value))
        wb_result_wrong(scope, self.expression, result, self.type->wanted);
    converter->reading.arena.failed |= items.failed;
    wb_converter_set(converter, to, self.key, value);
    wb_buffer_free(&items);
}

static bool same_kind(const wb_json *a, const wb_json *b) {
    bool flags = (a->type == WB_JSON_TRUE || a->type == WB_JSON_FALSE) &&
                 (b->type == WB_JSON_TRUE || b->type == WB_JSON_FALSE);
    return flags || a->type == b->type;
}

static void refuse_variant(wb_converter *converter, wb_fields config, const wb_json *allowed) {
    wb_reading *reading = &converter->reading;
    const char *key = wb_reading_text(reading, allowed->key);
    const wb_json *value = wb_field(config, key);
    WB_JSON_EACH(next, allowed) {
        if (!value || wb_json_equal(value, next))
            return;
    }
    if (!same_kind(value, allowed->first))
        wb_field_wrong(
            config, key,
            wb_reading_printf(reading, "like %s", wb_reading_show(reading, allowed->first)));
    wb_converter_refuse(converter, config.where,
                        wb_reading_printf(reading, "llama.cpp cannot run %s with %s = %s",
                                          converter->family.architecture, key,
                                          wb_reading_show(reading, value)));
}

/* For a member of "refusals" or "losses": its message if its condition holds, or NULL. */
static const char *complaint(const wb_scope *scope, const wb_json *member) {
    wb_json condition = {.type = WB_JSON_STRING, .text = member->key};
    return wb_is_true(wb_evaluate(scope, &condition).json) ? wb_interpolate(scope, member->text)
                                                           : NULL;
}

static void make_refusals(wb_converter *converter, const wb_scope *scope, const char *table) {
    WB_JSON_EACH(member, wb_field_members(converter->family.fields, table)) {
        const char *cause = complaint(scope, member);
        if (cause)
            wb_converter_refuse(converter, scope->fields.where, cause);
    }
}

static void generate(wb_converter *converter, const wb_scope *scope, const wb_json *member,
                     wb_model *to) {
    wb_result result = wb_evaluate(scope, member);
    if (!result.json)
        return;
    bool positive = result.json->type == WB_JSON_ARRAY;
    WB_JSON_EACH(item, result.json) {
        positive &= to_scalar(&types[1], item, &(wb_value){0});
    }
    if (!positive)
        wb_result_wrong(scope, member, result, "a list of positive numbers");
    const wb_tensor *vector = wb_converter_vector(converter, result.json);
    WB_THEN(&converter->reading, wb_model_add(to, member->key, vector, converter->reading.err));
}

wb_model *wb_settings_of_config(wb_converter *converter, wb_fields config, wb_report *report) {
    const wb_family *family = &converter->family;
    wb_scope scope = wb_scope_of_config(family, config);
    wb_model *settings = wb_converter_model(converter, NULL);
    if (!settings)
        return NULL;
    WB_JSON_EACH(allowed, wb_field_members(family->fields, "fixed")) {
        refuse_variant(converter, config, allowed);
    }
    WB_JSON_EACH(member, wb_field_members(family->fields, "settings")) {
        store(converter, &scope, read_setting(family, member), settings);
    }
    make_refusals(converter, &scope, "refusals");
    wb_rope_to_settings(converter, &scope, settings, report);
    WB_JSON_EACH(member, wb_field_members(family->fields, "generated")) {
        generate(converter, &scope, member, settings);
    }
    WB_JSON_EACH(member, wb_field_members(family->fields, "losses")) {
        const char *loss = complaint(&scope, member);
        if (loss)
            wb_report_add(report, WB_NOTE_LOSS, "%s", loss);
    }
    return wb_converter_failed(converter) ? NULL : settings;
}

void wb_apply_edited_settings(wb_converter *converter, const wb_model *model, wb_model *settings) {
    wb_reading *reading = &converter->reading;
    const char *prefix = wb_reading_printf(reading, "%s.", converter->family.architecture);
    const wb_value *value;
    wb_str key;
    for (size_t i = 0; (value = wb_model_entry(model, WB_METADATA, i, &key)); i++) {
        wb_value edited = *value;
        edited.untyped = true; /* HK has no narrow numbers, and llama.cpp insists on them */
        const wb_value *old = settings ? wb_model_lookup(settings, WB_METADATA, key) : NULL;
        bool text_for_number = old && old->type != WB_TYPE_STRING && value->type == WB_TYPE_STRING;
        if (wb_str_starts_with(key, prefix) && !text_for_number)
            WB_THEN(reading, wb_model_set(settings, WB_METADATA, key, &edited, reading->err));
    }
}

/* ---- To a config ---------------------------------------------------------------------------- */

const char *wb_missing_setting(wb_converter *converter, const wb_model *model) {
    WB_JSON_EACH(member, wb_field_members(converter->family.fields, "settings")) {
        setting next = read_setting(&converter->family, member);
        if (!next.optional && !wb_model_lookup(model, WB_METADATA, wb_cstr(next.key)))
            return next.key;
    }
    return NULL;
}

static void put(wb_converter *converter, wb_json *config, const char *key, const wb_json *value) {
    if (value)
        wb_json_set(&converter->reading.arena, config, key, value);
}

/* Every setting is checked, and one that is a single key of the config gives that key. */
static void invert_setting(wb_converter *converter, wb_fields metadata, setting self,
                           wb_json *config) {
    const wb_json *value = wb_field(metadata, self.key);
    wb_buffer items = {0};
    if (value &&
        !to_value(&self, value, wb_expression_is_key(self.expression), &items, &(wb_value){0}))
        wb_field_wrong(metadata, self.key, self.type->wanted);
    wb_buffer_free(&items);
    if (wb_expression_is_key(self.expression))
        put(converter, config, wb_reading_text(&converter->reading, self.expression->text), value);
}

static void name_model(wb_converter *converter, wb_json *config) {
    wb_arena *arena = &converter->reading.arena;
    const wb_json *becomes = wb_field(converter->family.fields, "becomes");
    const wb_json *first = wb_field_members(converter->family.fields, "model_types")->first;
    wb_json *classes = wb_json_new(arena, WB_JSON_ARRAY);
    wb_json_append(arena, classes, becomes ? becomes->last : first->first ? first->first : first);
    put(converter, config, "architectures", classes);
    put(converter, config, "model_type",
        becomes ? becomes->first : wb_json_string(arena, first->key));
}

static void describe_vocabulary(wb_converter *converter, const wb_model *model, wb_json *config) {
    wb_arena *arena = &converter->reading.arena;
    wb_fields metadata = wb_fields_of_metadata(&converter->reading, model);
    const wb_json *null = wb_json_new(arena, WB_JSON_NULL);
    const wb_json *bos = wb_field(metadata, "tokenizer.ggml.bos_token_id");
    const wb_json *eos = wb_field(metadata, "tokenizer.ggml.eos_token_id");
    put(converter, config, "bos_token_id", bos ? bos : null);
    put(converter, config, "eos_token_id", eos ? eos : null);
    const wb_tensor *embedding = wb_model_find(model, wb_cstr(WB_EMBEDDING));
    if (embedding && embedding->form.ndim == 2) {
        const char *dtype = embedding->form.encoding->dtype;
        put(converter, config, "vocab_size",
            wb_json_integer(arena, (int64_t)embedding->form.shape[0]));
        put(converter, config, "torch_dtype", dtype ? wb_json_string(arena, wb_cstr(dtype)) : NULL);
    }
    put(converter, config, "tie_word_embeddings",
        wb_json_bool(arena, !wb_model_find(model, wb_cstr(WB_HEAD))));
}

wb_json *wb_config_of_settings(wb_converter *converter, const wb_model *model) {
    const wb_family *family = &converter->family;
    wb_scope scope = wb_scope_of_metadata(family, model);
    wb_json *config = wb_json_new(&converter->reading.arena, WB_JSON_OBJECT);
    name_model(converter, config);
    WB_JSON_EACH(member, wb_field_members(family->fields, "settings")) {
        invert_setting(converter, scope.fields, read_setting(family, member), config);
    }
    make_refusals(converter, &scope, "config_refusals");
    describe_vocabulary(converter, model, config);
    if (!wb_json_get(wb_field(family->fields, "config"), "rope_scaling"))
        put(converter, config, "rope_scaling", wb_rope_to_config(converter, &scope));
    WB_JSON_EACH(member, wb_field_members(family->fields, "config")) {
        put(converter, config, wb_reading_text(&converter->reading, member->key),
            wb_evaluate(&scope, member).json);
    }
    WB_JSON_EACH(key, wb_field_list(family->fields, "null_in_config", WB_JSON_STRING)) {
        if (!wb_json_find(config, key->text))
            wb_json_add(&converter->reading.arena, config, key->text,
                        wb_json_new(&converter->reading.arena, WB_JSON_NULL));
    }
    return config;
}

static bool same_vector(const wb_tensor *a, const wb_tensor *b) {
    if (!b || a->size != b->size)
        return false;
    for (uint64_t i = 0; i < a->size; i++) {
        float x = wb_load_f32(a->streams[WB_STREAM_DATA]->data + i * sizeof x);
        float y = wb_load_f32(b->streams[WB_STREAM_DATA]->data + i * sizeof y);
        if (fabsf(x - y) > 1e-5F * y)
            return false;
    }
    return true;
}

static bool same_settings(const wb_model *a, const wb_model *b) {
    if (!a || !b || wb_model_count(a) != wb_model_count(b) ||
        wb_model_entry_count(a, WB_METADATA) != wb_model_entry_count(b, WB_METADATA))
        return false;
    const wb_value *value;
    wb_str key;
    for (size_t i = 0; (value = wb_model_entry(a, WB_METADATA, i, &key)); i++) {
        const wb_value *other = wb_model_lookup(b, WB_METADATA, key);
        if (!other || other->bits != value->bits || !wb_str_equal(other->data, value->data))
            return false;
    }
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(a, i)); i++)
        if (!same_vector(tensor, wb_model_find(b, tensor->name)))
            return false;
    return true;
}

static bool says(wb_converter *converter, const wb_json *config, const char *where,
                 const wb_model *settings) {
    wb_fields fields = wb_fields_of_json(&converter->reading, config, where);
    return same_settings(wb_settings_of_config(converter, fields, NULL), settings);
}

wb_json *wb_reconcile_config(wb_converter *converter, wb_fields original, const wb_json *derived) {
    wb_reading *reading = &converter->reading;
    wb_json *config =
        wb_json_copy(&reading->arena, wb_family_text_config(&converter->family, original).json);
    if (wb_family_is_wrapped(&converter->family, original)) {
        wb_json_remove(config, "vision_config");
        name_model(converter, config);
    }
    const wb_model *wanted =
        wb_settings_of_config(converter, wb_fields_of_json(reading, derived, original.where), NULL);
    if (wb_converter_failed(converter) || says(converter, config, original.where, wanted))
        return config;
    wb_json_remove(config, "rope_parameters");
    WB_JSON_EACH(member, derived) {
        if (!wb_str_is(member->key, "architectures") && !wb_str_is(member->key, "model_type"))
            put(converter, config, wb_reading_text(reading, member->key), member);
    }
    return says(converter, config, original.where, wanted) ? config
                                                           : wb_json_copy(&reading->arena, derived);
}

/* ---- Questions ------------------------------------------------------------------------------ */

bool wb_is_generated(const wb_family *family, wb_str name) {
    return wb_str_is(name, WB_ROPE_DIVISORS) ||
           wb_json_find(wb_field(family->fields, "generated"), name);
}

const char *wb_config_terms(const wb_family *family, const wb_json *expression) {
    wb_reading *reading = family->fields.reading;
    const char *terms = "", *text = wb_reading_text(reading, expression->text);
    for (size_t size; *text; text += size + (text[size] != '\0')) {
        size = strcspn(text, " ()[]");
        const wb_json *member =
            wb_json_find(wb_field(family->fields, "settings"), (wb_str){text, size});
        if (member)
            terms = wb_reading_printf(reading, "%s%s%.*s", terms, *terms ? " and " : "",
                                      WB_SHOW(read_setting(family, member).expression->text));
    }
    return *terms ? terms : wb_reading_text(reading, expression->text);
}
