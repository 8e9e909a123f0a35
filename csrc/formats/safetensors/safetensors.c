#include "formats/safetensors/safetensors.h"

#include <stdlib.h>

#include "base/bytes.h"

/* There is no magic: a length that no text has (its top bytes are zero), then a brace. */
static bool recognises(wb_str head) {
    size_t at = sizeof(uint64_t);
    while (at < head.size && head.data[at] && strchr(" \t\r\n", head.data[at]))
        at++;
    if (at >= head.size || head.data[at] != '{')
        return false;
    return wb_load_u64(head.data) >> 40 == 0 || (at + 1 < head.size && head.data[at + 1] == '"' &&
                                                 (uint8_t)head.data[7] - 0x20u >= 0x5Fu);
}

static wb_status read_file(wb_model *model, const wb_open_options *options, wb_error *err) {
    (void)options;
    WB_TRY(wb_safetensors_read(model, model->file, err));
    uint64_t header_size;
    WB_TRY(wb_source_read(model->file, 0, sizeof header_size, &header_size, err));
    WB_TRY(wb_model_header_int(model, "header_size", header_size, err));
    return wb_model_header_int(model, "tensor_count", wb_model_count(model), err);
}

static bool holds(const wb_form *form) {
    return form->encoding->safetensors && form->layout == WB_ROW_MAJOR;
}

static wb_status write_file(const wb_model *model, const wb_write_options *options, wb_sink *sink,
                            wb_error *err) {
    (void)options;
    wb_buffer head = {0};
    wb_placement *placements = calloc(wb_model_count(model) + 1, sizeof *placements);
    wb_status status = placements ? wb_safetensors_lay_out_file(model, &head, placements, sink, err)
                                  : wb_fail_memory(err);
    if (!status)
        status = wb_sink_put_buffer(sink, 0, &head, err);
    if (!status)
        status = wb_sink_put_tensors(sink, placements, wb_model_count(model), err);
    free(placements);
    wb_buffer_free(&head);
    return status;
}

const wb_format wb_format_safetensors = {
    .name = "safetensors",
    .shards = true,
    .is_bare = true,
    .recognises = recognises,
    .read = read_file,
    .holds = holds,
    .write = write_file,
};
