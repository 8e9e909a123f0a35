/* Weights that are blocks times one factor for each matrix, as NVFP4 is. No block type holds the
 * products, but llama.cpp can be given the two apart. Views carry both along with the values. */
#ifndef WB_COMPUTE_FACTORED_H
#define WB_COMPUTE_FACTORED_H

#include "compute/dequantize.h"

/* Gives `values`, which was just made of `weight`, its `unscaled` and `factors`, if it has any. */
WB_CHECKED wb_status wb_attach_factors(wb_tensor *values, const wb_quantized *weight,
                                       wb_error *err);

/* Whether the tensor has them, and each of its matrices still has a single factor. */
WB_CHECKED wb_status wb_has_one_factor_each(const wb_tensor *tensor, const wb_run *run, bool *out,
                                            wb_error *err);
/* Those factors, as a list. */
WB_CHECKED wb_status wb_list_factors(const wb_tensor *tensor, wb_tensor **out, wb_error *err);

#endif
