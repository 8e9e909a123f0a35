/* Re-encodings that the core uses besides wb_tensor_encode. */
#ifndef WB_COMPUTE_ENCODE_H
#define WB_COMPUTE_ENCODE_H

#include "model/tensor.h"

/* wb_tensor_encode of the values that the tensor shows, not of the unrounded ones behind them. */
WB_CHECKED wb_status wb_tensor_recode(const wb_tensor *tensor, const wb_encoding *to,
                                      wb_tensor **out, wb_error *err);

#endif
