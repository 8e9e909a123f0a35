/* Types whose 4-bit codes pick one of sixteen levels. */
#include "codec/decoders.h"

#if defined(__x86_64__)
#include "codec/avx512/emit.h"

DECODER(iq4_nl) {
    const __m512 levels = signed_floats(load_16(wb_iq4_levels));
    for (; count--; in += 18)
        emit_nibbles(out, in + 2, halves(in)[0] * levels);
}

DECODER(iq4_xs) {
    const __m512 levels = signed_floats(load_16(wb_iq4_levels));
    for (; count--; in += 136) {
        i32x16 low = repeat_word(in + 4) >> LANE % 8 * 4 & 15;
        i32x16 top = repeat_word(in + 2) >> LANE % 8 * 2 & 3;
        __m512 scales = halves(in)[0] * floats((low | top << 4) - 32);
        UNROLLED
        for (size_t group = 0; group < 8; group++)
            emit_nibbles(out, in + 8 + 16 * group, repeat_lane(scales, group) * levels);
    }
}

DECODER(mxfp4) {
    out->may_be_subnormal = true;
    const __m512 levels = signed_floats(load_16(wb_fp4_levels));
    for (; count--; in += 17)
        emit_nibbles(out, in + 1, wb_mxfp4_scale(in[0]) * levels);
}

/* wb_nvfp4_scale of four codes. */
INLINE __m128 nvfp4_scales(const uint8_t *from) {
    __m128i codes = _mm_cvtepu8_epi16(load_8(from)), low_seven = _mm_set1_epi16(0x7F);
    __mmask8 not_zero = _mm_cmpneq_epi16_mask(codes, low_seven);
    return _mm_maskz_cvtph_ps(not_zero, _mm_slli_epi16(codes & low_seven, 7)) * 128.0f;
}

DECODER(nvfp4) {
    const __m512 levels = signed_floats(load_16(wb_fp4_levels));
    for (; count--; in += 36) {
        __m128 scales = nvfp4_scales(in);
        __asm__("" : "+m"(scales)); /* broadcasts from memory spare the busy shuffle units */
        for (size_t group = 0; group < 4; group++) {
            __m128i pair = load_16(in + 4 + group / 2 * 16);
            i32x16 bytes = pick_bytes(pair, LANE % 8 + (int)(group % 2 * 8));
            emit(out, scales[group] * pick(levels, bytes >> LANE / 8 * 4));
        }
    }
}

void wb_avx512_lookup_decoders(wb_decoders *table) {
    OFFER(table, WB_IQ4_NL, iq4_nl);
    OFFER(table, WB_IQ4_XS, iq4_xs);
    OFFER(table, WB_MXFP4, mxfp4);
    OFFER(table, WB_NVFP4, nvfp4);
}
#endif
