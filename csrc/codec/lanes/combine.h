/* The kernels behind codec/combine.h. */
#ifndef WB_CODEC_LANES_COMBINE_H
#define WB_CODEC_LANES_COMBINE_H

#include "codec/combine.h"
#include "codec/lanes/draws.h"

INLINE flags is_at_least(words a, words b) {
    return is_same(greater_word(a, b), a);
}

INLINE words size_of(floats change) {
    return bits_of(magnitude(change));
}

/* ---- Adding --------------------------------------------------------------------------------- */

/* Which NaN an operation gives depends on the processor, and on the order of its operands. */
INLINE floats with_one_nan(floats value) {
    return pick(is_at_least(size_of(value), splat_word(0x7F800001u)), splat(NAN), value);
}

INLINE floats keep_at_random(const wb_term *term, size_t at, floats change) {
    words draws =
        draw_bits(first_counters(term->draws) + (uint32_t)at, term->draws, WB_CHANCE_BITS);
    return pick(is_at_least(draws, splat_word(term->limit)), splat(0), change);
}

INLINE floats weighted_change(wb_thinning thinning, const wb_term *term, size_t at, floats base) {
    floats change = load(term->values + at) - base;
    if (thinning == WB_KEEP_LARGEST)
        change = pick(is_at_least(size_of(change), splat_word(term->limit)), change, splat(0));
    if (thinning == WB_KEEP_AT_RANDOM)
        change = keep_at_random(term, at, change) * term->rescale;
    return change * term->weight;
}

INLINE floats add_values(const wb_sum *sum, size_t at) {
    floats total = load(sum->terms[0].values + at) * sum->terms[0].weight;
    for (size_t i = 1; i < sum->term_count; i++)
        total += load(sum->terms[i].values + at) * sum->terms[i].weight;
    return total;
}

INLINE floats add_changes(wb_thinning thinning, const wb_sum *sum, size_t at) {
    floats base = load(sum->base + at), total = splat(0);
    for (size_t i = 0; i < sum->term_count; i++)
        total += weighted_change(thinning, &sum->terms[i], at, base);
    return base + total;
}

/* A total of zero votes for plus, and a change of zero agrees with nothing. A NaN counts among the
 * rises, which then win, so that it shows in the result. */
INLINE floats add_agreeing(wb_thinning thinning, const wb_sum *sum, size_t at) {
    floats base = load(sum->base + at), zero = splat(0), total = zero;
    floats rises = zero, falls = zero, rising_weight = zero, falling_weight = zero;
    for (size_t i = 0; i < sum->term_count; i++) {
        floats change = weighted_change(thinning, &sum->terms[i], at, base);
        floats weight = splat(sum->terms[i].weight);
        total += change;
        rises += greater(zero, change);
        falls += lesser(change, zero);
        rising_weight += pick(is_less(zero, change), weight, zero);
        falling_weight += pick(is_less(change, zero), weight, zero);
    }
    flags down = is_less(total, zero);
    floats agreed = pick(down, falls, rises), divisor = pick(down, falling_weight, rising_weight);
    if (sum->normalizes)
        agreed /= pick(is_less(zero, magnitude(divisor)), divisor, splat(1));
    return base + agreed;
}

typedef enum addition { OF_VALUES, OF_CHANGES, OF_AGREEING } addition;

INLINE floats add_lanes(addition kind, wb_thinning thinning, const wb_sum *sum, size_t at) {
    if (kind == OF_VALUES)
        return with_one_nan(add_values(sum, at));
    if (kind == OF_CHANGES)
        return with_one_nan(add_changes(thinning, sum, at));
    return with_one_nan(add_agreeing(thinning, sum, at));
}

INLINE void add_all(addition kind, wb_thinning thinning, wb_sum sum, size_t count, float *out) {
    size_t at = 0;
    for (; at + LANES <= count; at += LANES)
        store(out + at, add_lanes(kind, thinning, &sum, at));
    if (at < count) {
        floats tail = add_lanes(kind, thinning, &sum, at);
        memcpy(out + at, &tail, (count - at) * sizeof(float));
    }
}

KERNEL void add_terms(const wb_sum *sum, size_t count, float *out) {
    bool at_random = sum->thinning == WB_KEEP_AT_RANDOM;
    if (!sum->base)
        add_all(OF_VALUES, WB_KEEP_ALL, *sum, count, out);
    else if (sum->votes && at_random)
        add_all(OF_AGREEING, WB_KEEP_AT_RANDOM, *sum, count, out);
    else if (sum->votes) /* a limit of zero keeps all */
        add_all(OF_AGREEING, WB_KEEP_LARGEST, *sum, count, out);
    else if (at_random)
        add_all(OF_CHANGES, WB_KEEP_AT_RANDOM, *sum, count, out);
    else
        add_all(OF_CHANGES, WB_KEEP_ALL, *sum, count, out);
}

/* ---- Counting ------------------------------------------------------------------------------- */

#ifndef HAS_LIST_NONZERO
/* Gives how many words it has listed, and may write up to LANES. */
INLINE size_t list_nonzero(words value, uint32_t *out) {
    uint32_t each[LANES];
    size_t count = 0;
    if (!any(is_at_least(value, splat_word(1))))
        return 0;
    store(each, from_bits(value));
    UNROLL for (size_t lane = 0; lane < LANES; lane++) {
        out[count] = each[lane];
        count += each[lane] != 0;
    }
    return count;
}
#endif

INLINE uint64_t add_counts(words counts) {
    uint32_t each[LANES];
    uint64_t total = 0;
    store(each, from_bits(counts));
    for (size_t lane = 0; lane < LANES; lane++)
        total += each[lane];
    return total;
}

KERNEL wb_size_counts count_sizes(const float *values, const float *base, size_t count,
                                  wb_size_bounds bounds, uint32_t *between) {
    words low = splat_word(bounds.low), high = splat_word(bounds.high), none = splat_word(0);
    words above = none, at_high = none, at_low = none;
    size_t listed = 0;
    for (size_t at = 0; at < count; at += LANES) {
        words size = size_of(load(values + at) - load(base + at));
        above = tally(above, is_at_least(size, high + 1));
        at_high = tally(at_high, is_same(size, high));
        at_low = tally(at_low, is_same(size, low));
        words below_high = pick_word(is_at_least(size, high), none, size);
        listed +=
            list_nonzero(pick_word(is_at_least(low, size), none, below_high), between + listed);
    }
    return (wb_size_counts){add_counts(above), add_counts(at_high), listed,
                            bounds.low < bounds.high ? add_counts(at_low) : 0};
}

/* Value i goes to running sum i % WB_COMBINE_PAD, whatever the width of the vectors. */
KERNEL wb_l1_norms sum_sizes(const wb_term *term, const float *base, size_t count) {
    floats whole[WB_COMBINE_PAD / LANES] = {0}, kept[WB_COMBINE_PAD / LANES] = {0};
    for (size_t first = 0; first < count; first += WB_COMBINE_PAD) {
        UNROLL for (size_t i = 0; i < WB_COMBINE_PAD / LANES; i++) {
            size_t at = first + i * LANES;
            floats size = magnitude(load(term->values + at) - load(base + at));
            whole[i] += size;
            kept[i] += keep_at_random(term, at, size);
        }
    }
    float wholes[WB_COMBINE_PAD], kepts[WB_COMBINE_PAD];
    wb_l1_norms norms = {0};
    memcpy(wholes, whole, sizeof wholes);
    memcpy(kepts, kept, sizeof kepts);
    for (size_t i = 0; i < WB_COMBINE_PAD; i++) {
        norms.whole += wholes[i];
        norms.kept += kepts[i];
    }
    return norms;
}

#define COMBINE_KERNELS \
    { add_terms, count_sizes, sum_sizes }

#endif
