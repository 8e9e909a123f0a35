/* llama.cpp's older file of importance matrices, which has no magic and usually ends in ".dat". */
#ifndef WB_WRITE_IMATRIX_DAT_H
#define WB_WRITE_IMATRIX_DAT_H

#include "model/model.h"

/* Gives the model the tensors and keys of the newer form. `file` is in memory. */
WB_CHECKED wb_status wb_imatrix_dat_read(const wb_source *file, wb_model *model, wb_error *err);

#endif
