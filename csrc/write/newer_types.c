/* Most builds of llama.cpp that people have cannot load ggml's newest types. A GGUF gets one only
 * if the caller names it or asks for no encoding at all, and a loss says what that takes. */
#include "model/report.h"
#include "write/choose.h"

/* fp8 that an encoding for the whole model passes over, such as a vector. f32 holds it exactly. */
static void widen_unasked(const wb_choices *choices, wb_choice *choice) {
    const wb_encoding *own = choice->tensor->form.encoding;
    if (choice->encoding || !choices->overall || choices->overall == own ||
        !wb_encoding_is_dense(own))
        return;
    wb_report_about(choices->report, WB_NOTE_FALLBACK, choice->tensor->name,
                    "is stored as f32: only the newest llama.cpp loads %s", own->name);
    wb_decide(choice, WB_ENCODING(WB_F32));
}

wb_status wb_choose_around_newer_types(wb_choices *choices, wb_error *err) {
    (void)err;
    if (choices->format != &wb_format_gguf)
        return WB_OK;
    bool from_gguf = choices->model->gguf_version != 0;
    size_t added[WB_ENCODING_COUNT] = {0};
    for (wb_choice *choice = choices->begin; choice < choices->end; choice++) {
        if (choice->skipped || !wb_encoding_is_new_in_ggml(wb_chosen_encoding(choice)))
            continue;
        widen_unasked(choices, choice);
        const wb_encoding *stored = wb_chosen_encoding(choice);
        bool as_before = from_gguf && stored == choice->tensor->form.encoding;
        added[stored->id] += wb_encoding_is_new_in_ggml(stored) && !as_before;
    }
    for (size_t id = 0; id < WB_ENCODING_COUNT; id++)
        if (added[id])
            wb_report_add(choices->report, WB_NOTE_LOSS,
                          "llama.cpp's build 9222 and older cannot load %s, which %zu tensor%s: "
                          "for those, choose another encoding, such as q8_0",
                          WB_ENCODING(id)->name, added[id], added[id] == 1 ? " has" : "s have");
    return WB_OK;
}
