/* Finds tied tensors, which read the same stored bytes, without comparing every pair. */
#ifndef WB_MODEL_TIES_H
#define WB_MODEL_TIES_H

#include "base/arena.h"
#include "base/buffer.h"
#include "base/index.h"
#include "model/tensor.h"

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

#endif
