/* Encoding with statistics of a matrix's inputs, and what error to expect of it. */
#ifndef WB_COMPUTE_CALIBRATED_H
#define WB_COMPUTE_CALIBRATED_H

#include "compute/guides.h"

/* Checks the statistics in `options`, and that `to` has any that it needs. `out->tensor` is NULL
 * unless they are to be used. */
WB_CHECKED wb_status wb_calibration_for(const wb_tensor *input, const wb_encoding *to,
                                        const wb_encode_options *options, wb_statistics *out,
                                        wb_error *err);

/* The guides are made when the result is prepared, and let go when its turn ends. */
WB_CHECKED wb_status wb_calibrated_encode(const wb_tensor *input, wb_str name,
                                          const wb_encoding *to, const wb_statistics *statistics,
                                          wb_tensor **out, wb_error *err);

/* Sets errors[i] to the mean squared error that types[i] would leave in the matrix's outputs,
 * summed over them: the trace of E H E', where H is the second moments as the encoder trusts them,
 * or the mean squares, or without either the identity. `*signal` is the like sum for the values, by
 * mean squares. Both are scaled up from about `sample_rows` evenly spaced rows; 48 or 96 suit the
 * kernels. The moments are factored once for all the types. */
WB_CHECKED wb_status wb_estimate_errors(const wb_tensor *tensor, const wb_encode_options *options,
                                        const wb_encoding *const *types, size_t type_count,
                                        size_t sample_rows, double *errors, double *signal,
                                        wb_error *err);

#endif
