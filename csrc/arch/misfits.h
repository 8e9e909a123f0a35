/* Models whose tensors have the usual names and do not hold the usual weights. */
#ifndef WB_ARCH_MISFITS_H
#define WB_ARCH_MISFITS_H

#include "base/error.h"

/* Weights that are stored rotated fit nothing that was trained on the plain ones. */
WB_CHECKED wb_status wb_model_refuse_rotated(const wb_model *model, wb_error *err);
/* A model that was saved with PEFT's layers still in it has a fine-tune that no runtime reads. */
WB_CHECKED wb_status wb_model_refuse_unmerged(const wb_model *model, wb_error *err);

#endif
