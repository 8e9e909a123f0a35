/* An importance matrix of either form, or a calibration, used to quantize a small model. */
#include "fuzz.h"

#include "base/bytes.h"

enum { WIDTH = 32, ROWS = 2, EXPERTS = 2 };

static void add(wb_model *model, const char *name, int ndim) {
    static float values[EXPERTS * ROWS * WIDTH];
    static const uint64_t shape[] = {EXPERTS, ROWS, WIDTH};
    for (size_t i = 0; i < WB_COUNT(values); i++)
        values[i] = (float)(i * 7 % 11) - 5;
    wb_memory memory = {.data = values, .size = sizeof values / (ndim == 3 ? 1 : EXPERTS)};
    wb_tensor *tensor;
    wb_error err;
    REQUIRE(!wb_tensor_wrap(memory, WB_ENCODING(WB_F32), ndim, shape + 3 - ndim, &tensor, &err));
    REQUIRE(!wb_model_add(model, wb_cstr(name), tensor, &err));
    wb_tensor_release(tensor);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    wb_model *model;
    wb_error err;
    REQUIRE(!wb_model_new(NULL, &model, &err));
    add(model, "token_embd.weight", 2);
    add(model, "blk.0.attn_q.weight", 2);
    add(model, "blk.0.ffn_up_exps.weight", 3);
    add(model, "layers.0.experts.1.up_proj.weight", 2);
    wb_write_options options = {
        .format = "gguf", .run = one_thread, .imatrix = input_file(data, size)};
    if (size % 2)
        options.size = 900;
    else
        options.mix = "iq4_nl";
    wb_report *report;
    if (succeeded(wb_write(model, scratch_path(SCRATCH_OUTPUT), &options, &report, &err), &err)) {
        REQUIRE(!options.size || wb_report_size(report) <= options.size);
        consume_report(report);
        accepted_inputs++;
    }
    wb_model_release(model);
    clear_scratch();
    return 0;
}
