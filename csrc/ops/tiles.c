#include "ops/tiles.h"

#include "model/packed.h"

bool wb_tiles_need_wide(const wb_tensor *tensor) {
    const wb_encoding *encoding = tensor->form.encoding;
    return encoding->id == WB_F64 ||
           (encoding->kind == WB_KIND_INTEGER && encoding->block_bytes > 2);
}

wb_status wb_tiles_prepare(const wb_tensor *tensor, const wb_run *run, wb_tensor **out,
                           wb_error *err) {
    WB_TRY(wb_tensor_require_values(tensor, err));
    wb_tensor *ready = NULL;
    if (wb_tiles_need_wide(tensor) && wb_form_is_packed(&tensor->form))
        WB_TRY(wb_packed_expand(tensor, &ready, err));
    else
        ready = wb_tensor_retain(tensor);
    wb_status status = wb_tensor_prepare_values(ready, &(wb_pass){.run = run}, err);
    if (status == WB_OK)
        *out = ready;
    else
        wb_tensor_release(ready);
    return status;
}

void wb_tiles_start(wb_tiles *tiles, const wb_tensor *prepared, uint64_t part, bool wide) {
    tiles->tensor = prepared;
    tiles->is_wide = wide;
    tiles->next = tiles->span_end = part * WB_TILE_PART;
    tiles->end = tiles->next + wb_min(WB_TILE_PART, prepared->size - tiles->next);
}

/* Stored bytes are decoded a tile at a time. Computed ones are cheaper in longer spans. */
static wb_status read_floats(wb_tiles *tiles, wb_error *err) {
    if (tiles->next < tiles->span_end) {
        tiles->floats += WB_TILE;
        return WB_OK;
    }
    const wb_tensor *tensor = tiles->tensor;
    const char *stored = tensor->streams[WB_STREAM_DATA]->data;
    if (stored && tensor->form.encoding->id == WB_F32 && !wb_form_is_packed(&tensor->form) &&
        (uintptr_t)stored % sizeof(float) == 0) {
        tiles->floats = (const float *)stored + tiles->next;
        return WB_OK;
    }
    size_t count = wb_min(stored ? WB_TILE : WB_TILE_SPAN, tiles->end - tiles->next);
    tiles->floats = tiles->span;
    tiles->span_end = tiles->next + count;
    return wb_tensor_values(tensor, tiles->next, count, tiles->span, err);
}

static wb_wide load_wide(wb_encoding_id id, const char *from) {
    switch (id) {
    case WB_INT32:
        return (int32_t)wb_load_u32(from);
    case WB_UINT32:
        return wb_load_u32(from);
    case WB_INT64:
        return (wb_wide)(int64_t)wb_load_u64(from);
    case WB_UINT64:
        return (wb_wide)wb_load_u64(from);
    default:
        return wb_load_f64(from);
    }
}

static wb_status read_wide(wb_tiles *tiles, wb_error *err) {
    const wb_tensor *tensor = tiles->tensor;
    if (!wb_tiles_need_wide(tensor)) {
        WB_TRY(read_floats(tiles, err));
        for (size_t i = 0; i < tiles->count; i++)
            tiles->wide[i] = tiles->floats[i];
        return WB_OK;
    }
    size_t width = tensor->form.encoding->block_bytes;
    const void *bytes;
    WB_TRY(wb_source_view(tensor->streams[WB_STREAM_DATA], tiles->next * width,
                          tiles->count * width, tiles->span, &bytes, err));
    for (size_t i = 0; i < tiles->count; i++)
        tiles->wide[i] = load_wide(tensor->form.encoding->id, (const char *)bytes + i * width);
    return WB_OK;
}

wb_status wb_tiles_advance(wb_tiles *tiles, wb_error *err) {
    tiles->count = wb_min(WB_TILE, tiles->end - tiles->next);
    wb_status status = tiles->is_wide ? read_wide(tiles, err) : read_floats(tiles, err);
    tiles->next += tiles->count;
    return status == WB_OK ? WB_OK : wb_tensor_blame(tiles->tensor, err);
}
