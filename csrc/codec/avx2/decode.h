/* What the AVX2 decoders share.
 *
 * Most of them work on 32 one-byte codes at a time and widen last. Byte shuffles cannot cross the
 * halves of a register, so the codes are kept dealt: alternate runs of four go to the low half and
 * the high half. One shuffle then moves any eight consecutive codes into eight 32-bit lanes.
 *
 * It puts each code in its lane's top byte, which keeps the sign for free and makes the number 2^24
 * times too large. Scales are shrunk to match; that is exact, as they are far from underflow.
 * Likewise a code times a scale is exact in f32, so fusing an addition with it changes no bit. */
#ifndef WB_CODEC_AVX2_DECODE_H
#define WB_CODEC_AVX2_DECODE_H

#include <immintrin.h>

#include "base/cpu.h"
#include "codec/decoders.h"
#include "codec/levels.h"

#define KERNEL static WB_TARGET_AVX2 void
#define INLINE static inline __attribute__((always_inline)) WB_TARGET_AVX2
#define UNROLLED _Pragma("GCC unroll 8")

#define SHRINK 0x1p-24f

INLINE __m128i load_8(const void *from) {
    return _mm_loadl_epi64(from);
}

INLINE __m128i load_16(const void *from) {
    return _mm_loadu_si128(from);
}

INLINE __m256i load_32(const void *from) {
    return _mm256_loadu_si256(from);
}

INLINE __m256i repeat_4(const void *from) {
    return _mm256_set1_epi32((int)wb_load_u32(from));
}

INLINE __m256i repeat_8(const void *from) {
    return _mm256_set1_epi64x((long long)wb_load_u64(from));
}

INLINE __m256i repeat_16(const void *from) {
    return _mm256_broadcastsi128_si256(load_16(from));
}

INLINE __m256 repeat_f16(const void *from) {
    return _mm256_cvtph_ps(_mm_set1_epi16((short)wb_load_u16(from)));
}

INLINE __m256 times(__m256 values, float factor) {
    return _mm256_mul_ps(values, _mm256_set1_ps(factor));
}

INLINE __m256 signed_bytes_as_floats(__m128i bytes) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes));
}

/* Lane i of a word that all lanes hold, moved down by `first + i * step` bits. */
INLINE __m256i staggered(__m256i word, int first, int step) {
    __m256i steps =
        _mm256_setr_epi32(0, step, 2 * step, 3 * step, 4 * step, 5 * step, 6 * step, 7 * step);
    return _mm256_srlv_epi32(word, _mm256_add_epi32(steps, _mm256_set1_epi32(first)));
}

/* Lane i gets the field of `width` bits that starts at bit i * width. */
INLINE __m256i fields_of(__m256i word, int width) {
    return _mm256_and_si256(staggered(word, 0, width), _mm256_set1_epi32((1 << width) - 1));
}

/* In each byte, moves `width` bits from position `from` to position `to`, and clears the rest. */
INLINE __m256i move_bits(__m256i bytes, int width, int from, int to) {
    __m256i moved =
        from > to ? _mm256_srli_epi16(bytes, from - to) : _mm256_slli_epi16(bytes, to - from);
    return _mm256_and_si256(moved, _mm256_set1_epi8((char)(((1 << width) - 1) << to)));
}

INLINE __m256 negated(__m256 values) {
    return _mm256_xor_ps(values, _mm256_set1_ps(-0.0f));
}

/* One permutation across the halves would do, but it is slower on AMD's cores. */
INLINE __m256i load_dealt(const uint8_t *from) {
    __m256 a = _mm256_castsi256_ps(repeat_16(from)), b = _mm256_castsi256_ps(repeat_16(from + 16));
    __m256 even = _mm256_shuffle_ps(a, b, 0x88), odd = _mm256_shuffle_ps(a, b, 0xDD);
    return _mm256_castps_si256(_mm256_blend_ps(even, odd, 0xF0));
}

/* Four words, picked by `order` from sixteen bytes for each half, then cut down to nibbles. */
INLINE __m256i pick_nibbles(const uint8_t *from, __m256i order, __m256i shifts) {
    __m256i first_bytes = _mm256_mullo_epi32(order, _mm256_set1_epi32(0x04040404));
    __m256i picks = _mm256_add_epi32(first_bytes, _mm256_set1_epi32(0x03020100));
    __m256i words = _mm256_shuffle_epi8(repeat_16(from), picks);
    return _mm256_and_si256(_mm256_srlv_epi32(words, shifts), _mm256_set1_epi8(15));
}

/* The low nibbles of sixteen bytes and then their high nibbles, dealt. */
INLINE __m256i load_nibbles(const uint8_t *from) {
    return pick_nibbles(from, _mm256_setr_epi32(0, 2, 0, 2, 1, 3, 1, 3),
                        _mm256_setr_epi32(0, 0, 4, 4, 0, 0, 4, 4));
}

/* Signed codes 8 * octet and up, times 2^24. */
INLINE __m256 widen(__m256i dealt, int octet) {
    int first = 0x00808080 + (4 * octet << 24), step = 1 << 24;
    __m128i picks = _mm_setr_epi32(first, first + step, first + 2 * step, first + 3 * step);
    return _mm256_cvtepi32_ps(_mm256_shuffle_epi8(dealt, _mm256_set_m128i(picks, picks)));
}

/* Sixteen codes times one shrunk scale, and sixteen times another. */
INLINE void put_scaled(__m256i dealt, __m256 first, __m256 second, float *out) {
    UNROLLED
    for (int octet = 0; octet < 4; octet++, out += 8)
        _mm256_storeu_ps(out, _mm256_mul_ps(widen(dealt, octet), octet < 2 ? first : second));
}

INLINE void put_offset(__m256i dealt, __m256 scale, __m256 offset, float *out) {
    UNROLLED
    for (int octet = 0; octet < 4; octet++, out += 8)
        _mm256_storeu_ps(out, _mm256_fmadd_ps(widen(dealt, octet), scale, offset));
}

/* 32 signed bytes in their stored order, times a scale that is not shrunk. */
INLINE void put_bytes(const uint8_t *codes, __m256 scale, float *out) {
    UNROLLED
    for (int i = 0; i < 32; i += 8)
        _mm256_storeu_ps(out + i, _mm256_mul_ps(signed_bytes_as_floats(load_8(codes + i)), scale));
}

/* One row of a plane of 2-bit codes (see the scalar K-quants), each picking one of the four levels
 * that both halves of `first`, and for the last sixteen `second`, hold. */
INLINE void put_two_bit_row(const uint8_t *run, int row, __m256 first, __m256 second, float *out) {
    UNROLLED
    for (int i = 0; i < 32; i += 8) {
        __m256i codes = _mm256_srli_epi32(_mm256_cvtepu8_epi32(load_8(run + i)), 2 * row);
        _mm256_storeu_ps(out + i, _mm256_permutevar_ps(i < 16 ? first : second, codes));
    }
}

/* A kernel for blocks of 256 values in two stages: `unpack` turns a block's packed fields into a
 * `type` in memory, from which `put` writes the values. The first runs a block ahead, so that its
 * long chain of dependent steps overlaps the stores of the second. */
#define DEFINE_STAGED(name, block_bytes, type, unpack, put)                      \
    KERNEL name(const uint8_t *restrict in, size_t count, float *restrict out) { \
        type unpacked[2];                                                        \
        if (count)                                                               \
            unpack(in, &unpacked[0]);                                            \
        for (size_t i = 0; i < count; i++, in += (block_bytes), out += 256) {    \
            if (i + 1 < count)                                                   \
                unpack(in + (block_bytes), &unpacked[(i + 1) % 2]);              \
            put(in, &unpacked[i % 2], out);                                      \
        }                                                                        \
    }

#endif
