/* Types that store base-3 digits. */
#include "codec/decoders.h"

#if defined(__x86_64__)
#include "codec/avx512/emit.h"
#include "codec/steps.h"

/* The first base-3 digit of the fraction bytes * multipliers / 65536, less one, and scaled. */
INLINE __m512 first_digits(i32x16 bytes, i32x16 multipliers, float scale) {
    __m512i fractions = _mm512_mullo_epi16((__m512i)bytes, (__m512i)multipliers);
    return pick(scale * floats(LANE - 1),
                (i32x16)_mm512_mulhi_epu16(fractions, _mm512_set1_epi16(3)));
}

INLINE void emit_five_digits(sink *out, const uint8_t *bytes, size_t byte_count, float scale) {
    for (int power = 1; power <= 81; power *= 3)
        for (size_t i = 0; i < byte_count; i += 16)
            emit(out,
                 first_digits(widen(bytes + i), (i32x16)_mm512_set1_epi32(256 * power), scale));
}

DECODER(tq1_0) {
    const i32x16 powers = {1, 1, 1, 1, 3, 3, 3, 3, 9, 9, 9, 9, 27, 27, 27, 27};
    for (; count--; in += 54) {
        float scale = half(in + 52);
        emit_five_digits(out, in, 32, scale);
        emit_five_digits(out, in + 32, 16, scale);
        emit(out, first_digits(pick_bytes(load_16(in + 36), 12 + LANE % 4), 256 * powers, scale));
    }
}

/* A 2-bit plane gives each byte to four groups of 16. For the bytes of group number `group`: its
 * codes among the lowest four bits, and the code that each value of those bits holds. */
INLINE i32x16 two_bit_codes(const uint8_t *plane, size_t group) {
    return widen(plane + group / 8 * 32 + group % 2 * 16) >> (int)(group & 4);
}

INLINE __m512 two_bit_levels(size_t group) {
    return group & 2 ? floats(LANE / 4) : floats(LANE % 4);
}

DECODER(tq2_0) {
    for (; count--; in += 66) {
        float scale = half(in + 64);
        UNROLLED
        for (size_t group = 0; group < 16; group++)
            emit(out, pick(scale * (two_bit_levels(group) - 1.0f), two_bit_codes(in, group)));
    }
}

DECODER(q2_0) {
    for (; count--; in += 18) {
        __m512 levels = halves(in)[0] * floats(LANE % 4 - 1);
        UNROLLED
        for (size_t word = 2; word < 18; word += 4)
            emit(out, pick(levels, repeat_word(in + word) >> 2 * LANE));
    }
}

/* Digit k of a byte is the first digit after the point of byte / 3^(k + 1). */
INLINE WB_STEP(put_80_trits) {
    UNROLLED
    for (size_t first = 0; first < 80; first += 16) {
        i32x16 value = LANE + (int)first, k = value % 5;
        i32x16 divisor =
            (3 & (k == 0)) | (9 & (k == 1)) | (27 & (k == 2)) | (81 & (k == 3)) | (243 & (k == 4));
        put((float *)out + first,
            first_digits(pick_bytes(load_16(in), value / 5), 65536 / divisor + 1, scale));
    }
}

KERNEL decode_trits(const uint8_t *restrict in, size_t byte_count, float scale,
                    float *restrict out) {
    wb_in_steps((wb_step){put_80_trits, 16, 320}, in, byte_count, scale, out);
}

void wb_avx512_ternary_decoders(wb_decoders *table) {
    OFFER(table, WB_TQ1_0, tq1_0);
    OFFER(table, WB_TQ2_0, tq2_0);
    OFFER(table, WB_Q2_0, q2_0);
    table->trits = decode_trits;
}
#endif
