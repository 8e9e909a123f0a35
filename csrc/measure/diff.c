/* wb_tensor_diff: the stored bytes first, and the values only if those differ. */
#include <math.h>
#include <stdlib.h>

#include "codec/measure_kernels.h"
#include "measure/tiles.h"
#include "model/stream.h"
#include "os/parallel.h"

/* Over the pairs in which both values are finite. */
typedef struct comparison {
    wb_wide errors, aa, bb, ab, worst; /* as in wb_pair_sums */
    bool incomparable;                 /* a difference has no figure, as that from a NaN */
} comparison;

typedef struct pairing {
    wb_tensor *a, *b;
    comparison *parts;
} pairing;

typedef struct workspace {
    wb_tiles a, b;
    float finite_a[WB_TILE], finite_b[WB_TILE];
} workspace;

const char *wb_diff_status_name(wb_diff_status status) {
    static const char *const names[] = {"equal", "changed", "reshaped", "removed", "added"};
    return (size_t)status < WB_COUNT(names) ? names[status] : "unknown";
}

static wb_difference without_figures(wb_diff_status status) {
    return (wb_difference){status, NAN, NAN, NAN, NAN};
}

static const wb_difference no_difference = {WB_DIFF_EQUAL, 0, 0, 1, 0};

static void merge(comparison *into, comparison more) {
    into->errors += more.errors;
    into->aa += more.aa;
    into->bb += more.bb;
    into->ab += more.ab;
    into->worst = more.worst > into->worst ? more.worst : into->worst;
    into->incomparable |= more.incomparable;
}

static bool both_nan_or_equal(double a, double b) {
    return a == b || (isnan(a) && isnan(b));
}

static comparison compare_floats(workspace *space) {
    const float *a = space->a.tile.values, *b = space->b.tile.values;
    size_t count = space->a.tile.count;
    wb_pair_sums sums = wb_measures()->sum_pairs(a, b, count);
    if (!isfinite(sums.errors)) {
        for (size_t i = 0; i < count; i++) {
            bool finite = isfinite(a[i]) && isfinite(b[i]);
            if (!finite && !both_nan_or_equal(a[i], b[i]))
                return (comparison){.incomparable = true};
            space->finite_a[i] = finite ? a[i] : 0;
            space->finite_b[i] = finite ? b[i] : 0;
        }
        sums = wb_measures()->sum_pairs(space->finite_a, space->finite_b, count);
    }
    return (comparison){sums.errors, sums.aa, sums.bb, sums.ab, sums.worst, false};
}

/* Tells apart what a wb_wide cannot, where that is only a double. */
static bool differ_exactly(wb_tile a, wb_tile b, size_t index) {
    if (a.type != b.type || (a.type != WB_INT64 && a.type != WB_UINT64))
        return wb_tile_value(a, index) != wb_tile_value(b, index);
    return memcmp((const char *)a.values + 8 * index, (const char *)b.values + 8 * index, 8) != 0;
}

static comparison compare_wide(wb_tile a_tile, wb_tile b_tile) {
    comparison tile = {0};
    for (size_t i = 0; i < a_tile.count; i++) {
        wb_wide a = wb_tile_value(a_tile, i), b = wb_tile_value(b_tile, i);
        wb_wide squared_error = (a - b) * (a - b);
        if (squared_error == 0)
            tile.incomparable |= differ_exactly(a_tile, b_tile, i);
        if (isfinite(a) && isfinite(b))
            merge(&tile, (comparison){squared_error, a * a, b * b, a * b, squared_error, false});
        else
            tile.incomparable |= !both_nan_or_equal((double)a, (double)b);
    }
    return tile;
}

static wb_status compare_part(void *context, uint64_t part, void *scratch, wb_error *err) {
    const pairing *job = context;
    workspace *space = scratch;
    comparison total = {0};
    wb_tiles_start(&space->a, job->a, part);
    wb_tiles_start(&space->b, job->b, part);
    while (wb_tiles_remain(&space->a)) {
        WB_TRY(wb_tiles_advance(&space->a, err));
        WB_TRY(wb_tiles_advance(&space->b, err));
        wb_tile a = space->a.tile, b = space->b.tile;
        merge(&total,
              a.type == WB_F32 && b.type == WB_F32 ? compare_floats(space) : compare_wide(a, b));
    }
    job->parts[part] = total;
    return WB_OK;
}

static wb_difference difference_of(const comparison *total, uint64_t count) {
    if (total->incomparable)
        return without_figures(WB_DIFF_CHANGED);
    if (total->worst == 0)
        return no_difference;
    wb_wide norms = sqrtl(total->aa * total->bb);
    double cosine = norms > 0 ? fmax(-1, fmin(1, (double)(total->ab / norms))) : NAN;
    double relative = total->aa > 0 ? (double)sqrtl(total->errors / total->aa) : INFINITY;
    return (wb_difference){WB_DIFF_CHANGED, (double)sqrtl(total->worst),
                           (double)sqrtl(total->errors / (wb_wide)count), cosine, relative};
}

/* The caller frees what `job` has acquired, whatever the outcome. */
static wb_status compare_values(pairing *job, const wb_tensor *a, const wb_tensor *b,
                                const wb_pass *pass, wb_difference *out, wb_error *err) {
    WB_TRY(wb_tiles_prepare(a, pass, &job->a, err));
    WB_TRY(wb_tiles_prepare(b, pass, &job->b, err));
    wb_job parts = {compare_part, job, wb_tiles_part_count(a), sizeof(workspace),
                    wb_tensor_nbytes(a)};
    job->parts = calloc(parts.count + 1, sizeof *job->parts);
    if (!job->parts)
        return wb_fail_memory(err);
    WB_TRY(wb_parallel_for(&parts, pass->run, err));
    comparison total = {0};
    for (uint64_t part = 0; part < parts.count; part++)
        merge(&total, job->parts[part]);
    *out = difference_of(&total, a->size);
    return WB_OK;
}

static bool has_values(const wb_tensor *tensor) {
    wb_error unused;
    return wb_tensor_require_values(tensor, &unused) == WB_OK;
}

static wb_status compare_alike(const wb_tensor *a, const wb_tensor *b, const wb_pass *pass,
                               wb_difference *out, wb_error *err) {
    bool same_bytes;
    WB_TRY(wb_tensor_prepare(a, pass, err));
    WB_TRY(wb_tensor_prepare(b, pass, err));
    WB_TRY(wb_tensor_same_bytes(a, b, pass->run, &same_bytes, err));
    if (same_bytes || !has_values(a) || !has_values(b)) {
        *out = same_bytes ? no_difference : without_figures(WB_DIFF_CHANGED);
        return WB_OK;
    }
    pairing job = {0};
    wb_status status = compare_values(&job, a, b, pass, out, err);
    free(job.parts);
    wb_tensor_release(job.a);
    wb_tensor_release(job.b);
    return status;
}

wb_status wb_tensor_diff(const wb_tensor *a, const wb_tensor *b, const wb_run *run,
                         wb_difference *out, wb_error *err) {
    if (!a && !b)
        return wb_fail(err, WB_ERR_ARGUMENT, "a difference needs at least one tensor");
    if (!a || !b || !wb_form_same_shape(&a->form, &b->form)) {
        *out = without_figures(!a ? WB_DIFF_ADDED : !b ? WB_DIFF_REMOVED : WB_DIFF_RESHAPED);
        return WB_OK;
    }
    wb_turn turn = {0};
    wb_status status = compare_alike(a, b, &(wb_pass){run, false, &turn}, out, err);
    wb_turn_end(&turn);
    return status;
}
