/* wb_tensor_stats: one pass for the moments, and a second for a histogram. */
#include <math.h>
#include <stdlib.h>

#include "codec/measure_kernels.h"
#include "measure/summary.h"
#include "os/parallel.h"

enum { MAX_BINS = 1 << 20 };

typedef struct survey {
    const wb_tensor *tensor;
    wb_summary *parts, total;
    uint64_t *histogram;
    size_t bins;
} survey;

typedef struct workspace {
    wb_tiles tiles;
    float finite[WB_TILE];
    uint32_t counts[]; /* WB_BIN_COPIES for each bin, in the second pass */
} workspace;

static wb_status summarise_part(void *context, uint64_t part, void *scratch, wb_error *err) {
    survey *job = context;
    workspace *space = scratch;
    wb_tiles *tiles = &space->tiles;
    wb_summary total = {0};
    wb_tiles_start(tiles, job->tensor, part);
    while (wb_tiles_remain(tiles)) {
        WB_TRY(wb_tiles_advance(tiles, err));
        wb_summary found = wb_summarise(tiles->tile, space->finite);
        wb_summary_merge(&total, &found);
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
        size_t count = all_finite ? tile.count : wb_keep_finite(tile, space->finite);
        wb_measures()->count_values(all_finite ? tile.values : space->finite, count,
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
        wb_summary_merge(&job->total, &job->parts[part]);
    if (job->bins == 0)
        return WB_OK;
    memset(job->histogram, 0, job->bins * sizeof *job->histogram);
    pass.task = count_part;
    pass.scratch_size += counts_size(job);
    return wb_parallel_for(&pass, run, err);
}

static wb_stats stats_of(const wb_summary *total) {
    bool any = total->finite > 0;
    wb_wide peakedness =
        (wb_wide)total->finite * total->fourths / (total->squares * total->squares);
    return (wb_stats){.count = total->finite + total->nans + total->infs,
                      .zeros = total->zeros,
                      .nans = total->nans,
                      .infs = total->infs,
                      .min = any ? (double)total->min : NAN,
                      .max = any ? (double)total->max : NAN,
                      .mean = any ? (double)total->mean : NAN,
                      .std = any ? (double)wb_summary_std(total) : NAN,
                      .kurtosis = total->squares > 0 ? (double)(peakedness - 3) : NAN};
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
