/* Taking records out: drop and repair. Each marks the findings of the records that go. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

#include "lineage/audit.h"
#include "lineage/edit.h"
#include "lineage/shared.h"
#include "os/path.h"
#include "os/stage.h"

typedef struct removal {
    const wb_ref *refs;
    size_t ref_count;
    wb_finding *findings;
    wb_stage stage;
    uint64_t size; /* of the staged file, so far */
    wb_arena arena;
    wb_index moved; /* the generation that took over each shared value, by its hash */
} removal;

static wb_status put_piece(void *context, wb_str piece, wb_error *err) {
    removal *self = context;
    WB_TRY(wb_file_write(self->stage.file, self->size, piece.data, piece.size, err));
    wb_file_start_sync(self->stage.file, self->size, piece.size);
    self->size += piece.size;
    return WB_OK;
}

static wb_status copy_range(removal *self, const wb_history *history, uint64_t from, uint64_t to,
                            wb_error *err) {
    return wb_hk_pass_over(history->file, from, to, put_piece, self, history->run, err);
}

static wb_status copy_record(removal *self, const wb_history *history, const wb_frame *frame,
                             wb_error *err) {
    WB_TRY(copy_range(self, history, frame->offset, wb_frame_payload(frame) + frame->size, err));
    self->size = wb_round_up(self->size, 8);
    return WB_OK;
}

/* ---- Moving shared values ------------------------------------------------------------------- */

/* A value whose holder goes passes to the first survivor that borrows it. `*generation` becomes
 * whichever holds the value in the new file. */
static wb_status follow_loan(removal *self, const wb_history *history, const wb_frame *frame,
                             const wb_payload *payload, const wb_loan *loan, uint32_t *generation,
                             wb_error *err) {
    const wb_frame *holder;
    wb_tensor *value;
    size_t heir = loan->generation;
    WB_TRY(wb_shared_find(history, frame, loan, &value, &holder, err));
    wb_status status = WB_OK;
    if (self->findings[holder - history->appendix.frames].marked) {
        const char *key = wb_arena_copy(&self->arena, wb_cstr(loan->sha256));
        status = key ? wb_index_add(&self->moved, wb_cstr(key), frame->generation, &heir, err)
                     : wb_fail_memory(err);
    }
    if (!status && heir == WB_ABSENT) {
        heir = frame->generation;
        status = wb_model_add(payload->document, value->name, value, err);
    }
    wb_tensor_release(value);
    *generation = (uint32_t)heir;
    return status;
}

/* Makes an opened payload what it must be in the new file, and says whether that differs. */
static wb_status follow_loans(removal *self, const wb_history *history, const wb_frame *frame,
                              wb_payload *payload, bool *changed, wb_error *err) {
    wb_manifest *manifest = &payload->manifest;
    wb_loan *kept = wb_arena_alloc(&self->arena, manifest->loan_count, sizeof *kept);
    size_t count = 0;
    if (!kept)
        return wb_fail_memory(err);
    for (size_t i = 0; i < manifest->loan_count; i++) {
        const wb_loan *loan = &manifest->loans[i];
        kept[count] = *loan;
        WB_TRY(follow_loan(self, history, frame, payload, loan, &kept[count].generation, err));
        *changed |= kept[count].generation != loan->generation;
        if (kept[count].generation != frame->generation)
            count++;
    }
    manifest->loans = kept;
    manifest->loan_count = count;
    return WB_OK;
}

/* Writes a survivor anew at `moved`, if a record that goes holds one of its values. */
static wb_status rewrite_borrower(removal *self, const wb_history *history, const wb_frame *frame,
                                  wb_frame *moved, bool *rewritten, wb_error *err) {
    wb_payload payload;
    WB_TRY(wb_payload_open(history->holder, frame, &payload, err));
    wb_status status = follow_loans(self, history, frame, &payload, rewritten, err);
    if (!status && *rewritten) {
        status = wb_payload_rewrite(self->stage.file, moved, &payload, history->run, err);
        self->size = wb_frame_end(moved);
    }
    wb_payload_close(&payload);
    if (!status && *rewritten)
        status = wb_file_write(self->stage.file, moved->offset, &moved->kind, 1, err);
    return status;
}

/* ---- Rewriting the file --------------------------------------------------------------------- */

/* Copies a survivor. `last` is the sums of the record before it in the new file, and becomes its
 * own. Only a link that was `sound` all the way back to that record is made anew. */
static wb_status keep_record(removal *self, const wb_history *history, size_t index, bool sound,
                             wb_sums *last, wb_error *err) {
    const wb_finding *found = &self->findings[index];
    const wb_sums old = index ? found[-1].sums : (wb_sums){0};
    const wb_frame *original = &history->appendix.frames[index];
    wb_frame frame = *original;
    frame.offset = self->size;
    bool rewritten = false;
    if (found->borrows && !found->damaged && !found->unusable)
        WB_TRY(rewrite_borrower(self, history, original, &frame, &rewritten, err));
    if (!rewritten)
        WB_TRY(copy_record(self, history, original, err));
    bool ours = found->id[0] != 0;
    bool stale = ours ? memcmp(old.digest, last->digest, sizeof old.digest) != 0
                      : memcmp(old.link, last->link, sizeof old.link) != 0;
    bool relinks = stale && sound && !found->damaged && !found->too_new;
    if (!relinks && !rewritten) {
        *last = found->sums;
        return WB_OK;
    }
    if (relinks)
        memcpy(frame.link, last->link, sizeof frame.link);
    if (relinks && ours)
        WB_TRY(wb_payload_relink(self->stage.file, &frame, last->digest, history->run, err));
    WB_TRY(wb_frame_write(self->stage.file, &frame, err));
    return wb_frame_sum(self->stage.file, &frame, history->run, last, err);
}

static wb_status rewrite(removal *self, const wb_history *history, wb_report *report,
                         wb_error *err) {
    wb_hk_state state = history->appendix.state;
    wb_sums last = {0};
    bool sound = true;
    self->size = 0;
    WB_TRY(wb_stage_begin(history->file->path, &self->stage, err));
    WB_TRY(copy_range(self, history, 0, state.appendix_offset, err));
    for (size_t i = 0; i < history->appendix.count; i++) {
        sound &= self->findings[i].linked;
        if (self->findings[i].marked)
            continue;
        WB_TRY(keep_record(self, history, i, sound, &last, err));
        sound = true;
    }
    WB_TRY(wb_file_resize(self->stage.file, self->size, err));
    WB_TRY(wb_hk_clear_seal(self->stage.file, &state, report, err));
    if (self->size == state.appendix_offset)
        WB_TRY(wb_hk_set_appendix(self->stage.file, &state, 0, err));
    WB_TRY(wb_report_check(report, err));
    return wb_stage_commit(&self->stage, history->lock, err);
}

static wb_status run_removal(const char *path, removal *self, bool repair, wb_editor *editor,
                             const wb_run *run, wb_report **report, wb_error *err) {
    wb_status status = wb_edit(path, repair, editor, self, run, report, err);
    wb_stage_end(&self->stage);
    wb_index_free(&self->moved);
    wb_arena_free(&self->arena);
    free(self->findings);
    return status;
}

/* ---- Drop ----------------------------------------------------------------------------------- */

static wb_status mark_ref(const removal *self, const wb_history *history, wb_ref ref,
                          wb_error *err) {
    const wb_frame *frame;
    WB_TRY(wb_history_resolve(history, ref, &frame, err));
    if (!frame)
        return wb_fail(err, WB_ERR_LINEAGE, "%s: the base cannot be dropped", history->file->path);
    if (frame == wb_history_head(history)) {
        wb_error_set(err, WB_ERR_LINEAGE, "it is head: roll back to another generation first");
        return wb_frame_blame(history->file, frame, err);
    }
    self->findings[frame - history->appendix.frames].marked = true;
    return WB_OK;
}

/* A delta is coded only against its ancestors, so keeping parents keeps those too. */
static wb_status check_survivors(const removal *self, const wb_history *history, wb_error *err) {
    const wb_frame *frames = history->appendix.frames;
    bool after_gap = false;
    for (size_t i = 0; i < history->appendix.count; i++) {
        const wb_finding *found = &self->findings[i];
        after_gap |= found->marked;
        if (found->marked || !after_gap)
            continue;
        if (found->too_new) {
            wb_error_set(err, WB_ERR_UNSUPPORTED,
                         "a newer weightbox wrote it, so what it needs is unknown: upgrade");
            return wb_frame_blame(history->file, &frames[i], err);
        }
        if (found->parent != WB_ABSENT && self->findings[found->parent].marked) {
            wb_error_set(err, WB_ERR_LINEAGE, "generation %u applies on it: drop both or neither",
                         frames[i].generation);
            return wb_frame_blame(history->file, &frames[found->parent], err);
        }
    }
    return WB_OK;
}

static wb_status drop(wb_history *history, void *context, wb_report *report, wb_error *err) {
    removal *self = context;
    if (self->ref_count == 0)
        return WB_OK;
    WB_TRY(wb_history_audit(history, NULL, &self->findings, err));
    for (size_t i = 0; i < self->ref_count; i++)
        WB_TRY(mark_ref(self, history, self->refs[i], err));
    WB_TRY(check_survivors(self, history, err));
    wb_edit_note_cleared(history, report);
    return rewrite(self, history, report, err);
}

wb_status wb_lineage_drop(const char *path, const wb_ref *refs, size_t count, const wb_run *run,
                          wb_report **report, wb_error *err) {
    removal self = {.refs = refs, .ref_count = count};
    return run_removal(path, &self, false, drop, run, report, err);
}

/* ---- Repair --------------------------------------------------------------------------------- */

/* The links on both sides of a damaged record fail with it, and go with it. The record before it
 * must vouch for itself, though, or it might be the one that changed. */
static void mark_damaged(const removal *self, const wb_history *history, wb_report *report) {
    const wb_frame *frames = history->appendix.frames;
    for (size_t i = 0; i < history->appendix.count; i++) {
        wb_finding *found = &self->findings[i];
        found->marked = found->damaged || found->unusable;
        if (found->damaged) {
            found->linked |= i == 0 || frames[i - 1].crc32 != 0;
            found[1].linked = true;
        }
        if (found->marked)
            wb_report_add(report, WB_NOTE_INFO, "%s: took out generation %u ('%.*s'), which %s",
                          history->file->path, frames[i].generation, WB_SHOW(frames[i].name),
                          found->damaged ? "is damaged" : "needs a damaged or missing one");
    }
}

static wb_status begin_saved(removal *self, const char *path, const char **name, wb_error *err) {
    const char *own = wb_path_name(path);
    size_t kept = wb_min(strlen(own), NAME_MAX - strlen(".cut-99999"));
    for (unsigned number = 1;; number++) {
        wb_file_status taken;
        *name =
            wb_arena_printf(&self->arena, "%.*s.cut-%u", (int)(own + kept - path), path, number);
        if (!*name)
            return wb_fail_memory(err);
        if (wb_path_stat(*name, &taken, err))
            return err->os_errno == ENOENT ? wb_stage_begin(*name, &self->stage, err) : err->status;
    }
}

/* The marked records and the tail, as they were, durable before anything is cut. */
static wb_status save(removal *self, const wb_history *history, wb_report *report, wb_error *err) {
    const wb_appendix *appendix = &history->appendix;
    const char *name;
    WB_TRY(begin_saved(self, history->file->path, &name, err));
    for (size_t i = 0; i < appendix->count; i++)
        if (self->findings[i].marked)
            WB_TRY(copy_record(self, history, &appendix->frames[i], err));
    WB_TRY(copy_range(self, history, appendix->end, appendix->state.file_size, err));
    WB_TRY(wb_file_resize(self->stage.file, self->size, err));
    WB_TRY(wb_stage_commit(&self->stage, NULL, err));
    wb_stage_end(&self->stage);
    if (appendix->tail != WB_TAIL_NONE)
        wb_report_add(report, WB_NOTE_INFO, "%s: cut %" PRIu64 " bytes from offset %" PRIu64 ", %s",
                      history->file->path, appendix->state.file_size - appendix->end, appendix->end,
                      appendix->tail == WB_TAIL_HIDING ? "with the generations among them"
                                                       : "which held no whole record");
    wb_report_add(report, WB_NOTE_OUTPUT, "%s", name);
    return WB_OK;
}

static wb_status repair(wb_history *history, void *context, wb_report *report, wb_error *err) {
    removal *self = context;
    const wb_appendix *appendix = &history->appendix;
    WB_TRY(wb_history_audit(history, NULL, &self->findings, err));
    mark_damaged(self, history, report);
    size_t first = 0, marked = 0;
    while (first < appendix->count && !self->findings[first].marked)
        first++;
    for (size_t i = first; i < appendix->count; i++)
        marked += self->findings[i].marked;
    if (marked || appendix->tail != WB_TAIL_NONE)
        WB_TRY(save(self, history, report, err));
    else if (appendix->end != appendix->state.appendix_offset)
        return WB_OK; /* and an offset with nothing after it is cleared */
    if (first + marked < appendix->count)
        return rewrite(self, history, report, err);
    return wb_edit_cut(history, marked ? appendix->frames[first].offset : appendix->end, report,
                       err);
}

wb_status wb_lineage_repair(const char *path, const wb_run *run, wb_report **report,
                            wb_error *err) {
    return run_removal(path, &(removal){0}, true, repair, run, report, err);
}
