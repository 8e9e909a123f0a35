/* A weighted sum of tensors, or of their changes from a base, as a source of f32. What a method
 * must know of a whole tensor is found before the first read, and takes a few numbers to keep. */
#ifndef WB_COMPUTE_COMBINE_COMBINE_H
#define WB_COMPUTE_COMBINE_COMBINE_H

#include "codec/combine.h"
#include "model/tensor.h"

typedef struct wb_formula {
    const double *weights; /* one for each tensor */
    wb_thinning thinning;  /* this and the next two need a base */
    bool votes, normalizes;
    /* The weights are 1 - t and t, and the angle between the two tensors corrects them. */
    bool is_spherical;
    double density;
    uint64_t seed;
} wb_formula;

/* The tensors have one shape and values that can be decoded, and are taken unrounded where they can
 * be. `base` may be NULL. The result has no companions. */
WB_CHECKED wb_status wb_tensor_combine(wb_str name, const wb_tensor *const *tensors, size_t count,
                                       const wb_tensor *base, const wb_formula *formula,
                                       wb_tensor **out, wb_error *err);

#endif
