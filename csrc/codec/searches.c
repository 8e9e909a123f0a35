/* The searches. Their trials and other figures were tuned on matrices of GPT-2 and SmolLM2. The
 * first trial of each is the plain fit, so values that the type holds exactly stay as they are. */
#include "codec/levels.h"
#include "codec/search.h"

/* clang-format off */
static const wb_grid iq1_s_grid = {
    wb_iq1_grid[0], 2048, 8, 3, {-1, 0, 1}, WB_SIGNS_GROUP_SHIFTED,
    .unit_share = 1, .guess = {0.769f, 0.308f, 0.308f, 0}};
static const wb_grid iq1_m_grid = {
    wb_iq1_grid[0], 2048, 8, 3, {-1, 0, 1}, WB_SIGNS_SHIFTED,
    .unit_share = 1, .guess = {0.769f, 0.308f, 0.308f, 0}};
static const wb_grid iq2_xxs_grid = {
    wb_iq2_xxs_grid[0], 256, 8, 3, {8, 25, 43}, WB_SIGNS_EVEN,
    .unit_share = 0.125f, .guess = {0.0278f, 0.0111f, 0.0111f, 0}};
static const wb_grid iq2_xs_grid = {
    wb_iq2_xs_grid[0], 512, 8, 3, {8, 25, 43}, WB_SIGNS_EVEN,
    .unit_share = 0.125f, .guess = {0.0263f, 0.0105f, 0.0105f, 0}};
static const wb_grid iq2_s_grid = {
    wb_iq2_s_grid[0], 1024, 8, 3, {8, 25, 43}, WB_SIGNS_FREE,
    .unit_share = 0.125f, .guess = {0.0263f, 0.0105f, 0.0105f, 0}};
static const wb_grid iq3_xxs_grid = {
    wb_iq3_xxs_grid[0], 256, 4, 8, {4, 12, 20, 28, 36, 44, 52, 62}, WB_SIGNS_EVEN,
    .unit_share = 0.25f, .guess = {0.0238f, 0.00952f, 0.00952f, 0}};
static const wb_grid iq3_s_grid = {
    wb_iq3_s_grid[0], 512, 4, 8, {1, 3, 5, 7, 9, 11, 13, 15}, WB_SIGNS_FREE,
    .unit_share = 1, .guess = {0.0962f, 0.0385f, 0.0385f, 0}};

static const wb_search searches[WB_ENCODING_COUNT] = {
    [WB_Q4_0] = {
        WB_LEVELS_CENTRED, .group_size = 32, .low_level = -8, .high_level = 7,
        .emphasis = {0.3f, 0.1f}, .gain = 1, .trial_count = 12,
        .trials = {{0, -8}, {0, -9}, {0, -8.7f}, {0, -8.4f}, {0, -8.1f}, {0, -7.8f}, {0, -7.5f},
                   {0, -7.2f}, {0, -6.9f}, {0, -6.6f}, {0, 6.8f}, {0, 7.4f}}},
    [WB_Q5_0] = {
        WB_LEVELS_CENTRED, .group_size = 32, .low_level = -16, .high_level = 15,
        .emphasis = {0.3f, 0.1f}, .gain = 1, .trial_count = 12,
        .trials = {{0, -16}, {0, -16.6f}, {0, -16.23f}, {0, -15.85f}, {0, -15.48f}, {0, -15.1f},
                   {0, -14.72f}, {0, -14.35f}, {0, -13.97f}, {0, -13.6f}, {0, 14.8f}, {0, 15.2f}}},
    [WB_Q8_0] = {
        WB_LEVELS_CENTRED, .group_size = 32, .low_level = -127, .high_level = 127,
        .emphasis = {0.3f, 0.1f}, .gain = 1, .trial_count = 8,
        .trials = {{0, 127}, {0, 126}, {0, 125}, {0, 124}, {0, 123}, {0, 122}, {0, 121}, {0, 120}}},
    [WB_Q4_1] = {
        WB_LEVELS_OFFSET, .group_size = 32, .low_level = 0, .high_level = 15,
        .emphasis = {0.3f, 0.1f}, .gain = 1, .trial_count = 12,
        .trials = {{0, 0}, {-0.08f, 0.53f}, {-0.6f, 0.53f}, {-0.36f, -0.21f}, {0.36f, -0.23f},
                   {-0.03f, -0.76f}, {0.25f, -0.05f}, {-0.34f, 0.3f}, {-0.38f, -0.17f},
                   {-0.61f, -0.24f}, {-0.52f, -0.43f}, {0.25f, -0.41f}}},
    [WB_Q5_1] = {
        WB_LEVELS_OFFSET, .group_size = 32, .low_level = 0, .high_level = 31,
        .emphasis = {0.3f, 0.1f}, .gain = 1, .trial_count = 12,
        .trials = {{0, 0}, {-0.18f, 0.43f}, {-0.7f, 0.43f}, {-0.46f, -0.31f}, {0.26f, -0.33f},
                   {-0.13f, -0.86f}, {0.15f, -0.15f}, {-0.44f, 0.2f}, {-0.48f, -0.27f},
                   {-0.71f, -0.34f}, {-0.62f, -0.53f}, {0.15f, -0.51f}}},
    [WB_Q2_K] = {
        WB_LEVELS_OFFSET, .group_size = 16, .low_level = 0, .high_level = 3,
        .low_count = 0, .high_count = 15, .scouts = 2, .headroom = 1,
        .emphasis = {0.3f, 0.1f}, .gain = 1, .trial_count = 10,
        .trials = {{0, 0}, {0.21f, 0.74f}, {-0.23f, 0.74f}, {-0.03f, 0.11f}, {0.59f, 0.09f},
                   {0.26f, -0.37f}, {0.5f, 0.25f}, {0, 0.55f}, {-0.04f, 0.14f}, {-0.24f, 0.08f}}},
    [WB_Q3_K] = {
        WB_LEVELS_CENTRED, .group_size = 16, .low_level = -4, .high_level = 3,
        .low_count = -32, .high_count = 31, .scouts = 2, .headroom = 1,
        .emphasis = {0.3f, 0.1f}, .gain = 1, .trial_count = 8,
        .trials = {{0, -4}, {0, -4.8f}, {0, -4.4f}, {0, -4}, {0, -3.6f}, {0, -3.2f}, {0, -2.8f},
                   {0, 3.2f}}},
    [WB_Q4_K] = {
        WB_LEVELS_OFFSET, .group_size = 32, .low_level = 0, .high_level = 15,
        .low_count = 0, .high_count = 63, .scouts = 2, .headroom = 1,
        .emphasis = {0.3f, 0.1f}, .gain = 1, .trial_count = 12,
        .trials = {{0, 0}, {-0.08f, 0.53f}, {-0.6f, 0.53f}, {-0.36f, -0.21f}, {0.36f, -0.23f},
                   {-0.03f, -0.76f}, {0.25f, -0.05f}, {-0.34f, 0.3f}, {-0.38f, -0.17f},
                   {-0.61f, -0.24f}, {-0.52f, -0.43f}, {0.25f, -0.41f}}},
    [WB_Q5_K] = {
        WB_LEVELS_OFFSET, .group_size = 32, .low_level = 0, .high_level = 31,
        .low_count = 0, .high_count = 63, .scouts = 2, .headroom = 1,
        .emphasis = {0.3f, 0.1f}, .gain = 1, .trial_count = 12,
        .trials = {{0, 0}, {-0.18f, 0.43f}, {-0.7f, 0.43f}, {-0.46f, -0.31f}, {0.26f, -0.33f},
                   {-0.13f, -0.86f}, {0.15f, -0.15f}, {-0.44f, 0.2f}, {-0.48f, -0.27f},
                   {-0.71f, -0.34f}, {-0.62f, -0.53f}, {0.15f, -0.51f}}},
    [WB_Q6_K] = {
        WB_LEVELS_CENTRED, .group_size = 16, .low_level = -32, .high_level = 31,
        .low_count = -128, .high_count = 127, .scouts = 1, .headroom = 1,
        .emphasis = {0.3f, 0.1f}, .gain = 1, .trial_count = 8,
        .trials = {{0, -32}, {0, -31.14f}, {0, -30.29f}, {0, -29.43f}, {0, -28.57f}, {0, -27.71f},
                   {0, -26.86f}, {0, -26}}},
    [WB_IQ4_NL] = {
        WB_LEVELS_IQ4, .group_size = 32, .low_level = -127, .high_level = 113,
        .emphasis = {0.3f, 0.1f}, .gain = 1, .trial_count = 12,
        .trials = {{0, -127}, {0, -150}, {0, -141.7f}, {0, -133.3f}, {0, -125}, {0, -116.7f},
                   {0, -108.3f}, {0, -100}, {0, 100}, {0, 108.3f}, {0, 116.7f}, {0, 125}}},
    [WB_IQ4_XS] = {
        WB_LEVELS_IQ4, .group_size = 32, .low_level = -127, .high_level = 113,
        .low_count = -32, .high_count = 31, .scouts = 1, .headroom = 1,
        .emphasis = {0.3f, 0.1f}, .gain = 1, .trial_count = 12,
        .trials = {{0, -127}, {0, -150}, {0, -141.7f}, {0, -133.3f}, {0, -125}, {0, -116.7f},
                   {0, -108.3f}, {0, -100}, {0, 100}, {0, 108.3f}, {0, 116.7f}, {0, 125}}},
    [WB_IQ1_S] = {
        WB_LEVELS_GRID, .group_size = 32, .grid = &iq1_s_grid, .needs_importance = true,
        .low_count = 0, .high_count = 7, .scouts = 0, .headroom = 1,
        .emphasis = {0.3f, 0.1f}, .gain = 1, .trial_count = 2,
        .trials = {{0, 1}, {0, 0.88f}}},
    [WB_IQ1_M] = {
        WB_LEVELS_GRID, .group_size = 16, .grid = &iq1_m_grid, .needs_importance = true,
        .low_count = 0, .high_count = 7, .scouts = 0, .headroom = 1,
        .emphasis = {0.3f, 0.1f}, .gain = 1, .trial_count = 2,
        .trials = {{0, 1}, {0, 0.88f}}},
    [WB_IQ2_XXS] = {
        WB_LEVELS_GRID, .group_size = 32, .grid = &iq2_xxs_grid, .needs_importance = true,
        .low_count = 0, .high_count = 15, .scouts = 0, .headroom = 1,
        .emphasis = {0.3f, 0.1f}, .gain = 1, .trial_count = 4,
        .trials = {{0, 1}, {0, 0.88f}, {0, 1.12f}, {1, 0}}},
    [WB_IQ2_XS] = {
        WB_LEVELS_GRID, .group_size = 16, .grid = &iq2_xs_grid, .needs_importance = true,
        .low_count = 0, .high_count = 15, .scouts = 0, .headroom = 1,
        .emphasis = {0.3f, 0.1f}, .gain = 1, .trial_count = 4,
        .trials = {{0, 1}, {0, 0.88f}, {0, 1.12f}, {1, 0}}},
    [WB_IQ2_S] = {
        WB_LEVELS_GRID, .group_size = 16, .grid = &iq2_s_grid, .needs_importance = true,
        .low_count = 0, .high_count = 15, .scouts = 0, .headroom = 1,
        .emphasis = {0.3f, 0.1f}, .gain = 1, .trial_count = 4,
        .trials = {{0, 1}, {0, 0.88f}, {0, 1.12f}, {1, 0}}},
    [WB_IQ3_XXS] = {
        WB_LEVELS_GRID, .group_size = 32, .grid = &iq3_xxs_grid, .needs_importance = true,
        .low_count = 0, .high_count = 15, .scouts = 0, .headroom = 1,
        .emphasis = {0.3f, 0.1f}, .gain = 1, .trial_count = 4,
        .trials = {{0, 1}, {0, 0.88f}, {0, 1.12f}, {1, 0}}},
    [WB_IQ3_S] = {
        WB_LEVELS_GRID, .group_size = 32, .grid = &iq3_s_grid,
        .low_count = 0, .high_count = 15, .scouts = 0, .headroom = 1,
        .emphasis = {0.3f, 0.1f}, .gain = 1, .trial_count = 4,
        .trials = {{0, 1}, {0, 0.88f}, {0, 1.12f}, {1, 0}}},
};
/* clang-format on */

const wb_search *wb_search_of(const wb_encoding *to) {
    return searches[to->id].group_size ? &searches[to->id] : NULL;
}
