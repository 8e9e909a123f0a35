#include "codec/low_rank.h"

#include "codec/lane_kernels.h"

void wb_low_rank_add(float *tile, size_t rows, size_t columns, size_t stride, const float *left,
                     const float *right, size_t rank, float scale) {
    wb_lanes()->low_rank_add(tile, rows, columns, stride, left, right, rank, scale);
}
