/* What the searches of a group share. Here each lane holds a row of its own. */
#ifndef WB_CODEC_LANES_SEARCH_GROUP_H
#define WB_CODEC_LANES_SEARCH_GROUP_H

#include "codec/lanes/layouts.h"
#include "codec/search.h"

/* Which numbers a scale or a minimum can be. */
typedef enum ruler_kind {
    RULER_FREE,    /* any, while the unit is not yet known */
    RULER_HALF,    /* any f16 */
    RULER_COUNTED, /* a count, plus `shift`, of `unit` */
} ruler_kind;

typedef struct ruler {
    ruler_kind kind;
    float low, high, shift; /* the first two bound the count, or else the number */
    floats unit, per_unit;
} ruler;

INLINE floats nearest_count(const ruler *by, floats wanted) {
    return nearest(clamp(fused(wanted, by->per_unit, splat(-by->shift)), by->low, by->high));
}

INLINE floats nearest_mark(const ruler *by, floats wanted) {
    if (by->kind == RULER_COUNTED)
        return (nearest_count(by, wanted) + by->shift) * by->unit;
    floats bounded = clamp(wanted, by->low, by->high);
    return by->kind == RULER_HALF ? round_to_half(bounded) : bounded;
}

typedef struct choice {
    floats scale, minimum, error; /* for iq1_s, `minimum` is the shift */
} choice;

INLINE void keep_better(choice *best, choice other) {
    flags take = is_less(other.error, best->error);
    best->scale = pick(take, other.scale, best->scale);
    best->minimum = pick(take, other.minimum, best->minimum);
    best->error = lesser(other.error, best->error);
}

/* A run that is being encoded, and the group within it that is next. */
typedef struct run_state {
    const wb_search *search;
    const wb_grid_index *index;
    const float *column_weights;
    const float *shares; /* the run's own tile; NULL without feedback */
    size_t first;        /* the group's first column */
    ruler scales, minimums;
    floats x[WB_RUN];       /* the values to aim at, which become those that were stored */
    floats weights[WB_RUN]; /* of the group's errors; they add up to one */
    floats errors;
} run_state;

/* An error counts for more the larger the value is, so large weights are not shrunk to suit small
 * ones: its column's weight times 1 + EMPHASIS * x^2 / the group's mean of x^2. */
#define EMPHASIS 0.1f

INLINE void weigh_group(run_state *run) {
    size_t size = run->search->group_size;
    const floats *x = run->x + run->first;
    floats squares = splat(NEGLIGIBLE * NEGLIGIBLE), total = splat(0);
    for (size_t i = 0; i < size; i++)
        squares = fused(x[i], x[i], squares);
    floats emphasis = EMPHASIS * (float)size / squares;
    for (size_t i = 0; i < size; i++) {
        floats share = fused(x[i] * x[i], emphasis, splat(1));
        run->weights[i] = share * run->column_weights[run->first + i];
        total += run->weights[i];
    }
    floats per_total = 1 / total;
    for (size_t i = 0; i < size; i++)
        run->weights[i] *= per_total;
}

/* Records that a column stores `value`, and passes its rounding error on to the rest of the run. */
INLINE void settle_column(run_state *run, size_t column, floats value) {
    if (!run->shares)
        return;
    floats error = value - run->x[column];
    run->x[column] = value;
    run->errors = fused(error * run->column_weights[column], error, run->errors);
    const float *shares = run->shares + column * WB_RUN;
    ROLLED for (size_t later = column + 1; later < WB_RUN; later++) {
        run->x[later] = fused(error, splat(shares[later]), run->x[later]);
    }
}

#endif
