/* Combining generations: which one the result goes on, and what its record says of its sources.
 * Each generation is held by its id from the first look at it, so no lock is needed in between. */
#include "arch/combine/combine.h"

#include <stdlib.h>

#include "lineage/appendix.h"
#include "lineage/combine/adapters.h"
#include "model/op_kinds.h"
#include "weightbox_private.h"

typedef struct combination {
    wb_combination plan;
    wb_group group;
    wb_reading *reading;
    const char *path;
    const wb_combine_options *how;
    const wb_method *method;
    wb_formula formula;
    size_t count;
    const wb_record **sources; /* NULL stands for the base, here and below */
    const wb_record *parent;
    wb_buffer logs; /* of pointers: what the records lie in */
    wb_buffer ops, details;
} combination;

static uint32_t number_of(const wb_record *record) {
    return record ? record->generation : 0;
}

static wb_ref ref_of(const wb_record *record) {
    return record ? (wb_ref){WB_REF_RECORD, record->generation, wb_cstr(record->id)}
                  : (wb_ref){.kind = WB_REF_NUMBER};
}

static bool is_adapter(const wb_record *record) {
    return record && !record->foreign && record->kind == wb_record_kinds[WB_LORA_ADAPTER];
}

static const char *label_of(const combination *self, int64_t generation) {
    return generation ? wb_reading_printf(self->reading, "generation %u", (unsigned)generation)
                      : "the base";
}

/* ---- Finding the generations ---------------------------------------------------------------- */

/* Takes over a log that a call has just made, and gives its record. */
static const wb_record *keep_log(combination *self, wb_log *log) {
    wb_buffer_put(&self->logs, (const void *)&log, sizeof(wb_log *));
    if (!self->logs.failed)
        return log ? wb_log_record(log, 0) : NULL;
    self->reading->arena.failed = true;
    wb_log_free(log);
    return NULL;
}

static const wb_record *find(combination *self, wb_ref ref) {
    wb_log *log = NULL;
    WB_THEN(self->reading,
            wb_lineage_log(self->path, &ref, &self->how->run, &log, NULL, self->reading->err));
    return keep_log(self, log);
}

static const wb_record *with_operations(combination *self, const wb_record *record) {
    wb_log *log = NULL;
    WB_THEN(self->reading, wb_lineage_operations(self->path, ref_of(record), &self->how->run, &log,
                                                 self->reading->err));
    return keep_log(self, log);
}

static wb_member check_out(combination *self, const wb_record *record) {
    const wb_open_options options = {.run = self->how->run, .unpack = true};
    wb_model *model = NULL;
    WB_THEN(self->reading, wb_lineage_checkout(self->path, ref_of(record), &options, &model, NULL,
                                               self->reading->err));
    return (wb_member){wb_converter_keep(&self->group.converter, model),
                       .label = label_of(self, number_of(record))};
}

/* A parent has a lower number than its child. A foreign record, which names none, is on the base.
 */
static uint32_t parent_of(const wb_record *record) {
    return record && record->parent > 0 && record->parent < record->generation
               ? (uint32_t)record->parent
               : 0;
}

/* Walking back through the log, each source's line moves to its parent when it meets its own. */
static uint32_t common_ancestor(combination *self) {
    wb_log *log = NULL;
    uint32_t *lines = wb_arena_alloc(&self->reading->arena, self->count, sizeof *lines);
    WB_THEN(self->reading,
            wb_lineage_log(self->path, NULL, &self->how->run, &log, NULL, self->reading->err));
    keep_log(self, log);
    if (wb_reading_check(self->reading))
        return 0;
    size_t position = 0;
    while (wb_log_record(log, position))
        position++;
    for (size_t i = 0; i < self->count; i++)
        lines[i] = parent_of(self->sources[i]);
    while (position--) {
        const wb_record *record = wb_log_record(log, position);
        size_t met = 0;
        for (size_t i = 0; i < self->count && !record->foreign; i++) {
            met += lines[i] == record->generation;
            lines[i] = lines[i] == record->generation ? parent_of(record) : lines[i];
        }
        if (met == self->count)
            return record->generation;
    }
    return 0;
}

/* The first adapter among the sources, or NULL. Those on other parents are refused. */
static const wb_record *find_adapter(combination *self) {
    const wb_record *first = NULL;
    for (size_t i = 0; i < self->count; i++) {
        const wb_record *next = self->sources[i];
        if (!is_adapter(next))
            continue;
        first = first ? first : next;
        if (next->parent != first->parent)
            wb_reading_fail(
                self->reading, WB_ERR_LINEAGE,
                "generation %u is an adapter on %s, and generation %u on %s: only those "
                "on one parent combine, so combine their checkouts as models instead",
                first->generation, label_of(self, first->parent), next->generation,
                label_of(self, next->parent));
    }
    return first;
}

/* Whether each source is an adapter on that generation, or else that generation itself. */
static bool are_adapters_on(const combination *self, uint32_t parent) {
    bool has_adapter = false;
    for (size_t i = 0; i < self->count; i++) {
        const wb_record *next = self->sources[i];
        bool fits = is_adapter(next) && next->parent == parent;
        if (!fits && number_of(next) != parent)
            return false;
        has_adapter |= fits;
    }
    return has_adapter;
}

static void find_parent(combination *self, wb_ref base) {
    const wb_record *adapter = find_adapter(self);
    if (base.kind == WB_REF_DEFAULT) {
        bool is_theirs = adapter && are_adapters_on(self, parent_of(adapter));
        base.kind = WB_REF_NUMBER;
        base.generation = is_theirs ? parent_of(adapter) : common_ancestor(self);
    }
    self->parent = find(self, base);
    self->plan.on = ref_of(self->parent);
}

/* ---- The details ---------------------------------------------------------------------------- */

static const wb_json *describe_source(const combination *self, size_t index) {
    wb_arena *arena = &self->reading->arena;
    const wb_record *record = self->sources[index];
    const double *weights = self->method->is_spherical ? self->formula.weights : self->how->weights;
    wb_json *source = wb_json_new(arena, WB_JSON_OBJECT);
    wb_json_set(arena, source, "generation", wb_json_integer(arena, number_of(record)));
    if (record) {
        wb_json_set(arena, source, "id", wb_json_string(arena, wb_cstr(record->id)));
        wb_json_set(arena, source, "name", wb_json_string(arena, record->name));
    }
    if (record && record->run_name.size)
        wb_json_set(arena, source, "run", wb_json_string(arena, record->run_name));
    wb_json_set(arena, source, "weight", wb_json_real(arena, weights ? weights[index] : 1));
    return source;
}

static const wb_json *peft_notes_of(const combination *self, const wb_record *record) {
    const wb_json *details = NULL;
    if (record->details.size)
        WB_THEN(self->reading, wb_json_parse(record->details, &self->reading->arena, &details,
                                             self->reading->err));
    return wb_json_get(details, "peft");
}

static bool same_member(const wb_json *a, const wb_json *b, const char *key) {
    const wb_json *x = wb_json_get(a, key), *y = wb_json_get(b, key);
    return x && y ? wb_json_equal(x, y) : x == y;
}

/* A sum of adapters that all have the same keys in PEFT has those keys too, and so can be exported
 * as they would be. Notes that number several pairs on one tensor do not fit it. */
static const wb_json *common_peft_notes(const combination *self) {
    const wb_json *first = NULL;
    for (size_t i = 0; i < self->count; i++) {
        if (number_of(self->sources[i]) == number_of(self->parent))
            continue;
        const wb_json *notes = peft_notes_of(self, self->sources[i]);
        first = first ? first : notes;
        if (!notes || wb_json_get(notes, "operations") || !same_member(first, notes, "keys") ||
            !same_member(wb_json_get(first, "config"), wb_json_get(notes, "config"),
                         "trainable_token_indices"))
            return NULL;
    }
    return first;
}

static void describe(combination *self) {
    wb_arena *arena = &self->reading->arena;
    wb_json *details = wb_json_new(arena, WB_JSON_OBJECT);
    wb_json *fields = wb_json_new(arena, WB_JSON_OBJECT);
    wb_json *sources = wb_json_new(arena, WB_JSON_ARRAY);
    for (size_t i = 0; i < self->count; i++)
        wb_json_append(arena, sources, describe_source(self, i));
    wb_json_set(arena, fields, "method", wb_json_string(arena, wb_cstr(self->method->name)));
    wb_json_set(arena, fields, "sources", sources);
    wb_json_set(arena, fields, "normalize", wb_json_bool(arena, self->formula.normalizes));
    if (self->method->thinning != WB_KEEP_ALL)
        wb_json_set(arena, fields, "density", wb_json_real(arena, self->formula.density));
    if (self->method->thinning == WB_KEEP_AT_RANDOM)
        wb_json_set(arena, fields, "seed", wb_json_integer(arena, (int64_t)self->formula.seed));
    wb_json_set(arena, details, "combination", fields);
    bool is_lora = self->plan.kind == wb_record_kinds[WB_LORA_ADAPTER];
    const wb_json *notes = is_lora ? common_peft_notes(self) : NULL;
    if (notes)
        wb_json_set(arena, details, "peft", notes);
    if (!wb_reading_check(self->reading))
        wb_json_dump(&self->details, details, WB_JSON_SPACED);
    arena->failed |= self->details.failed;
    self->plan.details = wb_buffer_str(&self->details);
}

/* ---- Planning ------------------------------------------------------------------------------- */

static bool has_entries(const wb_record *record) {
    for (size_t i = 0; record && i < record->op_count; i++)
        if (wb_op_effect_of(record->ops[i].kind) == WB_EFFECT_ENTRY)
            return true;
    return false;
}

static const wb_model *combine_checkouts(combination *self, size_t lead) {
    wb_group *group = &self->group;
    group->members = wb_arena_alloc(&self->reading->arena, self->count + 1, sizeof *group->members);
    if (!group->members)
        return NULL;
    for (size_t i = 0; i <= self->count; i++)
        group->members[i] = check_out(self, i < self->count ? self->sources[i] : self->parent);
    if (wb_reading_check(self->reading))
        return NULL;
    group->model_count = self->count;
    group->count = self->count + self->method->needs_base;
    group->lead = &group->members[lead];
    group->before = group->members[self->count].model;
    return wb_group_combine(group, self->method, &self->formula, &self->how->run);
}

/* An adapter that says nothing of the tokenizer or the config leaves them to the next. */
static void plan_adapters(combination *self) {
    const wb_formula *formula = &self->formula;
    const wb_record **records =
        (const wb_record **)wb_arena_alloc(&self->reading->arena, self->count, sizeof *records);
    size_t lead = 0;
    for (size_t i = 0; records && i < self->count; i++) {
        if (number_of(self->sources[i]) != number_of(self->parent))
            records[i] = with_operations(self, self->sources[i]);
        if (has_entries(records[i]) && !has_entries(records[lead]))
            lead = i;
    }
    const wb_model *result = combine_checkouts(self, lead);
    if (!result)
        return;
    bool is_sum = !formula->is_spherical && !formula->votes && formula->thinning == WB_KEEP_ALL;
    wb_adapter_mix mix = {.converter = &self->group.converter,
                          .run = &self->how->run,
                          .parent = self->group.before,
                          .result = result,
                          .records = records,
                          .count = self->count,
                          .weights = is_sum ? formula->weights : NULL,
                          .is_from_parent = self->method->needs_base};
    wb_add_mixed_adapters(&mix, &self->ops);
    self->plan.kind = wb_record_kinds[is_sum ? WB_LORA_ADAPTER : WB_DELTA_PATCH];
    self->plan.ops = (const wb_op *)self->ops.data;
    self->plan.op_count = self->ops.size / sizeof(wb_op);
}

static wb_status plan(combination *self, const wb_ref *refs, wb_ref base, wb_error *err) {
    wb_reading *reading = self->reading;
    WB_TRY(wb_reading_check(reading));
    if (self->how->base)
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "the base of generations is a generation, not a model");
    WB_TRY(wb_method_find(self->how->method, &self->method, err));
    WB_TRY(wb_method_formula(self->method, self->how, self->count, &reading->arena, &self->formula,
                             err));
    self->sources =
        (const wb_record **)wb_arena_alloc(&reading->arena, self->count, sizeof *self->sources);
    if (!self->sources)
        return wb_fail_memory(err);
    for (size_t i = 0; i < self->count; i++)
        self->sources[i] = find(self, refs[i]);
    WB_TRY(wb_reading_check(reading));
    find_parent(self, base);
    WB_TRY(wb_reading_check(reading));
    if (!are_adapters_on(self, number_of(self->parent))) {
        self->plan.kind = wb_record_kinds[WB_DELTA_PATCH];
        self->plan.model = combine_checkouts(self, 0);
    } else if (wb_method_keeps_equal(self->method, &self->formula, self->count)) {
        plan_adapters(self);
    } else {
        return wb_fail_hint(err, WB_ERR_ARGUMENT, WB_HINT("method", "task_arithmetic"),
                            "weights that do not add up to 1 would scale the adapters' parent too: "
                            "to add the adapters alone, pass");
    }
    describe(self);
    return wb_reading_check(reading);
}

void wb_combination_free(wb_combination *plan) {
    combination *self = (combination *)plan;
    wb_error unused;
    if (!self)
        return;
    for (size_t i = 0; i < self->logs.size / sizeof(wb_log *); i++)
        wb_log_free(((wb_log **)self->logs.data)[i]);
    self->reading->err = &unused;
    wb_status ended = wb_converter_end(&self->group.converter, NULL, NULL);
    (void)ended; /* it was reported when the plan was made */
    wb_buffer_free(&self->logs);
    wb_buffer_free(&self->ops);
    wb_buffer_free(&self->details);
    free(self);
}

static void copy_notes(wb_report *to, const wb_report *from) {
    for (size_t i = 0; wb_report_note(from, i); i++)
        wb_report_add_note(to, *wb_report_note(from, i));
}

wb_status wb_combination_new(const char *path, const wb_ref *refs, size_t count,
                             const wb_combine_options *how, wb_ref base, wb_combination **out,
                             wb_report **report, wb_error *err) {
    static const wb_combine_options defaults;
    combination *self = malloc(sizeof *self);
    wb_report *notes = NULL;
    if (!self)
        return wb_fail_memory(err);
    *self = (combination){.path = path, .how = how ? how : &defaults, .count = count};
    self->reading = &self->group.converter.reading;
    wb_converter_start(&self->group.converter, err);
    wb_status status = plan(self, refs, base, err);
    if (status)
        wb_error_name_file(err, path);
    else
        status = wb_report_check(self->group.converter.report, err);
    if (!status)
        status = wb_report_new(&notes, err);
    if (!status)
        copy_notes(notes, self->group.converter.report);
    status = wb_report_finish(notes, status, report, err);
    if (status)
        wb_combination_free(&self->plan);
    else
        *out = &self->plan;
    return status;
}

wb_status wb_lineage_combine(const char *path, const wb_ref *refs, size_t count,
                             const wb_combine_options *how, const wb_append_options *options,
                             wb_log **out, wb_report **report, wb_error *err) {
    wb_append_options own = options ? *options : (wb_append_options){0};
    wb_combination *plan;
    WB_TRY(wb_combination_new(path, refs, count, how, own.on, &plan, NULL, err));
    own.kind = plan->kind;
    own.on = plan->on;
    own.details = plan->details;
    own.partial = false;
    wb_status status =
        plan->model ? wb_lineage_append_model(path, plan->model, &own, out, report, err)
                    : wb_lineage_append(path, plan->ops, plan->op_count, &own, out, report, err);
    if (!status && report)
        copy_notes(*report, ((combination *)plan)->group.converter.report);
    wb_combination_free(plan);
    return status;
}
