/* How each block type is searched under a guide. A value is its group's scale times a level, less
 * the group's minimum if it has one. The kernels are in codec/lanes/search*.h. */
#ifndef WB_CODEC_SEARCH_H
#define WB_CODEC_SEARCH_H

#include "codec/encoding.h"
#include "codec/grid_index.h"
#include "codec/guide.h"

typedef enum wb_level_kind {
    WB_LEVELS_CENTRED, /* whole numbers around zero */
    WB_LEVELS_OFFSET,  /* whole numbers from zero, with a minimum */
    WB_LEVELS_IQ4,     /* wb_iq4_levels */
    WB_LEVELS_GRID,    /* points of a grid, for eight values at a time */
} wb_level_kind;

enum { WB_MOST_TRIALS = 24 };

/* One way to lay the levels over a group. With a minimum, its least and greatest values lie `low`
 * and `high` levels outside the first and last. On a grid, the scale is `high` times the
 * guessed one, plus `low` times the one that puts the largest magnitude on the top level.
 * Otherwise `high` is the level that the value of largest magnitude lands on. */
typedef struct wb_trial {
    float low, high;
} wb_trial;

/* How many of a search's trials are run, from the first. */
typedef struct wb_effort {
    uint32_t scouts; /* on every group beforehand, to choose the block's unit */
    uint32_t trials;
} wb_effort;

typedef struct wb_search {
    wb_level_kind kind;
    uint32_t group_size;
    float low_level, high_level;
    /* A scale is this many of the block's unit. Both are zero where it is an f16 of its own. */
    float low_count, high_count;
    float headroom; /* the unit reaches this times the largest scale that the scouts want */
    /* Feedback takes most of the time where it is used, so there more trials cost little. */
    wb_effort alone, with_feedback;
    wb_trial trials[WB_MOST_TRIALS];
    const wb_grid *grid;
    float guess[3]; /* a first scale on the grid: see guess_grid_scale */
    bool needs_importance;
} wb_search;

/* NULL if the type has no search. */
const wb_search *wb_search_of(const wb_encoding *to);

/* A kernel's task: the runs at positions `start` to `end`, which are whole blocks, of some rows. */
typedef struct wb_span {
    const wb_encoding *to;
    const wb_search *search;
    const wb_grid_index *index;
    const wb_guide *guide;
    size_t start, end, rows;
    float limit;
    const float *values; /* the whole rows, as is `out` */
    uint8_t *out;
    /* With feedback: for each column of the span, by position, `stride` floats, one for each row.
     * They come in as what to add to the values, and go out as the values' errors. */
    float *changes;
    size_t stride; /* a multiple of WB_WIDEST_LANES */
    float *errors; /* with feedback, each row's weighted error is added */
} wb_span;

/* With feedback, this many rows share each pass over the guide's tiles. */
enum { WB_FEEDBACK_ROWS = 96, WB_WIDEST_LANES = 16 };

/* In floats. */
static inline size_t wb_search_scratch_size(const wb_guide *guide) {
    return guide->tiles ? guide->segment_runs * WB_RUN * WB_FEEDBACK_ROWS + WB_WIDEST_LANES : 0;
}

/* Encodes the rows that `job` gives by `to`, `search`, `guide`, `rows`, `limit`, `values` and
 * `out`. With feedback, adds their weighted error to `*error`. False if a value is beyond the
 * limit. */
bool wb_search_rows(wb_span job, float *scratch, double *error);

#endif
