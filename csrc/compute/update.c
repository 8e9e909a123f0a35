#include "compute/update.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "codec/low_rank.h"
#include "os/parallel.h"

enum {
    TILE = 64 * 1024, /* floats: decoded, updated and used while they are in L2 */
    STRIPES = 32,     /* fixed, so that a column's norm does not depend on the threads */
};

/* One operation, which sees the tensor as a matrix of `rows` by `columns`. */
typedef struct step {
    wb_op_kind kind;
    bool transposed;
    float scale;
    const wb_tensor *a, *b;
    uint64_t rows, columns, rank;
    uint64_t matrix_rows; /* fewer than `rows` in a stack, where each matrix has its own a */
    /* Where its floats start among those loaded. Low-rank: the left factor, then the right.
     * Rescale: the magnitudes, or for columns their factors. Rows: the values, then the moves. */
    uint64_t loaded_at;
} step;

/* Its inputs are the values before the first step, and then each step's a and b. An update of an
 * update is one source with the steps of both, so that it can run them all in one pass. */
typedef struct update {
    wb_source source;
    size_t count;
    step steps[];
} update;

/* Row `to` becomes the operand's row `from`. Moves are sorted by `to` and then `from`, so that the
 * last of a row's replacements stands. They lie among floats, and are aligned only as those are. */
typedef struct __attribute__((packed, may_alias)) move {
    uint64_t to, from;
} move;

/* Whole rows, or a part of one. */
typedef struct tile {
    float *values;
    uint64_t row, column;
    size_t rows, columns;
} tile;

static uint64_t first_axis(const wb_tensor *tensor) {
    return tensor->form.ndim ? tensor->form.shape[0] : 1;
}

static uint64_t other_axes(const wb_tensor *tensor) {
    uint64_t product = 1;
    for (int axis = 1; axis < tensor->form.ndim; axis++)
        product *= tensor->form.shape[axis];
    return product;
}

bool wb_op_is_stacked(const wb_tensor *before, const wb_op *op) {
    if (op->kind != WB_OP_LOW_RANK || op->transposed || before->form.ndim != 3 ||
        op->a->form.ndim != 3 || op->b->form.ndim != 3)
        return false;
    const uint64_t *target = before->form.shape, *a = op->a->form.shape, *b = op->b->form.shape;
    return a[0] == target[0] && b[0] == target[0] && b[1] == target[1] && a[2] == target[2] &&
           a[1] == b[2] && a[1];
}

/* A feature of all zeros has no direction, and stays zero. */
static float rescale_factor(float magnitude, double sum_of_squares) {
    return sum_of_squares == 0 ? 0 : (float)(magnitude / sqrt(sum_of_squares));
}

/* ---- Applying ------------------------------------------------------------------------------- */

static void rescale_row(float *row, size_t columns, float magnitude) {
    double sums[8] = {0}; /* independent chains, which the compiler turns into lanes */
    size_t at = 0;
    for (; at + 8 <= columns; at += 8)
        for (size_t lane = 0; lane < 8; lane++)
            sums[lane] += (double)row[at + lane] * row[at + lane];
    for (; at < columns; at++)
        sums[at % 8] += (double)row[at] * row[at];
    for (size_t lane = 1; lane < 8; lane++)
        sums[0] += sums[lane];
    float factor = rescale_factor(magnitude, sums[0]);
    for (at = 0; at < columns; at++)
        row[at] *= factor;
}

static void rescale(const step *self, const float *loaded, tile part) {
    for (size_t i = 0; i < part.rows; i++) {
        float *row = part.values + i * part.columns;
        if (!self->transposed)
            rescale_row(row, part.columns, loaded[part.row + i]);
        for (size_t j = 0; self->transposed && j < part.columns; j++)
            row[j] *= loaded[part.column + j];
    }
}

static const move *first_move_from(uint64_t row, const move *low, const move *high) {
    while (low < high) {
        const move *middle = low + (high - low) / 2;
        if (middle->to < row)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void replace_rows(const step *self, const float *loaded, tile part) {
    const move *moves = (const move *)(loaded + self->a->size), *end = moves + self->b->size;
    const move *next = first_move_from(part.row, moves, end);
    for (; next < end && next->to - part.row < part.rows; next++)
        memcpy(part.values + (next->to - part.row) * part.columns,
               loaded + next->from * self->columns + part.column, part.columns * sizeof(float));
}

static wb_status add(const step *self, tile part, wb_error *err) {
    size_t count = part.rows * part.columns;
    float *addend = malloc(count * sizeof *addend);
    if (!addend)
        return wb_fail_memory(err);
    wb_status status =
        wb_tensor_values(self->a, part.row * self->columns + part.column, count, addend, err);
    for (size_t i = 0; i < count && !status; i++)
        part.values[i] += self->scale * addend[i];
    free(addend);
    return status;
}

static void add_low_rank(const step *self, const float *left, tile part) {
    uint64_t matrix = part.row / self->matrix_rows;
    const float *right = left + (self->rows + matrix * self->columns) * self->rank;
    wb_low_rank_add(part.values, part.rows, part.columns, self->columns,
                    left + part.row * self->rank, right + part.column, self->rank, self->scale);
}

static wb_status apply(const step *self, const float *loaded, tile part, wb_error *err) {
    if (self->kind == WB_OP_ADD)
        return add(self, part, err);
    if (self->kind == WB_OP_LOW_RANK)
        add_low_rank(self, loaded, part);
    else if (self->kind == WB_OP_RESCALE)
        rescale(self, loaded, part);
    else
        replace_rows(self, loaded, part);
    return WB_OK;
}

static wb_status apply_to_range(const step *self, const float *loaded, uint64_t first, size_t count,
                                float *values, wb_error *err) {
    while (count) {
        tile part = {values, first / self->columns, first % self->columns, 1, 0};
        part.columns = wb_min(count, self->columns - part.column);
        if (part.columns == self->columns)
            part.rows =
                wb_min(count / self->columns, self->matrix_rows - part.row % self->matrix_rows);
        WB_TRY(apply(self, loaded + self->loaded_at, part, err));
        size_t done = part.rows * part.columns;
        first += done;
        values += done;
        count -= done;
    }
    return WB_OK;
}

/* Takes a range through steps [from, to). Before step 0 it is read from the input. */
static wb_status run_steps(const update *self, const float *loaded, size_t from, size_t to,
                           uint64_t first, size_t count, float *values, wb_error *err) {
    if (from == 0)
        WB_TRY(wb_tensor_values(self->source.inputs[0], first, count, values, err));
    for (size_t i = from; i < to; i++)
        WB_TRY(apply_to_range(&self->steps[i], loaded, first, count, values, err));
    return WB_OK;
}

static wb_status read_update(const wb_source *source, uint64_t offset, size_t size, void *out,
                             wb_error *err) {
    const update *self = (const update *)source;
    const float *loaded = atomic_load(&source->loaded);
    uint64_t first = offset / sizeof(float), count = size / sizeof(float);
    size_t most = wb_source_step(source, TILE * sizeof(float)) / sizeof(float);
    for (uint64_t done = 0; done < count; done += most)
        WB_TRY(run_steps(self, loaded, 0, self->count, first + done, wb_min(most, count - done),
                         (float *)out + done, err));
    return WB_OK;
}

/* ---- Loading the operands ------------------------------------------------------------------- */

static wb_status load_matrix(const wb_tensor *matrix, bool transposed, float *out, wb_error *err) {
    if (!transposed)
        return wb_tensor_values(matrix, 0, matrix->size, out, err);
    uint64_t rows = first_axis(matrix), columns = other_axes(matrix);
    float *values = malloc(matrix->size * sizeof *values + 1);
    if (!values)
        return wb_fail_memory(err);
    wb_status status = wb_tensor_values(matrix, 0, matrix->size, values, err);
    for (uint64_t j = 0; j < columns && !status; j++)
        for (uint64_t i = 0; i < rows; i++)
            *out++ = values[i * columns + j];
    free(values);
    return status;
}

static int compare_moves(const void *first, const void *second) {
    const move *a = first, *b = second;
    if (a->to != b->to)
        return a->to < b->to ? -1 : 1;
    return (a->from > b->from) - (a->from < b->from);
}

static wb_status load_moves(const wb_tensor *numbers, move *out, wb_error *err) {
    WB_TRY(
        wb_source_read(numbers->streams[WB_STREAM_DATA], 0, wb_tensor_nbytes(numbers), out, err));
    /* From the end, since each move takes the room of two numbers. */
    for (uint64_t i = numbers->size; i-- > 0;)
        out[i] = (move){wb_load_u64((const char *)out + i * sizeof(uint64_t)), i};
    qsort(out, numbers->size, sizeof *out, compare_moves);
    return WB_OK;
}

static uint64_t floats_to_load(const step *next) {
    uint64_t b_size = next->b ? next->b->size : 0;
    if (next->kind == WB_OP_ADD)
        return 0;
    return next->a->size + (next->kind == WB_OP_ROWS ? sizeof(move) / sizeof(float) : 1) * b_size;
}

static wb_status load_operands(const step *next, float *out, wb_error *err) {
    const wb_tensor *a = next->a, *b = next->b;
    if (next->kind == WB_OP_ADD)
        return WB_OK;
    if (next->kind == WB_OP_LOW_RANK) {
        WB_TRY(load_matrix(next->transposed ? a : b, next->transposed, out, err));
        return load_matrix(next->transposed ? b : a, next->transposed,
                           out + next->rows * next->rank, err);
    }
    WB_TRY(load_matrix(a, false, out, err));
    return next->kind == WB_OP_ROWS ? load_moves(b, (move *)(out + a->size), err) : WB_OK;
}

/* A row's norm is found when the row is read, but a column's takes a pass over the whole tensor. */
static bool rescales_columns(const step *next) {
    return next->kind == WB_OP_RESCALE && next->transposed && next->rows && next->columns;
}

/* The pass that finds the norms of step `to`. */
typedef struct norms {
    const update *self;
    float *loaded;
    /* With several such steps: the whole tensor as it is before step `from`, so that each pass
     * goes on from the one before. Otherwise NULL. */
    float *values;
    size_t from, to;
    uint64_t stripe_rows, tile_rows;
    double *sums; /* of squares: one row of them for each stripe */
} norms;

static wb_status sum_stripe(void *context, uint64_t index, void *scratch, wb_error *err) {
    const norms *job = context;
    const step *next = &job->self->steps[job->to];
    uint64_t columns = next->columns, end = wb_min((index + 1) * job->stripe_rows, next->rows);
    double *sums = job->sums + index * columns;
    for (uint64_t row = index * job->stripe_rows; row < end; row += job->tile_rows) {
        size_t rows = wb_min(job->tile_rows, end - row);
        float *values = job->values ? job->values + row * columns : scratch;
        WB_TRY(run_steps(job->self, job->loaded, job->from, job->to, row * columns, rows * columns,
                         values, err));
        for (; rows; rows--, values += columns)
            for (size_t j = 0; j < columns; j++)
                sums[j] += (double)values[j] * values[j];
    }
    return WB_OK;
}

/* Turns the step's magnitudes into factors. */
static wb_status find_column_factors(norms *work, const wb_run *run, wb_error *err) {
    const wb_source *source = &work->self->source;
    const step *next = &work->self->steps[work->to];
    uint64_t columns = next->columns;
    float *magnitudes = work->loaded + next->loaded_at;
    work->stripe_rows = wb_max(wb_div_up(next->rows, STRIPES), wb_div_up(TILE, columns));
    work->tile_rows = wb_max(wb_tensor_step(source->inputs[0], TILE) / columns, 1);
    wb_job job = {sum_stripe, work, wb_div_up(next->rows, work->stripe_rows),
                  work->tile_rows * columns * sizeof(float), source->size};
    work->sums = calloc(job.count * columns, sizeof *work->sums);
    wb_status status = work->sums ? wb_parallel_for(&job, run, err) : wb_fail_memory(err);
    for (size_t j = 0; j < columns && !status; j++) {
        for (uint64_t stripe = 1; stripe < job.count; stripe++)
            work->sums[j] += work->sums[stripe * columns + j];
        magnitudes[j] = rescale_factor(magnitudes[j], work->sums[j]);
    }
    free(work->sums);
    return status;
}

static wb_status load_steps(norms *work, const wb_run *run, wb_error *err) {
    for (; work->to < work->self->count; work->to++) {
        const step *next = &work->self->steps[work->to];
        WB_TRY(load_operands(next, work->loaded + next->loaded_at, err));
        if (rescales_columns(next)) {
            WB_TRY(find_column_factors(work, run, err));
            work->from = work->to;
        }
    }
    return WB_OK;
}

static wb_status load_update(const wb_source *source, const wb_run *run, void **out,
                             wb_error *err) {
    norms work = {.self = (const update *)source, .loaded = malloc(source->loaded_size + 1)};
    size_t passes = 0;
    for (size_t i = 0; i < work.self->count; i++)
        passes += rescales_columns(&work.self->steps[i]);
    work.values = passes > 1 ? wb_alloc(source->size) : NULL;
    bool allocated = work.loaded && (work.values || passes <= 1);
    wb_status status = allocated ? load_steps(&work, run, err) : wb_fail_memory(err);
    free(work.values);
    *out = work.loaded;
    return status;
}

/* ---- Making one ----------------------------------------------------------------------------- */

static wb_status check_low_rank(const wb_tensor *before, const wb_op *op, wb_error *err) {
    const wb_tensor *a = op->a, *b = op->b;
    uint64_t rows = first_axis(before), columns = other_axes(before);
    if (a->form.ndim < 2 || b->form.ndim < 2 || first_axis(a) != other_axes(b) || !first_axis(a))
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "A must be [r, in] and B [out, r] with a rank r of 1 or more, but their "
                       "shapes are %s and %s",
                       wb_form_shape_text(&a->form).text, wb_form_shape_text(&b->form).text);
    bool upright = first_axis(b) == rows && other_axes(a) == columns;
    bool transposed = other_axes(a) == rows && first_axis(b) == columns;
    if (op->transposed ? transposed : upright)
        return WB_OK;
    wb_error_set(err, WB_ERR_ARGUMENT,
                 "its shape is %s, and the adapter is for %" PRIu64 " inputs and %" PRIu64
                 " outputs: %s",
                 wb_form_shape_text(&before->form).text, other_axes(a), first_axis(b),
                 transposed ? "for a tensor stored [in, out], pass"
                 : upright  ? "for a tensor stored [out, in], leave out"
                            : "it was trained on another model");
    if (transposed || upright)
        wb_error_hint(err, WB_HINT("transpose", transposed ? "true" : NULL));
    return WB_ERR_ARGUMENT;
}

static bool operands_fit(const wb_tensor *before, const wb_op *op) {
    if (op->kind == WB_OP_ADD)
        return wb_form_same_shape(&before->form, &op->a->form);
    if (op->kind == WB_OP_RESCALE)
        return op->a->size == (op->transposed ? other_axes(before) : first_axis(before));
    return first_axis(op->a) == op->b->size && other_axes(op->a) == other_axes(before);
}

static wb_status check_row_numbers(const wb_tensor *numbers, uint64_t rows, wb_error *err) {
    if (numbers->form.encoding->id != WB_INT64)
        return wb_fail(err, WB_ERR_ARGUMENT, "row numbers must be int64, not %s",
                       numbers->form.encoding->name);
    int64_t some[2048];
    for (uint64_t done = 0; done < numbers->size; done += WB_COUNT(some)) {
        size_t count = wb_min(WB_COUNT(some), numbers->size - done);
        WB_TRY(wb_tensor_read_bytes(numbers, WB_STREAM_DATA, done * sizeof *some,
                                    count * sizeof *some, some, NULL, err));
        for (size_t i = 0; i < count; i++)
            if ((uint64_t)some[i] >= rows)
                return wb_fail(err, WB_ERR_ARGUMENT,
                               "there is no row %" PRId64 " among its %" PRIu64, some[i], rows);
    }
    return WB_OK;
}

static wb_status check(const wb_tensor *before, const wb_op *op, wb_error *err) {
    const wb_encoding *encoding = before->form.encoding;
    WB_TRY(wb_tensor_require_values(before, err));
    if (!wb_encoding_holds_weights(encoding) || encoding->id == WB_F64)
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "adapters add in f32, which cannot hold %s values: append a delta instead",
                       encoding->name);
    if (!isfinite((float)op->scale))
        return wb_fail(err, WB_ERR_ARGUMENT, "the scale %g is not a finite f32", op->scale);
    WB_TRY(wb_tensor_require_values(op->a, err));
    if (op->kind == WB_OP_LOW_RANK) {
        WB_TRY(wb_tensor_require_values(op->b, err));
        return wb_op_is_stacked(before, op) ? WB_OK : check_low_rank(before, op, err);
    }
    if (op->kind == WB_OP_ROWS)
        WB_TRY(check_row_numbers(op->b, first_axis(before), err));
    if (operands_fit(before, op))
        return WB_OK;
    return wb_fail(err, WB_ERR_ARGUMENT, "its shape is %s, and the '%s' operand of %s does not fit",
                   wb_form_shape_text(&before->form).text, wb_op_name(op->kind),
                   wb_form_shape_text(&op->a->form).text);
}

/* Four or eight bits would round a light fine-tune away. */
static const wb_encoding *kept_encoding(const wb_encoding *before) {
    switch (before->id) {
    case WB_F32:
    case WB_BF16:
        return before;
    case WB_BITMASK:
    case WB_SPARSE_2_4:
    case WB_BSR:
    case WB_NULL_REF:
        return WB_ENCODING(WB_F32);
    default:
        return WB_ENCODING(WB_F16);
    }
}

wb_status wb_tensor_show_rounded(wb_tensor *exact, const wb_tensor *like,
                                 const wb_tensor *unadapted, wb_tensor **out, wb_error *err) {
    WB_TRY(wb_tensor_encode(exact, kept_encoding(like->form.encoding), NULL, out, err));
    (*out)->unrounded = *out == exact ? NULL : wb_tensor_retain(exact);
    (*out)->unadapted = wb_tensor_retain(unadapted);
    return WB_OK;
}

static const wb_source_ops update_ops = {
    .load = load_update, .unload = free, .keeps_between_parts = true, .read = read_update};

static step make_step(const wb_tensor *before, const wb_op *op) {
    step made = {.kind = op->kind,
                 .transposed = op->transposed,
                 .scale = (float)op->scale,
                 .a = op->a,
                 .b = op->b,
                 .rows = first_axis(before),
                 .columns = other_axes(before),
                 .rank = first_axis(op->a),
                 .matrix_rows = first_axis(before)};
    if (wb_op_is_stacked(before, op)) {
        made.matrix_rows = before->form.shape[1];
        made.rows *= made.matrix_rows;
        made.columns = before->form.shape[2];
        made.rank = op->a->form.shape[1];
    }
    return made;
}

static void add_step(update *self, step next) {
    wb_source *source = &self->source;
    next.loaded_at = source->loaded_size / sizeof(float);
    source->loaded_size += floats_to_load(&next) * sizeof(float);
    source->inputs[1 + 2 * self->count] = wb_tensor_retain(next.a);
    source->inputs[2 + 2 * self->count] = wb_tensor_retain(next.b);
    self->steps[self->count++] = next;
    if (next.kind == WB_OP_RESCALE && !next.transposed && next.columns)
        source->unit = next.columns * sizeof(float);
    if (next.kind == WB_OP_LOW_RANK)
        wb_source_raise_grain(source, next.columns * sizeof(float));
    if (next.kind == WB_OP_ADD)
        wb_source_raise_grain(source, wb_tensor_step(next.a, 1) * sizeof(float));
}

/* The update that gives these values in this very shape, or NULL. */
static const update *update_behind(const wb_tensor *values) {
    const wb_source *data = values->streams[WB_STREAM_DATA];
    if (data->ops != &update_ops || !wb_form_same_shape(&data->inputs[0]->form, &values->form))
        return NULL;
    return (const update *)data;
}

static wb_source *update_new(const wb_tensor *before, const wb_op *op) {
    const wb_tensor *values = wb_tensor_exact(before);
    const update *earlier = update_behind(values);
    size_t count = earlier ? earlier->count + 1 : 1;
    update *self =
        wb_source_new_with_inputs(sizeof *self + count * sizeof *self->steps, &update_ops,
                                  before->size * sizeof(float), 1 + 2 * count);
    if (!self)
        return NULL;
    const wb_tensor *input = earlier ? earlier->source.inputs[0] : values;
    self->source.unit = sizeof(float);
    self->source.inputs[0] = wb_tensor_retain(input);
    wb_source_raise_grain(&self->source, wb_tensor_step(input, 1) * sizeof(float));
    for (size_t i = 0; earlier && i < earlier->count; i++)
        add_step(self, earlier->steps[i]);
    add_step(self, make_step(before, op));
    return &self->source;
}

wb_status wb_tensor_update(const wb_tensor *before, const wb_op *op, wb_tensor **out,
                           wb_error *err) {
    WB_TRY(check(before, op, err));
    wb_form form = wb_form_as(&before->form, WB_ENCODING(WB_F32));
    wb_tensor *exact;
    WB_TRY(wb_tensor_of_source(before->name, &form, update_new(before, op), &exact, err));
    const wb_tensor *unadapted = before->unadapted ? before->unadapted : before;
    wb_status status = wb_tensor_show_rounded(exact, before, unadapted, out, err);
    wb_tensor_release(exact);
    return status;
}
