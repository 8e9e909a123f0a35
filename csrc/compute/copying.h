/* The inner loops of the views: items of `width` bytes, moved within memory. */
#ifndef WB_COMPUTE_COPYING_H
#define WB_COMPUTE_COPYING_H

#include <stddef.h>

/* Copies `count` items, which are a stride apart on each side. */
void wb_copy_strided(char *to, size_t to_stride, const char *from, size_t from_stride, size_t count,
                     size_t width);

/* `from` holds `columns` columns of `rows` items, one after the other. They are written as rows
 * that are `to_stride` bytes apart. */
void wb_copy_transposed(char *to, size_t to_stride, const char *from, size_t rows, size_t columns,
                        size_t width);

#endif
