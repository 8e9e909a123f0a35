#include "lineage/unpacking.h"

#include "arch/unpack/bundles.h"
#include "base/text.h"
#include "model/op_kinds.h"

static const wb_tensor *find_in_state(const void *state, wb_str name) {
    const wb_slot *slot = wb_state_find(state, name);
    return slot ? slot->tensor : NULL;
}

static wb_status find_codes(const wb_state *state, wb_str weight, const wb_tensor **out,
                            wb_error *err) {
    return wb_bundle_codes(state->tables, find_in_state, state, weight, out, err);
}

/* ---- Replaying ------------------------------------------------------------------------------ */

static wb_status apply(wb_state *state, wb_op op, wb_error *err) {
    return wb_state_apply(state, 0, &(wb_step){.op = op}, err);
}

static wb_status take_tensors(wb_state *state, const wb_model *packed, const wb_model *unpacked,
                              wb_error *err) {
    const wb_tensor *tensor, *codes;
    for (size_t i = 0; (tensor = wb_model_tensor(unpacked, i)); i++) {
        if (tensor == wb_model_find(packed, tensor->name))
            continue;
        WB_TRY(find_codes(state, tensor->name, &codes, err));
        size_t stored = codes ? wb_state_find(state, codes->name)->stored : 0;
        WB_TRY(wb_state_assign(state, (wb_slot){(wb_tensor *)tensor, stored, 0}, err));
    }
    for (size_t i = 0; (tensor = wb_model_tensor(packed, i)); i++)
        if (!wb_model_find(unpacked, tensor->name))
            WB_TRY(apply(state, (wb_op){.kind = WB_OP_REMOVE, .target = tensor->name}, err));
    return WB_OK;
}

/* Unpacking adds no key, and those that it leaves alone share their bytes. */
static wb_status take_table(wb_state *state, const wb_model *packed, const wb_model *unpacked,
                            wb_op_kind kind, wb_error *err) {
    wb_table table = kind == WB_OP_FILE ? WB_FILES : WB_METADATA;
    wb_op op = {.kind = kind};
    const wb_value *before;
    for (size_t i = 0; (before = wb_model_entry(packed, table, i, &op.target)); i++) {
        op.value = wb_model_lookup(unpacked, table, op.target);
        if (!op.value || op.value->data.data != before->data.data)
            WB_TRY(apply(state, op, err));
    }
    return WB_OK;
}

static wb_status unpack_state(wb_state *state, wb_error *err) {
    wb_model *packed, *unpacked = NULL;
    WB_TRY(wb_state_model(state, &packed, err));
    wb_status status = wb_model_unpack(packed, &unpacked, err);
    if (!status)
        status = take_tensors(state, packed, unpacked, err);
    if (!status)
        status = take_table(state, packed, unpacked, WB_OP_METADATA, err);
    if (!status)
        status = take_table(state, packed, unpacked, WB_OP_FILE, err);
    wb_model_release(unpacked);
    wb_model_release(packed);
    return status;
}

wb_status wb_state_unpack_for(wb_state *state, const wb_op *op, wb_error *err) {
    const wb_tensor *codes = NULL;
    if (wb_op_effect_of(op->kind) == WB_EFFECT_ARITHMETIC ||
        (op->kind == WB_OP_COPY && wb_str_equal(op->source, op->target)))
        WB_TRY(find_codes(state, op->target, &codes, err));
    return codes ? unpack_state(state, err) : WB_OK;
}

/* ---- Appending ------------------------------------------------------------------------------ */

static wb_status add_unpacking(wb_step_builder *builder, wb_str weight, wb_error *err) {
    wb_str name = {wb_arena_copy(&builder->arena, weight), weight.size};
    if (!name.data)
        return wb_fail_memory(err);
    return wb_step_builder_add(builder,
                               &(wb_op){.kind = WB_OP_COPY, .target = name, .source = name}, err);
}

static wb_status unpack_if_packed(wb_step_builder *builder, wb_error *err) {
    wb_model *parent;
    wb_bundles bundles = {0};
    WB_TRY(wb_state_model(builder->state, &parent, err));
    wb_status status = wb_bundles_find(parent, &bundles, err);
    if (!status && wb_bundle_at(&bundles, 0))
        status = add_unpacking(builder, wb_bundle_at(&bundles, 0)->name, err);
    wb_bundles_free(&bundles);
    wb_model_release(parent);
    return status;
}

/* A config that no longer speaks of packed weights must not go with any. */
static wb_status unpack_for_file(wb_step_builder *builder, const wb_op *op, wb_error *err) {
    wb_model *after;
    bool was_declared, is_declared = true;
    WB_TRY(wb_model_declares_scheme(builder->state->tables, &was_declared, err));
    if (!was_declared || !wb_str_is(op->target, "config.json"))
        return WB_OK;
    WB_TRY(wb_model_new(NULL, &after, err));
    wb_status status = wb_model_set(after, WB_FILES, op->target, op->value, err);
    if (!status)
        status = wb_model_declares_scheme(after, &is_declared, err);
    wb_model_release(after);
    return status || is_declared ? status : unpack_if_packed(builder, err);
}

wb_status wb_step_builder_unpack_for(wb_step_builder *builder, const wb_op *op, wb_error *err) {
    const wb_tensor *codes = NULL;
    if (op->kind == WB_OP_FILE)
        return unpack_for_file(builder, op, err);
    if (op->kind == WB_OP_COPY)
        WB_TRY(find_codes(builder->state, op->source, &codes, err));
    if (codes)
        return wb_str_equal(op->source, op->target) ? WB_OK
                                                    : add_unpacking(builder, op->source, err);
    bool stores = op->kind == WB_OP_REPLACE || op->kind == WB_OP_DELTA;
    if (stores || op->kind == WB_OP_COPY || op->kind == WB_OP_REMOVE)
        WB_TRY(find_codes(builder->state, op->target, &codes, err));
    bool gives_new_codes = codes && stores && op->a && wb_str_equal(codes->name, op->target) &&
                           wb_form_equal(&codes->form, &op->a->form);
    return codes && !gives_new_codes ? add_unpacking(builder, op->target, err) : WB_OK;
}

wb_status wb_step_builder_unpack_for_model(wb_step_builder *builder, const wb_model *model,
                                           wb_error *err) {
    bool is_packed;
    WB_TRY(wb_model_is_packed(model, &is_packed, err));
    return is_packed ? WB_OK : unpack_if_packed(builder, err);
}
