/* Schemes whose codes are narrow integers, packed into 32-bit words. */
#include "arch/unpack/schemes.h"
#include "base/bytes.h"
#include "base/text.h"

enum { GROUPS_AT_ONCE = 1024 };

/* The width of the codes if `count` of them take that many words; or 0. Fewer than 32 codes may fit
 * several widths, and then only the config's will do. */
static unsigned bits_of(const wb_unpacker *self, uint64_t count, uint64_t words) {
    unsigned found = 0, fitting = 0;
    for (unsigned bits = 1; bits <= 8; bits++) {
        if (wb_div_up(count * bits, 32) != words)
            continue;
        if (bits == self->settings->bits)
            return bits;
        found = bits;
        fitting++;
    }
    return fitting == 1 ? found : 0;
}

/* Checks each column's group, and keeps the list only if it moves any. */
static wb_status take_group_order(wb_unpacker *self, const wb_tensor *order) {
    wb_quantized *weight = &self->weight;
    int32_t groups[GROUPS_AT_ONCE];
    bool moves = false;
    if (!wb_has_type(order, WB_INT32) || order->size != weight->columns)
        return wb_refuse_member(self, order);
    for (uint64_t column = 0; column < order->size; column++) {
        size_t at = column % GROUPS_AT_ONCE, count = wb_min(GROUPS_AT_ONCE, order->size - column);
        if (at == 0)
            WB_TRY(wb_tensor_read_bytes(order, WB_STREAM_DATA, column * sizeof *groups,
                                        count * sizeof *groups, groups, NULL, self->err));
        if (groups[at] < 0 || (uint64_t)groups[at] >= wb_groups_across(weight))
            return wb_fail(self->err, WB_ERR_FORMAT,
                           "tensor '%.*s' names group %d, which has no scale", WB_SHOW(order->name),
                           (int)groups[at]);
        moves |= (uint64_t)groups[at] != column / weight->group_columns;
    }
    weight->group_of_column = moves ? order : NULL;
    return WB_OK;
}

/* The zeros are codes themselves, of the same width, with neither zeros nor scales. */
static wb_status take_packed_zeros(wb_unpacker *self, const wb_tensor *codes, wb_code_order order) {
    wb_quantized *weight = &self->weight;
    wb_quantized zeros = {.codes = codes, .order = order, .bits = weight->bits};
    weight->zeros.transposed = order != WB_CODES_INTERLEAVED;
    if (weight->zeros.transposed)
        wb_shape_as_matrix(&zeros, wb_groups_across(weight), weight->rows);
    else
        wb_shape_as_matrix(&zeros, weight->rows, wb_groups_across(weight));
    return wb_make_values(self, &zeros, &weight->zeros.tensor);
}

/* ---- compressed-tensors --------------------------------------------------------------------- */

static wb_status read_stored_shape(wb_unpacker *self) {
    const wb_form *codes = &self->weight.codes->form;
    const wb_tensor *stored;
    uint8_t bytes[WB_MAX_RANK * 8];
    WB_TRY(wb_require_member(self, "_shape", &stored));
    size_t width = stored->form.encoding->block_bytes;
    if (!(wb_has_type(stored, WB_INT64) || wb_has_type(stored, WB_INT32)) || codes->ndim < 2 ||
        stored->size != (uint64_t)codes->ndim)
        return wb_refuse_member(self, stored);
    WB_TRY(wb_tensor_read_bytes(stored, WB_STREAM_DATA, 0, stored->size * width, bytes, NULL,
                                self->err));
    for (int axis = 0; axis < codes->ndim; axis++) {
        const uint8_t *at = bytes + (size_t)axis * width;
        uint64_t length = width == 8 ? wb_load_u64(at) : wb_load_u32(at);
        bool is_packed = axis == codes->ndim - 1; /* with at most 32 codes in a word */
        bool fits = is_packed ? length / 32 <= codes->shape[axis] : length == codes->shape[axis];
        if (!fits)
            return wb_refuse_member(self, stored);
        wb_shape_like_codes(self, length);
    }
    self->weight.bits = bits_of(self, self->weight.columns, wb_form_row_length(codes));
    return self->weight.bits ? WB_OK : wb_refuse_member(self, stored);
}

/* Older versions store the zeros a byte each, and signed, as the codes are before packing. */
static wb_status take_zero_points(wb_unpacker *self) {
    wb_quantized *weight = &self->weight;
    const wb_tensor *zeros = wb_member(self, "_zero_point");
    if (self->settings->all_have_zeros)
        WB_TRY(wb_require_member(self, "_zero_point", &zeros));
    if (!zeros || wb_has_type(zeros, WB_INT8)) {
        weight->zero = (float)(1 << (weight->bits - 1));
        weight->zeros.tensor = zeros;
        bool fits = !zeros || wb_form_same_shape(&zeros->form, &weight->scales.tensor->form);
        return fits ? WB_OK : wb_refuse_member(self, zeros);
    }
    if (weight->matrices > 1 || weight->group_rows > 1)
        return wb_refuse_member(self, zeros);
    WB_TRY(wb_require_matrix(self, zeros, WB_KIND_INTEGER,
                             wb_div_up(weight->rows * weight->bits, 32), wb_groups_across(weight)));
    return take_packed_zeros(self, zeros, WB_CODES_DOWN_COLUMNS);
}

wb_status wb_describe_compressed_tensors(wb_unpacker *self) {
    const wb_tensor *order = wb_member(self, "_g_idx");
    self->weight.order = WB_CODES_ALONG_ROWS;
    WB_TRY(read_stored_shape(self));
    WB_TRY(wb_fit_groups(self));
    WB_TRY(take_zero_points(self));
    return order ? take_group_order(self, order) : WB_OK;
}

/* ---- GPTQ and AWQ --------------------------------------------------------------------------- */

static wb_status require_method(const wb_unpacker *self, bool known) {
    if (known)
        return WB_OK;
    return wb_fail(self->err, WB_ERR_FORMAT,
                   "tensor '%.*s' is packed as %s, and no config gives the settings for that: open "
                   "the folder that holds its config.json",
                   WB_SHOW(self->weight.codes->name), self->bundle->scheme->name);
}

/* Layers may differ from the config in their width and groups, so the shapes decide. */
static wb_status fit_input_groups(wb_unpacker *self, const wb_tensor *zeros,
                                  const wb_tensor *order) {
    wb_quantized *weight = &self->weight;
    const wb_tensor *scales = weight->scales.tensor;
    uint64_t count = scales->form.shape[0], stated = self->settings->group_size;
    uint64_t lengths[] = {stated, wb_evident_group_length(weight->columns, count),
                          order ? wb_div_up(weight->columns, count) : 0};
    /* Where the zeros agree with the config, it is the scales that are wrong. */
    bool as_stated = stated && zeros->form.shape[0] == wb_div_up(weight->columns, stated);
    for (size_t i = 0; i < (as_stated ? 1 : WB_COUNT(lengths)); i++)
        if (lengths[i] &&
            wb_try_groups(weight, (wb_group_shape){1, lengths[i]}, weight->rows, count))
            return WB_OK;
    return wb_refuse_member(self, scales);
}

/* The scales are [groups, out], and so are the zeros before they are packed along their rows. */
wb_status wb_describe_gptq_or_awq(wb_unpacker *self) {
    wb_quantized *weight = &self->weight;
    const wb_tensor *codes = weight->codes, *scales = weight->scales.tensor, *zeros;
    const wb_tensor *order = wb_member(self, "g_idx");
    bool is_awq = self->settings->method == WB_METHOD_AWQ;
    WB_TRY(require_method(self, is_awq || self->settings->method == WB_METHOD_GPTQ));
    WB_TRY(wb_require_member(self, "qzeros", &zeros));
    WB_TRY(wb_require_matrix(self, codes, WB_KIND_INTEGER, codes->form.shape[0],
                             codes->form.shape[1]));
    uint64_t rows = codes->form.shape[1] * (is_awq ? 8 : 1), groups = scales->form.shape[0];
    WB_TRY(wb_require_matrix(self, scales, WB_KIND_FLOAT, wb_max(groups, 1), rows));
    weight->bits = is_awq ? 4 : bits_of(self, rows, wb_form_row_length(&zeros->form));
    if (!weight->bits)
        return wb_refuse_member(self, zeros);
    order = order && order->size && !is_awq ? order : NULL;
    uint64_t columns = is_awq ? codes->form.shape[0] : codes->form.shape[0] * 32 / weight->bits;
    if (order && wb_div_up(order->size * weight->bits, 32) == codes->form.shape[0])
        columns = order->size;
    wb_shape_as_matrix(weight, rows, columns);
    WB_TRY(fit_input_groups(self, zeros, order));
    WB_TRY(wb_require_matrix(self, zeros, WB_KIND_INTEGER, groups,
                             wb_div_up(rows * weight->bits, 32)));
    if (!order && groups > 1 && wb_field_flag(self->settings->fields, "desc_act", false))
        WB_TRY(wb_require_member(self, "g_idx", &order));
    weight->order = is_awq ? WB_CODES_INTERLEAVED : WB_CODES_DOWN_COLUMNS;
    weight->scales.transposed = true;
    weight->zero = self->settings->zeros_are_one_low;
    WB_TRY(take_packed_zeros(self, zeros, is_awq ? WB_CODES_INTERLEAVED : WB_CODES_ALONG_ROWS));
    return order ? take_group_order(self, order) : WB_OK;
}

/* ---- MLX ------------------------------------------------------------------------------------ */

/* A module may have settings of its own, which then replace all of the model's. */
static wb_fields mlx_settings(const wb_unpacker *self) {
    wb_fields all = self->settings->fields;
    const wb_json *own = wb_json_find(all.json, wb_module_name(self));
    return wb_json_is(own, WB_JSON_OBJECT) ? wb_fields_item(all, "", own) : all;
}

static wb_status take_mlx_floats(wb_unpacker *self, wb_str mode) {
    wb_quantized *weight = &self->weight;
    bool is_fp8 = wb_str_is(mode, "mxfp8"), is_nvfp4 = wb_str_is(mode, "nvfp4");
    if (!is_fp8 && !is_nvfp4 && !wb_str_is(mode, "mxfp4"))
        return wb_fail(self->err, WB_ERR_UNSUPPORTED,
                       "tensor '%.*s' is in MLX's mode '%.*s', which is not a known scheme",
                       WB_SHOW(self->bundle->name), WB_SHOW(mode));
    if (!wb_has_type(weight->scales.tensor, WB_UINT8) || weight->bits != (is_fp8 ? 8 : 4))
        return wb_refuse_member(self, weight->scales.tensor);
    weight->is_e2m1 = !is_fp8;
    if (is_fp8) {
        weight->order = WB_CODES_AS_VALUES;
        WB_TRY(wb_make_retyped(self, weight->codes, WB_FP8_E4M3, &weight->codes));
    }
    return wb_make_retyped(self, weight->scales.tensor, is_nvfp4 ? WB_FP8_E4M3 : WB_FP8_E8M0,
                           &weight->scales.tensor);
}

wb_status wb_describe_mlx(wb_unpacker *self) {
    wb_quantized *weight = &self->weight;
    WB_TRY(require_method(self, self->settings->method == WB_METHOD_MLX));
    wb_fields settings = mlx_settings(self);
    wb_str mode = wb_field_text(settings, "mode", "affine");
    uint32_t group_size = wb_field_count(settings, "group_size", 64);
    weight->bits = wb_field_count(settings, "bits", 4);
    if (weight->bits > 8)
        wb_field_wrong(settings, "bits", "8 at most");
    WB_TRY(wb_reading_check(self->reading));
    uint64_t row_bits = wb_form_row_length(&weight->codes->form) * 32;
    if (row_bits % weight->bits)
        return wb_refuse_member(self, weight->codes);
    weight->order = WB_CODES_ALONG_ROWS;
    wb_shape_like_codes(self, row_bits / weight->bits);
    WB_TRY(wb_fit_row_groups(self, weight->scales.tensor, group_size));
    if (!wb_str_is(mode, "affine"))
        return take_mlx_floats(self, mode);
    WB_TRY(wb_require_member(self, "biases", &weight->biases.tensor));
    for (size_t i = 0; i < 2; i++) {
        const wb_tensor *numbers = i ? weight->biases.tensor : weight->scales.tensor;
        if (numbers->form.encoding->kind != WB_KIND_FLOAT)
            return wb_refuse_member(self, numbers);
    }
    return wb_fit_row_groups(self, weight->biases.tensor, group_size);
}
