/* The model that a run of steps has made so far. Appending and replaying both go through it, so
 * whatever an append accepts can be checked out. */
#ifndef WB_LINEAGE_STATE_H
#define WB_LINEAGE_STATE_H

#include "lineage/manifest.h"

/* A tensor whose bytes lie in the base or in a record, and so may be coded against. */
typedef struct wb_stored {
    wb_tensor *tensor;
    uint32_t generation;
} wb_stored;

typedef struct wb_slot {
    wb_tensor *tensor; /* NULL once it is removed */
    size_t stored;     /* the position of the stored tensor that it derives from */
    unsigned stacked;  /* arithmetic operations since then */
} wb_slot;

/* Zero-initialise it. */
typedef struct wb_state {
    wb_model *tables;   /* a draft of the metadata and files, without tensors */
    wb_model *snapshot; /* made on demand, and dropped by a change of names */
    wb_buffer slots, stored;
    wb_index slot_names, stored_keys;
    wb_arena keys;
} wb_state;

WB_CHECKED wb_status wb_state_start(wb_state *state, const wb_model *base, wb_error *err);
void wb_state_free(wb_state *state);

/* A step that does not fit is WB_ERR_ARGUMENT or WB_ERR_NOT_FOUND. */
WB_CHECKED wb_status wb_state_apply(wb_state *state, uint32_t generation, const wb_step *step,
                                    wb_error *err);
/* Puts the slot under its tensor's name, with a reference of its own. */
WB_CHECKED wb_status wb_state_assign(wb_state *state, wb_slot value, wb_error *err);
WB_CHECKED wb_status wb_state_model(const wb_state *state, wb_model **out, wb_error *err);

/* These give NULL for what does not exist, and pointers that the next step invalidates. */
wb_slot *wb_state_find(const wb_state *state, wb_str name);
wb_slot *wb_state_slot(const wb_state *state, size_t index);
const wb_stored *wb_state_stored(const wb_state *state, size_t index);

/* What that generation stored under that name, or NULL. */
WB_CHECKED wb_status wb_state_find_stored(wb_state *state, uint32_t generation, wb_str name,
                                          const wb_tensor **out, wb_error *err);

/* Whether a step may hold the tensor's bytes as they are: one stream, of a fixed geometry. */
bool wb_form_is_storable(const wb_form *form);

#endif
