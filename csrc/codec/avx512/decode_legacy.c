/* Blocks with one scale and evenly spaced levels. */
#include "codec/decoders.h"

#if defined(__x86_64__)
#include "codec/avx512/decode.h"

/* For a block that begins with f16 d and m. */
INLINE __m512 scale_and_offset(const uint8_t *in, __m512 codes) {
    __m128 header = halves(in);
    return _mm512_fmadd_ps(_mm512_set1_ps(header[0]), codes, _mm512_set1_ps(header[1]));
}

DECODER(q1_0) {
    for (; count--; in += 18) {
        __m512 d = _mm512_broadcastss_ps(halves(in));
        for (size_t group = 0; group < 8; group++, out += 16)
            put(out, _mm512_mask_blend_ps(load_mask(in + 2 + 2 * group), -d, d));
    }
}

DECODER(q4_0) {
    for (; count--; in += 18, out += 32)
        put_nibbles(out, in + 2, halves(in)[0] * floats(LANE - 8));
}

DECODER(q4_1) {
    for (; count--; in += 20, out += 32)
        put_nibbles(out, in + 4, scale_and_offset(in, floats(LANE)));
}

/* One half of a block whose fifth bits are at `fifth_bits`, before its nibbles. */
INLINE __m512 five_bit_levels(const uint8_t *fifth_bits, size_t part, int lowest) {
    __m512 low = pick(floats(LANE + lowest), widen(fifth_bits + 4) >> (int)(4 * part));
    return _mm512_mask_add_ps(low, load_mask(fifth_bits + 2 * part), low, _mm512_set1_ps(16));
}

DECODER(q5_0) {
    for (; count--; in += 22)
        for (size_t part = 0; part < 2; part++, out += 16)
            put(out, halves(in)[0] * five_bit_levels(in + 2, part, -16));
}

DECODER(q5_1) {
    for (; count--; in += 24)
        for (size_t part = 0; part < 2; part++, out += 16)
            put(out, scale_and_offset(in, five_bit_levels(in + 4, part, 0)));
}

INLINE void put_bytes(float *out, const uint8_t *codes, size_t count, float d) {
    for (size_t i = 0; i < count; i += 16)
        put(out + i, d * signed_floats(load_16(codes + i)));
}

DECODER(q8_0) {
    for (; count--; in += 34, out += 32)
        put_bytes(out, in + 2, 32, halves(in)[0]);
}

DECODER(q8_1) {
    for (; count--; in += 36, out += 32)
        put_bytes(out, in + 4, 32, halves(in)[0]);
}

DECODER(q8_k) {
    for (; count--; in += 292, out += 256)
        put_bytes(out, in + 4, 256, wb_load_f32(in));
}

void wb_avx512_legacy_decoders(wb_decoders *table) {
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
