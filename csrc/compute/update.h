/* A tensor after one arithmetic operation, as a source that computes the range asked for. */
#ifndef WB_COMPUTE_UPDATE_H
#define WB_COMPUTE_UPDATE_H

#include "model/model.h"

/* For a low-rank, rescale, add or rows operation. Checks the operands, and reads no values. The
 * result has the name of `before`, and carries its unrounded values and those that it started from.
 */
WB_CHECKED wb_status wb_tensor_update(const wb_tensor *before, const wb_op *op, wb_tensor **out,
                                      wb_error *err);

/* Whether it is low-rank, and as for experts the target is [n, out, in], a is [n, r, in] and b is
 * [n, out, r]. */
bool wb_op_is_stacked(const wb_tensor *before, const wb_op *op);

/* Shows new f32 values, which nobody shares yet, in the float type that stands for that of `like`.
 * The result carries them unrounded, and `unadapted` unless that is NULL. */
WB_CHECKED wb_status wb_tensor_show_rounded(wb_tensor *exact, const wb_tensor *like,
                                            const wb_tensor *unadapted, wb_tensor **out,
                                            wb_error *err);

/* The model with each updated tensor rounded once to f32, f16 or bf16; itself for a NULL `to`. */
WB_CHECKED wb_status wb_model_encode_changed(const wb_model *model, const wb_encoding *to,
                                             wb_model **out, wb_error *err);

#endif
