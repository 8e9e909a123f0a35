/* A weighted sum of low-rank updates of one tensor, as one such update. The factors are set side by
 * side, since averaging them would add cross terms. */
#ifndef WB_LINEAGE_COMBINE_PAIRS_H
#define WB_LINEAGE_COMBINE_PAIRS_H

#include "arch/converter.h"

typedef struct wb_step_link {
    const wb_op *op;
    struct wb_step_link *next;
} wb_step_link;

/* What one adapter does to one tensor: perhaps new values, and then some arithmetic. */
typedef struct wb_tensor_edit {
    const wb_op *start; /* or NULL */
    bool copies_change; /* the start is a copy of what the adapter has changed */
    wb_step_link *first, *last;
} wb_tensor_edit;

typedef struct wb_pair_sum {
    wb_converter *converter; /* holds the new operands */
    const wb_run *run;
    const wb_tensor *start;  /* what every edit's arithmetic starts from */
    const wb_tensor *result; /* the sum that the update is to give */
    const wb_tensor_edit *edits;
    const double *weights;
    size_t count;
    bool with_norms; /* give a DoRA, even if no edit of this tensor is one */
} wb_pair_sum;

/* Adds the operations to a list of wb_op. False, with nothing added, if the edits are not all LoRAs
 * or DoRAs, or if no such update gives their sum. */
bool wb_add_pair_sum(const wb_pair_sum *sum, wb_buffer *ops);

#endif
