/* The small floats, and narrowing. There is no streaming kernel: Arm cores notice a run of
 * whole-line stores by themselves. */
#include "codec/decoders.h"

#if defined(__aarch64__)
#include "codec/neon/decode.h"
#include "codec/steps.h"

static inline uint16x8_t load_shorts(const uint8_t *from) {
    return vreinterpretq_u16_u8(vld1q_u8(from));
}

static inline void put_halves(float *out, uint16x8_t bits) {
    vst1q_f32(out, widen_halves(vget_low_u16(bits)));
    vst1q_f32(out + 4, widen_halves(vget_high_u16(bits)));
}

static inline WB_STEP(from_f16) {
    put_halves(out, load_shorts(in));
}

static inline WB_STEP(from_bf16) {
    vst1q_f32(out, vreinterpretq_f32_u32(vshll_n_u16(vget_low_u16(load_shorts(in)), 16)));
    vst1q_f32((float *)out + 4, vreinterpretq_f32_u32(vshll_high_n_u16(load_shorts(in), 16)));
}

/* The fields go into an f16, where they read 256 times too small. */
static inline WB_STEP(from_fp8_e4m3) {
    enum { ALL_ONES = 0x3F80, QUIET_NAN = 0x7E00 };
    uint16x8_t bits =
        vreinterpretq_u16_s16(vshll_n_s8(vreinterpret_s8_u8(vld1_u8(in)), 7)) & (0x8000 | ALL_ONES);
    bits ^= vceqq_u16(bits & ALL_ONES, vdupq_n_u16(ALL_ONES)) & (ALL_ONES ^ QUIET_NAN);
    vst1q_f32(out, widen_halves(vget_low_u16(bits)) * 256.0f);
    vst1q_f32((float *)out + 4, widen_halves(vget_high_u16(bits)) * 256.0f);
}

static inline WB_STEP(from_fp8_e5m2) {
    put_halves(out, vshll_n_u8(vld1_u8(in), 8));
}

static inline float32x4_t load_floats(const uint8_t *from) {
    return vreinterpretq_f32_u8(vld1q_u8(from));
}

static inline WB_STEP(to_f16) {
    float16x8_t halves = vcvt_high_f16_f32(vcvt_f16_f32(load_floats(in)), load_floats(in + 16));
    vst1q_u8(out, vreinterpretq_u8_f16(halves));
}

/* The bf16 is in the top half of each lane. */
static inline uint16x8_t round_to_bf16(float32x4_t values) {
    uint32x4_t bits = vreinterpretq_u32_f32(values), rounded = bits + 0x7FFF + (bits >> 16 & 1);
    return vreinterpretq_u16_u32(vbslq_u32(vceqq_f32(values, values), rounded, bits | 0x00400000));
}

static inline WB_STEP(to_bf16) {
    uint16x8_t halves =
        vuzp2q_u16(round_to_bf16(load_floats(in)), round_to_bf16(load_floats(in + 16)));
    vst1q_u8(out, vreinterpretq_u8_u16(halves));
}

WB_STEPPED_DECODER(f16, 2, 8)
WB_STEPPED_DECODER(bf16, 2, 8)
WB_STEPPED_DECODER(fp8_e4m3, 1, 8)
WB_STEPPED_DECODER(fp8_e5m2, 1, 8)
WB_STEPPED_NARROWER(f16, 8)
WB_STEPPED_NARROWER(bf16, 8)

void wb_neon_dense_decoders(wb_decoders *table) {
    table->to_f32[WB_F16] = decode_f16;
    table->to_f32[WB_BF16] = decode_bf16;
    table->to_f32[WB_FP8_E4M3] = decode_fp8_e4m3;
    table->to_f32[WB_FP8_E5M2] = decode_fp8_e5m2;
    table->to_f16 = narrow_to_f16;
    table->to_bf16 = narrow_to_bf16;
}
#endif
