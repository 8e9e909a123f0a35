/* wb_tensor_profile. In memory the values come in runs that share an index along the axis, and the
 * indices go round and round. Each stripe of the tensor totals the indices that it meets. */
#include <math.h>
#include <stdlib.h>

#include "codec/measure_kernels.h"
#include "compute/making.h"
#include "measure/tiles.h"
#include "os/parallel.h"

/* The stripes follow from the shape alone, so the result does not depend on the threads. */
enum { MAX_STRIPES = 64, ENTRY_BUDGET = 1 << 20, VALUES_AN_ENTRY = 512 };

typedef struct profiling {
    const wb_tensor *tensor;
    uint64_t length, run; /* of the axis, and of a run */
    uint64_t stripe_size, stripe_count;
    uint64_t window;    /* the most indices that one stripe meets */
    wb_totals totals;   /* a window for each stripe, which starts with the first index it meets */
    double *wide_peaks; /* in place of the totals' own, for types that f32 would round */
} profiling;

static wb_totals from_entry(wb_totals totals, uint64_t entry) {
    return (wb_totals){totals.sums + entry, totals.squares + entry, totals.peaks + entry};
}

/* Adds as many values as one call of a kernel can take, and gives their number. */
static size_t add_floats(const profiling *job, const float *values, size_t count, uint64_t position,
                         uint64_t entry, wb_totals window, wb_upcoming *upcoming) {
    const wb_measure_kernels *kernels = wb_measures();
    wb_totals totals = from_entry(window, entry);
    uint64_t left_in_run = job->run - position % job->run, left_in_axis = job->length - entry;
    size_t rows = 1, columns;
    if (job->run == 1) {
        columns = wb_min(count, left_in_axis);
        if (columns == job->length)
            rows = count / columns;
        kernels->total_columns(values, rows, columns, totals, upcoming);
    } else {
        columns = wb_min(count, left_in_run);
        if (columns == job->run)
            rows = wb_min(count / columns, left_in_axis);
        kernels->total_rows(values, rows, columns, totals, upcoming);
    }
    return rows * columns;
}

static void raise_peak(double *peak, double magnitude) {
    if (magnitude > *peak || isnan(magnitude))
        *peak = magnitude;
}

static void add_wide(const profiling *job, double value, uint64_t slot) {
    job->totals.sums[slot] += value;
    job->totals.squares[slot] += value * value;
    raise_peak(&job->wide_peaks[slot], fabs(value));
}

static void add_tile(const profiling *job, uint64_t stripe, const wb_tiles *tiles) {
    wb_tile tile = tiles->tile;
    wb_str ahead = wb_tiles_upcoming(tiles);
    wb_upcoming upcoming = {ahead.data, ahead.data + ahead.size};
    uint64_t first = tiles->next - tile.count;
    uint64_t first_run = stripe * job->stripe_size / job->run, window = stripe * job->window;
    for (size_t done = 0; done < tile.count;) {
        uint64_t position = first + done, entry = (position / job->run - first_run) % job->length;
        if (tile.type == WB_F32)
            done += add_floats(job, (const float *)tile.values + done, tile.count - done, position,
                               entry, from_entry(job->totals, window), &upcoming);
        else
            add_wide(job, (double)wb_tile_value(tile, done++), window + entry);
    }
}

static wb_status total_stripe(void *context, uint64_t stripe, void *scratch, wb_error *err) {
    const profiling *job = context;
    wb_tiles *tiles = scratch;
    uint64_t first = stripe * job->stripe_size;
    /* The totals of long rows do not stay in L1, so each visit to them should add several rows. */
    bool has_long_rows = job->run == 1 && job->length > WB_TILE / 8;
    wb_tiles_start_range(tiles, job->tensor, first,
                         wb_min(job->stripe_size, job->tensor->size - first),
                         has_long_rows ? WB_TILE_SPAN / 2 : WB_TILE);
    while (wb_tiles_remain(tiles)) {
        WB_TRY(wb_tiles_advance(tiles, err));
        add_tile(job, stripe, tiles);
    }
    return WB_OK;
}

/* The caller frees what `job` has acquired, whatever the outcome. */
static wb_status plan(profiling *job, wb_error *err) {
    uint64_t parts = wb_tiles_part_count(job->tensor), most = MAX_STRIPES;
    if (job->length * job->run < job->tensor->size) { /* then every stripe may meet every index */
        uint64_t worthwhile = job->tensor->size / job->length / VALUES_AN_ENTRY;
        most = wb_max(1, wb_min(most, wb_min(worthwhile, ENTRY_BUDGET / job->length)));
    }
    job->stripe_size = wb_div_up(parts, most) * WB_TILE_PART;
    job->stripe_count = wb_div_up(job->tensor->size, job->stripe_size);
    job->window = wb_min(job->length, job->stripe_size / job->run + 2);
    size_t slots = job->stripe_count * job->window;
    job->totals = (wb_totals){calloc(slots, sizeof(double)), calloc(slots, sizeof(double)),
                              calloc(slots, sizeof(uint32_t))};
    bool is_wide = wb_tile_type(job->tensor) != WB_F32;
    job->wide_peaks = is_wide ? calloc(slots, sizeof(double)) : NULL;
    if (!job->totals.sums || !job->totals.squares || !job->totals.peaks ||
        (is_wide && !job->wide_peaks))
        return wb_fail_memory(err);
    return WB_OK;
}

/* Until the end, `mean` holds the sum and `rms` that of the squares. */
static void add_window(const profiling *job, uint64_t stripe, wb_profile out) {
    uint64_t index = stripe * job->stripe_size / job->run % job->length;
    for (uint64_t slot = stripe * job->window; slot < (stripe + 1) * job->window; slot++) {
        out.mean[index] += job->totals.sums[slot];
        out.rms[index] += job->totals.squares[slot];
        raise_peak(&out.peak[index],
                   job->wide_peaks ? job->wide_peaks[slot] : wb_load_f32(&job->totals.peaks[slot]));
        index = index + 1 < job->length ? index + 1 : 0;
    }
}

static wb_status total_all(profiling *job, const wb_run *run, wb_profile out, wb_error *err) {
    WB_TRY(plan(job, err));
    wb_job pass = {total_stripe, job, job->stripe_count, sizeof(wb_tiles),
                   wb_tensor_nbytes(job->tensor)};
    WB_TRY(wb_parallel_for(&pass, run, err));
    for (uint64_t stripe = 0; stripe < job->stripe_count; stripe++)
        add_window(job, stripe, out);
    return WB_OK;
}

/* The sign and payload of a NaN that arithmetic made depend on the processor. */
static double with_plain_nan(double value) {
    return isnan(value) ? NAN : value;
}

static void finish(const profiling *job, wb_profile out) {
    for (uint64_t i = 0; i < job->length; i++) {
        uint64_t count = job->tensor->size / job->length;
        out.mean[i] = with_plain_nan(out.mean[i] / (double)count);
        out.rms[i] = with_plain_nan(sqrt(out.rms[i] / (double)count));
        out.peak[i] = count > 0 ? with_plain_nan(out.peak[i]) : NAN;
    }
}

static wb_status make_profile(const wb_tensor *ready, int axis, const wb_run *run, wb_profile out,
                              wb_error *err) {
    profiling job = {.tensor = ready, .length = ready->form.shape[axis], .run = 1};
    for (int later = axis + 1; later < ready->form.ndim; later++)
        job.run *= ready->form.shape[later];
    for (uint64_t i = 0; i < job.length; i++)
        out.rms[i] = out.peak[i] = out.mean[i] = 0;
    wb_status status = ready->size > 0 ? total_all(&job, run, out, err) : WB_OK;
    if (status == WB_OK)
        finish(&job, out);
    free(job.totals.sums);
    free(job.totals.squares);
    free(job.totals.peaks);
    free(job.wide_peaks);
    return status;
}

wb_status wb_tensor_profile(const wb_tensor *tensor, int axis, const wb_run *run, wb_profile out,
                            wb_error *err) {
    if (wb_view_find_axis(&tensor->form, &axis, err))
        return wb_tensor_blame(tensor, err);
    wb_tensor *ready = NULL;
    wb_turn turn = {0};
    wb_status status = wb_tiles_prepare(tensor, &(wb_pass){run, false, &turn}, &ready, err);
    if (status == WB_OK)
        status = make_profile(ready, axis, run, out, err);
    wb_turn_end(&turn);
    wb_tensor_release(ready);
    return status;
}
