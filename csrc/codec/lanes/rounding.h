/* The kernels behind codec/rounding.h. */
#ifndef WB_CODEC_LANES_ROUNDING_H
#define WB_CODEC_LANES_ROUNDING_H

#include "codec/lanes/draws.h"
#include "codec/rounding.h"

/* Value i goes to running sum i % UPDATE_WAYS, whatever the width of the vectors. */
enum { UPDATE_WAYS = 16 };

/* ---- Stochastic rounding -------------------------------------------------------------------- */

/* bf16 is the upper half of an f32, so a carry out of the lower half is the step up. */
INLINE floats carry_at_random(floats size, words draws) {
    return from_bits((bits_of(size) + draws) & 0xFFFF0000u);
}

/* The spacing of the grid is a power of two, so each step here is exact. */
INLINE floats step_at_random(floats size, wb_float_grid grid, words draws) {
    floats bounded = lesser(size, splat(grid.largest));
    words power = bits_of(greater(bounded, splat(grid.smallest_normal))) & 0x7F800000u;
    words spacing = power - (grid.fraction_bits << 23);
    floats steps = bounded * from_bits((254u << 23) - spacing);
    words whole = to_words(steps);
    flags up = is_less(to_floats(draws) * 0x1p-16f, steps - to_floats(whole));
    return to_floats(tally(whole, up)) * from_bits(spacing);
}

INLINE floats round_lanes(bool is_bf16, floats value, wb_float_grid grid, words draws) {
    floats size = magnitude(value);
    floats rounded = is_bf16 ? carry_at_random(size, draws) : step_at_random(size, grid, draws);
    return pick(is_less(size, splat(grid.largest)), with_sign_of(rounded, value), value);
}

INLINE void round_all(bool is_bf16, const float *values, size_t count, wb_float_grid grid,
                      wb_draws draws, float *out) {
    words counters = first_counters(draws);
    size_t i = 0;
    for (; i + LANES <= count; i += LANES, counters += LANES)
        store(out + i,
              round_lanes(is_bf16, load(values + i), grid, draw_bits(counters, draws, 16)));
    if (i < count) {
        float tail[LANES] = {0};
        memcpy(tail, values + i, (count - i) * sizeof(float));
        store(tail, round_lanes(is_bf16, load(tail), grid, draw_bits(counters, draws, 16)));
        memcpy(out + i, tail, (count - i) * sizeof(float));
    }
}

KERNEL void round_at_random(const float *values, size_t count, wb_float_grid grid, wb_draws draws,
                            float *out) {
    if (grid.fraction_bits == 7)
        round_all(true, values, count, grid, draws, out);
    else
        round_all(false, values, count, grid, draws, out);
}

/* ---- What is left of an update -------------------------------------------------------------- */

typedef struct update_ways {
    floats whole[UPDATE_WAYS / LANES], kept[UPDATE_WAYS / LANES], in_f16[UPDATE_WAYS / LANES];
} update_ways;

INLINE void add_update(update_ways *ways, const float *before, const float *after,
                       const float *stored) {
    UNROLL for (size_t i = 0; i < UPDATE_WAYS / LANES; i++) {
        floats start = load(before + i * LANES), end = load(after + i * LANES);
        floats update = end - start;
        ways->whole[i] += update * update;
        ways->kept[i] += (load(stored + i * LANES) - start) * update;
        ways->in_f16[i] += (round_to_half(end) - start) * update;
    }
}

INLINE double add_update_ways(const floats *ways) {
    float each[UPDATE_WAYS];
    double total = 0;
    memcpy(each, ways, sizeof each);
    for (size_t i = 0; i < UPDATE_WAYS; i++)
        total += each[i];
    return total;
}

KERNEL wb_update_sums sum_update(const float *before, const float *after, const float *stored,
                                 size_t count) {
    update_ways ways = {0};
    size_t i = 0;
    for (; i + UPDATE_WAYS <= count; i += UPDATE_WAYS)
        add_update(&ways, before + i, after + i, stored + i);
    if (i < count) {
        float tails[3][UPDATE_WAYS] = {0};
        memcpy(tails[0], before + i, (count - i) * sizeof(float));
        memcpy(tails[1], after + i, (count - i) * sizeof(float));
        memcpy(tails[2], stored + i, (count - i) * sizeof(float));
        add_update(&ways, tails[0], tails[1], tails[2]);
    }
    return (wb_update_sums){add_update_ways(ways.whole), add_update_ways(ways.kept),
                            add_update_ways(ways.in_f16)};
}

#endif
