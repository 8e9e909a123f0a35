/* An exact delta: a tensor coded against an earlier one, in independent chunks. Floats are coded
 * as differences (codec/differences.h). Other types, and floats with patterns, are XORed, split
 * into byte planes and compressed. */
#ifndef WB_LINEAGE_DELTA_H
#define WB_LINEAGE_DELTA_H

#include "lineage/manifest.h"
#include "os/stage.h"

/* The most deltas that reading one tensor may pass through. */
enum { WB_MAX_DELTA_CHAIN = 8 };

/* How many deltas a read of the tensor's stored bytes passes through. */
unsigned wb_delta_depth(const wb_tensor *tensor);

/* The lazy tensor that a delta step yields. `against` may be NULL. */
WB_CHECKED wb_status wb_delta_decode(const wb_step *step, const wb_tensor *against, wb_tensor **out,
                                     wb_error *err);

/* Holds compressed chunks in a nameless file until the record's size is known. Zero-initialise it;
 * the chunks stay readable until wb_stage_end. */
typedef struct wb_delta_spool {
    wb_stage stage;
    uint64_t size;
} wb_delta_spool;

/* Codes a prepared tensor, sets the step's coding and CRC, and gives its two operands. */
WB_CHECKED wb_status wb_delta_encode(const wb_tensor *tensor, const wb_tensor *against,
                                     wb_delta_spool *spool, const wb_run *run, wb_step *step,
                                     wb_tensor *operands[2], wb_error *err);

#endif
