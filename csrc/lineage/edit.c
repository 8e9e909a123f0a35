#include "lineage/edit.h"

#include <inttypes.h>

static wb_status check_editable(const wb_history *history, bool repair, wb_error *err) {
    const wb_appendix *appendix = &history->appendix;
    WB_TRY(wb_hk_check_editable(history->file, &appendix->state, history->run, err));
    if (repair || appendix->tail == WB_TAIL_UNFINISHED)
        return WB_OK;
    return wb_appendix_match_end(appendix, history->file, err);
}

wb_status wb_edit(const char *path, bool repair, wb_editor *editor, void *context,
                  const wb_run *run, wb_report **report, wb_error *err) {
    wb_history history;
    wb_report *notes;
    WB_TRY(wb_report_new(&notes, err));
    wb_status status = wb_history_open(path, WB_LOCK_EDIT, NULL, run, &history, err);
    if (!status)
        status = check_editable(&history, repair, err);
    if (!status)
        status = editor(&history, context, notes, err);
    wb_history_close(&history);
    return wb_report_finish(notes, status, report, err);
}

static wb_status resize(const wb_file *file, uint64_t size, wb_error *err) {
    WB_TRY(wb_file_resize(file, size, err));
    return wb_file_sync(file, err);
}

static wb_status shrink(const wb_file *file, uint64_t size, wb_error *err) {
    wb_file_status now;
    WB_TRY(wb_file_stat(file, &now, err));
    return now.size > size ? resize(file, size, err) : WB_OK;
}

static wb_status set_offset(wb_history *history, uint64_t offset, wb_error *err) {
    WB_TRY(wb_hk_set_appendix(history->file, &history->appendix.state, offset, err));
    return wb_file_sync(history->file, err);
}

/* The header goes last, so that no record's bytes are ever left outside the appendix, where
 * nothing could tell them from the base's. */
wb_status wb_edit_cut(wb_history *history, uint64_t size, wb_report *report, wb_error *err) {
    wb_hk_state *state = &history->appendix.state;
    WB_TRY(wb_hk_clear_seal(history->file, state, report, err));
    WB_TRY(shrink(history->file, size, err));
    return size == state->appendix_offset ? set_offset(history, 0, err) : WB_OK;
}

void wb_edit_note_cleared(const wb_history *history, wb_report *report) {
    const wb_appendix *appendix = &history->appendix;
    if (appendix->tail == WB_TAIL_UNFINISHED)
        wb_report_add(report, WB_NOTE_INFO,
                      "%s: cleared a torn tail: %" PRIu64 " bytes of an append that never finished",
                      history->file->path, appendix->state.file_size - appendix->end);
}

/* ---- Appending ------------------------------------------------------------------------------ */

/* Leaves an appendix that ends, durably, where the record will start. */
static wb_status make_room(wb_history *history, wb_report *report, wb_error *err) {
    wb_appendix *appendix = &history->appendix;
    WB_TRY(wb_hk_clear_seal(history->file, &appendix->state, report, err));
    wb_edit_note_cleared(history, report);
    if (appendix->state.file_size != appendix->end)
        WB_TRY(resize(history->file, appendix->end, err));
    return appendix->state.appendix_offset ? WB_OK : set_offset(history, appendix->end, err);
}

/* The kind's byte is not written, so it reads as WB_UNCOMMITTED whatever becomes of the rest. */
static wb_status write_uncommitted(wb_history *history, wb_frame *frame, wb_payload_writer *writer,
                                   void *context, wb_report *report, wb_error *err) {
    WB_TRY(make_room(history, report, err));
    WB_TRY(wb_report_check(report, err));
    WB_TRY(writer(context, frame, err));
    WB_TRY(wb_frame_write(history->file, frame, err));
    return resize(history->file, wb_frame_end(frame), err);
}

static wb_status commit(const wb_file *file, const wb_frame *frame, wb_error *err) {
    WB_TRY(wb_file_write(file, frame->offset, &frame->kind, 1, err));
    return wb_file_sync(file, err);
}

static wb_status undo(wb_history *history, const wb_hk_state *before, wb_error *err) {
    const wb_appendix *appendix = &history->appendix;
    WB_TRY(shrink(history->file, appendix->end, err));
    if (!before->appendix_offset)
        WB_TRY(set_offset(history, 0, err));
    WB_TRY(shrink(history->file, before->file_size, err));
    if (!before->sealed || appendix->tail != WB_TAIL_NONE)
        return WB_OK;
    WB_TRY(wb_file_write(history->file, 0, before->header, sizeof before->header, err));
    return wb_file_sync(history->file, err);
}

wb_status wb_edit_append(wb_history *history, wb_frame *frame, wb_payload_writer *writer,
                         void *context, wb_report *report, wb_error *err) {
    const wb_hk_state before = history->appendix.state;
    bool written = write_uncommitted(history, frame, writer, context, report, err) == WB_OK;
    if (written && commit(history->file, frame, err) == WB_OK)
        return WB_OK;
    wb_error ignored;
    if (undo(history, &before, &ignored) && written)
        wb_error_prefix(err, "generation %u may or may not have been kept, so read the log",
                        frame->generation);
    return err->status;
}

/* ---- Rolling back --------------------------------------------------------------------------- */

typedef struct rollback {
    wb_ref ref;
    bool discard;
} rollback;

static wb_status set_active(const wb_history *history, const wb_frame *frame, bool active,
                            wb_error *err) {
    uint8_t flags = (uint8_t)((frame->flags & ~WB_FRAME_ACTIVE) | (active ? WB_FRAME_ACTIVE : 0));
    if (flags == frame->flags || !wb_frame_changes_weights(frame))
        return WB_OK;
    return wb_file_write(history->file, frame->offset + WB_FRAME_FLAGS_AT, &flags, 1, err);
}

/* Head's flag hides every earlier one until it goes, last: head is the old or the new throughout.
 */
static wb_status move_head(wb_history *history, const wb_frame *target, bool clear_later,
                           wb_report *report, wb_error *err) {
    const wb_frame *head = wb_history_head(history);
    if (target == head)
        return WB_OK;
    WB_TRY(wb_hk_clear_seal(history->file, &history->appendix.state, report, err));
    if (target) {
        WB_TRY(set_active(history, target, true, err));
        WB_TRY(wb_file_sync(history->file, err));
    }
    if (!clear_later || !head || (target && target > head))
        return WB_OK;
    for (const wb_frame *later = target ? target + 1 : history->appendix.frames; later < head;)
        WB_TRY(set_active(history, later++, false, err));
    WB_TRY(wb_file_sync(history->file, err));
    WB_TRY(set_active(history, head, false, err));
    return wb_file_sync(history->file, err);
}

/* Leading records of generation 0 describe the base, and HK's own rollback keeps them too. */
static uint64_t end_of_kept(const wb_appendix *appendix, const wb_frame *target) {
    uint64_t end = target ? wb_frame_end(target) : appendix->state.appendix_offset;
    for (size_t i = 0; !target && i < appendix->count; i++) {
        if (appendix->frames[i].generation != 0 || wb_frame_changes_weights(&appendix->frames[i]))
            break;
        end = wb_frame_end(&appendix->frames[i]);
    }
    return end;
}

static wb_status roll_back(wb_history *history, void *context, wb_report *report, wb_error *err) {
    const rollback *request = context;
    const wb_hk_state *state = &history->appendix.state;
    const wb_frame *target;
    WB_TRY(wb_history_resolve_weights(history, request->ref, &target, err));
    WB_TRY(move_head(history, target, !request->discard, report, err));
    uint64_t end = end_of_kept(&history->appendix, target);
    if (!request->discard || !end || (end >= state->file_size && end != state->appendix_offset))
        return WB_OK;
    wb_edit_note_cleared(history, report);
    return wb_edit_cut(history, end, report, err);
}

wb_status wb_lineage_rollback(const char *path, wb_ref ref, bool discard, const wb_run *run,
                              wb_report **report, wb_error *err) {
    return wb_edit(path, false, roll_back, &(rollback){ref, discard}, run, report, err);
}
