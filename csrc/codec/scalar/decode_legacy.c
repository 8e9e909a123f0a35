/* Blocks with one scale, d, and evenly spaced levels. */
#include "codec/decoders.h"
#include "codec/half.h"

/* The 32 codes of a 4- or 5-bit block. Sixteen bytes hold codes 0-15 in their low nibbles and
 * 16-31 in their high ones; bit i of `fifth_bits` goes on top of code i. */
static inline void unpack_codes(const uint8_t *nibbles, uint32_t fifth_bits, int codes[32]) {
    for (int i = 0; i < 16; i++) {
        codes[i] = (nibbles[i] & 15) | (fifth_bits >> i & 1 ? 16 : 0);
        codes[i + 16] = nibbles[i] >> 4 | (fifth_bits >> (i + 16) & 1 ? 16 : 0);
    }
}

static inline void put_centred(const uint8_t *nibbles, uint32_t fifth_bits, int centre, float d,
                               float *out) {
    int codes[32];
    unpack_codes(nibbles, fifth_bits, codes);
    for (int i = 0; i < 32; i++)
        out[i] = d * (float)(codes[i] - centre);
}

static inline void put_offset(const uint8_t *nibbles, uint32_t fifth_bits, float d, float m,
                              float *out) {
    int codes[32];
    unpack_codes(nibbles, fifth_bits, codes);
    for (int i = 0; i < 32; i++)
        out[i] = d * (float)codes[i] + m;
}

static inline void put_bytes(const uint8_t *codes, int count, float d, float *out) {
    for (int i = 0; i < count; i++)
        out[i] = d * (float)(int8_t)codes[i];
}

/* 128 values in 18 bytes: f16 d, then one bit each, lowest first. A set bit is d, a clear one -d.
 */
static void decode_q1_0(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 18, out += 128) {
        float d = wb_load_f16(in);
        const float levels[2] = {-d, d};
        for (int i = 0; i < 128; i++)
            out[i] = levels[in[2 + i / 8] >> i % 8 & 1];
    }
}

/* 32 values in 18 bytes: f16 d, then the nibbles. A value is d * (code - 8). */
static void decode_q4_0(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 18, out += 32)
        put_centred(in + 2, 0, 8, wb_load_f16(in), out);
}

/* 32 values in 20 bytes: f16 d, f16 m, then the nibbles. A value is d * code + m. */
static void decode_q4_1(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 20, out += 32)
        put_offset(in + 4, 0, wb_load_f16(in), wb_load_f16(in + 2), out);
}

/* 32 values in 22 bytes: f16 d, the fifth bits, then the nibbles. A value is d * (code - 16). */
static void decode_q5_0(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 22, out += 32)
        put_centred(in + 6, wb_load_u32(in + 2), 16, wb_load_f16(in), out);
}

/* 32 values in 24 bytes: f16 d, f16 m, the fifth bits, then the nibbles: d * code + m. */
static void decode_q5_1(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 24, out += 32)
        put_offset(in + 8, wb_load_u32(in + 4), wb_load_f16(in), wb_load_f16(in + 2), out);
}

/* 32 values in 34 bytes: f16 d, then a signed byte each. A value is d * code. */
static void decode_q8_0(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 34, out += 32)
        put_bytes(in + 2, 32, wb_load_f16(in), out);
}

/* 32 values in 36 bytes: as q8_0, with an f16 sum after d that only dot products need. */
static void decode_q8_1(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 36, out += 32)
        put_bytes(in + 4, 32, wb_load_f16(in), out);
}

/* 256 values in 292 bytes: f32 d, a signed byte each, then sixteen sums for dot products. */
static void decode_q8_k(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 292, out += 256)
        put_bytes(in + 4, 256, wb_load_f32(in), out);
}

void wb_scalar_legacy_decoders(wb_decoders *table) {
    table->to_f32[WB_Q1_0] = decode_q1_0;
    table->to_f32[WB_Q4_0] = decode_q4_0;
    table->to_f32[WB_Q4_1] = decode_q4_1;
    table->to_f32[WB_Q5_0] = decode_q5_0;
    table->to_f32[WB_Q5_1] = decode_q5_1;
    table->to_f32[WB_Q8_0] = decode_q8_0;
    table->to_f32[WB_Q8_1] = decode_q8_1;
    table->to_f32[WB_Q8_K] = decode_q8_k;
}
