#include "lineage/history.h"

#include <errno.h>

#include "lineage/refs.h"
#include "lineage/shared.h"
#include "model/remote.h"
#include "os/parallel.h"
#include "os/path.h"

enum { UNLOCKED_READS = 2 };

/* ---- Opening -------------------------------------------------------------------------------- */

static wb_status lock_file(const char *path, wb_lock_mode mode, wb_history *out, wb_error *err) {
    wb_arena arena = {0};
    wb_status status = mode == WB_LOCK_READ ? WB_OK : wb_path_for_writing(&arena, path, &path, err);
    if (!status)
        status = wb_lock_take(path, mode, out->run, &out->lock, err);
    wb_arena_free(&arena);
    return status;
}

/* Only the opened model says which file to lock, and that file may be replaced meanwhile. */
static wb_status try_open(const char *path, wb_lock_mode mode, const wb_open_options *options,
                          wb_history *out, bool *current, wb_error *err) {
    WB_TRY(wb_open(path, options, &out->base, err));
    const wb_model *first = wb_model_part(out->base, 0);
    if (strcmp(first->format, "hk") != 0)
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "%s: only HK files carry a history, and this is %s: convert it to .hk first",
                       path, first->format);
    if (wb_source_is_remote(first->file)) { /* it never changes, so it needs no lock */
        out->file = wb_file_retain(first->file->file);
        *current = true;
        return wb_holder_new(out->file, &out->holder, err);
    }
    if (lock_file(first->file->file->path, mode, out, err))
        return err->os_errno == ENOENT && !wb_path_exists(first->path) ? WB_OK : err->status;
    WB_TRY(wb_holder_new(wb_file_retain(out->lock->file), &out->holder, err));
    out->file = out->lock->file;
    *current = wb_same_file(&out->lock->status, &first->status);
    return WB_OK;
}

wb_status wb_history_open(const char *path, wb_lock_mode mode, const wb_open_options *options,
                          const wb_run *run, wb_history *out, wb_error *err) {
    const wb_open_options plain = {.run = run ? *run : (wb_run){0}};
    bool current = false;
    *out = (wb_history){0};
    while (!current) {
        wb_history_close(out);
        out->run = run;
        WB_TRY(try_open(path, mode, options ? options : &plain, out, &current, err));
    }
    out->appendix.ignores_tail = out->lock && out->lock->inside_edit;
    WB_TRY(wb_appendix_scan(out->file, run, &out->appendix, err));
    return wb_refs_new(out, err);
}

/* Lazy tensors may keep the file open, but never locked. */
void wb_history_close(wb_history *history) {
    wb_lock_release(history->lock);
    wb_refs_free(history->refs);
    wb_appendix_free(&history->appendix);
    wb_source_release(history->holder);
    wb_model_release(history->base);
    *history = (wb_history){0};
}

/* Whether what a reader found without the lock can be trusted. Only a discard changes a record's
 * bytes, and it takes the last record with it. A failure may also come from a record that was cut
 * off and then appended again. */
static bool stayed_whole(const wb_history *history, const wb_file_status *before, bool failed) {
    const wb_appendix *appendix = &history->appendix;
    wb_file_status now;
    wb_error ignored;
    bool in_place = true;
    if (wb_path_stat(history->file->path, &now, &ignored) || !wb_same_file(&now, before))
        return false;
    if (appendix->count &&
        wb_frame_is_in_place(history->file, &appendix->frames[appendix->count - 1], &in_place,
                             &ignored))
        return false;
    return in_place && (!failed || now.modified_ns == before->modified_ns);
}

static wb_status read_unlocked(wb_history *history, wb_reader *reader, void *context, bool *done,
                               wb_error *err) {
    const wb_file_status before = history->lock->status;
    wb_lock_release(history->lock);
    history->lock = NULL;
    wb_status status = reader(history, context, err);
    *done = status == WB_ERR_CANCELLED || stayed_whole(history, &before, status != WB_OK);
    return status;
}

wb_status wb_history_read(const char *path, const wb_open_options *options, const wb_run *run,
                          wb_reader *reader, void *context, wb_error *err) {
    for (int tries = 0;; tries++) {
        wb_history history;
        bool done = true;
        wb_status status = wb_history_open(path, WB_LOCK_READ, options, run, &history, err);
        if (!status && history.lock && tries < UNLOCKED_READS)
            status = read_unlocked(&history, reader, context, &done, err);
        else if (!status)
            status = reader(&history, context, err);
        wb_history_close(&history);
        if (done)
            return status;
    }
}

wb_status wb_history_fingerprint(wb_history *history, wb_error *err) {
    if (history->fingerprint[0])
        return WB_OK;
    return wb_model_fingerprint(history->base, history->run, history->fingerprint, err);
}

/* ---- Replaying ------------------------------------------------------------------------------ */

typedef struct ancestor {
    const wb_frame *frame;
    wb_payload payload;
} ancestor;

static wb_status open_parent(const wb_history *history, ancestor child, ancestor *out,
                             wb_error *err) {
    const wb_manifest *manifest = &child.payload.manifest;
    out->frame = NULL;
    while ((out->frame = wb_history_numbered(history, manifest->parent, out->frame))) {
        if (out->frame >= child.frame || manifest->parent >= child.frame->generation)
            continue;
        WB_TRY(wb_payload_open(history->holder, out->frame, &out->payload, err));
        if (out->payload.document && strcmp(out->payload.manifest.id, manifest->parent_id) == 0)
            return WB_OK;
        wb_payload_close(&out->payload);
    }
    wb_error_set(err, WB_ERR_LINEAGE, "it applies on generation %u, which is missing or damaged",
                 manifest->parent);
    return wb_frame_blame(history->file, child.frame, err);
}

/* From the frame itself back to the one that applies on the base. */
static wb_status list_ancestors(const wb_history *history, const wb_frame *frame, wb_buffer *list,
                                wb_error *err) {
    ancestor *next = wb_buffer_grow(list, sizeof *next);
    if (!next)
        return wb_fail_memory(err);
    next->frame = frame;
    WB_TRY(wb_payload_open(history->holder, frame, &next->payload, err));
    if (!next->payload.document) {
        wb_error_set(err, WB_ERR_LINEAGE,
                     "it is a foreign %s, whose payload is opaque bytes that cannot be applied: "
                     "extract them, or name another generation or the base",
                     wb_record_kinds[frame->kind]);
        return wb_frame_blame(history->file, frame, err);
    }
    while (next->payload.manifest.parent != 0) {
        next = wb_buffer_grow(list, sizeof *next);
        if (!next)
            return wb_fail_memory(err);
        WB_TRY(open_parent(history, next[-1], next, err));
    }
    return WB_OK;
}

static wb_status apply_steps(const wb_history *history, const wb_frame *frame,
                             const wb_payload *payload, wb_replay *out, wb_error *err) {
    const wb_manifest *manifest = &payload->manifest;
    if (strcmp(manifest->base, history->fingerprint) != 0)
        return wb_fail(
            err, WB_ERR_LINEAGE,
            "it was made for a base with the fingerprint %.12s, and this one's is %.12s: "
            "the base tensors are damaged or were replaced",
            manifest->base, history->fingerprint);
    WB_TRY(wb_shared_borrow(history, frame, payload, err));
    WB_TRY(wb_steps_parse(payload->document, manifest->operations, &out->steps, err));
    for (size_t i = 0; i < manifest->operations->count; i++) {
        WB_TRY(wb_run_tick(history->run, i, manifest->operations->count, err));
        WB_TRY(wb_state_apply(&out->state, frame->generation, &out->steps[i], err));
    }
    return WB_OK;
}

wb_status wb_history_apply(const wb_history *history, const wb_frame *frame, wb_payload *payload,
                           wb_replay *replay, wb_error *err) {
    if (apply_steps(history, frame, payload, replay, err)) {
        if (err->status == WB_ERR_ARGUMENT || err->status == WB_ERR_NOT_FOUND)
            err->status = WB_ERR_FORMAT; /* the file is at fault, not the caller */
        return wb_frame_blame(history->file, frame, err);
    }
    wb_payload_close(&replay->payload);
    replay->payload = *payload;
    *payload = (wb_payload){0};
    return WB_OK;
}

static wb_status apply_ancestors(wb_history *history, ancestor *list, size_t count, wb_replay *out,
                                 wb_error *err) {
    WB_TRY(wb_history_fingerprint(history, err));
    while (count--)
        WB_TRY(wb_history_apply(history, list[count].frame, &list[count].payload, out, err));
    return WB_OK;
}

wb_status wb_history_replay(wb_history *history, const wb_frame *frame, wb_replay *out,
                            wb_error *err) {
    WB_TRY(wb_state_start(&out->state, history->base, err));
    if (!frame)
        return WB_OK;
    wb_buffer list = {0};
    wb_status status = list_ancestors(history, frame, &list, err);
    ancestor *ancestors = (ancestor *)list.data;
    size_t count = list.size / sizeof *ancestors;
    if (!status)
        status = apply_ancestors(history, ancestors, count, out, err);
    for (size_t i = 0; i < count; i++)
        wb_payload_close(&ancestors[i].payload);
    wb_buffer_free(&list);
    return status;
}

void wb_replay_free(wb_replay *replay) {
    wb_state_free(&replay->state);
    wb_payload_close(&replay->payload);
}
