#include <inttypes.h>

#include "base/json.h"
#include "base/text.h"
#include "formats/safetensors/safetensors.h"
#include "model/value.h"

/* The format's metadata is text, so any other value is stored as its JSON. */
static bool as_text(const wb_value *value, wb_buffer *json, wb_str *out) {
    json->size = 0;
    if (value->type == WB_TYPE_STRING) {
        *out = value->data;
        return wb_utf8_valid(*out);
    }
    bool held = wb_value_put_json(json, value);
    *out = wb_buffer_str(json);
    return held;
}

static void put_metadata(const wb_model *model, wb_buffer *head, wb_sink *sink) {
    wb_report *report = sink->report;
    wb_buffer json = {0};
    wb_str key, text, first_converted = {0};
    const wb_value *value;
    size_t converted = 0;
    wb_json_put_key(head, wb_cstr(WB_SAFETENSORS_METADATA_KEY));
    wb_buffer_put(head, "{", 1);
    for (size_t i = 0; (value = wb_model_entry(model, WB_METADATA, i, &key)); i++) {
        if (!wb_utf8_valid(key) || !as_text(value, &json, &text)) {
            wb_report_add(report, WB_NOTE_LOSS,
                          "metadata '%.*s' is dropped: safetensors holds only UTF-8 text and JSON",
                          WB_SHOW(key));
            continue;
        }
        if (value->type != WB_TYPE_STRING && !converted++)
            first_converted = key;
        wb_json_put_key(head, key);
        wb_json_put_string(head, text);
    }
    if (sink->shard.mark.size) {
        wb_json_put_key(head, wb_cstr(WB_SHARD_MARK_KEY));
        sink->mark_offset = head->size + strlen("\"");
        wb_json_put_string(head, sink->shard.mark);
    }
    wb_buffer_put(head, "}", 1);
    if (converted)
        wb_report_add(report, WB_NOTE_LOSS,
                      "safetensors metadata is text, so %zu value%s, such as '%.*s', can be "
                      "stored only as JSON, with no type",
                      converted, converted == 1 ? "" : "s", WB_SHOW(first_converted));
    head->failed |= json.failed;
    wb_buffer_free(&json);
}

/* The widest elements go first, which aligns every tensor without padding. */
static void place(const wb_model *model, wb_placement *placements) {
    uint64_t offset = 0;
    for (uint32_t width = 8; width; width /= 2) {
        for (size_t i = 0; i < wb_model_count(model); i++) {
            const wb_tensor *tensor = wb_model_tensor(model, i);
            const wb_encoding *encoding = tensor->form.encoding;
            if ((wb_encoding_is_dense(encoding) ? encoding->block_bytes : 1) != width)
                continue;
            placements[i] = (wb_placement){.tensor = tensor, .offsets = {offset}};
            offset += wb_tensor_nbytes(tensor);
        }
    }
}

static wb_status put_description(wb_buffer *head, const wb_placement *placement, wb_error *err) {
    const wb_tensor *tensor = placement->tensor;
    if (!wb_utf8_valid(tensor->name) || wb_str_is(tensor->name, WB_SAFETENSORS_METADATA_KEY))
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "tensor '%.*s': a safetensors name must be UTF-8, and not __metadata__: "
                       "rename it, or write HK",
                       WB_SHOW(tensor->name));
    wb_json_put_key(head, tensor->name);
    wb_buffer_printf(head, "{\"dtype\":\"%s\",\"shape\":[", tensor->form.encoding->safetensors);
    for (int axis = 0; axis < tensor->form.ndim; axis++)
        wb_buffer_printf(head, "%s%" PRIu64, axis ? "," : "", tensor->form.shape[axis]);
    uint64_t begin = placement->offsets[WB_STREAM_DATA];
    wb_buffer_printf(head, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", begin,
                     begin + wb_tensor_nbytes(tensor));
    return WB_OK;
}

wb_status wb_safetensors_lay_out_file(const wb_model *model, wb_buffer *head,
                                      wb_placement *placements, wb_sink *sink, wb_error *err) {
    size_t start = head->size, count = wb_model_count(model);
    place(model, placements);
    wb_buffer_grow(head, sizeof(uint64_t));
    wb_buffer_put(head, "{", 1);
    if (wb_model_entry_count(model, WB_METADATA) || sink->shard.mark.size)
        put_metadata(model, head, sink);
    for (size_t i = 0; i < count; i++)
        WB_TRY(put_description(head, &placements[i], err));
    wb_buffer_put(head, "}", 1);
    wb_buffer_put(head, "       ", -(head->size - start) % 8);
    WB_TRY(wb_buffer_check(head, err));
    uint64_t data_offset = head->size - start;
    if (data_offset - sizeof(uint64_t) > WB_SAFETENSORS_MAX_HEADER)
        return wb_fail(
            err, WB_ERR_UNSUPPORTED,
            "the safetensors header would pass its limit of 100 MB: shard it, or write HK");
    wb_store_u64(head->data + start, data_offset - sizeof(uint64_t));
    for (size_t i = 0; i < count; i++)
        placements[i].offsets[WB_STREAM_DATA] += data_offset;
    return WB_OK;
}

wb_status wb_safetensors_lay_out(const wb_model *model, wb_buffer *head, wb_placement *placements,
                                 wb_report *report, wb_error *err) {
    return wb_safetensors_lay_out_file(model, head, placements, &(wb_sink){.report = report}, err);
}
