/* One file as a model, even if it is a shard. Throughout open/, paths are absolute and options are
 * never NULL. */
#ifndef WB_OPEN_OPEN_FILE_H
#define WB_OPEN_OPEN_FILE_H

#include "model/model.h"

WB_CHECKED wb_status wb_open_file(const char *path, const wb_open_options *options, wb_model **out,
                                  wb_error *err);

#endif
