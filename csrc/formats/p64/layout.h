/* P64's fixed records, and the rules that its reader, writer and checker share. */
#ifndef WB_FORMATS_P64_LAYOUT_H
#define WB_FORMATS_P64_LAYOUT_H

#include "base/cursor.h"
#include "model/model.h"

#define WB_P64_MAGIC "p64" /* and its NUL */

enum {
    WB_P64_VERSION = 4,
    WB_P64_RECORD = 64, /* the size of every fixed record */
    WB_P64_HEADER_RESERVED = 44,
    WB_P64_ENTRY_RESERVED = 56,
    WB_P64_MIN_PAGE = 256,
    WB_P64_PACKED_ALIGNMENT = 256,
    WB_P64_MAX_RANK = 4,
    WB_P64_MAX_LAYERS = 65535,
    WB_P64_AXES = 10 /* of a manifold record */
};

enum {
    WB_P64_LITTLE_ENDIAN = 1 << 0,
    WB_P64_RAW_TRANSCODE = 1 << 1,
    WB_P64_TERNARY = 1 << 2,
    WB_P64_Q4K_SOA = 1 << 3,
    WB_P64_LAYER_MAJOR = 1 << 4,
    WB_P64_LAYER_PACK = 1 << 5,
    WB_P64_LAYER_SCHEDULE = 1 << 6,
    WB_P64_KNOWN_FLAGS = (1 << 7) - 1
};

/* Only the GGUF profile lists dimensions in ggml's order, the contiguous one first. */
typedef enum wb_p64_profile { WB_P64_GGUF, WB_P64_RAW, WB_P64_VISION } wb_p64_profile;

typedef struct wb_p64_header {
    uint16_t version, flags;
    uint32_t schedule, table, tokenizer, hparams, strings, checksums, manifold; /* offsets */
    uint32_t count, page_size;
} wb_p64_header;

typedef struct wb_p64_entry {
    uint32_t name_offset;
    uint16_t role, dtype;
    uint32_t manifold, rank, dimensions[WB_P64_MAX_RANK];
    uint32_t offset, size;
    uint64_t source_offset, hash;
    /* Not part of the record. */
    wb_str stored_name, name; /* the second is the source's, where that could be recovered */
} wb_p64_entry;

typedef struct wb_p64_schedule_row {
    uint32_t layer, begin, end;
    uint16_t count, roles;
} wb_p64_schedule_row;

/* Each loads one whole record. */
wb_p64_header wb_p64_load_header(wb_str record);
wb_p64_entry wb_p64_load_entry(wb_str record);
wb_p64_schedule_row wb_p64_load_schedule_row(wb_str record);

/* The header's reserved bytes are left to the caller. */
void wb_p64_put_header(wb_buffer *out, const wb_p64_header *header);
void wb_p64_put_entry(wb_buffer *out, const wb_p64_entry *entry);
void wb_p64_put_schedule_row(wb_buffer *out, const wb_p64_schedule_row *row);
/* The sequential-layer projection: `layers` + 1 records. */
void wb_p64_put_manifold(wb_buffer *out, uint32_t layers);

wb_p64_profile wb_p64_profile_of(const wb_p64_header *header, uint32_t layers);
uint64_t wb_p64_checksums_end(const wb_p64_header *header);
/* What the offset of the blob of entries[index] must be a multiple of. */
uint32_t wb_p64_alignment(const wb_p64_header *header, const wb_p64_entry *entries, size_t index);
/* The schedule that describes the entries: `layers` rows, to be freed. NULL without memory. */
wb_p64_schedule_row *wb_p64_schedule(const wb_p64_entry *entries, size_t count, uint32_t layers);

/* The form that an entry of rank 1 to 4 describes. False if its blob has another size. */
bool wb_p64_form_of(const wb_p64_entry *entry, wb_p64_profile profile, wb_form *out);
/* The size of the blob for a form; false on overflow. The encoding must be a known one. */
bool wb_p64_blob_size(const wb_form *form, uint64_t *out);

static inline uint64_t wb_p64_blob_end(const wb_p64_entry *entry) {
    return (uint64_t)entry->offset + entry->size;
}

/* Record `index` of the table at `offset`, which is known to be in bounds. */
static inline wb_str wb_p64_record(wb_str file, uint32_t offset, size_t index) {
    return (wb_str){file.data + offset + index * WB_P64_RECORD, WB_P64_RECORD};
}

static inline bool wb_p64_all_zero(wb_str bytes) {
    return !bytes.size || (!bytes.data[0] && !memcmp(bytes.data, bytes.data + 1, bytes.size - 1));
}

#endif
