/* Types whose 4-bit codes pick one of sixteen levels: one byte shuffle looks up 32 of them. */
#include "codec/decoders.h"

#if defined(__x86_64__)
#include "codec/avx2/decode.h"

INLINE void put_levels(const int8_t levels[16], __m256i codes, __m256 first, __m256 second,
                       float *out) {
    put_scaled(_mm256_shuffle_epi8(repeat_16(levels), codes), first, second, out);
}

KERNEL decode_iq4_nl(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 18, out += 32) {
        __m256 scale = times(repeat_f16(in), SHRINK);
        put_levels(wb_iq4_levels, load_nibbles(in + 2), scale, scale, out);
    }
}

typedef struct group_scales {
    _Alignas(32) float of[16];
} group_scales;

INLINE void iq4_xs_scales(const uint8_t *in, group_scales *out) {
    __m256i top = _mm256_slli_epi32(fields_of(repeat_4(in + 2), 2), 4);
    __m256i s = _mm256_sub_epi32(_mm256_or_si256(top, fields_of(repeat_4(in + 4), 4)),
                                 _mm256_set1_epi32(32));
    _mm256_store_ps(out->of, _mm256_mul_ps(_mm256_cvtepi32_ps(s), times(repeat_f16(in), SHRINK)));
}

INLINE void iq4_xs_values(const uint8_t *in, const group_scales *scales, float *out) {
    UNROLLED
    for (size_t group = 0; group < 8; group++, out += 32) {
        __m256 scale = _mm256_set1_ps(scales->of[group]);
        put_levels(wb_iq4_levels, load_nibbles(in + 8 + 16 * group), scale, scale, out);
    }
}

DEFINE_STAGED(decode_iq4_xs, 136, group_scales, iq4_xs_scales, iq4_xs_values)

/* A scale too small to shrink is applied afterwards. */
KERNEL decode_mxfp4(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 17, out += 32) {
        __m256i levels = _mm256_shuffle_epi8(repeat_16(wb_fp4_levels), load_nibbles(in + 1));
        if (__builtin_expect(in[0] > 25, 1)) {
            __m256 scale = _mm256_castsi256_ps(_mm256_set1_epi32((in[0] - 25) << 23));
            put_scaled(levels, scale, scale, out);
            continue;
        }
        UNROLLED
        for (int octet = 0; octet < 4; octet++) {
            __m256 values = times(times(widen(levels, octet), SHRINK), wb_mxfp4_scale(in[0]));
            _mm256_storeu_ps(out + 8 * (size_t)octet, values);
        }
    }
}

/* As wb_nvfp4_scale, shrunk, in both halves of the register. */
INLINE __m256 nvfp4_scales(const uint8_t *in) {
    __m128i codes = _mm_cvtepu8_epi16(_mm256_castsi256_si128(repeat_4(in)));
    __m128i halves = _mm_and_si128(_mm_slli_epi16(codes, 7), _mm_set1_epi16(0x3F80));
    halves = _mm_andnot_si128(_mm_cmpeq_epi16(codes, _mm_set1_epi16(0x7F)), halves);
    return times(_mm256_cvtph_ps(halves), 128 * SHRINK);
}

KERNEL decode_nvfp4(const uint8_t *restrict in, size_t count, float *restrict out) {
    const __m256i order = _mm256_setr_epi32(0, 0, 2, 2, 1, 1, 3, 3);
    const __m256i shifts = _mm256_setr_epi32(0, 4, 0, 4, 0, 4, 0, 4);
    for (; count--; in += 36, out += 64) {
        __m256 scales = nvfp4_scales(in);
        put_levels(wb_fp4_levels, pick_nibbles(in + 4, order, shifts),
                   _mm256_permute_ps(scales, 0x00), _mm256_permute_ps(scales, 0x55), out);
        put_levels(wb_fp4_levels, pick_nibbles(in + 20, order, shifts),
                   _mm256_permute_ps(scales, 0xAA), _mm256_permute_ps(scales, 0xFF), out + 32);
    }
}

void wb_avx2_lookup_decoders(wb_decoders *table) {
    table->to_f32[WB_IQ4_NL] = decode_iq4_nl;
    table->to_f32[WB_IQ4_XS] = decode_iq4_xs;
    table->to_f32[WB_MXFP4] = decode_mxfp4;
    table->to_f32[WB_NVFP4] = decode_nvfp4;
}
#endif
