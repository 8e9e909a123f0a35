#include "codec/codes.h"

#ifdef __x86_64__
#include "codec/avx512/lanes.h"

typedef floats level_table;

INLINE words load_codes(const uint8_t *from) {
    return (words)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)from));
}

INLINE level_table load_levels(const float levels[16]) {
    return _mm512_loadu_ps(levels);
}

INLINE floats pick_level(level_table table, words code) {
    return _mm512_permutexvar_ps((__m512i)code, table);
}

/* Searching 32 entries at a time in registers beats the gather instruction, for a short table. */
INLINE floats gather(const float *table, size_t count, words index) {
    if (count > 256)
        return _mm512_i32gather_ps((__m512i)index, table, 4);
    floats found = splat(0);
    for (uint32_t first = 0; first < count; first += 32) {
        uint32_t present = _bzhi_u32(UINT32_MAX, (uint32_t)wb_min(count - first, 32));
        floats low = _mm512_maskz_loadu_ps((__mmask16)present, table + first);
        floats high = _mm512_maskz_loadu_ps((__mmask16)(present >> 16), table + first + 16);
        flags here = _mm512_cmpge_epu32_mask((__m512i)index, _mm512_set1_epi32((int)first));
        found = pick(here, _mm512_permutex2var_ps(low, (__m512i)index, high), found);
    }
    return found;
}

#include "codec/lanes/codes.h"

const wb_code_kernels wb_codes_avx512 = CODE_KERNELS;
#endif
