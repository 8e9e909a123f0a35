/* Types whose 4-bit codes pick one of sixteen unevenly spaced levels, which is then scaled. */
#include "codec/decoders.h"
#include "codec/levels.h"

/* The low nibbles are the first half of a group, and the high nibbles the second. */
static inline void put_group(const uint8_t *nibbles, int byte_count, const int8_t levels[16],
                             float scale, float *out) {
    for (int i = 0; i < byte_count; i++) {
        out[i] = scale * (float)levels[nibbles[i] & 15];
        out[i + byte_count] = scale * (float)levels[nibbles[i] >> 4];
    }
}

/* 32 values in 18 bytes: an f16 scale, then the nibbles. */
static void decode_iq4_nl(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 18, out += 32)
        put_group(in + 2, 16, wb_iq4_levels, wb_load_f16(in), out);
}

/* 256 values in 136 bytes: f16 d; the top two bits of eight 6-bit numbers s; their low nibbles;
 * then eight groups of 32 values, each with the scale d * (s - 32). */
static void decode_iq4_xs(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 136) {
        float d = wb_load_f16(in);
        uint32_t top = wb_load_u16(in + 2), low = wb_load_u32(in + 4);
        for (size_t group = 0; group < 8; group++, out += 32) {
            int s = (int)((low >> 4 * group & 15) | (top >> 2 * group & 3) << 4);
            put_group(in + 8 + 16 * group, 16, wb_iq4_levels, d * (float)(s - 32), out);
        }
    }
}

/* 32 E2M1 numbers in 17 bytes: a byte e for the scale 2^(e - 127), then the nibbles. */
static void decode_mxfp4(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 17, out += 32)
        put_group(in + 1, 16, wb_fp4_levels, wb_mxfp4_scale(in[0]), out);
}

/* 64 E2M1 numbers in 36 bytes: four unsigned E4M3 scales, then four groups of 16 values. */
static void decode_nvfp4(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 36)
        for (size_t group = 0; group < 4; group++, out += 16)
            put_group(in + 4 + 8 * group, 8, wb_fp4_levels, wb_nvfp4_scale(in[group]), out);
}

void wb_scalar_lookup_decoders(wb_decoders *table) {
    table->to_f32[WB_IQ4_NL] = decode_iq4_nl;
    table->to_f32[WB_IQ4_XS] = decode_iq4_xs;
    table->to_f32[WB_MXFP4] = decode_mxfp4;
    table->to_f32[WB_NVFP4] = decode_nvfp4;
}
