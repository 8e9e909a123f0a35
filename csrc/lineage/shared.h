/* Shared values. Every checkpoint of a run sets the same tokenizer, so a large file or metadata
 * value is named by its hash: one record holds its bytes, and later ones borrow them. */
#ifndef WB_LINEAGE_SHARED_H
#define WB_LINEAGE_SHARED_H

#include "lineage/history.h"

/* For a new record. Names its large values by their hashes, takes the operand from each step whose
 * value a recent record holds, and adds a wb_loan for it to `loans`. */
WB_CHECKED wb_status wb_shared_plan(const wb_history *history, wb_step *steps, size_t count,
                                    wb_buffer *loans, wb_error *err);

/* The value that the record at `frame` borrows, as a new reference, and the record that holds it.
 * It is WB_ERR_LINEAGE if there is none. */
WB_CHECKED wb_status wb_shared_find(const wb_history *history, const wb_frame *frame,
                                    const wb_loan *loan, wb_tensor **out, const wb_frame **holder,
                                    wb_error *err);
/* Adds the values that a payload borrows to its document, where wb_steps_parse finds them. */
WB_CHECKED wb_status wb_shared_borrow(const wb_history *history, const wb_frame *frame,
                                      const wb_payload *payload, wb_error *err);
/* Reads a borrowed value, and so checks it against its holder's checksums. */
WB_CHECKED wb_status wb_shared_check(const wb_history *history, const wb_frame *frame,
                                     const wb_loan *loan, wb_error *err);

#endif
