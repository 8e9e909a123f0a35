/* CRCs by carry-less folding, helped for CRC-32C by the crc32 instruction.
 *
 * Folding: 16 bytes, multiplied by the right power of x and added to the 16 bytes that lie some
 * distance on, leave the CRC as it was. So a message shrinks to its last 16 bytes. */
#include "hash/kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>

#include "base/bytes.h"
#include "base/cpu.h"

/* clang does not always take sse4.2 to imply crc32. */
#define FEATURES "avx2,fma,f16c,bmi,bmi2,popcnt,sse4.2,pclmul,crc32"
#define TARGET __attribute__((target(FEATURES)))
#define NARROW static inline TARGET
#define WIDE static inline __attribute__((target(FEATURES ",vpclmulqdq")))

/* To fold over n bits: x^(n + 31) for the first eight bytes, x^(n - 33) for the second. */
typedef struct fold_keys {
    uint64_t over_16[2], over_64[2], over_128[2];
} fold_keys;

static const fold_keys castagnoli_keys = {
    {0xF20C0DFE, 0x493C7D27}, {0x740EEF02, 0x9E4ADDF8}, {0x6992CEA2, 0x0D3B6092}};
static const fold_keys zlib_keys = {
    {0xAE689191, 0xCCAA009E}, {0x8F352D95, 0x1D9513D7}, {0x33FFF533, 0x910EEEC1}};

NARROW __m128i load(const void *from) {
    return _mm_loadu_si128(from);
}

NARROW __m128i fold(__m128i sum, __m128i key, __m128i onto) {
    return _mm_clmulepi64_si128(sum, key, 0x00) ^ onto ^ _mm_clmulepi64_si128(sum, key, 0x11);
}

/* `size` is a multiple of 64, and not 0. */
NARROW __m128i fold_narrow(const fold_keys *keys, uint32_t remainder, const uint8_t *data,
                           size_t size) {
    __m128i sums[4];
    for (size_t i = 0; i < 4; i++)
        sums[i] = load(data + 16 * i);
    sums[0] ^= _mm_cvtsi32_si128((int)remainder);
    for (size_t at = 64; at < size; at += 64)
        for (size_t i = 0; i < 4; i++)
            sums[i] = fold(sums[i], load(keys->over_64), load(data + at + 16 * i));
    for (size_t i = 1; i < 4; i++)
        sums[i] = fold(sums[i - 1], load(keys->over_16), sums[i]);
    return sums[3];
}

typedef struct wide_sums {
    __m256i part[4];
} wide_sums;

WIDE wide_sums wide_start(uint32_t remainder, const uint8_t *data) {
    wide_sums sums;
    for (size_t i = 0; i < 4; i++)
        sums.part[i] = _mm256_loadu_si256((const void *)(data + 32 * i));
    sums.part[0] ^= _mm256_set_epi64x(0, 0, 0, remainder);
    return sums;
}

WIDE void wide_step(const fold_keys *keys, wide_sums *sums, const uint8_t *data) {
    __m256i key = _mm256_broadcastsi128_si256(load(keys->over_128));
    for (size_t i = 0; i < 4; i++)
        sums->part[i] = _mm256_clmulepi64_epi128(sums->part[i], key, 0x00) ^
                        _mm256_loadu_si256((const void *)(data + 32 * i)) ^
                        _mm256_clmulepi64_epi128(sums->part[i], key, 0x11);
}

WIDE __m128i wide_finish(const fold_keys *keys, wide_sums sums) {
    return fold_narrow(keys, 0, (const uint8_t *)&sums, sizeof sums);
}

/* `size` is a multiple of 128, and not 0. */
WIDE __m128i fold_wide(const fold_keys *keys, uint32_t remainder, const uint8_t *data,
                       size_t size) {
    wide_sums sums = wide_start(remainder, data);
    for (size_t at = 128; at < size; at += 128)
        wide_step(keys, &sums, data + at);
    return wide_finish(keys, sums);
}

/* `plain` takes what is too short to fold. */
NARROW uint32_t by_folding(const fold_keys *keys, wb_crc_kernel *plain, uint32_t remainder,
                           const uint8_t *data, size_t size) {
    size_t folded = size - size % 128;
    if (folded == 0)
        return plain(remainder, data, size);
    __m128i last = wb_cpu_has(WB_CPU_VPCLMUL) ? fold_wide(keys, remainder, data, folded)
                                              : fold_narrow(keys, remainder, data, folded);
    return plain(plain(0, (const uint8_t *)&last, sizeof last), data + folded, size - folded);
}

TARGET uint32_t wb_crc32_x86(uint32_t remainder, const uint8_t *data, size_t size) {
    return by_folding(&zlib_keys, wb_crc32_portable, remainder, data, size);
}

NARROW uint32_t one_chain(uint32_t remainder, const uint8_t *data, size_t size) {
    for (; size >= 8; data += 8, size -= 8)
        remainder = (uint32_t)_mm_crc32_u64(remainder, wb_load_u64(data));
    for (; size; data++, size--)
        remainder = _mm_crc32_u8(remainder, *data);
    return remainder;
}

/* The crc32 instruction takes three cycles and can start every cycle, so three chains run side by
 * side, each over its own piece. It has its own unit, so a fourth part can be folded meanwhile. */
enum { CHAINS = 3, CHAIN_SIZE = 4096, CHAIN_STEP = 32, STEPS = CHAIN_SIZE / CHAIN_STEP };
enum { NARROW_STRIPE = CHAINS * CHAIN_SIZE };
enum { FOLDED_SIZE = STEPS * 128, WIDE_STRIPE = FOLDED_SIZE + NARROW_STRIPE };

NARROW void chains_step(uint64_t chains[CHAINS], const uint8_t *data) {
    for (size_t at = 0; at < CHAIN_STEP; at += 8)
        for (size_t i = 0; i < CHAINS; i++)
            chains[i] = _mm_crc32_u64(chains[i], wb_load_u64(data + i * CHAIN_SIZE + at));
}

NARROW uint32_t chains_join(uint32_t remainder, const uint64_t chains[CHAINS]) {
    const __m128i key = _mm_set_epi64x(0, 0x82F89C77); /* x^(8 CHAIN_SIZE - 33) */
    for (size_t i = 0; i < CHAINS; i++) {
        __m128i moved = _mm_clmulepi64_si128(_mm_cvtsi32_si128((int)remainder), key, 0x00);
        remainder = (uint32_t)(_mm_crc32_u64(0, (uint64_t)_mm_cvtsi128_si64(moved)) ^ chains[i]);
    }
    return remainder;
}

/* A step's share of the next stripe. The processor's prefetcher loses track of such short runs. It
 * goes to the second-level cache, as two stripes overflow the first. */
NARROW void fetch_ahead(const uint8_t *upcoming, size_t stripe, size_t step) {
    size_t share = stripe / STEPS;
    for (size_t at = 0; at < share; at += 64)
        _mm_prefetch((const char *)upcoming + step * share + at, _MM_HINT_T1);
}

/* A prefetch is dropped where a page is not mapped yet. A read maps it and its neighbours. */
NARROW void map_ahead(const uint8_t *upcoming, size_t stripe) {
    (void)*(const volatile uint8_t *)(upcoming + stripe - 1);
}

NARROW uint32_t narrow_stripe(uint32_t remainder, const uint8_t *data, const uint8_t *upcoming) {
    uint64_t chains[CHAINS] = {0};
    for (size_t step = 0; step < STEPS; step++) {
        fetch_ahead(upcoming, NARROW_STRIPE, step);
        chains_step(chains, data + step * CHAIN_STEP);
    }
    return chains_join(remainder, chains);
}

WIDE uint32_t wide_stripe(uint32_t remainder, const uint8_t *data, const uint8_t *upcoming) {
    uint64_t chains[CHAINS] = {0};
    wide_sums sums = wide_start(remainder, data);
    chains_step(chains, data + FOLDED_SIZE);
    for (size_t step = 1; step < STEPS; step++) {
        fetch_ahead(upcoming, WIDE_STRIPE, step);
        wide_step(&castagnoli_keys, &sums, data + step * 128);
        chains_step(chains, data + FOLDED_SIZE + step * CHAIN_STEP);
    }
    __m128i last = wide_finish(&castagnoli_keys, sums);
    return chains_join(one_chain(0, (const uint8_t *)&last, sizeof last), chains);
}

TARGET uint32_t wb_crc32c_x86(uint32_t remainder, const uint8_t *data, size_t size) {
    bool wide = wb_cpu_has(WB_CPU_VPCLMUL);
    size_t stripe = wide ? WIDE_STRIPE : NARROW_STRIPE;
    for (; size >= stripe; data += stripe, size -= stripe) {
        const uint8_t *upcoming = size >= 2 * stripe ? data + stripe : data;
        map_ahead(upcoming, stripe);
        remainder = (wide ? wide_stripe : narrow_stripe)(remainder, data, upcoming);
    }
    return by_folding(&castagnoli_keys, one_chain, remainder, data, size);
}
#endif
