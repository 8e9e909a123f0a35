/* K-quants. */
#include "codec/decoders.h"

#if defined(__x86_64__)
#include "codec/avx512/emit.h"

typedef int8_t i8x64 __attribute__((vector_size(64)));

/* What a block's sixteen groups need. All but a copy of the scales stays in registers: stores to
 * the stack would queue behind those to the output. */
typedef struct unpacked {
    const uint8_t *plane; /* for a type with one plane */
    i8x64 codes[4];       /* for a type with two: see deal */
    __m512 scales, minimums;
    const float *spilled; /* that copy */
} unpacked;

/* These kernels are short of shuffle units, and a load repeats a number without them. */
INLINE void spill_scales(unpacked *block, float (*room)[16]) {
    put(*room, block->scales);
    __asm__("" : "+m"(*room)); /* or the compiler would turn the loads back into shuffles */
    block->spilled = *room;
}

INLINE __m512 repeat_scale(const unpacked *block, size_t lane) {
    return _mm512_set1_ps(block->spilled[lane]);
}

INLINE unpacked unpack_q2_k(const uint8_t *in) {
    return (unpacked){.plane = in + 16,
                      .scales = half(in + 80) * floats(widen(in) & 15),
                      .minimums = half(in + 82) * floats(widen(in) >> 4)};
}

/* One vector holds the levels of four groups. */
INLINE void two_bit_group(sink *out, const unpacked *block, size_t group) {
    i32x16 owners = LANE / 4 + (int)(group / 4 * 4);
    __m512 levels = _mm512_fmsub_ps(pick(block->scales, owners), floats(LANE % 4),
                                    pick(block->minimums, owners));
    const uint8_t *bytes = block->plane + group / 8 * 32 + group % 2 * 16;
    emit_four_levels(out, levels, (int)(group % 4), bytes, (int)(group & 6));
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

/* For a block whose `scales` came from scales_and_minimums. */
INLINE __m512 scale_less_minimum(const unpacked *block, size_t group, __m512 codes) {
    return _mm512_fmsub_ps(repeat_scale(block, group / 2), codes,
                           repeat_scale(block, 8 + group / 2));
}

INLINE unpacked unpack_q4_k(const uint8_t *in) {
    return (unpacked){.plane = in + 16, .scales = scales_and_minimums(in)};
}

INLINE unpacked unpack_q4_k_soa(const uint8_t *in) {
    return (unpacked){.plane = in, .scales = _mm512_cvtph_ps(load_32(in + 128))};
}

INLINE void four_bit_group(sink *out, const unpacked *block, size_t group) {
    emit_levels(out, scale_less_minimum(block, group, floats(LANE)),
                block->plane + group / 4 * 32 + group % 2 * 16, group & 2 ? 4 : 0);
}

/* The types with two planes join them as bytes, 64 values at a time, before widening.
 *
 * Two consecutive rows of a plane, from its run of 32 bytes: in each byte of the result, the row's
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

/* Gives each 128 bits four codes of each of four groups, as a byte shuffle cannot reach further. */
INLINE i8x64 deal(i8x64 codes) {
    return (i8x64)_mm512_permutexvar_epi32((__m512i)(LANE % 4 * 4 + LANE / 4), (__m512i)codes);
}

/* A group's codes, each in byte number `place` of a lane that is otherwise zero. */
INLINE i32x16 dealt_codes(const unpacked *block, size_t group, int place) {
    const uint32_t zero_the_rest = 0x80808080u & ~(0xFFu << 8 * place);
    i32x16 indexes = (LANE % 4 + (int)(group % 4 * 4)) << 8 * place | (int)zero_the_rest;
    return (i32x16)_mm512_shuffle_epi8((__m512i)block->codes[group / 4], (__m512i)indexes);
}

INLINE unpacked unpack_q5_k(const uint8_t *in) {
    unpacked block = {.scales = scales_and_minimums(in)};
    for (size_t i = 0; i < 4; i++) {
        i8x64 low = two_rows(in + 48 + 32 * i, 4, 0, 0), top = two_rows(in + 16, 1, 2 * (int)i, 4);
        block.codes[i] = deal(join(low, 4, top) & 31);
    }
    return block;
}

INLINE void five_bit_group(sink *out, const unpacked *block, size_t group) {
    emit(out, scale_less_minimum(block, group, floats(dealt_codes(block, group, 0))));
}

/* A signed code keeps its sign in the top byte of a lane. The scales make up for that, exactly. */
#define PER_TOP_BYTE 0x1p-24f

INLINE void signed_group(sink *out, const unpacked *block, size_t group) {
    emit(out, repeat_scale(block, group) * floats(dealt_codes(block, group, 3)));
}

INLINE __m512 q3_k_scales(const uint8_t *packed) {
    i32x16 low = pick_bytes(load_8(packed), LANE % 8) >> LANE / 8 * 4 & 15;
    i32x16 top = repeat_word(packed + 8) >> (LANE % 4 * 8 + LANE / 4 * 2) & 3;
    return floats((low | top << 4) - 32);
}

INLINE unpacked unpack_q3_k(const uint8_t *in) {
    const i8x64 odd_groups = (i8x64)(LANE / 4 % 2 * 0x08080808);
    unpacked block = {.scales = half(in + 108) * q3_k_scales(in + 96)};
    for (int i = 0; i < 4; i++) {
        i8x64 low = two_rows(in + (i < 2 ? 32 : 64), 2, i % 2 * 2, 0);
        block.codes[i] = deal((join(low, 2, two_rows(in, 1, 2 * i, 2)) & 7) | odd_groups);
    }
    return block;
}

/* One vector holds the levels of two groups. */
INLINE void three_bit_group(sink *out, const unpacked *block, size_t group) {
    __m512 levels = pick(block->scales, LANE / 8 + (int)(group / 2 * 2)) * floats(LANE % 8 - 4);
    emit(out, pick(levels, dealt_codes(block, group, 0)));
}

INLINE unpacked unpack_q6_k(const uint8_t *in) {
    unpacked block = {.scales = half(in + 208) * PER_TOP_BYTE * signed_floats(load_16(in + 192))};
    for (size_t i = 0; i < 4; i++) {
        int upper = (int)(i % 2);
        i8x64 low = (i8x64)((i32x16)_mm512_loadu_si512(in + i / 2 * 64) >> 4 * upper);
        i8x64 top = two_rows(in + 128 + i / 2 * 32, 2, 2 * upper, 4);
        block.codes[i] = deal((join(low, 4, top) & 63) - 32);
    }
    return block;
}

/* Unpacking runs a block ahead, so that its long chain of dependent steps overlaps the stores. */
#define DEFINE_K_DECODER(name, block_bytes, emit_group)                         \
    DECODER(name) {                                                             \
        if (count == 0)                                                         \
            return;                                                             \
        for (unpacked next = unpack_##name(in); count--; in += (block_bytes)) { \
            unpacked block = next;                                              \
            _Alignas(64) float room[16];                                        \
            spill_scales(&block, &room);                                        \
            next = unpack_##name(count ? in + (block_bytes) : in);              \
            UNROLLED                                                            \
            for (size_t group = 0; group < 16; group++)                         \
                emit_group(out, &block, group);                                 \
        }                                                                       \
    }

DEFINE_K_DECODER(q2_k, 84, two_bit_group)
DEFINE_K_DECODER(q3_k, 110, three_bit_group)
DEFINE_K_DECODER(q4_k, 144, four_bit_group)
DEFINE_K_DECODER(q4_k_soa, 160, four_bit_group)
DEFINE_K_DECODER(q5_k, 176, five_bit_group)
DEFINE_K_DECODER(q6_k, 210, signed_group)

void wb_avx512_k_decoders(wb_decoders *table) {
    OFFER(table, WB_Q2_K, q2_k);
    OFFER(table, WB_Q3_K, q3_k);
    OFFER(table, WB_Q4_K, q4_k);
    OFFER(table, WB_Q5_K, q5_k);
    OFFER(table, WB_Q6_K, q6_k);
    OFFER(table, WB_Q4_K_SOA, q4_k_soa);
}
#endif
