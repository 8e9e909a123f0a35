/* Putting the staged files in place.
 *
 * The lock on the first file covers the whole model, so that file is renamed last, once the others
 * are durable. Until then a reader finds shards whose marks disagree, and waits for the lock. A
 * first file that is new goes first instead, so that two writers meet there. */
#include <errno.h>

#include "os/path.h"
#include "write/output.h"

static wb_stage *stage_at(const wb_output *output, size_t index) {
    return &wb_output_file_at(output, index)->stage;
}

static wb_status sync_folders(const wb_output *output, wb_error *err) {
    for (size_t i = 0; i < wb_output_count(output); i++) {
        const char *path = wb_output_file_at(output, i)->target;
        if (i == 0 || !wb_path_same_folder(path, wb_output_file_at(output, i - 1)->target))
            WB_TRY(wb_path_sync_entry(path, err));
    }
    return WB_OK;
}

static wb_status lock_and_check(wb_output *output, wb_error *err) {
    if (!output->in_place)
        WB_TRY(wb_output_lock(output, err));
    if (output->must_be_new && (output->locks[0] || output->stale.size))
        return wb_fail_os(err, EEXIST, "%s: another program wrote it during this call",
                          output->model_path);
    WB_TRY(wb_output_check_replaced(output, err));
    for (size_t i = 0; i < wb_output_count(output); i++)
        WB_TRY(wb_stage_name(stage_at(output, i), err));
    return wb_stage_lock(stage_at(output, 0), err);
}

/* Ends with the lock on the old first file, or with the new one in place. */
static wb_status claim_first(wb_output *output, wb_error *err) {
    wb_stage *first = stage_at(output, 0);
    for (;;) {
        WB_TRY(lock_and_check(output, err));
        if (output->locks[0] || wb_stage_rename(first, NULL, err) == WB_OK)
            return WB_OK;
        if (err->os_errno != EEXIST || output->in_place || !wb_path_exists(first->file->path))
            return err->status;
        wb_stage_unlock(first);
        wb_output_unlock(output);
    }
}

static wb_status rename_other(const wb_output *output, size_t index, wb_error *err) {
    if (wb_output_file_at(output, index)->path != output->index)
        return wb_stage_overwrite(stage_at(output, index), err);
    WB_TRY(sync_folders(output, err)); /* it must never name a shard that a power cut took */
    return wb_stage_rename(stage_at(output, index), output->locks[1], err);
}

static wb_status remove_stale(const wb_output *output, wb_error *err) {
    const char *stale;
    for (size_t i = 0; (stale = wb_path_at(&output->stale, i)); i++)
        WB_TRY(wb_path_remove(stale, err));
    return output->stale.size ? wb_path_sync_entry(output->model_path, err) : WB_OK;
}

static wb_status write_files(wb_output *output, wb_error *err) {
    WB_TRY(wb_output_stage(output, err));
    wb_lock_release(output->source_lock);
    output->source_lock = NULL;
    if (!output->in_place)
        output->history = NULL;

    WB_TRY(claim_first(output, err));
    for (size_t i = 1; i < wb_output_count(output); i++)
        WB_TRY(rename_other(output, i, err));
    if (output->locks[0] && wb_output_count(output) > 1)
        WB_TRY(sync_folders(output, err));
    if (output->locks[0])
        WB_TRY(wb_stage_rename(stage_at(output, 0), output->locks[0], err));
    WB_TRY(sync_folders(output, err));
    return remove_stale(output, err);
}

static wb_status create_folders(const wb_output *output, size_t *made, wb_error *err) {
    for (const char *folder; (folder = wb_path_at(&output->new_folders, *made));) {
        WB_TRY(wb_folder_create(folder, err));
        ++*made;
        WB_TRY(wb_path_sync_entry(folder, err));
    }
    return WB_OK;
}

wb_status wb_output_commit(wb_output *output, wb_error *err) {
    size_t made = 0;
    wb_status status = create_folders(output, &made, err);
    if (!status)
        status = write_files(output, err);
    for (size_t i = wb_output_count(output); i--;)
        wb_stage_end(stage_at(output, i));
    wb_error not_empty;
    while (status && made--)
        (void)!wb_path_remove(wb_path_at(&output->new_folders, made), &not_empty);
    return status;
}
