/* The searches. Their trials and other figures were tuned on matrices of GPT-2 and SmolLM2. Trials
 * are listed in order of use. Off the grids, the first is the plain fit of the group's extremes. */
#include "codec/levels.h"
#include "codec/search.h"

static wb_grid_cache iq1_cache, iq2_xxs_cache, iq2_xs_cache, iq2_s_cache, iq3_xxs_cache,
    iq3_s_cache;

/* clang-format off */
static const wb_grid iq1_s_grid = {
    wb_iq1_grid[0], 2048, 8, 3, {-1, 0, 1},
    WB_SIGNS_GROUP_SHIFTED, .unit_share = 1, .cache = &iq1_cache};
static const wb_grid iq1_m_grid = {
    wb_iq1_grid[0], 2048, 8, 3, {-1, 0, 1},
    WB_SIGNS_SHIFTED, .unit_share = 1, .cache = &iq1_cache};
static const wb_grid iq2_xxs_grid = {
    wb_iq2_xxs_grid[0], 256, 8, 3, {8, 25, 43},
    WB_SIGNS_EVEN, .unit_share = 0.125f, .cache = &iq2_xxs_cache};
static const wb_grid iq2_xs_grid = {
    wb_iq2_xs_grid[0], 512, 8, 3, {8, 25, 43},
    WB_SIGNS_EVEN, .unit_share = 0.125f, .cache = &iq2_xs_cache};
static const wb_grid iq2_s_grid = {
    wb_iq2_s_grid[0], 1024, 8, 3, {8, 25, 43},
    WB_SIGNS_FREE, .unit_share = 0.125f, .cache = &iq2_s_cache};
static const wb_grid iq3_xxs_grid = {
    wb_iq3_xxs_grid[0], 256, 4, 8, {4, 12, 20, 28, 36, 44, 52, 62},
    WB_SIGNS_EVEN, .unit_share = 0.25f, .cache = &iq3_xxs_cache};
static const wb_grid iq3_s_grid = {
    wb_iq3_s_grid[0], 512, 4, 8, {1, 3, 5, 7, 9, 11, 13, 15},
    WB_SIGNS_FREE, .unit_share = 1, .cache = &iq3_s_cache};

static const wb_search searches[WB_ENCODING_COUNT] = {
    [WB_Q4_0] = {
        WB_LEVELS_CENTRED, .group_size = 32, .low_level = -8, .high_level = 7,
        .alone = {0, 7}, .with_feedback = {0, 12},
        .trials = {{0, -8}, {0, -8.8f}, {0, 7}, {0, -6}, {0, -9.3f}, {0, -8.3f}, {0, -7.7f},
                   {0, -7.3f}, {0, 8}, {0, -6.7f}, {0, -8.6f}, {0, -6.3f}}},
    [WB_Q5_0] = {
        WB_LEVELS_CENTRED, .group_size = 32, .low_level = -16, .high_level = 15,
        .alone = {0, 7}, .with_feedback = {0, 12},
        .trials = {{0, -16}, {0, -15}, {0, -13.9f}, {0, -17.2f}, {0, -16.5f}, {0, -15.6f},
                   {0, -14.3f}, {0, 15.3f}, {0, -16.3f}, {0, 14.8f}, {0, -16.7f}, {0, -17.3f}}},
    [WB_Q8_0] = {
        WB_LEVELS_CENTRED, .group_size = 32, .low_level = -127, .high_level = 127,
        .alone = {0, 6}, .with_feedback = {0, 12},
        .trials = {{0, 127}, {0, 123}, {0, 125}, {0, 120}, {0, 116}, {0, 126}, {0, 122}, {0, 112},
                   {0, 124}, {0, 118}, {0, 121}, {0, 114}}},
    [WB_Q4_1] = {
        WB_LEVELS_OFFSET, .group_size = 32, .low_level = 0, .high_level = 15,
        .alone = {0, 12}, .with_feedback = {0, 16},
        .trials = {{0, 0}, {-0.2f, 0.4f}, {-0.8f, 0.2f}, {0.7f, 0.1f}, {0.2f, -0.2f}, {-1.2f, -1},
                   {0.2f, 0.3f}, {-0.9f, -0.2f}, {0.2f, 0.8f}, {-1.2f, 0.1f}, {-0.1f, 0.2f},
                   {-0.8f, -0.8f}, {0.4f, 0.3f}, {0.6f, -0.1f}, {-1.6f, -1.6f}, {-1.6f, -1.1f}}},
    [WB_Q5_1] = {
        WB_LEVELS_OFFSET, .group_size = 32, .low_level = 0, .high_level = 31,
        .alone = {0, 12}, .with_feedback = {0, 16},
        .trials = {{0, 0}, {0.4f, -0.2f}, {0, -0.9f}, {-2, 0.1f}, {-0.9f, -2.1f}, {-0.2f, 0.3f},
                   {-0.6f, 0}, {-1.9f, -2.1f}, {-1.9f, -0.2f}, {-1.2f, -2}, {0, -0.3f}, {0, 0.6f},
                   {-0.2f, -0.8f}, {-0.9f, -0.1f}, {0.3f, 0.5f}, {-2.3f, -1.9f}}},
    [WB_Q2_K] = {
        WB_LEVELS_OFFSET, .group_size = 16, .low_level = 0, .high_level = 3,
        .low_count = 0, .high_count = 15, .headroom = 1,
        .alone = {1, 8}, .with_feedback = {8, 13},
        .trials = {{0, 0}, {0.8f, 0.6f}, {0.2f, 0.8f}, {0.4f, -0.2f}, {0.3f, 0.5f}, {0.7f, 0.2f},
                   {-0.2f, 0.8f}, {0, -1}, {-0.1f, 0.3f}, {0.2f, 0}, {0.8f, -0.1f}, {0.5f, -0.5f},
                   {0.3f, 0.3f}}},
    [WB_Q3_K] = {
        WB_LEVELS_CENTRED, .group_size = 16, .low_level = -4, .high_level = 3,
        .low_count = -32, .high_count = 31, .headroom = 1,
        .alone = {3, 6}, .with_feedback = {8, 12},
        .trials = {{0, -4}, {0, -3.1f}, {0, -4.9f}, {0, -4.4f}, {0, -3.7f}, {0, -5.3f}, {0, 3.9f},
                   {0, 3.4f}, {0, 2.8f}, {0, -4.2f}, {0, 4.1f}, {0, 2.4f}}},
    [WB_Q4_K] = {
        WB_LEVELS_OFFSET, .group_size = 32, .low_level = 0, .high_level = 15,
        .low_count = 0, .high_count = 63, .headroom = 1,
        .alone = {2, 12}, .with_feedback = {8, 16},
        .trials = {{0, 0}, {0.2f, -0.9f}, {0.6f, 0}, {0.2f, 0.8f}, {0.4f, 0.5f}, {-0.1f, 0.4f},
                   {0, -0.4f}, {-0.6f, -0.8f}, {-1.1f, 0.3f}, {0.3f, -0.1f}, {-0.7f, 0},
                   {-0.1f, -1.5f}, {-0.3f, 0.1f}, {0, -0.7f}, {-0.2f, 0.6f}, {0.9f, -0.1f}}},
    [WB_Q5_K] = {
        WB_LEVELS_OFFSET, .group_size = 32, .low_level = 0, .high_level = 31,
        .low_count = 0, .high_count = 63, .headroom = 1,
        .alone = {2, 10}, .with_feedback = {8, 16},
        .trials = {{0, 0}, {-0.1f, -1}, {0, -1.9f}, {0.3f, -0.2f}, {-0.5f, 0.3f}, {-1, -2.2f},
                   {-2, 0.2f}, {0.2f, -1.1f}, {0, 0.3f}, {-1.3f, 0}, {0.3f, -2.3f}, {-0.2f, 0.6f},
                   {-0.7f, -0.9f}, {-0.8f, -0.3f}, {-2.1f, -1}, {0.6f, -0.1f}}},
    [WB_Q6_K] = {
        WB_LEVELS_CENTRED, .group_size = 16, .low_level = -32, .high_level = 31,
        .low_count = -128, .high_count = 127, .headroom = 1,
        .alone = {2, 6}, .with_feedback = {8, 12},
        .trials = {{0, -32}, {0, -31}, {0, -30}, {0, -29}, {0, -28}, {0, -27}, {0, -26}, {0, -25},
                   {0, -32.6f}, {0, -24}, {0, -31.5f}, {0, 31.3f}}},
    [WB_IQ4_NL] = {
        WB_LEVELS_IQ4, .group_size = 32, .low_level = -127, .high_level = 113,
        .alone = {0, 10}, .with_feedback = {0, 16},
        .trials = {{0, -127}, {0, 114}, {0, -108}, {0, -140}, {0, 124}, {0, -122}, {0, 94},
                   {0, -132}, {0, -158}, {0, 108}, {0, -88}, {0, -102}, {0, 90}, {0, 118}, {0, 130},
                   {0, -112}}},
    [WB_IQ4_XS] = {
        WB_LEVELS_IQ4, .group_size = 32, .low_level = -127, .high_level = 113,
        .low_count = -32, .high_count = 31, .headroom = 1,
        .alone = {2, 10}, .with_feedback = {8, 16},
        .trials = {{0, -127}, {0, 122}, {0, -108}, {0, -136}, {0, 112}, {0, -148}, {0, 90},
                   {0, -122}, {0, -100}, {0, 128}, {0, -132}, {0, 106}, {0, 118}, {0, -142},
                   {0, -158}, {0, -84}}},
    [WB_IQ1_S] = {
        WB_LEVELS_GRID, .group_size = 32, .grid = &iq1_s_grid, .needs_importance = true,
        .guess = {0.00208f, 0.954f, 0.104f},
        .low_count = 0, .high_count = 7, .headroom = 1.1f,
        .alone = {0, 1}, .with_feedback = {0, 3},
        .trials = {{0, 1}, {0, 0.8f}, {0.8f, 0}}},
    [WB_IQ1_M] = {
        WB_LEVELS_GRID, .group_size = 16, .grid = &iq1_m_grid, .needs_importance = true,
        .guess = {0.0948f, 0.811f, 0.0969f},
        .low_count = 0, .high_count = 7, .headroom = 1.27f,
        .alone = {0, 1}, .with_feedback = {0, 3},
        .trials = {{0, 1}, {0.8f, 0}, {0, 0.8f}}},
    [WB_IQ2_XXS] = {
        WB_LEVELS_GRID, .group_size = 32, .grid = &iq2_xxs_grid, .needs_importance = true,
        .guess = {0.0142f, 0.0117f, 0.00837f},
        .low_count = 0, .high_count = 15, .headroom = 1.16f,
        .alone = {0, 2}, .with_feedback = {0, 5},
        .trials = {{0, 1}, {0, 0.8f}, {0, 1.23f}, {0, 0.92f}, {0, 0.72f}}},
    [WB_IQ2_XS] = {
        WB_LEVELS_GRID, .group_size = 16, .grid = &iq2_xs_grid, .needs_importance = true,
        .guess = {0.0127f, 0.00991f, 0.0105f},
        .low_count = 0, .high_count = 15, .headroom = 1.24f,
        .alone = {0, 2}, .with_feedback = {0, 5},
        .trials = {{0, 1}, {0, 0.8f}, {0, 1.35f}, {1.15f, 0}, {0, 0.72f}}},
    [WB_IQ2_S] = {
        WB_LEVELS_GRID, .group_size = 16, .grid = &iq2_s_grid, .needs_importance = true,
        .guess = {0.0127f, 0.0126f, 0.00926f},
        .low_count = 0, .high_count = 15, .headroom = 1.17f,
        .alone = {0, 2}, .with_feedback = {0, 5},
        .trials = {{0, 1}, {0, 0.8f}, {0, 1.23f}, {1.15f, 0}, {0, 0.92f}}},
    [WB_IQ3_XXS] = {
        WB_LEVELS_GRID, .group_size = 32, .grid = &iq3_xxs_grid, .needs_importance = true,
        .guess = {0.00686f, 0.00446f, 0.0113f},
        .low_count = 0, .high_count = 15, .headroom = 1.16f,
        .alone = {0, 3}, .with_feedback = {0, 7},
        .trials = {{0, 1}, {0, 0.86f}, {0, 1.23f}, {0, 0.92f}, {0, 1.08f}, {0, 1.35f}, {0, 0.8f}}},
    [WB_IQ3_S] = {
        WB_LEVELS_GRID, .group_size = 32, .grid = &iq3_s_grid,
        .guess = {0.00173f, 0.018f, 0.0563f},
        .low_count = 0, .high_count = 15, .headroom = 1.22f,
        .alone = {0, 3}, .with_feedback = {0, 7},
        .trials = {{0, 1}, {0, 0.86f}, {0, 1.15f}, {0, 0.92f}, {0, 1.35f}, {0, 0.8f}, {0, 0.72f}}},
};
/* clang-format on */

const wb_search *wb_search_of(const wb_encoding *to) {
    return searches[to->id].group_size ? &searches[to->id] : NULL;
}
