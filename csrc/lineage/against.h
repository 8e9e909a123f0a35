/* Choosing the stored tensor that a delta is coded against. A poor choice costs only space. */
#ifndef WB_LINEAGE_AGAINST_H
#define WB_LINEAGE_AGAINST_H

#include "lineage/state.h"

/* One state's plainly stored tensors, by their stems: their names less ".weight" or the like. It
 * borrows the names. Zero-initialise it. */
typedef struct wb_stems {
    wb_index whole, endings; /* each gives the first link of a chain */
    wb_buffer links;
    size_t seen; /* of the state's stored tensors */
} wb_stems;

/* The stored tensor that `name` derives from. If the name is new, or that tensor is already many
 * deltas deep, a plainly stored one of that name serves, or one whose name differs by a prefix.
 * `*out` is NULL if none lines up with the form. */
WB_CHECKED wb_status wb_choose_against(wb_stems *stems, const wb_state *state, wb_str name,
                                       const wb_form *form, const wb_stored **out, wb_error *err);
void wb_stems_free(wb_stems *stems);

#endif
