/* Statistics of made-up inputs, for the tests of the guided encoders. */
#ifndef WB_TESTS_INPUTS_H
#define WB_TESTS_INPUTS_H

#include <math.h>

#include "check.h"
#include "codec/encoding.h"

/* Inputs that differ in size by up to `spread` octaves, and have three causes in common. */
static inline void fill_moments(uint64_t *seed, size_t columns, int spread, float *out) {
    float(*causes)[4] = malloc(columns * sizeof *causes);
    for (size_t i = 0; i < columns; i++) {
        float size = ldexpf(1, (int)(random_next(seed) % (unsigned)(spread + 1)));
        for (size_t k = 0; k < 4; k++)
            causes[i][k] = size * (k < 3 ? random_unit(seed) : 0.25f);
    }
    for (size_t i = 0; i < columns; i++) {
        for (size_t j = 0; j < columns; j++) {
            const float *a = causes[i], *b = causes[j];
            out[i * columns + j] = a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
        }
        out[i * columns + i] += causes[i][3] * causes[i][3];
    }
    free(causes);
}

/* A tensor over the caller's floats. */
static inline wb_tensor *wrap_floats(const float *values, int ndim, const uint64_t *shape) {
    wb_memory memory = {.data = values, .size = sizeof(float)};
    for (int axis = 0; axis < ndim; axis++)
        memory.size *= shape[axis];
    wb_tensor *tensor;
    wb_error err;
    CHECK_OK(wb_tensor_wrap(memory, WB_ENCODING(WB_F32), ndim, shape, &tensor, &err));
    return tensor;
}

#endif
