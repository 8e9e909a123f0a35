#include "lineage/combine/adapters.h"

#include <stdlib.h>

#include "arch/tokenizer/files.h"
#include "base/text.h"
#include "compute/combine/combine.h"
#include "lineage/combine/pairs.h"
#include "model/op_kinds.h"
#include "model/ties.h"

typedef struct mixing {
    const wb_adapter_mix *mix;
    wb_reading *reading;
    wb_tensor_edit *edits; /* for each tensor of the result, a row with one for each adapter */
    bool has_dora;
    wb_ties changed; /* the result's tensors that have their operations */
    /* A copy of one of the parent's tensors must come before any change of it. */
    wb_buffer *copies, rest;
} mixing;

static void add_op(wb_buffer *ops, wb_op op) {
    wb_buffer_put(ops, &op, sizeof op);
}

/* ---- Sorting the operations by tensor ------------------------------------------------------- */

/* NULL for a name that the result lacks. */
static wb_tensor_edit *row_of(const mixing *self, wb_str name) {
    size_t position = wb_index_find(&self->mix->result->names, name);
    return position == WB_ABSENT ? NULL : self->edits + position * self->mix->count;
}

static bool is_touched(const mixing *self, wb_str name, size_t adapter) {
    const wb_tensor_edit *row = row_of(self, name);
    return !row || row[adapter].start || row[adapter].first;
}

static void add_step(mixing *self, wb_tensor_edit *edit, const wb_op *op) {
    wb_step_link *step = wb_arena_alloc(&self->reading->arena, 1, sizeof *step);
    if (!step)
        return;
    step->op = op;
    if (edit->last)
        edit->last->next = step;
    else
        edit->first = step;
    edit->last = step;
    self->has_dora |= op->kind == WB_OP_RESCALE;
}

/* A copy of a tensor onto itself only unpacks it. */
static void sort_op(mixing *self, size_t adapter, const wb_op *op) {
    wb_op_effect effect = wb_op_effect_of(op->kind);
    wb_tensor_edit *row = effect == WB_EFFECT_ENTRY ? NULL : row_of(self, op->target);
    bool is_copy = effect == WB_EFFECT_COPY;
    if (!row || (is_copy && wb_str_equal(op->source, op->target)))
        return;
    if (effect == WB_EFFECT_ARITHMETIC)
        add_step(self, &row[adapter], op);
    else
        row[adapter] =
            (wb_tensor_edit){op, .copies_change = is_copy && is_touched(self, op->source, adapter)};
}

/* ---- Where the arithmetic starts ------------------------------------------------------------ */

/* The values that an edit starts from, or NULL if they are not at hand. An adapter that has no such
 * tensor still has it tied to the one that `other` copies. */
static const wb_tensor *start_of(const mixing *self, wb_str name, size_t adapter,
                                 const wb_op *other) {
    const wb_tensor_edit *edit = &row_of(self, name)[adapter];
    const wb_tensor *own = wb_model_find(self->mix->parent, name);
    const wb_op *start = edit->start ? edit->start : other;
    if (!edit->start && (own || !other || other->kind != WB_OP_COPY))
        return own;
    if (edit->copies_change || (!edit->start && is_touched(self, other->source, adapter)))
        return NULL;
    return start->kind == WB_OP_COPY ? wb_model_find(self->mix->parent, start->source) : start->a;
}

/* The values that all the adapters start from, or NULL. `op` gets an operation that gives them. */
static const wb_tensor *common_start(const mixing *self, wb_str name, const wb_op **op) {
    const wb_tensor_edit *row = row_of(self, name);
    *op = NULL;
    for (size_t i = 0; i < self->mix->count && !*op; i++)
        *op = row[i].start;
    const wb_tensor *first = start_of(self, name, 0, *op);
    for (size_t i = 1; i < self->mix->count && first; i++) {
        const wb_tensor *next = start_of(self, name, i, *op);
        if (next != first && !(next && wb_converter_same(self->mix->converter, first, next)))
            return NULL;
    }
    return first;
}

/* In a sum without DoRA, new values and the arithmetic on them can be added up apart. This gives
 * the sum of the former, or NULL. */
static const wb_tensor *summed_start(const mixing *self, const wb_tensor *result, const wb_op *op) {
    const wb_adapter_mix *mix = self->mix;
    const wb_tensor *base = wb_model_find(mix->parent, result->name);
    const wb_tensor **starts =
        (const wb_tensor **)wb_arena_alloc(&self->reading->arena, mix->count, sizeof *starts);
    wb_tensor *sum = NULL;
    if (!starts || !mix->weights)
        return NULL;
    for (size_t i = 0; i < mix->count; i++) {
        starts[i] = start_of(self, result->name, i, op);
        for (const wb_step_link *step = row_of(self, result->name)[i].first; step;
             step = step->next)
            starts[i] = step->op->kind == WB_OP_RESCALE ? NULL : starts[i];
        if (!starts[i])
            return NULL;
    }
    if (!mix->is_from_parent)
        base = NULL;
    else if (!base)
        return NULL;
    WB_THEN(self->reading,
            wb_tensor_combine(result->name, starts, mix->count, base,
                              &(wb_formula){.weights = mix->weights}, &sum, self->reading->err));
    return wb_converter_hold(mix->converter, sum, NULL);
}

/* ---- The forms of a change ------------------------------------------------------------------ */

/* False unless every step replaces rows. */
static bool list_rows(const mixing *self, const wb_tensor_edit *row, wb_buffer *numbers) {
    for (size_t i = 0; i < self->mix->count; i++) {
        for (const wb_step_link *step = row[i].first; step; step = step->next) {
            if (step->op->kind != WB_OP_ROWS)
                return false;
            uint64_t size = wb_tensor_nbytes(step->op->b);
            void *room = wb_buffer_grow(numbers, size);
            WB_THEN(self->reading, wb_buffer_check(numbers, self->reading->err));
            WB_THEN(self->reading, wb_tensor_read_bytes(step->op->b, WB_STREAM_DATA, 0, size, room,
                                                        NULL, self->reading->err));
        }
    }
    return numbers->size && !wb_reading_check(self->reading);
}

/* Keeps the first of each, and gives how many that is. The rows are below `limit`. */
static uint64_t drop_repeats(wb_arena *arena, uint64_t *rows, size_t count, uint64_t limit) {
    bool *is_listed = wb_arena_alloc(arena, limit, sizeof *is_listed);
    uint64_t kept = 0;
    for (size_t i = 0; is_listed && i < count; i++) {
        if (is_listed[rows[i]])
            continue;
        is_listed[rows[i]] = true;
        rows[kept++] = rows[i];
    }
    return kept;
}

/* For adapters that train a few tokens: all the rows that any of them has. */
static bool add_rows(mixing *self, const wb_tensor *result) {
    wb_reading *reading = self->reading;
    wb_buffer list = {0};
    wb_tensor *values = NULL, *numbers = NULL;
    if (!list_rows(self, row_of(self, result->name), &list)) {
        wb_buffer_free(&list);
        return false;
    }
    uint64_t *rows = (uint64_t *)list.data;
    uint64_t limit = result->form.ndim ? result->form.shape[0] : 1;
    uint64_t count = drop_repeats(&reading->arena, rows, list.size / sizeof *rows, limit);
    reading->status = wb_tensor_wrap((wb_memory){rows, count * sizeof *rows, free, rows},
                                     WB_ENCODING(WB_INT64), 1, &count, &numbers, reading->err);
    WB_THEN(reading,
            wb_tensor_take_rows(wb_tensor_exact(result), rows, count, &values, reading->err));
    add_op(&self->rest, (wb_op){WB_OP_ROWS, .target = result->name,
                                .a = wb_converter_hold(self->mix->converter, values, NULL),
                                .b = wb_converter_hold(self->mix->converter, numbers, NULL)});
    return true;
}

static void add_difference(mixing *self, const wb_tensor *start, const wb_tensor *result) {
    const wb_tensor *const sides[] = {result, start};
    const wb_formula formula = {.weights = (const double[]){1, -1}};
    wb_tensor *difference = NULL;
    WB_THEN(self->reading, wb_tensor_combine(result->name, sides, 2, NULL, &formula, &difference,
                                             self->reading->err));
    add_op(&self->rest, (wb_op){WB_OP_ADD, .target = result->name, .scale = 1,
                                .a = wb_converter_hold(self->mix->converter, difference, NULL)});
}

static void add_arithmetic(mixing *self, const wb_tensor *start, const wb_tensor *result) {
    const wb_adapter_mix *mix = self->mix;
    wb_pair_sum sum = {
        mix->converter, mix->run,   start,         result, row_of(self, result->name),
        mix->weights,   mix->count, self->has_dora};
    if (!mix->weights || !(wb_add_pair_sum(&sum, &self->rest) || add_rows(self, result)))
        add_difference(self, start, result);
}

static void add_change(mixing *self, const wb_tensor *result) {
    const wb_tensor_edit *row = row_of(self, result->name);
    const wb_op *op;
    const wb_tensor *start = common_start(self, result->name, &op);
    bool has_steps = false;
    for (size_t i = 0; i < self->mix->count; i++)
        has_steps |= row[i].first != NULL;
    bool is_common = start != NULL;
    if (!is_common && has_steps)
        start = summed_start(self, result, op);
    if (!start) {
        add_op(&self->rest,
               (wb_op){WB_OP_REPLACE, .target = result->name, .a = wb_tensor_exact(result)});
        return;
    }
    if (is_common && op && op->kind == WB_OP_COPY)
        add_op(self->copies, *op);
    else if (op)
        add_op(&self->rest, (wb_op){WB_OP_REPLACE, .target = result->name, .a = start});
    if (has_steps)
        add_arithmetic(self, start, result);
}

/* ---- The whole ------------------------------------------------------------------------------ */

/* Those that copy a change come in a second round, so that they find what they are tied to. */
static void add_changes(mixing *self, bool of_copies) {
    const wb_adapter_mix *mix = self->mix;
    const wb_tensor *tensor;
    for (size_t i = 0;
         !wb_reading_check(self->reading) && (tensor = wb_model_tensor(mix->result, i)); i++) {
        bool is_changed = false, is_copy = false;
        for (size_t adapter = 0; adapter < mix->count; adapter++) {
            is_changed |= is_touched(self, tensor->name, adapter);
            is_copy |= row_of(self, tensor->name)[adapter].copies_change;
        }
        if (!is_changed || is_copy != of_copies)
            continue;
        const wb_tensor *twin = wb_ties_find(&self->changed, tensor);
        if (twin)
            add_op(&self->rest, (wb_op){WB_OP_COPY, .target = tensor->name, .source = twin->name});
        else
            add_change(self, tensor);
        WB_THEN(self->reading, wb_ties_add(&self->changed, tensor, self->reading->err));
    }
}

static void add_removals(const wb_adapter_mix *mix, wb_buffer *ops) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(mix->parent, i)); i++)
        if (!wb_model_find(mix->result, tensor->name))
            add_op(ops, (wb_op){WB_OP_REMOVE, .target = tensor->name});
}

static void add_entries(const wb_adapter_mix *mix, wb_table table, wb_op_kind kind,
                        wb_buffer *ops) {
    wb_op op = {.kind = kind};
    for (size_t i = 0; wb_model_entry(mix->parent, table, i, &op.target); i++)
        if (!wb_model_lookup(mix->result, table, op.target))
            add_op(ops, op);
    for (size_t i = 0; (op.value = wb_model_entry(mix->result, table, i, &op.target)); i++)
        if (!wb_same_value(op.value, wb_model_lookup(mix->parent, table, op.target)))
            add_op(ops, op);
}

void wb_add_mixed_adapters(const wb_adapter_mix *mix, wb_buffer *ops) {
    mixing self = {mix, &mix->converter->reading, .copies = ops};
    self.edits = wb_arena_alloc(&self.reading->arena, wb_model_count(mix->result) * mix->count + 1,
                                sizeof *self.edits);
    for (size_t i = 0; self.edits && i < mix->count; i++)
        for (size_t j = 0; mix->records[i] && j < mix->records[i]->op_count; j++)
            sort_op(&self, i, &mix->records[i]->ops[j]);
    add_changes(&self, false);
    add_changes(&self, true);
    wb_buffer_put_str(ops, wb_buffer_str(&self.rest));
    add_removals(mix, ops);
    add_entries(mix, WB_METADATA, WB_OP_METADATA, ops);
    add_entries(mix, WB_FILES, WB_OP_FILE, ops);
    self.reading->arena.failed |= self.rest.failed || ops->failed;
    wb_buffer_free(&self.rest);
    wb_ties_free(&self.changed);
}
