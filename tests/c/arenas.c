/* An arena seldom needs a new block, but any call may be the one that does. With these, each call
 * fails when malloc would. */
#include <stdarg.h>

#include "base/arena.h"
#include "check.h"
#include "wrap.h"

static bool can_allocate(wb_arena *arena) {
    void *volatile probe = malloc(1);
    bool granted = probe != NULL;
    free(probe);
    arena->failed |= !granted;
    return granted;
}

WRAP(void *, wb_arena_alloc, wb_arena *arena, size_t count, size_t size) {
    return can_allocate(arena) ? __real_wb_arena_alloc(arena, count, size) : NULL;
}

WRAP(char *, wb_arena_copy, wb_arena *arena, wb_str text) {
    return can_allocate(arena) ? __real_wb_arena_copy(arena, text) : NULL;
}

WRAP(char *, wb_arena_printf, wb_arena *arena, const char *format, ...) {
    char text[1024];
    va_list args;
    va_start(args, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it overlooks the va_start above */
    CHECK(vsnprintf(text, sizeof text, format, args) < (int)sizeof text);
    va_end(args);
    return __wrap_wb_arena_copy(arena, wb_cstr(text));
}
