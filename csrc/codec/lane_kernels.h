/* The kernels of codec/lanes/, as compiled for each tier. */
#ifndef WB_CODEC_LANE_KERNELS_H
#define WB_CODEC_LANE_KERNELS_H

#include "base/cpu.h"
#include "codec/encoding.h"
#include "codec/levels.h" /* ahead of the lane types, whose short names it must not see */
#include "codec/rounding.h"
#include "codec/search.h"

/* `sum` and `squares` are of each value less the first, so that a large mean cancels exactly. */
typedef struct wb_value_sums {
    double sum, squares;
    float min, max;
    uint32_t zeros;
} wb_value_sums;

/* Sums of products, where an error is a - b; and the largest squared error. */
typedef struct wb_pair_sums {
    double errors, aa, bb, ab, worst;
} wb_pair_sums;

/* A value's bin is (value - low) * scale, rounded down, and `last` at most. */
typedef struct wb_bins {
    double low, scale;
    uint32_t last;
} wb_bins;

/* A bin has several counters side by side, so that a run of like values does not wait on one. */
enum { WB_BIN_COPIES = 4 };

typedef struct wb_lane_kernels {
    /* False if a value is NaN or of a magnitude above `limit`. Of a dense type, the others are
     * stored even then. */
    bool (*encode)(const wb_encoding *to, const float *values, size_t block_count, float limit,
                   uint8_t *out);
    /* False likewise. */
    bool (*encode_span)(const wb_span *span);
    void (*low_rank_add)(float *tile, size_t rows, size_t columns, size_t stride, const float *left,
                         const float *right, size_t rank, float scale);
    /* Of at least one value. If any is not finite, neither is `squares` or `errors`. */
    wb_value_sums (*sum_values)(const float *values, size_t count);
    wb_pair_sums (*sum_pairs)(const float *a, const float *b, size_t count);
    /* Adds one, for each finite value, to one of the counters of its bin. */
    void (*count_values)(const float *values, size_t count, wb_bins bins, uint32_t *counts);
    void (*round_at_random)(const float *values, size_t count, wb_float_grid grid, wb_draws draws,
                            float *out);
    wb_update_sums (*sum_update)(const float *before, const float *after, const float *stored,
                                 size_t count);
} wb_lane_kernels;

extern const wb_lane_kernels wb_lanes_scalar, wb_lanes_avx2, wb_lanes_avx512, wb_lanes_neon;

static inline const wb_lane_kernels *wb_lanes(void) {
    static const wb_lane_kernels *const tiers[WB_TIER_COUNT] = {
        [WB_TIER_SCALAR] = &wb_lanes_scalar,
#if defined(__x86_64__)
        [WB_TIER_AVX2] = &wb_lanes_avx2,
        [WB_TIER_AVX512] = &wb_lanes_avx512,
#elif defined(__aarch64__)
        [WB_TIER_NEON] = &wb_lanes_neon,
#endif
    };
    return tiers[wb_cpu_tier()];
}

#endif
