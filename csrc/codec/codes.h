/* The steps from a checkpoint's bit-packed codes to floats, or to ggml's blocks. Between the steps
 * a code takes one byte, so a scheme's layout concerns only the first. Inputs may sit at any
 * address and are never read past their end; every tier gives the same bits. */
#ifndef WB_CODEC_CODES_H
#define WB_CODEC_CODES_H

#include "base/cpu.h"
#include "codec/encoding.h"

/* A number for each group. The stride is 1, or 0 where all have the same. */
typedef struct wb_per_group {
    const float *values;
    size_t stride;
} wb_per_group;

/* A value is (its level - zero) * scale + bias, rounded after each step. */
typedef struct wb_scaling {
    size_t group_size;
    wb_per_group zeros, scales, biases;
} wb_scaling;

static inline float wb_of_group(wb_per_group numbers, size_t group) {
    return numbers.values[group * numbers.stride];
}

typedef struct wb_code_kernels {
    /* Code k is bits k * bits and up of a little-endian stream, or else a nibble, the high one
     * first. It reads the bytes that hold `count` codes, and writes up to a multiple of eight. */
    void (*spread)(const uint8_t *stream, unsigned bits, bool high_first, size_t count,
                   uint8_t *codes);
    /* Bits `shift` to `shift` + 3 of each 32-bit word. */
    void (*take_nibbles)(const uint8_t *packed, unsigned shift, size_t count, uint8_t *codes);
    /* Of 32-bit words. The strides are in bytes. */
    void (*transpose)(const uint8_t *in, size_t in_stride, size_t rows, size_t columns,
                      uint8_t *out, size_t out_stride);
    /* These two start with a group. A code's level is the code itself, or with `levels` the one of
     * those sixteen that it picks. */
    void (*scale_codes)(const uint8_t *codes, const float *levels, size_t count,
                        const wb_scaling *scaling, float *out);
    void (*scale_levels)(float *levels, size_t count, const wb_scaling *scaling);
    /* (code - zero) * scale, where `groups` names each code's group, one of `group_count`. */
    void (*scale_scattered)(const uint8_t *codes, const uint32_t *groups, size_t count,
                            const wb_scaling *scaling, size_t group_count, float *out);
} wb_code_kernels;

extern const wb_code_kernels wb_codes_scalar, wb_codes_avx2, wb_codes_avx512, wb_codes_neon;

const wb_code_kernels *wb_codes(void);

/* Puts whole blocks of codes, which start with a group, into q4_0, q4_1, q5_0, q5_1, q8_0, mxfp4 or
 * nvfp4. The caller has checked that the type holds the values, and that no block has two scales
 * for which it has one place. */
void wb_codes_to_blocks(const wb_encoding *to, const uint8_t *codes, size_t count,
                        const wb_scaling *scaling, uint8_t *out);

#endif
