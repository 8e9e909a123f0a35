/* Types that store base-3 digits. */
#include "codec/decoders.h"

#if defined(__aarch64__)
#include "codec/neon/decode.h"
#include "codec/steps.h"

/* The first base-3 digit of each fraction of 256, less one. */
static inline uint8x16_t first_digits(uint8x16_t fractions) {
    return vcleq_u8(fractions, vdupq_n_u8(85)) - vcgeq_u8(fractions, vdupq_n_u8(171));
}

static inline void put_five_digits(float *out, const uint8_t *bytes, size_t byte_count,
                                   float scale) {
    for (int power = 1; power <= 81; power *= 3)
        for (size_t i = 0; i < byte_count; i += 16, out += 16)
            put(out, first_digits(vld1q_u8(bytes + i) * (uint8_t)power), scale);
}

DECODER(tq1_0) {
    const uint8x16_t powers = {1, 1, 1, 1, 3, 3, 3, 3, 9, 9, 9, 9, 27, 27, 27, 27};
    for (; count--; in += 54, out += 256) {
        float scale = half(in + 52);
        put_five_digits(out, in, 32, scale);
        put_five_digits(out + 160, in + 32, 16, scale);
        put(out + 240, first_digits(repeat_word(in + 48) * powers), scale);
    }
}

DECODER(tq2_0) {
    for (; count--; in += 66) {
        UNROLLED
        for (size_t group = 0; group < 16; group++, out += 16)
            put(out, plane_group(in, 2, group) - 1, half(in + 64));
    }
}

DECODER(q2_0) {
    for (; count--; in += 18) {
        uint8x16_t bytes = vld1q_u8(in + 2);
        UNROLLED
        for (uint8_t first = 0; first < 16; first += 4, out += 16) {
            uint8x16_t digits = vqtbl1q_u8(bytes, LANE / 4 + first) >> LANE % 4 * 2 & 3;
            put(out, digits - 1, half(in));
        }
    }
}

/* Each division by three leaves a register of digits, and lookups then put them in order. */
static inline WB_STEP(put_80_trits) {
    uint8x16_t rest = vld1q_u8(in);
    uint8x16x4_t first_four;
    for (size_t k = 0; k < 4; k++, rest /= 3)
        first_four.val[k] = rest % 3;
    UNROLLED
    for (uint8_t first = 0; first < 80; first += 16) {
        uint8x16_t value = LANE + first, place = value % 5 * 16 + value / 5;
        uint8x16_t digits = vqtbx1q_u8(vqtbl4q_u8(first_four, place), rest % 3, place - 64);
        put((float *)out + first, digits - 1, scale);
    }
}

KERNEL decode_trits(const uint8_t *restrict in, size_t byte_count, float scale,
                    float *restrict out) {
    wb_in_steps((wb_step){put_80_trits, 16, 320}, in, byte_count, scale, out);
}

void wb_neon_ternary_decoders(wb_decoders *table) {
    table->to_f32[WB_TQ1_0] = decode_tq1_0;
    table->to_f32[WB_TQ2_0] = decode_tq2_0;
    table->to_f32[WB_Q2_0] = decode_q2_0;
    table->trits = decode_trits;
}
#endif
