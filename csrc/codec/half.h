/* One f16 or bf16 to and from f32. Narrowing rounds to nearest, ties to even. NaNs keep their
 * sign and leading payload bits and become quiet, as they do with F16C. */
#ifndef WB_CODEC_HALF_H
#define WB_CODEC_HALF_H

#include "base/bytes.h"

#define WB_F16_MAX 65504.0f

static inline uint32_t wb_f32_bits(float value) {
    return wb_load_u32(&value);
}

static inline float wb_f32_from_bits(uint32_t bits) {
    return wb_load_f32(&bits);
}

static inline float wb_f16_to_f32(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7FFFu;
    uint32_t bits = (magnitude << 13) + ((127 - 15) << 23);
    if (magnitude < 0x0400)
        bits = wb_f32_bits((float)magnitude * 0x1p-24f);
    else if (magnitude >= 0x7C00)
        bits |= magnitude == 0x7C00 ? 0x7F800000 : 0x7FC00000;
    return wb_f32_from_bits(sign | bits);
}

static inline uint16_t wb_f32_to_f16(float value) {
    uint32_t bits = wb_f32_bits(value);
    uint32_t sign = bits >> 16 & 0x8000, magnitude = bits & 0x7FFFFFFF;
    if (magnitude > 0x7F800000)
        return (uint16_t)(sign | 0x7E00 | (magnitude >> 13 & 0x3FF));
    if (magnitude >= wb_f32_bits(65520.0f))
        return (uint16_t)(sign | 0x7C00);
    /* Floats just above one half are 2^-24 apart, as subnormal halves are: the sum rounds. */
    if (magnitude < wb_f32_bits(0x1p-14f))
        return (uint16_t)(sign | (wb_f32_bits(wb_f32_from_bits(magnitude) + 0.5f) & 0x7FF));
    uint32_t rounded = magnitude + 0x0FFF + (magnitude >> 13 & 1);
    return (uint16_t)(sign | (rounded - ((127 - 15) << 23)) >> 13);
}

/* Only moves bits, so a signalling NaN stays one. */
static inline float wb_bf16_to_f32(uint16_t half) {
    return wb_f32_from_bits((uint32_t)half << 16);
}

static inline uint16_t wb_f32_to_bf16(float value) {
    uint32_t bits = wb_f32_bits(value);
    if ((bits & 0x7FFFFFFF) > 0x7F800000)
        return (uint16_t)(bits >> 16 | 0x0040);
    return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static inline float wb_load_f16(const void *from) {
    return wb_f16_to_f32(wb_load_u16(from));
}

#endif
