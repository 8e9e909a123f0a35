/* Four lanes of the operations that codec/scalar/lanes.h defines. */
#ifndef WB_CODEC_NEON_LANES_H
#define WB_CODEC_NEON_LANES_H

#include <arm_neon.h>

#define LANES 4
#define KERNEL static
#define INLINE static inline __attribute__((always_inline))

#include "codec/lanes/vectors.h"

typedef uint32x4_t flags;

INLINE doubles load_doubles(const float *from) {
    return (doubles)vcvt_f64_f32(vreinterpret_f32_u8(vld1_u8((const uint8_t *)from)));
}

INLINE floats splat(float value) {
    return (floats)vdupq_n_f32(value);
}

INLINE flags is_less(floats a, floats b) {
    return (flags)(a < b);
}

INLINE flags is_same(words a, words b) {
    return (flags)(a == b);
}

INLINE words tally(words total, flags set) {
    return total - (words)set;
}

INLINE bool any(flags set) {
    return vmaxvq_u32(set) != 0;
}

INLINE floats pick(flags set, floats yes, floats no) {
    return (floats)vbslq_f32(set, (float32x4_t)yes, (float32x4_t)no);
}

/* Arm's own minimum and maximum treat NaN and the two zeros differently. */
INLINE floats lesser(floats a, floats b) {
    return pick(is_less(a, b), a, b);
}

INLINE floats greater(floats a, floats b) {
    return pick(is_less(b, a), a, b);
}

INLINE doubles greater_double(doubles a, doubles b) {
    return (doubles)vbslq_f64((uint64x2_t)(a > b), (float64x2_t)a, (float64x2_t)b);
}

INLINE words greater_word(words a, words b) {
    return (words)vmaxq_u32((uint32x4_t)a, (uint32x4_t)b);
}

INLINE floats nearest(floats value) {
    return (floats)vrndnq_f32((float32x4_t)value);
}

INLINE floats fused(floats a, floats b, floats c) {
    return (floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

INLINE doubles add_product(doubles sum, doubles a, doubles b) {
    return (doubles)vfmaq_f64((float64x2_t)sum, (float64x2_t)a, (float64x2_t)b);
}

INLINE floats look_up(const int8_t table[16], words index) {
    words found = (words)vqtbl1q_s8(vld1q_s8(table), (uint8x16_t)index);
    return to_floats((words)vshrq_n_s32((int32x4_t)(found << 24), 24));
}

INLINE words to_halves(floats value) {
    return (words)vmovl_u16(vreinterpret_u16_f16(vcvt_f16_f32((float32x4_t)value)));
}

INLINE floats from_halves(words halves) {
    return (floats)vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32((uint32x4_t)halves)));
}

INLINE void store_shorts(uint8_t *out, words value) {
    vst1_u8(out, vreinterpret_u8_u16(vmovn_u32((uint32x4_t)value)));
}

INLINE void store_halves(uint8_t *out, floats value) {
    vst1_u8(out, vreinterpret_u8_f16(vcvt_f16_f32((float32x4_t)value)));
}

INLINE void store_bytes(uint8_t *out, words value) {
    uint16x4_t shorts = vmovn_u32((uint32x4_t)value);
    uint8x8_t bytes = vmovn_u16(vcombine_u16(shorts, shorts));
    memcpy(out, &bytes, LANES);
}

INLINE words load_quads(const uint8_t *from, size_t stride) {
    (void)stride;
    return (words)vld1q_u8(from);
}

INLINE void store_quads(uint8_t *to, size_t stride, words quads) {
    (void)stride;
    vst1q_u8(to, (uint8x16_t)quads);
}

INLINE void zip_words(words a, words b, words *low, words *high) {
    *low = (words)vzip1q_u32((uint32x4_t)a, (uint32x4_t)b);
    *high = (words)vzip2q_u32((uint32x4_t)a, (uint32x4_t)b);
}

INLINE void zip_pairs(words a, words b, words *low, words *high) {
    *low = (words)vzip1q_u64((uint64x2_t)a, (uint64x2_t)b);
    *high = (words)vzip2q_u64((uint64x2_t)a, (uint64x2_t)b);
}

#endif
