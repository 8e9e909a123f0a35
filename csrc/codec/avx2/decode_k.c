/* K-quants. Each works out the scales of all the groups in a block, then decodes their codes. */
#include "codec/decoders.h"

#if defined(__x86_64__)
#include "codec/avx2/decode.h"

typedef struct groups {
    _Alignas(32) float scales[16];
    float offsets[16];
} groups;

/* Sixteen signed bytes times d. */
INLINE void multiply_out(__m128i bytes, __m256 d, float out[16]) {
    _mm256_store_ps(out, _mm256_mul_ps(signed_bytes_as_floats(bytes), d));
    _mm256_store_ps(out + 8, _mm256_mul_ps(signed_bytes_as_floats(_mm_srli_si128(bytes, 8)), d));
}

INLINE void q2_k_groups(const uint8_t *in, groups *out) {
    __m128i packed = load_16(in), nibble = _mm_set1_epi8(15);
    multiply_out(_mm_and_si128(packed, nibble), repeat_f16(in + 80), out->scales);
    multiply_out(_mm_and_si128(_mm_srli_epi16(packed, 4), nibble), negated(repeat_f16(in + 82)),
                 out->offsets);
}

INLINE __m256 q2_k_levels(const groups *from, int group) {
    return _mm256_fmadd_ps(_mm256_setr_ps(0, 1, 2, 3, 0, 1, 2, 3),
                           _mm256_set1_ps(from->scales[group]),
                           _mm256_set1_ps(from->offsets[group]));
}

INLINE void q2_k_values(const uint8_t *in, const groups *from, float *out) {
    UNROLLED
    for (int row = 0; row < 8; row++, out += 32)
        put_two_bit_row(in + (row < 4 ? 16 : 48), row % 4, q2_k_levels(from, 2 * row),
                        q2_k_levels(from, 2 * row + 1), out);
}

INLINE void put_two_groups(__m256i codes, const groups *from, size_t row, float *out) {
    put_scaled(codes, _mm256_set1_ps(from->scales[2 * row]),
               _mm256_set1_ps(from->scales[2 * row + 1]), out + 32 * row);
}

/* Inverting the top bit of a code subtracts half its range, if that bit lands on its byte's sign.
 * q3_k and q6_k do so, which makes their codes 32 and 4 times too large. */
INLINE void q3_k_groups(const uint8_t *in, groups *out) {
    __m128i low = _mm_srlv_epi64(_mm256_castsi256_si128(repeat_8(in + 96)), _mm_set_epi64x(4, 0));
    __m128i top =
        _mm_srlv_epi32(_mm256_castsi256_si128(repeat_4(in + 104)), _mm_setr_epi32(0, 2, 4, 6));
    __m128i six_bit = _mm_or_si128(_mm_and_si128(low, _mm_set1_epi8(15)),
                                   _mm_slli_epi16(_mm_and_si128(top, _mm_set1_epi8(3)), 4));
    multiply_out(_mm_sub_epi8(six_bit, _mm_set1_epi8(32)), times(repeat_f16(in + 108), SHRINK / 32),
                 out->scales);
}

INLINE void q3_k_values(const uint8_t *in, const groups *from, float *out) {
    __m256i top = _mm256_xor_si256(load_dealt(in), _mm256_set1_epi8(-1));
    const __m256i low[2] = {load_dealt(in + 32), load_dealt(in + 64)};
    UNROLLED
    for (int row = 0; row < 8; row++) {
        __m256i codes =
            _mm256_or_si256(move_bits(top, 1, row, 7), move_bits(low[row / 4], 2, row % 4 * 2, 5));
        put_two_groups(codes, from, (size_t)row, out);
    }
}

INLINE void q6_k_groups(const uint8_t *in, groups *out) {
    multiply_out(load_16(in + 192), times(repeat_f16(in + 208), SHRINK / 4), out->scales);
}

INLINE void q6_k_values(const uint8_t *in, const groups *from, float *out) {
    UNROLLED
    for (size_t half = 0; half < 2; half++) {
        __m256i top = _mm256_xor_si256(load_dealt(in + 128 + 32 * half), _mm256_set1_epi8(-0x56));
        const __m256i low[2] = {load_dealt(in + 64 * half), load_dealt(in + 64 * half + 32)};
        UNROLLED
        for (int row = 0; row < 4; row++) {
            __m256i codes = _mm256_or_si256(move_bits(top, 2, 2 * row, 6),
                                            move_bits(low[row % 2], 4, row / 2 * 4, 2));
            put_two_groups(codes, from, 4 * half + (size_t)row, out);
        }
    }
}

/* As wb_unpack_k_scales: the scales, then the minimums. */
INLINE __m128i six_bit_numbers(const uint8_t *block) {
    __m128i words = load_16(block);
    __m128i low = _mm_srlv_epi32(_mm_shuffle_epi32(words, 0xED), _mm_setr_epi32(0, 0, 0, 4));
    __m128i top = _mm_srli_epi32(_mm_shuffle_epi32(words, 0xA5), 2);
    return _mm_or_si128(_mm_and_si128(low, _mm_set1_epi64x(0x0F0F0F0F3F3F3F3F)),
                        _mm_and_si128(top, _mm_set1_epi64x(0x3030303000000000)));
}

INLINE void store_groups_of_32(const uint8_t *in, __m256 factors, groups *out) {
    __m128i numbers = six_bit_numbers(in);
    __m256 pairs = _mm256_mul_ps(_mm256_cvtph_ps(_mm256_castsi256_si128(repeat_4(in))), factors);
    __m256 scales = signed_bytes_as_floats(numbers);
    __m256 minimums = signed_bytes_as_floats(_mm_srli_si128(numbers, 8));
    _mm256_store_ps(out->scales, _mm256_mul_ps(scales, _mm256_moveldup_ps(pairs)));
    _mm256_store_ps(out->offsets, _mm256_mul_ps(minimums, _mm256_movehdup_ps(pairs)));
}

INLINE void q4_k_groups(const uint8_t *in, groups *out) {
    store_groups_of_32(in, _mm256_setr_ps(1, -1, 1, -1, 1, -1, 1, -1), out);
}

INLINE void q5_k_groups(const uint8_t *in, groups *out) {
    store_groups_of_32(in, _mm256_setr_ps(SHRINK, -1, SHRINK, -1, SHRINK, -1, SHRINK, -1), out);
}

INLINE void q4_k_soa_groups(const uint8_t *in, groups *out) {
    _mm256_store_ps(out->scales, _mm256_cvtph_ps(load_16(in + 128)));
    _mm256_store_ps(out->offsets, negated(_mm256_cvtph_ps(load_16(in + 144))));
}

/* With nothing to merge into the nibbles, widening first is cheaper: it serves two groups. */
INLINE void q4_k_soa_values(const uint8_t *in, const groups *from, float *out) {
    UNROLLED
    for (size_t pair = 0; pair < 8; pair += 2, in += 32) {
        __m256i bytes[4];
        UNROLLED
        for (size_t i = 0; i < 4; i++)
            bytes[i] = _mm256_cvtepu8_epi32(load_8(in + 8 * i));
        UNROLLED
        for (size_t group = pair; group < pair + 2; group++) {
            __m256 scale = _mm256_set1_ps(from->scales[group]);
            __m256 offset = _mm256_set1_ps(from->offsets[group]);
            UNROLLED
            for (size_t i = 0; i < 4; i++, out += 8) {
                __m256i codes = group % 2 ? _mm256_srli_epi32(bytes[i], 4)
                                          : _mm256_and_si256(bytes[i], _mm256_set1_epi32(15));
                _mm256_storeu_ps(out, _mm256_fmadd_ps(_mm256_cvtepi32_ps(codes), scale, offset));
            }
        }
    }
}

INLINE void q4_k_values(const uint8_t *in, const groups *from, float *out) {
    q4_k_soa_values(in + 16, from, out);
}

INLINE void q5_k_values(const uint8_t *in, const groups *from, float *out) {
    __m256i fifth_bits = load_dealt(in + 16);
    UNROLLED
    for (int row = 0; row < 8; row += 2, in += 32) {
        __m256i nibbles = load_dealt(in + 48);
        UNROLLED
        for (int i = row; i < row + 2; i++, out += 32) {
            __m256i codes = _mm256_or_si256(move_bits(nibbles, 4, i % 2 * 4, 0),
                                            move_bits(fifth_bits, 1, i, 4));
            put_offset(codes, _mm256_set1_ps(from->scales[i]), _mm256_set1_ps(from->offsets[i]),
                       out);
        }
    }
}

DEFINE_STAGED(decode_q2_k, 84, groups, q2_k_groups, q2_k_values)
DEFINE_STAGED(decode_q3_k, 110, groups, q3_k_groups, q3_k_values)
DEFINE_STAGED(decode_q4_k, 144, groups, q4_k_groups, q4_k_values)
DEFINE_STAGED(decode_q5_k, 176, groups, q5_k_groups, q5_k_values)
DEFINE_STAGED(decode_q6_k, 210, groups, q6_k_groups, q6_k_values)
DEFINE_STAGED(decode_q4_k_soa, 160, groups, q4_k_soa_groups, q4_k_soa_values)

void wb_avx2_k_decoders(wb_decoders *table) {
    table->to_f32[WB_Q2_K] = decode_q2_k;
    table->to_f32[WB_Q3_K] = decode_q3_k;
    table->to_f32[WB_Q4_K] = decode_q4_k;
    table->to_f32[WB_Q5_K] = decode_q5_k;
    table->to_f32[WB_Q6_K] = decode_q6_k;
    table->to_f32[WB_Q4_K_SOA] = decode_q4_k_soa;
}
#endif
