/* q2_k, q4_k and q5_k: a value is its group's scale times a code, less its group's minimum.
 *
 * The search tries a few ways to lay the codes over the group's range. Each assigns a code to
 * every value, and weighted least squares then gives the best line through those codes. */
#ifndef WB_CODEC_LANES_ENCODE_OFFSET_H
#define WB_CODEC_LANES_ENCODE_OFFSET_H

#include "codec/lanes/layouts.h"

enum { MAX_TRIALS = 6, TRIALS_AT_ONCE = 2 };

/* How far, in codes, the group's least and greatest values lie outside the first and last code.
 * Less than a half, so no code needs clamping. A search's trials are spread apart, so that each
 * suits groups that the others do not. */
typedef struct overhang {
    float low, high;
} overhang;

typedef struct offset_search {
    size_t group_size;
    float top_code, top_count; /* the largest code, and the largest scale or minimum in units */
    /* With |x| as a share of the group's largest, an error weighs base + |x| + emphasis * x^2. */
    float base, emphasis;
    size_t trial_count; /* a multiple of TRIALS_AT_ONCE */
    overhang trials[MAX_TRIALS];
} offset_search;

static const offset_search q2_k_search = {
    .group_size = 16,
    .top_code = 3,
    .top_count = 15,
    .base = 0.05f,
    .emphasis = 10,
    .trial_count = 2,
    .trials = {{0, 0.2f}, {0.2f, 0}},
};
static const offset_search q4_k_search = {
    .group_size = 32,
    .top_code = 15,
    .top_count = 63,
    .base = 0.3f,
    .trial_count = 6,
    .trials =
        {{-0.75f, 0}, {-0.15f, -0.15f}, {-0.15f, 0.3f}, {0, -0.9f}, {0.15f, 0.15f}, {0.3f, -0.15f}},
};
static const offset_search q5_k_search = {
    .group_size = 32,
    .top_code = 31,
    .top_count = 63,
    .base = 0.3f,
    .trial_count = 4,
    .trials = {{-0.9f, -0.9f}, {-0.15f, 0.15f}, {0.15f, -0.9f}, {0.15f, -0.15f}},
};

/* Values that were quantized before lie on the codes, though they may not reach the last one. */
static const overhang exact_trials[TRIALS_AT_ONCE] = {{0, 0}, {0, -1}};

/* A line through a group. Whatever its scale is rounded to, it should still pass through the
 * weighted means of the codes and values. */
typedef struct line {
    floats scale, minimum, mean_code, gain;
} line;

/* Weighted sums over a group, of its codes and of its values' heights above `low`. */
typedef struct code_sums {
    floats codes, squares, products;
} code_sums;

/* `gain` is how much the line takes off the mean error of a level one. */
INLINE line fit_line(code_sums sums, floats per_weight, floats low, floats mean_height) {
    floats mean_code = sums.codes * per_weight, mean_square = sums.squares * per_weight;
    floats variance = fused(-mean_code, mean_code, mean_square);
    floats covariance = fused(-mean_code, mean_height, sums.products * per_weight);
    floats mean = low + mean_height;
    floats scale = covariance / variance;
    line fit = {scale, fused(scale, mean_code, -mean), mean_code, scale * covariance};

    /* A minimum cannot be negative, and equal codes give no slope: then the line starts at zero. */
    floats slope = fused(mean, mean_code, covariance) / mean_square;
    floats miss = fused(slope, mean_code, -mean);
    floats gain = fused(slope, fused(-slope, variance, covariance + covariance), -miss * miss);
    flags is_free = is_less(splat(0), pick(is_less(splat(1e-3f), variance), fit.minimum, splat(0)));
    return (line){pick(is_free, scale, slope), pick(is_free, fit.minimum, splat(0)), mean_code,
                  pick(is_free, fit.gain, gain)};
}

INLINE line better_line(line a, line b) {
    flags take = is_less(a.gain, b.gain);
    return (line){pick(take, b.scale, a.scale), pick(take, b.minimum, a.minimum),
                  pick(take, b.mean_code, a.mean_code), greater(b.gain, a.gain)};
}

INLINE void sum_trials(const offset_search *search, const overhang *trials, const floats *heights,
                       const floats *weights, floats per_range, code_sums *sums) {
    floats inverses[TRIALS_AT_ONCE];
    UNROLL for (size_t t = 0; t < TRIALS_AT_ONCE; t++) {
        inverses[t] = per_range * (search->top_code + trials[t].low + trials[t].high);
        sums[t] = (code_sums){splat(0), splat(0), splat(0)};
    }
    ROLLED for (size_t i = 0; i < search->group_size; i++) {
        UNROLL for (size_t t = 0; t < TRIALS_AT_ONCE; t++) {
            floats code = nearest(fused(heights[i], inverses[t], splat(-trials[t].low)));
            floats weighted = code * weights[i];
            sums[t].codes += weighted;
            sums[t].squares = fused(weighted, code, sums[t].squares);
            sums[t].products = fused(weighted, heights[i], sums[t].products);
        }
    }
}

INLINE line search_line(const offset_search *search, const floats *x, flags was_quantized) {
    floats low, high;
    range_of(x, search->group_size, &low, &high);
    low = lesser(low, splat(0));
    floats per_range = pick(is_less(high - low, splat(NEGLIGIBLE)), splat(NAN), 1 / (high - low));

    floats heights[32], weights[32], total_weight = splat(0), total_height = splat(0);
    floats peak = greater(high, -low) + NEGLIGIBLE;
    floats base = peak * search->base, emphasis = search->emphasis / peak;
    for (size_t i = 0; i < search->group_size; i++) {
        heights[i] = x[i] - low;
        weights[i] = magnitude(x[i]) + base;
        if (search->emphasis > 0)
            weights[i] = fused(x[i] * x[i], emphasis, weights[i]);
        total_weight += weights[i];
        total_height = fused(weights[i], heights[i], total_height);
    }

    /* A group without a range keeps the level line, since its trials' gains are NaN. */
    line best = {splat(0), -low, splat(0), splat(-INFINITY)};
    floats per_weight = 1 / total_weight;
    UNROLL for (size_t first = 0; first < search->trial_count; first += TRIALS_AT_ONCE) {
        code_sums sums[TRIALS_AT_ONCE];
        sum_trials(search, search->trials + first, heights, weights, per_range, sums);
        UNROLL for (size_t t = 0; t < TRIALS_AT_ONCE; t++) {
            best = better_line(best, fit_line(sums[t], per_weight, low, total_height * per_weight));
        }
    }
    if (!any(was_quantized))
        return best;

    /* These win a tie, since the same line with shifted codes has a minimum that rounds badly. */
    code_sums sums[TRIALS_AT_ONCE];
    sum_trials(search, exact_trials, heights, weights, per_range, sums);
    UNROLL for (size_t t = 0; t < TRIALS_AT_ONCE; t++) {
        line fit = fit_line(sums[t], per_weight, low, total_height * per_weight);
        fit.gain = pick(was_quantized, fit.gain * (1 + 0x1p-16f), splat(-INFINITY));
        best = better_line(best, fit);
    }
    return best;
}

INLINE void encode_offset_groups(const offset_search *search, const batch *in, coded_block *out) {
    const floats *x = in->x;
    size_t size = search->group_size, groups = 256 / size;
    line lines[16];
    flags was_quantized = has_repeats(x, 8 * size); /* q2_k shows it in half a block */
    floats top_scale = splat(0), top_minimum = splat(0);
    ROLLED for (size_t group = 0; group < groups; group++) {
        fetch_share(in->later, group, groups);
        lines[group] = search_line(search, x + group * size, was_quantized);
        top_scale = greater(lines[group].scale, top_scale);
        top_minimum = greater(lines[group].minimum, top_minimum);
    }

    float top = search->top_count;
    floats scale_unit = unit_for(top_scale, top), minimum_unit = unit_for(top_minimum, top);
    floats per_scale = inverse_or_zero(scale_unit), per_minimum = inverse_or_zero(minimum_unit);
    /* Among tiny values, a scale rounded to zero leaves only the minimum, which is worse than
     * zeros. */
    words least = tally(splat_word(0), is_same(bits_of(scale_unit), bits_of(splat(LEAST_HALF))));
    words *scales = out->counts, *minimums = out->minimums;
    ROLLED for (size_t group = 0; group < groups; group++, x += size) {
        line fit = lines[group];
        scales[group] = greater_word(nearest_code(fit.scale, per_scale, splat(0), top), least);
        floats scale = scale_unit * to_floats(scales[group]), inverse = inverse_or_zero(scale);
        floats wanted = fused(scale - fit.scale, fit.mean_code, fit.minimum);
        minimums[group] = nearest_code(wanted, per_minimum, splat(0), top);
        floats shift = minimum_unit * to_floats(minimums[group]) * inverse;
        JOIN_CODES(out->codes + group * size / 4, size, i,
                   nearest_code(x[i], inverse, shift, search->top_code))
    }
    out->unit = scale_unit;
    out->minimum_unit = minimum_unit;
}

KERNEL void encode_q2_k(const batch *in, sink to) {
    coded_block block;
    encode_offset_groups(&q2_k_search, in, &block);
    write_q2_k(&block, to);
}

KERNEL void encode_q4_k(const batch *in, sink to) {
    coded_block block;
    encode_offset_groups(&q4_k_search, in, &block);
    write_q4_k(&block, to);
}

KERNEL void encode_q5_k(const batch *in, sink to) {
    coded_block block;
    encode_offset_groups(&q5_k_search, in, &block);
    write_q5_k(&block, to);
}

#endif
