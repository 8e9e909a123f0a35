/* Re-encodings that the core uses besides wb_tensor_encode. */
#ifndef WB_COMPUTE_ENCODE_H
#define WB_COMPUTE_ENCODE_H

#include "model/tensor.h"

/* wb_tensor_encode of the values that the tensor shows, not of the unrounded ones behind them. */
WB_CHECKED wb_status wb_tensor_recode(const wb_tensor *tensor, const wb_encoding *to,
                                      wb_tensor **out, wb_error *err);

/* A lazy tensor in a WB_KIND_PACKED encoding, of any tensor whose values can be decoded. A bitmask
 * counts the values now, and 2:4 checks them now unless it may prune. */
WB_CHECKED wb_status wb_packed_encode(const wb_tensor *tensor, const wb_encoding *encoding,
                                      const wb_encode_options *options, wb_tensor **out,
                                      wb_error *err);

#endif
