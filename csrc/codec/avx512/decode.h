/* What the AVX-512 decoders share. The scalar decoders describe the layouts.
 *
 * They fuse a multiply with an add only where the product is exact, so the bits stay the same. */
#ifndef WB_CODEC_AVX512_DECODE_H
#define WB_CODEC_AVX512_DECODE_H

#include <immintrin.h>

#include "base/cpu.h"
#include "codec/decoders.h"
#include "codec/levels.h"

#define INLINE static inline WB_TARGET_AVX512
#define UNROLLED _Pragma("GCC unroll 16")
#define KERNEL static WB_TARGET_AVX512 void

typedef int32_t i32x16 __attribute__((vector_size(64)));
typedef uint16_t u16x32 __attribute__((vector_size(64)));

/* Each lane's number. What is computed from these folds to a constant. */
#define LANE ((i32x16){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15})
#define SHORT_LANE                                                            \
    ((u16x32){0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15, \
              16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31})

INLINE __m128i load_8(const void *from) {
    return _mm_loadl_epi64(from);
}

INLINE __m128i load_16(const void *from) {
    return _mm_loadu_si128(from);
}

INLINE __m256i load_32(const void *from) {
    return _mm256_loadu_si256(from);
}

/* Straight into a mask register: compilers go by way of a general one, and the shuffle port. */
INLINE __mmask16 load_mask(const uint8_t *from) {
    __mmask16 mask;
    __asm__("kmovw %1, %0" : "=k"(mask) : "m"(*(const uint8_t(*)[2])from));
    return mask;
}

INLINE i32x16 widen(const void *bytes) {
    return (i32x16)_mm512_cvtepu8_epi32(load_16(bytes));
}

INLINE i32x16 repeat_word(const void *from) {
    return (i32x16)_mm512_set1_epi32((int)wb_load_u32(from));
}

INLINE __m512 floats(i32x16 whole) {
    return _mm512_cvtepi32_ps((__m512i)whole);
}

INLINE __m512 signed_floats(__m128i bytes) {
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(bytes));
}

/* Each lane's choice among sixteen. Bits above the lowest four are ignored. */
INLINE __m512 pick(__m512 levels, i32x16 codes) {
    return _mm512_permutexvar_ps((__m512i)codes, levels);
}

INLINE __m512 repeat_lane(__m512 values, size_t lane) {
    return pick(values, (i32x16){0} + (int)lane);
}

/* Each lane's choice among sixteen bytes. */
INLINE i32x16 pick_bytes(__m128i bytes, i32x16 indexes) {
    const int zero_the_rest = ~0x7F7F7FFF;
    return (i32x16)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(bytes),
                                       (__m512i)(indexes | zero_the_rest));
}

/* In the order low, high, low, high; the bits above each are junk. A load repeats eight bytes for
 * free, where pick_bytes would take a second shuffle. */
INLINE i32x16 nibbles_of(const uint8_t *eight_bytes) {
    __m512i repeated = _mm512_set1_epi64((long long)wb_load_u64(eight_bytes));
    return (i32x16)_mm512_shuffle_epi8(repeated, (__m512i)(LANE / 2)) >> LANE % 2 * 4;
}

INLINE void put(float *out, __m512 values) {
    _mm512_storeu_ps(out, values);
}

INLINE float half(const uint8_t *from) {
    return _cvtsh_ss(wb_load_u16(from));
}

/* Four f16 straight from memory, which is cheaper than one, where all eight bytes may be read. */
INLINE __m128 halves(const uint8_t *from) {
    return _mm_cvtph_ps(load_8(from));
}

#endif
