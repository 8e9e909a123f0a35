/* Which files a write replaces or removes, and the locks on them. */
#include "base/text.h"
#include "open/names.h"
#include "os/path.h"
#include "write/output.h"

/* ---- Stale files ---------------------------------------------------------------------------- */

bool wb_output_owns_name(const wb_output *output, const char *name) {
    wb_shard_name model = wb_shard_name_parse(wb_path_name(output->model_path));
    wb_shard_name other = wb_shard_name_parse(name);
    return wb_is_index_of(name, &model) ||
           (wb_str_equal(other.stem, model.stem) && wb_str_equal(other.extension, model.extension));
}

/* The single file, the shards and the index of one name are one model, and a reader would take the
 * old form for the new. */
static bool is_stale(const wb_output *output, const char *name) {
    if (!wb_output_owns_name(output, name))
        return false;
    if (wb_str_ends_with(wb_cstr(name), WB_INDEX_SUFFIX))
        return !output->index;
    const char *first = wb_output_file_at(output, 0)->path;
    return wb_shard_name_parse(name).count != wb_shard_name_parse(first).count;
}

static wb_status find_stale(wb_output *output, wb_error *err) {
    wb_listing listing = {0};
    output->stale.size = 0;
    if (!output->model_path)
        return WB_OK;
    const char *folder = wb_path_folder(&output->arena, output->model_path);
    if (!folder)
        return wb_fail_memory(err);
    if (wb_path_exists(folder))
        WB_TRY(wb_folder_list(&output->arena, folder, &listing, err));
    for (size_t i = 0; i < listing.count; i++) {
        if (!is_stale(output, listing.names[i]))
            continue;
        const char *stale = wb_path_join(&output->arena, folder, wb_cstr(listing.names[i]));
        output->stale.failed |= !stale;
        wb_buffer_put(&output->stale, &stale, sizeof stale);
    }
    return wb_buffer_check(&output->stale, err);
}

/* ---- Locks ---------------------------------------------------------------------------------- */

/* A history lives in a single file or a first shard, and an index says which of those it is. */
static wb_status list_for_locking(wb_output *output, wb_listing *out, wb_error *err) {
    WB_TRY(find_stale(output, err));
    size_t most = 2 + output->stale.size / sizeof(char *);
    *out = (wb_listing){wb_arena_alloc(&output->arena, most, sizeof(char *)), 0};
    if (!out->names)
        return wb_fail_memory(err);
    out->names[out->count++] = wb_output_file_at(output, 0)->path;
    if (output->index)
        out->names[out->count++] = output->index;
    const char *stale;
    for (size_t i = 0; (stale = wb_path_at(&output->stale, i)); i++)
        if (wb_shard_name_parse(stale).index == 0)
            out->names[out->count++] = stale;
    return WB_OK;
}

/* Whether the locks are still all that is needed: another writer may have finished meanwhile. */
static bool covers(const wb_output *output, const wb_listing *locked, const wb_listing *needed) {
    if (locked->count != needed->count)
        return false;
    for (size_t i = 1; i < needed->count; i++)
        if (strcmp(locked->names[i], needed->names[i]) != 0 ||
            (!output->locks[i] && wb_path_is_file(needed->names[i])))
            return false;
    return true;
}

wb_status wb_output_lock(wb_output *output, wb_error *err) {
    wb_listing locked, needed;
    WB_TRY(list_for_locking(output, &needed, err));
    do {
        wb_output_unlock(output);
        locked = needed;
        output->locks = wb_arena_alloc(&output->arena, locked.count, sizeof(wb_lock *));
        if (!output->locks)
            return wb_fail_memory(err);
        WB_TRY(wb_lock_take_all(locked.names, locked.count, &output->options->run, output->locks,
                                err));
        output->lock_count = locked.count;
        WB_TRY(list_for_locking(output, &needed, err));
    } while (!covers(output, &locked, &needed));
    return WB_OK;
}

void wb_output_unlock(wb_output *output) {
    while (output->lock_count)
        wb_lock_release(output->locks[--output->lock_count]);
}
