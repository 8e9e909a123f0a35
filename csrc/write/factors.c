#include "write/factors.h"

#include <math.h>

#include "base/bytes.h"
#include "base/text.h"
#include "compute/factored.h"
#include "model/report.h"
#include "write/llama_cpp.h"

#define WEIGHT "weight"

/* llama.cpp loads these scales for any architecture, but only some of its graphs use them. */
static const char *const architectures[] = {"llama", "qwen3", "qwen3moe"};
static const char *const modules[] = {
    ".attn_q.", ".attn_k.",   ".attn_v.",        ".attn_output.",   ".ffn_gate.",
    ".ffn_up.", ".ffn_down.", ".ffn_gate_exps.", ".ffn_down_exps.", ".ffn_up_exps."};

static wb_str stem_of(const wb_tensor *weight) {
    return (wb_str){weight->name.data, weight->name.size - strlen(WEIGHT)};
}

static wb_status has_sibling(const wb_model *model, const wb_tensor *weight, const char *end,
                             bool *out, wb_error *err) {
    wb_buffer name = {0};
    wb_buffer_put_str(&name, stem_of(weight));
    wb_buffer_put_str(&name, wb_cstr(end));
    *out = wb_model_find(model, wb_buffer_str(&name)) != NULL;
    wb_status status = wb_buffer_check(&name, err);
    wb_buffer_free(&name);
    return status;
}

static bool graph_scales(const wb_model *model, const wb_tensor *weight) {
    bool architecture = false, module = false;
    for (size_t i = 0; i < WB_COUNT(architectures); i++)
        architecture |= wb_str_is(wb_model_text(model, "general.architecture"), architectures[i]);
    for (size_t i = 0; i < WB_COUNT(modules); i++)
        module |= wb_str_ends_with(stem_of(weight), modules[i]);
    return architecture && module;
}

/* Where a layer has a bias, llama.cpp may scale that too. */
static wb_status can_be_scaled(const wb_choices *choices, const wb_tensor *weight, bool *out,
                               wb_error *err) {
    bool has_scale, has_bias;
    WB_TRY(has_sibling(choices->model, weight, "scale", &has_scale, err));
    WB_TRY(has_sibling(choices->model, weight, "bias", &has_bias, err));
    const wb_quantized *origin = wb_quantized_behind(weight);
    bool is_used = (origin && origin->is_from_gguf) || !choices->for_llama_cpp ||
                   (graph_scales(choices->model, weight) && !has_bias);
    *out = is_used && !has_scale;
    return WB_OK;
}

wb_status wb_choose_unscaled(const wb_choices *choices, wb_choice *choice, wb_error *err) {
    const wb_tensor *tensor = choice->tensor;
    bool suits = choices->format == &wb_format_gguf && tensor->unscaled &&
                 tensor->unscaled->form.encoding->kind == WB_KIND_BLOCK &&
                 choices->format->holds(&tensor->unscaled->form) &&
                 wb_str_ends_with(tensor->name, "." WEIGHT);
    if (suits)
        WB_TRY(can_be_scaled(choices, tensor, &suits, err));
    if (suits)
        WB_TRY(wb_has_one_factor_each(tensor, &choices->options->run, &suits, err));
    if (suits)
        choice->tensor = tensor->unscaled;
    return WB_OK;
}

static wb_status add_scale(const wb_tensor *weight, wb_model *planned, wb_report *report,
                           wb_error *err) {
    wb_str stem = stem_of(weight);
    const char *name = wb_arena_printf(&report->arena, "%.*sscale", (int)stem.size, stem.data);
    wb_tensor *factors;
    if (!name)
        return wb_fail_memory(err);
    WB_TRY(wb_list_factors(weight, &factors, err));
    uint64_t size = wb_tensor_nbytes(factors);
    const wb_encoding *f32 = factors->form.encoding;
    wb_report_add_row(report, (wb_report_row){wb_cstr(name), f32, f32, size, size, NAN, NAN});
    wb_status status = wb_model_add(planned, wb_cstr(name), factors, err);
    wb_tensor_release(factors);
    return status;
}

wb_status wb_add_factors(const wb_choices *choices, wb_model *planned, wb_error *err) {
    for (const wb_choice *choice = choices->begin; choice < choices->end; choice++) {
        const wb_tensor *weight = wb_model_find(choices->model, choice->tensor->name);
        if (weight && choice->tensor == weight->unscaled)
            WB_TRY(add_scale(weight, planned, choices->report, err));
    }
    return WB_OK;
}
