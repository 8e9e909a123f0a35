/* An HK file's appendix is somebody's training history: a write carries it, or says that it does
 * not, and never destroys one unasked. */
#include <errno.h>

#include "formats/hk/edit.h"
#include "open/names.h"
#include "os/path.h"
#include "write/output.h"

/* The output's own lock on that file, if it has one: a second would wait for the first. */
static wb_status find_lock(const wb_output *output, const wb_file_status *wanted,
                           const wb_file **out, wb_error *err) {
    *out = NULL;
    for (size_t i = 0; i < output->locks.size / sizeof(wb_file *) && !*out; i++) {
        const wb_file *held = ((wb_file **)output->locks.data)[i];
        wb_file_status status;
        WB_TRY(wb_file_stat(held, &status, err));
        *out = wb_same_file(&status, wanted) ? held : NULL;
    }
    return WB_OK;
}

static wb_status keep_lock(wb_output *output, wb_file *file, wb_error *err) {
    wb_buffer_put(&output->locks, &file, sizeof(wb_file *));
    if (output->locks.failed)
        wb_file_close(file);
    return wb_buffer_check(&output->locks, err);
}

wb_status wb_output_lock(wb_output *output, const char *path, const wb_file **out, wb_error *err) {
    const wb_run *run = &output->options->run;
    wb_file_status status;
    wb_file *file;
    *out = NULL;
    if (!wb_path_exists(path))
        return WB_OK;
    WB_TRY(wb_path_stat(path, &status, err));
    WB_TRY(find_lock(output, &status, out, err));
    if (*out)
        return WB_OK;
    /* NFS grants an exclusive lock only to a writer, but a read-only file may be replaced too. */
    if (wb_file_open_locked(path, WB_READ_WRITE, WB_LOCK_EXCLUSIVE, run, &file, err)) {
        if (err->os_errno != EACCES)
            return err->status;
        WB_TRY(wb_file_open_locked(path, WB_READ, WB_LOCK_EXCLUSIVE, run, &file, err));
    }
    *out = file;
    return keep_lock(output, file, err);
}

static bool has_history(const wb_hk_state *state) {
    return state->appendix_offset && state->appendix_offset < state->file_size;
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

/* A view of the source in which no append is half done. A file that has been replaced since it
 * was opened can no longer change, so then the model's own descriptor serves. */
static wb_status hold_source(wb_output *output, const wb_model *part, const wb_file **out,
                             wb_file **shared, wb_error *err) {
    WB_TRY(find_lock(output, &part->status, out, err));
    if (*out)
        return WB_OK;
    *out = part->file->file;
    if (!wb_path_exists((*out)->path))
        return WB_OK;
    wb_file_status now;
    WB_TRY(wb_file_open_locked((*out)->path, WB_READ, WB_LOCK_SHARED, &output->options->run, shared,
                               err));
    WB_TRY(wb_file_stat(*shared, &now, err));
    if (wb_same_file(&now, &part->status))
        *out = *shared;
    return WB_OK;
}

static wb_status inspect_source(wb_output *output, const wb_model *planned, const wb_model *part,
                                const wb_file *file, wb_error *err) {
    wb_hk_state state;
    WB_TRY(wb_hk_read_state(file, &state, err));
    /* Otherwise damage that the seal would show gets a fresh checksum. */
    if (state.sealed && part->verify != WB_VERIFY_NEVER && !output->options->dry_run)
        WB_TRY(wb_hk_check_editable(file, &state, &output->options->run, err));
    if (!has_history(&state) || planned->is_checkout || part->shard_index != 0)
        return WB_OK;
    if (output->format == &wb_format_hk && same_tensors(planned, wb_model_origin(planned)))
        output->history = file;
    else
        wb_report_hint(output->report, WB_NOTE_LOSS, WB_HINT("at", "head"),
                       "%s has generations in its history, which stay behind: these are its base "
                       "tensors: for the fine-tuned ones, merge or pass",
                       part->path);
    return WB_OK;
}

static wb_status carry_history(wb_output *output, const wb_model *planned, wb_error *err) {
    const wb_model *origin = wb_model_origin(planned), *part;
    if (!origin || origin->format != wb_format_hk.name)
        return WB_OK;
    for (size_t i = 0; (part = wb_model_part(origin, i)); i++) {
        const wb_file *file;
        wb_file *shared = NULL;
        wb_status status = hold_source(output, part, &file, &shared, err);
        if (!status)
            status = inspect_source(output, planned, part, file, err);
        if (!status && shared && output->history == shared)
            status = keep_lock(output, shared, err);
        else
            wb_file_close(shared); /* a long merge must not hold up a training run's appends */
        WB_TRY(status);
    }
    return WB_OK;
}

static wb_status check_replaceable(wb_output *output, const wb_file *old, wb_error *err) {
    wb_hk_state state;
    wb_status status = wb_hk_read_state(old, &state, err);
    if (status == WB_ERR_FORMAT || status == WB_ERR_UNSUPPORTED)
        return WB_OK; /* not HK */
    WB_TRY(status);
    state.sealed = false; /* its bytes are going anyway: only a journal matters */
    WB_TRY(wb_hk_check_editable(old, &state, &output->options->run, err));
    if (!has_history(&state) || old == output->history || output->options->discard_history)
        return WB_OK;
    return wb_fail_hint(
        err, WB_ERR_LINEAGE, WB_HINT("discard_history", "true"),
        "%s: replacing it would lose the history in its appendix: write to another path, "
        "or pass",
        old->path);
}

wb_status wb_output_guard_history(wb_output *output, const wb_model *planned, wb_error *err) {
    /* An appendix lives in a single file or a first shard, so only those need a lock. */
    const wb_file *old;
    const char *stale;
    WB_TRY(wb_output_lock(output, wb_output_file_at(output, 0)->path, &old, err));
    for (size_t i = 0; (stale = wb_output_stale_at(output, i)); i++)
        if (wb_shard_name_parse(stale).index == 0)
            WB_TRY(wb_output_lock(output, stale, &old, err));
    size_t replaced = output->locks.size / sizeof(wb_file *);
    WB_TRY(carry_history(output, planned, err));
    for (size_t i = 0; i < replaced; i++)
        WB_TRY(check_replaceable(output, ((wb_file **)output->locks.data)[i], err));
    return WB_OK;
}
