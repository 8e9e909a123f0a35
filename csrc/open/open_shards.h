/* A set of shards as one model, found through any of its files or through its index. */
#ifndef WB_OPEN_OPEN_SHARDS_H
#define WB_OPEN_OPEN_SHARDS_H

#include "base/json.h"
#include "model/model.h"

/* The set that an index lists, or a file with the rest of its set if it is a shard. */
WB_CHECKED wb_status wb_open_weights(const char *path, const wb_open_options *options,
                                     wb_model **out, wb_error *err);

typedef struct wb_shard_index {
    const wb_json *weight_map;
    wb_str *names; /* of the shards, sorted */
    size_t count;
} wb_shard_index;

/* The result lives in `arena`, and points into `text`. */
WB_CHECKED wb_status wb_shard_index_parse(wb_str text, wb_arena *arena, wb_shard_index *out,
                                          wb_error *err);

#endif
