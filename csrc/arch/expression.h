/* The expressions of a family's description, in a small part of Python's syntax. Their values are
 * JSON. docs/describing-a-family.md lists the operators and functions. */
#ifndef WB_ARCH_EXPRESSION_H
#define WB_ARCH_EXPRESSION_H

#include "arch/fields.h"
#include "base/bytes.h"
#include "base/text.h"

/* What names mean: the keys of a config, or of GGUF metadata less the architecture's prefix. */
typedef struct wb_scope {
    wb_fields fields;
    const char *prefix;      /* for metadata: "<architecture>." */
    const wb_json *defaults; /* for a config: expressions for the keys that it lacks */
    const wb_model *tensors; /* for shape() and values(), or NULL */
    const char *description; /* for messages */
    uint32_t layer;
    wb_str tensor; /* the name of the one that a variant of a rule is tested on */
} wb_scope;

typedef struct wb_result {
    const wb_json *json; /* NULL for null */
    const char *key;     /* the key that it is the value of, or whose absence made it null */
} wb_result;

/* A string is an expression. In an array or object each member is evaluated, and any other value
 * stands for itself. A failure is recorded in the scope's reading, and gives null. */
wb_result wb_evaluate(const wb_scope *scope, const wb_json *expression);
/* Only checks the syntax. */
void wb_expression_check(wb_fields where, const char *key, const wb_json *expression);
/* Whether the expression is no more than the name of one key. */
bool wb_expression_is_key(const wb_json *expression);

bool wb_is_true(const wb_json *value); /* as in Python */
/* A whole number from `least` up to 2^31 - 1; after a failure, 1. */
uint32_t wb_evaluate_whole(const wb_scope *scope, const wb_json *expression, int least);
/* Records that the result "must be `wanted`", naming its key, or else the expression. */
void wb_result_wrong(const wb_scope *scope, const wb_json *expression, wb_result result,
                     const char *wanted);
/* The text, with the value of each {expression} in its place. */
const char *wb_interpolate(const wb_scope *scope, wb_str text);

#endif
