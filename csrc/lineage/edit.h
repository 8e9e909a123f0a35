/* Changing an appendix where it lies, so that a crash at any point leaves the old history or the
 * new one. It assumes that writes between two syncs land in any order, in part or not at all, and
 * only that a single byte, and the file's header, which shares one sector, never tear. */
#ifndef WB_LINEAGE_EDIT_H
#define WB_LINEAGE_EDIT_H

#include "lineage/history.h"

/* The history is locked exclusively, and its seal, if any, has been checked but not cleared. */
typedef wb_status wb_editor(wb_history *history, void *context, wb_report *report, wb_error *err);

/* Runs an edit. Unless it is a repair, a tail that no crash explains refuses it. */
WB_CHECKED wb_status wb_edit(const char *path, bool repair, wb_editor *editor, void *context,
                             const wb_run *run, wb_report **report, wb_error *err);

/* Ends the file at `size`, durably, and clears the header's offset if no record is left. */
WB_CHECKED wb_status wb_edit_cut(wb_history *history, uint64_t size, wb_report *report,
                                 wb_error *err);

/* Writes the payload where the frame has it, and fills in the frame's size and CRC. Whatever can
 * fail belongs in here, before the commit. */
typedef wb_status wb_payload_writer(void *context, wb_frame *frame, wb_error *err);

/* The frame's offset must be the appendix's end. A failure puts the file back as it was. */
WB_CHECKED wb_status wb_edit_append(wb_history *history, wb_frame *frame, wb_payload_writer *writer,
                                    void *context, wb_report *report, wb_error *err);

/* Tells the report that an unfinished record, if there is one, is going. */
void wb_edit_note_cleared(const wb_history *history, wb_report *report);

#endif
