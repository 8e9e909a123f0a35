/* Eight lanes of the operations that codec/scalar/lanes.h defines. */
#ifndef WB_CODEC_AVX2_LANES_H
#define WB_CODEC_AVX2_LANES_H

#include <immintrin.h>

#include "base/cpu.h"

#define LANES 8
#define KERNEL static WB_TARGET_AVX2
#define INLINE static inline __attribute__((always_inline)) WB_TARGET_AVX2

#include "codec/lanes/vectors.h"

typedef __m256 flags;

INLINE doubles load_doubles(const float *from) {
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
}

INLINE floats splat(float value) {
    return _mm256_set1_ps(value);
}

INLINE flags is_less(floats a, floats b) {
    return _mm256_cmp_ps(a, b, _CMP_LT_OQ);
}

INLINE flags is_same(words a, words b) {
    return (flags)(a == b);
}

INLINE words tally(words total, flags set) {
    return total - (words)set;
}

INLINE bool any(flags set) {
    return _mm256_movemask_ps(set) != 0;
}

INLINE floats pick(flags set, floats yes, floats no) {
    return _mm256_blendv_ps(no, yes, set);
}

INLINE floats lesser(floats a, floats b) {
    return _mm256_min_ps(a, b);
}

INLINE floats greater(floats a, floats b) {
    return _mm256_max_ps(a, b);
}

INLINE doubles greater_double(doubles a, doubles b) {
    return _mm256_max_pd(a, b);
}

INLINE words greater_word(words a, words b) {
    return (words)_mm256_max_epu32((__m256i)a, (__m256i)b);
}

INLINE floats nearest(floats value) {
    return _mm256_round_ps(value, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

INLINE floats fused(floats a, floats b, floats c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE doubles add_product(doubles sum, doubles a, doubles b) {
    return _mm256_fmadd_pd(a, b, sum);
}

INLINE floats look_up(const int8_t table[16], words index) {
    __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table));
    words found = (words)_mm256_shuffle_epi8(entries, (__m256i)index);
    return to_floats((words)_mm256_srai_epi32((__m256i)(found << 24), 24));
}

INLINE __m128i as_shorts(words value) {
    return _mm_packus_epi32(_mm256_castsi256_si128((__m256i)value),
                            _mm256_extracti128_si256((__m256i)value, 1));
}

INLINE words to_halves(floats value) {
    return (words)_mm256_cvtepu16_epi32(_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

INLINE floats from_halves(words halves) {
    return _mm256_cvtph_ps(as_shorts(halves));
}

INLINE void store_halves(uint8_t *out, floats value) {
    _mm_storeu_si128((__m128i *)out, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void store_shorts(uint8_t *out, words value) {
    _mm_storeu_si128((__m128i *)out, as_shorts(value));
}

INLINE void store_bytes(uint8_t *out, words value) {
    __m128i shorts = as_shorts(value), bytes = _mm_packus_epi16(shorts, shorts);
    memcpy(out, &bytes, LANES);
}

INLINE words load_quads(const uint8_t *from, size_t stride) {
    __m256i low = _mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)from));
    return (words)_mm256_inserti128_si256(low, _mm_loadu_si128((const __m128i *)(from + stride)),
                                          1);
}

INLINE void store_quads(uint8_t *to, size_t stride, words quads) {
    _mm_storeu_si128((__m128i *)to, _mm256_castsi256_si128((__m256i)quads));
    _mm_storeu_si128((__m128i *)(to + stride), _mm256_extracti128_si256((__m256i)quads, 1));
}

INLINE void zip_words(words a, words b, words *low, words *high) {
    *low = (words)_mm256_unpacklo_epi32((__m256i)a, (__m256i)b);
    *high = (words)_mm256_unpackhi_epi32((__m256i)a, (__m256i)b);
}

INLINE void zip_pairs(words a, words b, words *low, words *high) {
    *low = (words)_mm256_unpacklo_epi64((__m256i)a, (__m256i)b);
    *high = (words)_mm256_unpackhi_epi64((__m256i)a, (__m256i)b);
}

#endif
