#include "write/llama_cpp.h"

#include "base/bytes.h"
#include "base/text.h"
#include "model/report.h"
#include "write/mixes.h"

#define FILE_TYPE_KEY "general.file_type"

enum { QUANTIZATION_VERSION = 2 };

/* clang-format off */
/* A K-quant alone has no number of its own, and llama-quantize gives it its medium mix's. */
static const struct { wb_encoding_id encoding; uint32_t number; } file_types[] = {
    {WB_F32, 0},      {WB_F16, 1},     {WB_Q4_0, 2},    {WB_Q4_1, 3},   {WB_Q8_0, 7},
    {WB_Q5_0, 8},     {WB_Q5_1, 9},    {WB_Q2_K, 10},   {WB_Q3_K, 12},  {WB_Q4_K, 15},
    {WB_Q5_K, 17},    {WB_Q6_K, 18},   {WB_IQ2_XXS, 19}, {WB_IQ2_XS, 20}, {WB_IQ3_XXS, 23},
    {WB_IQ1_S, 24},   {WB_IQ4_NL, 25}, {WB_IQ3_S, 26},  {WB_IQ2_S, 28}, {WB_IQ4_XS, 30},
    {WB_IQ1_M, 31},   {WB_BF16, 32},   {WB_TQ1_0, 36},  {WB_TQ2_0, 37}, {WB_MXFP4, 38},
    {WB_NVFP4, 39},   {WB_Q1_0, 40},   {WB_Q2_0, 41},   {WB_FP8_E4M3, 42},
};
/* clang-format on */

bool wb_is_for_llama_cpp(const wb_model *model) {
    return wb_model_hyperparameter(model, "block_count") != NULL;
}

bool wb_llama_cpp_quantizes(const wb_tensor *tensor) {
    /* clang-format off */
    static const char *const exempt[] = {
        "*_norm.weight", "*ffn_gate_inp.weight", "*position_embd*", "token_types.weight",
        "*attn_rel_b.weight", "*ssm_conv1d*", "*shortconv.conv.weight", "*altup*", "*laurel*",
        "*per_layer_model_proj*", "*.rel_pos*", "*.patch_embd*", "*.patch_merger*",
        "*time_mix_first.weight", "*time_mix_[wvag][012].weight", "*time_mix_decay_w[12].weight",
        "*time_mix_lerp_fused.weight",
    };
    /* clang-format on */
    const wb_form *form = &tensor->form;
    if (form->ndim < 2 || tensor->size == form->shape[form->ndim - 1] ||
        !wb_str_ends_with(tensor->name, "weight"))
        return false;
    for (size_t i = 0; i < WB_COUNT(exempt); i++)
        if (wb_glob_match(wb_cstr(exempt[i]), tensor->name))
            return false;
    return true;
}

/* Under one encoding or a mix, a matrix that llama.cpp does not quantize keeps its type. */
static void choose_unquantized(const wb_choices *choices, wb_choice *choice) {
    const wb_form *form = &choice->tensor->form;
    if (!wb_encoding_holds_weights(form->encoding) || wb_llama_cpp_quantizes(choice->tensor))
        return;
    bool widened = form->ndim < 2 || choices->overall->id == WB_F32;
    wb_decide(choice, widened ? WB_ENCODING(WB_F32) : NULL);
}

/* llama.cpp aborts on a vector of any type but f32. A glob such as "blk.*" takes in the norms
 * without meaning to, and a generation may replace one in the type that it was trained in. */
static void keep_vector_runnable(const wb_choices *choices, wb_choice *choice) {
    const wb_encoding *own = choice->tensor->form.encoding, *stored = wb_chosen_encoding(choice);
    bool exposed = own->id == WB_F32 || (choices->model->is_checkout && own->kind == WB_KIND_FLOAT);
    if (!exposed || stored->id == WB_F32)
        return;
    wb_report_add(choices->report, WB_NOTE_FALLBACK,
                  "tensor '%.*s' is f32: llama.cpp cannot run a vector in %s",
                  WB_SHOW(choice->tensor->name), stored->name);
    wb_decide(choice, WB_ENCODING(WB_F32));
}

wb_status wb_choose_for_llama_cpp(wb_choices *choices, wb_error *err) {
    (void)err;
    if (!choices->for_llama_cpp)
        return WB_OK;
    for (wb_choice *choice = choices->begin; choice < choices->end; choice++) {
        if (!choice->decided && choices->overall)
            choose_unquantized(choices, choice);
        if (!choice->skipped && choice->tensor->form.ndim == 1 &&
            choices->format == &wb_format_gguf)
            keep_vector_runnable(choices, choice);
    }
    return WB_OK;
}

static wb_status set_number(wb_model *model, const char *key, uint32_t number, wb_error *err) {
    wb_value value = wb_value_from_int(WB_TYPE_U32, number);
    return wb_model_set(model, WB_METADATA, wb_cstr(key), &value, err);
}

/* To the mix's file type, or else that of most weights. */
static wb_status label(wb_model *model, const wb_mix *mix, wb_error *err) {
    uint64_t weights[WB_ENCODING_COUNT] = {0};
    wb_encoding_id commonest = WB_F32;
    bool quantized = false;
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++) {
        const wb_encoding *encoding = tensor->form.encoding;
        quantized |= encoding->kind == WB_KIND_BLOCK;
        weights[encoding->id] += wb_llama_cpp_quantizes(tensor) ? tensor->size : 0;
        if (weights[encoding->id] > weights[commonest])
            commonest = encoding->id;
    }
    if (quantized || mix)
        WB_TRY(set_number(model, "general.quantization_version", QUANTIZATION_VERSION, err));
    if (mix)
        return set_number(model, FILE_TYPE_KEY, wb_mix_file_type(mix), err);
    for (size_t i = 0; i < WB_COUNT(file_types); i++)
        if (file_types[i].encoding == commonest)
            return set_number(model, FILE_TYPE_KEY, file_types[i].number, err);
    return wb_model_set(model, WB_METADATA, wb_cstr(FILE_TYPE_KEY), NULL, err);
}

static bool any_is_reencoded(const wb_choices *choices, const wb_model *planned) {
    for (const wb_choice *choice = choices->begin; choice < choices->end; choice++) {
        const wb_tensor *stored = wb_model_find(planned, choice->tensor->name);
        if (stored && stored->form.encoding != choice->tensor->form.encoding)
            return true;
    }
    return false;
}

/* A label that the model has is kept true. One is added only where it means something. */
wb_status wb_label_for_llama_cpp(const wb_choices *choices, wb_model *planned, wb_error *err) {
    bool labelled = wb_model_lookup(planned, WB_METADATA, wb_cstr(FILE_TYPE_KEY));
    bool expected = choices->for_llama_cpp &&
                    (choices->format == &wb_format_gguf || choices->format == &wb_format_hk);
    if ((labelled || expected) && (choices->mix || any_is_reencoded(choices, planned)))
        return label(planned, choices->mix, err);
    return WB_OK;
}
