/* SHA-256 (FIPS 180-4): padding, the portable rounds, and the choice of faster ones. */
#include "base/bytes.h"
#include "base/cpu.h"
#include "hash/hash.h"
#include "hash/kernels.h"

/* The fractions of the cube roots of the first 64 primes. */
const uint32_t wb_sha256_constants[64] = {
    0x428A2F98, 0x71374491, 0xB5C0FBCF, 0xE9B5DBA5, 0x3956C25B, 0x59F111F1, 0x923F82A4, 0xAB1C5ED5,
    0xD807AA98, 0x12835B01, 0x243185BE, 0x550C7DC3, 0x72BE5D74, 0x80DEB1FE, 0x9BDC06A7, 0xC19BF174,
    0xE49B69C1, 0xEFBE4786, 0x0FC19DC6, 0x240CA1CC, 0x2DE92C6F, 0x4A7484AA, 0x5CB0A9DC, 0x76F988DA,
    0x983E5152, 0xA831C66D, 0xB00327C8, 0xBF597FC7, 0xC6E00BF3, 0xD5A79147, 0x06CA6351, 0x14292967,
    0x27B70A85, 0x2E1B2138, 0x4D2C6DFC, 0x53380D13, 0x650A7354, 0x766A0ABB, 0x81C2C92E, 0x92722C85,
    0xA2BFE8A1, 0xA81A664B, 0xC24B8B70, 0xC76C51A3, 0xD192E819, 0xD6990624, 0xF40E3585, 0x106AA070,
    0x19A4C116, 0x1E376C08, 0x2748774C, 0x34B0BCB5, 0x391C0CB3, 0x4ED8AA4A, 0x5B9CCA4F, 0x682E6FF3,
    0x748F82EE, 0x78A5636F, 0x84C87814, 0x8CC70208, 0x90BEFFFA, 0xA4506CEB, 0xBEF9A3F7, 0xC67178F2};

static uint32_t rotate(uint32_t value, int bits) {
    return value >> bits | value << (32 - bits);
}

static void expand(const uint8_t *block, uint32_t words[64]) {
    for (size_t i = 0; i < 16; i++)
        words[i] = __builtin_bswap32(wb_load_u32(block + 4 * i));
    for (size_t i = 16; i < 64; i++) {
        uint32_t far = words[i - 15], near = words[i - 2];
        words[i] = words[i - 16] + (rotate(far, 7) ^ rotate(far, 18) ^ far >> 3) + words[i - 7] +
                   (rotate(near, 17) ^ rotate(near, 19) ^ near >> 10);
    }
}

/* The variables a to h stay in their slots, and the names move back by one slot each round. */
static inline void mix(uint32_t slots[8], unsigned round, uint32_t word) {
    uint32_t a = slots[-round % 8], b = slots[(1 - round) % 8], c = slots[(2 - round) % 8];
    uint32_t e = slots[(4 - round) % 8], f = slots[(5 - round) % 8], g = slots[(6 - round) % 8];
    uint32_t *d = &slots[(3 - round) % 8], *h = &slots[(7 - round) % 8];
    *h += word + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + (g ^ (e & (f ^ g)));
    *d += *h;
    *h += (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + (b ^ ((a ^ b) & (b ^ c)));
}

static void compress_portable(uint32_t state[8], const uint8_t *blocks, size_t block_count) {
    for (; block_count; block_count--, blocks += WB_SHA256_BLOCK) {
        uint32_t words[64], slots[8];
        expand(blocks, words);
        memcpy(slots, state, sizeof slots);
#pragma GCC unroll 64
        for (unsigned round = 0; round < 64; round++)
            mix(slots, round, words[round] + wb_sha256_constants[round]);
        for (size_t i = 0; i < 8; i++)
            state[i] += slots[i];
    }
}

static wb_sha256_kernel *fastest(void) {
#if defined(__x86_64__)
    return wb_cpu_has(WB_CPU_SHA256) ? wb_sha256_x86 : compress_portable;
#elif defined(__aarch64__)
    return wb_cpu_has(WB_CPU_SHA256) ? wb_sha256_arm : compress_portable;
#else
    return compress_portable;
#endif
}

void wb_sha256_start(wb_sha256 *sha) {
    /* The fractions of the square roots of the first 8 primes. */
    *sha = (wb_sha256){.state = {0x6A09E667, 0xBB67AE85, 0x3C6EF372, 0xA54FF53A, 0x510E527F,
                                 0x9B05688C, 0x1F83D9AB, 0x5BE0CD19}};
}

void wb_sha256_add(wb_sha256 *sha, const void *data, size_t size) {
    for (const uint8_t *next = data; size;) {
        size_t held = sha->size % WB_SHA256_BLOCK, taken = size - size % WB_SHA256_BLOCK;
        if (held == 0 && taken) {
            fastest()(sha->state, next, taken / WB_SHA256_BLOCK);
        } else {
            taken = wb_min(size, WB_SHA256_BLOCK - held);
            memcpy(sha->pending + held, next, taken);
            if (held + taken == WB_SHA256_BLOCK)
                fastest()(sha->state, sha->pending, 1);
        }
        sha->size += taken;
        next += taken;
        size -= taken;
    }
}

void wb_sha256_finish(wb_sha256 *sha, uint8_t digest[WB_SHA256_SIZE]) {
    static const uint8_t padding[WB_SHA256_BLOCK] = {0x80};
    uint64_t bit_count = __builtin_bswap64(sha->size * 8);
    wb_sha256_add(sha, padding, WB_SHA256_BLOCK - (sha->size + sizeof bit_count) % WB_SHA256_BLOCK);
    wb_sha256_add(sha, &bit_count, sizeof bit_count);
    for (size_t i = 0; i < 8; i++)
        wb_store_u32(digest + 4 * i, __builtin_bswap32(sha->state[i]));
}
