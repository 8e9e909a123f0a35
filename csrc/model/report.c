#include "model/report.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

wb_status wb_report_new(wb_report **out, wb_error *err) {
    *out = calloc(1, sizeof **out);
    return *out ? WB_OK : wb_fail_memory(err);
}

void wb_report_free(wb_report *report) {
    if (!report)
        return;
    wb_arena_free(&report->arena);
    wb_buffer_free(&report->notes);
    wb_buffer_free(&report->rows);
    wb_buffer_free(&report->tallies);
    wb_index_free(&report->tally_index);
    free(report);
}

void wb_report_add_note(wb_report *report, wb_note note) {
    if (!report)
        return;
    note.text = wb_arena_copy(&report->arena, wb_cstr(note.text));
    report->failed |= !note.text;
    if (note.text)
        wb_buffer_put(&report->notes, &note, sizeof note);
}

static void add(wb_report *report, wb_note note, const char *format, va_list args) {
    char raw[8192], shown[sizeof raw + 1 + WB_HINT_TEXT];
    vsnprintf(raw, sizeof raw, format, args);
    wb_text_printable(wb_cstr(raw), shown, sizeof raw);
    if (note.hint.option) {
        size_t size = strlen(shown);
        shown[size] = ' ';
        wb_hint_spell(&note.hint, shown + size + 1);
    }
    note.text = note.kind == WB_NOTE_OUTPUT ? raw : shown; /* a path must still open */
    wb_report_add_note(report, note);
}

void wb_report_add(wb_report *report, wb_note_kind kind, const char *format, ...) {
    va_list args;
    va_start(args, format);
    add(report, (wb_note){.kind = kind}, format, args);
    va_end(args);
}

void wb_report_hint(wb_report *report, wb_note_kind kind, wb_hint hint, const char *format, ...) {
    va_list args;
    va_start(args, format);
    add(report, (wb_note){.kind = kind, .hint = hint}, format, args);
    va_end(args);
}

enum { COUNT_TEXT = 64 };

typedef struct tally {
    char *count_text; /* the end of the note, with room for COUNT_TEXT bytes */
    size_t others;
} tally;

static void start_tally(wb_report *report, wb_note_kind kind, wb_str name, wb_str words) {
    size_t place = report->notes.size / sizeof(wb_note), earlier;
    wb_report_add(report, kind, "tensor '%.*s' %s", WB_SHOW(name), words.data);
    if (report->failed || report->notes.failed)
        return;
    wb_note *note = (wb_note *)report->notes.data + place;
    size_t size = strlen(note->text), number = report->tallies.size / sizeof(tally);
    char *text = wb_arena_alloc(&report->arena, size + COUNT_TEXT, 1);
    words.data = wb_arena_copy(&report->arena, words);
    tally *added = wb_buffer_grow(&report->tallies, sizeof *added);
    wb_error no_memory;
    report->failed = !text || !words.data || !added ||
                     wb_index_add(&report->tally_index, words, number, &earlier, &no_memory);
    if (report->failed)
        return;
    note->text = memcpy(text, note->text, size);
    added->count_text = text + size;
}

void wb_report_about(wb_report *report, wb_note_kind kind, wb_str name, const char *format, ...) {
    if (!report)
        return;
    char words[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(words, sizeof words, format, args);
    va_end(args);
    size_t number = wb_index_find(&report->tally_index, wb_cstr(words));
    if (number == WB_ABSENT) {
        start_tally(report, kind, name, wb_cstr(words));
        return;
    }
    tally *like = (tally *)report->tallies.data + number;
    like->others++;
    snprintf(like->count_text, COUNT_TEXT, " (likewise %zu more tensor%s)", like->others,
             like->others == 1 ? "" : "s");
}

void wb_report_add_row(wb_report *report, wb_report_row row) {
    row.name.data = wb_arena_copy(&report->arena, row.name);
    report->failed |= !row.name.data;
    wb_buffer_put(&report->rows, &row, sizeof row);
}

wb_status wb_report_absorb(wb_report *report, wb_status status, const wb_error *err) {
    if (status != WB_ERR_FORMAT && status != WB_ERR_CHECKSUM && status != WB_ERR_LINEAGE)
        return status;
    if (err->os_errno == EBUSY) /* a file that could not be locked is not damaged */
        return status;
    wb_report_add_note(report, (wb_note){WB_NOTE_PROBLEM, err->message, err->hint});
    return WB_OK;
}

wb_status wb_report_check(const wb_report *report, wb_error *err) {
    bool failed = report->failed || report->notes.failed || report->rows.failed;
    return failed ? wb_fail_memory(err) : WB_OK;
}

wb_status wb_report_finish(wb_report *report, wb_status status, wb_report **out, wb_error *err) {
    if (!status && out)
        status = wb_report_check(report, err);
    if (!status && out)
        *out = report;
    else
        wb_report_free(report);
    return status;
}

const wb_note *wb_report_note(const wb_report *report, size_t index) {
    const wb_buffer *notes = &report->notes;
    return index < notes->size / sizeof(wb_note) ? (const wb_note *)notes->data + index : NULL;
}

const wb_report_row *wb_report_tensor(const wb_report *report, size_t index) {
    const wb_buffer *rows = &report->rows;
    return index < rows->size / sizeof(wb_report_row) ? (const wb_report_row *)rows->data + index
                                                      : NULL;
}

uint64_t wb_report_size(const wb_report *report) {
    return report->size;
}

bool wb_report_ok(const wb_report *report) {
    const wb_note *note;
    for (size_t i = 0; (note = wb_report_note(report, i)); i++)
        if (note->kind == WB_NOTE_PROBLEM)
            return false;
    return true;
}
