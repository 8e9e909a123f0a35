#include "model/value.h"

#include <inttypes.h>
#include <math.h>

#include "base/json.h"
#include "base/text.h"

static const struct {
    const char *name;
    uint8_t width;
    enum { OTHER, UNSIGNED, SIGNED, FLOAT } family;
} types[] = {
    [WB_TYPE_U8] = {"u8", 1, UNSIGNED},    [WB_TYPE_I8] = {"i8", 1, SIGNED},
    [WB_TYPE_U16] = {"u16", 2, UNSIGNED},  [WB_TYPE_I16] = {"i16", 2, SIGNED},
    [WB_TYPE_U32] = {"u32", 4, UNSIGNED},  [WB_TYPE_I32] = {"i32", 4, SIGNED},
    [WB_TYPE_U64] = {"u64", 8, UNSIGNED},  [WB_TYPE_I64] = {"i64", 8, SIGNED},
    [WB_TYPE_F32] = {"f32", 4, FLOAT},     [WB_TYPE_F64] = {"f64", 8, FLOAT},
    [WB_TYPE_BOOL] = {"bool", 1, OTHER},   [WB_TYPE_STRING] = {"string", 0, OTHER},
    [WB_TYPE_ARRAY] = {"array", 0, OTHER}, [WB_TYPE_JSON] = {"json", 0, OTHER},
    [WB_TYPE_BYTES] = {"bytes", 0, OTHER},
};

const char *wb_type_name(wb_type type) {
    return (size_t)type < WB_COUNT(types) ? types[type].name : NULL;
}

size_t wb_type_width(wb_type type) {
    return types[type].width;
}

bool wb_type_is_integer(wb_type type) {
    return types[type].family == UNSIGNED || types[type].family == SIGNED;
}

bool wb_type_is_float(wb_type type) {
    return types[type].family == FLOAT;
}

wb_value wb_value_from_int(wb_type type, int64_t number) {
    wb_value value = {.type = type};
    memcpy(&value.bits, &number, wb_type_width(type));
    return value;
}

wb_value wb_value_from_float(wb_type type, double number) {
    wb_value value = {.type = type};
    if (type == WB_TYPE_F32)
        wb_store_f32(&value.bits, (float)number);
    else
        wb_store_f64(&value.bits, number);
    return value;
}

wb_value wb_value_from_text(wb_type type, wb_str text) {
    return (wb_value){.type = type, .data = text};
}

wb_value wb_value_from_array(wb_type item_type, uint64_t count, wb_str packed_items) {
    return (wb_value){
        .type = WB_TYPE_ARRAY, .item_type = item_type, .count = count, .data = packed_items};
}

bool wb_value_to_int(const wb_value *value, int64_t *out) {
    if (!value || !wb_type_is_integer(value->type))
        return false;
    int unused_bits = (64 - 8 * types[value->type].width) % 64;
    bool is_signed = types[value->type].family == SIGNED;
    *out = is_signed ? (int64_t)(value->bits << unused_bits) >> unused_bits : (int64_t)value->bits;
    return is_signed || *out >= 0;
}

bool wb_value_to_float(const wb_value *value, double *out) {
    int64_t whole;
    if (wb_value_to_int(value, &whole))
        *out = (double)whole;
    else if (value && value->type == WB_TYPE_U64)
        *out = (double)value->bits;
    else if (value && wb_type_is_float(value->type))
        *out = value->type == WB_TYPE_F32 ? wb_load_f32(&value->bits) : wb_load_f64(&value->bits);
    else
        return false;
    return true;
}

bool wb_value_cast(const wb_value *number, wb_type type, wb_value *out) {
    int64_t whole, kept;
    double real, rounded;
    if (number->type == type) {
        *out = *number;
        return true;
    }
    if (wb_type_is_float(type) && wb_value_to_float(number, &real)) {
        *out = wb_value_from_float(type, real);
        return wb_value_to_float(out, &rounded) && !isinf(rounded) == !isinf(real);
    }
    if (!wb_type_is_integer(type) || !wb_value_to_int(number, &whole))
        return false;
    *out = wb_value_from_int(type, whole);
    return wb_value_to_int(out, &kept) && kept == whole;
}

bool wb_value_cast_array(const wb_value *array, wb_type item_type, wb_buffer *items,
                         wb_value *out) {
    wb_value rest = *array, item, cast;
    items->size = 0;
    while (wb_value_next(&rest, &item)) {
        if (!wb_value_cast(&item, item_type, &cast))
            return false;
        wb_value_put(items, &cast);
    }
    *out = wb_value_from_array(item_type, array->count, wb_buffer_str(items));
    return true;
}

static wb_status parse(wb_cursor *cursor, uint32_t type, int depth, wb_value *out, wb_error *err);

static wb_status parse_array(wb_cursor *cursor, int depth, wb_value *out, wb_error *err) {
    uint32_t item_type = wb_cursor_u32(cursor);
    uint64_t count = wb_cursor_u64(cursor);
    if (depth >= WB_MAX_ARRAY_DEPTH)
        return wb_fail(err, WB_ERR_FORMAT, "arrays are nested more than %d deep",
                       WB_MAX_ARRAY_DEPTH);
    if (item_type > WB_TYPE_F64)
        return wb_fail(err, WB_ERR_FORMAT, "unknown item type %" PRIu32, item_type);
    size_t start = cursor->at, width = wb_type_width((wb_type)item_type);
    if (count > wb_cursor_left(cursor) / (width ? width : sizeof(uint64_t))) {
        cursor->overrun = true;
        return wb_fail(err, WB_ERR_FORMAT,
                       "an array of %" PRIu64 " items does not fit the %zu bytes that are left",
                       count, wb_cursor_left(cursor));
    }
    if (width) {
        wb_cursor_take(cursor, count * width);
    } else if (item_type == WB_TYPE_STRING) {
        wb_cursor walk = *cursor; /* in registers: this loop is most of opening a vocabulary */
        for (uint64_t i = 0; i < count; i++)
            wb_cursor_prefixed(&walk, sizeof(uint64_t));
        *cursor = walk;
    } else {
        for (uint64_t i = 0; i < count; i++)
            WB_TRY(parse(cursor, item_type, depth + 1, out, err));
    }
    *out = wb_value_from_array((wb_type)item_type, count,
                               (wb_str){cursor->data + start, cursor->at - start});
    return WB_OK;
}

static wb_status parse(wb_cursor *cursor, uint32_t type, int depth, wb_value *out, wb_error *err) {
    if (type > WB_TYPE_F64)
        return wb_fail(err, WB_ERR_FORMAT, "unknown value type %" PRIu32, type);
    *out = (wb_value){.type = (wb_type)type};
    if (type == WB_TYPE_ARRAY)
        WB_TRY(parse_array(cursor, depth, out, err));
    else if (type == WB_TYPE_STRING)
        out->data = wb_cursor_prefixed(cursor, sizeof(uint64_t));
    else
        out->bits = wb_cursor_uint(cursor, wb_type_width(out->type));
    return cursor->overrun ? wb_fail(err, WB_ERR_FORMAT, "the value runs past the end") : WB_OK;
}

wb_status wb_value_parse(wb_cursor *cursor, uint32_t type, wb_value *out, wb_error *err) {
    return parse(cursor, type, 0, out, err);
}

bool wb_value_next(wb_value *array, wb_value *item) {
    wb_cursor cursor = wb_cursor_over(array->data);
    wb_error malformed;
    if (array->type != WB_TYPE_ARRAY || array->count == 0 ||
        wb_value_parse(&cursor, array->item_type, item, &malformed))
        return false;
    array->data = wb_str_after(array->data, cursor.at);
    array->count--;
    return true;
}

void wb_value_put(wb_buffer *out, const wb_value *value) {
    if (wb_type_width(value->type)) {
        wb_buffer_put_uint(out, value->bits, wb_type_width(value->type));
    } else if (value->type == WB_TYPE_ARRAY) {
        wb_buffer_put_uint(out, value->item_type, sizeof(uint32_t));
        wb_buffer_put_uint(out, value->count, sizeof(uint64_t));
        wb_buffer_put_str(out, value->data);
    } else {
        wb_buffer_put_prefixed(out, value->data, sizeof(uint64_t));
    }
}

static bool put_json_array(wb_buffer *out, wb_value array) {
    wb_value item;
    wb_buffer_put(out, "[", 1);
    while (wb_value_next(&array, &item)) {
        wb_json_put_comma(out);
        if (!wb_value_put_json(out, &item))
            return false;
    }
    wb_buffer_put(out, "]", 1);
    return true;
}

bool wb_value_put_json(wb_buffer *out, const wb_value *value) {
    int64_t whole;
    double real;
    if (value->type == WB_TYPE_ARRAY)
        return put_json_array(out, *value);
    if (value->type == WB_TYPE_BOOL)
        wb_buffer_printf(out, "%s", value->bits ? "true" : "false");
    else if (wb_value_to_int(value, &whole))
        wb_buffer_printf(out, "%" PRId64, whole);
    else if (value->type == WB_TYPE_U64)
        wb_buffer_printf(out, "%" PRIu64, value->bits);
    else if (wb_value_to_float(value, &real) && isfinite(real))
        wb_json_put_double(out, real);
    else if (value->type == WB_TYPE_STRING && wb_utf8_valid(value->data))
        wb_json_put_string(out, value->data);
    else if (value->type == WB_TYPE_JSON && wb_utf8_valid(value->data))
        wb_buffer_put_str(out, value->data);
    else
        return false;
    return true;
}
