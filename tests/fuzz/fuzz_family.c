/* Descriptions of families, and the configs that they read. The input is a run of files as
 * next_file reads them: family.json, config.json, and "tensors" with a name and a shape a line. */
#include "fuzz.h"

#include "arch/naming.h"
#include "weightbox_private.h"

static void add_tensor(wb_model *model, const char *line) {
    static const uint16_t zeros[4096];
    size_t length = strcspn(line, " \n");
    uint64_t shape[4], size = 1;
    int ndim = 0;
    for (char *at = (char *)line + length; *at == ' ' && ndim < 4; ndim++) {
        shape[ndim] = strtoul(at, &at, 10) % 128;
        size *= shape[ndim];
    }
    wb_tensor *tensor;
    wb_error err;
    if (size > WB_COUNT(zeros))
        return;
    wb_memory memory = {.data = zeros, .size = size * sizeof *zeros};
    REQUIRE(!wb_tensor_wrap(memory, WB_ENCODING(WB_BF16), ndim, shape, &tensor, &err));
    succeeded(wb_model_add(model, (wb_str){line, length}, tensor, &err), &err);
    wb_tensor_release(tensor);
}

static void add_file(wb_model *model, wb_str name, wb_str bytes) {
    wb_value file = wb_value_from_text(WB_TYPE_BYTES, bytes);
    wb_error err;
    if (wb_str_is(name, "family.json")) {
        succeeded(wb_model_describe(model, bytes, "family.json", &err), &err);
    } else if (wb_str_is(name, "tensors")) {
        for (const char *line = wb_arena_copy(&model->arena, bytes); line;
             line = strchr(line + 1, '\n')) {
            if (!*line)
                break;
            add_tensor(model, line + (*line == '\n'));
        }
    } else {
        succeeded(wb_model_set(model, WB_FILES, name, &file, &err), &err);
    }
}

static wb_model *with_names(const wb_model *model, wb_side side, const char *format) {
    wb_model *out = NULL;
    wb_error err;
    if (model && succeeded(wb_model_give_names(model, &(wb_naming){.to = side, .format = format},
                                               &out, &err),
                           &err))
        explore_model(out);
    return out;
}

static void compare(const wb_model *a, const wb_model *b) {
    wb_model *sides[3] = {0};
    wb_error err;
    succeeded(wb_model_line_up(a, b, &sides[0], &sides[1], &err), &err);
    succeeded(wb_model_locate(a, wb_has_gguf_names(a) ? "hf" : "gguf", &sides[2], &err), &err);
    for (size_t i = 0; i < WB_COUNT(sides); i++) {
        if (sides[i])
            explore_model(sides[i]);
        wb_model_release(sides[i]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    wb_str rest = {(const char *)data, size}, name, bytes;
    wb_model *folder;
    wb_error err;
    REQUIRE(!wb_model_new(NULL, &folder, &err));
    while (next_file(&rest, &name, &bytes))
        add_file(folder, name, bytes);
    wb_model *gguf = with_names(folder, WB_GGUF, size % 2 ? "hk" : "gguf");
    if (gguf && wb_has_gguf_names(gguf)) {
        accepted_inputs++;
        REQUIRE(!wb_note_unloadable(gguf, NULL, &err));
        compare(folder, gguf);
        compare(gguf, folder);
        wb_model_release(with_names(gguf, WB_GGUF, "gguf"));
        wb_model_release(with_names(gguf, WB_HF, "folder"));
    }
    wb_model_release(gguf);
    wb_model_release(folder);
    return 0;
}
