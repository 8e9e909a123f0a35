#include "lineage/savepoint.h"

static size_t slot_count(const wb_buffer *slots) {
    return slots->size / sizeof(wb_slot);
}

wb_status wb_state_save(wb_state *state, wb_savepoint *out, wb_error *err) {
    wb_model *tables;
    wb_buffer_put(&out->slots, state->slots.data, state->slots.size);
    WB_TRY(wb_buffer_check(&out->slots, err));
    for (size_t i = 0; i < slot_count(&out->slots); i++)
        wb_tensor_retain(wb_state_slot(state, i)->tensor);
    WB_TRY(wb_model_new(state->tables, &tables, err));
    out->tables = state->tables;
    state->tables = tables;
    out->stored_count = state->stored.size / sizeof(wb_stored);
    return WB_OK;
}

/* The indexes cannot forget a key, so what the branch added keeps its place, without a tensor. */
void wb_state_restore(wb_state *state, wb_savepoint *saved) {
    wb_slot *slot;
    for (size_t i = 0; (slot = wb_state_slot(state, i)); i++) {
        wb_tensor_release(slot->tensor);
        *slot = i < slot_count(&saved->slots) ? ((wb_slot *)saved->slots.data)[i] : (wb_slot){0};
    }
    wb_stored *stored = (wb_stored *)state->stored.data;
    for (size_t i = saved->stored_count; i < state->stored.size / sizeof *stored; i++) {
        wb_tensor_release(stored[i].tensor);
        stored[i].tensor = NULL;
    }
    wb_model_release(state->snapshot);
    wb_model_release(state->tables);
    state->snapshot = NULL;
    state->tables = saved->tables;
    wb_buffer_free(&saved->slots);
    *saved = (wb_savepoint){0};
}

void wb_savepoint_free(wb_savepoint *saved) {
    for (size_t i = 0; i < slot_count(&saved->slots); i++)
        wb_tensor_release(((wb_slot *)saved->slots.data)[i].tensor);
    wb_buffer_free(&saved->slots);
    wb_model_release(saved->tables);
    *saved = (wb_savepoint){0};
}
