/* Bochs 2.7 narrows to f16 with ties away from zero, where processors go to the even neighbour. In
 * the build that runs there, a tie that came out odd is moved just toward zero and narrowed again.
 * On a correct processor or emulator this changes nothing. */
#include_next <immintrin.h>

#ifndef WB_TESTS_IMMINTRIN_H
#define WB_TESTS_IMMINTRIN_H

static inline __attribute__((target("avx512f,avx512bw,avx512vl"))) __m256i
narrow_ties_to_even(__m512 values) {
    __m512i bits = _mm512_castps_si512(values);
    __m256i halves = _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
    __mmask16 may_tie = _mm512_testn_epi32_mask(bits, _mm512_set1_epi32(0xFFF)) &
                        _mm512_cmp_ps_mask(values, values, _CMP_ORD_Q);
    __mmask16 moved = _mm256_mask_test_epi16_mask(may_tie, halves, _mm256_set1_epi16(1));
    bits = _mm512_mask_sub_epi32(bits, moved, bits, _mm512_set1_epi32(1));
    return _mm512_cvtps_ph(_mm512_castsi512_ps(bits), _MM_FROUND_TO_NEAREST_INT);
}

/* Any other rounding mode fails to compile. */
#undef _mm512_cvtps_ph
#define _mm512_cvtps_ph(values, mode) \
    ((void)sizeof(char[(mode) == _MM_FROUND_TO_NEAREST_INT ? 1 : -1]), narrow_ties_to_even(values))

#endif
