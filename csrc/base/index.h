/* A hash table from names to positions. It borrows the names. Zero-initialise it. */
#ifndef WB_BASE_INDEX_H
#define WB_BASE_INDEX_H

#include "base/error.h"

#define WB_ABSENT SIZE_MAX

typedef struct wb_index {
    struct wb_index_item *items;
    struct wb_index_slot *slots; /* in the same allocation */
    size_t capacity, count;
} wb_index;

size_t wb_index_find(const wb_index *index, wb_str name); /* or WB_ABSENT */
/* Makes room for that many names in all, where the count is known in advance. */
WB_CHECKED wb_status wb_index_reserve(wb_index *index, size_t count, wb_error *err);
/* Leaves a name that is already there as it is. `*earlier` gets its position, or WB_ABSENT. */
WB_CHECKED wb_status wb_index_add(wb_index *index, wb_str name, size_t position, size_t *earlier,
                                  wb_error *err);
/* Keeps the memory, so that adding back as many names cannot fail. */
void wb_index_clear(wb_index *index);
void wb_index_free(wb_index *index);

#endif
