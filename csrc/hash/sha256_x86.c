/* SHA-256's rounds with the SHA extensions. */
#include "hash/kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>

/* Not AVX: these instructions have no VEX form, and mixing the two forms stalls some processors. */
#define TARGET __attribute__((target("sha,ssse3")))

static inline TARGET __m128i load_words(const uint8_t *from) {
    return _mm_shuffle_epi8(_mm_loadu_si128((const void *)from),
                            _mm_setr_epi8(3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12));
}

/* Four more words of the schedule from the last sixteen, which `ring` holds from `oldest` on. */
static inline TARGET __m128i next_words(const __m128i ring[4], size_t oldest) {
    __m128i newest = ring[(oldest + 3) % 4];
    __m128i far = _mm_sha256msg1_epu32(ring[oldest % 4], ring[(oldest + 1) % 4]);
    __m128i seven_back = _mm_alignr_epi8(newest, ring[(oldest + 2) % 4], 4);
    return _mm_sha256msg2_epu32(_mm_add_epi32(far, seven_back), newest);
}

TARGET void wb_sha256_x86(uint32_t state[8], const uint8_t *blocks, size_t block_count) {
    /* The instructions want the variables in two registers: ABEF and CDGH, from the top down. */
    __m128i dcba = _mm_shuffle_epi32(_mm_loadu_si128((const void *)state), 0x1B);
    __m128i hgfe = _mm_shuffle_epi32(_mm_loadu_si128((const void *)(state + 4)), 0x1B);
    __m128i abef = _mm_unpackhi_epi64(hgfe, dcba), cdgh = _mm_unpacklo_epi64(hgfe, dcba);
    for (; block_count; block_count--, blocks += WB_SHA256_BLOCK) {
        __m128i ring[4], abef_before = abef, cdgh_before = cdgh;
#pragma GCC unroll 16
        for (size_t i = 0; i < 16; i++) {
            ring[i % 4] = i < 4 ? load_words(blocks + 16 * i) : next_words(ring, i);
            __m128i constants = _mm_loadu_si128((const void *)(wb_sha256_constants + 4 * i));
            __m128i words = _mm_add_epi32(ring[i % 4], constants);
            cdgh = _mm_sha256rnds2_epu32(cdgh, abef, words);
            abef = _mm_sha256rnds2_epu32(abef, cdgh, _mm_unpackhi_epi64(words, words));
        }
        abef = _mm_add_epi32(abef, abef_before);
        cdgh = _mm_add_epi32(cdgh, cdgh_before);
    }
    _mm_storeu_si128((void *)state, _mm_shuffle_epi32(_mm_unpackhi_epi64(cdgh, abef), 0x1B));
    _mm_storeu_si128((void *)(state + 4), _mm_shuffle_epi32(_mm_unpacklo_epi64(cdgh, abef), 0x1B));
}
#endif
