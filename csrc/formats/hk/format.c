#include "formats/hk/hk.h"

/* Only the base is mapped, so that cutting the appendix can never fault a live array. */
static uint64_t base_size(wb_str head, uint64_t file_size) {
    if (head.size < WB_HK_HEADER_SIZE)
        return file_size;
    uint64_t appendix = wb_hk_header_unpack(head.data).appendix_offset;
    return appendix >= WB_HK_HEADER_SIZE ? wb_min(appendix, file_size) : file_size;
}

static bool holds(const wb_form *form) {
    return form->encoding->hk != WB_NO_CODE && form->layout != WB_PADDED_ROWS;
}

const wb_format wb_format_hk = {
    .name = "hk",
    .shards = true,
    .keeps_files = true,
    .recognises = wb_hk_recognises,
    .extent = base_size,
    .read = wb_hk_read,
    .verify = wb_hk_verify,
    .holds = holds,
    .write = wb_hk_write,
};
