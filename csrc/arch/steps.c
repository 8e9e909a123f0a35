#include "arch/steps.h"

#include <inttypes.h>

#include "arch/rearrange.h"
#include "base/text.h"
#include "compute/views.h"

typedef struct step {
    wb_converter *converter;
    const wb_stepping *how;
    wb_fields fields;
    const wb_json *argument; /* the value of the key that gives its kind */
    bool backwards;
} step;

/* `call` makes `made` from `tensor`, which is also the result after a failure. */
#define RETURN_MADE(converter, tensor, call)                 \
    do {                                                     \
        wb_tensor *made = NULL;                              \
        wb_error *err = (converter)->reading.err;            \
        WB_THEN(&(converter)->reading, call);                \
        return wb_converter_hold(converter, made, (tensor)); \
    } while (0)

static double number_of(const step *self) {
    double number = 0;
    wb_json_to_double(self->argument, &number);
    return number;
}

/* ---- Steps on each tensor ------------------------------------------------------------------- */

static const wb_tensor *rearrange(const step *self, const wb_tensor *tensor) {
    wb_arena *arena = &self->converter->reading.arena;
    wb_json *sizes = wb_json_new(arena, WB_JSON_OBJECT);
    WB_JSON_EACH(size, wb_field_members(self->fields, "sizes")) {
        uint32_t length = wb_evaluate_whole(&self->how->scope, size, 1);
        wb_json_add(arena, sizes, size->key, wb_json_integer(arena, length));
    }
    RETURN_MADE(
        self->converter, tensor,
        wb_tensor_rearrange(tensor, self->argument->text, self->backwards, sizes, &made, err)
            ? wb_tensor_blame(tensor, err)
            : WB_OK);
}

/* Of the last two axes. A bias stays as it is. */
static const wb_tensor *transpose(const step *self, const wb_tensor *tensor) {
    int ndim = tensor->form.ndim, order[WB_MAX_RANK];
    if (ndim < 2 || !wb_is_true(self->argument))
        return tensor;
    for (int axis = 0; axis < ndim; axis++)
        order[axis] = axis;
    order[ndim - 2] = ndim - 1;
    order[ndim - 1] = ndim - 2;
    RETURN_MADE(self->converter, tensor, wb_tensor_permute(tensor, order, &made, err));
}

static const wb_tensor *rotary(const step *self, const wb_tensor *tensor) {
    if (!self->how->interleaved)
        return tensor;
    wb_reading *reading = &self->converter->reading;
    uint32_t heads = wb_evaluate_whole(&self->how->scope, self->argument, 1);
    if (!tensor->form.ndim || !tensor->size || tensor->form.shape[0] % (2 * (uint64_t)heads))
        wb_reading_fail(reading, WB_ERR_FORMAT,
                        "%s: tensor '%.*s' of shape %s does not divide into %" PRIu32
                        " heads of even size",
                        self->how->scope.fields.where, WB_SHOW(tensor->name),
                        wb_form_shape_text(&tensor->form).text, heads);
    wb_json *sizes = wb_json_new(&reading->arena, WB_JSON_OBJECT);
    wb_json_set(&reading->arena, sizes, "heads", wb_json_integer(&reading->arena, heads));
    wb_json_set(&reading->arena, sizes, "half", wb_json_integer(&reading->arena, 2));
    wb_str pattern = wb_cstr("(heads half pair) ... -> (heads pair half) ...");
    RETURN_MADE(self->converter, tensor,
                wb_tensor_rearrange(tensor, pattern, self->backwards, sizes, &made, err));
}

static const wb_tensor *add(const step *self, const wb_tensor *tensor) {
    float constant = (float)(self->backwards ? -number_of(self) : number_of(self));
    RETURN_MADE(self->converter, tensor, wb_tensor_map(tensor, WB_MAP_ADD, constant, &made, err));
}

static const wb_tensor *negate_exp(const step *self, const wb_tensor *tensor) {
    wb_map map = self->backwards ? WB_MAP_LOG_OF_NEGATED : WB_MAP_NEGATED_EXP;
    if (!wb_is_true(self->argument))
        return tensor;
    RETURN_MADE(self->converter, tensor, wb_tensor_map(tensor, map, 0, &made, err));
}

/* ---- Steps on all the tensors --------------------------------------------------------------- */

static const wb_tensor *slice(wb_converter *converter, const wb_tensor *tensor, int axis,
                              uint64_t first, uint64_t count) {
    RETURN_MADE(converter, tensor, wb_tensor_slice(tensor, axis, first, count, &made, err));
}

static const wb_tensor *concatenated(wb_converter *converter, const wb_tensor *const *tensors,
                                     size_t count, int axis) {
    RETURN_MADE(converter, tensors[0], wb_tensor_concat(tensors, count, axis, &made, err));
}

static void refuse_shape(const step *self, const wb_tensor *tensor, const char *cause) {
    wb_reading_fail(&self->converter->reading, WB_ERR_FORMAT, "%s: tensor '%.*s' of shape %s %s",
                    self->how->scope.fields.where, WB_SHOW(tensor->name),
                    wb_form_shape_text(&tensor->form).text, cause);
}

static int axis_of(const step *self, const wb_tensor *tensor) {
    double axis = number_of(self) < 0 ? number_of(self) + tensor->form.ndim : number_of(self);
    if (axis >= 0 && axis < tensor->form.ndim)
        return (int)axis;
    refuse_shape(self, tensor, "has too few axes");
    return 0;
}

/* "parts" is how many equal ones there are, two by default, or a list of their lengths. */
static size_t measure_parts(const step *self, uint64_t whole, uint64_t lengths[WB_MOST_IN_RULE]) {
    const wb_json *parts = wb_field(self->fields, "parts");
    bool listed = wb_json_is(parts, WB_JSON_ARRAY);
    size_t count = listed  ? parts->count
                   : parts ? wb_evaluate_whole(&self->how->scope, parts, 1)
                           : 2;
    if (count == 0 || count > WB_MOST_IN_RULE) {
        wb_field_wrong(self->fields, "parts", "from 1 to 8 parts");
        return 0;
    }
    for (size_t i = 0; i < count; i++)
        lengths[i] =
            listed ? wb_evaluate_whole(&self->how->scope, wb_json_at(parts, i), 0) : whole / count;
    return count;
}

static void split(const step *self, wb_operands *tensors) {
    const wb_tensor *whole = tensors->items[0];
    int axis = axis_of(self, whole);
    uint64_t lengths[WB_MOST_IN_RULE], total = 0;
    size_t count = measure_parts(self, whole->form.shape[axis], lengths);
    for (size_t i = 0; i < count; i++)
        total += lengths[i];
    if (total != whole->form.shape[axis])
        refuse_shape(self, whole, "does not split into the parts that the model's settings give");
    if (tensors->count != 1)
        wb_field_wrong(self->fields, "split", "given one tensor");
    if (wb_converter_failed(self->converter))
        return;
    uint64_t first = 0;
    for (tensors->count = 0; tensors->count < count; tensors->count++) {
        tensors->items[tensors->count] =
            slice(self->converter, whole, axis, first, lengths[tensors->count]);
        first += lengths[tensors->count];
    }
}

/* Checks the parts' lengths, or splitting the result would not give them back. */
static void concat(const step *self, wb_operands *tensors) {
    int axis = axis_of(self, tensors->items[0]);
    uint64_t lengths[WB_MOST_IN_RULE] = {0}, total = 0;
    for (size_t i = 0; i < tensors->count; i++)
        total += tensors->items[i]->form.shape[axis];
    if (measure_parts(self, total, lengths) != tensors->count)
        wb_field_wrong(self->fields, "parts", "as many as the tensors that are joined");
    for (size_t i = 0; i < tensors->count; i++) {
        const wb_tensor *part = tensors->items[i];
        wb_form form = part->form;
        form.shape[axis] = tensors->items[0]->form.shape[axis];
        if (part->form.shape[axis] != lengths[i] ||
            !wb_form_same_shape(&form, &tensors->items[0]->form))
            refuse_shape(self, part, "does not fit the tensors that it is joined with");
    }
    tensors->items[0] = concatenated(self->converter, tensors->items, tensors->count, axis);
    tensors->count = 1;
}

static void split_step(const step *self, wb_operands *tensors) {
    (self->backwards ? concat : split)(self, tensors);
}

static void concat_step(const step *self, wb_operands *tensors) {
    (self->backwards ? split : concat)(self, tensors);
}

/* ---- Running them --------------------------------------------------------------------------- */

static const struct kind {
    const char *key;
    const wb_tensor *(*on_each)(const step *self, const wb_tensor *tensor);
    void (*on_all)(const step *self, wb_operands *tensors);
    bool changes_values;
} kinds[] = {
    {"rearrange", rearrange, NULL, false},  {"transpose", transpose, NULL, false},
    {"rotary", rotary, NULL, false},        {"add", add, NULL, true},
    {"negate_exp", negate_exp, NULL, true}, {"split", NULL, split_step, false},
    {"concat", NULL, concat_step, false},
};

/* The description has been checked, so a step is of exactly one kind. */
static const struct kind *kind_of(wb_fields fields) {
    const struct kind *kind = kinds;
    while (kind + 1 < kinds + WB_COUNT(kinds) && !wb_field(fields, kind->key))
        kind++;
    return kind;
}

static bool applies(wb_fields fields, const struct kind *kind, const wb_stepping *how) {
    const wb_json *when = wb_field(fields, "when"), *leaf = wb_field(fields, "leaf");
    if ((how->moves_only && kind->changes_values) || (how->rotary_only && kind->on_each != rotary))
        return false;
    if (leaf && !wb_str_equal(leaf->text, how->leaf))
        return false;
    return !when || wb_is_true(wb_evaluate(&how->scope, when).json);
}

static void run_step(wb_converter *converter, wb_fields fields, const wb_stepping *how,
                     wb_operands *tensors) {
    const struct kind *kind = kind_of(fields);
    step self = {converter, how, fields, wb_field(fields, kind->key), how->to == WB_HF};
    if (!applies(fields, kind, how))
        return;
    if (kind->on_all) {
        kind->on_all(&self, tensors);
        return;
    }
    for (size_t i = 0; i < tensors->count; i++)
        if (wb_field_index(fields, "only", (int64_t)i) == i)
            tensors->items[i] = kind->on_each(&self, tensors->items[i]);
}

void wb_run_steps(wb_converter *converter, const wb_tensor_rule *rule, const wb_stepping *how,
                  wb_operands *tensors) {
    const wb_json *steps = wb_field_list(rule->fields, "steps", WB_JSON_OBJECT);
    for (size_t i = 0; i < steps->count && !wb_converter_failed(converter); i++) {
        const wb_json *next = wb_json_at(steps, how->to == WB_HF ? steps->count - 1 - i : i);
        run_step(converter, wb_fields_item(rule->fields, "steps", next), how, tensors);
    }
    if (!how->rotary_only && tensors->count != rule->counts[how->to])
        wb_reading_fail(&converter->reading, WB_ERR_FORMAT,
                        "%s: the steps of '%.*s' give %zu tensors for %zu names",
                        rule->fields.where, WB_SHOW(rule->patterns[WB_HF][0]), tensors->count,
                        rule->counts[how->to]);
}

bool wb_rule_changes_values(const wb_tensor_rule *rule) {
    WB_JSON_EACH(next, wb_field_list(rule->fields, "steps", WB_JSON_OBJECT)) {
        if (kind_of(wb_fields_item(rule->fields, "steps", next))->changes_values)
            return true;
    }
    return false;
}

/* ---- Experts -------------------------------------------------------------------------------- */

static const wb_tensor *with_first_axis(wb_converter *converter, const wb_tensor *tensor,
                                        bool backwards) {
    RETURN_MADE(converter, tensor,
                wb_tensor_rearrange(tensor, wb_cstr("... -> 1 ..."), backwards, NULL, &made, err));
}

const wb_tensor *wb_stack(wb_converter *converter, const wb_tensor *const *tensors, size_t count) {
    wb_reading *reading = &converter->reading;
    const wb_tensor **parts = wb_arena_alloc(&reading->arena, count, sizeof(const wb_tensor *));
    for (size_t i = 0; parts && i < count; i++) {
        if (!wb_form_same_shape(&tensors[i]->form, &tensors[0]->form))
            WB_THEN(reading, (wb_error_set(reading->err, WB_ERR_FORMAT,
                                           "its shape is %s, and the first expert's is %s",
                                           wb_form_shape_text(&tensors[i]->form).text,
                                           wb_form_shape_text(&tensors[0]->form).text),
                              wb_tensor_blame(tensors[i], reading->err)));
        parts[i] = with_first_axis(converter, tensors[i], false);
    }
    return parts ? concatenated(converter, parts, count, 0) : tensors[0];
}

const wb_tensor *wb_unstack(wb_converter *converter, const wb_tensor *stack, uint64_t index) {
    return with_first_axis(converter, slice(converter, stack, 0, index, 1), true);
}
