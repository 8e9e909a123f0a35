/* HK's appendix as the container defines it: records back to back, each a header, a name, a
 * target and a payload. Nothing here looks inside a payload. */
#ifndef WB_LINEAGE_APPENDIX_H
#define WB_LINEAGE_APPENDIX_H

#include "base/bytes.h"
#include "formats/hk/edit.h"
#include "hash/hash.h"

enum { WB_FRAME_SIZE = 80, WB_FRAME_FLAGS_AT = 1, WB_FRAME_METRICS = 4, WB_FRAME_ACTIVE = 1 };

/* HK's entry types. A record is written with 0, and storing its real kind commits it. */
enum { WB_UNCOMMITTED, WB_LORA_ADAPTER, WB_DELTA_PATCH, WB_NEW_LAYER, WB_LAST_RECORD_KIND = 6 };

extern const char *const wb_record_kinds[WB_LAST_RECORD_KIND + 1];
extern const char *const wb_frame_metric_names[WB_FRAME_METRICS];

/* Where a record lies, and all of it but the payload. */
typedef struct wb_frame {
    uint64_t offset;
    uint8_t kind, flags;
    uint16_t reserved;
    uint32_t generation;
    uint64_t timestamp;
    uint8_t link[WB_SHA256_SIZE]; /* HK's parent_hash */
    float metrics[WB_FRAME_METRICS];
    uint32_t crc32; /* of the payload; 0 if its writer gave none */
    uint64_t size;  /* of the payload */
    wb_str name, target;
} wb_frame;

static inline uint64_t wb_frame_payload(const wb_frame *frame) {
    return frame->offset + WB_FRAME_SIZE + frame->name.size + frame->target.size;
}

/* Where the next record starts. The last one's padding may be missing from the file. */
static inline uint64_t wb_frame_end(const wb_frame *frame) {
    return wb_round_up(wb_frame_payload(frame) + frame->size, 8);
}

static inline bool wb_frame_changes_weights(const wb_frame *frame) {
    return frame->kind <= WB_NEW_LAYER;
}

void wb_frame_encode(const wb_frame *frame, uint8_t out[WB_FRAME_SIZE]);
/* Writes all but the kind, the payload and the padding. */
WB_CHECKED wb_status wb_frame_write(const wb_file *file, const wb_frame *frame, wb_error *err);
/* Whether the file still has this header there, whatever its flags. */
WB_CHECKED wb_status wb_frame_is_in_place(const wb_file *file, const wb_frame *frame, bool *out,
                                          wb_error *err);
/* Starts the message with the file and the record, and returns the error's status. */
wb_status wb_frame_blame(const wb_file *file, const wb_frame *frame, wb_error *err);

/* What one pass over a record yields. */
typedef struct wb_sums {
    uint8_t link[WB_SHA256_SIZE];   /* the next record's parent_hash */
    uint8_t digest[WB_SHA256_SIZE]; /* of the whole record, less its ACTIVE flag */
    uint32_t crc32;
} wb_sums;

WB_CHECKED wb_status wb_frame_sum(const wb_file *file, const wb_frame *frame, const wb_run *run,
                                  wb_sums *out, wb_error *err);
/* WB_ERR_CHECKSUM if the record has a CRC other than `actual`. */
WB_CHECKED wb_status wb_frame_match_crc(const wb_file *file, const wb_frame *frame, uint32_t actual,
                                        wb_error *err);

/* What follows the last whole record. */
typedef enum wb_tail {
    WB_TAIL_NONE,
    WB_TAIL_UNFINISHED, /* what an interrupted append leaves */
    WB_TAIL_STRAY,      /* bytes that no append leaves, with no record among them */
    WB_TAIL_HIDING      /* a damaged header, which puts committed records out of reach */
} wb_tail;

/* Zero-initialise it. */
typedef struct wb_appendix {
    bool ignores_tail; /* set before the scan, if the tail is known to be an append under way */
    wb_hk_state state;
    wb_frame *frames;
    size_t count;
    uint64_t end; /* where the next record belongs */
    wb_tail tail;
    wb_buffer list;
    wb_arena names;
} wb_appendix;

WB_CHECKED wb_status wb_appendix_scan(const wb_file *file, const wb_run *run, wb_appendix *out,
                                      wb_error *err);
void wb_appendix_free(wb_appendix *appendix);
/* WB_ERR_LINEAGE, saying what the tail is and what to do about it, unless there is none. */
WB_CHECKED wb_status wb_appendix_match_end(const wb_appendix *appendix, const wb_file *file,
                                           wb_error *err);

#endif
