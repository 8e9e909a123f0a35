/* The one way to walk untrusted bytes. A read past the end gives zeros and sets `overrun` for
 * good, so a parser reads a whole record and then checks once. */
#ifndef WB_BASE_CURSOR_H
#define WB_BASE_CURSOR_H

#include "base/bytes.h"
#include "weightbox.h"

typedef struct wb_cursor {
    const char *data;
    size_t size, at;
    bool overrun;
} wb_cursor;

static inline wb_cursor wb_cursor_over(wb_str bytes) {
    return (wb_cursor){bytes.data, bytes.size, 0, false};
}

static inline size_t wb_cursor_left(const wb_cursor *cursor) {
    return cursor->size - cursor->at;
}

static inline wb_str wb_cursor_take(wb_cursor *cursor, uint64_t size) {
    if (size > wb_cursor_left(cursor)) {
        cursor->overrun = true;
        cursor->at = cursor->size;
        return (wb_str){"", 0};
    }
    wb_str taken = {size ? cursor->data + cursor->at : "", size};
    cursor->at += size;
    return taken;
}

static inline uint64_t wb_cursor_uint(wb_cursor *cursor, size_t width) {
    uint64_t value = 0;
    wb_str taken = wb_cursor_take(cursor, width);
    if (taken.size == width)
        memcpy(&value, taken.data, width);
    return value;
}

static inline uint8_t wb_cursor_u8(wb_cursor *cursor) {
    return (uint8_t)wb_cursor_uint(cursor, 1);
}

static inline uint16_t wb_cursor_u16(wb_cursor *cursor) {
    return (uint16_t)wb_cursor_uint(cursor, 2);
}

static inline uint32_t wb_cursor_u32(wb_cursor *cursor) {
    return (uint32_t)wb_cursor_uint(cursor, 4);
}

static inline uint64_t wb_cursor_u64(wb_cursor *cursor) {
    return wb_cursor_uint(cursor, 8);
}

static inline float wb_cursor_f32(wb_cursor *cursor) {
    uint32_t bits = wb_cursor_u32(cursor);
    return wb_load_f32(&bits);
}

/* A length of `width` bytes, then that many bytes. */
static inline wb_str wb_cursor_prefixed(wb_cursor *cursor, size_t width) {
    return wb_cursor_take(cursor, wb_cursor_uint(cursor, width));
}

#endif
