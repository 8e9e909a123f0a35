/* bitsandbytes: 4-bit codes that pick from levels in the file, and 8-bit rows. */
#include <float.h>
#include <math.h>

#include "arch/unpack/schemes.h"
#include "base/bytes.h"
#include "base/text.h"

static wb_status require_floats(const wb_unpacker *self, const char *end, uint64_t count,
                                const wb_tensor **out) {
    WB_TRY(wb_require_member(self, end, out));
    bool fits = (*out)->form.encoding->kind == WB_KIND_FLOAT && (*out)->size == count;
    return fits ? WB_OK : wb_refuse_member(self, *out);
}

/* Blocks run over the flattened values, so these are one long row. */
static void set_blocks(wb_quantized *weight, uint64_t count, uint32_t block) {
    wb_shape_as_matrix(weight, 1, count);
    weight->group_columns = block;
}

/* With double quantization the scales are 8-bit codes, which have scales and an offset. */
static wb_status take_nested_scales(wb_unpacker *self, wb_fields state) {
    const wb_tensor *codes = self->weight.scales.tensor;
    wb_quantized scales = {.codes = codes, .order = WB_CODES_ALONG_ROWS, .bits = 8};
    double offset = 0;
    set_blocks(&scales, codes->size, wb_field_count(state, "nested_blocksize", WB_REQUIRED));
    if (!wb_json_to_double(wb_field(state, "nested_offset"), &offset) || !(fabs(offset) <= FLT_MAX))
        wb_field_wrong(state, "nested_offset", "a number");
    WB_TRY(wb_reading_check(self->reading));
    WB_TRY(require_floats(self, "weight.nested_quant_map", 256, &scales.levels));
    WB_TRY(require_floats(self, "weight.nested_absmax", wb_groups_across(&scales),
                          &scales.scales.tensor));
    WB_TRY(wb_make_constant(self, (float)offset, &scales.biases.tensor));
    return wb_make_values(self, &scales, &self->weight.scales.tensor);
}

static void read_shape(wb_fields state, wb_form *out, uint64_t *elements) {
    const wb_json *shape = wb_field_list(state, "shape", WB_JSON_NUMBER);
    bool valid = shape->count > 0 && shape->count <= WB_MAX_RANK;
    WB_JSON_EACH(axis, shape)
    valid = valid && wb_json_to_u64(axis, &out->shape[out->ndim++]);
    if (!valid || !wb_form_elements(out, elements) || !*elements)
        wb_field_wrong(state, "shape", "a tensor's shape");
}

/* The codes may be stored under any type, so that FSDP can shard them among the other weights. */
wb_status wb_describe_bitsandbytes_4bit(wb_unpacker *self) {
    wb_quantized *weight = &self->weight;
    const wb_tensor *json = wb_member(self, "weight.quant_state.bitsandbytes__fp4");
    const wb_tensor *scales = weight->scales.tensor;
    wb_form form = {0};
    uint64_t elements = 0;
    wb_fields state;
    if (!json)
        WB_TRY(wb_require_member(self, "weight.quant_state.bitsandbytes__nf4", &json));
    WB_TRY(wb_read_json_member(self, json, &state));
    read_shape(state, &form, &elements);
    set_blocks(weight, elements, wb_field_count(state, "blocksize", WB_REQUIRED));
    WB_TRY(wb_reading_check(self->reading));
    weight->form = form;
    weight->order = WB_CODES_HIGH_FIRST;
    weight->bits = 4;
    if (wb_tensor_nbytes(weight->codes) != wb_div_up(elements, 2))
        return wb_fail(self->err, WB_ERR_FORMAT,
                       "tensor '%.*s' does not have the size of 4-bit codes for %s",
                       WB_SHOW(weight->codes->name), wb_form_shape_text(&form).text);
    WB_TRY(require_floats(self, "weight.quant_map", 16, &weight->levels));
    if (wb_has_type(scales, WB_UINT8) && scales->size == wb_groups_across(weight))
        return take_nested_scales(self, state);
    return require_floats(self, "weight.absmax", wb_groups_across(weight), &weight->scales.tensor);
}

/* Other numbers in weight_format stand for tiled layouts that only old GPU kernels read. */
static wb_status require_rows(const wb_unpacker *self) {
    const wb_tensor *format = wb_member(self, "weight_format");
    float number = 0;
    if (format && format->size == 1)
        WB_TRY(wb_tensor_read(format, 0, 1, WB_ENCODING(WB_F32), &number, NULL, self->err));
    if (!format || (format->size == 1 && number == 0))
        return WB_OK;
    return wb_fail(
        self->err, WB_ERR_UNSUPPORTED,
        "tensor '%.*s' names a tiled layout of bitsandbytes, which is not a known scheme: "
        "load the model and save it again",
        WB_SHOW(format->name));
}

/* The product with the row's scale is rounded before the one with 1/127, as in the library. */
wb_status wb_describe_bitsandbytes_8bit(wb_unpacker *self) {
    wb_quantized *weight = &self->weight;
    WB_TRY(require_rows(self));
    if (weight->codes->form.ndim != 2)
        return wb_refuse_member(self, weight->codes);
    wb_shape_as_matrix(weight, weight->codes->form.shape[0], weight->codes->form.shape[1]);
    wb_quantized products = *weight;
    products.group_rows = 1;
    WB_TRY(require_floats(self, "SCB", weight->rows, &products.scales.tensor));
    WB_TRY(wb_make_values(self, &products, &weight->codes));
    return wb_make_constant(self, 1.0f / 127, &weight->scales.tensor);
}
