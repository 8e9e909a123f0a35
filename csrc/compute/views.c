/* Lazy rearrangements of a tensor. Each is applied to the tensor's companions too, so that a
 * merge that is renamed or permuted on its way out still rounds once. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "model/packed.h"

typedef struct view {
    wb_status (*make)(const wb_tensor *tensor, const struct view *how, wb_tensor **out,
                      wb_error *err);
    wb_str name;
    wb_form shape;
    const uint64_t *rows;
    uint64_t row_count;
} view;

static wb_status apply(const wb_tensor *tensor, const view *how, wb_tensor **out, wb_error *err) {
    wb_tensor *result;
    if (how->make(tensor, how, &result, err))
        return wb_tensor_blame(tensor, err);
    if ((tensor->unrounded && how->make(tensor->unrounded, how, &result->unrounded, err)) ||
        (tensor->unadapted && how->make(tensor->unadapted, how, &result->unadapted, err))) {
        wb_tensor_release(result);
        return wb_tensor_blame(tensor, err);
    }
    *out = result;
    return WB_OK;
}

/* The same bytes, and so the same checksum, under another name or shape. */
static wb_status relabel(const wb_tensor *tensor, wb_str name, const wb_form *form, wb_tensor **out,
                         wb_error *err) {
    wb_source *streams[WB_STREAM_COUNT];
    for (int stream = 0; stream < WB_STREAM_COUNT; stream++)
        streams[stream] = wb_source_retain(tensor->streams[stream]);
    WB_TRY(wb_tensor_new(name, form, streams, out, err));
    (*out)->has_crc = tensor->has_crc;
    (*out)->always_check = tensor->always_check;
    (*out)->crc = tensor->crc;
    (*out)->has_source_offset = tensor->has_source_offset;
    (*out)->source_offset = tensor->source_offset;
    atomic_store(&(*out)->crc_verified, atomic_load(&tensor->crc_verified));
    return WB_OK;
}

static wb_status make_renamed(const wb_tensor *tensor, const view *how, wb_tensor **out,
                              wb_error *err) {
    return relabel(tensor, how->name, &tensor->form, out, err);
}

wb_status wb_tensor_rename(const wb_tensor *tensor, wb_str name, wb_tensor **out, wb_error *err) {
    return apply(tensor, &(view){.make = make_renamed, .name = name}, out, err);
}

/* The tensor itself if `suits`, and otherwise its values in a dense row-major form. */
static wb_status as_is_or_dense(const wb_tensor *tensor, bool suits, wb_tensor **out,
                                wb_error *err) {
    if (suits) {
        *out = wb_tensor_retain(tensor);
        return WB_OK;
    }
    const wb_encoding *own = tensor->form.encoding;
    return wb_tensor_encode(tensor, wb_encoding_is_dense(own) ? own : WB_ENCODING(WB_F32), NULL,
                            out, err);
}

static wb_status make_reshaped(const wb_tensor *tensor, const view *how, wb_tensor **out,
                               wb_error *err) {
    wb_form form = wb_form_as(&how->shape, tensor->form.encoding);
    wb_tensor *input;
    WB_TRY(as_is_or_dense(tensor, wb_form_is_plain(&tensor->form) && wb_form_is_plain(&form),
                          &input, err));
    form.encoding = input->form.encoding;
    wb_status status = relabel(input, tensor->name, &form, out, err);
    wb_tensor_release(input);
    return status;
}

wb_status wb_tensor_reshape(const wb_tensor *tensor, int ndim, const uint64_t *shape,
                            wb_tensor **out, wb_error *err) {
    view how = {.make = make_reshaped};
    uint64_t size;
    WB_TRY(wb_form_set_shape(&how.shape, ndim, shape, err));
    if (wb_form_elements(&how.shape, &size) && size == tensor->size)
        return apply(tensor, &how, out, err);
    wb_error_set(err, WB_ERR_ARGUMENT, "cannot reshape %s to %s",
                 wb_form_shape_text(&tensor->form).text, wb_form_shape_text(&how.shape).text);
    return wb_tensor_blame(tensor, err);
}

typedef struct gathered {
    wb_source source;
    uint64_t row_bytes, rows[];
} gathered;

static wb_status read_gathered(const wb_source *source, uint64_t offset, size_t size, void *out,
                               wb_error *err) {
    const gathered *taken = (const gathered *)source;
    const wb_source *input = source->inputs[0]->streams[WB_STREAM_DATA];
    for (size_t done = 0; done < size;) {
        uint64_t row = (offset + done) / taken->row_bytes,
                 lead = (offset + done) % taken->row_bytes;
        size_t run = wb_min(size - done, taken->row_bytes - lead);
        WB_TRY(wb_source_read(input, taken->rows[row] * taken->row_bytes + lead, run,
                              (char *)out + done, err));
        done += run;
    }
    return WB_OK;
}

static wb_status make_gathered(const wb_tensor *tensor, const view *how, wb_tensor **out,
                               wb_error *err) {
    static const wb_source_ops ops = {.read = read_gathered};
    const wb_form *own = &tensor->form;
    wb_tensor *input;
    WB_TRY(as_is_or_dense(
        tensor, wb_form_is_plain(own) && (own->ndim > 1 || own->encoding->block_elements == 1),
        &input, err));
    wb_form form = wb_form_as(own, input->form.encoding);
    uint64_t size, list_bytes = how->row_count * sizeof *how->rows;
    form.shape[0] = how->row_count;
    gathered *taken =
        wb_form_bytes(&form, &size) ? wb_source_new(sizeof *taken + list_bytes, &ops, size) : NULL;
    if (!taken) {
        wb_tensor_release(input);
        return wb_fail_memory(err);
    }
    taken->source.inputs[0] = input;
    taken->source.unit = form.encoding->block_bytes;
    if (how->row_count) {
        taken->row_bytes = size / how->row_count;
        memcpy(taken->rows, how->rows, list_bytes);
    }
    return wb_tensor_of_source(tensor->name, &form, &taken->source, out, err);
}

wb_status wb_tensor_take_rows(const wb_tensor *tensor, const uint64_t *rows, uint64_t count,
                              wb_tensor **out, wb_error *err) {
    bool valid = tensor->form.ndim > 0;
    for (uint64_t i = 0; i < count && valid; i++)
        valid = rows[i] < tensor->form.shape[0];
    if (valid)
        return apply(tensor, &(view){.make = make_gathered, .rows = rows, .row_count = count}, out,
                     err);
    wb_error_set(err, WB_ERR_ARGUMENT, "a row is out of range for the shape %s",
                 wb_form_shape_text(&tensor->form).text);
    return wb_tensor_blame(tensor, err);
}

static inline void scatter(char *to, size_t to_stride, const char *from, size_t count,
                           size_t width) {
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * to_stride, from + i * width, width);
}

/* Output rows are input columns, so each input row gives one short run to spread over them. */
static wb_status read_transposed(const wb_source *source, uint64_t offset, size_t size, void *out,
                                 wb_error *err) {
    const wb_tensor *input = source->inputs[0];
    size_t width = input->form.encoding->block_bytes, stride = source->unit, count = size / stride;
    void *scratch = malloc(count * width);
    wb_status status = scratch ? WB_OK : wb_fail_memory(err);
    for (uint64_t row = 0; row < input->form.shape[0] && !status; row++) {
        const void *run;
        char *column = (char *)out + row * width;
        status = wb_source_view(input->streams[WB_STREAM_DATA],
                                (row * input->form.shape[1] + offset / stride) * width,
                                count * width, scratch, &run, err);
        if (status)
            break;
        /* Constant widths turn the copies into plain moves. */
        if (width == 4)
            scatter(column, stride, run, count, 4);
        else if (width == 2)
            scatter(column, stride, run, count, 2);
        else
            scatter(column, stride, run, count, width);
    }
    free(scratch);
    return status;
}

static wb_status make_transposed(const wb_tensor *tensor, const view *how, wb_tensor **out,
                                 wb_error *err) {
    static const wb_source_ops ops = {.read = read_transposed};
    (void)how;
    wb_tensor *input;
    WB_TRY(as_is_or_dense(tensor, wb_tensor_describe(tensor).dense, &input, err));
    wb_form form = {.encoding = input->form.encoding,
                    .ndim = 2,
                    .shape = {tensor->form.shape[1], tensor->form.shape[0]}};
    wb_source *flipped = wb_source_new(sizeof *flipped, &ops, input->streams[WB_STREAM_DATA]->size);
    if (!flipped) {
        wb_tensor_release(input);
        return wb_fail_memory(err);
    }
    flipped->inputs[0] = input;
    flipped->unit = wb_max(form.shape[1], 1) * form.encoding->block_bytes;
    return wb_tensor_of_source(tensor->name, &form, flipped, out, err);
}

wb_status wb_tensor_transpose(const wb_tensor *tensor, wb_tensor **out, wb_error *err) {
    if (tensor->form.ndim == 2)
        return apply(tensor, &(view){.make = make_transposed}, out, err);
    wb_error_set(err, WB_ERR_ARGUMENT, "only a matrix can be transposed, and the shape is %s",
                 wb_form_shape_text(&tensor->form).text);
    return wb_tensor_blame(tensor, err);
}
