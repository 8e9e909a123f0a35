/* The search of a group whose values each take a level of their own.
 *
 * A trial gives every value a level. Weighted least squares finds the scale and minimum that suit
 * those levels, and the trial is judged with both rounded as the block will store them. */
#ifndef WB_CODEC_LANES_SEARCH_LEVELS_H
#define WB_CODEC_LANES_SEARCH_LEVELS_H

#include "codec/lanes/encode_signed.h"
#include "codec/lanes/search_group.h"

/* With a minimum, the values are measured from their weighted mean; otherwise `mean` is zero. */
typedef struct centred_group {
    floats x[WB_RUN], mean, variance;
} centred_group;

/* The levels nearest to x * inverse + shift, by weighted means over their misses: how far each
 * scaled value lies above its level. Unlike sums of the levels themselves, these keep their
 * precision when one weight dwarfs the rest. */
typedef struct layout {
    floats inverse, shift;
    floats mean, square, product;
} layout;

INLINE floats near_level(wb_level_kind kind, const wb_search *search, floats scaled) {
    floats bounded = clamp(scaled, search->low_level, search->high_level);
    if (kind == WB_LEVELS_IQ4)
        return look_up(wb_iq4_levels, to_words(iq4_position(bounded, 0.5f)));
    return bounded + ROUNDER - ROUNDER;
}

INLINE layout lay_levels(wb_level_kind kind, const run_state *run, const centred_group *group,
                         floats inverse, floats shift) {
    layout sums = {inverse, shift, splat(0), splat(0), splat(0)};
    ROLLED for (size_t first = 0; first < run->search->group_size; first += 4) {
        UNROLL for (size_t i = first; i < first + 4; i++) {
            floats scaled = fused(group->x[i], inverse, shift);
            floats miss = scaled - near_level(kind, run->search, scaled);
            floats weighted = miss * run->weights[i];
            if (kind == WB_LEVELS_OFFSET)
                sums.mean += weighted;
            sums.square = fused(weighted, miss, sums.square);
            sums.product = fused(weighted, group->x[i], sums.product);
        }
    }
    return sums;
}

INLINE choice fit_levels(wb_level_kind kind, const run_state *run, const centred_group *group,
                         layout miss) {
    floats inverse = miss.inverse;
    floats miss_variance = fused(-miss.mean, miss.mean, miss.square);
    floats covariance = fused(inverse, group->variance, -miss.product);
    floats level_variance = fused(inverse, covariance - miss.product, miss_variance);
    floats scale = divide_or_zero(covariance, level_variance), minimum = splat(0), bias = splat(0);
    if (kind == WB_LEVELS_OFFSET) {
        /* Equal levels give no slope. Once the minimum is rounded, the scale is fitted again. */
        floats mean_level = miss.shift - miss.mean;
        scale = pick(is_less(splat(1e-4f), level_variance), scale, inverse_or_zero(inverse));
        scale = nearest_mark(&run->scales, scale);
        minimum = nearest_mark(&run->minimums, fused(scale, mean_level, -group->mean));
        floats height = group->mean + minimum;
        scale = nearest_mark(&run->scales,
                             divide_or_zero(fused(mean_level, height, covariance),
                                            fused(mean_level, mean_level, level_variance)));
        bias = fused(-scale, mean_level, height);
    } else {
        scale = nearest_mark(&run->scales, scale);
    }
    floats lost = fused(-scale, inverse, splat(1));
    floats error = lost * fused(lost, group->variance, (scale + scale) * miss.product);
    error = fused(bias, bias, fused(scale * scale, miss_variance, error));
    /* Of several exact fits the first wins, and not the one with the least noise. */
    return (choice){scale, minimum, greater(group->variance * 0x1p-26f, error)};
}

INLINE void centre_group(wb_level_kind kind, const run_state *run, centred_group *group) {
    const floats *x = run->x + run->first;
    floats mean = splat(0), variance = splat(0);
    for (size_t i = 0; kind == WB_LEVELS_OFFSET && i < run->search->group_size; i++)
        mean = fused(run->weights[i], x[i], mean);
    for (size_t i = 0; i < run->search->group_size; i++) {
        group->x[i] = x[i] - mean;
        variance = fused(group->x[i] * run->weights[i], group->x[i], variance);
    }
    group->mean = mean;
    group->variance = variance;
}

INLINE void choose_levels(wb_level_kind kind, const run_state *run, size_t trials, choice *out) {
    const wb_search *search = run->search;
    centred_group group;
    centre_group(kind, run, &group);
    floats low, high;
    range_of(run->x + run->first, search->group_size, &low, &high);
    floats reach = pick(is_less(high, -low), low, high);
    choice best = {splat(0), splat(0), group.variance};
    if (kind == WB_LEVELS_OFFSET) {
        low = lesser(low, splat(run->minimums.low < 0 ? INFINITY : 0));
        reach = high - low;
        best.minimum = nearest_mark(&run->minimums, -group.mean);
        best.error = fused(group.mean + best.minimum, group.mean + best.minimum, best.error);
    }
    floats per_reach = pick(is_less(magnitude(reach), splat(NEGLIGIBLE)), splat(0), 1 / reach);

    /* In two loops, so that one trial's divisions do not hold up the next trial. */
    layout tried[WB_MOST_TRIALS];
    ROLLED for (size_t t = 0; t < trials; t++) {
        wb_trial trial = search->trials[t];
        floats inverse = per_reach * trial.high, shift = splat(0);
        if (kind == WB_LEVELS_OFFSET) {
            inverse = per_reach * (search->high_level + trial.low + trial.high);
            shift = fused(group.mean - low, inverse, splat(-trial.low));
        }
        tried[t] = lay_levels(kind, run, &group, inverse, shift);
    }
    ROLLED for (size_t t = 0; t < trials; t++) {
        keep_better(&best, fit_levels(kind, run, &group, tried[t]));
    }
    *out = best;
}

/* Gives each value, in turn, its nearest level. `codes` are joined. */
INLINE void assign_levels(wb_level_kind kind, run_state *run, const choice *chosen, words *codes) {
    const wb_search *search = run->search;
    floats inverse = inverse_or_zero(chosen->scale), shift = chosen->minimum * inverse;
    words joined = splat_word(0);
    ROLLED for (size_t i = 0; i < search->group_size; i++) {
        floats scaled = fused(run->x[run->first + i], inverse, shift), level;
        words code;
        if (kind == WB_LEVELS_IQ4) {
            code = iq4_code(scaled);
            level = look_up(wb_iq4_levels, code);
        } else {
            level = near_level(kind, search, scaled);
            code = to_words(level - search->low_level);
        }
        joined = joined >> 8 | code << 24;
        codes[i / 4] = joined;
        settle_column(run, run->first + i, fused(level, chosen->scale, -chosen->minimum));
    }
}

#define LEVEL_SEARCH(name, kind)                                                        \
    KERNEL void choose_##name(const run_state *run, size_t trials, choice *out) {       \
        choose_levels(kind, run, trials, out);                                          \
    }                                                                                   \
    KERNEL void assign_##name(run_state *run, const choice *chosen, coded_block *block, \
                              size_t column) {                                          \
        assign_levels(kind, run, chosen, block->codes + column / 4);                    \
    }

LEVEL_SEARCH(centred, WB_LEVELS_CENTRED)
LEVEL_SEARCH(offset, WB_LEVELS_OFFSET)
LEVEL_SEARCH(iq4, WB_LEVELS_IQ4)

#endif
