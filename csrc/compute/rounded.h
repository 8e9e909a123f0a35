/* A tensor's last rounding, on its way into a file. It measures what is left of a merged update as
 * its bytes are read, so that a merge computes and encodes each tensor once. */
#ifndef WB_COMPUTE_ROUNDED_H
#define WB_COMPUTE_ROUNDED_H

#include "codec/rounding.h"
#include "model/tensor.h"

/* What a write stores for `encoded`, which is `tensor` itself or its re-encoding. With `stochastic`
 * a narrow float type is rounded by draws from the tensor's name and each element's position.
 * Otherwise the bytes are those of `encoded`, or where that is itself a float view of rounded
 * values, those of rounding once. */
WB_CHECKED wb_status wb_tensor_round(const wb_tensor *tensor, const wb_tensor *encoded,
                                     bool stochastic, wb_tensor **out, wb_error *err);

/* For a result of wb_tensor_round. Reads it now, unless the caller is going to read all its bytes
 * and that will measure it. */
WB_CHECKED wb_status wb_rounded_measure(const wb_tensor *tensor, bool will_be_read,
                                        const wb_run *run, wb_error *err);

/* The sums of a tensor that has been measured; zeros if it holds no update. */
wb_update_sums wb_rounded_sums(const wb_tensor *tensor);

#endif
