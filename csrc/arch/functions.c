#include "arch/functions.h"

#include <math.h>

#include "base/text.h"

enum { MOST_VALUES = 1 << 16 };

static wb_arena *arena_of(const wb_scope *scope) {
    return &scope->fields.reading->arena;
}

static wb_result truth(const wb_scope *scope, bool value) {
    return (wb_result){wb_json_bool(arena_of(scope), value), NULL};
}

#define ARITHMETIC(name, formula)            \
    static double name(double a, double b) { \
        (void)b;                             \
        return formula;                      \
    }

ARITHMETIC(add, a + b)
ARITHMETIC(subtract, a - b)
ARITHMETIC(multiply, (a * b))
ARITHMETIC(divide, a / b)
ARITHMETIC(divide_down, floor(a / b))
ARITHMETIC(modulo, a - b * floor(a / b))
ARITHMETIC(is_less, a < b)
ARITHMETIC(is_at_most, a <= b)
ARITHMETIC(is_more, a > b)
ARITHMETIC(is_at_least, a >= b)
ARITHMETIC(square_root, sqrt(a))
ARITHMETIC(logarithm, log(a))
ARITHMETIC(whole_part, trunc(a))
ARITHMETIC(nearest_whole, nearbyint(a))
ARITHMETIC(itself, a)

static wb_result equals(const wb_scope *scope, const wb_result *arguments) {
    return truth(scope, wb_json_equal(arguments[0].json, arguments[1].json));
}

static wb_result differs(const wb_scope *scope, const wb_result *arguments) {
    return truth(scope, !wb_json_equal(arguments[0].json, arguments[1].json));
}

/* False for null. For any other value that is no list, it also records a failure. */
static bool is_list(const wb_scope *scope, wb_result value) {
    if (value.json && value.json->type != WB_JSON_ARRAY)
        wb_result_wrong(scope, NULL, value, "a list");
    return wb_json_is(value.json, WB_JSON_ARRAY);
}

static wb_result position(const wb_scope *scope, const wb_result *arguments) {
    int64_t index = 0;
    if (!is_list(scope, arguments[0]))
        return (wb_result){NULL, arguments[0].key};
    WB_JSON_EACH(item, arguments[0].json) {
        if (wb_json_equal(item, arguments[1].json))
            return (wb_result){wb_json_integer(arena_of(scope), index), NULL};
        index++;
    }
    return (wb_result){0};
}

static wb_result is_in(const wb_scope *scope, const wb_result *arguments) {
    return truth(scope, position(scope, (wb_result[]){arguments[1], arguments[0]}).json != NULL);
}

/* JSON writes a number that is a key as text, which transformers pads with zeros. */
static const wb_json *member_at(const wb_json *object, const wb_json *key) {
    uint64_t wanted, found;
    if (!wb_json_to_u64(key, &wanted))
        return wb_json_is(key, WB_JSON_STRING) ? wb_json_find(object, key->text) : NULL;
    WB_JSON_EACH(member, object) {
        if (wb_str_to_u64(member->key, &found) && found == wanted)
            return member;
    }
    return NULL;
}

static wb_result unless_null(const wb_json *value) {
    return (wb_result){wb_json_is(value, WB_JSON_NULL) ? NULL : value, NULL};
}

/* GGUF gives many settings either for each layer or once for all, so a number is its own item. */
static wb_result item_at(const wb_scope *scope, const wb_result *arguments) {
    (void)scope;
    const wb_json *list = arguments[0].json;
    double index;
    if (wb_json_is(list, WB_JSON_OBJECT))
        return unless_null(member_at(list, arguments[1].json));
    if (!wb_json_is(list, WB_JSON_ARRAY))
        return arguments[0];
    if (!wb_json_to_double(arguments[1].json, &index) || !(fabs(index) <= list->count))
        return (wb_result){0};
    return unless_null(wb_json_at(list, (size_t)(index < 0 ? index + list->count : index)));
}

static wb_result length(const wb_scope *scope, const wb_result *arguments) {
    if (!is_list(scope, arguments[0]))
        return (wb_result){NULL, arguments[0].key};
    return (wb_result){wb_json_integer(arena_of(scope), arguments[0].json->count), NULL};
}

static wb_str text_of(wb_result value) {
    return wb_json_is(value.json, WB_JSON_STRING) ? value.json->text : wb_cstr("");
}

/* transformers gives a default to a key that is absent, and not to one that is null. */
static wb_result is_absent(const wb_scope *scope, const wb_result *arguments) {
    return truth(scope, !wb_json_find(scope->fields.json, text_of(arguments[0])));
}

static const wb_tensor *find_tensor(const wb_scope *scope, wb_result name) {
    return scope->tensors ? wb_model_find(scope->tensors, text_of(name)) : NULL;
}

static wb_result shape(const wb_scope *scope, const wb_result *arguments) {
    const wb_tensor *tensor = find_tensor(scope, arguments[0]);
    wb_arena *arena = arena_of(scope);
    wb_json *sizes = tensor ? wb_json_new(arena, WB_JSON_ARRAY) : NULL;
    for (int axis = 0; tensor && axis < tensor->form.ndim; axis++)
        wb_json_append(arena, sizes, wb_json_integer(arena, (int64_t)tensor->form.shape[axis]));
    return (wb_result){sizes, NULL};
}

static wb_result shape_in_layer(const wb_scope *scope, const wb_result *arguments) {
    uint64_t layer;
    if (!wb_json_to_u64(arguments[0].json, &layer))
        return (wb_result){0};
    const char *name = wb_reading_printf(scope->fields.reading, "blk.%zu.%.*s", (size_t)layer,
                                         WB_SHOW(text_of(arguments[1])));
    return shape(scope, &(wb_result){wb_json_string(arena_of(scope), wb_cstr(name)), NULL});
}

static wb_result values(const wb_scope *scope, const wb_result *arguments) {
    const wb_tensor *tensor = find_tensor(scope, arguments[0]);
    wb_reading *reading = scope->fields.reading;
    if (!tensor || tensor->size > MOST_VALUES)
        return (wb_result){0};
    wb_arena *arena = &reading->arena;
    float *numbers = wb_arena_alloc(arena, tensor->size + 1, sizeof *numbers);
    wb_json *list = wb_json_new(arena, WB_JSON_ARRAY);
    WB_THEN(reading, wb_tensor_read(tensor, 0, tensor->size, WB_ENCODING(WB_F32), numbers, NULL,
                                    reading->err));
    for (size_t i = 0; i < tensor->size && !reading->status; i++)
        wb_json_append(arena, list, wb_json_real(arena, numbers[i]));
    return (wb_result){list, NULL};
}

/* clang-format off */
static const wb_function functions[] = {
    {"+",      2, add,           NULL,      WB_GIVES_LIKE_ARGUMENTS},
    {"-",      2, subtract,      NULL,      WB_GIVES_LIKE_ARGUMENTS},
    {"*",      2, multiply,      NULL,      WB_GIVES_LIKE_ARGUMENTS},
    {"/",      2, divide,        NULL,      WB_GIVES_REAL},
    {"//",     2, divide_down,   NULL,      WB_GIVES_INTEGER},
    {"%",      2, modulo,        NULL,      WB_GIVES_LIKE_ARGUMENTS},
    {"**",     2, pow,           NULL,      WB_GIVES_REAL},
    {"<",      2, is_less,       NULL,      WB_GIVES_BOOL},
    {"<=",     2, is_at_most,    NULL,      WB_GIVES_BOOL},
    {">",      2, is_more,       NULL,      WB_GIVES_BOOL},
    {">=",     2, is_at_least,   NULL,      WB_GIVES_BOOL},
    {"min",    2, fmin,          NULL,      WB_GIVES_LIKE_ARGUMENTS},
    {"max",    2, fmax,          NULL,      WB_GIVES_LIKE_ARGUMENTS},
    {"sqrt",   1, square_root,   NULL,      WB_GIVES_REAL},
    {"log",    1, logarithm,     NULL,      WB_GIVES_REAL},
    {"int",    1, whole_part,    NULL,      WB_GIVES_INTEGER},
    {"round",  1, nearest_whole, NULL,      WB_GIVES_INTEGER},
    {"float",  1, itself,        NULL,      WB_GIVES_REAL},
    {"==",     2, NULL,          equals,    0},
    {"!=",     2, NULL,          differs,   0},
    {"in",     2, NULL,          is_in,     0},
    {"[]",     2, NULL,          item_at,   0},
    {"index",  2, NULL,          position,  0},
    {"len",    1, NULL,          length,    0},
    {"absent", 1, NULL,          is_absent, 0},
    {"shape",  1, NULL,          shape,     0},
    {"shape_in", 2, NULL,        shape_in_layer, 0},
    {"values", 1, NULL,          values,    0},
};
/* clang-format on */

const wb_function *wb_function_named(wb_str name) {
    for (size_t i = 0; i < WB_COUNT(functions); i++)
        if (wb_str_is(name, functions[i].name))
            return &functions[i];
    return NULL;
}

wb_result wb_function_call(const wb_function *function, const wb_scope *scope,
                           const wb_result *arguments) {
    if (function->general)
        return function->general(scope, arguments);
    double numbers[2] = {0};
    bool integers = true;
    for (int i = 0; i < function->arity; i++) {
        if (!arguments[i].json)
            return arguments[i];
        if (!wb_json_to_double(arguments[i].json, &numbers[i]))
            wb_result_wrong(scope, NULL, arguments[i], "a number");
        integers &= wb_json_is_integer(arguments[i].json);
    }
    double result = function->arithmetic(numbers[0], numbers[1]);
    if (function->gives == WB_GIVES_BOOL)
        return truth(scope, result != 0);
    bool whole = function->gives == WB_GIVES_INTEGER ||
                 (function->gives == WB_GIVES_LIKE_ARGUMENTS && integers);
    if (whole && fabs(result) < 0x1p53)
        return (wb_result){wb_json_integer(arena_of(scope), (int64_t)result), NULL};
    return (wb_result){wb_json_real(arena_of(scope), result), NULL};
}
