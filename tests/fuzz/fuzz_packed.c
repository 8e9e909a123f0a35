/* Quantization configs and the tensors that go with them. The input is a config.json, a NUL, and a
 * line for each tensor: its name, its encoding and its axes. After a second NUL come bytes that
 * fill the tensors in turn, and start again when they run out. Shapes are thus free to change. */
#include "fuzz.h"

#include "base/bytes.h"
#include "base/text.h"

enum { MOST_TENSORS = 24, MOST_BYTES = 1 << 16 };

/* Takes what comes before the next separator, and the separator. */
static wb_str take(wb_str *rest, char separator) {
    const char *end = rest->size ? memchr(rest->data, separator, rest->size) : NULL;
    wb_str word = {rest->data, end ? (size_t)(end - rest->data) : rest->size};
    *rest = wb_str_after(*rest, word.size + (end != NULL));
    return word;
}

static bool read_form(wb_str line, wb_form *out) {
    wb_str type = take(&line, ' ');
    for (size_t i = 0; wb_encoding_at(i); i++)
        if (wb_str_is(type, wb_encoding_at(i)->name))
            out->encoding = wb_encoding_at(i);
    while (line.size && out->ndim < WB_MAX_RANK)
        if (!wb_str_to_u64(take(&line, ' '), &out->shape[out->ndim++]))
            return false;
    return out->encoding != NULL;
}

/* Each tensor has memory of its own, so that AddressSanitizer sees a read past its end. */
static void add_tensor(wb_model *model, wb_str line, wb_str filler, size_t *used) {
    wb_str name = take(&line, ' ');
    wb_form form = {0};
    uint64_t size;
    wb_tensor *tensor;
    wb_error err;
    if (!read_form(line, &form) || !wb_form_bytes(&form, &size) || size > MOST_BYTES)
        return;
    char *bytes = calloc(wb_max(size, 1), 1);
    REQUIRE(bytes);
    for (size_t i = 0; i < size && filler.size; i++)
        bytes[i] = filler.data[(*used)++ % filler.size];
    wb_memory memory = {bytes, size, free, bytes};
    if (!succeeded(wb_tensor_wrap(memory, form.encoding, form.ndim, form.shape, &tensor, &err),
                   &err))
        return;
    succeeded(wb_model_add(model, name, tensor, &err), &err);
    wb_tensor_release(tensor);
}

/* A part of a weight must have the values that it has in the whole. */
static void read_in_parts(const wb_tensor *tensor, size_t choice) {
    const wb_encoding *f32 = WB_ENCODING(WB_F32);
    uint64_t size = tensor->size, first = size ? choice * 7 % size : 0;
    char *whole = malloc(size * 4 + 1), *part = malloc((size - first) * 4 + 1);
    wb_error err;
    REQUIRE(whole && part);
    if (succeeded(wb_tensor_read(tensor, 0, size, f32, whole, &one_thread, &err), &err)) {
        REQUIRE(wb_tensor_read(tensor, first, size - first, f32, part, &one_thread, &err) == WB_OK);
        for (uint64_t i = first; i < size; i++) {
            float a = wb_load_f32(whole + 4 * i), b = wb_load_f32(part + 4 * (i - first));
            REQUIRE(a == b || (a != a && b != b));
        }
    }
    free(whole);
    free(part);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    wb_str rest = {(const char *)data, size};
    wb_value config = wb_value_from_text(WB_TYPE_BYTES, take(&rest, '\0'));
    wb_str lines = take(&rest, '\0');
    wb_model *model, *unpacked;
    wb_error err;
    size_t used = 0;
    REQUIRE(wb_model_new(NULL, &model, &err) == WB_OK);
    if (config.data.size)
        REQUIRE(wb_model_set(model, WB_FILES, wb_cstr("config.json"), &config, &err) == WB_OK);
    for (int i = 0; i < MOST_TENSORS && lines.size; i++)
        add_tensor(model, take(&lines, '\n'), rest, &used);
    if (succeeded(wb_model_unpack(model, &unpacked, &err), &err)) {
        accepted_inputs += wb_model_count(unpacked) < wb_model_count(model);
        for (size_t i = 0; i < wb_model_count(unpacked); i++)
            read_in_parts(wb_model_tensor(unpacked, i), size);
        if (size % 4 == 0)
            rewrite_model(model, size / 4);
        wb_model_release(unpacked);
    }
    wb_model_release(model);
    return 0;
}
