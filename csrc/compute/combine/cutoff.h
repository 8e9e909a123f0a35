/* Finding exactly the largest changes of a tensor, without holding or sorting them. */
#ifndef WB_COMPUTE_COMBINE_CUTOFF_H
#define WB_COMPUTE_COMBINE_CUTOFF_H

#include "model/tensor.h"

/* A change is kept if its size is above `size`, or equals that at a position before `end`. */
typedef struct wb_cutoff {
    uint32_t size;
    uint64_t end;
} wb_cutoff;

/* Keeps `keep` changes, which is 1 or more. Both tensors are prepared for values. */
WB_CHECKED wb_status wb_find_cutoff(wb_tensor *tensor, wb_tensor *base, uint64_t keep,
                                    const wb_run *run, wb_cutoff *out, wb_error *err);

#endif
