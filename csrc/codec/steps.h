/* Runs a kernel that converts a fixed number of bytes over an input of any length. */
#ifndef WB_CODEC_STEPS_H
#define WB_CODEC_STEPS_H

#include "base/bytes.h"

/* Begins a step. The dense types have no use for the scale. */
#define WB_STEP(name) void name(const uint8_t *in, float scale __attribute__((unused)), void *out)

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

/* These define a tier's kernels from its steps. `KERNEL` is how that tier's functions begin. */
#define WB_STEPPED_DECODER(name, element_size, elements)                                     \
    KERNEL decode_##name(const uint8_t *restrict in, size_t count, float *restrict out) {    \
        size_t size = (element_size), each = (elements);                                     \
        wb_in_steps((wb_step){from_##name, size * each, 4 * each}, in, size *count, 1, out); \
    }

#define WB_STEPPED_NARROWER(name, elements)                                                  \
    KERNEL narrow_to_##name(const float *restrict in, size_t count, uint8_t *restrict out) { \
        size_t each = (elements);                                                            \
        wb_in_steps((wb_step){to_##name, 4 * each, 2 * each}, in, 4 * count, 1, out);        \
    }

/* For HK's dq types, whose steps convert sixteen codes. The default group size has a loop of its
 * own, which unrolls. */
#define WB_STEPPED_GROUPS(name, bits)                                                       \
    KERNEL decode_##name(const uint8_t *restrict codes, const uint8_t *restrict scales,     \
                         size_t group_size, size_t groups, float *restrict out) {           \
        const wb_step step = {from_##name, 16 * (bits) / 8, 16 * sizeof *out};              \
        size_t size = group_size * (bits) / 8;                                              \
        for (; group_size == 32 && groups; groups--, codes += size, scales += 4, out += 32) \
            wb_in_steps(step, codes, 2 * step.in_size, wb_load_f32(scales), out);           \
        for (; groups--; codes += size, scales += 4, out += group_size)                     \
            wb_in_steps(step, codes, size, wb_load_f32(scales), out);                       \
    }

#endif
