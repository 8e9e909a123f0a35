/* The tensors that each scheme stores for a weight. The first row that fits is taken. */
#include "arch/unpack/schemes.h"

#include "base/bytes.h"
#include "base/text.h"

static bool are_dense(wb_candidate it) {
    return wb_encoding_is_dense(it.codes->form.encoding);
}

static bool are_int8(wb_candidate it) {
    return wb_has_type(it.codes, WB_INT8);
}

static bool are_words(wb_candidate it) {
    return wb_has_type(it.codes, WB_INT32) || wb_has_type(it.codes, WB_UINT32);
}

static bool are_integers(wb_candidate it) {
    return it.codes->form.encoding->kind == WB_KIND_INTEGER;
}

static bool are_bytes(wb_candidate it) {
    return wb_has_type(it.codes, WB_UINT8);
}

static bool are_blocks(wb_candidate it) {
    return are_bytes(it) && it.codes->form.ndim > 2 && wb_form_row_length(&it.codes->form) == 16;
}

/* A name such as "image_scale" need not be a scale of "image". Fused experts are not called weight.
 */
static bool is_weight(wb_candidate it) {
    return wb_str_ends_with(it.codes->name, "weight") || wb_str_ends_with(it.codes->name, "_proj");
}

static bool are_fp4(wb_candidate it) {
    return is_weight(it) && are_bytes(it) && (!it.scales || it.scales->form.ndim >= 2);
}

static bool are_8_bits(wb_candidate it) {
    return wb_is_fp8(it.codes) || (is_weight(it) && (are_int8(it) || are_bytes(it)));
}

/* Gemma 4 has two parameters of its own under such names. They stay true whatever the weights'
 * encoding, and its folder needs them back. */
static bool are_scaled_by_llama_cpp(wb_candidate it) {
    const wb_tensor *codes = it.codes, *scales = it.scales;
    const wb_form *form = &codes->form;
    wb_str architecture = wb_model_text(it.model, "general.architecture");
    if (!scales || form->ndim < 2 || !wb_encoding_holds_weights(form->encoding))
        return false;
    if (wb_str_starts_with(architecture, "gemma4") &&
        (wb_str_ends_with(scales->name, ".ffn_gate_inp.scale") ||
         (wb_str_ends_with(scales->name, ".ffn_down_exps.scale") && !wb_has_type(codes, WB_NVFP4))))
        return false;
    bool fits = scales->size == 1 || (form->ndim == 3 && scales->size == form->shape[0]);
    if (wb_has_type(codes, WB_NVFP4) || (wb_is_fp8(codes) && architecture.size))
        return true;
    return fits && (architecture.size || form->encoding->kind == WB_KIND_BLOCK);
}

/* clang-format off */
static const wb_scheme schemes[] = {
    {"bitsandbytes", "weight", "weight", {"weight.absmax"},
     {"weight.quant_map", "weight.nested_absmax", "weight.nested_quant_map",
      "weight.quant_state.bitsandbytes__nf4", "weight.quant_state.bitsandbytes__fp4"},
     are_dense, wb_describe_bitsandbytes_4bit},
    {"bitsandbytes", "weight", "weight", {"SCB"}, {"weight_format"},
     are_int8, wb_describe_bitsandbytes_8bit},
    {"mlx", "weight", "weight", {"scales"}, {"biases"},
     are_words, wb_describe_mlx},
    {"gptq or awq", "weight", "qweight", {"scales"}, {"qzeros", "g_idx"},
     are_integers, wb_describe_gptq_or_awq},
    {"compressed-tensors", "", "_packed", {"_scale"}, {"_shape", "_zero_point", "_g_idx"},
     are_words, wb_describe_compressed_tensors},
    {"nvfp4 or mxfp4", "", "_packed", {"_scale"}, {"_global_scale", "_shape"},
     are_bytes, wb_describe_fp4},
    {"nvfp4 or mxfp4", "", "", {"_scale"}, {"_scale_2"},
     are_fp4, wb_describe_fp4},
    {"mxfp4", "", "_blocks", {"_scales"}, {0},
     are_blocks, wb_describe_gpt_oss},
    {"gguf", "weight", "weight", {"scale"}, {0},
     are_scaled_by_llama_cpp, wb_describe_gguf},
    {"fp8", "", "", {"_scale_inv", "_scale"}, {"_zero_point"},
     are_8_bits, wb_describe_scaled},
    {"fp8", "weight", "weight", {"scale_weight", "qscale_weight", "scale"}, {0},
     are_8_bits, wb_describe_scaled},
};
/* clang-format on */

const wb_scheme *wb_scheme_at(size_t index) {
    return index < WB_COUNT(schemes) ? &schemes[index] : NULL;
}

bool wb_bundle_is_for_llama_cpp(const wb_bundle *bundle) {
    return bundle->scheme->describe == wb_describe_gguf;
}
