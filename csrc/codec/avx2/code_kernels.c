#include "codec/codes.h"

#ifdef __x86_64__
#include "codec/avx2/lanes.h"

typedef struct level_table {
    floats low, high;
} level_table;

INLINE words load_codes(const uint8_t *from) {
    return (words)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)from));
}

INLINE level_table load_levels(const float levels[16]) {
    return (level_table){_mm256_loadu_ps(levels), _mm256_loadu_ps(levels + 8)};
}

INLINE floats pick_level(level_table table, words code) {
    return pick(from_bits(code << 28), _mm256_permutevar8x32_ps(table.high, (__m256i)code),
                _mm256_permutevar8x32_ps(table.low, (__m256i)code));
}

INLINE floats gather(const float *table, size_t count, words index) {
    (void)count;
    return _mm256_i32gather_ps(table, (__m256i)index, 4);
}

#include "codec/lanes/codes.h"

const wb_code_kernels wb_codes_avx2 = CODE_KERNELS;
#endif
