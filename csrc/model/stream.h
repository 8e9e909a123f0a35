/* The streaming loop: tensors' stored bytes are checksummed, and perhaps written, in chunks that
 * any thread may take. Memory stays bounded, and the result does not depend on the threads. */
#ifndef WB_MODEL_STREAM_H
#define WB_MODEL_STREAM_H

#include "model/tensor.h"

typedef struct wb_placement {
    const wb_tensor *tensor;           /* NULL is passed over */
    uint64_t offsets[WB_STREAM_COUNT]; /* in the output file */
    uint32_t crc;                      /* result: CRC-32C of the streams, one after the other */
} wb_placement;

/* Fills in each CRC, writing the bytes to `output` unless it is NULL. What the bytes derive from
 * is checked against its stored checksums, so damage is never given a fresh one. */
WB_CHECKED wb_status wb_stream_tensors(wb_placement *placements, size_t count,
                                       const wb_file *output, const wb_run *run, wb_error *err);

/* Only fills in each CRC, of streams that need no preparing or have had it. */
WB_CHECKED wb_status wb_stream_checksums(wb_placement *placements, size_t count, const wb_run *run,
                                         wb_error *err);

/* WB_ERR_CHECKSUM, naming the tensor, if it has a stored CRC other than `actual`. */
WB_CHECKED wb_status wb_tensor_match_crc(const wb_tensor *tensor, uint32_t actual, wb_error *err);

/* Whether the form and every stored byte are equal. Both tensors must be prepared. */
WB_CHECKED wb_status wb_tensor_same_bytes(const wb_tensor *a, const wb_tensor *b, const wb_run *run,
                                          bool *same, wb_error *err);

#endif
