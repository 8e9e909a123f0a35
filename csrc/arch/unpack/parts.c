/* What the schemes' descriptions share: finding and checking members, and making parts of them. */
#include <stdlib.h>

#include "arch/unpack/schemes.h"
#include "base/bytes.h"
#include "base/text.h"

enum { LARGEST_JSON = 1 << 16 };

const wb_tensor *wb_member(const wb_unpacker *self, const char *end) {
    const wb_bundle *bundle = self->bundle;
    for (size_t i = 1; i < bundle->count; i++) {
        wb_str name = bundle->members[i]->name;
        if (name.size == bundle->stem.size + strlen(end) && wb_str_ends_with(name, end))
            return bundle->members[i];
    }
    return NULL;
}

wb_status wb_refuse_missing(const wb_tensor *codes, wb_str stem, const char *end, wb_error *err) {
    return wb_fail(err, WB_ERR_FORMAT,
                   "tensor '%.*s%s' is missing, and the codes in '%.*s' mean nothing without it",
                   WB_SHOW(stem), end, WB_SHOW(codes->name));
}

wb_status wb_require_member(const wb_unpacker *self, const char *end, const wb_tensor **out) {
    *out = wb_member(self, end);
    if (*out)
        return WB_OK;
    wb_refuse_missing(self->bundle->members[0], self->bundle->stem, end, self->err);
    return WB_ERR_FORMAT;
}

wb_status wb_require_factors(const wb_unpacker *self, const wb_tensor *member) {
    bool fits = member->size == 1 || member->size == self->weight.matrices;
    bool is_float = member->form.encoding->kind == WB_KIND_FLOAT;
    return fits && is_float ? WB_OK : wb_refuse_member(self, member);
}

wb_status wb_refuse_member(const wb_unpacker *self, const wb_tensor *member) {
    const wb_tensor *codes = self->bundle->members[0];
    if (member == codes)
        return wb_fail(self->err, WB_ERR_FORMAT, "tensor '%.*s' is %s %s, which no %s weight is",
                       WB_SHOW(codes->name), codes->form.encoding->name,
                       wb_form_shape_text(&codes->form).text, self->bundle->scheme->name);
    return wb_fail(self->err, WB_ERR_FORMAT,
                   "tensor '%.*s' is %s %s, which does not fit the codes in '%.*s', %s %s%s",
                   WB_SHOW(member->name), member->form.encoding->name,
                   wb_form_shape_text(&member->form).text, WB_SHOW(codes->name),
                   codes->form.encoding->name, wb_form_shape_text(&codes->form).text,
                   self->settings->method ? ", as the config describes them" : "");
}

wb_status wb_require_matrix(const wb_unpacker *self, const wb_tensor *member, wb_kind kind,
                            uint64_t rows, uint64_t columns) {
    const wb_form *form = &member->form;
    bool has_type =
        kind == WB_KIND_INTEGER ? wb_has_type(member, WB_INT32) : form->encoding->kind == kind;
    if (has_type && form->ndim == 2 && form->shape[0] == rows && form->shape[1] == columns)
        return WB_OK;
    return wb_refuse_member(self, member);
}

wb_status wb_read_json_member(wb_unpacker *self, const wb_tensor *member, wb_fields *out) {
    wb_arena *arena = &self->reading->arena;
    if (!wb_has_type(member, WB_UINT8) || member->size > LARGEST_JSON)
        return wb_refuse_member(self, member);
    char *text = wb_arena_alloc(arena, member->size + 1, 1);
    if (!text)
        return wb_fail_memory(self->err);
    WB_TRY(wb_tensor_read_bytes(member, WB_STREAM_DATA, 0, member->size, text, NULL, self->err));
    const char *where = wb_arena_printf(arena, "tensor '%.*s'", WB_SHOW(member->name));
    *out = wb_fields_parse(self->reading, (wb_str){text, member->size}, where);
    return wb_reading_check(self->reading);
}

wb_str wb_module_name(const wb_unpacker *self) {
    wb_str name = self->bundle->name;
    while (name.size && name.data[name.size - 1] != '.')
        name.size--;
    return (wb_str){name.data, name.size ? name.size - 1 : 0};
}

/* ---- Geometry ------------------------------------------------------------------------------- */

void wb_shape_like_codes(wb_unpacker *self, uint64_t columns) {
    wb_quantized *weight = &self->weight;
    weight->form = wb_form_as(&weight->codes->form, WB_ENCODING(WB_F32));
    int ndim = weight->form.ndim;
    if (ndim)
        weight->form.shape[ndim - 1] = columns;
    weight->columns = columns;
    weight->rows = ndim > 1 ? weight->form.shape[ndim - 2] : 1;
    weight->matrices = 1;
    for (int axis = 0; axis < ndim - 2; axis++)
        weight->matrices *= weight->form.shape[axis];
}

void wb_shape_as_matrix(wb_quantized *weight, uint64_t rows, uint64_t columns) {
    weight->form = (wb_form){.encoding = WB_ENCODING(WB_F32), .ndim = 2, .shape = {rows, columns}};
    weight->matrices = 1;
    weight->rows = weight->group_rows = rows;
    weight->columns = weight->group_columns = columns;
}

bool wb_try_groups(wb_quantized *weight, wb_group_shape groups, uint64_t down, uint64_t across) {
    weight->group_rows = groups.rows ? wb_min(groups.rows, weight->rows) : weight->rows;
    weight->group_columns =
        groups.columns ? wb_min(groups.columns, weight->columns) : weight->columns;
    return wb_groups_down(weight) == down && wb_groups_across(weight) == across;
}

/* Three scales for 300 rows may stand for 100 rows each, or for 128, 128 and 44. */
uint64_t wb_evident_group_length(uint64_t axis, uint64_t count) {
    if (count == 1)
        return axis;
    return count && axis % count == 0 && wb_is_power_of_two(axis / count) ? axis / count : 0;
}

/* The scales' rows and columns for each matrix. ModelOpt puts an axis of 1 after each. */
static bool find_grid(const wb_form *weight, const wb_form *scales, wb_group_shape *out) {
    int ndim = weight->ndim;
    if (ndim == 2 && scales->ndim == 4 && scales->shape[1] == 1 && scales->shape[3] == 1) {
        *out = (wb_group_shape){scales->shape[0], scales->shape[2]};
        return true;
    }
    if (ndim < 2 || (scales->ndim != ndim && scales->ndim != ndim - 1) ||
        memcmp(weight->shape, scales->shape, (size_t)(ndim - 2) * sizeof *weight->shape) != 0)
        return false;
    *out = (wb_group_shape){scales->shape[ndim - 2],
                            scales->ndim == ndim ? scales->shape[ndim - 1] : 1};
    return scales->ndim == ndim || out->rows == weight->shape[ndim - 2];
}

static bool fit_grid(wb_unpacker *self, wb_group_shape grid) {
    wb_quantized *weight = &self->weight;
    const wb_buffer *allowed = &self->settings->groups;
    for (size_t i = 0; i < allowed->size / sizeof(wb_group_shape); i++)
        if (wb_try_groups(weight, ((const wb_group_shape *)allowed->data)[i], grid.rows,
                          grid.columns))
            return true;
    /* Microscaling has its own groups, whatever the config says of the other layers. */
    if (wb_has_type(weight->scales.tensor, WB_FP8_E8M0) &&
        wb_try_groups(weight, (wb_group_shape){1, 32}, grid.rows, grid.columns))
        return true;
    if (self->settings->method == WB_METHOD_MODELOPT &&
        wb_try_groups(weight, (wb_group_shape){128, 128}, grid.rows, grid.columns))
        return true;
    wb_group_shape evident = {wb_evident_group_length(weight->rows, grid.rows),
                              wb_evident_group_length(weight->columns, grid.columns)};
    return !allowed->size && evident.rows && evident.columns &&
           wb_try_groups(weight, evident, grid.rows, grid.columns);
}

/* One scale for the whole tensor, or one for each entry of its first axis, such as an expert. */
static bool fit_first_axis(wb_quantized *weight, const wb_tensor *scales) {
    const wb_form *form = &weight->form;
    bool is_scalar = scales->size == 1 && (scales->form.ndim < 2 || form->ndim != 2);
    bool is_list = form->ndim > 2 && scales->form.ndim && scales->size == form->shape[0] &&
                   scales->form.shape[0] == form->shape[0];
    if (!is_scalar && !is_list)
        return false;
    weight->rows = weight->matrices / scales->size * weight->rows;
    weight->matrices = scales->size;
    return wb_try_groups(weight, (wb_group_shape){0, 0}, 1, 1);
}

wb_status wb_fit_groups(wb_unpacker *self) {
    wb_quantized *weight = &self->weight;
    const wb_tensor *scales = weight->scales.tensor;
    wb_group_shape grid;
    bool fits = scales->form.encoding->kind == WB_KIND_FLOAT &&
                (fit_first_axis(weight, scales) ||
                 (find_grid(&weight->form, &scales->form, &grid) && fit_grid(self, grid)));
    return fits ? WB_OK : wb_refuse_member(self, self->bundle->members[1]);
}

wb_status wb_fit_row_groups(wb_unpacker *self, const wb_tensor *numbers, uint64_t columns) {
    wb_quantized *weight = &self->weight;
    wb_form wanted = weight->form;
    weight->group_rows = 1;
    weight->group_columns = columns;
    if (wanted.ndim)
        wanted.shape[wanted.ndim - 1] = wb_groups_across(weight);
    return wb_form_same_shape(&numbers->form, &wanted) ? WB_OK : wb_refuse_member(self, numbers);
}

/* ---- Made parts ----------------------------------------------------------------------------- */

static wb_status keep(wb_unpacker *self, wb_status status, const wb_tensor **out) {
    if (!status)
        *out = self->made[self->made_count++];
    return status;
}

wb_status wb_make_retyped(wb_unpacker *self, const wb_tensor *bytes, wb_encoding_id as,
                          const wb_tensor **out) {
    wb_form form = bytes->form;
    wb_tensor **retyped = &self->made[self->made_count];
    if (form.ndim)
        form.shape[form.ndim - 1] *= form.encoding->block_bytes;
    form.encoding = WB_ENCODING(as);
    WB_TRY(wb_tensor_of_source(bytes->name, &form, wb_source_retain(bytes->streams[WB_STREAM_DATA]),
                               retyped, self->err));
    (*retyped)->has_crc = bytes->has_crc;
    (*retyped)->always_check = bytes->always_check;
    (*retyped)->crc = bytes->crc;
    return keep(self, WB_OK, out);
}

wb_status wb_make_constant(wb_unpacker *self, float value, const wb_tensor **out) {
    float *copy = malloc(sizeof *copy);
    if (!copy)
        return wb_fail_memory(self->err);
    *copy = value;
    wb_memory memory = {copy, sizeof *copy, free, copy};
    wb_tensor **made = &self->made[self->made_count];
    return keep(self, wb_tensor_wrap(memory, WB_ENCODING(WB_F32), 0, NULL, made, self->err), out);
}

wb_status wb_make_values(wb_unpacker *self, const wb_quantized *part, const wb_tensor **out) {
    wb_tensor **made = &self->made[self->made_count];
    return keep(self, wb_dequantize(part->codes->name, part, WB_ENCODING(WB_F32), made, self->err),
                out);
}
