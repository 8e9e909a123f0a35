#include "arch/arrange.h"

#include "base/text.h"

typedef struct arranger {
    wb_converter *converter;
    const wb_model *model;
    const wb_arrangement *arrangement;
    wb_side from;
    wb_index positions; /* by name; Hugging Face's without their roots */
    bool *taken;        /* for each of the model's tensors */
    wb_buffer sources;  /* of size_t: the positions that the current rule takes */
    wb_buffer placed;
} arranger;

static wb_str key_of(const arranger *self, const wb_tensor *tensor) {
    return self->from == WB_HF ? wb_without_root(&self->converter->family, tensor->name)
                               : tensor->name;
}

static const wb_tensor *source_at(const arranger *self, size_t index) {
    return wb_model_tensor(self->model, ((const size_t *)self->sources.data)[index]);
}

static size_t source_count(const arranger *self) {
    return self->sources.size / sizeof(size_t);
}

static bool take(arranger *self, wb_str name) {
    size_t position = wb_index_find(&self->positions, name);
    if (position != WB_ABSENT)
        wb_buffer_put(&self->sources, &position, sizeof position);
    self->converter->reading.arena.failed |= self->sources.failed;
    return position != WB_ABSENT && !self->sources.failed;
}

static const wb_tensor *const *list_sources(arranger *self, size_t first) {
    size_t count = source_count(self) - first;
    const wb_tensor **list =
        wb_arena_alloc(&self->converter->reading.arena, count + 1, sizeof(const wb_tensor *));
    for (size_t i = 0; list && i < count; i++)
        list[i] = source_at(self, first + i);
    return list;
}

static uint32_t stated_experts(const arranger *self) {
    const wb_scope *scope = &self->arrangement->how.scope;
    const char *key = wb_reading_printf(&self->converter->reading, "%sexpert_count", scope->prefix);
    return wb_field_count(scope->fields, key, WB_REQUIRED);
}

/* The tensor for one of the rule's names, or the stack of every expert's. */
static const wb_tensor *gather(arranger *self, const wb_match *match, size_t index,
                               const wb_tensor *first) {
    bool stacked = self->from == WB_HF && wb_rule_has_experts(match->rule, index);
    size_t start = source_count(self), count = stacked ? stated_experts(self) : 1;
    for (size_t expert = 0; expert < count && !wb_converter_failed(self->converter); expert++) {
        wb_str name = wb_spell_name(&self->converter->family, match, self->from, index, expert);
        if (!take(self, name))
            wb_reading_fail(&self->converter->reading, WB_ERR_FORMAT,
                            "%s: tensor '%.*s' is joined with '%.*s', which the model lacks",
                            wb_model_label(self->model), WB_SHOW(first->name), WB_SHOW(name));
    }
    const wb_tensor *const *sources = list_sources(self, start);
    if (wb_converter_failed(self->converter))
        return first;
    return stacked ? wb_stack(self->converter, sources, count) : sources[0];
}

static void place(arranger *self, wb_placed placed) {
    wb_buffer_put(&self->placed, &placed, sizeof placed);
    self->converter->reading.arena.failed |= self->placed.failed;
}

static void scatter(arranger *self, wb_placed placed, size_t index) {
    const wb_family *family = &self->converter->family;
    const wb_tensor *whole = placed.tensor;
    bool stacked = self->from == WB_GGUF && wb_rule_has_experts(placed.match.rule, index);
    uint64_t count = stacked ? stated_experts(self) : 1;
    if (stacked && (!whole->size || whole->form.shape[0] != count || count > WB_MAX_TENSORS))
        wb_reading_fail(&self->converter->reading, WB_ERR_FORMAT,
                        "%s: tensor '%.*s' of shape %s does not hold expert_count experts",
                        wb_model_label(self->model), WB_SHOW(whole->name),
                        wb_form_shape_text(&whole->form).text);
    for (uint64_t expert = 0; expert < count && !wb_converter_failed(self->converter); expert++) {
        placed.name =
            wb_spell_name(family, &placed.match, self->arrangement->how.to, index, expert);
        placed.tensor = stacked ? wb_unstack(self->converter, whole, expert) : whole;
        place(self, placed);
    }
}

static void apply_rule(arranger *self, const wb_match *match, const wb_tensor *first) {
    wb_operands tensors = {.count = match->rule->counts[self->from]};
    for (size_t i = 0; i < tensors.count; i++)
        tensors.items[i] = gather(self, match, i, first);
    wb_stepping how = self->arrangement->how;
    how.scope.layer = match->layer;
    how.leaf = match->leaf;
    wb_run_steps(self->converter, match->rule, &how, &tensors);
    wb_placed placed = {
        .match = *match, .sources = list_sources(self, 0), .source_count = source_count(self)};
    size_t start = self->placed.size / sizeof placed;
    for (size_t i = 0; i < tensors.count && !wb_converter_failed(self->converter); i++) {
        placed.tensor = tensors.items[i];
        scatter(self, placed, i);
    }
    size_t end = self->placed.size / sizeof placed;
    for (size_t i = start; i < end; i++)
        ((wb_placed *)self->placed.data)[i].sibling_count = end - start;
}

/* A tensor of another shape still has its counterpart, if it has but one. */
static void recover(arranger *self, const wb_match *match, const wb_tensor *tensor) {
    const wb_tensor_rule *rule = match->rule;
    self->converter->reading.status = WB_OK;
    wb_placed placed = {.tensor = tensor, .match = *match, .sibling_count = 1};
    if (rule->counts[WB_HF] == 1 && rule->counts[WB_GGUF] == 1 && !wb_rule_has_experts(rule, 0)) {
        scatter(self, placed, 0);
        return;
    }
    for (size_t i = 0; i < source_count(self); i++)
        place(self, (wb_placed){.name = source_at(self, i)->name, .tensor = source_at(self, i)});
}

/* Places the tensor with the others that its rule takes, unless it is none of them. */
static void follow_rule(arranger *self, const wb_match *match, const wb_tensor *tensor) {
    size_t placed_size = self->placed.size;
    self->sources.size = 0;
    apply_rule(self, match, tensor);
    size_t count = source_count(self);
    const size_t *positions = (const size_t *)self->sources.data;
    if (count && self->taken[positions[0]]) { /* it is an expert beyond the stated count */
        self->placed.size = placed_size;
        self->sources.size = count = 0;
    }
    if (self->converter->reading.status == WB_ERR_FORMAT && self->arrangement->lenient) {
        self->placed.size = placed_size;
        if (count)
            recover(self, match, tensor);
        self->converter->reading.status = WB_OK;
    }
    for (size_t i = 0; i < count; i++)
        self->taken[positions[i]] = true;
}

static void arrange_tensor(arranger *self, size_t position) {
    const wb_family *family = &self->converter->family;
    const wb_scope *scope = &self->arrangement->how.scope;
    const wb_tensor *tensor = wb_model_tensor(self->model, position);
    wb_str key = key_of(self, tensor);
    const char *dropped = self->from == WB_HF ? wb_dropped_part(family, scope, tensor->name) : NULL;
    wb_match match = wb_match_name(family, scope, self->from, key, self->arrangement->forms);
    bool is_first_of_its_name = wb_index_find(&self->positions, key) == position;
    if (match.rule && !dropped && is_first_of_its_name)
        follow_rule(self, &match, tensor);
    if (!self->taken[position])
        place(self, (wb_placed){.name = tensor->name, .tensor = tensor, .dropped = dropped});
    self->taken[position] = true;
}

void wb_arrange(wb_converter *converter, const wb_model *model, wb_arrangement *arrangement) {
    wb_reading *reading = &converter->reading;
    arrangement->begin = arrangement->end = NULL;
    if (wb_converter_failed(converter))
        return;
    size_t count = wb_model_count(model), earlier;
    arranger self = {.converter = converter, .model = model, .arrangement = arrangement};
    self.from = arrangement->how.to == WB_HF ? WB_GGUF : WB_HF;
    if (self.from == WB_HF)
        arrangement->forms = wb_forms_of(converter, model, &arrangement->how.scope);
    self.taken = wb_arena_alloc(&reading->arena, count + 1, sizeof *self.taken);
    for (size_t i = 0; i < count; i++)
        WB_THEN(reading, wb_index_add(&self.positions, key_of(&self, wb_model_tensor(model, i)), i,
                                      &earlier, reading->err));
    for (size_t i = 0; i < count && !wb_converter_failed(converter); i++)
        if (!self.taken[i])
            arrange_tensor(&self, i);
    void *placed = wb_arena_copy(&reading->arena, wb_buffer_str(&self.placed));
    if (!wb_converter_failed(converter)) {
        arrangement->begin = placed;
        arrangement->end = arrangement->begin + self.placed.size / sizeof(wb_placed);
    }
    wb_index_free(&self.positions);
    wb_buffer_free(&self.sources);
    wb_buffer_free(&self.placed);
}

static void add_form(wb_arena *arena, wb_json *forms, const wb_tensor_rule *rule) {
    const wb_json *form = wb_field(rule->fields, "form");
    WB_JSON_EACH(known, forms) {
        if (wb_json_equal(known, form))
            return;
    }
    if (form)
        wb_json_append(arena, forms, form);
}

/* One tensor tells for the whole model, since another's shape may fit either way. */
static void add_forms(const wb_family *family, wb_scope scope, wb_json *forms) {
    wb_arena *arena = &family->fields.reading->arena;
    wb_match match =
        wb_match_name(family, &scope, WB_HF, wb_without_root(family, scope.tensor), NULL);
    if (!match.rule)
        return;
    add_form(arena, forms, match.rule);
    scope.layer = match.layer;
    const wb_tensor_rule *end = family->rules + family->rule_count;
    for (const wb_tensor_rule *next = match.rule + 1; next < end && next->is_variant; next++)
        if (wb_is_true(wb_evaluate(&scope, wb_field(next->fields, "recognised_by")).json))
            add_form(arena, forms, next);
}

const wb_json *wb_forms_of(wb_converter *converter, const wb_model *model,
                           const wb_scope *settings) {
    wb_json *forms = wb_json_new(&converter->reading.arena, WB_JSON_ARRAY);
    wb_scope scope = *settings;
    scope.tensors = model;
    for (size_t i = 0; !wb_converter_failed(converter) && i < wb_model_count(model); i++) {
        scope.tensor = wb_model_tensor(model, i)->name;
        add_forms(&converter->family, scope, forms);
    }
    return forms;
}

wb_str wb_rooted_name(wb_converter *converter, const wb_placed *placed, wb_str root) {
    if (!placed->match.rule || wb_field_flag(placed->match.rule->fields, "beside_root", false))
        return placed->name;
    return wb_cstr(wb_reading_printf(&converter->reading, "%.*s%s", (int)root.size, root.data,
                                     placed->name.data));
}

/* ---- The order of q's and k's rows ---------------------------------------------------------- */

bool wb_family_interleaves(const wb_family *family) {
    return wb_json_is_text(wb_field(family->fields, "rope_style"), "norm");
}

bool wb_is_interleaved(wb_converter *converter, const wb_model *model) {
    wb_fields metadata = wb_fields_of_metadata(&converter->reading, model);
    const wb_json *style = wb_field(metadata, WB_ROPE_STYLE_KEY);
    if (style && !wb_json_is_text(style, "norm") && !wb_json_is_text(style, "neox"))
        wb_field_wrong(metadata, WB_ROPE_STYLE_KEY, "'norm' or 'neox'");
    return style ? wb_json_is_text(style, "norm") : wb_family_interleaves(&converter->family);
}

const wb_tensor *wb_reorder(wb_converter *converter, const wb_scope *settings,
                            const wb_tensor *tensor, bool interleaved) {
    wb_match match = wb_match_name(&converter->family, settings, WB_GGUF, tensor->name, NULL);
    wb_stepping how = {*settings, interleaved ? WB_GGUF : WB_HF, match.leaf, .interleaved = true,
                       .rotary_only = true};
    wb_operands tensors = {{tensor}, 1};
    how.scope.layer = match.layer;
    if (match.rule)
        wb_run_steps(converter, match.rule, &how, &tensors);
    return tensors.items[0];
}
