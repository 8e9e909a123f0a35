/* The kernels of codec/lanes/, as compiled for each tier. */
#ifndef WB_CODEC_LANE_KERNELS_H
#define WB_CODEC_LANE_KERNELS_H

#include "base/cpu.h"
#include "codec/encoding.h"
#include "codec/rounding.h"
#include "codec/search.h"

typedef struct wb_lane_kernels {
    /* False if a value is NaN or of a magnitude above `limit`. Of a dense type, the others are
     * stored even then. `later` is as for wb_encode_and_fetch. */
    bool (*encode)(const wb_encoding *to, const float *values, size_t block_count, float limit,
                   wb_str later, uint8_t *out);
    /* False likewise. */
    bool (*encode_span)(const wb_span *span);
    void (*low_rank_add)(float *tile, size_t rows, size_t columns, size_t stride, const float *left,
                         const float *right, size_t rank, float scale);
    void (*round_at_random)(const float *values, size_t count, wb_float_grid grid, wb_draws draws,
                            float *out);
    wb_update_sums (*sum_update)(const float *before, const float *after, const float *stored,
                                 size_t count);
} wb_lane_kernels;

extern const wb_lane_kernels wb_lanes_scalar, wb_lanes_avx2, wb_lanes_avx512, wb_lanes_neon;

static inline const wb_lane_kernels *wb_lanes(void) {
    return WB_OF_TIER(wb_lanes);
}

#endif
