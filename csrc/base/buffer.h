/* A growing byte string. A failed allocation sets `failed` for good and later writes do nothing,
 * so a serialiser writes everything and then checks once. Zero-initialise it. */
#ifndef WB_BASE_BUFFER_H
#define WB_BASE_BUFFER_H

#include "base/error.h"

typedef struct wb_buffer {
    char *data;
    size_t size, capacity;
    bool failed;
} wb_buffer;

/* Appends `size` zero bytes and returns them, or NULL. Also serves as a growing array. */
void *wb_buffer_grow(wb_buffer *buffer, size_t size);
void wb_buffer_put(wb_buffer *buffer, const void *data, size_t size);
void wb_buffer_put_str(wb_buffer *buffer, wb_str text);
void wb_buffer_put_uint(wb_buffer *buffer, uint64_t value, size_t width);
/* A length of `width` bytes, then the text. */
void wb_buffer_put_prefixed(wb_buffer *buffer, wb_str text, size_t width);
/* Leaves a NUL after the text, outside `size`. */
void wb_buffer_printf(wb_buffer *buffer, const char *format, ...) WB_PRINTF(2, 3);
void wb_buffer_pad(wb_buffer *buffer, size_t multiple, char filler);
void wb_buffer_free(wb_buffer *buffer);

static inline wb_str wb_buffer_str(const wb_buffer *buffer) {
    return (wb_str){buffer->data ? buffer->data : "", buffer->size};
}

static inline WB_CHECKED wb_status wb_buffer_check(const wb_buffer *buffer, wb_error *err) {
    return buffer->failed ? wb_fail_memory(err) : WB_OK;
}

#endif
