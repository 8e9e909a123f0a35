/* How each block type is searched under a guide. A value is its group's scale times a level, less
 * the group's minimum if it has one. The kernels are in codec/lanes/search*.h. */
#ifndef WB_CODEC_SEARCH_H
#define WB_CODEC_SEARCH_H

#include "codec/encoding.h"
#include "codec/guide.h"

typedef enum wb_level_kind {
    WB_LEVELS_CENTRED, /* whole numbers around zero */
    WB_LEVELS_OFFSET,  /* whole numbers from zero, with a minimum */
    WB_LEVELS_IQ4,     /* wb_iq4_levels */
    WB_LEVELS_GRID,    /* points of a grid, for eight values at a time */
} wb_level_kind;

typedef enum wb_grid_signs {
    WB_SIGNS_FREE,          /* the grid holds magnitudes, and each value has a sign */
    WB_SIGNS_EVEN,          /* the same, with an even number of minus signs in each eight */
    WB_SIGNS_SHIFTED,       /* the grid is signed, and each eight shift by an eighth, up or down */
    WB_SIGNS_GROUP_SHIFTED, /* the same, with one shift for a group */
} wb_grid_signs;

typedef struct wb_grid {
    const int8_t *points;
    uint32_t point_count, dimensions, level_count;
    int8_t levels[8];
    wb_grid_signs signs;
    float unit_share; /* a scale is an odd multiple of this share of the block's unit */
    float guess[4];   /* a first scale: see guess_grid_scale */
} wb_grid;

enum { WB_MOST_TRIALS = 24 };

/* One way to lay the levels over a group. With a minimum, its least and greatest values lie `low`
 * and `high` levels outside the first and last. On a grid, the scale is `high` times the
 * guessed one, plus `low` times the one that puts the largest magnitude on the top level.
 * Otherwise `high` is the level that the value of largest magnitude lands on. */
typedef struct wb_trial {
    float low, high;
} wb_trial;

typedef struct wb_search {
    wb_level_kind kind;
    uint32_t group_size;
    float low_level, high_level;
    /* A scale is this many of the block's unit. Both are zero where it is an f16 of its own. */
    float low_count, high_count;
    /* An error weighs its column's weight times 1 + emphasis * x^2 / the group's mean of x^2. The
     * second is for error feedback. */
    float emphasis[2];
    float gain;      /* without feedback, values are multiplied by this, against shrinking */
    float headroom;  /* the unit reaches this times the largest scale that the scouts want */
    uint32_t scouts; /* the first trials, which are run on every group to choose the unit */
    uint32_t trial_count;
    wb_trial trials[WB_MOST_TRIALS];
    const wb_grid *grid;
    bool needs_importance;
} wb_search;

/* NULL if the type has no search. */
const wb_search *wb_search_of(const wb_encoding *to);

/* A point has four quarters, of one or two coordinates. Each is one of at most nine options, so a
 * hex digit names it, and a byte names half a point. Points with one high half make a family. */
enum { WB_OPTIONS = 9, WB_HALVES = WB_OPTIONS * WB_OPTIONS, WB_TEAM = 4, WB_MOST_POINTS = 2048 };

/* Families of like size, which are searched side by side. */
typedef struct wb_team {
    uint8_t size; /* that of the largest; the others repeat a point */
    uint8_t high_halves[WB_TEAM];
} wb_team;

/* A grid, arranged for an exhaustive search. */
typedef struct wb_grid_index {
    size_t option_count, team_count;
    int8_t coordinates[2][16]; /* of each option */
    wb_team teams[(WB_HALVES + WB_TEAM - 1) / WB_TEAM];
    /* By team, then by point, then by family. Here and below, a half is a number in base nine. */
    uint8_t low_halves[WB_MOST_POINTS + WB_TEAM * WB_HALVES];
    uint16_t numbers[WB_HALVES * WB_HALVES]; /* of each point, by its high and low halves */
} wb_grid_index;

void wb_grid_index_build(const wb_grid *grid, wb_grid_index *out);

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
