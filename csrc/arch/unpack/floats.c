/* Schemes whose codes are small floats, or values that need only a scale. */
#include "arch/unpack/schemes.h"
#include "base/bytes.h"
#include "base/text.h"

/* Files older than the E8M0 type hold its bytes as integers. */
static wb_status read_exponents(wb_unpacker *self) {
    const wb_tensor **scales = &self->weight.scales.tensor;
    return wb_has_type(*scales, WB_UINT8) ? wb_make_retyped(self, *scales, WB_FP8_E8M0, scales)
                                          : WB_OK;
}

/* ComfyUI names each layer's format in a tensor or in the header; "" for any other file. */
static wb_status read_comfy_format(wb_unpacker *self, wb_str *out) {
    const wb_bundle *bundle = self->bundle;
    wb_fields layers = self->settings->comfy_layers, layer = {0};
    const wb_json *entry = wb_json_find(layers.json, wb_module_name(self));
    *out = wb_cstr("");
    for (size_t i = 1; i < bundle->count; i++)
        if (wb_str_ends_with(bundle->members[i]->name, "comfy_quant"))
            WB_TRY(wb_read_json_member(self, bundle->members[i], &layer));
    if (layer.json)
        *out = wb_field_text(layer, "format", NULL);
    else if (wb_json_is(entry, WB_JSON_STRING))
        *out = entry->text;
    else if (entry)
        *out = wb_field_text(wb_fields_item(layers, "", entry), "format", NULL);
    WB_TRY(wb_reading_check(self->reading));
    if (!out->size || wb_str_is(*out, "float8_e4m3fn") || wb_str_is(*out, "float8_e5m2"))
        return WB_OK;
    return wb_fail(
        self->err, WB_ERR_UNSUPPORTED,
        "tensor '%.*s' is in ComfyUI's format '%.*s', which is not a known scheme: start "
        "from the model that it was quantized from",
        WB_SHOW(bundle->name), WB_SHOW(*out));
}

static void take_e2m1(wb_unpacker *self) {
    self->weight.order = WB_CODES_ALONG_ROWS;
    self->weight.bits = 4;
    self->weight.is_e2m1 = true;
    wb_shape_like_codes(self, 2 * wb_form_row_length(&self->weight.codes->form));
}

static wb_status take_zeros(wb_unpacker *self) {
    const wb_tensor *zeros = wb_member(self, "_zero_point");
    if (self->settings->all_have_zeros)
        WB_TRY(wb_require_member(self, "_zero_point", &zeros));
    self->weight.zeros.tensor = zeros;
    if (zeros && !wb_form_same_shape(&zeros->form, &self->weight.scales.tensor->form))
        return wb_refuse_member(self, zeros);
    return WB_OK;
}

/* Bytes with a scale are fp8 only where ComfyUI says so. Signed ones are pairs of 4-bit floats
 * under the method fp8, and otherwise integers where the scale has that scheme's name. */
wb_status wb_describe_scaled(wb_unpacker *self) {
    wb_quantized *weight = &self->weight;
    wb_str comfy_format;
    WB_TRY(read_comfy_format(self, &comfy_format));
    WB_TRY(read_exponents(self));
    if (comfy_format.size && wb_has_type(weight->codes, WB_UINT8)) {
        wb_encoding_id type = wb_str_is(comfy_format, "float8_e5m2") ? WB_FP8_E5M2 : WB_FP8_E4M3;
        WB_TRY(wb_make_retyped(self, weight->codes, type, &weight->codes));
    }
    bool is_signed = wb_has_type(weight->codes, WB_INT8);
    weight->bits = 8;
    if (is_signed && (self->settings->method == WB_METHOD_FP8 ||
                      wb_has_type(weight->scales.tensor, WB_FP8_E8M0)))
        take_e2m1(self);
    else if (wb_is_fp8(weight->codes) || (is_signed && wb_member(self, "_scale")))
        wb_shape_like_codes(self, wb_form_row_length(&weight->codes->form));
    else
        return wb_fail(self->err, WB_ERR_UNSUPPORTED,
                       "tensor '%.*s' is %s with the scale '%.*s', which is not a known scheme: "
                       "start from the model that it was quantized from",
                       WB_SHOW(weight->codes->name), weight->codes->form.encoding->name,
                       WB_SHOW(weight->scales.tensor->name));
    WB_TRY(take_zeros(self));
    return wb_fit_groups(self);
}

/* llama.cpp multiplies a matrix, or each expert's, by one number. */
wb_status wb_describe_gguf(wb_unpacker *self) {
    wb_quantized *weight = &self->weight;
    wb_shape_like_codes(self, wb_form_row_length(&weight->codes->form));
    weight->group_rows = weight->rows;
    weight->group_columns = weight->columns;
    weight->is_from_gguf = true;
    weight->model_type = WB_ENCODING(WB_F16);
    return wb_require_factors(self, weight->scales.tensor);
}

/* ModelOpt's factor multiplies the scales, and that of compressed-tensors divides them. */
static wb_status take_factor(wb_unpacker *self) {
    wb_quantized *weight = &self->weight;
    weight->factors_divide = !wb_str_equal(weight->codes->name, self->bundle->name);
    WB_TRY(wb_require_member(self, weight->factors_divide ? "_global_scale" : "_scale_2",
                             &weight->factors));
    return wb_require_factors(self, weight->factors);
}

/* NVFP4 has an E4M3 scale for each 16 values, and MXFP4 an E8M0 scale for each 32. */
wb_status wb_describe_fp4(wb_unpacker *self) {
    wb_quantized *weight = &self->weight;
    wb_str comfy_format;
    WB_TRY(read_comfy_format(self, &comfy_format));
    if (comfy_format.size)
        return wb_describe_scaled(self);
    WB_TRY(read_exponents(self));
    take_e2m1(self);
    bool is_nvfp4 = wb_has_type(weight->scales.tensor, WB_FP8_E4M3);
    if (!is_nvfp4 && !wb_has_type(weight->scales.tensor, WB_FP8_E8M0))
        return wb_refuse_member(self, self->bundle->members[1]);
    WB_TRY(wb_fit_row_groups(self, weight->scales.tensor, is_nvfp4 ? 16 : 32));
    bool has_factor = wb_member(self, "_global_scale") || wb_member(self, "_scale_2");
    return is_nvfp4 || has_factor ? take_factor(self) : WB_OK;
}

/* The codes are [experts, out, in / 32, 16], and transformers' floats [experts, in, out]. */
wb_status wb_describe_gpt_oss(wb_unpacker *self) {
    wb_quantized *weight = &self->weight;
    const wb_form *codes = &weight->codes->form;
    WB_TRY(read_exponents(self));
    if (codes->ndim != 4)
        return wb_refuse_member(self, weight->codes);
    if (!wb_has_type(weight->scales.tensor, WB_FP8_E8M0))
        return wb_refuse_member(self, self->bundle->members[1]);
    take_e2m1(self);
    weight->matrices = codes->shape[0];
    weight->rows = codes->shape[1];
    weight->columns = codes->shape[2] * 32;
    weight->form = (wb_form){.ndim = 3, .shape = {weight->matrices, weight->rows, weight->columns}};
    self->transpose = true;
    return wb_fit_row_groups(self, weight->scales.tensor, 32);
}
