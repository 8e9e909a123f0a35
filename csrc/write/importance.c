/* Giving each matrix its share of a calibration, and refusing choices that lack one. */
#include <stdlib.h>

#include "base/text.h"
#include "codec/encode.h"
#include "codec/search.h"
#include "model/report.h"
#include "write/llama_cpp.h"
#include "write/mixes.h"

static const wb_tensor *find_head(const wb_model *model) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++)
        if (tensor->form.ndim == 2 && wb_role_group_of(tensor->name) == WB_GROUP_HEAD)
            return tensor;
    return NULL;
}

wb_status wb_find_inputs(wb_choices *choices, wb_error *err) {
    WB_TRY(wb_calibration_open(choices->options, &choices->calibration, err));
    if (!choices->calibration)
        return WB_OK;
    WB_TRY(wb_calibration_check_depth(choices->calibration, choices->model, err));
    const wb_tensor *head = find_head(choices->model);
    for (wb_choice *choice = choices->begin; choice < choices->end; choice++)
        WB_TRY(wb_calibration_look_up(choices->calibration, head, choice->tensor, &choice->inputs,
                                      err));
    return WB_OK;
}

static bool is_searched(const wb_choice *choice) {
    const wb_encoding *stored = wb_chosen_encoding(choice);
    return stored != choice->tensor->form.encoding && wb_search_of(stored);
}

static bool needs_importance(const wb_choices *choices, const wb_encoding *encoding) {
    return wb_encoder_needs_importance(encoding) ||
           (choices->mix && wb_mix_needs_importance(choices->mix, encoding));
}

/* llama-imatrix records neither the embedding nor, unless it is asked to, the head. */
static bool may_lack_an_entry(const wb_tensor *tensor) {
    wb_role_group group = wb_role_group_of(tensor->name);
    return group == WB_GROUP_EMBEDDING || group == WB_GROUP_HEAD;
}

/* Zeros stand for inputs that were never seen, which weigh alike. */
static wb_status weigh_alike(wb_choice *choice, wb_error *err) {
    uint64_t width = wb_form_row_length(&choice->tensor->form);
    void *zeros = calloc(width + 1, sizeof(float));
    if (!zeros)
        return wb_fail_memory(err);
    return wb_tensor_wrap((wb_memory){zeros, width * sizeof(float), free, zeros},
                          WB_ENCODING(WB_F32), 1, &width, &choice->inputs.squares, err);
}

static wb_status refuse_missing(const wb_choices *choices, const wb_choice *choice, wb_error *err) {
    wb_str name = choice->tensor->name;
    if (!choices->calibration)
        return wb_fail_hint(err, WB_ERR_UNSUPPORTED, WB_HINT("imatrix", "imatrix.gguf"),
                            "tensor '%.*s' would be %s, which is ruined without calibration: run "
                            "weightbox calibrate or llama-imatrix, and pass its file as in",
                            WB_SHOW(name), choice->encoding->name);
    return wb_fail_hint(err, WB_ERR_DATA, wb_hint_for_tensor("encoding", name, "q8_0"),
                        "%s has no entry for '%.*s': calibrate this model, or give that tensor a "
                        "type that needs none, as in",
                        wb_calibration_title(choices->calibration), WB_SHOW(name));
}

static wb_status require_entry(const wb_choices *choices, wb_choice *choice, wb_error *err) {
    bool needed = needs_importance(choices, choice->encoding);
    if (may_lack_an_entry(choice->tensor))
        return needed ? weigh_alike(choice, err) : WB_OK;
    /* q8_0 gains little from an entry, so it is the way out for a tensor without one. */
    bool expected = choices->calibration && choice->encoding->id != WB_Q8_0 &&
                    wb_llama_cpp_quantizes(choice->tensor) &&
                    wb_role_of(choice->tensor->name).layer >= 0;
    return needed || expected ? refuse_missing(choices, choice, err) : WB_OK;
}

wb_status wb_require_inputs(wb_choices *choices, wb_error *err) {
    size_t with_moments = 0;
    for (wb_choice *choice = choices->begin; choice < choices->end; choice++) {
        if (!is_searched(choice))
            continue;
        choices->calibrated += choice->inputs.squares != NULL;
        with_moments += choice->inputs.moments != NULL;
        if (!choice->inputs.squares)
            WB_TRY(require_entry(choices, choice, err));
    }
    if (choices->calibrated)
        wb_report_add(choices->report, WB_NOTE_INFO,
                      "tensors fitted to their inputs: %zu, and %zu of those with error feedback",
                      choices->calibrated, with_moments);
    else if (choices->calibration && choices->begin < choices->end)
        wb_report_add(choices->report, WB_NOTE_FALLBACK,
                      "%s is not used: no tensor that it covers gets a type that is searched",
                      wb_calibration_title(choices->calibration));
    return WB_OK;
}
