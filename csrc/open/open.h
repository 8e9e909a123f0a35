/* The steps of wb_open. Paths are absolute, and options are never NULL. */
#ifndef WB_OPEN_OPEN_H
#define WB_OPEN_OPEN_H

#include "model/model.h"

/* One file, even if it is a shard. */
WB_CHECKED wb_status wb_open_file(const char *path, const wb_open_options *options, wb_model **out,
                                  wb_error *err);
/* A file, with the rest of its set if it is a shard. */
WB_CHECKED wb_status wb_open_with_shards(const char *path, const wb_open_options *options,
                                         wb_model **out, wb_error *err);
/* The set that an index file lists. */
WB_CHECKED wb_status wb_open_index(const char *path, const wb_open_options *options, wb_model **out,
                                   wb_error *err);
WB_CHECKED wb_status wb_open_folder(const char *path, const wb_open_options *options,
                                    wb_model **out, wb_error *err);

/* All of a file that goes with the weights. A JSON file is cleaned of its editor's marks. The
 * bytes last as long as `owner`. */
WB_CHECKED wb_status wb_load_side_file(wb_model *owner, const char *path,
                                       const wb_open_options *options, wb_str *out, wb_error *err);

#endif
