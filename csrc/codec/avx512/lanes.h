/* Sixteen lanes of the operations that codec/scalar/lanes.h defines. */
#ifndef WB_CODEC_AVX512_LANES_H
#define WB_CODEC_AVX512_LANES_H

#include <immintrin.h>

#include "base/cpu.h"

#define LANES 16
#define KERNEL static WB_TARGET_AVX512
#define INLINE static inline __attribute__((always_inline)) WB_TARGET_AVX512

#include "codec/lanes/vectors.h"

typedef __mmask16 flags;

INLINE doubles load_doubles(const float *from) {
    return _mm512_cvtps_pd(_mm256_loadu_ps(from));
}

INLINE floats splat(float value) {
    return _mm512_set1_ps(value);
}

INLINE flags is_less(floats a, floats b) {
    return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);
}

INLINE flags is_same(words a, words b) {
    return _mm512_cmpeq_epi32_mask((__m512i)a, (__m512i)b);
}

INLINE words tally(words total, flags set) {
    return (words)_mm512_mask_add_epi32((__m512i)total, set, (__m512i)total, _mm512_set1_epi32(1));
}

INLINE bool any(flags set) {
    return set != 0;
}

INLINE floats pick(flags set, floats yes, floats no) {
    return _mm512_mask_blend_ps(set, no, yes);
}

INLINE floats lesser(floats a, floats b) {
    return _mm512_min_ps(a, b);
}

INLINE floats greater(floats a, floats b) {
    return _mm512_max_ps(a, b);
}

INLINE doubles greater_double(doubles a, doubles b) {
    return _mm512_max_pd(a, b);
}

INLINE words greater_word(words a, words b) {
    return (words)_mm512_max_epu32((__m512i)a, (__m512i)b);
}

INLINE floats nearest(floats value) {
    return _mm512_roundscale_ps(value, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

INLINE floats fused(floats a, floats b, floats c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE doubles add_product(doubles sum, doubles a, doubles b) {
    return _mm512_fmadd_pd(a, b, sum);
}

INLINE floats look_up(const int8_t table[16], words index) {
    words entries = (words)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)table));
    return _mm512_permutexvar_ps((__m512i)index, to_floats(entries));
}

INLINE words to_halves(floats value) {
    return (words)_mm512_cvtepu16_epi32(_mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

INLINE floats from_halves(words halves) {
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)halves));
}

INLINE void store_halves(uint8_t *out, floats value) {
    _mm256_storeu_si256((__m256i *)out, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void store_shorts(uint8_t *out, words value) {
    _mm256_storeu_si256((__m256i *)out, _mm512_cvtepi32_epi16((__m512i)value));
}

INLINE void store_bytes(uint8_t *out, words value) {
    _mm_storeu_si128((__m128i *)out, _mm512_cvtepi32_epi8((__m512i)value));
}

INLINE words load_quads(const uint8_t *from, size_t stride) {
    __m512i quads = _mm512_castsi128_si512(_mm_loadu_si128((const __m128i *)from));
    quads = _mm512_inserti32x4(quads, _mm_loadu_si128((const __m128i *)(from + stride)), 1);
    quads = _mm512_inserti32x4(quads, _mm_loadu_si128((const __m128i *)(from + 2 * stride)), 2);
    quads = _mm512_inserti32x4(quads, _mm_loadu_si128((const __m128i *)(from + 3 * stride)), 3);
    return (words)quads;
}

INLINE void store_quads(uint8_t *to, size_t stride, words quads) {
    _mm_storeu_si128((__m128i *)to, _mm512_castsi512_si128((__m512i)quads));
    _mm_storeu_si128((__m128i *)(to + stride), _mm512_extracti32x4_epi32((__m512i)quads, 1));
    _mm_storeu_si128((__m128i *)(to + 2 * stride), _mm512_extracti32x4_epi32((__m512i)quads, 2));
    _mm_storeu_si128((__m128i *)(to + 3 * stride), _mm512_extracti32x4_epi32((__m512i)quads, 3));
}

INLINE void zip_words(words a, words b, words *low, words *high) {
    *low = (words)_mm512_unpacklo_epi32((__m512i)a, (__m512i)b);
    *high = (words)_mm512_unpackhi_epi32((__m512i)a, (__m512i)b);
}

INLINE void zip_pairs(words a, words b, words *low, words *high) {
    *low = (words)_mm512_unpacklo_epi64((__m512i)a, (__m512i)b);
    *high = (words)_mm512_unpackhi_epi64((__m512i)a, (__m512i)b);
}

#endif
