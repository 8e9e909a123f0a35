/* How the AVX-512 block decoders write their values: as f32, or narrowed while in the registers. */
#ifndef WB_CODEC_AVX512_EMIT_H
#define WB_CODEC_AVX512_EMIT_H

#include "codec/avx512/decode.h"
#include "codec/half.h"

typedef uint16_t u16x16 __attribute__((vector_size(32)));

#define HALF_LANE ((u16x16){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15})

/* Where a block decoder's values go. `as` and `streamed` are constants in each kernel. */
typedef struct sink {
    uint8_t *next;
    wb_encoding_id as;
    bool streamed;
    bool may_be_subnormal; /* as an f32, which no whole multiple of an f16 or an fp8 is */
} sink;

/* Says that the next values are whole multiples of an f32, so subnormal only if that is. */
INLINE void expect_multiples(sink *out, float scale) {
    out->may_be_subnormal = (wb_f32_bits(scale) & 0x7F800000) == 0;
}

/* The bf16 is in the top half of each lane. */
INLINE __m512i round_to_bf16(__m512 values) {
    typedef uint32_t u32x16 __attribute__((vector_size(64)));
    u32x16 bits = (u32x16)values, rounded = bits + 0x7FFF + (bits >> 16 & 1);
    __mmask16 is_nan = _mm512_cmp_ps_mask(values, values, _CMP_UNORD_Q);
    return _mm512_mask_or_epi32((__m512i)rounded, is_nan, (__m512i)bits,
                                _mm512_set1_epi32(0x00400000));
}

/* By the bits: a test of the class would miss them where the caller has them read as zeros. */
INLINE __mmask16 subnormals(__m512 values) {
    __mmask16 tiny = _mm512_testn_epi32_mask((__m512i)values, _mm512_set1_epi32(0x7F800000));
    return _mm512_mask_test_epi32_mask(tiny, (__m512i)values, _mm512_set1_epi32(0x007FFFFF));
}

/* For bf16 the processor must have WB_CPU_BF16. That instruction takes a subnormal for zero, so
 * those go the slow way. It is written in assembly, so that the kernels need no further target. */
INLINE __m256i narrow(const sink *out, __m512 values) {
    if (out->as == WB_F16)
        return _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
    if (out->may_be_subnormal && __builtin_expect(subnormals(values), 0))
        return _mm512_cvtepi32_epi16(_mm512_srli_epi32(round_to_bf16(values), 16));
    __m256i halves;
    __asm__("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(values));
    return halves;
}

INLINE void emit_halves(sink *out, __m256i halves) {
    if (out->streamed) { /* in two, as NumPy's arrays are aligned to only 16 bytes */
        _mm_stream_si128((void *)out->next, _mm256_castsi256_si128(halves));
        _mm_stream_si128((void *)(out->next + 16), _mm256_extracti128_si256(halves, 1));
    } else {
        _mm256_storeu_si256((void *)out->next, halves);
    }
    out->next += sizeof halves;
}

/* The next sixteen values. */
INLINE void emit(sink *out, __m512 values) {
    if (out->as == WB_F32) {
        put((float *)(void *)out->next, values);
        out->next += sizeof values;
    } else {
        emit_halves(out, narrow(out, values));
    }
}

/* Where codes pick among sixteen levels, it is the levels that are narrowed, and once for all the
 * calls that share them. Here the codes are the nibbles at bit `shift` of sixteen bytes. */
INLINE void emit_levels(sink *out, __m512 levels, const uint8_t *bytes, int shift) {
    if (out->as == WB_F32) {
        emit(out, pick(levels, widen(bytes) >> shift));
    } else {
        u16x16 codes = (u16x16)_mm256_cvtepu8_epi16(load_16(bytes)) >> shift;
        emit_halves(out, _mm256_permutexvar_epi16((__m256i)codes, narrow(out, levels)));
    }
}

/* The same for the two bits at `shift`, which pick among quarter number `quarter` of the levels. */
INLINE void emit_four_levels(sink *out, __m512 levels, int quarter, const uint8_t *bytes,
                             int shift) {
    if (out->as == WB_F32) {
        emit(out, pick(levels, (widen(bytes) >> shift & 3) | 4 * quarter));
    } else {
        u16x16 codes = (u16x16)_mm256_cvtepu8_epi16(load_16(bytes)) >> shift;
        codes = (codes & 3) | (uint16_t)(4 * quarter);
        emit_halves(out, _mm256_permutexvar_epi16((__m256i)codes, narrow(out, levels)));
    }
}

/* The same for the nibbles of eight bytes: low, high, low, high. */
INLINE void emit_levels_in_order(sink *out, __m512 levels, const uint8_t *bytes) {
    if (out->as == WB_F32) {
        emit(out, pick(levels, nibbles_of(bytes)));
    } else {
        __m256i repeated = _mm256_set1_epi64x((long long)wb_load_u64(bytes));
        u16x16 codes =
            (u16x16)_mm256_shuffle_epi8(repeated, (__m256i)(HALF_LANE / 2)) >> HALF_LANE % 2 * 4;
        emit_halves(out, _mm256_permutexvar_epi16((__m256i)codes, narrow(out, levels)));
    }
}

/* The same for the pairs of bits of four bytes, where the levels repeat after four. */
INLINE void emit_pairs_in_order(sink *out, __m512 levels, const uint8_t *bytes) {
    if (out->as == WB_F32) {
        emit(out, pick(levels, repeat_word(bytes) >> 2 * LANE));
    } else {
        __m256i repeated = _mm256_set1_epi32((int)wb_load_u32(bytes));
        u16x16 codes =
            (u16x16)_mm256_shuffle_epi8(repeated, (__m256i)(HALF_LANE / 4)) >> HALF_LANE % 4 * 2;
        emit_halves(out, _mm256_permutexvar_epi16((__m256i)codes, narrow(out, levels)));
    }
}

/* 32 values from the low nibbles of sixteen bytes, then the high ones. */
INLINE void emit_nibbles(sink *out, const uint8_t *nibbles, __m512 levels) {
    uint8_t bytes[16]; /* read once, though the stores might alias it */
    memcpy(bytes, nibbles, sizeof bytes);
    emit_levels(out, levels, bytes, 0);
    emit_levels(out, levels, bytes, 4);
}

/* Each kernel gets its own copy of all that it calls, but for a sanitizer's build, which that would
 * make ten times as long. */
#if defined(WB_SANITIZED)
#define WHOLE_KERNEL KERNEL
#else
#define WHOLE_KERNEL __attribute__((flatten)) KERNEL
#endif

#define DECODER_16(name, suffix, as)                                                         \
    WHOLE_KERNEL name##_to_##suffix(const uint8_t *restrict in, size_t count, bool streamed, \
                                    uint8_t *restrict out) {                                 \
        if (streamed) {                                                                      \
            emit_##name(in, count, &(sink){out, as, true, false});                           \
            _mm_sfence();                                                                    \
        } else {                                                                             \
            emit_##name(in, count, &(sink){out, as, false, false});                          \
        }                                                                                    \
    }

/* Begins a function that emits the values of `count` blocks, and makes a kernel of it for each type
 * of output. */
#define DECODER(name)                                                                           \
    INLINE void emit_##name(const uint8_t *restrict in, size_t count, sink *out);               \
    WHOLE_KERNEL decode_##name(const uint8_t *restrict in, size_t count, float *restrict out) { \
        emit_##name(in, count, &(sink){(uint8_t *)out, WB_F32, false, false});                  \
    }                                                                                           \
    DECODER_16(name, f16, WB_F16)                                                               \
    DECODER_16(name, bf16, WB_BF16)                                                             \
    INLINE void emit_##name(const uint8_t *restrict in, size_t count, sink *out)

#define OFFER(table, id, name)                                                          \
    ((table)->to_f32[id] = decode_##name, (table)->straight_to_f16[id] = name##_to_f16, \
     (table)->straight_to_bf16[id] = wb_cpu_has(WB_CPU_BF16) ? name##_to_bf16 : NULL)

#endif
