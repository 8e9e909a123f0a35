/* The model's values in HK's six types, and back.
 *
 * HK's own tools store an array as bytes: a u8 kind, three zeros and a u32 count, then the items.
 * Strings are count + 1 u32 offsets and the text that they point into. */
#include "base/text.h"
#include "formats/hk/hk.h"
#include "model/value.h"

enum { BLOB_STRINGS = 1, BLOB_F32, BLOB_I32, BLOB_HEADER = 8 };

/* The same number in another type, if converting it back gives the very same bits. */
static bool convert_exactly(const wb_value *from, wb_type type, wb_value *out) {
    if (from->type == type) {
        *out = *from;
        return true;
    }
    if (wb_type_is_float(from->type) && wb_type_is_float(type)) {
        double number;
        wb_value_to_float(from, &number);
        *out = wb_value_from_float(type, number);
        wb_value_to_float(out, &number);
        return wb_value_from_float(from->type, number).bits == from->bits;
    }
    if (from->type == WB_TYPE_BOOL || type == WB_TYPE_BOOL) {
        *out = (wb_value){.type = type, .bits = from->bits};
        return from->bits <= 1 && (wb_type_is_integer(from->type) || wb_type_is_integer(type));
    }
    return wb_type_is_integer(from->type) && wb_type_is_integer(type) &&
           wb_value_cast(from, type, out);
}

/* The same for an array of numbers; `out` has room for them all. */
static bool convert_items(wb_value array, wb_type type, char *out) {
    size_t width = wb_type_width(type);
    if (array.item_type == type) {
        memcpy(out, array.data.data, array.data.size);
        return true;
    }
    for (wb_value item, converted; wb_value_next(&array, &item); out += width) {
        if (!convert_exactly(&item, type, &converted))
            return false;
        memcpy(out, &converted.bits, width);
    }
    return true;
}

/* ---- Reading -------------------------------------------------------------------------------- */

static bool offsets_rise(wb_str body, uint64_t count) {
    if (body.size < 4 * (count + 1) || wb_load_u32(body.data) != 0)
        return false;
    for (uint64_t i = 0; i < count; i++)
        if (wb_load_u32(body.data + 4 * i) > wb_load_u32(body.data + 4 * i + 4))
            return false;
    return wb_load_u32(body.data + 4 * count) == body.size - 4 * (count + 1);
}

/* The kind of array that the bytes are, or 0. */
static uint32_t blob_kind(wb_str bytes) {
    if (bytes.size < BLOB_HEADER)
        return 0;
    uint32_t kind = wb_load_u32(bytes.data);
    uint64_t count = wb_load_u32(bytes.data + 4);
    wb_str body = {bytes.data + BLOB_HEADER, bytes.size - BLOB_HEADER};
    if (kind == BLOB_STRINGS)
        return offsets_rise(body, count) ? kind : 0;
    return (kind == BLOB_F32 || kind == BLOB_I32) && body.size == 4 * count ? kind : 0;
}

static wb_status read_strings(wb_str body, uint64_t count, wb_arena *arena, wb_value *out,
                              wb_error *err) {
    wb_cursor text = wb_cursor_over(body);
    const char *offsets = wb_cursor_take(&text, 4 * (count + 1)).data;
    size_t size = 8 * count + wb_cursor_left(&text);
    char *items = wb_arena_alloc(arena, size + 1, 1), *at = items;
    if (!items)
        return wb_fail_memory(err);
    for (uint64_t i = 0; i < count; i++) {
        wb_str item =
            wb_cursor_take(&text, wb_load_u32(offsets + 4 * i + 4) - wb_load_u32(offsets + 4 * i));
        wb_store_u64(at, item.size);
        memcpy(at + 8, item.data, item.size);
        at += 8 + item.size;
    }
    *out = wb_value_from_array(WB_TYPE_STRING, count, (wb_str){items, (size_t)(at - items)});
    return WB_OK;
}

static wb_status read_bytes(wb_str bytes, wb_arena *arena, wb_value *out, wb_error *err) {
    uint32_t kind = blob_kind(bytes);
    if (!kind) {
        *out = wb_value_from_text(WB_TYPE_BYTES, bytes);
        return WB_OK;
    }
    uint64_t count = wb_load_u32(bytes.data + 4);
    wb_str body = {bytes.data + BLOB_HEADER, bytes.size - BLOB_HEADER};
    if (kind == BLOB_STRINGS)
        return read_strings(body, count, arena, out, err);
    *out = wb_value_from_array(kind == BLOB_F32 ? WB_TYPE_F32 : WB_TYPE_I32, count, body);
    out->untyped = true;
    return WB_OK;
}

/* The value as HK alone gives it. The width of its numbers is unknown, as a script's is. */
static wb_status read_plain(wb_hk_value stored, wb_arena *arena, wb_value *out, wb_error *err) {
    static const wb_type types[] = {[WB_HK_STRING] = WB_TYPE_STRING,
                                    [WB_HK_INT64] = WB_TYPE_I64,
                                    [WB_HK_FLOAT64] = WB_TYPE_F64,
                                    [WB_HK_BOOL] = WB_TYPE_BOOL,
                                    [WB_HK_JSON] = WB_TYPE_JSON};
    if (stored.tag == WB_HK_BYTES)
        return read_bytes(stored.bytes, arena, out, err);
    if (stored.tag == 0 || stored.tag >= WB_COUNT(types))
        return wb_fail(err, WB_ERR_FORMAT, "its type, %d, is none of HK's six", stored.tag);
    wb_type type = types[stored.tag];
    size_t width = wb_type_width(type);
    if (!width) {
        *out = wb_value_from_text(type, stored.bytes);
        return WB_OK;
    }
    if (stored.bytes.size != width)
        return wb_fail(err, WB_ERR_FORMAT, "its %s value has %zu bytes, not %zu",
                       wb_type_name(type), stored.bytes.size, width);
    *out = (wb_value){.type = type, .untyped = type != WB_TYPE_BOOL};
    memcpy(&out->bits, stored.bytes.data, width);
    return WB_OK;
}

static wb_status restore_items(wb_value *array, wb_type type, wb_arena *arena, wb_error *err) {
    size_t width = wb_type_width(type);
    if (array->item_type == type) {
        array->untyped = false;
    } else if (width && wb_type_width(array->item_type)) {
        char *items = wb_arena_alloc(arena, array->count + 1, width);
        if (!items)
            return wb_fail_memory(err);
        if (convert_items(*array, type, items))
            *array = wb_value_from_array(type, array->count, (wb_str){items, array->count * width});
    }
    return WB_OK;
}

/* For a hint that takes bytes otherwise than HK would. False if it is not one, or does not fit. */
static bool read_opaque(wb_str bytes, const wb_hk_hint *hint, wb_value *out) {
    if (hint->type == WB_TYPE_BYTES) {
        *out = wb_value_from_text(WB_TYPE_BYTES, bytes);
        return true;
    }
    wb_cursor cursor = wb_cursor_over(bytes);
    wb_error misfit;
    if (!(hint->flags & WB_HK_PACKED) || wb_value_parse(&cursor, hint->type, out, &misfit) != WB_OK)
        return false;
    out->untyped = hint->flags & WB_HK_UNTYPED;
    return wb_cursor_left(&cursor) == 0;
}

wb_status wb_hk_value_decode(wb_hk_value stored, const wb_hk_hint *hint, wb_arena *arena,
                             wb_value *out, wb_error *err) {
    if (hint && (hint->type > WB_TYPE_BYTES || hint->item_type > WB_TYPE_BYTES))
        hint = NULL;
    if (hint && stored.tag == WB_HK_BYTES && read_opaque(stored.bytes, hint, out))
        return WB_OK;
    WB_TRY(read_plain(stored, arena, out, err));
    if (!hint || !out->untyped)
        return WB_OK;
    if (out->type == WB_TYPE_ARRAY)
        return hint->type == WB_TYPE_ARRAY && !hint->flags
                   ? restore_items(out, hint->item_type, arena, err)
                   : WB_OK;
    wb_value restored;
    if (convert_exactly(out, hint->type, &restored)) {
        *out = restored;
        out->untyped = false;
    }
    return WB_OK;
}

/* ---- Writing -------------------------------------------------------------------------------- */

/* Offsets that overflow make the value too long for HK, which the caller refuses. */
static void put_strings(const wb_value *array, wb_buffer *out) {
    uint64_t end = 0;
    wb_value rest = *array, item;
    wb_buffer_put_uint(out, end, 4);
    while (wb_value_next(&rest, &item)) {
        end += item.data.size;
        wb_buffer_put_uint(out, end, 4);
    }
    for (rest = *array; wb_value_next(&rest, &item);)
        wb_buffer_put_str(out, item.data);
}

static bool put_blob(const wb_value *array, wb_buffer *out) {
    bool strings = array->item_type == WB_TYPE_STRING, floats = wb_type_is_float(array->item_type);
    if (!strings && !wb_type_width(array->item_type))
        return false;
    wb_buffer_put_uint(out, strings ? BLOB_STRINGS : floats ? BLOB_F32 : BLOB_I32, 4);
    wb_buffer_put_uint(out, array->count, 4);
    if (strings) {
        put_strings(array, out);
        return true;
    }
    char *items = wb_buffer_grow(out, 4 * array->count);
    return !items || !array->count ||
           convert_items(*array, floats ? WB_TYPE_F32 : WB_TYPE_I32, items);
}

/* The tag, or 0 if HK's own form would not hold the value exactly. */
static uint8_t put_plain(const wb_value *value, wb_buffer *out) {
    switch (value->type) {
    case WB_TYPE_STRING:
        wb_buffer_put_str(out, value->data);
        return wb_utf8_valid(value->data) ? WB_HK_STRING : 0;
    case WB_TYPE_JSON:
    case WB_TYPE_BYTES:
        wb_buffer_put_str(out, value->data);
        return value->type == WB_TYPE_JSON ? WB_HK_JSON : WB_HK_BYTES;
    case WB_TYPE_BOOL:
        wb_buffer_put_uint(out, value->bits, 1);
        return WB_HK_BOOL;
    case WB_TYPE_ARRAY:
        return put_blob(value, out) ? WB_HK_BYTES : 0;
    default:
        break;
    }
    bool is_float = wb_type_is_float(value->type);
    wb_value wide;
    if (!convert_exactly(value, is_float ? WB_TYPE_F64 : WB_TYPE_I64, &wide))
        return 0;
    wb_buffer_put_uint(out, wide.bits, 8);
    return is_float ? WB_HK_FLOAT64 : WB_HK_INT64;
}

bool wb_hk_value_encode(const wb_value *value, wb_buffer *out, uint8_t *tag, wb_hk_hint *hint) {
    size_t start = out->size;
    bool is_array = value->type == WB_TYPE_ARRAY;
    *tag = put_plain(value, out);
    *hint = (wb_hk_hint){(uint8_t)value->type, is_array ? (uint8_t)value->item_type : 0, 0};
    if (!*tag) {
        out->size = start;
        wb_value_put(out, value);
        *tag = WB_HK_BYTES;
        hint->flags = WB_HK_PACKED | (value->untyped ? WB_HK_UNTYPED : 0);
        return true;
    }
    wb_type kind = is_array ? value->item_type : value->type;
    if (wb_type_is_integer(kind) || wb_type_is_float(kind))
        return !value->untyped;
    return kind == WB_TYPE_BYTES ? blob_kind(value->data) != 0 : is_array && kind == WB_TYPE_BOOL;
}
