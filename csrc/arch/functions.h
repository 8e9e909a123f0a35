/* The operators and functions that expressions may use. */
#ifndef WB_ARCH_FUNCTIONS_H
#define WB_ARCH_FUNCTIONS_H

#include "arch/expression.h"

typedef struct wb_function {
    const char *name; /* or an operator's symbol */
    int arity;
    /* One of these is set. Arithmetic takes numbers, and gives null if an argument is null. */
    double (*arithmetic)(double a, double b);
    wb_result (*general)(const wb_scope *scope, const wb_result *arguments);
    enum { WB_GIVES_LIKE_ARGUMENTS, WB_GIVES_INTEGER, WB_GIVES_REAL, WB_GIVES_BOOL } gives;
} wb_function;

const wb_function *wb_function_named(wb_str name); /* or NULL */
wb_result wb_function_call(const wb_function *function, const wb_scope *scope,
                           const wb_result *arguments);

#endif
