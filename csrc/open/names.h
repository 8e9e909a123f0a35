/* The names of the files that make up one model. */
#ifndef WB_OPEN_NAMES_H
#define WB_OPEN_NAMES_H

#include "base/arena.h"

#define WB_INDEX_SUFFIX ".index.json"
#define WB_FOLDER_WEIGHTS "model.safetensors"

/* "<stem>-00002-of-00005<extension>", where the extension has its dot and may be empty. */
typedef struct wb_shard_name {
    wb_str stem, extension;
    uint32_t index, count; /* the index starts at 0 */
} wb_shard_name;

/* Splits any name or path; the count is 0 unless it is a shard's. */
wb_shard_name wb_shard_name_parse(const char *path);
bool wb_same_set(const wb_shard_name *a, const wb_shard_name *b);
bool wb_is_index_of(const char *name, const wb_shard_name *set);
/* These give NULL when memory runs out. */
const char *wb_shard_path(wb_arena *arena, const wb_shard_name *name, uint32_t index);
const char *wb_index_path(wb_arena *arena, const wb_shard_name *name);

#endif
