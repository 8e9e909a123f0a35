/* q3_k, q6_k, iq4_nl and iq4_xs: a value is its group's scale times a signed level.
 *
 * The search tries a few targets. Each names the level on which the group's value of largest
 * magnitude should land; that assigns a level to every value, and least squares then gives the
 * best scale for those levels. Errors are weighted by magnitude, as large weights matter most. */
#ifndef WB_CODEC_LANES_ENCODE_SIGNED_H
#define WB_CODEC_LANES_ENCODE_SIGNED_H

#include "codec/lanes/layouts.h"
#include "codec/levels.h"

enum { MAX_TARGETS = 5 };

typedef struct signed_search {
    size_t group_size;
    float middle;   /* the levels are -middle to middle - 1; zero for iq4's uneven ones */
    float emphasis; /* an error weighs |x| * (1 + emphasis * |x| / the largest) */
    size_t target_count;
    float targets[MAX_TARGETS];
} signed_search;

static const signed_search q3_k_search = {16, 4, 1, 3, {-4.1f, -3.85f, -3.1f}};
static const signed_search q6_k_search = {16, 32, 5, 4, {-32, -31, -30, -29}};
static const signed_search iq4_search = {32, 0, 0, 5, {-130, -125.5f, -121, -106, 112}};

/* A cubic through the boundaries between iq4's levels: it gives the code to within 0.13. */
INLINE floats iq4_position(floats value, float shift) {
    floats sum = fused(value, splat(-1.4931e-6f), splat(-1.2031e-5f));
    return fused(fused(sum, value, splat(0.081742f)), value, splat(7.9039f + shift));
}

INLINE words iq4_code(floats value) {
    words below = to_words(clamp(iq4_position(clamp(value, -127, 113), -0.13f), 0, 14));
    floats boundary = look_up(wb_iq4_levels, below) + look_up(wb_iq4_levels, below + 1);
    return pick_word(is_less(value + value, boundary), below, below + 1);
}

/* For a value no larger in magnitude than `target`, which spares most of the clamping. */
INLINE floats trial_level(const signed_search *search, floats value, float target) {
    if (search->middle == 0)
        return look_up(wb_iq4_levels, to_words(iq4_position(value, 0.5f)));
    floats level = nearest(value);
    return fabsf(target) < search->middle - 0.5f ? level : lesser(level, splat(search->middle - 1));
}

INLINE floats search_signed_scale(const signed_search *search, const floats *x) {
    floats low, high;
    range_of(x, search->group_size, &low, &high);
    floats peak = pick(is_less(high, -low), low, high);
    floats per_peak = pick(is_less(magnitude(peak), splat(NEGLIGIBLE)), splat(0), 1 / peak);

    floats inverses[MAX_TARGETS], products[MAX_TARGETS], squares[MAX_TARGETS];
    UNROLL for (size_t t = 0; t < search->target_count; t++) {
        inverses[t] = per_peak * search->targets[t];
        products[t] = squares[t] = splat(0);
    }
    ROLLED for (size_t i = 0; i < search->group_size; i++) {
        floats weight = magnitude(x[i]);
        if (search->emphasis > 0)
            weight = fused(weight * weight, magnitude(per_peak) * search->emphasis, weight);
        UNROLL for (size_t t = 0; t < search->target_count; t++) {
            floats level = trial_level(search, x[i] * inverses[t], search->targets[t]);
            floats weighted = level * weight;
            products[t] = fused(weighted, x[i], products[t]);
            squares[t] = fused(weighted, level, squares[t]);
        }
    }

    /* A fit takes scale * product off the error. With empty sums that is NaN, and loses. */
    floats best = splat(0), best_gain = splat(0);
    UNROLL for (size_t t = 0; t < search->target_count; t++) {
        floats scale = products[t] / squares[t], gain = scale * products[t];
        best = pick(is_less(best_gain, gain), scale, best);
        best_gain = greater(gain, best_gain);
    }
    return best;
}

INLINE void assign_signed_codes(const signed_search *search, const floats *x, floats scale,
                                words *codes) {
    floats inverse = inverse_or_zero(scale);
    float middle = search->middle;
    JOIN_CODES(codes, search->group_size, i,
               middle == 0 ? iq4_code(x[i] * inverse)
                           : nearest_code(x[i], inverse, splat(middle), 2 * middle - 1))
}

/* Each group's scale becomes a count of the block's unit, from -bias to bias - 1. */
INLINE void encode_signed_groups(const signed_search *search, const batch *in, float bias,
                                 coded_block *out) {
    const floats *x = in->x;
    size_t size = search->group_size, groups = 256 / size;
    floats scales[16];
    ROLLED for (size_t group = 0; group < groups; group++) {
        fetch_share(in->later, group, groups);
        scales[group] = search_signed_scale(search, x + group * size);
    }

    floats unit = unit_for(signed_peak(scales, groups, peak_of(scales, groups)), -bias);
    floats per_unit = inverse_or_zero(unit);
    words *biased = out->counts;
    ROLLED for (size_t group = 0; group < groups; group++) {
        biased[group] = nearest_code(scales[group], per_unit, splat(bias), 2 * bias - 1);
        floats scale = unit * (to_floats(biased[group]) - bias);
        assign_signed_codes(search, x + group * size, scale, out->codes + group * size / 4);
    }
    out->unit = unit;
}

KERNEL void encode_q3_k(const batch *in, sink to) {
    coded_block block;
    encode_signed_groups(&q3_k_search, in, 32, &block);
    write_q3_k(&block, to);
}

KERNEL void encode_q6_k(const batch *in, sink to) {
    coded_block block;
    encode_signed_groups(&q6_k_search, in, 128, &block);
    write_q6_k(&block, to);
}

/* No level of iq4 is zero, so even the least f16 scale can be further from tiny values than zeros
 * are. The scale is then zero. */
INLINE floats drop_harmful_iq4_scale(const floats *x, floats scale) {
    flags is_least = is_less(magnitude(scale), splat(2 * LEAST_HALF));
    if (!any(is_least))
        return scale;
    floats inverse = inverse_or_zero(scale), harm = splat(0);
    ROLLED for (size_t i = 0; i < 32; i++) {
        floats value = scale * look_up(wb_iq4_levels, iq4_code(x[i] * inverse));
        harm = fused(value, value - 2 * x[i], harm);
    }
    return pick(is_less(splat(0), pick(is_least, harm, splat(0))), splat(0), scale);
}

KERNEL void encode_iq4_nl(const batch *in, sink to) {
    floats scale = unit_for(search_signed_scale(&iq4_search, in->x), 1);
    scale = drop_harmful_iq4_scale(in->x, scale);
    words codes[8];
    assign_signed_codes(&iq4_search, in->x, scale, codes);
    put_half(to, 0, scale);
    put_planes(to, 2, codes, 32, 16, 0, 4);
}

KERNEL void encode_iq4_xs(const batch *in, sink to) {
    coded_block block;
    encode_signed_groups(&iq4_search, in, 32, &block);
    write_iq4_xs(&block, to);
}

#endif
