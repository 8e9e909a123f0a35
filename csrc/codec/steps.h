/* Runs a kernel that converts a fixed number of bytes over an input of any length. */
#ifndef WB_CODEC_STEPS_H
#define WB_CODEC_STEPS_H

#include "base/bytes.h"

typedef struct wb_step {
    void (*convert)(const uint8_t *in, float scale, void *out);
    size_t in_size, out_size; /* in bytes; at most 128 and 320 */
} wb_step;

/* What is left after the whole steps passes through padded copies, so no kernel needs a tail. */
static inline __attribute__((always_inline)) void wb_in_steps(wb_step step, const void *from,
                                                              size_t size, float scale, void *to) {
    const uint8_t *in = from;
    uint8_t *out = to;
    for (; size >= step.in_size; size -= step.in_size, in += step.in_size, out += step.out_size)
        step.convert(in, scale, out);
    if (size) {
        uint8_t last_in[128] = {0};
        float last_out[80];
        memcpy(last_in, in, size);
        step.convert(last_in, scale, last_out);
        memcpy(out, last_out, size * step.out_size / step.in_size);
    }
}

/* The same for each of `groups` runs of `size` bytes, each with its own f32 in `scales`. */
static inline __attribute__((always_inline)) void
wb_groups_in_steps(wb_step step, const uint8_t *in, const uint8_t *scales, size_t size,
                   size_t groups, float *out) {
    for (; groups--; in += size, scales += 4, out += size * (step.out_size / 4 / step.in_size))
        wb_in_steps(step, in, size, wb_load_f32(scales), out);
}

#endif
