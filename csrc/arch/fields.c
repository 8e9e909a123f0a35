#include "arch/fields.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"
#include "model/value.h"

enum { LONGEST_SHOWN = 80 };

wb_status wb_reading_check(wb_reading *reading) {
    if (reading->arena.failed)
        reading->status = wb_fail_memory(reading->err);
    return reading->status;
}

wb_status wb_reading_end(wb_reading *reading, wb_status status) {
    wb_status first = wb_reading_check(reading);
    wb_arena_free(&reading->arena);
    return first ? reading->err->status : status;
}

void wb_reading_fail(wb_reading *reading, wb_status status, const char *format, ...) {
    if (reading->status)
        return;
    va_list args;
    va_start(args, format);
    wb_error_set_list(reading->err, status, format, args);
    va_end(args);
    reading->status = status;
}

static const char *or_empty(const char *text) {
    return text ? text : "";
}

const char *wb_reading_text(wb_reading *reading, wb_str text) {
    return or_empty(wb_arena_copy(&reading->arena, text));
}

const char *wb_reading_show(wb_reading *reading, const wb_json *value) {
    if (!value)
        return "missing";
    wb_buffer text = {0};
    wb_json_dump(&text, value, WB_JSON_SPACED);
    const char *shown =
        wb_arena_printf(&reading->arena, "%.*s%s", (int)wb_min(text.size, LONGEST_SHOWN),
                        wb_buffer_str(&text).data, text.size > LONGEST_SHOWN ? "..." : "");
    wb_buffer_free(&text);
    return or_empty(shown);
}

const char *wb_model_label(const wb_model *model) {
    return wb_model_path(model) ? wb_model_path(model) : "the model";
}

static wb_status set_json(wb_model *model, wb_table table, const char *name, const wb_json *value,
                          wb_json_style style, wb_error *err) {
    wb_buffer text = {0};
    wb_json_dump(&text, value, style);
    wb_value stored = wb_value_from_text(table == WB_FILES ? WB_TYPE_BYTES : WB_TYPE_STRING,
                                         wb_buffer_str(&text));
    wb_status status = wb_buffer_check(&text, err);
    if (!status)
        status = wb_model_set(model, table, wb_cstr(name), &stored, err);
    wb_buffer_free(&text);
    return status;
}

wb_status wb_model_set_json_file(wb_model *model, const char *name, const wb_json *value,
                                 wb_json_style style, wb_error *err) {
    return set_json(model, WB_FILES, name, value, style, err);
}

wb_status wb_model_set_json_key(wb_model *model, const char *key, const wb_json *value,
                                wb_json_style style, wb_error *err) {
    return set_json(model, WB_METADATA, key, value, style, err);
}

/* ---- Objects -------------------------------------------------------------------------------- */

wb_fields wb_fields_of_json(wb_reading *reading, const wb_json *object, const char *where) {
    wb_fields fields = {.reading = reading, .where = or_empty(where), .prefix = ""};
    if (wb_json_is(object, WB_JSON_OBJECT))
        fields.json = object;
    else if (object)
        wb_reading_fail(reading, WB_ERR_FORMAT, "%s: it must hold a JSON object, not %s",
                        fields.where, wb_reading_show(reading, object));
    return fields;
}

static wb_fields parse(wb_reading *reading, wb_str text, const char *where,
                       const wb_json_stream *stream) {
    const wb_json *root = NULL;
    wb_error cause;
    if (wb_json_load_streaming(text, stream, &reading->arena, &root, &cause))
        wb_reading_fail(reading, cause.status, "%s: %s", or_empty(where), cause.message);
    return wb_fields_of_json(reading, root, where);
}

wb_fields wb_fields_parse(wb_reading *reading, wb_str text, const char *where) {
    return parse(reading, text, where, NULL);
}

wb_fields wb_fields_of_file(wb_reading *reading, const wb_model *model, const char *name) {
    return wb_fields_of_stream(reading, model, name, NULL);
}

wb_fields wb_fields_of_stream(wb_reading *reading, const wb_model *model, const char *name,
                              const wb_json_stream *stream) {
    const wb_value *file = wb_model_lookup(model, WB_FILES, wb_cstr(name));
    const char *where = wb_arena_printf(&reading->arena, "%s: %s", wb_model_label(model), name);
    return file ? parse(reading, file->data, where, stream)
                : wb_fields_of_json(reading, NULL, where);
}

wb_fields wb_fields_of_metadata(wb_reading *reading, const wb_model *model) {
    return (wb_fields){.reading = reading,
                       .metadata = model,
                       .where = wb_model_label(model),
                       .prefix = "",
                       .lists = wb_json_new(&reading->arena, WB_JSON_OBJECT)};
}

/* `joint` follows the key in messages. A value that is no object gives empty fields. */
static wb_fields inner_fields(wb_fields outer, const char *key, const char *joint,
                              const wb_json *value) {
    const char *prefix = wb_arena_printf(&outer.reading->arena, "%s%s%s", outer.prefix, key, joint);
    return (wb_fields){.reading = outer.reading,
                       .json = wb_json_is(value, WB_JSON_OBJECT) ? value : NULL,
                       .where = outer.where,
                       .prefix = or_empty(prefix)};
}

wb_fields wb_fields_part(wb_fields fields, const char *key) {
    const wb_json *value = wb_field(fields, key);
    if (value && value->type != WB_JSON_OBJECT)
        wb_field_wrong(fields, key, "an object");
    return inner_fields(fields, key, ".", value);
}

wb_fields wb_fields_item(wb_fields fields, const char *key, const wb_json *item) {
    if (!wb_json_is(item, WB_JSON_OBJECT))
        wb_field_wrong(fields, key, "a list of objects");
    return inner_fields(fields, key, "[].", item);
}

wb_fields wb_fields_document(wb_fields fields, const char *key) {
    const char *where = wb_arena_printf(&fields.reading->arena, "%s: %s", fields.where, key);
    return wb_fields_parse(fields.reading, wb_field_text(fields, key, "{}"), where);
}

/* ---- Values --------------------------------------------------------------------------------- */

/* A float gets its shortest digits: 1e-05 for the f32 that is 9.99999974e-06. */
static wb_json *json_of_number(wb_arena *arena, const wb_value *value) {
    wb_buffer digits = {0};
    int64_t integer;
    double real = 0;
    if (wb_value_to_int(value, &integer))
        wb_buffer_printf(&digits, "%" PRId64, integer);
    else if (wb_value_to_float(value, &real))
        wb_json_put_number(&digits, real, value->type == WB_TYPE_F32);
    arena->failed |= digits.failed;
    wb_json *number = wb_json_string(arena, wb_cstr(wb_arena_copy(arena, wb_buffer_str(&digits))));
    wb_buffer_free(&digits);
    if (number)
        number->type = WB_JSON_NUMBER;
    return number;
}

static wb_json *json_of_value(wb_arena *arena, const wb_value *value) {
    if (value->type == WB_TYPE_BOOL)
        return wb_json_bool(arena, value->bits != 0);
    if (wb_type_width(value->type))
        return json_of_number(arena, value);
    if (value->type != WB_TYPE_ARRAY)
        return wb_json_string(arena, value->data);
    wb_json *array = wb_json_new(arena, WB_JSON_ARRAY);
    wb_value rest = *value, item;
    while (!arena->failed && wb_value_next(&rest, &item))
        wb_json_append(arena, array, json_of_value(arena, &item));
    return array;
}

/* A rule may read a list for every tensor, so each list is made once. */
static const wb_json *json_of_key(wb_fields fields, const char *key) {
    wb_arena *arena = &fields.reading->arena;
    const wb_value *value = wb_model_lookup(fields.metadata, WB_METADATA, wb_cstr(key));
    if (!value || value->type != WB_TYPE_ARRAY)
        return value ? json_of_value(arena, value) : NULL;
    if (!wb_json_get(fields.lists, key))
        wb_json_set(arena, fields.lists, wb_reading_text(fields.reading, wb_cstr(key)),
                    json_of_value(arena, value));
    return wb_json_get(fields.lists, key);
}

const wb_json *wb_field(wb_fields fields, const char *key) {
    if (fields.metadata)
        return json_of_key(fields, key);
    const wb_json *value = wb_json_get(fields.json, key);
    return wb_json_is(value, WB_JSON_NULL) ? NULL : value;
}

void wb_field_wrong(wb_fields fields, const char *key, const char *wanted) {
    if (!fields.reading->status)
        wb_reading_fail(fields.reading, WB_ERR_FORMAT, "%s: '%s%s' must be %s, and is %s",
                        fields.where, fields.prefix, key, wanted,
                        wb_reading_show(fields.reading, wb_field(fields, key)));
}

wb_str wb_field_text(wb_fields fields, const char *key, const char *otherwise) {
    const wb_json *value = wb_field(fields, key);
    if (wb_json_is(value, WB_JSON_STRING))
        return value->text;
    if (value || !otherwise)
        wb_field_wrong(fields, key, "a string");
    return wb_cstr(or_empty(otherwise));
}

bool wb_field_flag(wb_fields fields, const char *key, bool otherwise) {
    const wb_json *value = wb_field(fields, key);
    if (wb_json_is(value, WB_JSON_TRUE) || wb_json_is(value, WB_JSON_FALSE))
        return value->type == WB_JSON_TRUE;
    if (value)
        wb_field_wrong(fields, key, "true or false");
    return otherwise;
}

static uint32_t whole_number(wb_fields fields, const char *key, int64_t otherwise, int least) {
    const wb_json *value = wb_field(fields, key);
    double number;
    if (!value && otherwise != WB_REQUIRED)
        return (uint32_t)otherwise;
    if (wb_json_to_double(value, &number) && number >= least && number <= INT32_MAX &&
        number == floor(number))
        return (uint32_t)number;
    wb_field_wrong(fields, key, least ? "a positive integer" : "an integer from 0 up");
    return 1;
}

uint32_t wb_field_count(wb_fields fields, const char *key, int64_t otherwise) {
    return whole_number(fields, key, otherwise, 1);
}

uint32_t wb_field_index(wb_fields fields, const char *key, int64_t otherwise) {
    return whole_number(fields, key, otherwise, 0);
}

double wb_field_real(wb_fields fields, const char *key, double otherwise) {
    const wb_json *value = wb_field(fields, key);
    double number;
    if (!value && otherwise != WB_REQUIRED)
        return otherwise;
    if (wb_json_to_double(value, &number) && number > 0 && number < 3.4e38)
        return number;
    wb_field_wrong(fields, key, "a positive number");
    return 1;
}

const wb_json *wb_field_list(wb_fields fields, const char *key, wb_json_type item_type) {
    static const wb_json empty = {.type = WB_JSON_ARRAY};
    static const char *const wanted[] = {[WB_JSON_NUMBER] = "a list of numbers",
                                         [WB_JSON_STRING] = "a list of strings",
                                         [WB_JSON_ARRAY] = "a list of lists",
                                         [WB_JSON_OBJECT] = "a list of objects"};
    const wb_json *value = wb_field(fields, key);
    if (!value)
        return &empty;
    bool uniform = value->type == WB_JSON_ARRAY;
    WB_JSON_EACH(item, value) {
        uniform &= item->type == item_type;
    }
    if (uniform)
        return value;
    wb_field_wrong(fields, key, wanted[item_type]);
    return &empty;
}

const wb_json *wb_field_members(wb_fields fields, const char *key) {
    static const wb_json empty = {.type = WB_JSON_OBJECT};
    const wb_json *object = wb_fields_part(fields, key).json;
    return object ? object : &empty;
}
