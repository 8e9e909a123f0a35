/* The 128 bytes that begin an HK file. */
#include <inttypes.h>
#include <stddef.h>

#include "base/text.h"
#include "formats/hk/hk.h"
#include "model/value.h"

#define FIELD(name, width) \
    { #name, offsetof(wb_hk_header, name), width }

/* Back to back, between the magic and the reserved bytes. */
static const struct field {
    const char *name;
    size_t member, width;
} fields[] = {
    FIELD(version_major, 2),     FIELD(version_minor, 2),   FIELD(flags, 4),
    FIELD(alignment, 2),         FIELD(split_index, 2),     FIELD(tensor_count, 8),
    FIELD(metadata_kv_count, 8), FIELD(metadata_offset, 8), FIELD(metadata_size, 8),
    FIELD(tensor_toc_offset, 8), FIELD(tensor_toc_size, 8), FIELD(tensor_data_offset, 8),
    FIELD(appendix_offset, 8),   FIELD(checksum, 8),        FIELD(split_count, 2),
};

static const char *const flag_names[] = {
    "LITTLE_ENDIAN", "HAS_APPENDIX",       "HAS_QUANT_TABLE",
    "SPARSITY_2_4",  "TILE_ALIGNED",       "FLEXIBLE_ALIGNMENT",
    "IS_SHARDED",    "RAW_WEIGHT_STORAGE", "UNIVERSAL_PAGE_ALIGNED",
    "SEALED",        "HAS_V2_EXTENSIONS",  "HAS_PER_TENSOR_HASH",
};

bool wb_hk_recognises(wb_str head) {
    return wb_str_starts_with(head, WB_HK_MAGIC);
}

wb_hk_header wb_hk_header_unpack(const void *bytes) {
    wb_hk_header header = {0};
    const char *at = (const char *)bytes + 4;
    for (size_t i = 0; i < WB_COUNT(fields); at += fields[i++].width)
        memcpy((char *)&header + fields[i].member, at, fields[i].width);
    memcpy(header.reserved, at, sizeof header.reserved);
    return header;
}

void wb_hk_header_pack(const wb_hk_header *header, uint8_t out[WB_HK_HEADER_SIZE]) {
    wb_store_u32(out, wb_load_u32(WB_HK_MAGIC));
    uint8_t *at = out + 4;
    for (size_t i = 0; i < WB_COUNT(fields); at += fields[i++].width)
        memcpy(at, (const char *)header + fields[i].member, fields[i].width);
    memcpy(at, header->reserved, sizeof header->reserved);
}

wb_status wb_hk_header_read(wb_str head, wb_hk_header *out, wb_error *err) {
    if (!wb_hk_recognises(head))
        return wb_fail(err, WB_ERR_FORMAT, "not an HK file: convert it to .hk first");
    if (head.size < WB_HK_HEADER_SIZE)
        return wb_fail_cut_short(WB_HK_HEADER_SIZE, head.size, wb_cstr(""), err);
    *out = wb_hk_header_unpack(head.data);
    if (out->version_major != 1 && out->version_major != 2)
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "HK version %" PRIu64 ".%" PRIu64 " is unknown: weightbox reads versions 1 "
                       "and 2",
                       out->version_major, out->version_minor);
    if (out->appendix_offset && out->appendix_offset < WB_HK_HEADER_SIZE)
        return wb_fail(err, WB_ERR_FORMAT,
                       "appendix_offset is %" PRIu64 ", inside the header: the file is damaged",
                       out->appendix_offset);
    return WB_OK;
}

wb_status wb_hk_fail_lost_appendix(uint64_t appendix_offset, uint64_t file_size, wb_error *err) {
    return wb_fail(err, WB_ERR_FORMAT,
                   "its appendix starts at offset %" PRIu64 ", but it has only %" PRIu64
                   " bytes: it was cut short or is damaged; copy or download it again",
                   appendix_offset, file_size);
}

uint64_t wb_hk_implied_flags(const wb_hk_header *header, uint64_t *mask) {
    *mask = WB_HK_LITTLE_ENDIAN | WB_HK_HAS_APPENDIX | WB_HK_TILE_ALIGNED |
            WB_HK_FLEXIBLE_ALIGNMENT | WB_HK_IS_SHARDED | WB_HK_PAGE_ALIGNED;
    uint64_t alignment = header->alignment ? header->alignment : WB_HK_MAX_ALIGNMENT;
    return WB_HK_LITTLE_ENDIAN | (header->appendix_offset ? WB_HK_HAS_APPENDIX : 0) |
           (alignment % 128 ? WB_HK_FLEXIBLE_ALIGNMENT : WB_HK_TILE_ALIGNED) |
           (header->split_count > 1 ? WB_HK_IS_SHARDED : 0) |
           (alignment >= 4096 ? WB_HK_PAGE_ALIGNED : 0);
}

static wb_status publish_flag_names(uint64_t flags, wb_model *model, wb_error *err) {
    wb_buffer items = {0};
    uint64_t count = 0;
    for (size_t bit = 0; bit < WB_COUNT(flag_names); bit++) {
        if (flags >> bit & 1) {
            wb_buffer_put_prefixed(&items, wb_cstr(flag_names[bit]), 8);
            count++;
        }
    }
    wb_str kept = {items.failed ? NULL : wb_arena_copy(&model->arena, wb_buffer_str(&items)),
                   items.size};
    wb_buffer_free(&items);
    if (!kept.data)
        return wb_fail_memory(err);
    return wb_model_link(model, WB_HEADER, wb_cstr("flag_names"),
                         wb_value_from_array(WB_TYPE_STRING, count, kept), err);
}

wb_status wb_hk_header_publish(const wb_hk_header *header, wb_model *model, wb_error *err) {
    for (size_t i = 0; i < WB_COUNT(fields); i++)
        WB_TRY(wb_model_header_int(model, fields[i].name,
                                   wb_load_u64((const char *)header + fields[i].member), err));
    WB_TRY(publish_flag_names(header->flags, model, err));
    bool sealed = header->flags & WB_HK_SEALED;
    WB_TRY(wb_model_link(model, WB_HEADER, wb_cstr("sealed"),
                         wb_value_from_int(WB_TYPE_BOOL, sealed), err));
    if (!sealed)
        return WB_OK;
    char digest[WB_DIGEST_HEX];
    wb_hex(header->reserved, WB_SHA256_SIZE, digest);
    return wb_model_header_text(model, "seal", WB_TYPE_STRING, wb_cstr(digest), err);
}
