/* Blocks with one scale and evenly spaced levels. */
#include "codec/decoders.h"

#if defined(__aarch64__)
#include "codec/neon/decode.h"

DECODER(q1_0) {
    for (; count--; in += 18)
        for (size_t group = 0; group < 8; group++, out += 16)
            put(out, ~spread_bits(wb_load_u16(in + 2 + 2 * group)) | 1, half(in));
}

DECODER(q4_0) {
    for (; count--; in += 18)
        for (size_t part = 0; part < 2; part++, out += 16)
            put(out, nibbles(in + 2, part) - 8, half(in));
}

DECODER(q4_1) {
    for (; count--; in += 20)
        for (size_t part = 0; part < 2; part++, out += 16)
            put_offset(out, nibbles(in + 4, part), half(in), half(in + 2));
}

/* One half of a block whose fifth bits are at `fifth_bits`, before its nibbles. */
static inline uint8x16_t five_bit_codes(const uint8_t *fifth_bits, size_t part) {
    return nibbles(fifth_bits + 4, part) | (spread_bits(wb_load_u16(fifth_bits + 2 * part)) & 16);
}

DECODER(q5_0) {
    for (; count--; in += 22)
        for (size_t part = 0; part < 2; part++, out += 16)
            put(out, five_bit_codes(in + 2, part) - 16, half(in));
}

DECODER(q5_1) {
    for (; count--; in += 24)
        for (size_t part = 0; part < 2; part++, out += 16)
            put_offset(out, five_bit_codes(in + 4, part), half(in), half(in + 2));
}

static inline void put_bytes(float *out, const uint8_t *codes, size_t count, float d) {
    for (size_t i = 0; i < count; i += 16)
        put(out + i, vld1q_u8(codes + i), d);
}

DECODER(q8_0) {
    for (; count--; in += 34, out += 32)
        put_bytes(out, in + 2, 32, half(in));
}

DECODER(q8_1) {
    for (; count--; in += 36, out += 32)
        put_bytes(out, in + 4, 32, half(in));
}

DECODER(q8_k) {
    for (; count--; in += 292, out += 256)
        put_bytes(out, in + 4, 256, wb_load_f32(in));
}

void wb_neon_legacy_decoders(wb_decoders *table) {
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
