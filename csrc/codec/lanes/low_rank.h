/* A tier's wb_low_rank_add. Every sum is one chain of fused multiply-adds, in the order of k. */
#ifndef WB_CODEC_LANES_LOW_RANK_H
#define WB_CODEC_LANES_LOW_RANK_H

#include "codec/lanes/common.h"

/* A patch's sums stay in registers: twelve of AVX2's sixteen. A panel stays in the L1 cache. */
enum { PATCH_SUMS = 12, PATCH_ROWS = 4, PATCH_COLUMNS = 3 * LANES, PANEL_FLOATS = 3072 };

/* Some columns of the tile, and the same columns of `right`. */
typedef struct panel {
    float *tile;
    const float *left, *right;
    size_t columns, tile_stride, right_stride, rank;
    float scale;
} panel;

INLINE void add_patch(panel at, size_t row, size_t column, size_t rows, size_t vectors) {
    floats sums[PATCH_SUMS] = {0};
    const float *right = at.right + column;
    for (size_t k = 0; k < at.rank; k++, right += at.right_stride) {
        UNROLL for (size_t i = 0; i < rows * vectors; i++) {
            floats factor = splat(at.left[(row + i / vectors) * at.rank + k]);
            sums[i] = fused(factor, load(right + i % vectors * LANES), sums[i]);
        }
    }
    UNROLL for (size_t i = 0; i < rows * vectors; i++) {
        float *values =
            at.tile + (row + i / vectors) * at.tile_stride + column + i % vectors * LANES;
        store(values, load(values) + sums[i] * at.scale);
    }
}

INLINE void add_value(panel at, size_t row, size_t column) {
    float sum = 0;
    for (size_t k = 0; k < at.rank; k++)
        sum = fmaf(at.left[row * at.rank + k], at.right[k * at.right_stride + column], sum);
    at.tile[row * at.tile_stride + column] += sum * at.scale;
}

INLINE void add_rows(panel at, size_t row, size_t rows) {
    size_t column = 0, vectors = PATCH_SUMS / rows;
    for (; column + vectors * LANES <= at.columns; column += vectors * LANES)
        add_patch(at, row, column, rows, vectors);
    for (; column + (size_t)2 * LANES <= at.columns; column += (size_t)2 * LANES)
        add_patch(at, row, column, rows, 2);
    for (; column + LANES <= at.columns; column += LANES)
        add_patch(at, row, column, rows, 1);
    for (; column < at.columns; column++)
        for (size_t i = 0; i < rows; i++)
            add_value(at, row + i, column);
}

INLINE void add_panel(panel at, size_t rows) {
    /* Rows of `right` that lie a power of two apart would evict each other from the cache. */
    _Alignas(64) float copy[PANEL_FLOATS];
    if (rows > PATCH_ROWS && at.rank * at.columns <= PANEL_FLOATS) {
        for (size_t k = 0; k < at.rank; k++)
            memcpy(copy + k * at.columns, at.right + k * at.right_stride,
                   at.columns * sizeof(float));
        at.right = copy;
        at.right_stride = at.columns;
    }
    size_t row = 0;
    for (; row + PATCH_ROWS <= rows; row += PATCH_ROWS)
        add_rows(at, row, PATCH_ROWS);
    if (rows & 2)
        add_rows(at, row, 2);
    if (rows & 1)
        add_rows(at, rows - 1, 1);
}

KERNEL void low_rank_add(float *tile, size_t rows, size_t columns, size_t stride, const float *left,
                         const float *right, size_t rank, float scale) {
    size_t step = wb_max(PANEL_FLOATS / PATCH_COLUMNS / wb_max(rank, 1), 1) * PATCH_COLUMNS;
    for (size_t first = 0; first < columns; first += step) {
        size_t width = wb_min(step, columns - first);
        add_panel((panel){tile + first, left, right + first, width, stride, stride, rank, scale},
                  rows);
    }
}

#endif
