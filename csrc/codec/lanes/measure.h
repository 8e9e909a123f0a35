/* The sums behind csrc/measure, in f64. Value i always goes to running sum i % WAYS, and those
 * are added in a fixed order at the end, so the width of a tier's vectors does not change the
 * result. */
#ifndef WB_CODEC_LANES_MEASURE_H
#define WB_CODEC_LANES_MEASURE_H

#include <float.h>

#include "codec/lanes/common.h"
#include "codec/measure_kernels.h"

enum {
    WAYS = 8,
    VECTORS = WAYS / DOUBLE_LANES, /* that hold the ways of one sum */
    ROUND = 16,                    /* values a step: whole vectors of floats in every tier */
    BIN_ROUND = 32,
    SEARCH_ROUND = 64,
    ROWS_AT_ONCE = 8,
    LINE = 64, /* bytes of cache */
};

INLINE double add_ways(const doubles sums[VECTORS]) {
    double each[WAYS];
    memcpy(each, sums, sizeof each);
    return ((each[0] + each[4]) + (each[2] + each[6])) +
           ((each[1] + each[5]) + (each[3] + each[7]));
}

/* The last, incomplete round of values, made up to `ways` with `filler`. */
INLINE void pad_tail(const float *values, size_t count, size_t ways, float filler, float *out) {
    for (size_t i = 0, first = count - count % ways; i < ways; i++)
        out[i] = first + i < count ? wb_load_f32(values + first + i) : filler;
}

typedef struct value_ways {
    doubles sum[VECTORS], squares[VECTORS], cubes[VECTORS], fourths[VECTORS];
    floats min, max;
    words zeros;
} value_ways;

INLINE void add_values(value_ways *ways, const float *values, double origin) {
    UNROLL for (size_t i = 0; i < ROUND / DOUBLE_LANES; i++) {
        doubles offset = load_doubles(values + i * DOUBLE_LANES) - origin;
        doubles square = offset * offset;
        ways->sum[i % VECTORS] += offset;
        ways->squares[i % VECTORS] += square;
        ways->cubes[i % VECTORS] += square * offset;
        ways->fourths[i % VECTORS] += square * square;
    }
    UNROLL for (size_t i = 0; i < ROUND; i += LANES) {
        floats value = load(values + i);
        ways->min = lesser(ways->min, value);
        ways->max = greater(ways->max, value);
        ways->zeros = tally(ways->zeros, is_same(bits_of(magnitude(value)), splat_word(0)));
    }
}

KERNEL wb_value_sums sum_values(const float *values, size_t count) {
    float origin = wb_load_f32(values), tail[ROUND];
    value_ways ways = {.min = splat(origin), .max = splat(origin)};
    for (size_t i = 0; i + ROUND <= count; i += ROUND)
        add_values(&ways, values + i, origin);
    pad_tail(values, count, ROUND, origin, tail);
    add_values(&ways, tail, origin);

    wb_value_sums sums = {add_ways(ways.sum),
                          add_ways(ways.squares),
                          add_ways(ways.cubes),
                          add_ways(ways.fourths),
                          origin,
                          origin,
                          0};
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
        sums.zeros -= ROUND - count % ROUND;
    /* Which of the two zeros won depends on the lanes; this makes either +0. */
    sums.min += 0.0f;
    sums.max += 0.0f;
    return sums;
}

typedef struct pair_ways {
    doubles errors[VECTORS], aa[VECTORS], bb[VECTORS], ab[VECTORS], worst;
} pair_ways;

INLINE void add_pairs(pair_ways *ways, const float *a_values, const float *b_values) {
    UNROLL for (size_t i = 0; i < VECTORS; i++) {
        doubles a = load_doubles(a_values + i * DOUBLE_LANES);
        doubles b = load_doubles(b_values + i * DOUBLE_LANES);
        doubles squared_error = (a - b) * (a - b);
        ways->errors[i] += squared_error;
        ways->aa[i] = add_product(ways->aa[i], a, a);
        ways->bb[i] = add_product(ways->bb[i], b, b);
        ways->ab[i] = add_product(ways->ab[i], a, b);
        ways->worst = greater_double(ways->worst, squared_error);
    }
}

KERNEL wb_pair_sums sum_pairs(const float *a, const float *b, size_t count) {
    pair_ways ways = {0};
    for (size_t i = 0; i + WAYS <= count; i += WAYS)
        add_pairs(&ways, a + i, b + i);
    float a_tail[WAYS], b_tail[WAYS];
    pad_tail(a, count, WAYS, 0, a_tail);
    pad_tail(b, count, WAYS, 0, b_tail);
    add_pairs(&ways, a_tail, b_tail);

    wb_pair_sums sums = {add_ways(ways.errors), add_ways(ways.aa), add_ways(ways.bb),
                         add_ways(ways.ab), 0};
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

INLINE bool any_outside(const float *values, float low, float high) {
    floats min = splat(low), max = splat(high), peak = splat(0);
    UNROLL for (size_t i = 0; i < SEARCH_ROUND; i += LANES) {
        floats value = load(values + i);
        min = lesser(min, value);
        max = greater(max, value);
        peak = raise_peak(peak, value);
    }
    return any(is_less(min, splat(low))) || any(is_less(splat(high), max)) ||
           !is_within(peak, FLT_MAX);
}

KERNEL size_t find_outside(const float *values, size_t count, float low, float high) {
    size_t at = 0;
    while (at + SEARCH_ROUND <= count && !any_outside(values + at, low, high))
        at += SEARCH_ROUND;
    while (at < count && values[at] >= low && values[at] <= high)
        at++;
    return at;
}

INLINE void prefetch(wb_upcoming *upcoming, ptrdiff_t bytes) {
    enum { INTO_L2 = 2 };
    if (upcoming->end - upcoming->next < bytes)
        return;
    for (ptrdiff_t at = 0; at < bytes; at += LINE)
        __builtin_prefetch(upcoming->next + at, 0, INTO_L2);
    upcoming->next += bytes;
}

INLINE void add_one(float value, wb_totals totals, size_t entry) {
    uint32_t bits = wb_load_u32(&value) & ~SIGN_BIT;
    totals.sums[entry] += value;
    totals.squares[entry] += (double)value * value;
    totals.peaks[entry] = bits > totals.peaks[entry] ? bits : totals.peaks[entry];
}

/* `count` is a whole number of rounds. */
INLINE void add_rounds(const float *values, size_t count, wb_totals totals, size_t entry,
                       wb_upcoming *upcoming) {
    doubles sums[ROUND / DOUBLE_LANES] = {0}, squares[ROUND / DOUBLE_LANES] = {0};
    floats peak = from_bits(splat_word(totals.peaks[entry]));
    for (size_t at = 0; at < count; at += ROUND) {
        prefetch(upcoming, LINE);
        UNROLL for (size_t i = 0; i < ROUND / DOUBLE_LANES; i++) {
            doubles value = load_doubles(values + at + i * DOUBLE_LANES);
            sums[i] += value;
            squares[i] = add_product(squares[i], value, value);
        }
        UNROLL for (size_t i = 0; i < ROUND; i += LANES) {
            peak = raise_peak(peak, load(values + at + i));
        }
    }
    UNROLL for (size_t i = 0; i < VECTORS; i++) {
        sums[i] += sums[VECTORS + i];
        squares[i] += squares[VECTORS + i];
    }
    totals.sums[entry] += add_ways(sums);
    totals.squares[entry] += add_ways(squares);
    uint32_t peaks[LANES], highest = 0;
    store(peaks, peak);
    for (size_t lane = 0; lane < LANES; lane++)
        highest = peaks[lane] > highest ? peaks[lane] : highest;
    totals.peaks[entry] = highest;
}

KERNEL void total_rows(const float *values, size_t rows, size_t columns, wb_totals totals,
                       wb_upcoming *upcoming) {
    size_t whole = columns - columns % ROUND;
    wb_upcoming rest = *upcoming;
    for (size_t row = 0; row < rows; row++, values += columns) {
        if (whole > 0)
            add_rounds(values, whole, totals, row, &rest);
        for (size_t i = whole; i < columns; i++)
            add_one(values[i], totals, row);
    }
    *upcoming = rest;
}

/* A cache line of columns, whose totals stay in registers for all the rows. Rows whose length is a
 * power of two evict one another, so no line may be needed twice. */
INLINE void add_strip(const float *values, size_t rows, size_t stride, wb_totals totals,
                      size_t column) {
    doubles sums[ROUND / DOUBLE_LANES], squares[ROUND / DOUBLE_LANES];
    floats peaks[ROUND / LANES];
    /* A vector at a time, or gcc copies them through the stack in halves. */
    UNROLL for (size_t i = 0; i < ROUND / DOUBLE_LANES; i++) {
        memcpy(&sums[i], totals.sums + column + i * DOUBLE_LANES, sizeof(doubles));
        memcpy(&squares[i], totals.squares + column + i * DOUBLE_LANES, sizeof(doubles));
    }
    UNROLL for (size_t i = 0; i < ROUND / LANES; i++) {
        peaks[i] = load(totals.peaks + column + i * LANES);
    }
    for (size_t row = 0; row < rows; row++) {
        const float *strip = values + row * stride + column;
        UNROLL for (size_t i = 0; i < ROUND / DOUBLE_LANES; i++) {
            doubles value = load_doubles(strip + i * DOUBLE_LANES);
            sums[i] += value;
            squares[i] = add_product(squares[i], value, value);
        }
        UNROLL for (size_t i = 0; i < ROUND / LANES; i++) {
            peaks[i] = raise_peak(peaks[i], load(strip + i * LANES));
        }
    }
    UNROLL for (size_t i = 0; i < ROUND / DOUBLE_LANES; i++) {
        memcpy(totals.sums + column + i * DOUBLE_LANES, &sums[i], sizeof(doubles));
        memcpy(totals.squares + column + i * DOUBLE_LANES, &squares[i], sizeof(doubles));
    }
    UNROLL for (size_t i = 0; i < ROUND / LANES; i++) {
        store(totals.peaks + column + i * LANES, peaks[i]);
    }
}

KERNEL void total_columns(const float *values, size_t rows, size_t columns, wb_totals totals,
                          wb_upcoming *upcoming) {
    size_t whole = columns - columns % ROUND;
    wb_upcoming rest = *upcoming;
    for (size_t first = 0; first < rows; first += ROWS_AT_ONCE) {
        const float *band = values + first * columns;
        size_t height = wb_min(ROWS_AT_ONCE, rows - first);
        for (size_t column = 0; column < whole; column += ROUND) {
            prefetch(&rest, ROWS_AT_ONCE * ROUND * sizeof(uint16_t));
            add_strip(band, height, columns, totals, column);
        }
        for (size_t column = whole; column < columns; column++)
            for (size_t row = 0; row < height; row++)
                add_one(band[row * columns + column], totals, column);
    }
    *upcoming = rest;
}

#define MEASURE_KERNELS \
    { sum_values, sum_pairs, count_values, find_outside, total_rows, total_columns }

#endif
