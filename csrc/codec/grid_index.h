/* A grid, arranged for an exhaustive search.
 *
 * A point has four quarters, of one or two coordinates. Each is one of at most nine options, so a
 * hex digit names it. The points with one high half make a family, and the search needs only the
 * cheapest low half of each family. Many families have the same two low halves, so the cheaper of
 * such a pair is found once and stands for both. An entry is a low half or a pair of entries. */
#ifndef WB_CODEC_GRID_INDEX_H
#define WB_CODEC_GRID_INDEX_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

enum {
    WB_OPTIONS = 9,
    WB_HALVES = WB_OPTIONS * WB_OPTIONS, /* numbered in base nine */
    WB_MOST_ENTRIES = 192,
    WB_MOST_POINTS = 2048,
    WB_TEAM = 4,
    WB_PLACE_STEP = 8,
};

/* An index times WB_PLACE_STEP, which x86 can turn into a vector's address without a shift. */
typedef uint16_t wb_place;

typedef struct wb_high_half {
    wb_place third, fourth; /* its quarters' options */
    uint32_t name;          /* the same, as the top two of four hex digits */
} wb_high_half;

/* Families of like size, which are searched side by side. */
typedef struct wb_team {
    size_t size; /* the entries of the largest; the others repeat some */
    wb_high_half highs[WB_TEAM];
} wb_team;

typedef struct wb_grid_index {
    size_t option_count, pair_count, team_count;
    int8_t coordinates[2][16]; /* of each option */
    wb_place pairs[WB_MOST_ENTRIES - WB_HALVES][2];
    wb_team teams[(WB_HALVES + WB_TEAM - 1) / WB_TEAM];
    wb_place members[WB_MOST_POINTS + WB_TEAM * WB_HALVES]; /* by team, entry and family */
    uint16_t numbers[WB_HALVES * WB_HALVES];                /* of each point, by its halves */
} wb_grid_index;

/* Zero-initialise it. */
typedef struct wb_grid_cache {
    atomic_bool is_taken, is_ready;
    wb_grid_index index;
} wb_grid_cache;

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
    wb_grid_cache *cache;
} wb_grid;

/* The first caller fills the cache. One that comes meanwhile builds in `spare` rather than wait,
 * which it could not do across a fork. */
const wb_grid_index *wb_grid_index_of(const wb_grid *grid, wb_grid_index *spare);

#endif
