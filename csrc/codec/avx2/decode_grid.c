/* The 1- to 3-bit i-quants. Gathers are slow, so each point is loaded by an index from memory. */
#include "codec/decoders.h"

#if defined(__x86_64__)
#include "codec/avx2/decode.h"

typedef struct points {
    _Alignas(32) float scales[16];
    uint16_t indexes[64];
    uint8_t signs[32];
    float shifts[32];
} points;

INLINE void store_32(void *to, __m256i bytes) {
    _mm256_store_si256(to, bytes);
}

/* unit * (2s + 1), for eight s. */
INLINE void store_scales(float *to, __m256i s, __m256 unit) {
    __m256i odd = _mm256_add_epi32(_mm256_add_epi32(s, s), _mm256_set1_epi32(1));
    _mm256_store_ps(to, _mm256_mul_ps(_mm256_cvtepi32_ps(odd), unit));
}

INLINE void store_nibble_scales(float *to, const uint8_t *nibbles, __m256 unit) {
    store_scales(to, fields_of(repeat_4(nibbles), 4), unit);
}

/* Sixteen indexes, from their low bytes and from 16-bit lanes that hold the bits above those at
 * position 8, among other bits. */
INLINE void store_indexes(uint16_t *to, const uint8_t *low, __m256i top, int top_bits) {
    __m256i mask = _mm256_set1_epi16((short)(((1 << top_bits) - 1) << 8));
    store_32(to, _mm256_or_si256(_mm256_cvtepu8_epi16(load_16(low)), _mm256_and_si256(top, mask)));
}

/* Adds the eighth sign to each byte of seven. */
INLINE __m256i even_signs(__m256i sevens) {
    const __m256i parity = _mm256_set_epi64x(0x0080800080000080, (long long)0x8000008000808000,
                                             0x0080800080000080, (long long)0x8000008000808000);
    __m256i folded = move_bits(_mm256_xor_si256(sevens, _mm256_srli_epi16(sevens, 4)), 4, 0, 0);
    return _mm256_or_si256(sevens, _mm256_shuffle_epi8(parity, folded));
}

/* Eight words, each with four times seven signs and a scale. */
INLINE void unpack_words(__m256i words, __m256 unit, points *out) {
    __m256i sevens = _mm256_setzero_si256();
    UNROLLED
    for (int i = 0; i < 4; i++) {
        __m256i mask = _mm256_set1_epi32(127 << 8 * i);
        sevens = _mm256_or_si256(sevens, _mm256_and_si256(_mm256_slli_epi32(words, i), mask));
    }
    store_32(out->signs, even_signs(sevens));
    store_scales(out->scales, _mm256_srli_epi32(words, 28), unit);
}

INLINE __m128i two_quads(const int8_t *first, const int8_t *second) {
    return _mm_insert_epi32(_mm_cvtsi32_si128((int)wb_load_u32(first)), (int)wb_load_u32(second),
                            1);
}

/* Negates each lane for which bit `first + lane` is set in the word that they all hold. */
INLINE __m256 flipped(__m256 values, __m256i word, int first) {
    __m256i shifts =
        _mm256_sub_epi32(_mm256_set1_epi32(31 - first), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    __m256 signs = _mm256_castsi256_ps(_mm256_sllv_epi32(word, shifts));
    return _mm256_xor_ps(values, _mm256_and_ps(signs, _mm256_set1_ps(-0.0f)));
}

/* Four octets of magnitudes, with one scale for the first two and one for the others. */
INLINE void put_signed(const __m128i octets[4], const uint8_t *signs, float first, float second,
                       float *out) {
    __m256i bits = repeat_4(signs);
    UNROLLED
    for (int i = 0; i < 4; i++, out += 8) {
        __m256 scale = _mm256_set1_ps(i < 2 ? first : second);
        __m256 signed_scale = flipped(scale, bits, 8 * i);
        _mm256_storeu_ps(out, _mm256_mul_ps(signed_bytes_as_floats(octets[i]), signed_scale));
    }
}

/* Runs the put_signed of each 32 values; `octet` is an expression of `row` and `i`. */
#define PUT_SIGNED_ROWS(octet, signs, first, second)                                         \
    do {                                                                                     \
        for (size_t row = 0; row < 8; row++) {                                               \
            __m128i octets[4];                                                               \
            UNROLLED                                                                         \
            for (size_t i = 0; i < 4; i++)                                                   \
                octets[i] = octet;                                                           \
            put_signed(octets, (signs) + 4 * row, from->scales[first], from->scales[second], \
                       out + 32 * row);                                                      \
        }                                                                                    \
    } while (0)

INLINE void iq2_xxs_points(const uint8_t *in, points *out) {
    __m256 words = _mm256_shuffle_ps(_mm256_castsi256_ps(load_32(in + 2)),
                                     _mm256_castsi256_ps(load_32(in + 34)), 0xDD);
    unpack_words(_mm256_permute4x64_epi64(_mm256_castps_si256(words), 0xD8),
                 times(repeat_f16(in), 0.125f), out);
}

INLINE void iq2_xxs_values(const uint8_t *in, const points *from, float *out) {
    PUT_SIGNED_ROWS(load_8(wb_iq2_xxs_grid[in[2 + 8 * row + i]]), from->signs, row, row);
}

INLINE void iq2_xs_points(const uint8_t *in, points *out) {
    __m256i first = load_32(in + 2), second = load_32(in + 34), index = _mm256_set1_epi16(511);
    __m256i sevens = _mm256_packus_epi16(_mm256_srli_epi16(first, 9), _mm256_srli_epi16(second, 9));
    __m256 unit = times(repeat_f16(in), 0.125f);
    store_32(out->signs, even_signs(_mm256_permute4x64_epi64(sevens, 0xD8)));
    store_32(out->indexes, _mm256_and_si256(first, index));
    store_32(out->indexes + 16, _mm256_and_si256(second, index));
    store_nibble_scales(out->scales, in + 66, unit);
    store_nibble_scales(out->scales + 8, in + 70, unit);
}

INLINE void iq2_xs_values(const uint8_t *in, const points *from, float *out) {
    (void)in;
    PUT_SIGNED_ROWS(load_8(wb_iq2_xs_grid[from->indexes[4 * row + i]]), from->signs, 2 * row,
                    2 * row + 1);
}

/* Every four 16-bit lanes get one of four bytes. Multiplying stands in for a shift by lane; the
 * second copy of the byte lands above the bits that are kept. */
INLINE void iq2_s_points(const uint8_t *in, points *out) {
    const __m256i picks =
        _mm256_setr_epi64x(0, 0x0101010101010101, 0x0202020202020202, 0x0303030303030303);
    __m256 unit = times(repeat_f16(in), 0.125f);
    UNROLLED
    for (size_t half = 0; half < 2; half++) {
        __m256i top = _mm256_shuffle_epi8(repeat_4(in + 66 + 4 * half), picks);
        top = _mm256_mullo_epi16(top, _mm256_set1_epi64x(0x0004001000400100));
        store_indexes(out->indexes + 16 * half, in + 2 + 16 * half, top, 2);
        store_nibble_scales(out->scales + 8 * half, in + 74 + 4 * half, unit);
    }
}

INLINE void iq2_s_values(const uint8_t *in, const points *from, float *out) {
    PUT_SIGNED_ROWS(load_8(wb_iq2_s_grid[from->indexes[4 * row + i]]), in + 34, 2 * row,
                    2 * row + 1);
}

INLINE void iq3_xxs_points(const uint8_t *in, points *out) {
    unpack_words(load_32(in + 66), times(repeat_f16(in), 0.25f), out);
}

INLINE void iq3_xxs_values(const uint8_t *in, const points *from, float *out) {
    PUT_SIGNED_ROWS(two_quads(wb_iq3_xxs_grid[in[2 + 8 * row + 2 * i]],
                              wb_iq3_xxs_grid[in[3 + 8 * row + 2 * i]]),
                    from->signs, row, row);
}

INLINE void iq3_s_points(const uint8_t *in, points *out) {
    const __m256i to_ninth =
        _mm256_setr_epi16(256, 128, 64, 32, 16, 8, 4, 2, 256, 128, 64, 32, 16, 8, 4, 2);
    __m256i ninth_bits = repeat_8(in + 66);
    UNROLLED
    for (size_t i = 0; i < 4; i++) {
        __m256i picks =
            _mm256_set_m128i(_mm_set1_epi8((char)(2 * i + 1)), _mm_set1_epi8((char)(2 * i)));
        __m256i top = _mm256_mullo_epi16(_mm256_shuffle_epi8(ninth_bits, picks), to_ninth);
        store_indexes(out->indexes + 16 * i, in + 2 + 16 * i, top, 1);
    }
    store_nibble_scales(out->scales, in + 106, repeat_f16(in));
}

INLINE void iq3_s_values(const uint8_t *in, const points *from, float *out) {
    PUT_SIGNED_ROWS(two_quads(wb_iq3_s_grid[from->indexes[8 * row + 2 * i]],
                              wb_iq3_s_grid[from->indexes[8 * row + 2 * i + 1]]),
                    in + 74, row, row);
}

INLINE void put_shifted(size_t index, float shift, float scale, float *out) {
    __m256 point = signed_bytes_as_floats(load_8(wb_iq1_grid[index]));
    _mm256_storeu_ps(out, times(_mm256_add_ps(point, _mm256_set1_ps(shift)), scale));
}

/* An eighth, with the sign of each lane. */
INLINE void store_shifts(float *to, __m256i signs) {
    __m256 sign = _mm256_and_ps(_mm256_castsi256_ps(signs), _mm256_set1_ps(-0.0f));
    _mm256_store_ps(to, _mm256_or_ps(sign, _mm256_set1_ps(0.125f)));
}

/* Every four 16-bit lanes get one of four words, and the field that each needs goes to the top. */
INLINE void iq1_s_points(const uint8_t *in, points *out) {
    const __m256i picks = _mm256_setr_epi64x(0x0100010001000100, 0x0302030203020302,
                                             0x0504050405040504, 0x0706070607060706);
    UNROLLED
    for (size_t half = 0; half < 2; half++) {
        __m256i top = _mm256_shuffle_epi8(repeat_8(in + 34 + 8 * half), picks);
        top = _mm256_mullo_epi16(top, _mm256_set1_epi64x(0x0010008004002000));
        store_indexes(out->indexes + 16 * half, in + 2 + 16 * half, _mm256_srli_epi16(top, 5), 3);
    }
    __m256i words = _mm256_cvtepi16_epi32(load_16(in + 34));
    store_shifts(out->shifts, words);
    store_scales(out->scales, _mm256_and_si256(_mm256_srli_epi32(words, 12), _mm256_set1_epi32(7)),
                 repeat_f16(in));
}

INLINE void iq1_s_values(const uint8_t *in, const points *from, float *out) {
    (void)in;
    for (size_t row = 0; row < 8; row++) {
        UNROLLED
        for (size_t i = 0; i < 4; i++, out += 8)
            put_shifted(from->indexes[4 * row + i], from->shifts[row], from->scales[row], out);
    }
}

INLINE void iq1_m_points(const uint8_t *in, points *out) {
    __m256i pairs = _mm256_cvtepu8_epi16(load_16(in + 32));
    __m256i nibbles = move_bits(_mm256_or_si256(pairs, _mm256_slli_epi16(pairs, 4)), 4, 0, 0);
    const __m128i halves[2] = {_mm256_castsi256_si128(nibbles),
                               _mm256_extracti128_si256(nibbles, 1)};
    uint16_t d_bits = wb_iq1_m_scale_bits(wb_load_u64(in + 48));
    UNROLLED
    for (size_t i = 0; i < 4; i++)
        store_shifts(out->shifts + 8 * i,
                     _mm256_sllv_epi32(repeat_4(in + 32 + 4 * i),
                                       _mm256_setr_epi32(28, 24, 20, 16, 12, 8, 4, 0)));
    UNROLLED
    for (size_t half = 0; half < 2; half++) {
        __m256i top = _mm256_slli_epi16(_mm256_cvtepu8_epi16(halves[half]), 8);
        __m256i s = _mm256_srlv_epi32(repeat_4(in + 48 + 4 * half),
                                      _mm256_setr_epi32(0, 3, 6, 9, 16, 19, 22, 25));
        store_indexes(out->indexes + 16 * half, in + 16 * half, top, 3);
        store_scales(out->scales + 8 * half, _mm256_and_si256(s, _mm256_set1_epi32(7)),
                     repeat_f16(&d_bits));
    }
}

INLINE void iq1_m_values(const uint8_t *in, const points *from, float *out) {
    (void)in;
    for (size_t row = 0; row < 8; row++) {
        const float scales[2] = {from->scales[2 * row], from->scales[2 * row + 1]};
        UNROLLED
        for (size_t i = 0; i < 4; i++, out += 8)
            put_shifted(from->indexes[4 * row + i], from->shifts[4 * row + i], scales[i / 2], out);
    }
}

DEFINE_STAGED(decode_iq1_s, 50, points, iq1_s_points, iq1_s_values)
DEFINE_STAGED(decode_iq1_m, 56, points, iq1_m_points, iq1_m_values)
DEFINE_STAGED(decode_iq2_xxs, 66, points, iq2_xxs_points, iq2_xxs_values)
DEFINE_STAGED(decode_iq2_xs, 74, points, iq2_xs_points, iq2_xs_values)
DEFINE_STAGED(decode_iq2_s, 82, points, iq2_s_points, iq2_s_values)
DEFINE_STAGED(decode_iq3_xxs, 98, points, iq3_xxs_points, iq3_xxs_values)
DEFINE_STAGED(decode_iq3_s, 110, points, iq3_s_points, iq3_s_values)

void wb_avx2_grid_decoders(wb_decoders *table) {
    table->to_f32[WB_IQ1_S] = decode_iq1_s;
    table->to_f32[WB_IQ1_M] = decode_iq1_m;
    table->to_f32[WB_IQ2_XXS] = decode_iq2_xxs;
    table->to_f32[WB_IQ2_XS] = decode_iq2_xs;
    table->to_f32[WB_IQ2_S] = decode_iq2_s;
    table->to_f32[WB_IQ3_XXS] = decode_iq3_xxs;
    table->to_f32[WB_IQ3_S] = decode_iq3_s;
}
#endif
