/* K-quants. */
#include "codec/decoders.h"

#if defined(__x86_64__)
#include "codec/avx512/decode.h"

INLINE __m512 scale_less_minimum(float scale, __m512 codes, float minimum) {
    return _mm512_fmsub_ps(_mm512_set1_ps(scale), codes, _mm512_set1_ps(minimum));
}

DECODER(q2_k) {
    for (; count--; in += 84) {
        kept_floats scale, minimum;
        keep(&scale, half(in + 80) * floats(widen(in) & 15));
        keep(&minimum, half(in + 82) * floats(widen(in) >> 4));
        UNROLLED
        for (size_t group = 0; group < 16; group++, out += 16) {
            __m512 levels =
                scale_less_minimum(scale.of[group], two_bit_levels(group), minimum.of[group]);
            put(out, pick(levels, two_bit_codes(in + 16, group)));
        }
    }
}

/* The types with two planes join them as bytes, 64 values at a time, before widening. */
typedef int8_t i8x64 __attribute__((vector_size(64)));

/* Two consecutive rows of a plane, from its run of 32 bytes: in each byte of the result, the row's
 * field has moved to bit `to`, and the other bits are junk. */
INLINE i8x64 two_rows(const uint8_t *run, int bits, int first_row, int to) {
    i32x16 moves = ((first_row + LANE / 8) * bits - to) & 31;
    return (i8x64)_mm512_rorv_epi32(_mm512_broadcast_i64x4(load_32(run)), (__m512i)moves);
}

/* The lowest `bits` of each byte from `low`, and the rest from `top`. */
INLINE i8x64 join(i8x64 low, int bits, i8x64 top) {
    enum { SECOND_WHERE_THIRD_ELSE_FIRST = 0xD8 };
    return (i8x64)_mm512_ternarylogic_epi32((__m512i)top, (__m512i)low,
                                            _mm512_set1_epi8((char)((1 << bits) - 1)),
                                            SECOND_WHERE_THIRD_ELSE_FIRST);
}

INLINE __m128i group_of(const i8x64 codes[4], size_t group) {
    return load_16((const uint8_t *)codes + 16 * group);
}

INLINE __m512 q3_k_scales(const uint8_t *packed) {
    i32x16 low = pick_bytes(load_8(packed), LANE % 8) >> LANE / 8 * 4 & 15;
    i32x16 top = repeat_word(packed + 8) >> (LANE % 4 * 8 + LANE / 4 * 2) & 3;
    return floats((low | top << 4) - 32);
}

DECODER(q3_k) {
    for (; count--; in += 110) {
        kept_floats scale;
        i8x64 codes[4];
        keep(&scale, half(in + 108) * q3_k_scales(in + 96));
        for (int i = 0; i < 4; i++)
            codes[i] = join(two_rows(in + (i < 2 ? 32 : 64), 2, i % 2 * 2, 0), 2,
                            two_rows(in, 1, 2 * i, 2));
        KEEP_IN_MEMORY(codes);
        for (size_t group = 0; group < 16; group++, out += 16) {
            i32x16 wide = (i32x16)_mm512_cvtepu8_epi32(group_of(codes, group));
            put(out, scale.of[group] * pick(floats(LANE % 8 - 4), wide));
        }
    }
}

/* The eight scales of a q4_k or q5_k block, then its eight minimums. This is wb_unpack_k_scales
 * with a lane for each number. */
INLINE __m512 scales_and_minimums(const uint8_t *in) {
    const i32x16 low_byte = {4, 5, 6, 7, 12, 13, 14, 15, 8, 9, 10, 11, 12, 13, 14, 15};
    const i32x16 top_byte = 4 + LANE / 8 * 4 + LANE % 4, is_split = (LANE & 4) != 0;
    i32x16 low = pick_bytes(load_16(in), low_byte) >> ((LANE >= 12) & 4);
    i32x16 top = pick_bytes(load_16(in), top_byte) >> (is_split & 2);
    return pick(_mm512_castps128_ps512(halves(in)), LANE / 8) * floats((low & 15) | (top & 0x30));
}

INLINE void put_four_bit_plane(float *out, const uint8_t *plane, __m512 scales_then_minimums) {
    kept_floats kept;
    keep(&kept, scales_then_minimums);
    UNROLLED
    for (size_t row = 0; row < 8; row++) {
        __m512 levels = scale_less_minimum(kept.of[row], floats(LANE), kept.of[8 + row]);
        for (size_t i = 0; i < 32; i += 16, out += 16)
            put(out, pick(levels, widen(plane + row / 2 * 32 + i) >> (int)(row % 2 * 4)));
    }
}

DECODER(q4_k) {
    for (; count--; in += 144, out += 256)
        put_four_bit_plane(out, in + 16, scales_and_minimums(in));
}

DECODER(q4_k_soa) {
    for (; count--; in += 160, out += 256)
        put_four_bit_plane(out, in, _mm512_cvtph_ps(load_32(in + 128)));
}

DECODER(q5_k) {
    for (; count--; in += 176) {
        kept_floats kept;
        i8x64 codes[4];
        keep(&kept, scales_and_minimums(in));
        for (size_t i = 0; i < 4; i++)
            codes[i] =
                join(two_rows(in + 48 + 32 * i, 4, 0, 0), 4, two_rows(in + 16, 1, 2 * (int)i, 4)) &
                31;
        KEEP_IN_MEMORY(codes);
        for (size_t group = 0; group < 16; group++, out += 16)
            put(out, scale_less_minimum(kept.of[group / 2], signed_floats(group_of(codes, group)),
                                        kept.of[8 + group / 2]));
    }
}

DECODER(q6_k) {
    for (; count--; in += 210) {
        kept_floats scale;
        i8x64 codes[4];
        keep(&scale, half(in + 208) * signed_floats(load_16(in + 192)));
        for (size_t i = 0; i < 4; i++) {
            int upper = (int)(i % 2);
            i32x16 low = (i32x16)_mm512_loadu_si512(in + i / 2 * 64) >> 4 * upper;
            codes[i] =
                (join((i8x64)low, 4, two_rows(in + 128 + i / 2 * 32, 2, 2 * upper, 4)) & 63) - 32;
        }
        KEEP_IN_MEMORY(codes);
        for (size_t group = 0; group < 16; group++, out += 16)
            put(out, scale.of[group] * signed_floats(group_of(codes, group)));
    }
}

void wb_avx512_k_decoders(wb_decoders *table) {
    table->to_f32[WB_Q2_K] = decode_q2_k;
    table->to_f32[WB_Q3_K] = decode_q3_k;
    table->to_f32[WB_Q4_K] = decode_q4_k;
    table->to_f32[WB_Q5_K] = decode_q5_k;
    table->to_f32[WB_Q6_K] = decode_q6_k;
    table->to_f32[WB_Q4_K_SOA] = decode_q4_k_soa;
}
#endif
