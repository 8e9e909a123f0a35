#include "lineage/state.h"

#include "base/bytes.h"
#include "compute/update.h"
#include "lineage/delta.h"
#include "lineage/unpacking.h"
#include "model/op_kinds.h"
#include "model/packed.h"

/* Each level of a stack is a level of recursion when it is read. */
enum { MAX_STACKED = 256 };

bool wb_form_is_storable(const wb_form *form) {
    return !wb_form_is_packed(form) && form->encoding->block_elements;
}

wb_slot *wb_state_slot(const wb_state *state, size_t index) {
    return index < state->slots.size / sizeof(wb_slot) ? (wb_slot *)state->slots.data + index
                                                       : NULL;
}

wb_slot *wb_state_find(const wb_state *state, wb_str name) {
    wb_slot *slot = wb_state_slot(state, wb_index_find(&state->slot_names, name));
    return slot && slot->tensor ? slot : NULL;
}

const wb_stored *wb_state_stored(const wb_state *state, size_t index) {
    return index < state->stored.size / sizeof(wb_stored) ? (wb_stored *)state->stored.data + index
                                                          : NULL;
}

/* A generation's number, then a name. */
static wb_status make_key(wb_state *state, uint32_t generation, wb_str name, wb_str *out,
                          wb_error *err) {
    char *key = wb_arena_alloc(&state->keys, sizeof generation + name.size, 1);
    if (!key)
        return wb_fail_memory(err);
    wb_store_u32(key, generation);
    if (name.size)
        memcpy(key + sizeof generation, name.data, name.size);
    *out = (wb_str){key, sizeof generation + name.size};
    return WB_OK;
}

wb_status wb_state_find_stored(wb_state *state, uint32_t generation, wb_str name,
                               const wb_tensor **out, wb_error *err) {
    wb_str key;
    WB_TRY(make_key(state, generation, name, &key, err));
    const wb_stored *found = wb_state_stored(state, wb_index_find(&state->stored_keys, key));
    *out = found ? found->tensor : NULL;
    return WB_OK;
}

static void drop_snapshot(wb_state *state) {
    wb_model_release(state->snapshot);
    state->snapshot = NULL;
}

/* Puts the slot under its tensor's name. It takes a reference of its own. */
static wb_status assign(wb_state *state, wb_slot value, wb_error *err) {
    size_t position = wb_index_find(&state->slot_names, value.tensor->name), earlier;
    if (position == WB_ABSENT) {
        wb_str name = {wb_arena_copy(&state->keys, value.tensor->name), value.tensor->name.size};
        position = state->slots.size / sizeof(wb_slot);
        if (!name.data || !wb_buffer_grow(&state->slots, sizeof(wb_slot)))
            return wb_fail_memory(err);
        WB_TRY(wb_index_add(&state->slot_names, name, position, &earlier, err));
    }
    wb_slot *slot = (wb_slot *)state->slots.data + position;
    wb_tensor_retain(value.tensor);
    wb_tensor_release(slot->tensor);
    *slot = value;
    return WB_OK;
}

wb_status wb_state_assign(wb_state *state, wb_slot value, wb_error *err) {
    drop_snapshot(state);
    return assign(state, value, err);
}

static wb_status store(wb_state *state, uint32_t generation, const wb_tensor *tensor,
                       wb_error *err) {
    size_t position = state->stored.size / sizeof(wb_stored), earlier;
    wb_str key;
    WB_TRY(make_key(state, generation, tensor->name, &key, err));
    wb_stored *stored = wb_buffer_grow(&state->stored, sizeof *stored);
    if (!stored)
        return wb_fail_memory(err);
    *stored = (wb_stored){wb_tensor_retain(tensor), generation};
    WB_TRY(wb_index_add(&state->stored_keys, key, position, &earlier, err));
    if (earlier != WB_ABSENT)
        return wb_fail(err, WB_ERR_ARGUMENT, "one generation gives it new values twice");
    return assign(state, (wb_slot){stored->tensor, position, 0}, err);
}

wb_status wb_state_start(wb_state *state, const wb_model *base, wb_error *err) {
    WB_TRY(wb_model_new(base, &state->tables, err));
    state->tables->is_checkout = true;
    for (size_t i = 0; i < wb_model_count(base); i++)
        WB_TRY(store(state, 0, wb_model_tensor(base, i), err));
    return WB_OK;
}

void wb_state_free(wb_state *state) {
    for (size_t i = 0; wb_state_slot(state, i); i++)
        wb_tensor_release(wb_state_slot(state, i)->tensor);
    for (size_t i = 0; wb_state_stored(state, i); i++)
        wb_tensor_release(wb_state_stored(state, i)->tensor);
    wb_model_release(state->snapshot);
    wb_model_release(state->tables);
    wb_buffer_free(&state->slots);
    wb_buffer_free(&state->stored);
    wb_index_free(&state->slot_names);
    wb_index_free(&state->stored_keys);
    wb_arena_free(&state->keys);
    *state = (wb_state){0};
}

wb_status wb_state_model(const wb_state *state, wb_model **out, wb_error *err) {
    wb_model *model;
    const wb_slot *slot;
    wb_status status = wb_model_new(state->tables, &model, err);
    WB_TRY(status);
    model->whole = NULL; /* what a generation removes is truly gone */
    for (size_t i = 0; !status && (slot = wb_state_slot(state, i)); i++)
        if (slot->tensor)
            status = wb_model_add(model, slot->tensor->name, slot->tensor, err);
    if (status)
        wb_model_release(model);
    else
        *out = model;
    return status;
}

static wb_status take_snapshot(wb_state *state, wb_error *err) {
    return state->snapshot ? WB_OK : wb_state_model(state, &state->snapshot, err);
}

/* A miss suggests near names. */
static wb_status get(wb_state *state, wb_str name, wb_slot **out, wb_error *err) {
    const wb_tensor *none;
    *out = wb_state_find(state, name);
    if (*out)
        return WB_OK;
    WB_TRY(take_snapshot(state, err));
    WB_TRY(wb_model_get(state->snapshot, name, &none, err));
    return WB_ERR_NOT_FOUND;
}

static wb_status apply_arithmetic(wb_state *state, const wb_op *op, wb_error *err) {
    wb_slot *slot;
    wb_tensor *updated;
    WB_TRY(get(state, op->target, &slot, err));
    if (slot->stacked == MAX_STACKED)
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "more than %d updates are stacked on it: checkpoints of one run replace one "
                       "another, so append each on the same parent",
                       MAX_STACKED);
    WB_TRY(wb_tensor_update(slot->tensor, op, &updated, err));
    wb_tensor_release(slot->tensor);
    slot->tensor = updated;
    slot->stacked++;
    return WB_OK;
}

static wb_status make_stored(wb_state *state, const wb_step *step, wb_tensor **out, wb_error *err) {
    const wb_tensor *against = NULL;
    if (!wb_form_is_storable(&step->form))
        return wb_fail(err, WB_ERR_ARGUMENT, "a record cannot hold %s", step->form.encoding->name);
    if (step->op.kind == WB_OP_REPLACE)
        return wb_tensor_of_source(step->op.target, &step->form,
                                   wb_source_retain(step->op.a->streams[WB_STREAM_DATA]), out, err);
    if (step->has_against) {
        WB_TRY(wb_state_find_stored(state, step->against_generation, step->against, &against, err));
        if (!against || !wb_form_is_storable(&against->form))
            return wb_fail(err, WB_ERR_ARGUMENT,
                           "it is coded against '%.*s' of generation %u, which no ancestor stores",
                           WB_SHOW(step->against), step->against_generation);
    }
    return wb_delta_decode(step, against, out, err);
}

static wb_status apply_stored(wb_state *state, uint32_t generation, const wb_step *step,
                              wb_error *err) {
    wb_tensor *tensor;
    WB_TRY(make_stored(state, step, &tensor, err));
    wb_status status = store(state, generation, tensor, err);
    wb_tensor_release(tensor);
    return status;
}

/* The copy is of the values that a checkout shows, without the precision behind them. */
static wb_status apply_copy(wb_state *state, const wb_op *op, wb_error *err) {
    wb_slot *source;
    WB_TRY(get(state, op->source, &source, err));
    wb_slot copy = *source;
    if (copy.tensor->unrounded && copy.stacked < MAX_STACKED)
        copy.stacked++;
    WB_TRY(wb_tensor_rename(source->tensor, op->target, &copy.tensor, err));
    wb_tensor_release(copy.tensor->unrounded);
    copy.tensor->unrounded = NULL;
    wb_status status = assign(state, copy, err);
    wb_tensor_release(copy.tensor);
    return status;
}

static wb_status apply_remove(wb_state *state, const wb_op *op, wb_error *err) {
    wb_slot *slot;
    WB_TRY(get(state, op->target, &slot, err));
    wb_tensor_release(slot->tensor);
    slot->tensor = NULL;
    return WB_OK;
}

static wb_status apply_value(wb_state *state, const wb_op *op, wb_error *err) {
    if (op->kind == WB_OP_FILE && op->value && op->value->type != WB_TYPE_BYTES)
        return wb_fail(err, WB_ERR_ARGUMENT, "the file '%.*s' must be given as bytes",
                       WB_SHOW(op->target));
    return wb_model_draft(state->tables, op->kind == WB_OP_FILE ? WB_FILES : WB_METADATA,
                          op->target, op->value, err);
}

static wb_status apply_step(wb_state *state, uint32_t generation, const wb_step *step,
                            wb_error *err) {
    switch (wb_op_effect_of(step->op.kind)) {
    case WB_EFFECT_ARITHMETIC:
        return apply_arithmetic(state, &step->op, err);
    case WB_EFFECT_STORE:
        return apply_stored(state, generation, step, err);
    case WB_EFFECT_COPY:
        return apply_copy(state, &step->op, err);
    case WB_EFFECT_REMOVE:
        return apply_remove(state, &step->op, err);
    default:
        return apply_value(state, &step->op, err);
    }
}

wb_status wb_state_apply(wb_state *state, uint32_t generation, const wb_step *step, wb_error *err) {
    const wb_op *op = &step->op;
    wb_op_effect effect = wb_op_effect_of(op->kind);
    WB_TRY(wb_state_unpack_for(state, op, err));
    wb_status status = apply_step(state, generation, step, err);
    if (effect == WB_EFFECT_ENTRY)
        return status;
    if (effect != WB_EFFECT_ARITHMETIC)
        drop_snapshot(state);
    if (status && status != WB_ERR_NOT_FOUND)
        wb_error_name_tensor(err, op->target);
    return status;
}
