/* SHA-256's rounds with Arm's SHA-2 instructions. */
#include "hash/kernels.h"

#if defined(__aarch64__)
/* Before version 16, clang declares the intrinsics only if this says that every function has them.
 */
#if defined(__clang__) && __clang_major__ < 16 && !defined(__ARM_FEATURE_SHA2)
#define __ARM_FEATURE_SHA2 1
#endif
#include <arm_neon.h>

#if defined(__clang__)
#define TARGET __attribute__((target("sha2")))
#else
#define TARGET __attribute__((target("+crypto")))
#endif

static inline TARGET uint32x4_t load_words(const uint8_t *from) {
    return vreinterpretq_u32_u8(vrev32q_u8(vld1q_u8(from)));
}

/* Four more words of the schedule from the last sixteen, which `ring` holds from `oldest` on. */
static inline TARGET uint32x4_t next_words(const uint32x4_t ring[4], size_t oldest) {
    uint32x4_t far = vsha256su0q_u32(ring[oldest % 4], ring[(oldest + 1) % 4]);
    return vsha256su1q_u32(far, ring[(oldest + 2) % 4], ring[(oldest + 3) % 4]);
}

TARGET void wb_sha256_arm(uint32_t state[8], const uint8_t *blocks, size_t block_count) {
    uint32x4_t abcd = vld1q_u32(state), efgh = vld1q_u32(state + 4);
    for (; block_count; block_count--, blocks += WB_SHA256_BLOCK) {
        uint32x4_t ring[4], abcd_before = abcd, efgh_before = efgh;
#pragma GCC unroll 16
        for (size_t i = 0; i < 16; i++) {
            ring[i % 4] = i < 4 ? load_words(blocks + 16 * i) : next_words(ring, i);
            uint32x4_t words = vaddq_u32(ring[i % 4], vld1q_u32(wb_sha256_constants + 4 * i));
            uint32x4_t next_abcd = vsha256hq_u32(abcd, efgh, words);
            efgh = vsha256h2q_u32(efgh, abcd, words);
            abcd = next_abcd;
        }
        abcd = vaddq_u32(abcd, abcd_before);
        efgh = vaddq_u32(efgh, efgh_before);
    }
    vst1q_u32(state, abcd);
    vst1q_u32(state + 4, efgh);
}
#endif
