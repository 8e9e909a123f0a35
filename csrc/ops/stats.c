/* wb_tensor_stats: one pass for the moments, and a second for a histogram. */
#include <math.h>
#include <stdlib.h>

#include "codec/lane_kernels.h"
#include "ops/tiles.h"
#include "os/parallel.h"

/* A histogram of up to LOCAL_BINS is counted by each thread apart, in several copies, so that a
 * run of values in one bin does not wait on one counter. */
enum { MAX_BINS = 1 << 30, LOCAL_BINS = 4096, COPIES = 4 };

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
    uint32_t bins[WB_TILE], counts[LOCAL_BINS][COPIES];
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
static void set_moments(summary *tile, wb_wide origin, wb_wide sum, wb_wide squares) {
    wb_wide mean_offset = sum / (wb_wide)tile->finite;
    tile->mean = origin + mean_offset;
    tile->spread = squares - sum * mean_offset;
}

/* Copies the tile's finite values to `space->finite`, and counts each kind. */
static summary keep_finite(workspace *space) {
    summary tile = {0};
    for (size_t i = 0; i < space->tiles.count; i++) {
        float value = space->tiles.floats[i];
        space->finite[tile.finite] = value;
        tile.finite += isfinite(value) != 0;
        tile.nans += isnan(value) != 0;
    }
    tile.infs = space->tiles.count - tile.finite - tile.nans;
    return tile;
}

static summary summarise_floats(workspace *space) {
    const float *values = space->tiles.floats;
    summary tile = {.finite = space->tiles.count};
    wb_value_sums sums = wb_lanes()->sum_values(values, tile.finite);
    if (!isfinite(sums.squares)) {
        tile = keep_finite(space);
        if (tile.finite == 0)
            return tile;
        values = space->finite;
        sums = wb_lanes()->sum_values(values, tile.finite);
    }
    tile.zeros = sums.zeros;
    tile.min = sums.min;
    tile.max = sums.max;
    set_moments(&tile, values[0], sums.sum, sums.squares);
    return tile;
}

static summary summarise_wide(const wb_tiles *tiles) {
    summary tile = {.min = INFINITY, .max = -INFINITY};
    wb_wide origin = 0, sum = 0, squares = 0;
    for (size_t i = 0; i < tiles->count; i++) {
        wb_wide value = tiles->wide[i];
        if (!isfinite(value)) {
            ++*(isnan(value) ? &tile.nans : &tile.infs);
            continue;
        }
        if (tile.finite++ == 0)
            origin = value;
        tile.zeros += value == 0;
        tile.min = value < tile.min ? value : tile.min;
        tile.max = value > tile.max ? value : tile.max;
        sum += value - origin;
        squares += (value - origin) * (value - origin);
    }
    if (tile.finite > 0)
        set_moments(&tile, origin, sum, squares);
    return tile;
}

static wb_status summarise_part(void *context, uint64_t part, void *scratch, wb_error *err) {
    survey *job = context;
    workspace *space = scratch;
    wb_tiles *tiles = &space->tiles;
    summary total = {0};
    wb_tiles_start(tiles, job->tensor, part, wb_tiles_need_wide(job->tensor));
    while (wb_tiles_remain(tiles)) {
        WB_TRY(wb_tiles_advance(tiles, err));
        summary tile = tiles->is_wide ? summarise_wide(tiles) : summarise_floats(space);
        merge(&total, &tile);
    }
    job->parts[part] = total;
    return WB_OK;
}

/* Fills `space->bins` for the tile's finite values, and returns how many there are. */
static size_t find_bins(const survey *job, const summary *part, workspace *space) {
    const wb_tiles *tiles = &space->tiles;
    wb_wide low = job->total.min, range = job->total.max - low;
    /* A hair too large, so that rounding cannot drop a value on an edge into the bin below. */
    wb_wide scale = range > 0 ? (wb_wide)job->bins / range * (1 + 0x1p-50L) : 0;
    uint32_t last = (uint32_t)job->bins - 1;
    size_t count = 0;
    if (tiles->is_wide) {
        for (size_t i = 0; i < tiles->count; i++) {
            double bin = (double)((tiles->wide[i] - low) * scale);
            if (isfinite(bin))
                space->bins[count++] = bin < last ? (uint32_t)bin : last;
        }
        return count;
    }
    bool all_finite = part->nans + part->infs == 0;
    count = all_finite ? tiles->count : keep_finite(space).finite;
    wb_lanes()->find_bins(all_finite ? tiles->floats : space->finite, count, (double)low,
                          (double)scale, last, space->bins);
    return count;
}

static void add_to_bin(const survey *job, size_t bin, uint64_t count) {
    __atomic_fetch_add(&job->histogram[bin], count, __ATOMIC_RELAXED);
}

static void count_locally(workspace *space, size_t count) {
    size_t i = 0;
    for (; i + COPIES <= count; i += COPIES)
        for (size_t copy = 0; copy < COPIES; copy++)
            space->counts[space->bins[i + copy]][copy]++;
    for (; i < count; i++)
        space->counts[space->bins[i]][0]++;
}

static wb_status count_part(void *context, uint64_t part, void *scratch, wb_error *err) {
    const survey *job = context;
    workspace *space = scratch;
    size_t local_bins = job->bins <= LOCAL_BINS ? job->bins : 0;
    memset(space->counts, 0, local_bins * sizeof space->counts[0]);
    wb_tiles_start(&space->tiles, job->tensor, part, wb_tiles_need_wide(job->tensor));
    while (wb_tiles_remain(&space->tiles)) {
        WB_TRY(wb_tiles_advance(&space->tiles, err));
        size_t count = find_bins(job, &job->parts[part], space);
        if (local_bins > 0)
            count_locally(space, count);
        else
            for (size_t i = 0; i < count; i++)
                add_to_bin(job, space->bins[i], 1);
    }
    for (size_t bin = 0; bin < local_bins; bin++) {
        uint64_t count = 0;
        for (size_t copy = 0; copy < COPIES; copy++)
            count += space->counts[bin][copy];
        add_to_bin(job, bin, count);
    }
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
    WB_TRY(wb_tiles_prepare(tensor, run, &ready, err));
    survey job = {.tensor = ready, .histogram = histogram, .bins = bins};
    job.parts = calloc(wb_tiles_part_count(ready) + 1, sizeof *job.parts);
    wb_status status = job.parts ? run_survey(&job, run, err) : wb_fail_memory(err);
    if (status == WB_OK)
        *out = stats_of(&job.total);
    free(job.parts);
    wb_tensor_release(ready);
    return status;
}
