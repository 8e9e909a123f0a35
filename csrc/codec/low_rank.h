/* The arithmetic of an adapter. */
#ifndef WB_CODEC_LOW_RANK_H
#define WB_CODEC_LOW_RANK_H

#include <stddef.h>

/* For a tile of `rows` by `columns` values:
 *     tile[i][j] += scale * (sum over k < rank, in order, of left[i][k] * right[k][j])
 * `tile` and `right` advance by `stride` floats a row, and `left` by `rank`. A value's bits do
 * not depend on the tier or on the tile that it falls in. */
void wb_low_rank_add(float *tile, size_t rows, size_t columns, size_t stride, const float *left,
                     const float *right, size_t rank, float scale);

#endif
