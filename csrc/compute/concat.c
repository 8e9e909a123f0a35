/* Tensors joined along an axis. Each row of the result is one run from each input in turn, where a
 * row is all that shares its indices before that axis. */
#include <stdlib.h>

#include "compute/copying.h"
#include "compute/encode.h"
#include "compute/making.h"
#include "compute/views.h"

enum { BAND_BYTES = 256 << 10 };

typedef struct joined {
    wb_source source;
    uint64_t starts[]; /* of each input's run within a row, and then the row's size */
} joined;

/* ---- Reading -------------------------------------------------------------------------------- */

static const wb_source *input_bytes(const joined *self, size_t index) {
    return self->source.inputs[index]->streams[WB_STREAM_DATA];
}

static uint64_t run_size(const joined *self, size_t index) {
    return self->starts[index + 1] - self->starts[index];
}

static uint64_t row_size(const joined *self) {
    return self->starts[self->source.input_count];
}

/* The input that holds this byte of a row. */
static size_t find_input(const joined *self, uint64_t offset) {
    size_t low = 0, high = self->source.input_count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (self->starts[middle] <= offset)
            low = middle;
        else
            high = middle;
    }
    return low;
}

/* Whole rows take one read of each input, however short its runs are. */
static wb_status read_rows(const joined *self, uint64_t first, size_t count, char *out,
                           wb_error *err) {
    char *scratch = malloc(count * row_size(self));
    wb_status status = scratch ? WB_OK : wb_fail_memory(err);
    for (size_t i = 0; i < self->source.input_count && !status; i++) {
        uint64_t run = run_size(self, i);
        const void *runs;
        status =
            wb_source_view(input_bytes(self, i), first * run, count * run, scratch, &runs, err);
        if (!status)
            wb_copy_strided(out + self->starts[i], row_size(self), runs, run, count, run);
    }
    free(scratch);
    return status;
}

/* Reads the front of a range, and says in `*size` how far it came. */
static wb_status read_some(const joined *self, uint64_t offset, size_t *size, char *out,
                           wb_error *err) {
    uint64_t row = offset / row_size(self), within = offset % row_size(self);
    size_t rows = wb_min(*size, wb_source_step(&self->source, BAND_BYTES)) / row_size(self);
    if (within == 0 && rows > 1) {
        *size = rows * row_size(self);
        return read_rows(self, row, rows, out, err);
    }
    size_t index = find_input(self, within);
    uint64_t run = run_size(self, index), lead = within - self->starts[index];
    *size = wb_min(*size, run - lead);
    return wb_source_read(input_bytes(self, index), row * run + lead, *size, out, err);
}

static wb_status read_joined(const wb_source *source, uint64_t offset, size_t size, void *out,
                             wb_error *err) {
    for (size_t done = 0, length; done < size; done += length) {
        length = size - done;
        WB_TRY(read_some((const joined *)source, offset + done, &length, (char *)out + done, err));
    }
    return WB_OK;
}

/* ---- Making one ----------------------------------------------------------------------------- */

typedef enum part { VALUES, UNROUNDED, UNADAPTED, UNSCALED, FACTORS } part;

typedef struct joining {
    const wb_tensor *const *tensors;
    size_t count;
    int axis;
    wb_form form; /* the result's shape */
} joining;

/* A tensor without its unrounded or unadapted values stands for them itself. */
static const wb_tensor *part_of(const wb_tensor *tensor, part which) {
    if (which == UNSCALED || which == FACTORS)
        return which == UNSCALED ? tensor->unscaled : tensor->factors;
    if (which == UNROUNDED && tensor->unrounded)
        return tensor->unrounded;
    return which == UNADAPTED && tensor->unadapted ? tensor->unadapted : tensor;
}

static bool has_part(const joining *job, part which) {
    for (size_t i = 0; i < job->count; i++)
        if (part_of(job->tensors[i], which) != job->tensors[i])
            return true;
    return false;
}

static bool all_have_factors(const joining *job) {
    for (size_t i = 0; i < job->count; i++)
        if (!job->tensors[i]->factors)
            return false;
    return true;
}

/* The encoding that all share, or else the float type that holds all their values. */
static wb_status find_encoding(const joining *job, part which, const wb_encoding **out,
                               wb_error *err) {
    const wb_encoding *first = part_of(job->tensors[0], which)->form.encoding;
    bool alike = true, doubles = false;
    for (size_t i = 0; i < job->count; i++) {
        const wb_form *form = &part_of(job->tensors[i], which)->form;
        const wb_encoding *own = form->encoding;
        if (own != first && !(wb_encoding_holds_weights(own) && wb_encoding_holds_weights(first)))
            return wb_fail(err, WB_ERR_ARGUMENT,
                           "cannot join %s with %s: only floats may differ in their encodings",
                           first->name, own->name);
        alike &= own == first && (wb_form_is_plain(form) || wb_encoding_is_dense(own));
        doubles |= own->id == WB_F64;
    }
    *out = alike ? first : WB_ENCODING(doubles ? WB_F64 : WB_F32);
    return WB_OK;
}

static wb_status add_inputs(joined *self, const joining *job, part which,
                            const wb_encoding *encoding, wb_error *err) {
    uint64_t rows = 1;
    for (int axis = 0; axis < job->axis; axis++)
        rows *= wb_max(job->form.shape[axis], 1);
    for (size_t i = 0; i < job->count; i++) {
        WB_TRY(wb_tensor_recode(part_of(job->tensors[i], which), encoding, &self->source.inputs[i],
                                err));
        const wb_source *input = input_bytes(self, i);
        self->starts[i + 1] = self->starts[i] + input->size / rows;
        if (rows > 1)
            wb_source_inherit_grain(&self->source, input);
        else if (!input->data)
            wb_source_raise_grain(&self->source, wb_source_grain(input));
    }
    return WB_OK;
}

static wb_status join(const joining *job, part which, wb_tensor **out, wb_error *err) {
    static const wb_source_ops ops = {.read = read_joined};
    wb_form form = job->form;
    uint64_t size;
    WB_TRY(find_encoding(job, which, &form.encoding, err));
    if (!wb_form_bytes(&form, &size))
        return wb_fail(err, WB_ERR_ARGUMENT, "the shape %s is impossibly large",
                       wb_form_shape_text(&form).text);
    joined *self = wb_source_new_with_inputs(sizeof *self + (job->count + 1) * sizeof *self->starts,
                                             &ops, size, job->count);
    if (!self)
        return wb_fail_memory(err);
    self->source.unit = form.encoding->block_bytes;
    wb_status status = add_inputs(self, job, which, form.encoding, err);
    if (status) {
        wb_source_release(&self->source);
        return status;
    }
    return wb_tensor_of_source(job->tensors[0]->name, &form, &self->source, out, err);
}

static wb_status find_shape(joining *job, wb_error *err) {
    const wb_form *first = &job->tensors[0]->form;
    WB_TRY(wb_view_find_axis(first, &job->axis, err));
    job->form = wb_form_as(first, NULL);
    uint64_t *length = &job->form.shape[job->axis];
    for (size_t i = 1; i < job->count; i++) {
        const wb_form *next = &job->tensors[i]->form;
        wb_form expected = *first;
        expected.shape[job->axis] = next->shape[job->axis];
        if (!wb_form_same_shape(next, &expected)) {
            wb_error_set(err, WB_ERR_ARGUMENT,
                         "cannot join %s to %s along axis %d: the other axes must agree",
                         wb_form_shape_text(next).text, wb_form_shape_text(first).text, job->axis);
            return wb_tensor_blame(job->tensors[i], err);
        }
        if (!wb_add(*length, next->shape[job->axis], length))
            return wb_fail(err, WB_ERR_ARGUMENT, "the joined axis would be impossibly long");
    }
    return WB_OK;
}

wb_status wb_tensor_concat(const wb_tensor *const *tensors, size_t count, int axis, wb_tensor **out,
                           wb_error *err) {
    joining job = {.tensors = tensors, .count = count, .axis = axis};
    wb_tensor *result;
    if (count == 0)
        return wb_fail(err, WB_ERR_ARGUMENT, "there are no tensors to join");
    WB_TRY(find_shape(&job, err));
    WB_TRY(join(&job, VALUES, &result, err));
    if ((has_part(&job, UNROUNDED) && join(&job, UNROUNDED, &result->unrounded, err)) ||
        (has_part(&job, UNADAPTED) && join(&job, UNADAPTED, &result->unadapted, err)) ||
        (all_have_factors(&job) && (join(&job, UNSCALED, &result->unscaled, err) ||
                                    join(&job, FACTORS, &result->factors, err)))) {
        wb_tensor_release(result);
        return err->status;
    }
    *out = result;
    return WB_OK;
}
