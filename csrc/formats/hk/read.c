/* Opening an HK file: where its sections and payloads lie, and whether they can be trusted. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "formats/hk/hk.h"
#include "model/value.h"

const wb_hk_file *wb_hk_file_of(const wb_model *model) {
    const wb_model *origin = wb_model_origin(model);
    return origin && origin->format && strcmp(origin->format, wb_format_hk.name) == 0
               ? origin->native
               : NULL;
}

wb_status wb_hk_check_count(const char *what, uint64_t count, uint64_t limit, uint64_t section_size,
                            size_t least_size, wb_error *err) {
    if (count > section_size / least_size)
        return wb_fail(err, WB_ERR_FORMAT,
                       "the header counts %" PRIu64 " %s, which cannot fit in their %" PRIu64
                       " bytes: the file is damaged",
                       count, what, section_size);
    if (count > limit)
        return wb_fail(err, WB_ERR_UNSUPPORTED, "its %" PRIu64 " %s are over the limit of %" PRIu64,
                       count, what, limit);
    return WB_OK;
}

/* What a range must satisfy wherever the file ends. `kind` and `name` say whose it is. */
static wb_status check_range(const wb_model *model, wb_hk_range range, const char *kind,
                             wb_str name, wb_error *err) {
    const wb_hk_header *header = &((const wb_hk_file *)model->native)->header;
    const char *fault = NULL;
    if (range.offset < WB_HK_HEADER_SIZE)
        fault = "starts inside the header";
    else if (!wb_fits(range.offset, range.size, INT64_MAX))
        fault = "lies beyond any file";
    else if (header->appendix_offset && range.offset + range.size > header->appendix_offset)
        fault = "reaches into the appendix";
    if (!fault)
        return WB_OK;
    return wb_fail(err, WB_ERR_FORMAT,
                   "%s '%.*s', %" PRIu64 " bytes at offset %" PRIu64 ", %s: the file is damaged",
                   kind, WB_SHOW(name), range.size, range.offset, fault);
}

static wb_status add_extent(const wb_model *model, wb_hk_range range, const char *kind, wb_str name,
                            wb_buffer *extents, wb_error *err) {
    if (!range.size)
        return WB_OK;
    WB_TRY(check_range(model, range, kind, name, err));
    wb_buffer_put(extents, &(wb_extent){range.offset, range.size, name}, sizeof(wb_extent));
    return wb_buffer_check(extents, err);
}

static wb_status add_section(const wb_model *model, wb_hk_range range, const char *name,
                             wb_buffer *extents, wb_error *err) {
    const wb_hk_header *header = &((const wb_hk_file *)model->native)->header;
    WB_TRY(add_extent(model, range, "section", wb_cstr(name), extents, err));
    if (!range.size || wb_fits(range.offset, range.size, model->file->size))
        return WB_OK;
    return wb_fail_cut_short(wb_max(range.offset + range.size, header->tensor_data_offset),
                             model->file->size, wb_cstr(""), err);
}

static wb_status read_entries(wb_model *model, wb_hk_file *file, wb_buffer *extents,
                              wb_error *err) {
    const wb_hk_header *header = &file->header;
    WB_TRY(wb_hk_check_count("tensors", header->tensor_count, WB_MAX_TENSORS,
                             header->tensor_toc_size, WB_HK_LEAST_ENTRY, err));
    if (!header->tensor_count)
        return WB_OK;
    file->entries = wb_arena_alloc(&model->arena, header->tensor_count, sizeof *file->entries);
    if (!file->entries)
        return wb_fail_memory(err);
    wb_str toc;
    WB_TRY(
        wb_source_hold(model->file, header->tensor_toc_offset, header->tensor_toc_size, &toc, err));
    wb_cursor cursor = wb_cursor_over((wb_str){toc.data, header->tensor_toc_size});
    for (size_t i = 0; i < header->tensor_count; i++) {
        wb_hk_entry *entry = &file->entries[i];
        uint64_t offset = header->tensor_toc_offset + cursor.at;
        if (wb_hk_entry_parse(&cursor, wb_hk_has_v2_entries(header), entry, err) != WB_OK) {
            wb_error_prefix(err, "table of contents entry %zu, at offset %" PRIu64, i, offset);
            return err->status;
        }
        for (size_t stream = 0; stream < WB_STREAM_COUNT; stream++)
            WB_TRY(add_extent(model, entry->streams[stream], "tensor", entry->name, extents, err));
    }
    return WB_OK;
}

/* The header's 16 bits cannot say 65536: HK's own tools store 0 for it, and we store half. */
static uint32_t payload_alignment(const wb_hk_file *file) {
    uint64_t stored = file->header.alignment, offsets = file->header.tensor_data_offset;
    for (size_t i = 0; i < file->header.tensor_count; i++)
        for (size_t stream = 0; stream < WB_STREAM_COUNT; stream++)
            offsets |= file->entries[i].streams[stream].offset;
    bool halved = stored == WB_HK_MAX_ALIGNMENT / 2 && offsets % WB_HK_MAX_ALIGNMENT == 0;
    return stored == 0 || halved ? WB_HK_MAX_ALIGNMENT : (uint32_t)stored;
}

static wb_status check_appendix_offset(const wb_model *model, uint64_t offset, wb_error *err) {
    wb_file_status now = model->status;
    /* The first append may have come between measuring the file and reading its header. */
    if (offset > now.size && model->file->file)
        WB_TRY(wb_file_stat(model->file->file, &now, err));
    return offset > now.size ? wb_hk_fail_lost_appendix(offset, now.size, err) : WB_OK;
}

static wb_status read_layout(wb_model *model, wb_hk_file *file, wb_buffer *extents, wb_error *err) {
    const wb_hk_header *header = &file->header;
    WB_TRY(add_section(model, (wb_hk_range){header->metadata_offset, header->metadata_size},
                       "metadata", extents, err));
    WB_TRY(add_section(model, (wb_hk_range){header->tensor_toc_offset, header->tensor_toc_size},
                       "table of contents", extents, err));
    WB_TRY(read_entries(model, file, extents, err));
    if (extents->size)
        WB_TRY(wb_check_extents((wb_extent *)extents->data, extents->size / sizeof(wb_extent),
                                model->file->size, err));
    file->alignment = payload_alignment(file);
    return check_appendix_offset(model, header->appendix_offset, err);
}

static wb_status read_shard_fields(wb_model *model, const wb_hk_header *header, wb_error *err) {
    if (header->split_count <= 1)
        return WB_OK;
    if (header->split_index >= header->split_count)
        return wb_fail(err, WB_ERR_FORMAT,
                       "split_index is %" PRIu64 " in a set of %" PRIu64
                       " shards: the file is damaged",
                       header->split_index, header->split_count);
    model->shard_index = (uint32_t)header->split_index;
    model->shard_count = (uint32_t)header->split_count;
    return WB_OK;
}

static bool checksums_match(const wb_hk_file *file) {
    size_t count = file->header.tensor_count;
    wb_str table = file->checksums;
    return table.size == 4 * (count + 1) && wb_load_u32(table.data + 4 * count) ==
                                                wb_hk_table_check(table.data, file->entries, count);
}

#define WAY_OUT "If you trust the tensors, read them and write them again, with"

wb_status wb_hk_check_own_keys(const wb_model *model, wb_error *err) {
    const wb_hk_file *file = model->native;
    if (file->damaged_key.data)
        return wb_fail_hint(err, WB_ERR_FORMAT, WB_HINT("verify", "false"),
                            "metadata key '%.*s' is damaged, or another tool rewrote it. " WAY_OUT,
                            WB_SHOW(file->damaged_key));
    if (file->checksums.data && !file->has_checksums)
        return wb_fail_hint(
            err, WB_ERR_CHECKSUM, WB_HINT("verify", "false"),
            "the checksums in " WB_HK_CHECKSUM_KEY " do not match the table of contents: one "
            "of the two is damaged, or another tool changed the tensors and kept the "
            "key. " WAY_OUT);
    return WB_OK;
}

wb_status wb_hk_check_byte_order(const wb_model *model, wb_error *err) {
    if (!wb_str_is(wb_model_text(model, "endian_conversion"), "swapped"))
        return WB_OK;
    return wb_fail(
        err, WB_ERR_UNSUPPORTED,
        "endian_conversion is \"swapped\": `hk convert-endian` has changed the byte order "
        "of the tensors, and nothing records which order they are in now. Use the file "
        "that it was made from");
}

static wb_status attach_checksums(wb_model *model, const wb_hk_file *file, wb_verify_mode mode,
                                  wb_error *err) {
    for (size_t i = 0; file->has_checksums && i < file->header.tensor_count; i++) {
        wb_tensor *tensor = (wb_tensor *)wb_model_tensor(model, i);
        tensor->has_crc = true;
        tensor->always_check = mode == WB_VERIFY_ALWAYS;
        tensor->crc = wb_load_u32(file->checksums.data + 4 * i);
    }
    return wb_model_link(model, WB_HEADER, wb_cstr("tensor_checksums"),
                         wb_value_from_int(WB_TYPE_BOOL, file->has_checksums), err);
}

/* In the tensors' order. Nobody has published what the hashes cover, so they are only shown. */
static wb_status publish_v2_fields(wb_model *model, const wb_hk_file *file, wb_error *err) {
    enum { HEX = 2 * WB_SHA256_SIZE, ITEM = 8 + HEX };
    size_t count = file->header.tensor_count;
    char *hashes = wb_arena_alloc(&model->arena, count + 1, ITEM);
    char *layouts = wb_arena_alloc(&model->arena, count + 1, 2);
    if (!hashes || !layouts)
        return wb_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        wb_store_u64(hashes + i * ITEM, HEX);
        wb_hex(file->entries[i].hash.data, WB_SHA256_SIZE, hashes + i * ITEM + 8);
        wb_store_u16(layouts + 2 * i, file->entries[i].backend_layout);
    }
    WB_TRY(wb_model_link(model, WB_HEADER, wb_cstr("tensor_hashes"),
                         wb_value_from_array(WB_TYPE_STRING, count, (wb_str){hashes, count * ITEM}),
                         err));
    return wb_model_link(model, WB_HEADER, wb_cstr("backend_layout_ids"),
                         wb_value_from_array(WB_TYPE_U16, count, (wb_str){layouts, count * 2}),
                         err);
}

wb_status wb_hk_read(wb_model *model, const wb_open_options *options, wb_error *err) {
    wb_verify_mode mode = options ? options->verify : WB_VERIFY_DEFAULT;
    wb_hk_file *file = wb_arena_alloc(&model->arena, 1, sizeof *file);
    if (!file)
        return wb_fail_memory(err);
    model->native = file;
    wb_str head;
    WB_TRY(wb_source_hold(model->file, 0, WB_HK_HEADER_SIZE, &head, err));
    WB_TRY(wb_hk_header_read(head, &file->header, err));
    WB_TRY(read_shard_fields(model, &file->header, err));

    wb_buffer extents = {0};
    wb_status status = read_layout(model, file, &extents, err);
    wb_buffer_free(&extents);
    WB_TRY(status);

    WB_TRY(wb_hk_read_metadata(model, file, err));
    file->has_checksums = checksums_match(file);
    if (mode != WB_VERIFY_NEVER) {
        WB_TRY(wb_hk_check_own_keys(model, err));
        WB_TRY(wb_hk_check_byte_order(model, err));
    }
    WB_TRY(wb_hk_read_tensors(model, file, err));
    WB_TRY(wb_hk_header_publish(&file->header, model, err));
    WB_TRY(wb_model_header_int(model, "payload_alignment", file->alignment, err));
    WB_TRY(attach_checksums(model, file, mode, err));
    return wb_hk_has_v2_entries(&file->header) ? publish_v2_fields(model, file, err) : WB_OK;
}
