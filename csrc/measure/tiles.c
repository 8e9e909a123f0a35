#include "measure/tiles.h"

#include "model/packed.h"

wb_encoding_id wb_tile_type(const wb_tensor *tensor) {
    const wb_encoding *encoding = tensor->form.encoding;
    bool wide_integer = encoding->kind == WB_KIND_INTEGER && encoding->block_bytes > 2;
    return wide_integer || encoding->id == WB_F64 ? encoding->id : WB_F32;
}

wb_status wb_tiles_input(const wb_tensor *tensor, wb_tensor **out, wb_error *err) {
    WB_TRY(wb_tensor_require_values(tensor, err));
    if (wb_tile_type(tensor) != WB_F32 && wb_form_is_packed(&tensor->form))
        return wb_packed_expand(tensor, out, err);
    *out = wb_tensor_retain(tensor);
    return WB_OK;
}

wb_status wb_tiles_prepare(const wb_tensor *tensor, const wb_pass *pass, wb_tensor **out,
                           wb_error *err) {
    wb_tensor *ready;
    WB_TRY(wb_tiles_input(tensor, &ready, err));
    wb_status status = wb_tensor_prepare_values(ready, pass, err);
    if (status == WB_OK)
        *out = ready;
    else
        wb_tensor_release(ready);
    return status;
}

void wb_tiles_start_range(wb_tiles *tiles, const wb_tensor *prepared, uint64_t first,
                          uint64_t count, size_t tile_size) {
    tiles->tensor = prepared;
    tiles->tile.type = wb_tile_type(prepared);
    tiles->next = tiles->span_end = first;
    tiles->end = first + count;
    /* Wider values than floats fill the span sooner. */
    tiles->tile_size = tiles->tile.type == WB_F32 ? tile_size : WB_TILE;
}

void wb_tiles_start(wb_tiles *tiles, const wb_tensor *prepared, uint64_t part) {
    uint64_t first = part * WB_TILE_PART;
    wb_tiles_start_range(tiles, prepared, first, wb_min(WB_TILE_PART, prepared->size - first),
                         WB_TILE);
}

/* Stored bytes are decoded a tile at a time. Computed ones are cheaper in longer spans. */
static wb_status decode_tile(wb_tiles *tiles, wb_error *err) {
    if (tiles->next < tiles->span_end) {
        tiles->tile.values = (const float *)tiles->tile.values + tiles->tile_size;
        return WB_OK;
    }
    bool is_stored = tiles->tensor->streams[WB_STREAM_DATA]->data != NULL;
    size_t count = wb_min(is_stored ? tiles->tile_size : WB_TILE_SPAN, tiles->end - tiles->next);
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
    tiles->tile.count = wb_min(tiles->tile_size, tiles->end - tiles->next);
    wb_status status = read_tile(tiles, err);
    tiles->next += tiles->tile.count;
    return status == WB_OK ? WB_OK : wb_tensor_blame(tiles->tensor, err);
}

wb_str wb_tiles_upcoming(const wb_tiles *tiles) {
    const wb_encoding *encoding = tiles->tensor->form.encoding;
    const char *data = tiles->tensor->streams[WB_STREAM_DATA]->data;
    if (!data || !wb_form_is_plain(&tiles->tensor->form))
        return wb_cstr("");
    uint64_t blocks = wb_min(tiles->tile_size, tiles->end - tiles->next) / encoding->block_elements;
    return (wb_str){data + tiles->next / encoding->block_elements * encoding->block_bytes,
                    blocks * encoding->block_bytes};
}
