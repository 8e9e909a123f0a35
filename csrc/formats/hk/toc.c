/* One entry of the table of contents, to and from its bytes. */
#include "formats/hk/hk.h"

/* Entries name the residual before the scales, although the payloads lie the other way round. */
static const wb_stream stored_order[] = {WB_STREAM_DATA, WB_STREAM_RESIDUAL, WB_STREAM_SCALES};

wb_status wb_hk_entry_parse(wb_cursor *cursor, bool v2, wb_hk_entry *out, wb_error *err) {
    out->name = wb_cursor_prefixed(cursor, 2);
    out->storage = wb_cursor_u8(cursor);
    out->layout = wb_cursor_u8(cursor);
    out->sparsity = wb_cursor_u8(cursor);
    size_t ndim = wb_cursor_u8(cursor);
    if (ndim > WB_MAX_RANK)
        return wb_fail(err, WB_ERR_FORMAT, "tensor '%.*s' has %zu axes, and HK allows %d",
                       WB_SHOW(out->name), ndim, WB_MAX_RANK);
    out->shape = wb_cursor_take(cursor, 8 * ndim);
    for (size_t i = 0; i < WB_STREAM_COUNT; i++) {
        out->streams[stored_order[i]].offset = wb_cursor_u64(cursor);
        out->streams[stored_order[i]].size = wb_cursor_u64(cursor);
    }
    out->block_size = wb_cursor_u16(cursor);
    out->sparsity_ratio = wb_cursor_u32(cursor);
    if (v2) {
        out->backend_layout = wb_cursor_u16(cursor);
        out->hash = wb_cursor_take(cursor, WB_SHA256_SIZE);
    }
    if (cursor->overrun)
        return wb_fail(err, WB_ERR_FORMAT, "it runs past tensor_toc_size: the file is damaged");
    return WB_OK;
}

static uint32_t codes_and_rank(const wb_hk_entry *entry) {
    const uint8_t bytes[] = {entry->storage, entry->layout, entry->sparsity,
                             (uint8_t)(entry->shape.size / 8)};
    return wb_load_u32(bytes);
}

void wb_hk_entry_put(wb_buffer *out, const wb_hk_entry *entry) {
    wb_buffer_put_prefixed(out, entry->name, 2);
    wb_buffer_put_uint(out, codes_and_rank(entry), 4);
    wb_buffer_put_str(out, entry->shape);
    for (size_t i = 0; i < WB_STREAM_COUNT; i++) {
        wb_buffer_put_uint(out, entry->streams[stored_order[i]].offset, 8);
        wb_buffer_put_uint(out, entry->streams[stored_order[i]].size, 8);
    }
    wb_buffer_put_uint(out, entry->block_size, 2);
    wb_buffer_put_uint(out, entry->sparsity_ratio, 4);
}

static uint32_t add_entry(uint32_t crc, const wb_hk_entry *entry) {
    uint16_t name_size = (uint16_t)entry->name.size;
    uint32_t codes = codes_and_rank(entry);
    crc = wb_crc32c(crc, &name_size, sizeof name_size);
    crc = wb_crc32c(crc, entry->name.data, entry->name.size);
    crc = wb_crc32c(crc, &codes, sizeof codes);
    crc = wb_crc32c(crc, entry->shape.data, entry->shape.size);
    return wb_crc32c(crc, &entry->block_size, sizeof entry->block_size);
}

uint32_t wb_hk_table_check(const char *crcs, const wb_hk_entry *entries, size_t count) {
    uint32_t crc = wb_crc32c(0, crcs, 4 * count);
    for (size_t i = 0; i < count; i++)
        crc = add_entry(crc, &entries[i]);
    return crc;
}
