/* Types that store base-3 digits. */
#include "codec/decoders.h"

#if defined(__x86_64__)
#include "codec/avx2/decode.h"

/* Fractions are held with their top bit inverted, which tripling preserves, so that signed
 * comparisons can tell which third each lies in. */
INLINE __m256i biased(__m256i fractions) {
    return _mm256_xor_si256(fractions, _mm256_set1_epi8(-128));
}

INLINE __m256i tripled(__m256i fractions) {
    return _mm256_add_epi8(fractions, _mm256_add_epi8(fractions, fractions));
}

INLINE void put_leading_digits(__m256i fractions, __m256 scale, float *out) {
    __m256i first_third = _mm256_cmpgt_epi8(_mm256_set1_epi8(86 - 128), fractions);
    __m256i last_third = _mm256_cmpgt_epi8(fractions, _mm256_set1_epi8(170 - 128));
    put_scaled(_mm256_sub_epi8(first_third, last_third), scale, scale, out);
}

/* The shorter runs are copied across the register, each copy advanced to another digit. */
KERNEL decode_tq1_0(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 54, out += 256) {
        __m256 scale = times(repeat_f16(in + 52), SHRINK);
        __m256i run = biased(load_dealt(in));
        UNROLLED
        for (size_t digit = 0; digit < 5; digit++, run = tripled(run))
            put_leading_digits(run, scale, out + 32 * digit);

        run = biased(_mm256_permutevar8x32_epi32(repeat_16(in + 32),
                                                 _mm256_setr_epi32(0, 2, 0, 2, 1, 3, 1, 3)));
        run = _mm256_blend_epi32(run, tripled(run), 0xCC);
        put_leading_digits(run, scale, out + 160);
        run = tripled(tripled(run));
        put_leading_digits(run, scale, out + 192);

        __m256i last = biased(repeat_4(in + 48));
        last = _mm256_blend_epi32(last, tripled(last), 0xF0);
        run = _mm256_blend_epi32(run, last, 0x88);
        put_leading_digits(_mm256_blend_epi32(tripled(tripled(run)), last, 0x44), scale, out + 224);
    }
}

INLINE __m256 digit_levels(__m256 scale) {
    return _mm256_mul_ps(scale, _mm256_setr_ps(-1, 0, 1, 2, -1, 0, 1, 2));
}

KERNEL decode_tq2_0(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 66) {
        __m256 levels = digit_levels(repeat_f16(in + 64));
        UNROLLED
        for (int row = 0; row < 8; row++, out += 32)
            put_two_bit_row(in + (row < 4 ? 0 : 32), row % 4, levels, levels, out);
    }
}

KERNEL decode_q2_0(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 18) {
        __m256 levels = digit_levels(repeat_f16(in));
        UNROLLED
        for (int word = 2; word < 18; word += 4, out += 16) {
            __m256i digits = repeat_4(in + word);
            _mm256_storeu_ps(out, _mm256_permutevar_ps(levels, staggered(digits, 0, 2)));
            _mm256_storeu_ps(out + 8, _mm256_permutevar_ps(levels, staggered(digits, 16, 2)));
        }
    }
}

/* Value i is digit i % 5 of byte i / 5. Dividing the byte by 3^(digit + 1), in 16-bit fixed point
 * that drops the whole part, makes that digit the first after the point. */
#define PICK(i) (0x7F808000 | (i) / 5)
#define RECIPROCAL(i)                 \
    (65536 / ((i) % 5 == 0   ? 3      \
              : (i) % 5 == 1 ? 9      \
              : (i) % 5 == 2 ? 27     \
              : (i) % 5 == 3 ? 81     \
                             : 243) + \
     1)
#define EIGHT(f, i)                                                                     \
    _mm256_setr_epi32(f(i), f((i) + 1), f((i) + 2), f((i) + 3), f((i) + 4), f((i) + 5), \
                      f((i) + 6), f((i) + 7))

KERNEL decode_trits(const uint8_t *restrict in, size_t byte_count, float scale,
                    float *restrict out) {
    __m256 levels = digit_levels(_mm256_set1_ps(scale));
    for (; byte_count >= 8; byte_count -= 8, in += 8) {
        __m256i bytes = repeat_8(in);
        UNROLLED
        for (int i = 0; i < 40; i += 8, out += 8) {
            __m256i fractions = _mm256_mullo_epi16(_mm256_shuffle_epi8(bytes, EIGHT(PICK, i)),
                                                   EIGHT(RECIPROCAL, i));
            __m256i digits = _mm256_mulhi_epu16(fractions, _mm256_set1_epi32(3));
            _mm256_storeu_ps(out, _mm256_permutevar_ps(levels, digits));
        }
    }
    wb_decoders scalar;
    wb_scalar_ternary_decoders(&scalar);
    scalar.trits(in, byte_count, scale, out);
}

void wb_avx2_ternary_decoders(wb_decoders *table) {
    table->to_f32[WB_TQ1_0] = decode_tq1_0;
    table->to_f32[WB_TQ2_0] = decode_tq2_0;
    table->to_f32[WB_Q2_0] = decode_q2_0;
    table->trits = decode_trits;
}
#endif
