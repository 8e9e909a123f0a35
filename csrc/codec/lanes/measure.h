/* The sums behind stats and diff, in f64. Value i always goes to running sum i % WAYS, and those
 * are added in order at the end, so the width of a tier's vectors does not change the result. */
#ifndef WB_CODEC_LANES_MEASURE_H
#define WB_CODEC_LANES_MEASURE_H

#include "codec/lane_kernels.h"
#include "codec/lanes/common.h"

enum { VALUE_WAYS = 16, PAIR_WAYS = 8, BIN_ROUND = 32 };

INLINE double add_ways(const doubles *sums, size_t ways) {
    double each[VALUE_WAYS], total = 0;
    memcpy(each, sums, ways * sizeof(double));
    for (size_t i = 0; i < ways; i++)
        total += each[i];
    return total;
}

/* The last, incomplete round of values, made up to `ways` with `filler`. */
INLINE void pad_tail(const float *values, size_t count, size_t ways, float filler, float *out) {
    for (size_t i = 0, first = count - count % ways; i < ways; i++)
        out[i] = first + i < count ? wb_load_f32(values + first + i) : filler;
}

typedef struct value_ways {
    doubles sum[VALUE_WAYS / DOUBLE_LANES], squares[VALUE_WAYS / DOUBLE_LANES];
    floats min, max;
    words zeros;
} value_ways;

INLINE void add_values(value_ways *ways, const float *values, double origin) {
    UNROLL for (size_t i = 0; i < VALUE_WAYS / DOUBLE_LANES; i++) {
        doubles offset = load_doubles(values + i * DOUBLE_LANES) - origin;
        ways->sum[i] += offset;
        ways->squares[i] += offset * offset;
    }
    UNROLL for (size_t i = 0; i < VALUE_WAYS; i += LANES) {
        floats value = load(values + i);
        ways->min = lesser(ways->min, value);
        ways->max = greater(ways->max, value);
        ways->zeros = tally(ways->zeros, is_same(bits_of(magnitude(value)), splat_word(0)));
    }
}

KERNEL wb_value_sums sum_values(const float *values, size_t count) {
    float origin = wb_load_f32(values), tail[VALUE_WAYS];
    value_ways ways = {.min = splat(origin), .max = splat(origin)};
    for (size_t i = 0; i + VALUE_WAYS <= count; i += VALUE_WAYS)
        add_values(&ways, values + i, origin);
    pad_tail(values, count, VALUE_WAYS, origin, tail);
    add_values(&ways, tail, origin);

    wb_value_sums sums = {add_ways(ways.sum, VALUE_WAYS), add_ways(ways.squares, VALUE_WAYS),
                          origin, origin, 0};
    float mins[LANES], maxes[LANES];
    uint32_t zeros[LANES];
    store(mins, ways.min);
    store(maxes, ways.max);
    store(zeros, from_bits(ways.zeros));
    for (size_t lane = 0; lane < LANES; lane++) {
        sums.min = mins[lane] < sums.min ? mins[lane] : sums.min;
        sums.max = maxes[lane] > sums.max ? maxes[lane] : sums.max;
        sums.zeros += zeros[lane];
    }
    if (origin == 0)
        sums.zeros -= VALUE_WAYS - count % VALUE_WAYS;
    /* Which of the two zeros won depends on the lanes; this makes either +0. */
    sums.min += 0.0f;
    sums.max += 0.0f;
    return sums;
}

typedef struct pair_ways {
    doubles errors[PAIR_WAYS / DOUBLE_LANES], aa[PAIR_WAYS / DOUBLE_LANES],
        bb[PAIR_WAYS / DOUBLE_LANES], ab[PAIR_WAYS / DOUBLE_LANES], worst;
} pair_ways;

INLINE void add_pairs(pair_ways *ways, const float *a_values, const float *b_values) {
    UNROLL for (size_t i = 0; i < PAIR_WAYS / DOUBLE_LANES; i++) {
        doubles a = load_doubles(a_values + i * DOUBLE_LANES);
        doubles b = load_doubles(b_values + i * DOUBLE_LANES);
        doubles squared_error = (a - b) * (a - b);
        ways->errors[i] += squared_error;
        ways->aa[i] += a * a;
        ways->bb[i] += b * b;
        ways->ab[i] += a * b;
        ways->worst = greater_double(ways->worst, squared_error);
    }
}

KERNEL wb_pair_sums sum_pairs(const float *a, const float *b, size_t count) {
    pair_ways ways = {0};
    for (size_t i = 0; i + PAIR_WAYS <= count; i += PAIR_WAYS)
        add_pairs(&ways, a + i, b + i);
    float a_tail[PAIR_WAYS], b_tail[PAIR_WAYS];
    pad_tail(a, count, PAIR_WAYS, 0, a_tail);
    pad_tail(b, count, PAIR_WAYS, 0, b_tail);
    add_pairs(&ways, a_tail, b_tail);

    wb_pair_sums sums = {add_ways(ways.errors, PAIR_WAYS), add_ways(ways.aa, PAIR_WAYS),
                         add_ways(ways.bb, PAIR_WAYS), add_ways(ways.ab, PAIR_WAYS), 0};
    double worst[DOUBLE_LANES];
    memcpy(worst, &ways.worst, sizeof worst);
    for (size_t lane = 0; lane < DOUBLE_LANES; lane++)
        sums.worst = worst[lane] > sums.worst ? worst[lane] : sums.worst;
    return sums;
}

/* Compilers vectorise this as it stands. */
INLINE void find_bins(const float *values, size_t count, wb_bins bins, uint32_t *found) {
    for (size_t i = 0; i < count; i++) {
        uint32_t bin = (uint32_t)(int32_t)((values[i] - bins.low) * bins.scale);
        found[i] =
            (bin < bins.last ? bin : bins.last) * WB_BIN_COPIES + (uint32_t)i % WB_BIN_COPIES;
    }
}

/* Finding one round's bins while counting the last's keeps both kinds of execution unit busy. */
KERNEL void count_values(const float *values, size_t count, wb_bins bins, uint32_t *counts) {
    uint32_t found[2][BIN_ROUND];
    size_t rounds = count / BIN_ROUND;
    for (size_t round = 0; round <= rounds; round++) {
        if (round < rounds)
            find_bins(values + round * BIN_ROUND, BIN_ROUND, bins, found[round % 2]);
        if (round == 0)
            continue;
        UNROLL for (size_t i = 0; i < BIN_ROUND; i++) {
            counts[found[(round - 1) % 2][i]]++;
        }
    }
    find_bins(values + rounds * BIN_ROUND, count % BIN_ROUND, bins, found[0]);
    for (size_t i = 0; i < count % BIN_ROUND; i++)
        counts[found[0][i]]++;
}

#endif
