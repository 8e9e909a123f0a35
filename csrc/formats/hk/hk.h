/* What the files of the HK container share. docs/formats/hk.md gives the rulings behind them. */
#ifndef WB_FORMATS_HK_HK_H
#define WB_FORMATS_HK_HK_H

#include "base/cursor.h"
#include "formats/format.h"
#include "formats/hk/edit.h"
#include "hash/hash.h"

#define WB_HK_MAGIC "HKNT"

enum {
    WB_HK_LITTLE_ENDIAN = 1 << 0,
    WB_HK_HAS_APPENDIX = 1 << 1,
    WB_HK_SPARSITY_2_4 = 1 << 3,
    WB_HK_TILE_ALIGNED = 1 << 4,
    WB_HK_FLEXIBLE_ALIGNMENT = 1 << 5,
    WB_HK_IS_SHARDED = 1 << 6,
    WB_HK_RAW_WEIGHT_STORAGE = 1 << 7,
    WB_HK_PAGE_ALIGNED = 1 << 8,
    WB_HK_SEALED = 1 << 9,
    WB_HK_V2_EXTENSIONS = 1 << 10,
    WB_HK_PER_TENSOR_HASH = 1 << 11
};

enum { WB_HK_MAX_NAME = 128, WB_HK_MAX_ALIGNMENT = 65536 };

/* ---- header.c ------------------------------------------------------------------------------- */

/* Every field is widened, so that one table can describe them all. */
typedef struct wb_hk_header {
    uint64_t version_major, version_minor, flags, alignment, split_index, tensor_count,
        metadata_kv_count, metadata_offset, metadata_size, tensor_toc_offset, tensor_toc_size,
        tensor_data_offset, appendix_offset, checksum, split_count;
    uint8_t reserved[38]; /* a seal takes the first 32 */
} wb_hk_header;

bool wb_hk_recognises(wb_str head);
wb_hk_header wb_hk_header_unpack(const void *bytes);
void wb_hk_header_pack(const wb_hk_header *header, uint8_t out[WB_HK_HEADER_SIZE]);
/* From a file's first bytes; refuses what no reader could go on from. */
WB_CHECKED wb_status wb_hk_header_read(wb_str head, wb_hk_header *out, wb_error *err);
WB_CHECKED wb_status wb_hk_header_publish(const wb_hk_header *header, wb_model *model,
                                          wb_error *err);
wb_status wb_hk_fail_lost_appendix(uint64_t appendix_offset, uint64_t file_size, wb_error *err);
/* The flags that follow from the other fields, and the mask of those. */
uint64_t wb_hk_implied_flags(const wb_hk_header *header, uint64_t *mask);

static inline bool wb_hk_has_v2_entries(const wb_hk_header *header) {
    return header->version_major >= 2 ||
           (header->flags & (WB_HK_V2_EXTENSIONS | WB_HK_PER_TENSOR_HASH));
}

/* ---- toc.c ---------------------------------------------------------------------------------- */

enum { WB_HK_SHARED_REF = 0x31, WB_HK_LEAST_ENTRY = 60 };

enum { WB_HK_DENSE, WB_HK_BITMASK, WB_HK_CSR, WB_HK_2_4, WB_HK_PRUNED, WB_HK_BSR };

typedef struct wb_hk_range {
    uint64_t offset, size;
} wb_hk_range;

/* An entry of the table of contents, as it is stored. */
typedef struct wb_hk_entry {
    wb_str name;
    wb_str shape; /* a u64 for each axis */
    uint8_t storage, layout, sparsity;
    wb_hk_range streams[WB_STREAM_COUNT];
    uint16_t block_size;
    uint32_t sparsity_ratio;
    uint16_t backend_layout; /* V2 */
    wb_str hash;             /* V2 */
} wb_hk_entry;

WB_CHECKED wb_status wb_hk_entry_parse(wb_cursor *cursor, bool v2, wb_hk_entry *out, wb_error *err);
void wb_hk_entry_put(wb_buffer *out, const wb_hk_entry *entry);
/* The word that ends the checksum table: a CRC-32C of the tensors' CRCs, and of all that says how
 * each entry's bytes are to be read. It leaves out the offsets, which another tool may move. */
uint32_t wb_hk_table_check(const char *crcs, const wb_hk_entry *entries, size_t count);

/* ---- read.c, tensors.c ---------------------------------------------------------------------- */

/* An opened file's `native`. */
typedef struct wb_hk_file {
    wb_hk_header header;
    uint32_t alignment; /* that of the payloads, which the header cannot give for 65536 */
    wb_hk_entry *entries;
    wb_str *later_keys; /* whole metadata entries under our prefix that a later version wrote */
    size_t later_key_count;
    wb_str damaged_key;  /* one of ours that could not be read; `data` is NULL without one */
    wb_str checksums;    /* the value of WB_HK_CHECKSUM_KEY; likewise */
    bool has_checksums;  /* ... and it matches the table of contents */
    size_t guessed_ties; /* shared_ref entries that several tensors could have meant */
    wb_str first_guessed_tie;
} wb_hk_file;

/* The reader's notes if the model was opened from HK, or derives from one that was; else NULL. */
const wb_hk_file *wb_hk_file_of(const wb_model *model);

WB_CHECKED wb_status wb_hk_read(wb_model *model, const wb_open_options *options, wb_error *err);
WB_CHECKED wb_status wb_hk_read_tensors(wb_model *model, wb_hk_file *file, wb_error *err);
/* Bounds a count from the header, by our limit and by the bytes of its section. */
WB_CHECKED wb_status wb_hk_check_count(const char *what, uint64_t count, uint64_t limit,
                                       uint64_t section_size, size_t least_size, wb_error *err);
/* The two refusals that opening skips when told to verify nothing. */
WB_CHECKED wb_status wb_hk_check_own_keys(const wb_model *model, wb_error *err);
WB_CHECKED wb_status wb_hk_check_byte_order(const wb_model *model, wb_error *err);

/* ---- metadata.c, values.c ------------------------------------------------------------------- */

#define WB_HK_CHECKSUM_KEY WB_RESERVED_PREFIX "crc32c"

enum { WB_HK_STRING = 1, WB_HK_INT64, WB_HK_FLOAT64, WB_HK_BOOL, WB_HK_JSON, WB_HK_BYTES };

typedef struct wb_hk_value {
    uint8_t tag;
    wb_str bytes;
} wb_hk_value;

enum {
    WB_HK_PACKED = 1, /* the bytes are the value as GGUF packs it */
    WB_HK_UNTYPED = 2 /* ... in a width that nobody chose */
};

/* What a value was before HK's six types held it. */
typedef struct wb_hk_hint {
    uint8_t type, item_type; /* wb_type */
    uint8_t flags;
} wb_hk_hint;

/* `hint` may be NULL, and is passed over if it does not fit. The result points into the stored
 * bytes or the arena. */
WB_CHECKED wb_status wb_hk_value_decode(wb_hk_value stored, const wb_hk_hint *hint, wb_arena *arena,
                                        wb_value *out, wb_error *err);
/* Appends the stored bytes. True if reading them back exactly needs the hint. */
bool wb_hk_value_encode(const wb_value *value, wb_buffer *out, uint8_t *tag, wb_hk_hint *hint);

WB_CHECKED wb_status wb_hk_read_metadata(wb_model *model, wb_hk_file *file, wb_error *err);

typedef struct wb_hk_metadata {
    wb_buffer bytes;
    uint64_t count;
    size_t mark_offset; /* in the bytes; 0 without a shard's mark */
} wb_hk_metadata;

/* The section ends with `checksum_size` zeros: the value of WB_HK_CHECKSUM_KEY, to be filled. */
WB_CHECKED wb_status wb_hk_write_metadata(const wb_model *model, const wb_sink *sink,
                                          size_t checksum_size, wb_hk_metadata *out, wb_error *err);

/* ---- write.c, verify.c, edit.c -------------------------------------------------------------- */

WB_CHECKED wb_status wb_hk_write(const wb_model *model, const wb_write_options *options,
                                 wb_sink *sink, wb_error *err);
WB_CHECKED wb_status wb_hk_verify(const wb_model *part, const wb_model *source,
                                  const wb_verify_options *options, wb_report *report,
                                  wb_error *err);

/* Passes a file without one. */
WB_CHECKED wb_status wb_hk_check_seal(const wb_file *file, const wb_hk_state *state,
                                      const wb_run *run, wb_error *err);

#endif
