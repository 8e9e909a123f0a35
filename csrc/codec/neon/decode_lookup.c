/* Types whose 4-bit codes pick one of sixteen levels. */
#include "codec/decoders.h"

#if defined(__aarch64__)
#include "codec/neon/decode.h"

static inline uint8x16_t pick(const int8_t levels[16], uint8x16_t codes) {
    return vreinterpretq_u8_s8(vqtbl1q_s8(vld1q_s8(levels), codes));
}

static inline void put_group(float *out, const uint8_t *bytes, const int8_t levels[16],
                             float scale) {
    put(out, pick(levels, nibbles(bytes, 0)), scale);
    put(out + 16, pick(levels, nibbles(bytes, 1)), scale);
}

DECODER(iq4_nl) {
    for (; count--; in += 18, out += 32)
        put_group(out, in + 2, wb_iq4_levels, half(in));
}

DECODER(iq4_xs) {
    for (; count--; in += 136) {
        float scales[16];
        uint8x16_t low = vqtbl1q_u8(vld1q_u8(in), 4 + LANE / 2) >> LANE % 2 * 4 & 15;
        uint8x16_t top = vqtbl1q_u8(vld1q_u8(in), 2 + LANE / 4) >> LANE % 4 * 2 & 3;
        put(scales, (low | top << 4) - 32, half(in));
        for (size_t group = 0; group < 8; group++, out += 32)
            put_group(out, in + 8 + 16 * group, wb_iq4_levels, scales[group]);
    }
}

DECODER(mxfp4) {
    for (; count--; in += 17, out += 32)
        put_group(out, in + 1, wb_fp4_levels, wb_mxfp4_scale(in[0]));
}

/* wb_nvfp4_scale of four codes. */
static inline float32x4_t nvfp4_scales(const uint8_t *from) {
    uint8x8_t codes = vld1_u8(from), kept = codes & 0x7F & ~vceq_u8(codes, vdup_n_u8(0x7F));
    return widen_halves(vget_low_u16(vshll_n_u8(kept, 7))) * 128.0f;
}

DECODER(nvfp4) {
    for (; count--; in += 36) {
        float32x4_t scales = nvfp4_scales(in);
        for (size_t group = 0; group < 4; group++, out += 16) {
            uint8x8_t bytes = vld1_u8(in + 4 + 8 * group);
            put(out, pick(wb_fp4_levels, vcombine_u8(bytes & 15, bytes >> 4)), scales[group]);
        }
    }
}

void wb_neon_lookup_decoders(wb_decoders *table) {
    table->to_f32[WB_IQ4_NL] = decode_iq4_nl;
    table->to_f32[WB_IQ4_XS] = decode_iq4_xs;
    table->to_f32[WB_MXFP4] = decode_mxfp4;
    table->to_f32[WB_NVFP4] = decode_nvfp4;
}
#endif
