#include "formats/p64/p64.h"

static bool recognises(wb_str head) {
    return head.size >= sizeof WB_P64_MAGIC &&
           memcmp(head.data, WB_P64_MAGIC, sizeof WB_P64_MAGIC) == 0;
}

static bool holds(const wb_form *form) {
    if (form->layout != WB_ROW_MAJOR && form->layout != WB_PADDED_ROWS)
        return false;
    if (form->encoding->id != WB_UNKNOWN)
        return form->encoding->p64 != WB_NO_CODE;
    if (form->foreign_code > UINT16_MAX)
        return false;
    const wb_encoding *known = wb_encoding_from_p64((int)form->foreign_code);
    return !known || known->id == WB_Q2_0; /* see wb_p64_form_of */
}

const wb_p64_file *wb_p64_file_of(const wb_model *model) {
    bool ours = model && model->format && strcmp(model->format, wb_format_p64.name) == 0;
    return ours ? model->native : NULL;
}

const wb_format wb_format_p64 = {
    .name = "p64",
    .recognises = recognises,
    .read = wb_p64_read,
    .verify = wb_p64_verify,
    .pair = wb_p64_pair,
    .note_left_behind = wb_p64_note_left_behind,
    .holds = holds,
    .choose = wb_p64_choose,
    .write = wb_p64_write,
};
