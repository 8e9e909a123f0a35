/* The JSON that describes a generation. docs/lineage-format.md specifies it. */
#ifndef WB_LINEAGE_MANIFEST_H
#define WB_LINEAGE_MANIFEST_H

#include "base/json.h"
#include "model/model.h"

/* A payload has the oldest version that can express it. */
enum {
    WB_VERSION_PLAIN = 1,
    WB_VERSION_SHARED = 2,
    WB_VERSION_DIFFERENCES = 3,
    WB_NEWEST_VERSION = WB_VERSION_DIFFERENCES,
};

/* An operation as it is stored. The operands are the payload's tensors: a delta's are its chunks
 * and their index, and a value's is its bytes. */
typedef struct wb_step {
    wb_op op;
    wb_form form; /* of the tensor that a replacement or a delta yields */
    /* Deltas. */
    uint32_t planes, crc;
    bool differences; /* each chunk says whether it is coded as planes or as differences */
    bool has_against;
    uint32_t against_generation;
    wb_str against;
    char sha256[WB_DIGEST_HEX]; /* of a shared value; otherwise empty */
} wb_step;

/* A shared value whose bytes lie in an earlier record. */
typedef struct wb_loan {
    char sha256[WB_DIGEST_HEX];
    uint32_t generation;
} wb_loan;

typedef struct wb_operand_name {
    char text[sizeof "shared." + WB_DIGEST_HEX];
} wb_operand_name;

wb_operand_name wb_name_shared(const char *sha256);

typedef struct wb_manifest {
    uint32_t version;
    char previous[WB_DIGEST_HEX]; /* the digest of the record before it in the file */
    char id[WB_DIGEST_HEX], parent_id[WB_DIGEST_HEX];
    char base[WB_DIGEST_HEX]; /* the fingerprint, which is also the base's id */
    uint32_t parent, header_crc;
    const wb_metric *metrics;
    size_t metric_count;
    const wb_loan *loans;
    size_t loan_count;
    wb_str details, run_name;
    wb_str operations_text;
    const wb_json *operations; /* when read */
} wb_manifest;

/* Writes the steps as JSON, and adds their operands under their stored names: to `shared` if they
 * are shared values, and otherwise to `operands`. */
WB_CHECKED wb_status wb_steps_put(wb_buffer *out, const wb_step *steps, size_t count,
                                  wb_model *operands, wb_model *shared, wb_error *err);
/* `previous` and `id` come first, where they can be found and patched without parsing. */
void wb_manifest_put(wb_buffer *out, const wb_manifest *manifest);
/* The bytes that stand for a value in a payload. */
void wb_step_put_value(wb_buffer *out, const wb_value *value);

/* The results of these two live as long as the document. */
WB_CHECKED wb_status wb_manifest_parse(wb_model *document, wb_str text, wb_manifest *out,
                                       wb_error *err);
WB_CHECKED wb_status wb_steps_parse(wb_model *document, const wb_json *operations, wb_step **out,
                                    wb_error *err);

#endif
