#include "codec/grid_index.h"

#include "base/bytes.h"

/* A bit for each high half. */
typedef __uint128_t family_set;

typedef struct family {
    size_t high_half, size;
    wb_place members[WB_HALVES];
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

/* Numbers the points, and finds the families that have each low half. */
static void list_points(const wb_grid *grid, family_set *owners, wb_grid_index *out) {
    for (size_t number = 0; number < grid->point_count; number++) {
        const int8_t *point = grid->points + number * grid->dimensions;
        unsigned low = option_of(grid, point, 0) + option_of(grid, point, 1) * WB_OPTIONS;
        unsigned high = option_of(grid, point, 2) + option_of(grid, point, 3) * WB_OPTIONS;
        owners[low] |= (family_set)1 << high;
        out->numbers[high * WB_HALVES + low] = (uint16_t)number;
    }
}

static int size_of(family_set set) {
    return __builtin_popcountll((uint64_t)set) + __builtin_popcountll((uint64_t)(set >> 64));
}

/* Joins the two entries that the most families share. False if that would save no work. */
static bool add_pair(family_set *owners, wb_grid_index *out) {
    size_t count = WB_HALVES + out->pair_count, first = 0, second = 0;
    int most = 3;
    for (size_t a = 1; a < count; a++) {
        if (size_of(owners[a]) <= most)
            continue;
        for (size_t b = 0; b < a; b++) {
            int shared = size_of(owners[a] & owners[b]);
            if (shared > most) {
                most = shared;
                first = a;
                second = b;
            }
        }
    }
    if (first == 0 || count == WB_MOST_ENTRIES)
        return false;
    owners[count] = owners[first] & owners[second];
    owners[first] &= ~owners[count];
    owners[second] &= ~owners[count];
    out->pairs[out->pair_count][0] = (wb_place)(first * WB_PLACE_STEP);
    out->pairs[out->pair_count++][1] = (wb_place)(second * WB_PLACE_STEP);
    return true;
}

/* Largest first, and without the empty ones. Returns how many there are. */
static size_t list_families(const family_set *owners, family *families) {
    size_t count = 0;
    for (size_t high = 0; high < WB_HALVES; high++) {
        family next = {.high_half = high};
        for (size_t entry = 0; entry < WB_MOST_ENTRIES; entry++)
            if (owners[entry] >> high & 1)
                next.members[next.size++] = (wb_place)(entry * WB_PLACE_STEP);
        if (next.size == 0)
            continue;
        size_t at = count++;
        for (; at > 0 && families[at - 1].size < next.size; at--)
            families[at] = families[at - 1];
        families[at] = next;
    }
    return count;
}

static wb_high_half describe_half(size_t half) {
    size_t third = half % WB_OPTIONS, fourth = half / WB_OPTIONS;
    return (wb_high_half){(wb_place)(third * WB_PLACE_STEP), (wb_place)(fourth * WB_PLACE_STEP),
                          (uint32_t)(third << 8 | fourth << 12)};
}

static void form_teams(const family *families, size_t count, wb_grid_index *out) {
    wb_place *members = out->members;
    for (size_t first = 0; first < count; first += WB_TEAM) {
        wb_team *team = &out->teams[out->team_count++];
        team->size = families[first].size;
        for (size_t i = 0; i < WB_TEAM; i++) {
            const family *own = &families[wb_min(first + i, count - 1)];
            team->highs[i] = describe_half(own->high_half);
            for (size_t member = 0; member < team->size; member++)
                members[member * WB_TEAM + i] = own->members[wb_min(member, own->size - 1)];
        }
        members += team->size * WB_TEAM;
    }
}

static void build(const wb_grid *grid, wb_grid_index *out) {
    family_set owners[WB_MOST_ENTRIES] = {0};
    family families[WB_HALVES];
    memset(out, 0, sizeof *out);
    list_options(grid, out);
    list_points(grid, owners, out);
    while (add_pair(owners, out))
        continue;
    form_teams(families, list_families(owners, families), out);
}

const wb_grid_index *wb_grid_index_of(const wb_grid *grid, wb_grid_index *spare) {
    wb_grid_cache *cache = grid->cache;
    if (atomic_load(&cache->is_ready))
        return &cache->index;
    if (atomic_exchange(&cache->is_taken, true)) {
        build(grid, spare);
        return spare;
    }
    build(grid, &cache->index);
    atomic_store(&cache->is_ready, true);
    return &cache->index;
}
