/* Going back to an earlier state, so that the branches of a history need not each be replayed from
 * the base. A restored state serves for applying steps, not for appending. */
#ifndef WB_LINEAGE_SAVEPOINT_H
#define WB_LINEAGE_SAVEPOINT_H

#include "lineage/state.h"

/* Zero-initialise it. */
typedef struct wb_savepoint {
    wb_model *tables;
    wb_buffer slots;
    size_t stored_count;
} wb_savepoint;

WB_CHECKED wb_status wb_state_save(wb_state *state, wb_savepoint *out, wb_error *err);
/* Leaves the savepoint as new. */
void wb_state_restore(wb_state *state, wb_savepoint *saved);
void wb_savepoint_free(wb_savepoint *saved);

#endif
