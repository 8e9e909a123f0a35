#include "write/imatrix_dat.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/cursor.h"
#include "model/value.h"
#include "write/calibration.h"

enum { LEAST_ENTRY = 17 }; /* three numbers, a name of one byte and one value */

static wb_status add_row(wb_model *model, wb_str name, const char *suffix, wb_source *values,
                         wb_error *err) {
    wb_form form = {.encoding = WB_ENCODING(WB_F32), .ndim = 2};
    form.shape[0] = 1;
    form.shape[1] = values ? values->size / sizeof(float) : 0;
    wb_buffer full = {0};
    wb_buffer_put_str(&full, name);
    wb_buffer_put_str(&full, wb_cstr(suffix));
    wb_tensor *tensor = NULL;
    wb_status status = wb_tensor_of_source(wb_buffer_str(&full), &form, values, &tensor, err);
    if (!status)
        status = wb_buffer_check(&full, err);
    wb_buffer_free(&full);
    if (!status)
        return wb_model_adopt(model, tensor, err);
    wb_tensor_release(tensor);
    return status;
}

static wb_source *source_of_count(float count) {
    float *copy = malloc(sizeof *copy);
    if (!copy)
        return NULL;
    *copy = count;
    return wb_source_of_memory((wb_memory){copy, sizeof *copy, free, copy});
}

/* The values are sums over `calls` batches, or means if that is 0. Experts follow each other. */
static wb_status read_entry(const wb_source *file, wb_cursor *cursor, wb_model *model,
                            wb_error *err) {
    wb_str name = wb_cursor_prefixed(cursor, sizeof(int32_t));
    int32_t calls = (int32_t)wb_cursor_u32(cursor);
    uint64_t size = (uint64_t)wb_cursor_u32(cursor) * sizeof(float), offset = cursor->at;
    wb_cursor_take(cursor, size);
    if (cursor->overrun)
        return wb_fail(err, WB_ERR_FORMAT, "it ends inside entry %zu", wb_model_count(model) / 2);
    if (name.size == 0 || size == 0)
        return wb_fail(err, WB_ERR_FORMAT, "entry %zu is empty", wb_model_count(model) / 2);
    WB_TRY(add_row(model, name, WB_SUMS_SUFFIX, wb_source_slice(file, offset, size), err));
    return add_row(model, name, WB_COUNTS_SUFFIX, source_of_count(calls > 0 ? (float)calls : 1),
                   err);
}

static wb_status read_tail(wb_cursor *cursor, wb_model *model, wb_error *err) {
    wb_value chunks = wb_value_from_int(WB_TYPE_U32, wb_cursor_u32(cursor));
    wb_str dataset =
        wb_cursor_left(cursor) ? wb_cursor_prefixed(cursor, sizeof(int32_t)) : wb_cstr("");
    if (cursor->overrun || wb_cursor_left(cursor))
        return wb_fail(err, WB_ERR_FORMAT, "what follows its entries is not a dataset's name");
    WB_TRY(wb_model_set(model, WB_METADATA, wb_cstr(WB_CHUNK_COUNT_KEY), &chunks, err));
    wb_buffer items = {0};
    wb_buffer_put_prefixed(&items, dataset, sizeof(uint64_t));
    wb_value datasets = wb_value_from_array(WB_TYPE_STRING, 1, wb_buffer_str(&items));
    wb_status status = wb_buffer_check(&items, err);
    if (!status)
        status = wb_model_set(model, WB_METADATA, wb_cstr(WB_DATASETS_KEY), &datasets, err);
    wb_buffer_free(&items);
    return status;
}

wb_status wb_imatrix_dat_read(const wb_source *file, wb_model *model, wb_error *err) {
    wb_cursor cursor = wb_cursor_over(wb_source_str(file));
    uint32_t count = wb_cursor_u32(&cursor);
    if (count == 0 || count > wb_cursor_left(&cursor) / LEAST_ENTRY || count > WB_MAX_TENSORS / 2)
        return wb_fail(err, WB_ERR_FORMAT, "it would hold %" PRIu32 " entries in %" PRIu64 " bytes",
                       count, file->size);
    for (uint32_t i = 0; i < count; i++)
        WB_TRY(read_entry(file, &cursor, model, err));
    return wb_cursor_left(&cursor) ? read_tail(&cursor, model, err) : WB_OK;
}
