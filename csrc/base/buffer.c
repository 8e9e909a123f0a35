#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"

static char *extend(wb_buffer *buffer, size_t size) {
    if (buffer->failed || size > SIZE_MAX / 4 - buffer->size) {
        buffer->failed = true;
        return NULL;
    }
    size_t needed = buffer->size + size;
    if (needed > buffer->capacity || !buffer->data) {
        size_t capacity = wb_max(needed, wb_max(2 * buffer->capacity, 256));
        char *data = realloc(buffer->data, capacity);
        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    char *added = buffer->data + buffer->size;
    buffer->size = needed;
    return added;
}

void *wb_buffer_grow(wb_buffer *buffer, size_t size) {
    char *added = extend(buffer, size);
    return added ? memset(added, 0, size) : NULL;
}

void wb_buffer_put(wb_buffer *buffer, const void *data, size_t size) {
    char *added = extend(buffer, size);
    if (added && size)
        memcpy(added, data, size);
}

void wb_buffer_put_str(wb_buffer *buffer, wb_str text) {
    wb_buffer_put(buffer, text.data, text.size);
}

void wb_buffer_put_uint(wb_buffer *buffer, uint64_t value, size_t width) {
    wb_buffer_put(buffer, &value, width);
}

void wb_buffer_put_prefixed(wb_buffer *buffer, wb_str text, size_t width) {
    wb_buffer_put_uint(buffer, text.size, width);
    wb_buffer_put_str(buffer, text);
}

void wb_buffer_printf(wb_buffer *buffer, const char *format, ...) {
    va_list args;
    va_start(args, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    va_end(args);
    char *added = extend(buffer, size);
    if (!added)
        return;
    va_start(args, format);
    vsnprintf(added, size, format, args);
    va_end(args);
    buffer->size--;
}

void wb_buffer_pad(wb_buffer *buffer, size_t multiple, char filler) {
    size_t size = wb_round_up(buffer->size, multiple) - buffer->size;
    char *added = extend(buffer, size);
    if (added)
        memset(added, filler, size);
}

void wb_buffer_free(wb_buffer *buffer) {
    free(buffer->data);
    *buffer = (wb_buffer){0};
}
