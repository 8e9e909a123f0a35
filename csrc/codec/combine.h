/* The arithmetic of combining tensors. Every tier gives the same bits. The kernels read whole
 * vectors, so each array of values is followed by WB_COMBINE_PAD more, which are zeros for those
 * that count or sum. A "size" is the bits of a change's magnitude, and so orders NaN last. */
#ifndef WB_CODEC_COMBINE_H
#define WB_CODEC_COMBINE_H

#include "codec/rounding.h"

enum { WB_COMBINE_PAD = 16, WB_CHANCE_BITS = 24 };

/* Which of a model's changes from the base take part. */
typedef enum wb_thinning { WB_KEEP_ALL, WB_KEEP_LARGEST, WB_KEEP_AT_RANDOM } wb_thinning;

/* One model's part in a run of values. */
typedef struct wb_term {
    const float *values;
    float weight;
    float rescale;  /* of the changes that are kept at random */
    uint32_t limit; /* the least size that is kept, or the number of draws that keep a change */
    wb_draws draws;
} wb_term;

typedef struct wb_sum {
    const wb_term *terms;
    size_t term_count;
    const float *base;    /* or NULL, to add up the values themselves */
    wb_thinning thinning; /* WB_KEEP_LARGEST takes effect only with `votes` */
    bool votes;           /* only the changes with the sign of their total are added */
    bool normalizes;      /* after a vote: divide by the weights of those that are added */
} wb_sum;

/* How many changes have each kind of size. If the bounds are equal, none is `at_low`. */
typedef struct wb_size_counts {
    uint64_t above, at_high, between, at_low;
} wb_size_counts;

typedef struct wb_size_bounds {
    uint32_t low, high; /* 0 < low <= high < 2^31 */
} wb_size_bounds;

typedef struct wb_l1_norms {
    double whole, kept;
} wb_l1_norms;

typedef struct wb_combine_kernels {
    void (*add_terms)(const wb_sum *sum, size_t count, float *out);
    /* Also lists the sizes between the bounds. The list needs room for `count` and the padding. */
    wb_size_counts (*count_sizes)(const float *values, const float *base, size_t count,
                                  wb_size_bounds bounds, uint32_t *between);
    /* Of a term's changes, before and after the draws. It sums in f32, so keep `count` small. */
    wb_l1_norms (*sum_sizes)(const wb_term *term, const float *base, size_t count);
} wb_combine_kernels;

extern const wb_combine_kernels wb_combine_scalar, wb_combine_avx2, wb_combine_avx512,
    wb_combine_neon;

const wb_combine_kernels *wb_combiner(void);

#endif
