#include <string.h>

#include "base/bytes.h"
#include "codec/search.h"

typedef struct family {
    uint8_t high_half, size, low_halves[WB_HALVES];
} family;

static unsigned level_number(const wb_grid *grid, int8_t coordinate) {
    unsigned number = 0;
    for (size_t i = 1; i < grid->level_count; i++)
        number += coordinate >= grid->levels[i];
    return number;
}

static unsigned option_of(const wb_grid *grid, const int8_t *point, size_t quarter) {
    if (grid->dimensions == 4)
        return level_number(grid, point[quarter]);
    return level_number(grid, point[2 * quarter]) +
           level_number(grid, point[2 * quarter + 1]) * grid->level_count;
}

static void list_options(const wb_grid *grid, wb_grid_index *out) {
    size_t count = grid->level_count;
    out->option_count = grid->dimensions == 4 ? count : count * count;
    for (size_t option = 0; option < out->option_count; option++) {
        out->coordinates[0][option] = grid->levels[option % count];
        out->coordinates[1][option] = grid->levels[option / count];
    }
}

static void gather_families(const wb_grid *grid, family *families, wb_grid_index *out) {
    for (size_t number = 0; number < grid->point_count; number++) {
        const int8_t *point = grid->points + number * grid->dimensions;
        unsigned low = option_of(grid, point, 0) + option_of(grid, point, 1) * WB_OPTIONS;
        unsigned high = option_of(grid, point, 2) + option_of(grid, point, 3) * WB_OPTIONS;
        family *own = &families[high];
        own->high_half = (uint8_t)(high % WB_OPTIONS | high / WB_OPTIONS << 4);
        own->low_halves[own->size++] = (uint8_t)low;
        out->numbers[high * WB_HALVES + low] = (uint16_t)number;
    }
}

/* Largest first, and without the empty ones. Returns how many there are. */
static size_t rank_families(const family *families, const family **ranked) {
    size_t count = 0;
    for (const family *next = families; next < families + WB_HALVES; next++) {
        if (next->size == 0)
            continue;
        size_t at = count++;
        for (; at > 0 && ranked[at - 1]->size < next->size; at--)
            ranked[at] = ranked[at - 1];
        ranked[at] = next;
    }
    return count;
}

void wb_grid_index_build(const wb_grid *grid, wb_grid_index *out) {
    family families[WB_HALVES] = {{0}};
    const family *ranked[WB_HALVES];
    memset(out, 0, sizeof *out);
    list_options(grid, out);
    gather_families(grid, families, out);
    size_t count = rank_families(families, ranked);

    uint8_t *low_halves = out->low_halves;
    for (size_t first = 0; first < count; first += WB_TEAM) {
        wb_team *team = &out->teams[out->team_count++];
        team->size = ranked[first]->size;
        for (size_t i = 0; i < WB_TEAM; i++) {
            const family *member = ranked[wb_min(first + i, count - 1)];
            team->high_halves[i] = member->high_half;
            for (size_t point = 0; point < team->size; point++)
                low_halves[point * WB_TEAM + i] = member->low_halves[point % member->size];
        }
        low_halves += (size_t)team->size * WB_TEAM;
    }
}
