/* What the linker puts in the place of the core's own functions. */
#include "base/arena.h"
#include "base/bytes.h"
#include "wrap.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__clang__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#endif

/* An arena packs its objects together, where an overrun would go unseen. This fences them. */
WRAP(void *, wb_arena_alloc, wb_arena *arena, size_t count, size_t size) {
    enum { FENCE = 16 };
    uint64_t bytes;
    if (!wb_mul(count, size, &bytes) || bytes > SIZE_MAX - FENCE)
        return NULL;
    char *object = __real_wb_arena_alloc(arena, bytes + FENCE, 1);
    if (object)
        ASAN_POISON_MEMORY_REGION(object + bytes, FENCE);
    return object;
}

WRAP(int, fsync, int fd) {
    (void)fd;
    return 0;
}
