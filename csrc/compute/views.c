/* The views that leave a tensor's rows whole, and what all views share. */
#include <inttypes.h>

#include "compute/encode.h"
#include "compute/making.h"

wb_status wb_view_apply(const wb_tensor *tensor, wb_view_maker *make, const void *how,
                        wb_tensor **out, wb_error *err) {
    wb_tensor *result;
    if (make(tensor, how, &result, err))
        return wb_tensor_blame(tensor, err);
    if ((tensor->unrounded && make(tensor->unrounded, how, &result->unrounded, err)) ||
        (tensor->unadapted && make(tensor->unadapted, how, &result->unadapted, err)) ||
        (tensor->unscaled && make(tensor->unscaled, how, &result->unscaled, err)) ||
        (tensor->factors && make(tensor->factors, how, &result->factors, err))) {
        wb_tensor_release(result);
        return wb_tensor_blame(tensor, err);
    }
    *out = result;
    return WB_OK;
}

wb_status wb_view_input(const wb_tensor *tensor, bool keep_blocks, wb_tensor **out, wb_error *err) {
    const wb_encoding *own = tensor->form.encoding;
    bool dense = wb_encoding_is_dense(own);
    if (!wb_form_is_plain(&tensor->form) || !(dense || keep_blocks))
        return wb_tensor_recode(tensor, dense ? own : WB_ENCODING(WB_F32), out, err);
    *out = wb_tensor_retain(tensor);
    return WB_OK;
}

wb_status wb_view_find_axis(const wb_form *form, int *axis, wb_error *err) {
    if (*axis < -form->ndim || *axis >= form->ndim)
        return wb_fail(err, WB_ERR_ARGUMENT, "the shape %s has no axis %d",
                       wb_form_shape_text(form).text, *axis);
    if (*axis < 0)
        *axis += form->ndim;
    return WB_OK;
}

/* ---- Reshaping ------------------------------------------------------------------------------ */

static wb_status make_reshaped(const wb_tensor *tensor, const void *shape, wb_tensor **out,
                               wb_error *err) {
    wb_form form = wb_form_as(shape, tensor->form.encoding);
    wb_tensor *input;
    WB_TRY(wb_view_input(tensor, wb_form_is_plain(&form), &input, err));
    form.encoding = input->form.encoding;
    wb_status status = wb_tensor_relabel(input, tensor->name, &form, out, err);
    wb_tensor_release(input);
    return status;
}

wb_status wb_tensor_reshape(const wb_tensor *tensor, int ndim, const uint64_t *shape,
                            wb_tensor **out, wb_error *err) {
    wb_form form = {0};
    uint64_t size;
    WB_TRY(wb_form_set_shape(&form, ndim, shape, err));
    if (wb_form_elements(&form, &size) && size == tensor->size)
        return wb_view_apply(tensor, make_reshaped, &form, out, err);
    wb_error_set(err, WB_ERR_ARGUMENT, "cannot reshape %s to %s",
                 wb_form_shape_text(&tensor->form).text, wb_form_shape_text(&form).text);
    return wb_tensor_blame(tensor, err);
}

/* ---- Taking rows ---------------------------------------------------------------------------- */

typedef struct row_list {
    const uint64_t *rows;
    uint64_t count;
} row_list;

/* It reads its parent, which has the bytes of its input. */
typedef struct gathered {
    wb_source source;
    uint64_t row_bytes, rows[];
} gathered;

static wb_status read_gathered(const wb_source *source, uint64_t offset, size_t size, void *out,
                               wb_error *err) {
    const gathered *self = (const gathered *)source;
    for (size_t done = 0, length; done < size; done += length) {
        const uint64_t *row = &self->rows[(offset + done) / self->row_bytes];
        uint64_t lead = (offset + done) % self->row_bytes, start = *row * self->row_bytes + lead;
        /* Rows that follow one another in the input are read together. */
        length = self->row_bytes - lead;
        for (; length < size - done && row[1] == row[0] + 1; row++)
            length += self->row_bytes;
        length = wb_min(length, size - done);
        WB_TRY(wb_source_read(source->parent, start, length, (char *)out + done, err));
    }
    return WB_OK;
}

static wb_source *gathered_new(const wb_tensor *input, const row_list *list, uint64_t size) {
    static const wb_source_ops ops = {.read = read_gathered};
    uint64_t list_bytes = list->count * sizeof *list->rows;
    gathered *self = wb_source_new(sizeof *self + list_bytes, &ops, size);
    if (!self)
        return NULL;
    if (list->count) {
        self->row_bytes = size / list->count;
        memcpy(self->rows, list->rows, list_bytes);
    }
    self->source.unit = input->form.encoding->block_bytes;
    self->source.inputs[0] = wb_tensor_retain(input);
    self->source.parent = wb_source_for_runs(input->streams[WB_STREAM_DATA], self->row_bytes);
    if (!self->source.parent) {
        wb_source_release(&self->source);
        return NULL;
    }
    wb_source_raise_grain(&self->source, wb_source_grain(self->source.parent));
    return &self->source;
}

static wb_status make_gathered(const wb_tensor *tensor, const void *how, wb_tensor **out,
                               wb_error *err) {
    const row_list *list = how;
    wb_tensor *input;
    WB_TRY(wb_view_input(tensor, tensor->form.ndim > 1, &input, err));
    wb_form form = wb_form_as(&tensor->form, input->form.encoding);
    uint64_t size;
    form.shape[0] = list->count;
    wb_source *data = wb_form_bytes(&form, &size) ? gathered_new(input, list, size) : NULL;
    wb_tensor_release(input);
    return wb_tensor_of_source(tensor->name, &form, data, out, err);
}

static wb_status check_rows(const wb_form *form, row_list list, wb_error *err) {
    if (form->ndim == 0)
        return wb_fail(err, WB_ERR_ARGUMENT, "a scalar has no rows to take");
    for (uint64_t i = 0; i < list.count; i++)
        if (list.rows[i] >= form->shape[0])
            return wb_fail(err, WB_ERR_ARGUMENT, "row %" PRIu64 " is out of range for the shape %s",
                           list.rows[i], wb_form_shape_text(form).text);
    return WB_OK;
}

wb_status wb_tensor_take_rows(const wb_tensor *tensor, const uint64_t *rows, uint64_t count,
                              wb_tensor **out, wb_error *err) {
    row_list list = {rows, count};
    if (check_rows(&tensor->form, list, err))
        return wb_tensor_blame(tensor, err);
    return wb_view_apply(tensor, make_gathered, &list, out, err);
}
