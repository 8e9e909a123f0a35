/* A tier's wb_low_rank_add. Every sum is one chain of fused multiply-adds, in the order of k. */
#ifndef WB_CODEC_LANES_LOW_RANK_H
#define WB_CODEC_LANES_LOW_RANK_H

#include "codec/lanes/common.h"

/* Twelve sums, three columns and a factor fill AVX2's sixteen registers. */
enum { PATCH_ROWS = 4, PATCH_VECTORS = 3, PANEL_COLUMNS = PATCH_VECTORS * LANES, PANEL_RANK = 64 };

/* Some columns of the tile, and the same columns of `right`. */
typedef struct panel {
    float *tile;
    const float *left, *right;
    size_t tile_stride, right_stride, rank;
    float scale;
} panel;

INLINE void add_patch(panel at, size_t first_row, size_t rows, size_t vectors) {
    floats sums[PATCH_ROWS][PATCH_VECTORS];
    for (size_t i = 0; i < rows; i++)
        for (size_t j = 0; j < vectors; j++)
            sums[i][j] = splat(0);
    for (size_t k = 0; k < at.rank; k++) {
        for (size_t i = 0; i < rows; i++) {
            floats factor = splat(at.left[(first_row + i) * at.rank + k]);
            for (size_t j = 0; j < vectors; j++)
                sums[i][j] =
                    fused(factor, load(at.right + k * at.right_stride + j * LANES), sums[i][j]);
        }
    }
    for (size_t i = 0; i < rows; i++) {
        for (size_t j = 0; j < vectors; j++) {
            float *values = at.tile + (first_row + i) * at.tile_stride + j * LANES;
            store(values, load(values) + sums[i][j] * at.scale);
        }
    }
}

INLINE void add_panel(panel at, size_t rows, size_t vectors) {
    /* Rows of `right` that lie a power of two apart would evict each other from the cache. */
    float copy[PANEL_RANK * PANEL_COLUMNS];
    if (rows >= 2 * PATCH_ROWS && at.rank <= PANEL_RANK) {
        for (size_t k = 0; k < at.rank; k++)
            for (size_t j = 0; j < vectors; j++)
                store(copy + k * PANEL_COLUMNS + j * LANES,
                      load(at.right + k * at.right_stride + j * LANES));
        at.right = copy;
        at.right_stride = PANEL_COLUMNS;
    }
    size_t row = 0;
    for (; row + PATCH_ROWS <= rows; row += PATCH_ROWS)
        add_patch(at, row, PATCH_ROWS, vectors);
    for (; row < rows; row++)
        add_patch(at, row, 1, vectors);
}

INLINE void add_column(panel at, size_t rows) {
    for (size_t row = 0; row < rows; row++) {
        float sum = 0;
        for (size_t k = 0; k < at.rank; k++)
            sum = fmaf(at.left[row * at.rank + k], at.right[k * at.right_stride], sum);
        at.tile[row * at.tile_stride] += sum * at.scale;
    }
}

KERNEL void low_rank_add(float *tile, size_t rows, size_t columns, size_t stride, const float *left,
                         const float *right, size_t rank, float scale) {
    for (size_t column = 0; column < columns;) {
        panel at = {tile + column, left, right + column, stride, stride, rank, scale};
        if (columns - column >= PANEL_COLUMNS) {
            add_panel(at, rows, PATCH_VECTORS);
            column += PANEL_COLUMNS;
        } else if (columns - column >= LANES) {
            add_panel(at, rows, 1);
            column += LANES;
        } else {
            add_column(at, rows);
            column++;
        }
    }
}

#endif
