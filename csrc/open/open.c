/* Telling what a path names: a folder, a set of shards or one file. */
#include <errno.h>

#include "open/names.h"
#include "open/open_folder.h"
#include "open/open_shards.h"
#include "open/present.h"
#include "open/tree.h"

static wb_status open_any(wb_arena *arena, const char *path, const wb_open_options *options,
                          wb_model **out, wb_error *err) {
    WB_TRY(wb_tree_locate(options->tree, arena, path, &path, err));
    if (wb_tree_is_folder(options->tree, path))
        return wb_open_folder(path, options, out, err);
    wb_status status = wb_open_weights(path, options, out, err);
    if (status != WB_ERR_IO || err->os_errno != ENOENT)
        return status;
    /* The name that a sharded write was given stands for the set. */
    const char *index = wb_arena_printf(arena, "%s" WB_INDEX_SUFFIX, path);
    if (!index)
        return wb_fail_memory(err);
    return wb_tree_has(options->tree, index) ? wb_open_weights(index, options, out, err) : status;
}

wb_status wb_open(const char *path, const wb_open_options *options, wb_model **out, wb_error *err) {
    static const wb_open_options defaults;
    wb_arena arena = {0};
    wb_model *stored;
    wb_status status = open_any(&arena, path, options ? options : &defaults, &stored, err);
    wb_arena_free(&arena);
    return status ? status : wb_present(stored, options, out, err);
}
