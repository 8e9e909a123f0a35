/* What every call owes its caller, whatever the input. */
#include "fuzz.h"

#include "base/text.h"

size_t accepted_inputs;

static void require_printable(const char *text) {
    wb_str rest = wb_cstr(text);
    REQUIRE(rest.size);
    while (rest.size) {
        uint32_t code_point;
        size_t step = wb_utf8_next(rest, &code_point);
        REQUIRE(step && code_point >= ' ' && code_point != 0x7F);
        rest = wb_str_after(rest, step);
    }
}

bool succeeded(wb_status status, const wb_error *err) {
    if (status == WB_OK)
        return true;
    REQUIRE(err->status == status);
    require_printable(err->message);
    return false;
}

void touch(wb_str bytes) {
    for (size_t i = 0; i < bytes.size; i++)
        (void)((const volatile char *)bytes.data)[i];
}

void consume_report(wb_report *report) {
    const wb_note *note;
    const wb_report_row *row;
    for (size_t i = 0; (note = wb_report_note(report, i)); i++)
        require_printable(note->text);
    for (size_t i = 0; (row = wb_report_tensor(report, i)); i++)
        touch(row->name);
    wb_report_free(report);
}
