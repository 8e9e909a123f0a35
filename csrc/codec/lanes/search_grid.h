/* The search of a group whose values take points of a grid, eight values at a time.
 *
 * For a given scale, the nearest point is found exhaustively. A point's cost is the sum of its
 * halves' costs, so a point takes a load and a minimum at most: see codec/grid_index.h. The low 16
 * bits of a cost are replaced by the point's name, which the minimum then carries along. */
#ifndef WB_CODEC_LANES_SEARCH_GRID_H
#define WB_CODEC_LANES_SEARCH_GRID_H

#include <float.h>

#include "codec/lanes/search_group.h"

#define NAME_BITS 0xFFFFu
#define GRID_SHIFT 0.125f

/* The cost of each option of each quarter. None is zero, so a named cost is never subnormal. */
INLINE void cost_quarters(const wb_grid *grid, const floats *y, const floats *weights,
                          floats costs[4][WB_OPTIONS]) {
    ROLLED for (size_t quarter = 0; quarter < 4; quarter++) {
        if (grid->dimensions == 4) {
            for (size_t option = 0; option < 8; option++) {
                floats miss = y[quarter] - (float)grid->levels[option];
                costs[quarter][option] = fused(miss * weights[quarter], miss, splat(FLT_MIN));
            }
            continue;
        }
        floats pair[2][3];
        for (size_t i = 0; i < 6; i++) {
            floats miss = y[2 * quarter + i / 3] - (float)grid->levels[i % 3];
            pair[i / 3][i % 3] = fused(miss * weights[2 * quarter + i / 3], miss, splat(FLT_MIN));
        }
        for (size_t option = 0; option < 9; option++) {
            costs[quarter][option] = pair[0][option % 3] + pair[1][option / 3];
        }
    }
}

INLINE floats named_cost(floats cost, words name) {
    return from_bits((bits_of(cost) & ~NAME_BITS) | name);
}

INLINE floats cost_at(const floats *costs, wb_place place) {
    return *(const floats *)((const char *)costs + place * sizeof(floats) / WB_PLACE_STEP);
}

/* The named cost of each low half, and then of the cheaper of each pair. */
INLINE void cost_entries(const wb_grid_index *index, floats quarters[4][WB_OPTIONS],
                         floats *entries) {
    ROLLED for (uint32_t second = 0; second < index->option_count; second++) {
        for (uint32_t first = 0; first < WB_OPTIONS; first++) {
            floats cost = quarters[0][first] + quarters[1][second];
            entries[second * WB_OPTIONS + first] =
                named_cost(cost, splat_word(second << 4) | splat_word(first));
        }
    }
    ROLLED for (size_t i = 0; i < index->pair_count; i++) {
        const wb_place *pair = index->pairs[i];
        entries[WB_HALVES + i] = lesser(cost_at(entries, pair[0]), cost_at(entries, pair[1]));
    }
}

/* The name of the point nearest to `y`: the options of its quarters, as hex digits. */
INLINE words nearest_point(const run_state *run, const floats *y, const floats *weights) {
    const wb_grid_index *index = run->index;
    floats quarters[4][WB_OPTIONS], entries[WB_MOST_ENTRIES];
    quarters[0][WB_OPTIONS - 1] = splat(0); /* a grid with eight options never uses its sums */
    cost_quarters(run->search->grid, y, weights, quarters);
    cost_entries(index, quarters, entries);

    floats best = named_cost(splat(FLT_MAX), splat_word(0));
    const wb_place *members = index->members;
    ROLLED for (const wb_team *team = index->teams; team < index->teams + index->team_count;
                team++) {
        floats least[WB_TEAM];
        for (size_t i = 0; i < WB_TEAM; i++) {
            least[i] = cost_at(entries, *members++);
        }
        ROLLED for (size_t member = 1; member < team->size; member++) {
            for (size_t i = 0; i < WB_TEAM; i++) {
                least[i] = lesser(least[i], cost_at(entries, *members++));
            }
        }
        for (size_t i = 0; i < WB_TEAM; i++) {
            const wb_high_half *high = &team->highs[i];
            floats cost = cost_at(quarters[2], high->third) + cost_at(quarters[3], high->fourth);
            words name = (bits_of(least[i]) & NAME_BITS) | splat_word(high->name);
            least[i] = named_cost(least[i] + cost, name);
        }
        best = lesser(lesser(lesser(least[0], least[1]), lesser(least[2], least[3])), best);
    }
    return bits_of(best) & NAME_BITS;
}

/* Eight values' levels, with their signs or shift, and the names of their one or two points. */
typedef struct octet {
    floats levels[8];
    words names[2];
    floats shift, error;
} octet;

/* Otherwise it has shifts. */
INLINE bool has_signs(const wb_grid *grid) {
    return grid->signs == WB_SIGNS_FREE || grid->signs == WB_SIGNS_EVEN;
}

/* Where the minus signs are odd in number, one value must take the wrong sign. It is the one that
 * loses least by it, and its magnitude counts as negative. */
INLINE void even_out_signs(const wb_grid *grid, const floats *weights, floats *y, words *signs) {
    words parity = splat_word(0);
    floats costs[8], least = splat(FLT_MAX);
    for (uint32_t i = 0; i < 8; i++) {
        floats cost = fused(weights[i] * y[i], y[i] + 3 * (float)grid->levels[0], splat(FLT_MIN));
        costs[i] = from_bits((bits_of(cost) & ~7u) | i);
        least = lesser(costs[i], least);
        parity ^= signs[i];
    }
    for (uint32_t i = 0; i < 8; i++) {
        words flip = pick_word(is_same(bits_of(least) & 7, splat_word(i)), parity, splat_word(0));
        y[i] = from_bits(bits_of(y[i]) ^ flip);
        signs[i] ^= flip;
    }
}

/* Matches the eight values at `at` in the group, scaled by `*inverse`, under `out->shift`. */
KERNEL void match_octet(const run_state *run, size_t at, const floats *inverse, octet *out) {
    const wb_grid *grid = run->search->grid;
    const floats *x = run->x + run->first + at, *weights = run->weights + at;
    floats y[8];
    words signs[8];
    for (size_t i = 0; i < 8; i++) {
        y[i] = clamp(fused(x[i], *inverse, -out->shift), -0x1p16f, 0x1p16f);
        signs[i] = bits_of(y[i]) & (has_signs(grid) ? SIGN_BIT : 0);
        y[i] = from_bits(bits_of(y[i]) ^ signs[i]);
    }
    if (grid->signs == WB_SIGNS_EVEN)
        even_out_signs(grid, weights, y, signs);
    ROLLED for (size_t first = 0; first < 8; first += grid->dimensions) {
        out->names[first / 4] = nearest_point(run, y + first, weights + first);
    }

    floats error = splat(0);
    for (unsigned i = 0; i < 8; i++) {
        floats level =
            grid->dimensions == 4
                ? look_up(run->index->coordinates[0], out->names[i / 4] >> i % 4 * 4 & 15)
                : look_up(run->index->coordinates[i % 2], out->names[0] >> i / 2 * 4 & 15);
        error = fused((y[i] - level) * weights[i], y[i] - level, error);
        out->levels[i] = from_bits(bits_of(level) ^ signs[i]) + out->shift;
    }
    out->error = error;
}

/* The same, with the better shift where each eight values have their own. */
INLINE void best_octet(const run_state *run, size_t at, floats inverse, floats shift, octet *out) {
    out->shift = shift;
    match_octet(run, at, &inverse, out);
    if (run->search->grid->signs != WB_SIGNS_SHIFTED)
        return;
    octet other;
    other.shift = -shift;
    match_octet(run, at, &inverse, &other);
    flags take = is_less(other.error, out->error);
    for (size_t i = 0; i < 8; i++)
        out->levels[i] = pick(take, other.levels[i], out->levels[i]);
    out->names[0] = pick_word(take, other.names[0], out->names[0]);
    out->shift = pick(take, other.shift, out->shift);
}

/* Matches the group at one scale, and then fits the scale to the points. The error leaves out the
 * weighted sum of x^2, which is the same for every trial. */
INLINE choice try_grid(const run_state *run, floats scale, floats shift) {
    floats inverse = inverse_or_zero(scale), products = splat(0), squares = splat(0);
    ROLLED for (size_t at = 0; at < run->search->group_size; at += 8) {
        octet found;
        best_octet(run, at, inverse, shift, &found);
        for (size_t i = 0; i < 8; i++) {
            floats weighted = found.levels[i] * run->weights[at + i];
            products = fused(weighted, run->x[run->first + at + i], products);
            squares = fused(weighted, found.levels[i], squares);
        }
    }
    floats fitted = nearest_mark(&run->scales, products / squares);
    return (choice){fitted, shift, fitted * fused(fitted, squares, -2 * products)};
}

/* A blend of three measures of the group's size: the mean magnitude, the weighted mean square over
 * the weighted mean magnitude, and the largest magnitude. */
INLINE floats guess_grid_scale(const run_state *run, floats peak) {
    const floats *x = run->x + run->first;
    const float *blend = run->search->guess;
    size_t size = run->search->group_size;
    floats sum = splat(0), mean = splat(0), square = splat(0);
    for (size_t i = 0; i < size; i++) {
        floats weighted = magnitude(x[i]) * run->weights[i];
        sum += magnitude(x[i]);
        mean += weighted;
        square = fused(weighted, magnitude(x[i]), square);
    }
    floats typical = divide_or_zero(square, mean);
    return sum * (blend[0] / (float)size) + typical * blend[1] + peak * blend[2];
}

KERNEL void choose_grid(const run_state *run, size_t trials, choice *out) {
    const wb_grid *grid = run->search->grid;
    floats peak = peak_of(run->x + run->first, run->search->group_size);
    floats guess = guess_grid_scale(run, peak);
    floats reach = peak / (float)grid->levels[grid->level_count - 1];
    choice best = {nearest_mark(&run->scales, guess), splat(has_signs(grid) ? 0 : GRID_SHIFT),
                   splat(INFINITY)};
    /* Where a group has one shift, the first trial is run both ways, and the better is kept. */
    size_t repeats = grid->signs == WB_SIGNS_GROUP_SHIFTED && trials > 0;
    ROLLED for (size_t t = 0; t < trials + repeats; t++) {
        wb_trial trial = run->search->trials[t > repeats ? t - repeats : 0];
        floats scale = nearest_mark(&run->scales, reach * trial.low + guess * trial.high);
        floats shift = repeats && t == 1 ? -best.minimum : best.minimum;
        keep_better(&best, try_grid(run, scale, shift));
    }
    *out = best;
}

INLINE words point_number(const wb_grid_index *index, words name) {
    words dense = splat_word(0);
    for (unsigned digit = 4; digit-- > 0;)
        dense = dense * WB_OPTIONS + (name >> 4 * digit & 15);
    uint32_t lanes[LANES];
    memcpy(lanes, &dense, sizeof lanes);
    for (size_t lane = 0; lane < LANES; lane++)
        lanes[lane] = index->numbers[lanes[lane]];
    memcpy(&dense, lanes, sizeof lanes);
    return dense;
}

/* Gives each eight values, in turn, their nearest points. */
KERNEL void assign_grid(run_state *run, const choice *chosen, coded_block *block, size_t column) {
    const wb_grid *grid = run->search->grid;
    ROLLED for (size_t at = 0; at < run->search->group_size; at += 8) {
        octet found;
        best_octet(run, at, inverse_or_zero(chosen->scale), chosen->minimum, &found);
        ROLLED for (size_t first = 0; first < 8; first += grid->dimensions) {
            block->codes[(column + at + first) / grid->dimensions] =
                point_number(run->index, found.names[first / 4]);
        }
        words signs = splat_word(0);
        ROLLED for (unsigned i = 0; i < 8; i++) {
            signs |= bits_of(found.levels[i]) >> 31 << i;
            settle_column(run, run->first + at + i, found.levels[i] * chosen->scale);
        }
        block->signs[(column + at) / 8] = has_signs(grid) ? signs : bits_of(found.shift) >> 31;
    }
}

#endif
