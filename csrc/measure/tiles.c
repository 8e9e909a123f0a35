#include "measure/tiles.h"

#include "model/packed.h"

static wb_encoding_id tile_type(const wb_tensor *tensor) {
    const wb_encoding *encoding = tensor->form.encoding;
    bool wide_integer = encoding->kind == WB_KIND_INTEGER && encoding->block_bytes > 2;
    return wide_integer || encoding->id == WB_F64 ? encoding->id : WB_F32;
}

wb_status wb_tiles_prepare(const wb_tensor *tensor, const wb_pass *pass, wb_tensor **out,
                           wb_error *err) {
    WB_TRY(wb_tensor_require_values(tensor, err));
    wb_tensor *ready = NULL;
    if (tile_type(tensor) != WB_F32 && wb_form_is_packed(&tensor->form))
        WB_TRY(wb_packed_expand(tensor, &ready, err));
    else
        ready = wb_tensor_retain(tensor);
    wb_status status = wb_tensor_prepare_values(ready, pass, err);
    if (status == WB_OK)
        *out = ready;
    else
        wb_tensor_release(ready);
    return status;
}

void wb_tiles_start(wb_tiles *tiles, const wb_tensor *prepared, uint64_t part) {
    tiles->tensor = prepared;
    tiles->tile.type = tile_type(prepared);
    tiles->next = tiles->span_end = part * WB_TILE_PART;
    tiles->end = tiles->next + wb_min(WB_TILE_PART, prepared->size - tiles->next);
}

/* Stored bytes are decoded a tile at a time. Computed ones are cheaper in longer spans. */
static wb_status decode_tile(wb_tiles *tiles, wb_error *err) {
    if (tiles->next < tiles->span_end) {
        tiles->tile.values = (const float *)tiles->tile.values + WB_TILE;
        return WB_OK;
    }
    bool is_stored = tiles->tensor->streams[WB_STREAM_DATA]->data != NULL;
    size_t count = wb_min(is_stored ? WB_TILE : WB_TILE_SPAN, tiles->end - tiles->next);
    tiles->tile.values = tiles->span;
    tiles->span_end = tiles->next + count;
    return wb_tensor_values(tiles->tensor, tiles->next, count, tiles->span, err);
}

static wb_status read_tile(wb_tiles *tiles, wb_error *err) {
    const wb_form *form = &tiles->tensor->form;
    const wb_source *source = tiles->tensor->streams[WB_STREAM_DATA];
    bool floats_in_place = form->encoding->id == WB_F32 && !wb_form_is_packed(form) &&
                           source->data && (uintptr_t)source->data % sizeof(float) == 0;
    if (tiles->tile.type == WB_F32 && !floats_in_place)
        return decode_tile(tiles, err);
    size_t width = form->encoding->block_bytes;
    return wb_source_view(source, tiles->next * width, tiles->tile.count * width, tiles->span,
                          &tiles->tile.values, err);
}

wb_status wb_tiles_advance(wb_tiles *tiles, wb_error *err) {
    tiles->tile.count = wb_min(WB_TILE, tiles->end - tiles->next);
    wb_status status = read_tile(tiles, err);
    tiles->next += tiles->tile.count;
    return status == WB_OK ? WB_OK : wb_tensor_blame(tiles->tensor, err);
}
