/* The 1- to 3-bit i-quants: 256 values, stored as indexes into a grid of points with four or eight
 * coordinates. The 2- and 3-bit grids hold magnitudes, and a set sign bit negates its value.
 * Below, an octet is eight consecutive values, and small fields fill a byte or word lowest first.
 */
#include "codec/decoders.h"
#include "codec/levels.h"

static inline void put_signed(const int8_t *point, int count, unsigned signs, float scale,
                              float *out) {
    for (int i = 0; i < count; i++)
        out[i] = wb_f32_from_bits(wb_f32_bits(scale * (float)point[i]) ^ (signs >> i) << 31);
}

static inline void put_shifted(const int8_t *point, bool down, float scale, float *out) {
    float shift = down ? -0.125f : 0.125f;
    for (int i = 0; i < 8; i++)
        out[i] = scale * ((float)point[i] + shift);
}

/* Every type here scales by an odd multiple of a power-of-two fraction of its f16 d. */
static inline float odd_multiple(float unit, unsigned stored) {
    return unit * (float)(2 * stored + 1);
}

/* 50 bytes: f16 d; each octet's low eight index bits; a 16-bit word for every four octets, with
 * their top three index bits, a 3-bit scale s, and a bit that is set to shift down. The grid holds
 * -1, 0 and 1. A value is d * (2s + 1) * (coordinate + 1/8), or - 1/8. */
static void decode_iq1_s(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 50) {
        float d = wb_load_f16(in);
        for (size_t octet = 0; octet < 32; octet++, out += 8) {
            unsigned word = wb_load_u16(in + 34 + octet / 4 * 2);
            unsigned index = in[2 + octet] | (word >> octet % 4 * 3 & 7) << 8;
            put_shifted(wb_iq1_grid[index], word >> 15, odd_multiple(d, word >> 12 & 7), out);
        }
    }
}

/* 56 bytes: each octet's low eight index bits; a nibble for each octet, with its top three index
 * bits and its shift bit; four 16-bit words, each with 3-bit scales for four pairs of octets and a
 * nibble of d. Values are as in iq1_s. */
static void decode_iq1_m(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 56) {
        float d = wb_f16_to_f32(wb_iq1_m_scale_bits(wb_load_u64(in + 48)));
        for (size_t octet = 0; octet < 32; octet++, out += 8) {
            unsigned top = wb_nibble(in + 32, octet), word = wb_load_u16(in + 48 + octet / 8 * 2);
            float scale = odd_multiple(d, word >> octet / 2 % 4 * 3 & 7);
            put_shifted(wb_iq1_grid[in[octet] | (top & 7) << 8], top >> 3, scale, out);
        }
    }
}

/* 66 bytes: f16 d, then eight bytes for every four octets: their four indexes, and a 32-bit word
 * with seven sign bits for each and a 4-bit scale s. A magnitude is d * (2s + 1) / 8 * coordinate.
 */
static void decode_iq2_xxs(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 66) {
        float unit = wb_load_f16(in) * 0.125f;
        for (size_t octet = 0; octet < 32; octet++, out += 8) {
            const uint8_t *group = in + 2 + octet / 4 * 8;
            uint32_t word = wb_load_u32(group + 4);
            unsigned signs = wb_even_signs(word >> octet % 4 * 7 & 127);
            put_signed(wb_iq2_xxs_grid[group[octet % 4]], 8, signs, odd_multiple(unit, word >> 28),
                       out);
        }
    }
}

/* 74 bytes: f16 d; a 16-bit word for each octet, with a 9-bit index and seven sign bits; a 4-bit
 * scale for each pair of octets. Magnitudes are as in iq2_xxs. */
static void decode_iq2_xs(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 74) {
        float unit = wb_load_f16(in) * 0.125f;
        for (size_t octet = 0; octet < 32; octet++, out += 8) {
            unsigned word = wb_load_u16(in + 2 + 2 * octet);
            float scale = odd_multiple(unit, wb_nibble(in + 66, octet / 2));
            put_signed(wb_iq2_xs_grid[word & 511], 8, wb_even_signs(word >> 9), scale, out);
        }
    }
}

/* 82 bytes: f16 d; each octet's low eight index bits; its eight sign bits; its top two index bits;
 * a 4-bit scale for each pair of octets. Magnitudes are as in iq2_xxs. */
static void decode_iq2_s(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 82) {
        float unit = wb_load_f16(in) * 0.125f;
        for (size_t octet = 0; octet < 32; octet++, out += 8) {
            unsigned index = in[2 + octet] | (in[66 + octet / 4] >> octet % 4 * 2 & 3) << 8;
            float scale = odd_multiple(unit, wb_nibble(in + 74, octet / 2));
            put_signed(wb_iq2_s_grid[index], 8, in[34 + octet], scale, out);
        }
    }
}

/* 98 bytes: f16 d; an index byte for every four values; a word of signs and scale, as in iq2_xxs,
 * for every four octets. A magnitude is d * (2s + 1) / 4 * coordinate. */
static void decode_iq3_xxs(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 98) {
        float unit = wb_load_f16(in) * 0.25f;
        for (size_t quad = 0; quad < 64; quad++, out += 4) {
            uint32_t word = wb_load_u32(in + 66 + quad / 8 * 4);
            unsigned signs = wb_even_signs(word >> quad / 2 % 4 * 7 & 127) >> quad % 2 * 4;
            put_signed(wb_iq3_xxs_grid[in[2 + quad]], 4, signs, odd_multiple(unit, word >> 28),
                       out);
        }
    }
}

/* 110 bytes: f16 d; the low eight index bits for every four values; their ninth bits; a sign bit
 * for each value; a 4-bit scale s for every 32. A magnitude is d * (2s + 1) * coordinate. */
static void decode_iq3_s(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 110) {
        float d = wb_load_f16(in);
        for (size_t quad = 0; quad < 64; quad++, out += 4) {
            unsigned index = in[2 + quad] | (in[66 + quad / 8] >> quad % 8 & 1) << 8;
            float scale = odd_multiple(d, wb_nibble(in + 106, quad / 8));
            put_signed(wb_iq3_s_grid[index], 4, wb_nibble(in + 74, quad), scale, out);
        }
    }
}

void wb_scalar_grid_decoders(wb_decoders *table) {
    table->to_f32[WB_IQ1_S] = decode_iq1_s;
    table->to_f32[WB_IQ1_M] = decode_iq1_m;
    table->to_f32[WB_IQ2_XXS] = decode_iq2_xxs;
    table->to_f32[WB_IQ2_XS] = decode_iq2_xs;
    table->to_f32[WB_IQ2_S] = decode_iq2_s;
    table->to_f32[WB_IQ3_XXS] = decode_iq3_xxs;
    table->to_f32[WB_IQ3_S] = decode_iq3_s;
}
