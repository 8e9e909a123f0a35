/* wb_tensor_stats: one pass for the moments, and a second for a histogram. */
#include <math.h>
#include <stdlib.h>

#include "codec/lane_kernels.h"
#include "measure/tiles.h"
#include "os/parallel.h"

enum { MAX_BINS = 1 << 20 };

typedef struct summary {
    uint64_t finite, zeros, nans, infs;
    wb_wide min, max, mean, spread; /* spread: the sum of squared distances from the mean */
} summary;

typedef struct survey {
    const wb_tensor *tensor;
    summary *parts, total;
    uint64_t *histogram;
    size_t bins;
} survey;

typedef struct workspace {
    wb_tiles tiles;
    float finite[WB_TILE];
    uint32_t counts[]; /* WB_BIN_COPIES for each bin, in the second pass */
} workspace;

/* Chan's update, which never subtracts one large sum from another. */
static void merge(summary *into, const summary *more) {
    into->zeros += more->zeros;
    into->nans += more->nans;
    into->infs += more->infs;
    if (more->finite == 0)
        return;
    if (into->finite == 0 || more->min < into->min)
        into->min = more->min;
    if (into->finite == 0 || more->max > into->max)
        into->max = more->max;
    wb_wide gap = more->mean - into->mean;
    wb_wide share = (wb_wide)more->finite / (wb_wide)(into->finite + more->finite);
    into->spread += more->spread + gap * gap * share * (wb_wide)into->finite;
    into->mean += gap * share;
    into->finite += more->finite;
}

/* From the sums of the values less `origin`, and of their squares. */
static void set_moments(summary *found, wb_wide origin, wb_wide sum, wb_wide squares) {
    wb_wide mean_offset = sum / (wb_wide)found->finite;
    found->mean = origin + mean_offset;
    found->spread = squares - sum * mean_offset;
}

/* Copies the finite values of an f32 tile to `out`, and counts each kind. */
static summary keep_finite(wb_tile tile, float *out) {
    const float *values = tile.values;
    summary kinds = {0};
    for (size_t i = 0; i < tile.count; i++) {
        out[kinds.finite] = values[i];
        kinds.finite += isfinite(values[i]) != 0;
        kinds.nans += isnan(values[i]) != 0;
    }
    kinds.infs = tile.count - kinds.finite - kinds.nans;
    return kinds;
}

static summary summarise_floats(wb_tile tile, float *spare) {
    const float *values = tile.values;
    summary found = {.finite = tile.count};
    wb_value_sums sums = wb_lanes()->sum_values(values, found.finite);
    if (!isfinite(sums.squares)) {
        found = keep_finite(tile, spare);
        if (found.finite == 0)
            return found;
        values = spare;
        sums = wb_lanes()->sum_values(values, found.finite);
    }
    found.zeros = sums.zeros;
    found.min = sums.min;
    found.max = sums.max;
    set_moments(&found, values[0], sums.sum, sums.squares);
    return found;
}

static summary summarise_wide(wb_tile tile) {
    size_t first = 0;
    while (first + 1 < tile.count && !isfinite(wb_tile_value(tile, first)))
        first++;
    wb_wide origin = wb_tile_value(tile, first), sum = 0, squares = 0;
    summary found = {.min = origin, .max = origin};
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
        sum += value - origin;
        squares += (value - origin) * (value - origin);
    }
    found.infs = tile.count - found.finite - found.nans;
    if (found.finite > 0)
        set_moments(&found, origin, sum, squares);
    return found;
}

static wb_status summarise_part(void *context, uint64_t part, void *scratch, wb_error *err) {
    survey *job = context;
    workspace *space = scratch;
    wb_tiles *tiles = &space->tiles;
    summary total = {0};
    wb_tiles_start(tiles, job->tensor, part);
    while (wb_tiles_remain(tiles)) {
        WB_TRY(wb_tiles_advance(tiles, err));
        summary found = tiles->tile.type == WB_F32 ? summarise_floats(tiles->tile, space->finite)
                                                   : summarise_wide(tiles->tile);
        merge(&total, &found);
    }
    job->parts[part] = total;
    return WB_OK;
}

static size_t counts_size(const survey *job) {
    return job->bins * WB_BIN_COPIES * sizeof(uint32_t);
}

static void count_tile(const survey *job, bool all_finite, workspace *space) {
    wb_tile tile = space->tiles.tile;
    wb_wide low = job->total.min, range = job->total.max - low;
    /* A hair too large, so that rounding cannot drop a value on an edge into the bin below. */
    wb_wide scale = range > 0 ? (wb_wide)job->bins / range * (1 + 0x1p-50L) : 0;
    uint32_t last = (uint32_t)job->bins - 1;
    if (tile.type == WB_F32) {
        size_t count = all_finite ? tile.count : keep_finite(tile, space->finite).finite;
        wb_lanes()->count_values(all_finite ? tile.values : space->finite, count,
                                 (wb_bins){(double)low, (double)scale, last}, space->counts);
        return;
    }
    for (size_t i = 0; i < tile.count; i++) {
        double bin = (double)((wb_tile_value(tile, i) - low) * scale);
        if (isfinite(bin))
            space->counts[(bin >= 0 && bin < last ? (size_t)bin : last) * WB_BIN_COPIES]++;
    }
}

static wb_status count_part(void *context, uint64_t part, void *scratch, wb_error *err) {
    const survey *job = context;
    workspace *space = scratch;
    memset(space->counts, 0, counts_size(job));
    wb_tiles_start(&space->tiles, job->tensor, part);
    while (wb_tiles_remain(&space->tiles)) {
        WB_TRY(wb_tiles_advance(&space->tiles, err));
        count_tile(job, job->parts[part].nans + job->parts[part].infs == 0, space);
    }
    for (size_t i = 0; i < job->bins * WB_BIN_COPIES; i++)
        if (space->counts[i] > 0)
            __atomic_fetch_add(&job->histogram[i / WB_BIN_COPIES], space->counts[i],
                               __ATOMIC_RELAXED);
    return WB_OK;
}

static wb_status run_survey(survey *job, const wb_run *run, wb_error *err) {
    wb_job pass = {summarise_part, job, wb_tiles_part_count(job->tensor), sizeof(workspace),
                   wb_tensor_nbytes(job->tensor)};
    WB_TRY(wb_parallel_for(&pass, run, err));
    for (uint64_t part = 0; part < pass.count; part++)
        merge(&job->total, &job->parts[part]);
    if (job->bins == 0)
        return WB_OK;
    memset(job->histogram, 0, job->bins * sizeof *job->histogram);
    pass.task = count_part;
    pass.scratch_size += counts_size(job);
    return wb_parallel_for(&pass, run, err);
}

static wb_stats stats_of(const summary *total) {
    wb_stats stats = {total->finite + total->nans + total->infs,
                      total->zeros,
                      total->nans,
                      total->infs,
                      NAN,
                      NAN,
                      NAN,
                      NAN};
    if (total->finite > 0) {
        stats.min = (double)total->min;
        stats.max = (double)total->max;
        stats.mean = (double)total->mean;
        stats.std = (double)sqrtl(total->spread / (wb_wide)total->finite);
    }
    return stats;
}

wb_status wb_tensor_stats(const wb_tensor *tensor, uint64_t *histogram, size_t bins,
                          const wb_run *run, wb_stats *out, wb_error *err) {
    if (bins > MAX_BINS)
        return wb_fail(err, WB_ERR_ARGUMENT, "a histogram takes at most %d bins, not %zu", MAX_BINS,
                       bins);
    wb_tensor *ready;
    wb_turn turn = {0};
    if (wb_tiles_prepare(tensor, &(wb_pass){run, false, &turn}, &ready, err)) {
        wb_turn_end(&turn);
        return err->status;
    }
    survey job = {.tensor = ready, .histogram = histogram, .bins = bins};
    job.parts = calloc(wb_tiles_part_count(ready) + 1, sizeof *job.parts);
    wb_status status = job.parts ? run_survey(&job, run, err) : wb_fail_memory(err);
    if (status == WB_OK)
        *out = stats_of(&job.total);
    free(job.parts);
    wb_turn_end(&turn);
    wb_tensor_release(ready);
    return status;
}
