/* An HK file's appendix is somebody's training history: a write carries it, or says that it does
 * not, and never destroys one unasked. */
#include <string.h>

#include "formats/hk/edit.h"
#include "os/path.h"
#include "write/output.h"

/* ---- What is replaced ----------------------------------------------------------------------- */

static wb_status check_replaceable(const wb_output *output, const wb_file *old, wb_error *err) {
    wb_hk_history history;
    WB_TRY(wb_hk_look_for_history(old, &history, err));
    if (history != WB_HK_NOT_HK)
        WB_TRY(wb_hk_check_journal(old->path, err));
    if (old == output->history || output->options->discard_history)
        return WB_OK;
    wb_hint discard = WB_HINT("discard_history", "true");
    if (history == WB_HK_HISTORY)
        return wb_fail_hint(err, WB_ERR_LINEAGE, discard,
                            "%s: replacing it would lose the history in its appendix: write to "
                            "another path, or pass",
                            old->path);
    if (history == WB_HK_UNREADABLE)
        return wb_fail_hint(err, WB_ERR_LINEAGE, discard,
                            "%s: it is an HK file that is damaged or of a later version, so "
                            "replacing it may lose a history: write to another path, or pass",
                            old->path);
    return WB_OK;
}

static bool is_locked_path(const wb_output *output, const char *path) {
    for (size_t i = 0; i < output->lock_count; i++)
        if (output->locks[i] && strcmp(output->locks[i]->file->path, path) == 0)
            return true;
    return false;
}

/* No append goes to a later shard or a side file, but any file can be given such a name. */
static wb_status check_unlocked(const wb_output *output, const char *path, wb_error *err) {
    wb_file *file;
    if (is_locked_path(output, path) || !wb_path_exists(path))
        return WB_OK;
    WB_TRY(wb_file_open(path, WB_READ, &file, err));
    wb_status status = check_replaceable(output, file, err);
    wb_file_close(file);
    return status;
}

wb_status wb_output_check_replaced(const wb_output *output, wb_error *err) {
    const char *stale;
    for (size_t i = 0; i < output->lock_count; i++)
        if (output->locks[i])
            WB_TRY(check_replaceable(output, output->locks[i]->file, err));
    for (size_t i = 1; i < wb_output_count(output); i++)
        WB_TRY(check_unlocked(output, wb_output_file_at(output, i)->path, err));
    for (size_t i = 0; (stale = wb_path_at(&output->stale, i)); i++)
        WB_TRY(check_unlocked(output, stale, err));
    return WB_OK;
}

/* ---- The source ----------------------------------------------------------------------------- */

/* A view of one of the source's files in which no append is half done. One that has been replaced
 * since it was opened can no longer change, so then the model's own descriptor serves. */
static wb_status lock_source(const wb_output *output, const wb_model *part, wb_lock **lock,
                             const wb_file **out, wb_error *err) {
    wb_file_status named;
    *out = part->file->file;
    if (!wb_path_exists((*out)->path))
        return WB_OK;
    WB_TRY(wb_path_stat((*out)->path, &named, err));
    if (!wb_same_file(&named, &part->status))
        return WB_OK;
    WB_TRY(wb_lock_take((*out)->path, WB_LOCK_READ, &output->options->run, lock, err));
    if (wb_same_file(&(*lock)->status, &part->status)) {
        *out = (*lock)->file;
    } else {
        wb_lock_release(*lock);
        *lock = NULL;
    }
    return WB_OK;
}

static wb_status check_seal(const wb_output *output, const wb_file *file, wb_error *err) {
    wb_hk_state state;
    WB_TRY(wb_hk_read_state(file, &state, err));
    return state.sealed ? wb_hk_check_editable(file, &state, &output->options->run, err) : WB_OK;
}

/* Otherwise damage that a seal would show gets a fresh checksum. */
static wb_status check_seals(const wb_output *output, const wb_model *source, wb_error *err) {
    const wb_model *part;
    if (source->verify == WB_VERIFY_NEVER || output->options->dry_run)
        return WB_OK;
    for (size_t i = 0; (part = wb_model_part(source, i)); i++) {
        wb_lock *lock = NULL;
        const wb_file *file;
        wb_status status = lock_source(output, part, &lock, &file, err);
        if (!status && (file->fd >= 0 || wb_file_is_remote(file)))
            status = check_seal(output, file, err);
        wb_lock_release(lock);
        WB_TRY(status);
    }
    return WB_OK;
}

static bool same_tensors(const wb_model *a, const wb_model *b) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(a, i)); i++) {
        const wb_tensor *other = wb_model_find(b, tensor->name);
        if (!other || !wb_tensor_same_storage(tensor, other))
            return false;
    }
    return wb_model_count(a) == wb_model_count(b);
}

static wb_status carry_history(wb_output *output, const wb_model *planned, const wb_model *source,
                               const wb_file *file, wb_error *err) {
    wb_hk_state state;
    WB_TRY(wb_hk_read_state(file, &state, err));
    if (!state.appendix_offset || state.appendix_offset == state.file_size)
        return WB_OK;
    if (output->format == &wb_format_hk && same_tensors(planned, source))
        output->history = file;
    else
        wb_report_hint(output->report, WB_NOTE_LOSS, WB_HINT("at", "head"),
                       "%s has generations in its history, which stay behind: these are its base "
                       "tensors: for the fine-tuned ones, merge or pass",
                       wb_model_part(source, 0)->path);
    return WB_OK;
}

static const wb_lock *find_lock(const wb_output *output, const wb_file_status *file) {
    for (size_t i = 0; i < output->lock_count; i++)
        if (output->locks[i] && wb_same_file(&output->locks[i]->status, file))
            return output->locks[i];
    return NULL;
}

static wb_status same_fingerprint(const wb_model *a, const wb_model *b, const wb_run *run,
                                  bool *same, wb_error *err) {
    char first[WB_DIGEST_HEX], second[WB_DIGEST_HEX];
    WB_TRY(wb_model_fingerprint(a, run, first, err));
    WB_TRY(wb_model_fingerprint(b, run, second, err));
    *same = strcmp(first, second) == 0;
    return WB_OK;
}

/* A save or an edit of the metadata may have replaced the source since it was opened. If the file
 * that is there now has the same tensors, its history is the one to go on with. */
static wb_status find_successor(const wb_output *output, const wb_model *source,
                                const wb_lock **out, wb_error *err) {
    const char *path = wb_model_part(source, 0)->file->file->path;
    const wb_run *run = &output->options->run;
    wb_file_status named;
    wb_hk_history history = WB_HK_NOT_HK;
    if (!wb_path_exists(path))
        return WB_OK;
    WB_TRY(wb_path_stat(path, &named, err));
    const wb_lock *lock = find_lock(output, &named);
    if (lock)
        WB_TRY(wb_hk_look_for_history(lock->file, &history, err));
    if (history != WB_HK_HISTORY)
        return WB_OK;
    wb_model *successor;
    bool same = false;
    if (wb_open(path, &(wb_open_options){.run = *run}, &successor, err))
        return wb_report_absorb(NULL, err->status, err);
    wb_status status = same_fingerprint(source, successor, run, &same, err);
    wb_model_release(successor);
    *out = same ? lock : NULL;
    return status;
}

static wb_status carry_from_elsewhere(wb_output *output, const wb_model *planned,
                                      const wb_model *source, wb_error *err) {
    const wb_file *file;
    WB_TRY(lock_source(output, wb_model_part(source, 0), &output->source_lock, &file, err));
    WB_TRY(carry_history(output, planned, source, file, err));
    if (!output->history) {
        wb_lock_release(output->source_lock);
        output->source_lock = NULL;
    }
    return WB_OK;
}

wb_status wb_output_guard_history(wb_output *output, const wb_model *planned, wb_error *err) {
    const wb_model *source = wb_model_origin(planned);
    bool from_hk = source && source->format == wb_format_hk.name;
    bool may_carry = from_hk && !planned->is_checkout && wb_model_part(source, 0)->shard_index == 0;
    if (from_hk)
        WB_TRY(check_seals(output, source, err));
    if (!output->in_place)
        WB_TRY(wb_output_lock(output, err));
    const wb_lock *own = may_carry ? find_lock(output, &source->status) : NULL;
    if (may_carry && !own)
        WB_TRY(find_successor(output, source, &own, err));
    if (own) {
        output->in_place = true;
        WB_TRY(carry_history(output, planned, source, own->file, err));
    }
    WB_TRY(wb_output_check_replaced(output, err));
    if (output->in_place)
        return WB_OK;
    wb_output_unlock(output);
    return may_carry ? carry_from_elsewhere(output, planned, source, err) : WB_OK;
}
