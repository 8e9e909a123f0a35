#include "model/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/text.h"
#include "model/packed.h"
#include "model/remote.h"

/* So that a count of elements, times eight bytes, still fits a signed 64-bit size. */
#define MAX_ELEMENTS ((uint64_t)1 << 59)

/* Reading, preparing and freeing a lazy tensor all recurse through its inputs. */
enum { MAX_DEPTH = 1024 };

wb_form wb_form_as(const wb_form *form, const wb_encoding *encoding) {
    wb_form result = {.encoding = encoding, .ndim = form->ndim};
    memcpy(result.shape, form->shape, sizeof result.shape);
    return result;
}

bool wb_form_elements(const wb_form *form, uint64_t *out) {
    /* An empty axis does not excuse the others: callers multiply any subset of them. */
    uint64_t product = 1;
    bool empty = false;
    for (int axis = 0; axis < form->ndim; axis++) {
        empty |= form->shape[axis] == 0;
        if (!wb_mul(product, wb_max(form->shape[axis], 1), &product) || product > MAX_ELEMENTS)
            return false;
    }
    *out = empty ? 0 : product;
    return true;
}

bool wb_form_bytes(const wb_form *form, uint64_t *out) {
    const wb_encoding *encoding = form->encoding;
    uint64_t elements;
    return encoding->block_elements && wb_form_elements(form, &elements) &&
           wb_mul(wb_div_up(elements, encoding->block_elements), encoding->block_bytes, out);
}

bool wb_form_same_shape(const wb_form *a, const wb_form *b) {
    return a->ndim == b->ndim && !memcmp(a->shape, b->shape, (size_t)a->ndim * sizeof *a->shape);
}

bool wb_form_equal(const wb_form *a, const wb_form *b) {
    return a->encoding == b->encoding && wb_form_same_shape(a, b) && a->layout == b->layout &&
           a->foreign_code == b->foreign_code &&
           (a->encoding->kind != WB_KIND_PACKED || wb_form_group_size(a) == wb_form_group_size(b));
}

uint64_t wb_form_row_length(const wb_form *form) {
    return form->ndim ? form->shape[form->ndim - 1] : 1;
}

bool wb_form_is_plain(const wb_form *form) {
    uint32_t block = form->encoding->block_elements;
    return form->layout == WB_ROW_MAJOR && block && wb_form_row_length(form) % block == 0;
}

wb_shape_text wb_form_shape_text(const wb_form *form) {
    wb_shape_text shown = {"["};
    size_t used = 1;
    for (int axis = 0; axis < form->ndim; axis++)
        used += (size_t)snprintf(shown.text + used, sizeof shown.text - used, "%s%" PRIu64,
                                 axis ? ", " : "", form->shape[axis]);
    shown.text[used] = ']';
    return shown;
}

static wb_status check_sizes(wb_tensor *tensor, wb_error *err) {
    const wb_form *form = &tensor->form;
    uint64_t needed, stored = tensor->streams[WB_STREAM_DATA]->size;
    if (!wb_form_elements(form, &tensor->size))
        return wb_fail(err, WB_ERR_FORMAT, "the shape %s is impossibly large",
                       wb_form_shape_text(form).text);
    if (wb_form_is_packed(form))
        return wb_packed_check(tensor, err);
    if (wb_form_bytes(form, &needed) && needed != stored)
        return wb_fail(err, WB_ERR_FORMAT, "%s of shape %s takes %" PRIu64 " bytes, not %" PRIu64,
                       form->encoding->name, wb_form_shape_text(form).text, needed, stored);
    return WB_OK;
}

static unsigned depth_of(const wb_source *source) {
    unsigned depth = 0;
    for (; source; source = source->parent)
        for (size_t i = 0; i < source->input_count; i++)
            if (source->inputs[i] && source->inputs[i]->depth >= depth)
                depth = source->inputs[i]->depth + 1;
    return depth;
}

wb_status wb_tensor_new(wb_str name, const wb_form *form, wb_source *const streams[WB_STREAM_COUNT],
                        wb_tensor **out, wb_error *err) {
    wb_tensor *tensor = streams[WB_STREAM_DATA] ? calloc(1, sizeof *tensor + name.size + 1) : NULL;
    if (!tensor) {
        for (int stream = 0; stream < WB_STREAM_COUNT; stream++)
            wb_source_release(streams[stream]);
        return wb_fail_memory(err);
    }
    char *name_copy = (char *)(tensor + 1);
    if (name.size)
        memcpy(name_copy, name.data, name.size);
    atomic_init(&tensor->references, 1);
    tensor->name = (wb_str){name_copy, name.size};
    tensor->form = *form;
    memcpy(tensor->streams, streams, sizeof tensor->streams);
    tensor->depth = depth_of(streams[WB_STREAM_DATA]);
    wb_status status = check_sizes(tensor, err);
    if (tensor->depth > MAX_DEPTH)
        status = wb_fail(err, WB_ERR_ARGUMENT,
                         "it is made by more than %d lazy steps: load or save it part of the way",
                         MAX_DEPTH);
    if (status) {
        wb_error_name_tensor(err, name);
        wb_tensor_release(tensor);
        return status;
    }
    *out = tensor;
    return WB_OK;
}

wb_status wb_tensor_of_source(wb_str name, const wb_form *form, wb_source *data, wb_tensor **out,
                              wb_error *err) {
    return wb_tensor_new(name, form, (wb_source *[WB_STREAM_COUNT]){data}, out, err);
}

wb_status wb_tensor_relabel(const wb_tensor *tensor, wb_str name, const wb_form *form,
                            wb_tensor **out, wb_error *err) {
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

static wb_status rename_companion(const wb_tensor *companion, wb_str name, wb_tensor **out,
                                  wb_error *err) {
    return companion ? wb_tensor_relabel(companion, name, &companion->form, out, err) : WB_OK;
}

wb_status wb_tensor_rename(const wb_tensor *tensor, wb_str name, wb_tensor **out, wb_error *err) {
    wb_tensor *result;
    WB_TRY(wb_tensor_relabel(tensor, name, &tensor->form, &result, err));
    if (rename_companion(tensor->unrounded, name, &result->unrounded, err) ||
        rename_companion(tensor->unadapted, name, &result->unadapted, err) ||
        rename_companion(tensor->unscaled, name, &result->unscaled, err) ||
        rename_companion(tensor->factors, name, &result->factors, err)) {
        wb_tensor_release(result);
        return err->status;
    }
    *out = result;
    return WB_OK;
}

wb_status wb_form_set_shape(wb_form *form, int ndim, const uint64_t *shape, wb_error *err) {
    if (ndim < 0 || ndim > WB_MAX_RANK)
        return wb_fail(err, WB_ERR_UNSUPPORTED, "a tensor has at most %d axes, not %d: reshape it",
                       WB_MAX_RANK, ndim);
    form->ndim = ndim;
    for (int axis = 0; axis < WB_MAX_RANK; axis++)
        form->shape[axis] = axis < ndim ? shape[axis] : 0;
    return WB_OK;
}

wb_status wb_form_require_whole_blocks(const wb_form *form, wb_error *err) {
    if (form->encoding->kind != WB_KIND_BLOCK || wb_form_is_plain(form))
        return WB_OK;
    return wb_fail(err, WB_ERR_ARGUMENT,
                   "%s needs rows that are a multiple of %" PRIu32 " long, and the shape is %s",
                   form->encoding->name, form->encoding->block_elements,
                   wb_form_shape_text(form).text);
}

wb_status wb_tensor_wrap(wb_memory memory, const wb_encoding *encoding, int ndim,
                         const uint64_t *shape, wb_tensor **out, wb_error *err) {
    wb_form form = {.encoding = encoding};
    wb_source *data = wb_source_of_memory(memory);
    if (wb_form_set_shape(&form, ndim, shape, err) || wb_form_require_whole_blocks(&form, err)) {
        wb_source_release(data);
        return err->status;
    }
    wb_status status = wb_tensor_of_source(wb_cstr(""), &form, data, out, err);
    if (status == WB_ERR_FORMAT) /* no file is at fault here */
        status = err->status = WB_ERR_ARGUMENT;
    return status;
}

wb_tensor *wb_tensor_retain(const wb_tensor *tensor) {
    wb_tensor *shared = (wb_tensor *)tensor;
    if (shared)
        atomic_fetch_add_explicit(&shared->references, 1, memory_order_relaxed);
    return shared;
}

void wb_tensor_release(wb_tensor *tensor) {
    if (!tensor || atomic_fetch_sub(&tensor->references, 1) != 1)
        return;
    for (int stream = 0; stream < WB_STREAM_COUNT; stream++)
        wb_source_release(tensor->streams[stream]);
    wb_tensor_release(tensor->unrounded);
    wb_tensor_release(tensor->unadapted);
    wb_tensor_release(tensor->unscaled);
    wb_tensor_release(tensor->factors);
    free(atomic_load(&tensor->packed_index));
    free(tensor);
}

uint64_t wb_tensor_stream_size(const wb_tensor *tensor, wb_stream stream) {
    return (unsigned)stream < WB_STREAM_COUNT && tensor->streams[stream]
               ? tensor->streams[stream]->size
               : 0;
}

uint64_t wb_tensor_nbytes(const wb_tensor *tensor) {
    uint64_t total = 0;
    for (int stream = 0; stream < WB_STREAM_COUNT; stream++)
        total += wb_tensor_stream_size(tensor, (wb_stream)stream);
    return total;
}

const char *wb_layout_name(wb_layout layout) {
    static const char *const names[WB_LAYOUT_COUNT] = {
        "row_major",    "col_major",        "tile_16x16", "tile_16x8",
        "tile_32x16",   "block_sparse_2_4", "tile_32x32", "tile_64x64",
        "tile_128x128", "backend_layout",   "padded_rows"};
    return names[layout];
}

wb_tensor_info wb_tensor_describe(const wb_tensor *tensor) {
    const wb_form *form = &tensor->form;
    return (wb_tensor_info){
        .name = tensor->name,
        .encoding = form->encoding,
        .layout = wb_layout_name(form->layout),
        .ndim = form->ndim,
        .shape = form->shape,
        .size = tensor->size,
        .nbytes = wb_tensor_nbytes(tensor),
        .dense = wb_encoding_is_dense(form->encoding) && form->layout == WB_ROW_MAJOR,
    };
}

static bool same_source(const wb_source *a, const wb_source *b) {
    if (!a || !b || a == b)
        return a == b;
    if (wb_source_is_remote(a))
        return a->file == b->file && a->file_offset == b->file_offset && a->size == b->size;
    return a->data && a->data == b->data && a->size == b->size;
}

bool wb_tensor_same_storage(const wb_tensor *a, const wb_tensor *b) {
    for (int stream = 0; stream < WB_STREAM_COUNT; stream++)
        if (!same_source(a->streams[stream], b->streams[stream]))
            return false;
    return wb_form_equal(&a->form, &b->form);
}

static const wb_file *file_behind(const wb_source *source) {
    while (source && !source->file)
        source = source->inputs[0] ? source->inputs[0]->streams[WB_STREAM_DATA] : source->parent;
    return source ? source->file : NULL;
}

wb_status wb_tensor_status_for_values(const wb_tensor *tensor) {
    return file_behind(tensor->streams[WB_STREAM_DATA]) ? WB_ERR_DATA : WB_ERR_ARGUMENT;
}

wb_status wb_tensor_blame(const wb_tensor *tensor, wb_error *err) {
    const wb_file *file = file_behind(tensor->streams[WB_STREAM_DATA]);
    if (err->status == WB_ERR_CANCELLED || (err->internal & WB_NAMES_FILE))
        return err->status;
    if (err->status == WB_ERR_DATA)
        err->status = wb_tensor_status_for_values(tensor);
    wb_error_name_tensor(err, tensor->name);
    if (file)
        wb_error_name_file(err, file->path);
    return err->status;
}
