/* Both CRCs with Arm's CRC instructions. */
#include "hash/kernels.h"

#if defined(__aarch64__)
#include "base/bytes.h"

/* Before version 16, clang declares the intrinsics only if the whole file is built for them. */
#if defined(__clang__)
#define TARGET __attribute__((target("crc")))
#define INSTRUCTION(name) __builtin_arm_##name
#else
#include <arm_acle.h>
#define TARGET __attribute__((target("+crc")))
#define INSTRUCTION(name) __##name
#endif

#define INLINE static inline __attribute__((always_inline)) TARGET

/* An instruction waits for the one before, so several chains run side by side on their own pieces.
 */
enum { CHAINS = 3, CHAIN_SIZE = 4096, STRIPE = CHAINS * CHAIN_SIZE };

INLINE uint32_t add_word(uint32_t polynomial, uint32_t remainder, const uint8_t *data) {
    return polynomial == WB_ZLIB ? INSTRUCTION(crc32d)(remainder, wb_load_u64(data))
                                 : INSTRUCTION(crc32cd)(remainder, wb_load_u64(data));
}

INLINE uint32_t add_stripe(uint32_t polynomial, uint32_t remainder, const uint8_t *data) {
    const uint32_t over_chain =
        polynomial == WB_ZLIB ? 0x09FE548F : 0x35D73A62; /* x^(8 CHAIN_SIZE) */
    uint32_t chains[CHAINS] = {remainder};
    for (size_t at = 0; at < CHAIN_SIZE; at += 8)
        for (size_t i = 0; i < CHAINS; i++)
            chains[i] = add_word(polynomial, chains[i], data + i * CHAIN_SIZE + at);
    for (size_t i = 1; i < CHAINS; i++)
        chains[i] ^= wb_crc_multiply(over_chain, chains[i - 1], polynomial);
    return chains[CHAINS - 1];
}

INLINE uint32_t add(uint32_t polynomial, uint32_t remainder, const uint8_t *data, size_t size) {
    for (; size >= STRIPE; data += STRIPE, size -= STRIPE)
        remainder = add_stripe(polynomial, remainder, data);
    for (; size >= 8; data += 8, size -= 8)
        remainder = add_word(polynomial, remainder, data);
    for (; size; data++, size--)
        remainder = polynomial == WB_ZLIB ? INSTRUCTION(crc32b)(remainder, *data)
                                          : INSTRUCTION(crc32cb)(remainder, *data);
    return remainder;
}

TARGET uint32_t wb_crc32c_arm(uint32_t remainder, const uint8_t *data, size_t size) {
    return add(WB_CASTAGNOLI, remainder, data, size);
}

TARGET uint32_t wb_crc32_arm(uint32_t remainder, const uint8_t *data, size_t size) {
    return add(WB_ZLIB, remainder, data, size);
}
#endif
