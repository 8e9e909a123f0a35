/* The kernels of codec/lanes/measure.h, as compiled for each tier. */
#ifndef WB_CODEC_MEASURE_KERNELS_H
#define WB_CODEC_MEASURE_KERNELS_H

#include "base/bytes.h"
#include "base/cpu.h"

/* The powers are of each value less the first, so that a large mean cancels exactly. */
typedef struct wb_value_sums {
    double sum, squares, cubes, fourths;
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

/* Running totals, with an entry for each row or column. A peak is the bits of a magnitude, which
 * rank NaN above infinity. */
typedef struct wb_totals {
    double *sums, *squares;
    uint32_t *peaks;
} wb_totals;

/* Bytes that will be decoded next. Prefetching a few at a time hides the wait behind arithmetic. */
typedef struct wb_upcoming {
    const char *next, *end;
} wb_upcoming;

typedef struct wb_measure_kernels {
    /* Of at least one value. If any is not finite, neither is `squares` or `errors`. */
    wb_value_sums (*sum_values)(const float *values, size_t count);
    wb_pair_sums (*sum_pairs)(const float *a, const float *b, size_t count);
    /* Adds one, for each value, to one of the counters of its bin. All must be finite. */
    void (*count_values)(const float *values, size_t count, wb_bins bins, uint32_t *counts);
    /* The index of the first value outside the finite range [low, high], as NaN is; or `count`. */
    size_t (*find_outside)(const float *values, size_t count, float low, float high);
    /* These two add a row-major matrix to the totals of its rows, or of its columns. */
    void (*total_rows)(const float *values, size_t rows, size_t columns, wb_totals totals,
                       wb_upcoming *upcoming);
    void (*total_columns)(const float *values, size_t rows, size_t columns, wb_totals totals,
                          wb_upcoming *upcoming);
} wb_measure_kernels;

extern const wb_measure_kernels wb_measures_scalar, wb_measures_avx2, wb_measures_avx512,
    wb_measures_neon;

static inline const wb_measure_kernels *wb_measures(void) {
    return WB_OF_TIER(wb_measures);
}

#endif
