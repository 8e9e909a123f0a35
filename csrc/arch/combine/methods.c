#include "arch/combine/methods.h"

#include <math.h>

#include "base/bytes.h"

/* A sum of weights that is this near to 0 or to 1 counts as that. */
#define NEGLIGIBLE 1e-8

static const wb_method methods[] = {
    {"linear", WB_KEEP_ALL, .normalizes = true},
    {"task_arithmetic", WB_KEEP_ALL, .needs_base = true},
    {"slerp", WB_KEEP_ALL, .is_spherical = true},
    {"ties", WB_KEEP_LARGEST, .needs_base = true, .votes = true, .normalizes = true},
    {"dare_linear", WB_KEEP_AT_RANDOM, .needs_base = true},
    {"dare_ties", WB_KEEP_AT_RANDOM, .needs_base = true, .votes = true},
};

const char *wb_combine_method_name(size_t index) {
    return index < WB_COUNT(methods) ? methods[index].name : NULL;
}

wb_status wb_method_find(const char *name, const wb_method **out, wb_error *err) {
    for (*out = methods; *out < methods + WB_COUNT(methods); ++*out)
        if (!name || strcmp(name, (*out)->name) == 0)
            return WB_OK;
    return wb_fail(err, WB_ERR_ARGUMENT,
                   "'%.200s' is no method: there are linear, task_arithmetic, slerp, ties, "
                   "dare_linear and dare_ties",
                   name);
}

static const char *unused_option(const wb_method *method, const wb_combine_options *options) {
    if (method->is_spherical && (options->weights || options->normalize))
        return options->weights ? "weights" : "normalize";
    if (!method->is_spherical && options->t)
        return "t";
    if (method->thinning == WB_KEEP_ALL && options->density && *options->density != 1)
        return "density";
    return method->thinning != WB_KEEP_AT_RANDOM && options->seed ? "seed" : NULL;
}

static wb_status weigh_ends(const wb_combine_options *options, size_t count, double *weights,
                            wb_error *err) {
    if (count != 2)
        return wb_fail(err, WB_ERR_ARGUMENT, "slerp goes between two models, not %zu", count);
    if (!options->t)
        return wb_fail_hint(err, WB_ERR_ARGUMENT, WB_HINT("t", NULL),
                            "slerp needs to know how far to go, from 0 to 1: give that as");
    if (!isfinite((float)*options->t))
        return wb_fail(err, WB_ERR_ARGUMENT, "t must be a finite f32, not %g", *options->t);
    weights[0] = 1 - *options->t;
    weights[1] = *options->t;
    return WB_OK;
}

static double total_of(const double *weights, size_t count) {
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += weights[i];
    return total;
}

static wb_status weigh(const double *given, size_t count, bool divides, double *weights,
                       wb_error *err) {
    for (size_t i = 0; i < count; i++) {
        weights[i] = given ? given[i] : 1;
        if (!isfinite((float)weights[i]))
            return wb_fail(err, WB_ERR_ARGUMENT, "a weight must be a finite f32, not %g",
                           weights[i]);
    }
    double total = total_of(weights, count);
    if (divides && fabs(total) < NEGLIGIBLE)
        return wb_fail_hint(err, WB_ERR_ARGUMENT, WB_HINT("normalize", "false"),
                            "the weights add up to zero, so they cannot be normalized: pass");
    for (size_t i = 0; divides && i < count; i++)
        weights[i] /= total;
    return WB_OK;
}

wb_status wb_method_formula(const wb_method *method, const wb_combine_options *options,
                            size_t count, wb_arena *arena, wb_formula *out, wb_error *err) {
    const char *unused = unused_option(method, options);
    double density = options->density ? *options->density : 1;
    bool normalizes = options->normalize ? *options->normalize : method->normalizes;
    if (count == 0)
        return wb_fail(err, WB_ERR_ARGUMENT, "there is nothing to combine");
    if (unused)
        return wb_fail(err, WB_ERR_ARGUMENT, "%s takes no %s", method->name, unused);
    if (!(density > 0 && density <= 1))
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "density is the share of each change that is kept, so it is above 0 and at "
                       "most 1, not %g",
                       density);
    double *weights = wb_arena_alloc(arena, count, sizeof *weights);
    if (!weights)
        return wb_fail_memory(err);
    *out = (wb_formula){.weights = weights,
                        .thinning = density < 1 ? method->thinning : WB_KEEP_ALL,
                        .votes = method->votes,
                        .normalizes = normalizes,
                        .is_spherical = method->is_spherical,
                        .density = density,
                        .seed = options->seed};
    if (method->is_spherical)
        return weigh_ends(options, count, weights, err);
    /* After a vote, each value has a sum of weights of its own. */
    return weigh(options->weights, count, normalizes && !method->votes, weights, err);
}

bool wb_method_keeps_equal(const wb_method *method, const wb_formula *formula, size_t count) {
    return method->needs_base || fabs(total_of(formula->weights, count) - 1) < NEGLIGIBLE;
}
