/* A DoRA scales each output feature of W + B A by some d. With D = 1 + sum of w (d - 1), a sum of
 * DoRAs is D (W + sum of w (d / D) B A), which is a DoRA again. A LoRA is one whose d is 1. */
#include "lineage/combine/pairs.h"

#include <math.h>
#include <stdlib.h>

#include "compute/update.h"
#include "compute/views.h"

/* Dividing by a smaller D would magnify the factors' rounding. */
#define LEAST_FEATURE_SCALE 1e-3

typedef struct summing {
    const wb_pair_sum *sum;
    wb_converter *converter;
    wb_reading *reading;
    size_t pair_count;
    const wb_op *first_pair, *first_norms; /* the sum takes their orientations and shapes */
    bool transposed; /* of the features, so that they are the rows of B while it is made */
    bool is_stacked;
    uint64_t features;
} summing;

/* ---- Lazy steps, which give back their input after a failure -------------------------------- */

static const wb_tensor *reshaped(const summing *self, const wb_tensor *tensor, wb_form form) {
    wb_tensor *made = NULL;
    WB_THEN(self->reading,
            wb_tensor_reshape(tensor, form.ndim, form.shape, &made, self->reading->err));
    return wb_converter_hold(self->converter, made, tensor);
}

static const wb_tensor *as_matrix(const summing *self, const wb_tensor *tensor) {
    uint64_t rows = tensor->form.ndim ? tensor->form.shape[0] : 1;
    uint64_t columns = rows ? tensor->size / rows : 0;
    return reshaped(self, tensor, (wb_form){.ndim = 2, .shape = {rows, columns}});
}

static const wb_tensor *transposed(const summing *self, const wb_tensor *matrix) {
    wb_tensor *made = NULL;
    WB_THEN(self->reading, wb_tensor_transpose(matrix, &made, self->reading->err));
    return wb_converter_hold(self->converter, made, matrix);
}

static const wb_tensor *times(const summing *self, const wb_tensor *tensor, double factor) {
    wb_tensor *made = NULL;
    WB_THEN(self->reading,
            wb_tensor_map(tensor, WB_MAP_MULTIPLY, (float)factor, &made, self->reading->err));
    return wb_converter_hold(self->converter, made, tensor);
}

static const wb_tensor *joined(const summing *self, const wb_tensor *const *parts, int axis) {
    wb_tensor *made = NULL;
    WB_THEN(self->reading,
            wb_tensor_concat(parts, self->pair_count, axis, &made, self->reading->err));
    return wb_converter_hold(self->converter, made, parts[0]);
}

static const wb_tensor *updated(const summing *self, const wb_tensor *tensor, const wb_op *op) {
    wb_tensor *made = NULL;
    WB_THEN(self->reading, wb_tensor_update(tensor, op, &made, self->reading->err));
    return wb_converter_hold(self->converter, made, tensor);
}

/* ---- DoRA ----------------------------------------------------------------------------------- */

/* A new tensor of f32 in memory, for the caller to fill through `values`, which is NULL after a
 * failure. */
static const wb_tensor *new_floats(const summing *self, int ndim, const uint64_t *shape,
                                   float **values) {
    size_t size = shape[0] * (ndim > 1 ? shape[1] : 1) * sizeof(float);
    wb_tensor *made = NULL;
    *values = NULL;
    if (wb_converter_failed(self->converter))
        return NULL;
    float *room = calloc(size + 1, 1);
    self->reading->arena.failed |= !room;
    if (!room)
        return NULL;
    wb_memory memory = {room, size, free, room};
    self->reading->status =
        wb_tensor_wrap(memory, WB_ENCODING(WB_F32), ndim, shape, &made, self->reading->err);
    const wb_tensor *held = wb_converter_hold(self->converter, made, NULL);
    *values = held ? room : NULL;
    return held;
}

static void read_floats(const summing *self, const wb_tensor *tensor, float *out) {
    WB_THEN(self->reading, wb_tensor_read(tensor, 0, tensor->size, WB_ENCODING(WB_F32), out,
                                          self->sum->run, self->reading->err));
}

/* `out` has room for three numbers a feature. */
static void find_norms(const summing *self, const wb_tensor *tensor, double *out) {
    const wb_tensor *matrix = as_matrix(self, wb_tensor_exact(tensor));
    wb_profile profile = {out, out + self->features, out + 2 * self->features};
    WB_THEN(self->reading, wb_tensor_profile(matrix, self->transposed, self->sum->run, profile,
                                             self->reading->err));
    for (uint64_t i = 0; i < self->features; i++)
        out[i] *= sqrt((double)tensor->size / (double)self->features);
}

/* A feature of all zeros stays so under any scale. */
static void find_scales(const summing *self, const wb_tensor_edit *edit, double *norms,
                        float *scales) {
    bool is_dora = edit->last && edit->last->op->kind == WB_OP_RESCALE;
    const wb_tensor *direction = self->sum->start;
    for (const wb_step_link *step = edit->first; is_dora && step != edit->last; step = step->next)
        direction = updated(self, direction, step->op);
    if (is_dora) {
        find_norms(self, direction, norms);
        read_floats(self, edit->last->op->a, scales);
    }
    for (uint64_t i = 0; i < self->features; i++)
        scales[i] = is_dora && norms[i] > 0 ? (float)(scales[i] / norms[i]) : 1;
}

/* Fills a row of d / D for each edit, and gives the sum's magnitudes; or NULL. */
static const wb_tensor *share_scales(const summing *self, float *shares, double *norms) {
    const wb_pair_sum *sum = self->sum;
    float *magnitudes;
    for (size_t i = 0; i < sum->count; i++)
        find_scales(self, &sum->edits[i], norms, shares + i * self->features);
    find_norms(self, sum->result, norms);
    const wb_tensor *tensor = new_floats(self, 1, &self->features, &magnitudes);
    for (uint64_t feature = 0; magnitudes && feature < self->features; feature++) {
        double whole = 1;
        for (size_t i = 0; i < sum->count; i++)
            whole += sum->weights[i] * (shares[i * self->features + feature] - 1.0);
        if (!(fabs(whole) >= LEAST_FEATURE_SCALE))
            return NULL;
        for (size_t i = 0; i < sum->count; i++)
            shares[i * self->features + feature] /= (float)whole;
        magnitudes[feature] = (float)copysign(norms[feature], whole);
    }
    return tensor;
}

static const wb_tensor *with_rows_scaled(const summing *self, const wb_tensor *b,
                                         const float *scales) {
    float *values;
    const wb_tensor *scaled = new_floats(self, 2, b->form.shape, &values);
    if (!values)
        return b;
    read_floats(self, b, values);
    for (uint64_t i = 0; i < b->size && !wb_converter_failed(self->converter); i++)
        values[i] *= scales[i / b->form.shape[1]];
    return scaled;
}

/* ---- Joining -------------------------------------------------------------------------------- */

/* The same update with matrices for factors, in that orientation. */
static wb_op oriented(const summing *self, wb_op pair, bool is_transposed) {
    if (self->is_stacked)
        return pair;
    const wb_tensor *a = as_matrix(self, pair.a), *b = as_matrix(self, pair.b);
    bool flips = pair.transposed != is_transposed;
    pair.a = flips ? transposed(self, b) : a;
    pair.b = flips ? transposed(self, a) : b;
    pair.transposed = is_transposed;
    return pair;
}

/* A convolution's factors have the axes of its kernel. */
static wb_op like_first(const summing *self, wb_op pair) {
    if (self->is_stacked)
        return pair;
    pair = oriented(self, pair, self->first_pair->transposed);
    wb_form a = self->first_pair->a->form, b = self->first_pair->b->form;
    a.shape[0] = b.shape[1] = pair.a->form.shape[0];
    for (int axis = 2; axis < b.ndim; axis++)
        b.shape[axis] = 1;
    pair.a = reshaped(self, pair.a, a);
    pair.b = reshaped(self, pair.b, b);
    return pair;
}

/* As in PEFT's `cat`, weights and scales go into A. `shares` may be NULL. */
static wb_op join_pairs(const summing *self, const float *shares, const wb_tensor **factors) {
    const wb_pair_sum *sum = self->sum;
    const wb_tensor **a = factors, **b = factors + self->pair_count;
    for (size_t i = 0; i < sum->count; i++) {
        const wb_step_link *step = sum->edits[i].first;
        for (; step && step->op->kind == WB_OP_LOW_RANK; step = step->next) {
            wb_op pair = oriented(self, *step->op, self->transposed);
            *a++ = times(self, pair.a, sum->weights[i] * pair.scale);
            *b++ = shares ? with_rows_scaled(self, pair.b, shares + i * self->features) : pair.b;
        }
    }
    return (wb_op){WB_OP_LOW_RANK,
                   self->transposed,
                   sum->result->name,
                   joined(self, factors, -2),
                   joined(self, factors + self->pair_count, -1),
                   .scale = 1};
}

/* Takes a step into account. False if it does not fit with the others. */
static bool admit(summing *self, const wb_step_link *step) {
    const wb_op *op = step->op;
    if (op->kind == WB_OP_RESCALE) {
        self->first_norms = self->first_norms ? self->first_norms : op;
        return !step->next && op->transposed == self->first_norms->transposed;
    }
    if (op->kind != WB_OP_LOW_RANK)
        return false;
    bool is_stacked = wb_op_is_stacked(self->sum->start, op);
    if (self->pair_count++)
        return is_stacked == self->is_stacked;
    self->first_pair = op;
    self->is_stacked = is_stacked;
    return true;
}

static bool admit_all(summing *self) {
    for (size_t i = 0; i < self->sum->count; i++)
        for (const wb_step_link *step = self->sum->edits[i].first; step; step = step->next)
            if (!admit(self, step))
                return false;
    return self->pair_count && self->sum->start->size && !(self->first_norms && self->is_stacked);
}

bool wb_add_pair_sum(const wb_pair_sum *sum, wb_buffer *ops) {
    summing self = {sum, sum->converter, .reading = &sum->converter->reading};
    wb_arena *arena = &self.reading->arena;
    if (!admit_all(&self))
        return false;
    self.transposed = self.first_norms ? self.first_norms->transposed : self.first_pair->transposed;
    const wb_tensor **factors =
        (const wb_tensor **)wb_arena_alloc(arena, 2 * self.pair_count, sizeof *factors);
    wb_op norms = {WB_OP_RESCALE, self.transposed, sum->result->name, .scale = 1};
    float *shares = NULL;
    if (self.first_norms || (sum->with_norms && !self.is_stacked)) {
        self.features = as_matrix(&self, sum->start)->form.shape[self.transposed];
        shares = wb_arena_alloc(arena, sum->count * self.features, sizeof *shares);
        double *scratch = wb_arena_alloc(arena, 3 * self.features, sizeof *scratch);
        norms.a = shares && scratch ? share_scales(&self, shares, scratch) : NULL;
    }
    if (wb_converter_failed(self.converter) || (shares && !norms.a))
        return false;
    wb_op pair = like_first(&self, join_pairs(&self, shares, factors));
    if (self.first_norms)
        norms.a = reshaped(&self, norms.a, self.first_norms->a->form);
    wb_buffer_put(ops, &pair, sizeof pair);
    if (norms.a)
        wb_buffer_put(ops, &norms, sizeof norms);
    return true;
}
