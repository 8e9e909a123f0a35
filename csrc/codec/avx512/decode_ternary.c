/* Types that store base-3 digits. */
#include "codec/decoders.h"

#if defined(__x86_64__)
#include "codec/avx512/emit_groups.h"

/* Sixteen bytes in lanes of both widths, of which a kernel computes only the one that it uses. */
typedef struct byte_lanes {
    i32x16 wide;
    u16x16 narrow;
} byte_lanes;

INLINE byte_lanes bytes_in_order(const uint8_t *from) {
    return (byte_lanes){widen(from), (u16x16)_mm256_cvtepu8_epi16(load_16(from))};
}

INLINE byte_lanes bytes_at(const uint8_t *from, i32x16 indexes) {
    __m256i repeated = _mm256_broadcastsi128_si256(load_16(from));
    u16x16 low_bytes = __builtin_convertvector(indexes, u16x16) | 0x8000;
    return (byte_lanes){pick_bytes(load_16(from), indexes),
                        (u16x16)_mm256_shuffle_epi8(repeated, (__m256i)low_bytes)};
}

/* The first base-3 digit of each fraction byte * multiplier / 65536, less one, and scaled. */
INLINE void emit_digits(sink *out, byte_lanes bytes, i32x16 multipliers, float scale) {
    __m512 levels = scale * floats(LANE - 1);
    if (out->as == WB_F32) {
        __m512i fractions = _mm512_mullo_epi16((__m512i)bytes.wide, (__m512i)multipliers);
        emit(out, pick(levels, (i32x16)_mm512_mulhi_epu16(fractions, _mm512_set1_epi16(3))));
    } else {
        u16x16 fractions = bytes.narrow * __builtin_convertvector(multipliers, u16x16);
        __m256i codes = _mm256_mulhi_epu16((__m256i)fractions, _mm256_set1_epi16(3));
        emit_halves(out, _mm256_permutexvar_epi16(codes, narrow(out, levels)));
    }
}

INLINE void emit_five_digits(sink *out, const uint8_t *bytes, size_t byte_count, float scale) {
    for (int power = 1; power <= 81; power *= 3)
        for (size_t i = 0; i < byte_count; i += 16)
            emit_digits(out, bytes_in_order(bytes + i), (i32x16){0} + 256 * power, scale);
}

DECODER(tq1_0) {
    const i32x16 powers = {1, 1, 1, 1, 3, 3, 3, 3, 9, 9, 9, 9, 27, 27, 27, 27};
    for (; count--; in += 54) {
        float scale = half(in + 52);
        emit_five_digits(out, in, 32, scale);
        emit_five_digits(out, in + 32, 16, scale);
        emit_digits(out, bytes_at(in + 36, 12 + LANE % 4), 256 * powers, scale);
    }
}

/* A 2-bit plane gives each byte to four groups of 16. Two of them share a nibble, and so differ
 * only in the level that each value of that nibble stands for. */
DECODER(tq2_0) {
    for (; count--; in += 66) {
        float scale = half(in + 64);
        __m512 low = scale * floats(LANE % 4 - 1), high = scale * floats(LANE / 4 - 1);
        UNROLLED
        for (size_t group = 0; group < 16; group++)
            emit_levels(out, group & 2 ? high : low, in + group / 8 * 32 + group % 2 * 16,
                        (int)(group & 4));
    }
}

DECODER(q2_0) {
    for (; count--; in += 18) {
        __m512 levels = halves(in)[0] * floats(LANE % 4 - 1);
        UNROLLED
        for (size_t word = 2; word < 18; word += 4)
            emit_pairs_in_order(out, levels, in + word);
    }
}

/* Digit k of a byte is the first digit after the point of byte / 3^(k + 1). */
SCALED_DECODER(trits, 16, WB_TERNARY_STEP) {
    UNROLLED
    for (size_t first = 0; first < WB_TERNARY_STEP; first += 16) {
        i32x16 value = LANE + (int)first, k = value % 5;
        i32x16 divisor =
            (3 & (k == 0)) | (9 & (k == 1)) | (27 & (k == 2)) | (81 & (k == 3)) | (243 & (k == 4));
        emit_digits(out, bytes_at(in, value / 5), 65536 / divisor + 1, scale);
    }
}

KERNEL decode_trits(const uint8_t *restrict in, size_t byte_count, float scale,
                    float *restrict out) {
    wb_in_steps((wb_step){from_trits, 16, 320}, in, byte_count, scale, out);
}

void wb_avx512_ternary_decoders(wb_decoders *table) {
    OFFER(table, WB_TQ1_0, tq1_0);
    OFFER(table, WB_TQ2_0, tq2_0);
    OFFER(table, WB_Q2_0, q2_0);
    table->trits = decode_trits;
    OFFER_GROUPS(table, WB_TERNARY, trits);
}
#endif
