/* Building a report. Running out of memory is remembered, and found by wb_report_finish. */
#ifndef WB_MODEL_REPORT_H
#define WB_MODEL_REPORT_H

#include "base/arena.h"
#include "base/buffer.h"
#include "base/index.h"

struct wb_report {
    wb_arena arena;
    wb_buffer notes, rows; /* of wb_note and wb_report_row */
    wb_buffer tallies;     /* of the notes that stand for like tensors */
    wb_index tally_index;  /* by what they say of each */
    uint64_t size;
    bool failed;
};

WB_CHECKED wb_status wb_report_new(wb_report **out, wb_error *err);
/* Escapes control characters. Does nothing to a NULL report. */
void wb_report_add(wb_report *report, wb_note_kind kind, const char *format, ...) WB_PRINTF(3, 4);
/* The same, ending in an option as wb_error_hint does. */
void wb_report_hint(wb_report *report, wb_note_kind kind, wb_hint hint, const char *format, ...)
    WB_PRINTF(4, 5);
/* Adds "tensor '<name>' <formatted>". The same words about further tensors only raise a count. */
void wb_report_about(wb_report *report, wb_note_kind kind, wb_str name, const char *format, ...)
    WB_PRINTF(4, 5);
/* Copies a note that is finished, with its hint. */
void wb_report_add_note(wb_report *report, wb_note note);
void wb_report_add_row(wb_report *report, wb_report_row row);
/* Turns a format, checksum or lineage error into a problem and WB_OK; passes on any other. */
WB_CHECKED wb_status wb_report_absorb(wb_report *report, wb_status status, const wb_error *err);
WB_CHECKED wb_status wb_report_check(const wb_report *report, wb_error *err);
/* Hands the report to `out` if `status` is WB_OK and `out` is not NULL, and otherwise frees it. */
WB_CHECKED wb_status wb_report_finish(wb_report *report, wb_status status, wb_report **out,
                                      wb_error *err);

#endif
