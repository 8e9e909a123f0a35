#include "compute/packing/packing.h"

#include "compute/encode.h"
#include "os/parallel.h"

typedef struct scan {
    const wb_tensor *tensor;
    wb_visit *visit;
    void *context;
} scan;

static wb_status scan_span(void *context, uint64_t index, void *scratch, wb_error *err) {
    const scan *job = context;
    uint64_t first = index * WB_SPAN;
    size_t count = wb_min(WB_SPAN, job->tensor->size - first);
    float *values = scratch;
    WB_TRY(wb_tensor_values(job->tensor, first, count, values, err));
    for (size_t at = 0; at < count; at += WB_PIECE)
        WB_TRY(
            job->visit(job->context, first + at, values + at, wb_min(WB_PIECE, count - at), err));
    return WB_OK;
}

wb_status wb_packed_scan(const wb_tensor *tensor, wb_visit *visit, void *context, const wb_run *run,
                         wb_error *err) {
    scan state = {tensor, visit, context};
    wb_job job = {.task = scan_span,
                  .context = &state,
                  .count = wb_div_up(tensor->size, WB_SPAN),
                  .scratch_size = wb_min(WB_SPAN, tensor->size) * sizeof(float)};
    return wb_parallel_for(&job, run, err);
}

static wb_packed_encoder *find_encoder(const wb_encoding *encoding) {
    switch (encoding->id) {
    case WB_DQ4:
    case WB_DQ8:
    case WB_DQT:
        return wb_packed_to_scaled;
    case WB_TERNARY:
        return wb_packed_to_ternary;
    case WB_BITMASK:
        return wb_packed_to_bitmask;
    case WB_SPARSE_2_4:
        return wb_packed_to_2_4;
    default:
        return NULL;
    }
}

wb_status wb_packed_encode(const wb_tensor *tensor, const wb_encoding *encoding,
                           const wb_encode_options *options, wb_tensor **out, wb_error *err) {
    static const wb_encode_options defaults;
    wb_packed_encoder *encode = find_encoder(encoding);
    if (!encode)
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "%s can be read but not written: use dq4, dq8, dqt, bitmask or sparse_2_4",
                       encoding->name);
    WB_TRY(wb_tensor_require_values(tensor, err));
    /* By way of the f32 encoder, which refuses a double that would overflow. */
    wb_tensor *narrowed = NULL;
    if (tensor->form.encoding->id == WB_F64)
        WB_TRY(wb_tensor_encode(tensor, WB_ENCODING(WB_F32), options, &narrowed, err));
    wb_status status = encode(narrowed ? narrowed : tensor, wb_form_as(&tensor->form, encoding),
                              options ? options : &defaults, out, err);
    wb_tensor_release(narrowed);
    return status;
}
