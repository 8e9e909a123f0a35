#include "base/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"

enum { BLOCK_SIZE = 16 * 1024 };

struct wb_arena_block {
    struct wb_arena_block *older;
    size_t used, capacity;
    max_align_t data[];
};

static void *take(wb_arena *arena, size_t count, size_t size) {
    uint64_t bytes;
    if (!wb_mul(count, size, &bytes) || bytes > SIZE_MAX / 2)
        return NULL;
    bytes = wb_round_up(bytes, _Alignof(max_align_t));
    struct wb_arena_block *block = arena->newest;
    if (!block || bytes > block->capacity - block->used) {
        size_t capacity = wb_max(bytes, BLOCK_SIZE);
        block = calloc(1, sizeof *block + capacity);
        if (!block)
            return NULL;
        block->older = arena->newest;
        block->capacity = capacity;
        arena->newest = block;
    }
    void *taken = (char *)block->data + block->used;
    block->used += bytes;
    return taken;
}

void *wb_arena_alloc(wb_arena *arena, size_t count, size_t size) {
    void *taken = take(arena, count, size);
    arena->failed |= !taken;
    return taken;
}

char *wb_arena_copy(wb_arena *arena, wb_str text) {
    char *copy = wb_arena_alloc(arena, text.size + 1, 1);
    if (copy && text.size)
        memcpy(copy, text.data, text.size);
    return copy;
}

char *wb_arena_printf(wb_arena *arena, const char *format, ...) {
    va_list args;
    va_start(args, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    va_end(args);
    char *text = wb_arena_alloc(arena, size, 1);
    if (!text)
        return NULL;
    va_start(args, format);
    vsnprintf(text, size, format, args);
    va_end(args);
    return text;
}

void wb_arena_free(wb_arena *arena) {
    while (arena->newest) {
        struct wb_arena_block *block = arena->newest;
        arena->newest = block->older;
        free(block);
    }
}
