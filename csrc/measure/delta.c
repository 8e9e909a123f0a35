/* wb_tensor_delta: one tensor less another, with the values that wb_tensor_diff compares. */
#include <stdlib.h>

#include "measure/tiles.h"

static void subtract(wb_tile a, wb_tile b, float *restrict out) {
    if (a.type == WB_F32 && b.type == WB_F32) {
        const float *before = a.values, *after = b.values;
        for (size_t i = 0; i < a.count; i++)
            out[i] = after[i] - before[i];
        return;
    }
    for (size_t i = 0; i < a.count; i++)
        out[i] = (float)(wb_tile_value(b, i) - wb_tile_value(a, i));
}

static wb_status subtract_walks(wb_tiles *a, wb_tiles *b, float *out, wb_error *err) {
    while (wb_tiles_remain(a)) {
        WB_TRY(wb_tiles_advance(a, err));
        WB_TRY(wb_tiles_advance(b, err));
        subtract(a->tile, b->tile, out);
        out += a->tile.count;
    }
    return WB_OK;
}

static wb_status read_delta(const wb_source *source, uint64_t offset, size_t size, void *out,
                            wb_error *err) {
    wb_tiles *walks = malloc(2 * sizeof *walks);
    if (!walks)
        return wb_fail_memory(err);
    for (size_t side = 0; side < 2; side++)
        wb_tiles_start_range(&walks[side], source->inputs[side], offset / sizeof(float),
                             size / sizeof(float), WB_TILE);
    wb_status status = subtract_walks(&walks[0], &walks[1], out, err);
    free(walks);
    return status;
}

static wb_status set_input(wb_source *source, size_t side, const wb_tensor *tensor, wb_error *err) {
    WB_TRY(wb_tiles_input(tensor, &source->inputs[side], err));
    wb_source_raise_grain(source, wb_tensor_step(source->inputs[side], 1) * sizeof(float));
    return WB_OK;
}

wb_status wb_tensor_delta(const wb_tensor *a, const wb_tensor *b, wb_tensor **out, wb_error *err) {
    static const wb_source_ops ops = {.read = read_delta};
    if (!wb_form_same_shape(&a->form, &b->form)) {
        wb_error_set(err, WB_ERR_ARGUMENT, "its shape is %s on one side and %s on the other",
                     wb_form_shape_text(&a->form).text, wb_form_shape_text(&b->form).text);
        return wb_tensor_blame(a, err);
    }
    wb_source *source = wb_source_new(sizeof *source, &ops, a->size * sizeof(float));
    if (!source)
        return wb_fail_memory(err);
    source->unit = sizeof(float);
    if (set_input(source, 0, a, err) || set_input(source, 1, b, err)) {
        wb_source_release(source);
        return err->status;
    }
    wb_form form = wb_form_as(&a->form, WB_ENCODING(WB_F32));
    return wb_tensor_of_source(a->name, &form, source, out, err);
}
