/* What the NEON decoders share. The scalar decoders describe the layouts.
 *
 * Every block type is brought to signed bytes, sixteen at a time, which are then widened and
 * scaled. */
#ifndef WB_CODEC_NEON_DECODE_H
#define WB_CODEC_NEON_DECODE_H

#include <arm_neon.h>

#include "codec/decoders.h"
#include "codec/levels.h"

#define UNROLLED _Pragma("GCC unroll 16")
#define KERNEL static void
#define DECODER(name) \
    KERNEL decode_##name(const uint8_t *restrict in, size_t count, float *restrict out)

/* Each lane's number. What is computed from these folds to a constant. */
#define LANE ((uint8x16_t){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15})

static inline float32x4_t widen_halves(uint16x4_t bits) {
    return vcvt_f32_f16(vreinterpret_f16_u16(bits));
}

static inline float32x4_t four_halves(const uint8_t *from) {
    return widen_halves(vreinterpret_u16_u8(vld1_u8(from)));
}

static inline float half(const uint8_t *from) {
    return widen_halves(vdup_n_u16(wb_load_u16(from)))[0];
}

static inline uint8x16_t repeat_word(const uint8_t *from) {
    return vreinterpretq_u8_u32(vdupq_n_u32(wb_load_u32(from)));
}

/* Ones in lane i if bit i is set. */
static inline uint8x16_t spread_bits(unsigned sixteen) {
    uint8x16_t bytes = vqtbl1q_u8(vreinterpretq_u8_u32(vdupq_n_u32(sixteen)), LANE / 8);
    return vtstq_u8(bytes, vdupq_n_u8(1) << LANE % 8);
}

/* The fields of group number `group`, of 16 values, in a plane with runs of 32 bytes. */
static inline uint8x16_t plane_group(const uint8_t *plane, size_t bits, size_t group) {
    size_t per_byte = 8 / bits, row = group / 2;
    uint8x16_t bytes = vld1q_u8(plane + row / per_byte * 32 + group % 2 * 16);
    return bytes >> (uint8_t)(row % per_byte * bits) & (uint8_t)((1 << bits) - 1);
}

/* The low nibbles of sixteen bytes if `part` is 0, and the high ones if it is 1. */
static inline uint8x16_t nibbles(const uint8_t *bytes, size_t part) {
    return part ? vld1q_u8(bytes) >> 4 : vld1q_u8(bytes) & 15;
}

/* Lanes 4 * quarter and up, read as signed. */
static inline float32x4_t floats(uint8x16_t codes, size_t quarter) {
    int8x16_t bytes = vreinterpretq_s8_u8(codes);
    int16x8_t shorts = quarter < 2 ? vmovl_s8(vget_low_s8(bytes)) : vmovl_high_s8(bytes);
    return vcvtq_f32_s32(quarter % 2 ? vmovl_high_s16(shorts) : vmovl_s16(vget_low_s16(shorts)));
}

static inline void put(float *out, uint8x16_t codes, float scale) {
    for (size_t quarter = 0; quarter < 4; quarter++)
        vst1q_f32(out + 4 * quarter, floats(codes, quarter) * scale);
}

/* Fused, which changes no bit: in every type that comes here the product is exact. */
static inline void put_offset(float *out, uint8x16_t codes, float scale, float offset) {
    for (size_t quarter = 0; quarter < 4; quarter++)
        vst1q_f32(out + 4 * quarter,
                  vfmaq_n_f32(vdupq_n_f32(offset), floats(codes, quarter), scale));
}

#endif
