/* Types that store base-3 digits. A value is scale * (digit - 1). */
#include "codec/decoders.h"
#include "codec/half.h"

/* Each byte is a fraction of 256, and its digits are those after the point: tripling it carries
 * the next one out. The first digits of all the bytes come first, then the second, and so on. */
static inline void put_fractions(const uint8_t *bytes, int byte_count, int digits, float scale,
                                 float *out) {
    for (int power = 1; digits--; power *= 3, out += byte_count)
        for (int i = 0; i < byte_count; i++)
            out[i] = scale * (float)(((uint8_t)(bytes[i] * power) * 3 >> 8) - 1);
}

/* 256 values in 54 bytes: runs of 32 and 16 bytes with five digits each, a run of 4 bytes with
 * four digits each, then an f16 scale. */
static void decode_tq1_0(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 54, out += 256) {
        float scale = wb_load_f16(in + 52);
        put_fractions(in, 32, 5, scale, out);
        put_fractions(in + 32, 16, 5, scale, out + 160);
        put_fractions(in + 48, 4, 4, scale, out + 240);
    }
}

/* 256 values in 66 bytes: two runs of 32 bytes, then an f16 scale. The lowest two bits of a run's
 * bytes are 32 consecutive digits, the next two bits the next 32, and so on. */
static void decode_tq2_0(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 66) {
        float scale = wb_load_f16(in + 64);
        for (int row = 0; row < 8; row++, out += 32)
            for (int i = 0; i < 32; i++)
                out[i] = scale * (float)((in[row / 4 * 32 + i] >> row % 4 * 2 & 3) - 1);
    }
}

/* 64 values in 18 bytes: an f16 scale, then four consecutive digits to a byte, lowest bits first.
 * A digit may also be 3. */
static void decode_q2_0(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 18, out += 64) {
        float scale = wb_load_f16(in);
        for (int i = 0; i < 64; i++)
            out[i] = scale * (float)((in[2 + i / 4] >> i % 4 * 2 & 3) - 1);
    }
}

/* P64's ternary: each byte is a whole number whose five lowest digits, least significant first,
 * are consecutive values. */
static void decode_trits(const uint8_t *restrict in, size_t byte_count, float scale,
                         float *restrict out) {
    const float levels[3] = {scale * -1.0f, scale * 0.0f, scale};
    for (; byte_count--; in++)
        for (unsigned digits = *in, i = 0; i < 5; i++, digits /= 3)
            *out++ = levels[digits % 3];
}

void wb_scalar_ternary_decoders(wb_decoders *table) {
    table->to_f32[WB_TQ1_0] = decode_tq1_0;
    table->to_f32[WB_TQ2_0] = decode_tq2_0;
    table->to_f32[WB_Q2_0] = decode_q2_0;
    table->trits = decode_trits;
}
