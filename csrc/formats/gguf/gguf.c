#include "formats/gguf/gguf.h"

#include "base/bytes.h"
#include "base/text.h"

enum { MAX_RANK = 4, MAX_NAME_SIZE = 63 }; /* ggml's limits */

bool wb_gguf_alignment(const wb_model *model, uint32_t *out) {
    int64_t alignment = WB_GGUF_DEFAULT_ALIGNMENT;
    const wb_value *value = wb_model_lookup(model, WB_METADATA, wb_cstr(WB_GGUF_ALIGNMENT_KEY));
    if (value && !wb_value_to_int(value, &alignment))
        return false;
    *out = (uint32_t)alignment;
    return alignment > 0 && alignment <= WB_GGUF_MAX_ALIGNMENT && wb_is_power_of_two(*out);
}

bool wb_gguf_shows_other_layout(const wb_form *form, uint64_t room, uint32_t alignment) {
    uint64_t size;
    if (!wb_encoding_is_new_in_ggml(form->encoding))
        return false;
    if (!wb_form_is_plain(form))
        return true;
    return room && wb_form_bytes(form, &size) && room != wb_round_up(size, alignment);
}

wb_status wb_gguf_check_tensor(const wb_tensor *tensor, wb_error *err) {
    if (tensor->form.ndim > MAX_RANK)
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "tensor '%.*s' has rank %d, and llama.cpp rejects a GGUF above rank 4: "
                       "reshape it, or write HK or safetensors",
                       WB_SHOW(tensor->name), tensor->form.ndim);
    if (tensor->name.size > MAX_NAME_SIZE || memchr(tensor->name.data, 0, tensor->name.size))
        return wb_fail(
            err, WB_ERR_UNSUPPORTED,
            "tensor '%.*s' has a name of %zu bytes, and llama.cpp rejects a GGUF name of "
            "64 bytes or more, or with a NUL: rename it, or write HK or safetensors",
            WB_SHOW(tensor->name), tensor->name.size);
    return WB_OK;
}

/* ggml wants the tensors in the order of their descriptions, with only padding between them. */
static wb_status verify(const wb_model *part, const wb_model *source,
                        const wb_verify_options *options, wb_report *report, wb_error *err) {
    (void)source;
    uint32_t alignment;
    uint64_t expected = 0;
    if (!options->strict || !wb_gguf_alignment(part, &alignment))
        return WB_OK;
    for (size_t i = 0; i < wb_model_count(part); i++) {
        const wb_tensor *tensor = wb_model_tensor(part, i);
        if (wb_gguf_check_tensor(tensor, err))
            wb_report_add(report, WB_NOTE_PROBLEM, "%s: %s", part->path, err->message);
        if (tensor->source_offset != expected)
            wb_report_add(report, WB_NOTE_PROBLEM,
                          "%s: tensor '%.*s' does not follow the one before it, as llama.cpp needs",
                          part->path, WB_SHOW(tensor->name));
        expected = wb_round_up(tensor->source_offset + wb_tensor_nbytes(tensor), alignment);
    }
    return WB_OK;
}

static bool recognises(wb_str head) {
    return wb_str_starts_with(head, "GGUF");
}

static bool holds(const wb_form *form) {
    return form->encoding->id == WB_UNKNOWN ||
           (form->encoding->ggml != WB_NO_CODE && wb_form_is_plain(form));
}

const wb_format wb_format_gguf = {
    .name = "gguf",
    .shards = true,
    .recognises = recognises,
    .read = wb_gguf_read,
    .verify = verify,
    .holds = holds,
    .write = wb_gguf_write,
};
