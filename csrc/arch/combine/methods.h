/* The methods of combining, and the formula that each makes of a caller's options. */
#ifndef WB_ARCH_COMBINE_METHODS_H
#define WB_ARCH_COMBINE_METHODS_H

#include "base/arena.h"
#include "compute/combine/combine.h"

typedef struct wb_method {
    const char *name;
    wb_thinning thinning;
    bool needs_base, votes, normalizes, is_spherical;
} wb_method;

/* NULL finds the default. */
WB_CHECKED wb_status wb_method_find(const char *name, const wb_method **out, wb_error *err);
/* Checks all the options but the base. The weights lie in the arena. */
WB_CHECKED wb_status wb_method_formula(const wb_method *method, const wb_combine_options *options,
                                       size_t count, wb_arena *arena, wb_formula *out,
                                       wb_error *err);
/* Whether tensors that are all equal come out as they went in. */
bool wb_method_keeps_equal(const wb_method *method, const wb_formula *formula, size_t count);

#endif
