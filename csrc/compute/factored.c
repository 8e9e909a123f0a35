#include "compute/factored.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "model/turn.h"
#include "os/parallel.h"

enum { TILE = 64 * 1024 };

/* Each value of the input, `run` times over. */
typedef struct repeated {
    wb_source source;
    uint64_t run;
    bool inverted;
} repeated;

static wb_status read_repeated(const wb_source *source, uint64_t offset, size_t size, void *out,
                               wb_error *err) {
    const repeated *self = (const repeated *)source;
    uint64_t first = offset / sizeof(float), count = size / sizeof(float);
    for (uint64_t done = 0; done < count;) {
        uint64_t end = wb_min(count, done + self->run - (first + done) % self->run);
        float value;
        WB_TRY(wb_tensor_values(source->inputs[0], (first + done) / self->run, 1, &value, err));
        const float factor = self->inverted ? 1 / value : value;
        for (; done < end; done++)
            ((float *)out)[done] = factor;
    }
    return WB_OK;
}

static wb_status attach(wb_tensor *values, const wb_tensor *factors, bool inverted, wb_error *err) {
    static const wb_source_ops ops = {.read = read_repeated};
    repeated *self = wb_source_new(sizeof *self, &ops, values->size * sizeof(float));
    if (!self)
        return wb_fail_memory(err);
    self->run = values->size / factors->size;
    self->inverted = inverted;
    self->source.unit = sizeof(float);
    self->source.inputs[0] = wb_tensor_retain(factors);
    return wb_tensor_of_source(values->name, &values->form, &self->source, &values->factors, err);
}

wb_status wb_attach_factors(wb_tensor *values, const wb_quantized *weight, wb_error *err) {
    if (weight->is_from_gguf) {
        values->unscaled = wb_tensor_retain(weight->codes);
        return attach(values, weight->scales.tensor, false, err);
    }
    if (!weight->factors)
        return WB_OK;
    wb_quantized blocks = *weight;
    const wb_encoding *type;
    blocks.factors = NULL;
    WB_TRY(wb_exact_block_type(&blocks, &type, err));
    if (type->id != WB_NVFP4)
        return WB_OK;
    WB_TRY(wb_dequantize(values->name, &blocks, type, &values->unscaled, err));
    return attach(values, weight->factors, weight->factors_divide, err);
}

static uint64_t matrix_size(const wb_form *form) {
    return form->shape[form->ndim - 2] * form->shape[form->ndim - 1];
}

typedef struct comparison {
    const wb_tensor *factors;
    uint64_t tiles_in_matrix;
    atomic_bool differ;
} comparison;

/* A tile starts with the last value of the one before it. */
static wb_status compare_tile(void *context, uint64_t index, void *scratch, wb_error *err) {
    comparison *self = context;
    uint64_t size = matrix_size(&self->factors->form), start = index % self->tiles_in_matrix * TILE;
    size_t count = wb_min(size - start, TILE + 1);
    WB_TRY(wb_tensor_values(self->factors, index / self->tiles_in_matrix * size + start, count,
                            scratch, err));
    if (memcmp(scratch, (char *)scratch + sizeof(float), (count - 1) * sizeof(float)) != 0)
        atomic_store(&self->differ, true);
    return WB_OK;
}

wb_status wb_has_one_factor_each(const wb_tensor *tensor, const wb_run *run, bool *out,
                                 wb_error *err) {
    *out = false;
    if (!tensor->factors || !tensor->size || tensor->form.ndim < 2 || tensor->form.ndim > 3)
        return WB_OK;
    uint64_t size = matrix_size(&tensor->form);
    comparison self = {.factors = tensor->factors, .tiles_in_matrix = wb_div_up(size, TILE)};
    wb_job job = {compare_tile, &self, tensor->size / size * self.tiles_in_matrix,
                  (TILE + 1) * sizeof(float), tensor->size * sizeof(float)};
    wb_run quiet = {.threads = run->threads};
    wb_turn turn = {0};
    wb_status status = wb_tensor_prepare(self.factors, &(wb_pass){&quiet, false, &turn}, err);
    if (!status)
        status = wb_parallel_for(&job, &quiet, err);
    wb_turn_end(&turn);
    *out = !atomic_load(&self.differ);
    return status;
}

wb_status wb_list_factors(const wb_tensor *tensor, wb_tensor **out, wb_error *err) {
    const wb_encoding *f32 = WB_ENCODING(WB_F32);
    uint64_t size = matrix_size(&tensor->form), count = tensor->size / size;
    float *list = malloc(count * sizeof *list);
    wb_status status = list ? WB_OK : wb_fail_memory(err);
    for (uint64_t i = 0; i < count && !status; i++)
        status = wb_tensor_read(tensor->factors, i * size, 1, f32, &list[i], NULL, err);
    if (!status)
        return wb_tensor_wrap((wb_memory){list, count * sizeof *list, free, list}, f32, 1, &count,
                              out, err);
    free(list);
    return status;
}
