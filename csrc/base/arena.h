/* Many small allocations that are freed together. Zero-initialise it. */
#ifndef WB_BASE_ARENA_H
#define WB_BASE_ARENA_H

#include "base/error.h"

typedef struct wb_arena {
    struct wb_arena_block *newest;
    bool failed; /* an allocation has failed, so a builder of many things may check just once */
} wb_arena;

/* Zeroed, aligned for any type, and never moved. NULL when memory runs out. */
void *wb_arena_alloc(wb_arena *arena, size_t count, size_t size);
/* These two end in a NUL. */
char *wb_arena_copy(wb_arena *arena, wb_str text);
char *wb_arena_printf(wb_arena *arena, const char *format, ...) WB_PRINTF(2, 3);
void wb_arena_free(wb_arena *arena);

#endif
