/* Expressions are evaluated as they are parsed. A branch that is not taken is only parsed. */
#include "arch/expression.h"

#include <math.h>

#include "arch/functions.h"
#include "base/text.h"

enum { MAX_DEPTH = 48, MAX_OPERANDS = 1 << 20, MAX_ITEMS = 4096, ITEMS_IN_OPERAND = 16 };

/* Shared with the defaults that an expression reads, so that a cycle among them ends. */
typedef struct effort {
    int depth, operands;
} effort;

typedef struct parser {
    const wb_scope *scope;
    wb_str text;
    size_t at;
    bool skipping;
    uint32_t item; /* the `i` of each() */
    effort *spent;
} parser;

static const wb_result null;

static wb_result conditional(parser *p);
static wb_result evaluate(const wb_scope *scope, const wb_json *expression, effort *spent);

static wb_reading *reading_of(const parser *p) {
    return p->scope->fields.reading;
}

static wb_arena *arena_of(const parser *p) {
    return &reading_of(p)->arena;
}

static bool has_failed(const parser *p) {
    return wb_reading_check(reading_of(p)) != WB_OK;
}

static wb_result refuse(const parser *p, const char *cause) {
    wb_reading_fail(reading_of(p), WB_ERR_FORMAT, "%s: %s at character %zu of \"%.*s\"",
                    p->scope->description, cause, p->at + 1, WB_SHOW(p->text));
    return null;
}

static wb_result unnamed(const wb_json *json) {
    return (wb_result){wb_json_is(json, WB_JSON_NULL) ? NULL : json, NULL};
}

bool wb_is_true(const wb_json *value) {
    double number;
    if (wb_json_to_double(value, &number))
        return number != 0;
    if (wb_json_is(value, WB_JSON_STRING))
        return value->text.size != 0;
    return value && (value->type == WB_JSON_TRUE || value->count);
}

/* ---- Tokens --------------------------------------------------------------------------------- */

static char peek(parser *p) {
    while (p->at < p->text.size && p->text.data[p->at] == ' ')
        p->at++;
    if (p->at >= p->text.size)
        return '\0';
    return p->text.data[p->at];
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_in_name(char c) {
    return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || is_digit(c) || c == '_' || c == '.';
}

static bool accept(parser *p, const char *token) {
    size_t size = strlen(token);
    if (!peek(p) || has_failed(p) || !wb_str_starts_with(wb_str_after(p->text, p->at), token))
        return false;
    size_t end = p->at + size;
    if (is_in_name(token[0]) && end < p->text.size && is_in_name(p->text.data[end]))
        return false;
    p->at = end;
    return true;
}

static void expect(parser *p, const char *token) {
    if (!accept(p, token))
        refuse(p, wb_reading_printf(reading_of(p), "expected '%s'", token));
}

/* A name with its dots, or a number with its exponent. */
static wb_str take_word(parser *p) {
    bool number = is_digit(peek(p));
    size_t start = p->at;
    for (; p->at < p->text.size; p->at++) {
        char c = p->text.data[p->at];
        bool exponent_sign = number && c == '-' && p->text.data[p->at - 1] == 'e';
        if (!is_in_name(c) && !exponent_sign)
            break;
    }
    return (wb_str){p->text.data + start, p->at - start};
}

bool wb_expression_is_key(const wb_json *expression) {
    if (!wb_json_is(expression, WB_JSON_STRING))
        return false;
    parser p = {.text = expression->text};
    wb_str word = is_digit(peek(&p)) ? wb_cstr("") : take_word(&p);
    bool constant = wb_str_is(word, "true") || wb_str_is(word, "false") || wb_str_is(word, "null");
    return word.size && word.size == p.text.size && !constant && wb_str_find(word, ".") == SIZE_MAX;
}

/* ---- Operands ------------------------------------------------------------------------------- */

static wb_result look_up_in_config(const parser *p, wb_str name) {
    size_t length = wb_min(wb_str_find(name, "."), name.size);
    wb_str first = {name.data, length};
    wb_result found = unnamed(wb_json_find(p->scope->fields.json, first));
    const wb_json *otherwise = wb_json_find(p->scope->defaults, first);
    if (!found.json && otherwise)
        found = evaluate(p->scope, otherwise, p->spent);
    if (found.key && length == name.size)
        return found;
    for (wb_str rest = wb_str_after(name, length); rest.size; rest = wb_str_after(rest, length)) {
        rest = wb_str_after(rest, 1);
        length = wb_min(wb_str_find(rest, "."), rest.size);
        found = unnamed(wb_json_find(found.json, (wb_str){rest.data, length}));
    }
    found.key = wb_arena_copy(arena_of(p), name);
    return found;
}

static wb_result look_up(const parser *p, wb_str name) {
    if (wb_str_is(name, "layer") || wb_str_is(name, "i"))
        return unnamed(wb_json_integer(arena_of(p), name.size == 1 ? p->item : p->scope->layer));
    if (wb_str_is(name, "tensor") && p->scope->tensor.size)
        return unnamed(wb_json_string(arena_of(p), p->scope->tensor));
    if (!p->scope->fields.metadata)
        return look_up_in_config(p, name);
    const char *key = wb_arena_printf(arena_of(p), "%s%.*s", p->scope->prefix, WB_SHOW(name));
    return key ? (wb_result){wb_field(p->scope->fields, key), key} : null;
}

static wb_result skip_unless(parser *p, bool needed, wb_result (*parse)(parser *)) {
    bool skipping = p->skipping;
    p->skipping |= !needed;
    wb_result result = parse(p);
    p->skipping = skipping;
    return result;
}

/* Missing items keep their places, as null. */
static void add_item(const parser *p, wb_json *list, const wb_json *item) {
    wb_json_append(arena_of(p), list, item ? item : wb_json_new(arena_of(p), WB_JSON_NULL));
}

/* each(count, expression): the list of the expression's values for i from 0. */
static wb_result each(parser *p) {
    wb_result count = conditional(p);
    double items = 0;
    if (count.json && (!wb_json_to_double(count.json, &items) || !(items <= MAX_ITEMS)))
        wb_result_wrong(p->scope, NULL, count, "a number up to 4096");
    expect(p, ",");
    wb_json *list = wb_json_new(arena_of(p), WB_JSON_ARRAY);
    size_t start = p->at;
    uint32_t outer = p->item;
    for (p->item = 0; p->item < items && !has_failed(p); p->item++) {
        add_item(p, list, conditional(p).json);
        p->at = start;
    }
    p->item = outer;
    skip_unless(p, false, conditional);
    expect(p, ")");
    return count.json ? unnamed(list) : count;
}

/* A function may walk its lists, so their items count towards the effort. */
static wb_result run(const parser *p, const wb_function *function, const wb_result arguments[2]) {
    for (int i = 0; i < 2; i++) {
        size_t items = arguments[i].json ? arguments[i].json->count : 0;
        if (items > MAX_ITEMS)
            wb_result_wrong(p->scope, NULL, arguments[i], "no longer than 4096 items");
        else
            p->spent->operands += (int)items / ITEMS_IN_OPERAND;
    }
    return has_failed(p) ? null : wb_function_call(function, p->scope, arguments);
}

static wb_result call(parser *p, wb_str name) {
    if (wb_str_is(name, "each"))
        return each(p);
    const wb_function *function = wb_function_named(name);
    if (!function)
        return refuse(p, "an unknown function");
    wb_result arguments[2] = {conditional(p), null};
    if (function->arity == 2) {
        expect(p, ",");
        arguments[1] = conditional(p);
    }
    expect(p, ")");
    return p->skipping ? null : run(p, function, arguments);
}

static wb_result list(parser *p) {
    wb_json *items = wb_json_new(arena_of(p), WB_JSON_ARRAY);
    if (accept(p, "]"))
        return unnamed(items);
    do
        add_item(p, items, conditional(p).json);
    while (accept(p, ","));
    expect(p, "]");
    return unnamed(items);
}

static wb_result string(parser *p) {
    wb_str rest = wb_str_after(p->text, p->at);
    size_t size = wb_str_find(rest, "'");
    if (size == SIZE_MAX)
        return refuse(p, "a string has no end");
    p->at += size + 1;
    return unnamed(wb_json_string(arena_of(p), (wb_str){rest.data, size}));
}

static wb_result atom(parser *p) {
    if (accept(p, "(")) {
        wb_result inner = conditional(p);
        expect(p, ")");
        return inner;
    }
    if (accept(p, "["))
        return list(p);
    if (accept(p, "'"))
        return string(p);
    wb_str word = take_word(p);
    const wb_json *literal;
    wb_error not_literal;
    if (word.size && wb_json_parse(word, arena_of(p), &literal, &not_literal) == WB_OK)
        return unnamed(literal);
    if (!word.size || is_digit(word.data[0]))
        return refuse(p, "expected a value");
    if (accept(p, "("))
        return call(p, word);
    return p->skipping ? null : look_up(p, word);
}

/* ---- Operators ------------------------------------------------------------------------------ */

static wb_result apply(const parser *p, const char *symbol, wb_result a, wb_result b) {
    return p->skipping ? null : run(p, wb_function_named(wb_cstr(symbol)), (wb_result[]){a, b});
}

static wb_result nested(parser *p, wb_result (*parse)(parser *)) {
    if (has_failed(p))
        return null;
    if (p->spent->depth == MAX_DEPTH || ++p->spent->operands > MAX_OPERANDS)
        return refuse(p, "it is too deep or too long, or it depends on itself");
    p->spent->depth++;
    wb_result result = parse(p);
    p->spent->depth--;
    return result;
}

static wb_result power(parser *p) {
    if (accept(p, "-"))
        return apply(p, "-", unnamed(wb_json_integer(arena_of(p), 0)), nested(p, power));
    wb_result result = nested(p, atom);
    while (accept(p, "[")) {
        result = apply(p, "[]", result, conditional(p));
        expect(p, "]");
    }
    return accept(p, "**") ? apply(p, "**", result, nested(p, power)) : result;
}

/* Operators that group from the left. Longer symbols come before those that they start with. */
static wb_result chain(parser *p, const char *const *symbols, wb_result (*operand)(parser *)) {
    wb_result result = operand(p);
    for (const char *const *symbol = symbols; *symbol;) {
        if (!accept(p, *symbol)) {
            symbol++;
            continue;
        }
        result = apply(p, *symbol, result, operand(p));
        symbol = symbols;
    }
    return result;
}

static wb_result product(parser *p) {
    return chain(p, (const char *const[]){"*", "//", "/", "%", NULL}, power);
}

static wb_result sum(parser *p) {
    return chain(p, (const char *const[]){"+", "-", NULL}, product);
}

static wb_result coalescing(parser *p) {
    wb_result result = sum(p);
    while (accept(p, "??")) {
        wb_result next = skip_unless(p, !result.json, sum);
        if (!result.json && (next.json || next.key))
            result = next;
    }
    return result;
}

static wb_result negation(parser *p) {
    if (accept(p, "not"))
        return unnamed(wb_json_bool(arena_of(p), !wb_is_true(nested(p, negation).json)));
    return chain(p, (const char *const[]){"==", "!=", "<=", ">=", "<", ">", "in", NULL},
                 coalescing);
}

static wb_result logical(parser *p, const char *word, bool goes_on_if,
                         wb_result (*operand)(parser *)) {
    wb_result result = operand(p);
    while (accept(p, word)) {
        bool needed = wb_is_true(result.json) == goes_on_if;
        wb_result next = skip_unless(p, needed, operand);
        result = needed ? next : result;
    }
    return result;
}

static wb_result conjunction(parser *p) {
    return logical(p, "and", true, negation);
}

static wb_result disjunction(parser *p) {
    return logical(p, "or", false, conjunction);
}

/* "a if condition else b" names its first branch before it says whether that is needed. */
static wb_result conditional(parser *p) {
    size_t start = p->at;
    skip_unless(p, false, disjunction);
    bool is_first = true;
    wb_result result = null;
    if (accept(p, "if")) {
        is_first = wb_is_true(disjunction(p).json);
        expect(p, "else");
        bool skipping = p->skipping;
        p->skipping |= is_first;
        result = nested(p, conditional);
        p->skipping = skipping;
    }
    if (!is_first || p->skipping)
        return result;
    size_t end = p->at;
    p->at = start;
    result = disjunction(p);
    p->at = end;
    return result;
}

static wb_result parse_all(parser p) {
    wb_result result = conditional(&p);
    if (peek(&p) || p.at != p.text.size)
        refuse(&p, "expected an operator");
    return has_failed(&p) ? null : result;
}

static wb_result evaluate(const wb_scope *scope, const wb_json *expression, effort *spent) {
    if (wb_json_is(expression, WB_JSON_STRING))
        return parse_all((parser){.scope = scope, .text = expression->text, .spent = spent});
    if (!expression || !expression->count)
        return unnamed(expression);
    wb_arena *arena = &scope->fields.reading->arena;
    wb_json *container = wb_json_new(arena, expression->type);
    WB_JSON_EACH(member, expression) {
        wb_json_add(arena, container, member->key, evaluate(scope, member, spent).json);
    }
    return unnamed(container);
}

/* ---- For the descriptions' readers ---------------------------------------------------------- */

wb_result wb_evaluate(const wb_scope *scope, const wb_json *expression) {
    return evaluate(scope, expression, &(effort){0});
}

void wb_expression_check(wb_fields where, const char *key, const wb_json *expression) {
    const char *label =
        wb_arena_printf(&where.reading->arena, "%s: '%s%s'", where.where, where.prefix, key);
    wb_scope scope = {.fields = where, .description = label};
    if (wb_json_is(expression, WB_JSON_STRING))
        parse_all((parser){&scope, expression->text, .skipping = true, .spent = &(effort){0}});
    for (const wb_json *member = expression ? expression->first : NULL; member;
         member = member->next)
        wb_expression_check(where, key, member);
}

void wb_result_wrong(const wb_scope *scope, const wb_json *expression, wb_result result,
                     const char *wanted) {
    wb_reading *reading = scope->fields.reading;
    wb_str name = result.key   ? wb_cstr(result.key)
                  : expression ? expression->text
                               : wb_cstr("a value");
    wb_reading_fail(reading, WB_ERR_FORMAT, "%s: '%s%.*s' must be %s, and is %s",
                    scope->fields.where, scope->fields.prefix, WB_SHOW(name), wanted,
                    wb_reading_show(reading, result.json));
}

uint32_t wb_evaluate_whole(const wb_scope *scope, const wb_json *expression, int least) {
    wb_result result = wb_evaluate(scope, expression);
    double number;
    if (wb_json_to_double(result.json, &number) && number >= least && number <= INT32_MAX &&
        number == floor(number))
        return (uint32_t)number;
    wb_result_wrong(scope, expression, result,
                    least ? "a positive integer" : "an integer from 0 up");
    return 1;
}

const char *wb_interpolate(const wb_scope *scope, wb_str text) {
    wb_reading *reading = scope->fields.reading;
    wb_buffer out = {0};
    for (size_t open, close;
         (open = wb_str_find(text, "{")) < (close = wb_str_find(text, "}")) && close != SIZE_MAX;) {
        wb_json inner = {.type = WB_JSON_STRING, .text = {text.data + open + 1, close - open - 1}};
        wb_buffer_put(&out, text.data, open);
        wb_buffer_put_str(&out, wb_cstr(wb_reading_show(reading, wb_evaluate(scope, &inner).json)));
        text = wb_str_after(text, close + 1);
    }
    wb_buffer_put_str(&out, text);
    reading->arena.failed |= out.failed;
    const char *result = wb_arena_copy(&reading->arena, wb_buffer_str(&out));
    wb_buffer_free(&out);
    return wb_cstr(result).data;
}
