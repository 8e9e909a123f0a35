/* A Hugging Face folder as one model: its weights, with its side files. */
#ifndef WB_OPEN_OPEN_FOLDER_H
#define WB_OPEN_OPEN_FOLDER_H

#include "model/model.h"

WB_CHECKED wb_status wb_open_folder(const char *path, const wb_open_options *options,
                                    wb_model **out, wb_error *err);

#endif
