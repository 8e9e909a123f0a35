/* The small floats, narrowing and streaming. The rarer dense types keep the lower tiers' kernels.
 */
#include "codec/decoders.h"

#if defined(__x86_64__)
#include "codec/avx512/decode.h"
#include "codec/steps.h"

INLINE WB_STEP(from_f16) {
    put(out, _mm512_cvtph_ps(load_32(in)));
}

INLINE WB_STEP(from_bf16) {
    put(out, (__m512)_mm512_slli_epi32(_mm512_cvtepu16_epi32(load_32(in)), 16));
}

/* The fields go into an f16, where they read 256 times too small. */
INLINE WB_STEP(from_fp8_e4m3) {
    enum { ALL_ONES = 0x3F80, QUIET_NAN = 0x7E00 };
    __m512i bits = (__m512i)((u16x32)_mm512_cvtepi8_epi16(load_32(in)) << 7 & (0x8000 | ALL_ONES));
    __m512i all_ones = _mm512_set1_epi16(ALL_ONES);
    __mmask32 is_nan = _mm512_cmpeq_epi16_mask(bits & all_ones, all_ones);
    bits = _mm512_mask_add_epi16(bits, is_nan, bits, _mm512_set1_epi16(QUIET_NAN - ALL_ONES));
    put(out, _mm512_cvtph_ps(_mm512_castsi512_si256(bits)) * 256.0f);
    put((float *)out + 16, _mm512_cvtph_ps(_mm512_extracti64x4_epi64(bits, 1)) * 256.0f);
}

INLINE WB_STEP(from_fp8_e5m2) {
    put(out, _mm512_cvtph_ps(_mm256_slli_epi16(_mm256_cvtepu8_epi16(load_16(in)), 8)));
}

INLINE WB_STEP(to_f16) {
    _mm256_storeu_si256(out, _mm512_cvtps_ph(_mm512_loadu_ps(in), _MM_FROUND_TO_NEAREST_INT));
}

/* The bf16 is in the top half of each lane. */
INLINE __m512i round_to_bf16(const uint8_t *in) {
    typedef uint32_t u32x16 __attribute__((vector_size(64)));
    __m512 values = _mm512_loadu_ps(in);
    u32x16 bits = (u32x16)values, rounded = bits + 0x7FFF + (bits >> 16 & 1);
    __mmask16 is_nan = _mm512_cmp_ps_mask(values, values, _CMP_UNORD_Q);
    return _mm512_mask_or_epi32((__m512i)rounded, is_nan, (__m512i)bits,
                                _mm512_set1_epi32(0x00400000));
}

INLINE WB_STEP(to_bf16) {
    __m512i top_halves = (__m512i)(2 * SHORT_LANE + 1);
    _mm512_storeu_si512(
        out, _mm512_permutex2var_epi16(round_to_bf16(in), top_halves, round_to_bf16(in + 64)));
}

WB_STEPPED_DECODER(f16, 2, 16)
WB_STEPPED_DECODER(bf16, 2, 16)
WB_STEPPED_DECODER(fp8_e4m3, 1, 32)
WB_STEPPED_DECODER(fp8_e5m2, 1, 16)
WB_STEPPED_NARROWER(f16, 16)
WB_STEPPED_NARROWER(bf16, 32)

KERNEL stream(const uint8_t *restrict in, size_t lines, uint8_t *restrict out) {
    for (; lines--; in += WB_CACHE_LINE, out += WB_CACHE_LINE)
        _mm512_stream_si512((void *)out, _mm512_loadu_si512(in));
}

void wb_avx512_dense_decoders(wb_decoders *table) {
    table->to_f32[WB_F16] = decode_f16;
    table->to_f32[WB_BF16] = decode_bf16;
    table->to_f32[WB_FP8_E4M3] = decode_fp8_e4m3;
    table->to_f32[WB_FP8_E5M2] = decode_fp8_e5m2;
    table->to_f16 = narrow_to_f16;
    table->to_bf16 = narrow_to_bf16;
    table->stream = stream;
}
#endif
