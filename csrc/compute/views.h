/* Lazy views that the core uses besides the public ones. Like those, each keeps the tensor's name,
 * and is applied to its unrounded and unadapted companions too. */
#ifndef WB_COMPUTE_VIEWS_H
#define WB_COMPUTE_VIEWS_H

#include "model/tensor.h"

/* Axis i of the result is axis axes[i] of the tensor, as in numpy.transpose. Blocks move undecoded
 * while the last axis stays last; otherwise they become f32. */
WB_CHECKED wb_status wb_tensor_permute(const wb_tensor *tensor, const int *axes, wb_tensor **out,
                                       wb_error *err);

typedef enum wb_map {
    WB_MAP_ADD,           /* x + constant */
    WB_MAP_MULTIPLY,      /* x * constant */
    WB_MAP_NEGATED_EXP,   /* -exp(x) */
    WB_MAP_LOG_OF_NEGATED /* log(-x), the inverse of that */
} wb_map;

/* The f32 results of a function of each value. */
WB_CHECKED wb_status wb_tensor_map(const wb_tensor *tensor, wb_map how, float constant,
                                   wb_tensor **out, wb_error *err);

#endif
