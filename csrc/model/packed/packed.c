/* Picks the code for a tensor's form, and holds what the forms share. */
#include <inttypes.h>
#include <stdlib.h>

#include "codec/decode.h"
#include "model/packed/forms.h"

wb_status wb_packed_expect(const wb_tensor *tensor, uint64_t size, wb_error *err) {
    if (wb_packed_data_size(tensor) == size)
        return WB_OK;
    return wb_fail(err, WB_ERR_FORMAT,
                   "%s of shape %s takes %" PRIu64 " bytes, but it has %" PRIu64,
                   tensor->form.encoding->name, wb_form_shape_text(&tensor->form).text, size,
                   wb_packed_data_size(tensor));
}

wb_status wb_packed_view(const wb_tensor *tensor, wb_stream stream, uint64_t offset, size_t size,
                         void *scratch, const uint8_t **out, wb_error *err) {
    const wb_source *source = tensor->streams[stream];
    if (!wb_fits(offset, size, source->size))
        return wb_fail(err, WB_ERR_FORMAT, "its %s data points past its own end: it is damaged",
                       tensor->form.encoding->name);
    const void *view = scratch;
    if (size)
        WB_TRY(wb_source_view(source, offset, size, scratch, &view, err));
    *out = view;
    return WB_OK;
}

static wb_status check_null(const wb_tensor *tensor, wb_error *err) {
    return wb_packed_expect(tensor, 0, err);
}

static wb_status null_piece(const wb_tensor *tensor, uint64_t first,
                            size_t *count, /* NOLINT(readability-non-const-parameter) */
                            float *out, wb_error *err) {
    (void)tensor, (void)first, (void)err;
    memset(out, 0, *count * sizeof *out);
    return WB_OK;
}

/* NULL where no layout has been published. */
static const wb_packed_form *find_form(const wb_form *form) {
    static const wb_packed_form null_ref = {check_null, NULL, null_piece};
    if (form->encoding->id == WB_NULL_REF)
        return &null_ref;
    if (form->layout == WB_PADDED_ROWS)
        return form->encoding->block_elements ? &wb_packed_padded : NULL;
    if (form->layout != WB_ROW_MAJOR)
        return wb_packed_is_reordered(form) ? &wb_packed_reordered : NULL;
    switch (form->encoding->id) {
    case WB_TERNARY:
        return &wb_packed_ternary;
    case WB_BITMASK:
    case WB_SPARSE_F16:
        return &wb_packed_bitmask;
    case WB_SPARSE_2_4:
        return &wb_packed_2_4;
    case WB_BSR:
        return &wb_packed_bsr;
    default:
        return form->encoding->kind == WB_KIND_PACKED ? &wb_packed_scaled : NULL;
    }
}

wb_status wb_packed_check(const wb_tensor *tensor, wb_error *err) {
    const wb_packed_form *form = find_form(&tensor->form);
    return form ? form->check(tensor, err) : WB_OK;
}

/* A null_ref or an empty bsr can claim any shape at no cost. The limit is several times the largest
 * tensor of any published model. */
static bool is_endless(const wb_tensor *tensor) {
    return tensor->size > (uint64_t)1 << 34 && wb_tensor_nbytes(tensor) < tensor->size >> 10;
}

wb_status wb_packed_require_values(const wb_tensor *tensor, wb_error *err) {
    const wb_encoding *encoding = tensor->form.encoding;
    const wb_packed_form *form = find_form(&tensor->form);
    if (!form || (encoding->kind != WB_KIND_PACKED && !wb_can_decode(encoding)))
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "%s of shape %s in the layout %s has no published order of values, so it "
                       "cannot be decoded; its bytes can still be read, and copied from HK to HK",
                       encoding->name, wb_form_shape_text(&tensor->form).text,
                       wb_tensor_describe(tensor).layout);
    if (is_endless(tensor))
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "%s of shape %s claims more than 2^34 values for %" PRIu64
                       " stored bytes, so it is not decoded: the file is probably damaged",
                       encoding->name, wb_form_shape_text(&tensor->form).text,
                       wb_tensor_nbytes(tensor));
    if (form == &wb_packed_scaled && tensor->size && !tensor->streams[WB_STREAM_SCALES]->size)
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "it was stored as %s without its scales, so its values are lost; quantize "
                       "the original again",
                       encoding->name);
    return WB_OK;
}

wb_status wb_packed_prepare(const wb_tensor *tensor, const wb_run *run, wb_error *err) {
    const wb_packed_form *form = find_form(&tensor->form);
    void *_Atomic *slot = &((wb_tensor *)tensor)->packed_index;
    if (!form || !form->index || atomic_load(slot))
        return WB_OK;
    void *index = NULL, *none = NULL;
    wb_status status = form->index(tensor, run, &index, err);
    if (status != WB_OK || !atomic_compare_exchange_strong(slot, &none, index))
        free(index);
    return status;
}

wb_status wb_packed_values(const wb_tensor *tensor, uint64_t first, size_t count, float *out,
                           wb_error *err) {
    const wb_packed_form *form = find_form(&tensor->form);
    for (size_t done = 0, piece; done < count; done += piece) {
        piece = count - done;
        WB_TRY(form->piece(tensor, first + done, &piece, out + done, err));
    }
    return WB_OK;
}

/* ---- Lazy twins ----------------------------------------------------------------------------- */

void *wb_packed_source(size_t struct_size, const wb_source_ops *ops, const wb_tensor *input,
                       uint64_t size, size_t unit) {
    wb_source *source = wb_source_new(struct_size, ops, size);
    if (source) {
        source->unit = unit;
        source->inputs[0] = wb_tensor_retain(input);
    }
    return source;
}

static wb_status read_decoded(const wb_source *source, uint64_t offset, size_t size, void *out,
                              wb_error *err) {
    return wb_tensor_values(source->inputs[0], offset / 4, size / 4, out, err);
}

static wb_status read_gathered(const wb_source *source, uint64_t offset, size_t size, void *out,
                               wb_error *err) {
    return wb_packed_gather(source->inputs[0], offset / source->unit, size / source->unit, out,
                            err);
}

wb_status wb_packed_expand(const wb_tensor *tensor, wb_tensor **out, wb_error *err) {
    static const wb_source_ops decoded = {.read = read_decoded};
    static const wb_source_ops gathered = {.read = read_gathered};
    bool dense = wb_packed_is_reordered(&tensor->form);
    if (!dense)
        WB_TRY(wb_tensor_require_values(tensor, err));
    wb_form form = wb_form_as(&tensor->form, dense ? tensor->form.encoding : WB_ENCODING(WB_F32));
    size_t width = form.encoding->block_bytes;
    wb_source *data = wb_packed_source(sizeof *data, dense ? &gathered : &decoded, tensor,
                                       tensor->size * width, width);
    return wb_tensor_of_source(tensor->name, &form, data, out, err);
}
