/* The small floats, narrowing and streaming. The rarer dense types keep the lower tiers' kernels.
 */
#include "codec/decoders.h"

#if defined(__x86_64__)
#include "codec/avx512/emit.h"
#include "codec/steps.h"

enum { STEP = 32 }; /* values */

INLINE void from_f32(const uint8_t *in, sink *out) {
    out->may_be_subnormal = true;
    emit(out, _mm512_loadu_ps(in));
    emit(out, _mm512_loadu_ps(in + 64));
}

INLINE void from_f16(const uint8_t *in, sink *out) {
    emit(out, _mm512_cvtph_ps(load_32(in)));
    emit(out, _mm512_cvtph_ps(load_32(in + 32)));
}

INLINE void from_bf16(const uint8_t *in, sink *out) {
    out->may_be_subnormal = true;
    for (size_t i = 0; i < 64; i += 32)
        emit(out, (__m512)_mm512_slli_epi32(_mm512_cvtepu16_epi32(load_32(in + i)), 16));
}

/* The fields go into an f16, where they read 256 times too small. */
INLINE void from_fp8_e4m3(const uint8_t *in, sink *out) {
    enum { ALL_ONES = 0x3F80, QUIET_NAN = 0x7E00 };
    __m512i bits = (__m512i)((u16x32)_mm512_cvtepi8_epi16(load_32(in)) << 7 & (0x8000 | ALL_ONES));
    __m512i all_ones = _mm512_set1_epi16(ALL_ONES);
    __mmask32 is_nan = _mm512_cmpeq_epi16_mask(bits & all_ones, all_ones);
    bits = _mm512_mask_add_epi16(bits, is_nan, bits, _mm512_set1_epi16(QUIET_NAN - ALL_ONES));
    emit(out, _mm512_cvtph_ps(_mm512_castsi512_si256(bits)) * 256.0f);
    emit(out, _mm512_cvtph_ps(_mm512_extracti64x4_epi64(bits, 1)) * 256.0f);
}

INLINE void from_fp8_e5m2(const uint8_t *in, sink *out) {
    for (size_t i = 0; i < 32; i += 16)
        emit(out, _mm512_cvtph_ps(_mm256_slli_epi16(_mm256_cvtepu8_epi16(load_16(in + i)), 8)));
}

/* What is left after the whole steps passes through padded copies. */
#define DEFINE_DENSE_DECODER(name, width)                                          \
    DECODER(name) {                                                                \
        for (; count >= STEP; count -= STEP, in += STEP * (size_t)(width))         \
            from_##name(in, out);                                                  \
        if (count == 0)                                                            \
            return;                                                                \
        uint8_t last_in[STEP * (width)] = {0};                                     \
        float last_out[STEP];                                                      \
        memcpy(last_in, in, count *(width));                                       \
        from_##name(last_in, &(sink){.next = (uint8_t *)last_out, .as = out->as}); \
        memcpy(out->next, last_out, count *WB_ENCODING(out->as)->block_bytes);     \
    }

DEFINE_DENSE_DECODER(f32, 4)
DEFINE_DENSE_DECODER(f16, 2)
DEFINE_DENSE_DECODER(bf16, 2)
DEFINE_DENSE_DECODER(fp8_e4m3, 1)
DEFINE_DENSE_DECODER(fp8_e5m2, 1)

INLINE WB_STEP(to_f16) {
    _mm256_storeu_si256(out, _mm512_cvtps_ph(_mm512_loadu_ps(in), _MM_FROUND_TO_NEAREST_INT));
}

INLINE WB_STEP(to_bf16) {
    __m512i top_halves = (__m512i)(2 * SHORT_LANE + 1);
    __m512i low = round_to_bf16(_mm512_loadu_ps(in)),
            high = round_to_bf16(_mm512_loadu_ps(in + 64));
    _mm512_storeu_si512(out, _mm512_permutex2var_epi16(low, top_halves, high));
}

WB_STEPPED_NARROWER(f16, 16)
WB_STEPPED_NARROWER(bf16, 32)

KERNEL narrow_to_bf16_natively(const float *restrict in, size_t count, uint8_t *restrict out) {
    f32_to_bf16((const uint8_t *)in, count, false, out);
}

KERNEL stream(const uint8_t *restrict in, size_t lines, uint8_t *restrict out) {
    for (; lines--; in += WB_CACHE_LINE, out += WB_CACHE_LINE)
        _mm512_stream_si512((void *)out, _mm512_loadu_si512(in));
}

void wb_avx512_dense_decoders(wb_decoders *table) {
    OFFER(table, WB_F32, f32);
    OFFER(table, WB_F16, f16);
    OFFER(table, WB_BF16, bf16);
    OFFER(table, WB_FP8_E4M3, fp8_e4m3);
    OFFER(table, WB_FP8_E5M2, fp8_e5m2);
    table->to_f16 = narrow_to_f16;
    table->to_bf16 = wb_cpu_has(WB_CPU_BF16) ? narrow_to_bf16_natively : narrow_to_bf16;
    table->stream = stream;
}
#endif
