#include "measure/summary.h"

#include <math.h>

#include "codec/measure_kernels.h"

/* Sums of powers of the values less some origin. */
typedef struct powers {
    wb_wide sum, squares, cubes, fourths;
} powers;

/* The same sums of `count` values, once `shift` has been added to each. */
static powers shifted(powers p, wb_wide count, wb_wide shift) {
    wb_wide all = count * shift;
    return (powers){
        p.sum + all, p.squares + shift * (2 * p.sum + all),
        p.cubes + shift * (3 * p.squares + shift * (3 * p.sum + all)),
        p.fourths + shift * (4 * p.cubes + shift * (6 * p.squares + shift * (4 * p.sum + all)))};
}

static powers powers_about(const wb_summary *summary, wb_wide shift) {
    powers central = {0, summary->squares, summary->cubes, summary->fourths};
    return shifted(central, (wb_wide)summary->finite, shift);
}

/* Both sides move to their joint mean, so one large sum is never subtracted from another. */
static void merge_moments(wb_summary *into, const wb_summary *more) {
    wb_wide gap = more->mean - into->mean;
    wb_wide step = gap * ((wb_wide)more->finite / (wb_wide)(into->finite + more->finite));
    powers old = powers_about(into, -step), added = powers_about(more, gap - step);
    into->mean += step;
    into->squares = old.squares + added.squares;
    into->cubes = old.cubes + added.cubes;
    into->fourths = old.fourths + added.fourths;
    into->finite += more->finite;
}

void wb_summary_merge(wb_summary *into, const wb_summary *more) {
    into->zeros += more->zeros;
    into->nans += more->nans;
    into->infs += more->infs;
    if (more->finite == 0)
        return;
    if (into->finite == 0 || more->min < into->min)
        into->min = more->min;
    if (into->finite == 0 || more->max > into->max)
        into->max = more->max;
    merge_moments(into, more);
}

wb_wide wb_summary_std(const wb_summary *summary) {
    return sqrtl(summary->squares / (wb_wide)summary->finite);
}

static void set_moments(wb_summary *found, wb_wide origin, powers sums) {
    wb_wide offset = sums.sum / (wb_wide)found->finite;
    powers central = shifted(sums, (wb_wide)found->finite, -offset);
    found->mean = origin + offset;
    found->squares = central.squares;
    found->cubes = central.cubes;
    found->fourths = central.fourths;
}

size_t wb_keep_finite(wb_tile tile, float *out) {
    const float *values = tile.values;
    size_t kept = 0;
    for (size_t i = 0; i < tile.count; i++) {
        out[kept] = values[i];
        kept += isfinite(values[i]) != 0;
    }
    return kept;
}

static wb_summary summarise_floats(wb_tile tile, float *spare) {
    const float *values = tile.values;
    wb_summary found = {.finite = tile.count};
    wb_value_sums sums = wb_measures()->sum_values(values, found.finite);
    if (!isfinite(sums.squares)) {
        for (size_t i = 0; i < tile.count; i++)
            found.nans += isnan(values[i]) != 0;
        found.finite = wb_keep_finite(tile, spare);
        found.infs = tile.count - found.finite - found.nans;
        if (found.finite == 0)
            return found;
        values = spare;
        sums = wb_measures()->sum_values(values, found.finite);
    }
    found.zeros = sums.zeros;
    found.min = sums.min;
    found.max = sums.max;
    set_moments(&found, values[0], (powers){sums.sum, sums.squares, sums.cubes, sums.fourths});
    return found;
}

static void add_powers(powers *sums, wb_wide offset) {
    wb_wide square = offset * offset;
    sums->sum += offset;
    sums->squares += square;
    sums->cubes += square * offset;
    sums->fourths += square * square;
}

static wb_summary summarise_wide(wb_tile tile) {
    size_t first = 0;
    while (first + 1 < tile.count && !isfinite(wb_tile_value(tile, first)))
        first++;
    wb_wide origin = wb_tile_value(tile, first);
    wb_summary found = {.min = origin, .max = origin};
    powers sums = {0};
    for (size_t i = 0; i < tile.count; i++) {
        wb_wide value = wb_tile_value(tile, i);
        if (!isfinite(value)) {
            found.nans += isnan(value) != 0;
            continue;
        }
        found.finite++;
        found.zeros += value == 0;
        found.min = value < found.min ? value : found.min;
        found.max = value > found.max ? value : found.max;
        add_powers(&sums, value - origin);
    }
    found.infs = tile.count - found.finite - found.nans;
    if (found.finite > 0)
        set_moments(&found, origin, sums);
    return found;
}

wb_summary wb_summarise(wb_tile tile, float *spare) {
    return tile.type == WB_F32 ? summarise_floats(tile, spare) : summarise_wide(tile);
}
