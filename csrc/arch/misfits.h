/* Models whose tensors have the usual names and do not hold the usual weights. */
#ifndef WB_ARCH_MISFITS_H
#define WB_ARCH_MISFITS_H

#include "base/error.h"

/* Weights that are stored rotated fit nothing that was trained on the plain ones. */
WB_CHECKED wb_status wb_model_refuse_rotated(const wb_model *model, wb_error *err);
/* A model that was saved with PEFT's layers still in it has a fine-tune that no runtime reads. */
WB_CHECKED wb_status wb_model_refuse_unmerged(const wb_model *model, wb_error *err);
/* A tensor that shows a model of mlx-lm to have other names, layouts or norms than transformers
 * gives it. NULL for the many families that it saves as they are. */
const wb_tensor *wb_model_mlx_mark(const wb_model *model);

#endif
