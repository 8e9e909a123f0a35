/* Blocks with one scale and evenly spaced levels. */
#include "codec/decoders.h"

#if defined(__x86_64__)
#include "codec/avx2/decode.h"

/* Four bytes of fifth bits and sixteen of nibbles, as dealt codes. */
INLINE __m256i load_five_bit(const uint8_t *in) {
    const __m256i byte_of_run = _mm256_setr_epi32(0, 0x01010101, 0x02020202, 0x03030303, 0,
                                                  0x01010101, 0x02020202, 0x03030303);
    const __m256i own_bit =
        _mm256_set_m128i(_mm_set1_epi32((int)0x80402010), _mm_set1_epi32(0x08040201));
    __m256i bits = _mm256_and_si256(_mm256_shuffle_epi8(repeat_4(in), byte_of_run), own_bit);
    __m256i fifth = _mm256_and_si256(_mm256_cmpeq_epi8(bits, own_bit), _mm256_set1_epi8(16));
    return _mm256_or_si256(load_nibbles(in + 4), fifth);
}

INLINE void put_centred(__m256i codes, char centre, const uint8_t *d, float *out) {
    __m256 scale = times(repeat_f16(d), SHRINK);
    put_scaled(_mm256_sub_epi8(codes, _mm256_set1_epi8(centre)), scale, scale, out);
}

KERNEL decode_q1_0(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 18) {
        __m256 d = repeat_f16(in), levels = _mm256_blend_ps(negated(d), d, 0xAA);
        UNROLLED
        for (int word = 2; word < 18; word += 4) {
            __m256i bits = repeat_4(in + word);
            UNROLLED
            for (int i = 0; i < 32; i += 8, out += 8)
                _mm256_storeu_ps(out, _mm256_permutevar_ps(levels, staggered(bits, i, 1)));
        }
    }
}

KERNEL decode_q4_0(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 18, out += 32)
        put_centred(load_nibbles(in + 2), 8, in, out);
}

KERNEL decode_q4_1(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 20, out += 32)
        put_offset(load_nibbles(in + 4), times(repeat_f16(in), SHRINK), repeat_f16(in + 2), out);
}

KERNEL decode_q5_0(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 22, out += 32)
        put_centred(load_five_bit(in + 2), 16, in, out);
}

KERNEL decode_q5_1(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 24, out += 32)
        put_offset(load_five_bit(in + 4), times(repeat_f16(in), SHRINK), repeat_f16(in + 2), out);
}

KERNEL decode_q8_0(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 34, out += 32)
        put_bytes(in + 2, repeat_f16(in), out);
}

KERNEL decode_q8_1(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 36, out += 32)
        put_bytes(in + 4, repeat_f16(in), out);
}

KERNEL decode_q8_k(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 292) {
        __m256 d = _mm256_set1_ps(wb_load_f32(in));
        for (int i = 0; i < 256; i += 32, out += 32)
            put_bytes(in + 4 + i, d, out);
    }
}

void wb_avx2_legacy_decoders(wb_decoders *table) {
    table->to_f32[WB_Q1_0] = decode_q1_0;
    table->to_f32[WB_Q4_0] = decode_q4_0;
    table->to_f32[WB_Q4_1] = decode_q4_1;
    table->to_f32[WB_Q5_0] = decode_q5_0;
    table->to_f32[WB_Q5_1] = decode_q5_1;
    table->to_f32[WB_Q8_0] = decode_q8_0;
    table->to_f32[WB_Q8_1] = decode_q8_1;
    table->to_f32[WB_Q8_K] = decode_q8_k;
}
#endif
