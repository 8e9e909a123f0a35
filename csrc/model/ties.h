/* Finds tied tensors, which read the same stored bytes, without comparing every pair. */
#ifndef WB_MODEL_TIES_H
#define WB_MODEL_TIES_H

#include "base/arena.h"
#include "base/buffer.h"
#include "base/index.h"
#include "model/model.h"

/* It borrows the tensors. Zero-initialise it. */
typedef struct wb_ties {
    wb_index by_storage;
    wb_buffer tensors; /* of pointers */
    wb_arena keys;
} wb_ties;

/* The first tensor added that this one is tied to, or NULL. */
const wb_tensor *wb_ties_find(const wb_ties *ties, const wb_tensor *tensor);
WB_CHECKED wb_status wb_ties_add(wb_ties *ties, const wb_tensor *tensor, wb_error *err);
void wb_ties_free(wb_ties *ties);

/* Keeps tied tensors tied while a model is re-encoded into another. Zero-initialise it, and show it
 * every tensor of the model before the first is encoded. */
typedef struct wb_tie_keeper {
    wb_ties merged;  /* the tensors that have unrounded values */
    wb_ties encoded; /* the caller adds each tensor whose re-encoding may be shared */
} wb_tie_keeper;

WB_CHECKED wb_status wb_tie_keeper_show(wb_tie_keeper *keeper, const wb_tensor *tensor,
                                        wb_error *err);
/* What a twin of the tensor has become in `result`, if it is in that encoding; or NULL. */
const wb_tensor *wb_tie_keeper_shared(const wb_tie_keeper *keeper, const wb_tensor *tensor,
                                      const wb_model *result, const wb_encoding *encoding);
/* The merged tensor that this one is or is a copy of, as a tied head may be; or NULL. That one's
 * values are the ones to round. */
const wb_tensor *wb_tie_keeper_merged(const wb_tie_keeper *keeper, const wb_tensor *tensor);
void wb_tie_keeper_free(wb_tie_keeper *keeper);

#endif
