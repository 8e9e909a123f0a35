#include "lineage/step_builder.h"

#include <float.h>
#include <stdlib.h>

#include "arch/tokenizer/tokenizer.h"
#include "base/bytes.h"
#include "base/text.h"
#include "model/op_kinds.h"
#include "model/packed.h"
#include "model/stream.h"
#include "model/ties.h"

void wb_step_builder_free(wb_step_builder *builder) {
    for (size_t i = 0; i < builder->owned.size / sizeof(wb_tensor *); i++)
        wb_tensor_release(((wb_tensor **)builder->owned.data)[i]);
    wb_buffer_free(&builder->owned);
    for (size_t i = 0; i < builder->models.size / sizeof(wb_model *); i++)
        wb_model_release(((wb_model **)builder->models.data)[i]);
    wb_buffer_free(&builder->models);
    wb_buffer_free(&builder->steps);
    wb_arena_free(&builder->arena);
    wb_stems_free(&builder->stems);
    wb_stage_end(&builder->spool.stage);
}

/* Room for `count` references that last as long as the builder; valid until the next call. */
static wb_status own(wb_step_builder *builder, size_t count, wb_tensor ***out, wb_error *err) {
    *out = (wb_tensor **)wb_buffer_grow(&builder->owned, count * sizeof(wb_tensor *));
    return *out ? WB_OK : wb_fail_memory(err);
}

static wb_status push(wb_step_builder *builder, const wb_step *step, wb_error *err) {
    wb_buffer_put(&builder->steps, step, sizeof *step);
    return wb_buffer_check(&builder->steps, err);
}

static wb_status apply_and_push(wb_step_builder *builder, const wb_step *step, wb_error *err) {
    WB_TRY(wb_state_apply(builder->state, builder->generation, step, err));
    return push(builder, step, err);
}

static bool is_plain_array(const wb_form *form) {
    return wb_encoding_is_dense(form->encoding) && form->encoding->safetensors &&
           form->layout == WB_ROW_MAJOR;
}

/* Infinities have their uses in a tensor, as in a mask, but none in arithmetic. */
static wb_status refuse_diverged(const wb_step_builder *builder, const wb_op *op,
                                 const wb_tensor *operand, wb_error *err) {
    wb_stats stats;
    WB_TRY(wb_tensor_stats(operand, NULL, 0, builder->run, &stats, err));
    bool infinite = stats.infs || stats.min < -FLT_MAX || stats.max > FLT_MAX;
    if (!stats.nans && (!infinite || wb_op_effect_of(op->kind) != WB_EFFECT_ARITHMETIC))
        return WB_OK;
    wb_error_set(err, wb_tensor_status_for_values(operand),
                 "the adapter holds %s, so its training has diverged: append an earlier checkpoint",
                 stats.nans ? "NaN" : "an infinite value");
    wb_error_name_tensor(err, op->target);
    return err->status;
}

/* ---- Arithmetic ----------------------------------------------------------------------------- */

static wb_status accept_operand(wb_step_builder *builder, const wb_op *op,
                                const wb_tensor **operand, wb_error *err) {
    wb_tensor **decoded;
    WB_TRY(refuse_diverged(builder, op, *operand, err));
    if (is_plain_array(&(*operand)->form))
        return WB_OK;
    WB_TRY(own(builder, 1, &decoded, err));
    WB_TRY(wb_tensor_encode(*operand, WB_ENCODING(WB_F32), NULL, decoded, err));
    *operand = *decoded;
    return WB_OK;
}

static wb_status add_arithmetic(wb_step_builder *builder, wb_step step, bool has_b, wb_error *err) {
    wb_op *op = &step.op;
    WB_TRY(accept_operand(builder, op, &op->a, err));
    if (has_b)
        WB_TRY(accept_operand(builder, op, &op->b, err));
    return apply_and_push(builder, &step, err);
}

/* ---- New values ----------------------------------------------------------------------------- */

static wb_status code_delta(wb_step_builder *builder, wb_step *step, wb_turn *turn, wb_error *err) {
    const wb_stored *against;
    wb_tensor **operands;
    WB_TRY(wb_choose_against(&builder->stems, builder->state, step->op.target, &step->form,
                             &against, err));
    if (against) {
        step->has_against = true;
        step->against_generation = against->generation;
        step->against = against->tensor->name;
        /* A delta checks its own chunks as it is read. */
        wb_pass pass = {builder->run, wb_delta_depth(against->tensor) == 0, turn};
        WB_TRY(wb_tensor_prepare(against->tensor, &pass, err));
    }
    if (!builder->spool.stage.file)
        WB_TRY(wb_stage_begin(builder->path, &builder->spool.stage, err));
    WB_TRY(own(builder, 2, &operands, err));
    WB_TRY(wb_delta_encode(step->op.a, against ? against->tensor : NULL, &builder->spool,
                           builder->run, step, operands, err));
    step->op.a = operands[0];
    step->op.b = operands[1];
    return WB_OK;
}

/* safetensors has no block types, so their bytes go in as they are. */
static wb_status as_bytes(wb_step_builder *builder, const wb_tensor **tensor, wb_error *err) {
    const wb_source *data = (*tensor)->streams[WB_STREAM_DATA];
    wb_form form = {.encoding = WB_ENCODING(WB_UINT8), .ndim = 1, .shape = {data->size}};
    wb_tensor **bytes;
    WB_TRY(own(builder, 1, &bytes, err));
    WB_TRY(wb_tensor_of_source(wb_cstr(""), &form, wb_source_retain(data), bytes, err));
    *tensor = *bytes;
    return WB_OK;
}

static wb_status expand(wb_step_builder *builder, wb_op *op, wb_turn *turn, wb_error *err) {
    wb_tensor **dense;
    WB_TRY(wb_tensor_require_values(op->a, err));
    WB_TRY(own(builder, 1, &dense, err));
    WB_TRY(wb_packed_expand(op->a, dense, err));
    wb_report_add(builder->report, WB_NOTE_FALLBACK,
                  "tensor '%.*s' is stored as row-major %s, with the same values: a record cannot "
                  "hold %s in the layout %s",
                  WB_SHOW(op->target), (*dense)->form.encoding->name, op->a->form.encoding->name,
                  wb_layout_name(op->a->form.layout));
    op->a = *dense;
    return wb_tensor_prepare(op->a, &(wb_pass){builder->run, true, turn}, err);
}

static wb_status add_copy(wb_step_builder *builder, wb_str target, wb_str source, wb_error *err) {
    wb_step step = {.op = {.kind = WB_OP_COPY, .target = target, .source = source}};
    return apply_and_push(builder, &step, err);
}

static wb_status add_values_in_turn(wb_step_builder *builder, wb_step step, wb_turn *turn,
                                    wb_error *err) {
    wb_op *op = &step.op;
    const wb_slot *slot = wb_state_find(builder->state, op->target);
    bool same = false;
    WB_TRY(wb_tensor_prepare(op->a, &(wb_pass){builder->run, true, turn}, err));
    if (slot) {
        WB_TRY(wb_tensor_prepare(slot->tensor, &(wb_pass){builder->run, false, turn}, err));
        WB_TRY(wb_tensor_same_bytes(slot->tensor, op->a, builder->run, &same, err));
    }
    /* Equal to a rounded result: from here on it is those very values, in any encoding. */
    if (same)
        return slot->tensor->unrounded ? add_copy(builder, op->target, op->target, err) : WB_OK;
    if (!wb_form_is_storable(&op->a->form))
        WB_TRY(expand(builder, op, turn, err));
    if (builder->is_adapter && wb_encoding_holds_weights(op->a->form.encoding))
        WB_TRY(refuse_diverged(builder, op, op->a, err));
    step.form = wb_form_as(&op->a->form, op->a->form.encoding);
    op->kind = builder->uncompressed ? WB_OP_REPLACE : op->kind;
    if (op->kind == WB_OP_DELTA)
        WB_TRY(code_delta(builder, &step, turn, err));
    else if (!is_plain_array(&op->a->form))
        WB_TRY(as_bytes(builder, &op->a, err));
    return apply_and_push(builder, &step, err);
}

static wb_status add_values(wb_step_builder *builder, wb_step step, wb_error *err) {
    wb_turn turn = {0};
    wb_status status = add_values_in_turn(builder, step, &turn, err);
    wb_turn_end(&turn);
    return status;
}

/* ---- Metadata and files --------------------------------------------------------------------- */

static wb_table table_of(wb_op_kind kind) {
    return kind == WB_OP_FILE ? WB_FILES : WB_METADATA;
}

static bool same_value(const wb_value *a, const wb_value *b) {
    return a && a->type == b->type && a->bits == b->bits && wb_str_equal(a->data, b->data) &&
           (a->type != WB_TYPE_ARRAY || (a->item_type == b->item_type && a->count == b->count));
}

/* What is stored is the value as the model took it: a plain number has its width by then. */
static wb_status add_value(wb_step_builder *builder, wb_step step, wb_error *err) {
    wb_op *op = &step.op;
    WB_TRY(wb_state_apply(builder->state, builder->generation, &step, err));
    if (!op->value)
        return push(builder, &step, err);
    wb_value *taken = wb_arena_alloc(&builder->arena, 1, sizeof *taken);
    wb_tensor **operand;
    if (!taken)
        return wb_fail_memory(err);
    *taken = *wb_model_lookup(builder->state->tables, table_of(op->kind), op->target);
    WB_TRY(own(builder, 1, &operand, err));
    wb_buffer bytes = {0};
    wb_step_put_value(&bytes, taken);
    uint64_t size = bytes.size;
    WB_TRY(wb_tensor_wrap((wb_memory){bytes.data, size, free, bytes.data}, WB_ENCODING(WB_UINT8), 1,
                          &size, operand, err));
    WB_TRY(wb_buffer_check(&bytes, err));
    op->value = taken;
    op->a = *operand;
    return push(builder, &step, err);
}

/* ---- Operations and whole models ------------------------------------------------------------ */

wb_status wb_step_builder_add(wb_step_builder *builder, const wb_op *op, wb_error *err) {
    const wb_op_traits *traits = wb_op_traits_of(op->kind);
    bool computes = traits && traits->effect == WB_EFFECT_ARITHMETIC;
    bool stores = traits && traits->effect == WB_EFFECT_STORE;
    bool has_a = computes || stores, has_b = has_a && traits->operands == 2;
    if (!traits || (has_a && !op->a) || (has_b && !op->b))
        return wb_fail(err, WB_ERR_ARGUMENT, "the operation on '%.*s' lacks a kind or an operand",
                       WB_SHOW(op->target));
    if (!wb_utf8_valid(op->target) || !wb_utf8_valid(op->source))
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "'%.*s': a record's manifest is JSON, which holds only UTF-8 names",
                       WB_SHOW(op->target));
    wb_step step = {.op = *op};
    step.op.a = has_a ? op->a : NULL;
    step.op.b = has_b ? op->b : NULL;
    if (computes)
        return add_arithmetic(builder, step, has_b, err);
    if (stores)
        return add_values(builder, step, err);
    return traits->effect == WB_EFFECT_ENTRY ? add_value(builder, step, err)
                                             : apply_and_push(builder, &step, err);
}

/* Tied weights are stored once. `stored` has the tensors that this generation has stored. */
static wb_status add_tensor(wb_step_builder *builder, const wb_tensor *tensor, wb_ties *stored,
                            wb_error *err) {
    const wb_tensor *twin = wb_ties_find(stored, tensor);
    if (twin) {
        wb_op copy = {.kind = WB_OP_COPY, .target = tensor->name, .source = twin->name};
        return wb_step_builder_add(builder, &copy, err);
    }
    wb_op delta = {.kind = WB_OP_DELTA, .target = tensor->name, .a = tensor};
    WB_TRY(wb_step_builder_add(builder, &delta, err));
    const wb_slot *slot = wb_state_find(builder->state, tensor->name);
    bool is_new = wb_state_stored(builder->state, slot->stored)->generation == builder->generation;
    return is_new ? wb_ties_add(stored, tensor, err) : WB_OK;
}

static wb_status add_tensors(wb_step_builder *builder, const wb_model *model, wb_error *err) {
    wb_ties stored = {0};
    wb_status status = WB_OK;
    for (size_t i = 0; i < wb_model_count(model) && !status; i++)
        status = add_tensor(builder, wb_model_tensor(model, i), &stored, err);
    wb_ties_free(&stored);
    return status;
}

/* Sets the model's entries that differ, but for those whose key `skips` is true of. */
static wb_status add_table(wb_step_builder *builder, const wb_model *model, wb_op_kind kind,
                           bool (*skips)(wb_str key), wb_error *err) {
    wb_op op = {.kind = kind};
    for (size_t i = 0; (op.value = wb_model_entry(model, table_of(kind), i, &op.target)); i++) {
        const wb_value *old = wb_model_lookup(builder->state->tables, table_of(kind), op.target);
        if (!same_value(old, op.value) && !(skips && skips(op.target)))
            WB_TRY(wb_step_builder_add(builder, &op, err));
    }
    return WB_OK;
}

static wb_status add_difference(wb_step_builder *builder, const wb_model *before,
                                const wb_model *after, wb_op_kind kind, wb_error *err) {
    wb_op removal = {.kind = kind};
    for (size_t i = 0; wb_model_entry(before, table_of(kind), i, &removal.target); i++)
        if (!wb_model_lookup(after, table_of(kind), removal.target))
            WB_TRY(wb_step_builder_add(builder, &removal, err));
    return add_table(builder, after, kind, NULL, err);
}

/* Hands the model's reference to the builder, whose steps point into it. */
static wb_status keep(wb_step_builder *builder, wb_model *model, wb_error *err) {
    wb_buffer_put(&builder->models, &model, sizeof(wb_model *));
    if (builder->models.failed)
        wb_model_release(model);
    return wb_buffer_check(&builder->models, err);
}

uint64_t wb_step_builder_embedding_rows(const wb_step_builder *builder) {
    const wb_slot *slot = wb_state_find(builder->state, wb_cstr("token_embd.weight"));
    return slot && slot->tensor->form.ndim ? slot->tensor->form.shape[0] : 0;
}

wb_status wb_step_builder_add_tokenizer(wb_step_builder *builder, const wb_model *newer,
                                        wb_error *err) {
    wb_model *before, *after;
    WB_TRY(wb_state_model(builder->state, &before, err));
    WB_TRY(keep(builder, before, err));
    WB_TRY(wb_model_with_tokenizer(before, newer, wb_step_builder_embedding_rows(builder),
                                   builder->report, &after, err));
    WB_TRY(keep(builder, after, err));
    WB_TRY(add_difference(builder, before, after, WB_OP_METADATA, err));
    return add_difference(builder, before, after, WB_OP_FILE, err);
}

/* The parent's other keys stay, but this one would misdescribe the rows of a GGUF, which has its
 * architecture's own order. */
static wb_status follow_row_order(wb_step_builder *builder, const wb_model *model, wb_error *err) {
    wb_op op = {.kind = WB_OP_METADATA, .target = wb_cstr(WB_ROPE_STYLE_KEY)};
    bool is_stale = wb_model_text(model, "general.architecture").size &&
                    !wb_model_lookup(model, WB_METADATA, op.target) &&
                    wb_model_lookup(builder->state->tables, WB_METADATA, op.target);
    return is_stale ? wb_step_builder_add(builder, &op, err) : WB_OK;
}

wb_status wb_step_builder_add_model(wb_step_builder *builder, const wb_model *model,
                                    wb_error *err) {
    const wb_slot *slot;
    WB_TRY(add_tensors(builder, model, err));
    for (size_t i = 0; (slot = wb_state_slot(builder->state, i)); i++) {
        if (!slot->tensor || wb_model_find(model, slot->tensor->name))
            continue;
        wb_str name = {wb_arena_copy(&builder->arena, slot->tensor->name), slot->tensor->name.size};
        if (!name.data)
            return wb_fail_memory(err);
        WB_TRY(wb_step_builder_add(builder, &(wb_op){.kind = WB_OP_REMOVE, .target = name}, err));
    }
    WB_TRY(follow_row_order(builder, model, err));
    WB_TRY(add_table(builder, model, WB_OP_METADATA, NULL, err));
    WB_TRY(add_table(builder, model, WB_OP_FILE, wb_is_tokenizer_file, err));
    return wb_step_builder_add_tokenizer(builder, model, err);
}
