/* A function of each value of a tensor. */
#include <math.h>

#include "compute/making.h"
#include "compute/views.h"

enum { TILE = 64 * 1024 }; /* floats: they are mapped while they are in L2 */

typedef struct function {
    wb_map kind;
    float constant;
} function;

typedef struct mapped {
    wb_source source;
    function function;
} mapped;

static wb_status take_logs(float *values, size_t count, wb_error *err) {
    for (size_t i = 0; i < count; i++) {
        if (values[i] > 0)
            return wb_fail(err, WB_ERR_DATA,
                           "it should hold negated exponentials, but %g is positive", values[i]);
        values[i] = (float)log(-(double)values[i]);
    }
    return WB_OK;
}

/* exp and log work in f64, so that the results do not depend on the C library's last bit. */
static wb_status apply(function f, float *values, size_t count, wb_error *err) {
    switch (f.kind) {
    case WB_MAP_ADD:
        for (size_t i = 0; i < count; i++)
            values[i] += f.constant;
        break;
    case WB_MAP_MULTIPLY:
        for (size_t i = 0; i < count; i++)
            values[i] *= f.constant;
        break;
    case WB_MAP_NEGATED_EXP:
        for (size_t i = 0; i < count; i++)
            values[i] = -(float)exp((double)values[i]);
        break;
    case WB_MAP_LOG_OF_NEGATED:
        return take_logs(values, count, err);
    }
    return WB_OK;
}

static wb_status read_mapped(const wb_source *source, uint64_t offset, size_t size, void *out,
                             wb_error *err) {
    uint64_t first = offset / sizeof(float), count = size / sizeof(float);
    size_t step = wb_tensor_step(source->inputs[0], TILE);
    for (uint64_t done = 0; done < count; done += step) {
        size_t length = wb_min(step, count - done);
        float *values = (float *)out + done;
        WB_TRY(wb_tensor_values(source->inputs[0], first + done, length, values, err));
        WB_TRY(apply(((const mapped *)source)->function, values, length, err));
    }
    return WB_OK;
}

static wb_status make_mapped(const wb_tensor *tensor, const void *how, wb_tensor **out,
                             wb_error *err) {
    static const wb_source_ops ops = {.read = read_mapped};
    wb_form form = wb_form_as(&tensor->form, WB_ENCODING(WB_F32));
    WB_TRY(wb_tensor_require_values(tensor, err));
    mapped *self = wb_source_new(sizeof *self, &ops, tensor->size * sizeof(float));
    if (!self)
        return wb_fail_memory(err);
    self->function = *(const function *)how;
    self->source.unit = sizeof(float);
    self->source.inputs[0] = wb_tensor_retain(tensor);
    wb_source_raise_grain(&self->source, wb_tensor_step(tensor, 1) * sizeof(float));
    return wb_tensor_of_source(tensor->name, &form, &self->source, out, err);
}

wb_status wb_tensor_map(const wb_tensor *tensor, wb_map how, float constant, wb_tensor **out,
                        wb_error *err) {
    WB_TRY(wb_view_apply(tensor, make_mapped, &(function){how, constant}, out, err));
    /* A function of a product is not the product of the functions. */
    wb_tensor_release((*out)->unscaled);
    wb_tensor_release((*out)->factors);
    (*out)->unscaled = (*out)->factors = NULL;
    return WB_OK;
}
