/* The 1- to 3-bit i-quants, a pair of octets at a time. */
#include "codec/decoders.h"

#if defined(__aarch64__)
#include "codec/neon/decode.h"

static inline uint8x16_t two_points(const int8_t (*grid)[8], unsigned first, unsigned second) {
    return vreinterpretq_u8_s8(vcombine_s8(vld1_s8(grid[first]), vld1_s8(grid[second])));
}

/* Bit i of `ninth_bits` goes on top of index i. */
static inline uint8x16_t four_points(const int8_t (*grid)[4], const uint8_t *indexes,
                                     unsigned ninth_bits) {
    uint32x4_t points = vdupq_n_u32(0);
    for (int i = 0; i < 4; i++)
        points[i] = wb_load_u32(grid[indexes[i] | (ninth_bits >> i & 1) << 8]);
    return vreinterpretq_u8_u32(points);
}

/* No magnitude is zero, so negating it gives the bits that negating the product would. */
static inline void put_signed(float *out, uint8x16_t points, unsigned signs, float unit,
                              unsigned s) {
    put(out, vbslq_u8(spread_bits(signs), -points, points), unit * (float)(2 * s + 1));
}

/* Counted in eighths, the shifted coordinates are whole. */
static inline void put_shifted(float *out, uint8x16_t points, bool first_down, bool second_down,
                               float d, unsigned s) {
    uint8x16_t shifts =
        vcombine_u8(vdup_n_u8(first_down ? 0xFF : 1), vdup_n_u8(second_down ? 0xFF : 1));
    put(out, points * 8 + shifts, d * 0.125f * (float)(2 * s + 1));
}

/* The signs of one of the two pairs of octets that a word of four times seven bits serves. */
static inline unsigned signs_in_word(uint32_t word, size_t pair) {
    word >>= pair % 2 * 14;
    return wb_even_signs(word & 127) | wb_even_signs(word >> 7 & 127) << 8;
}

DECODER(iq1_s) {
    for (; count--; in += 50) {
        for (size_t pair = 0; pair < 16; pair++, out += 16) {
            unsigned word = wb_load_u16(in + 34 + pair / 2 * 2), top = word >> pair % 2 * 6;
            uint8x16_t points = two_points(wb_iq1_grid, in[2 + 2 * pair] | (top & 7) << 8,
                                           in[3 + 2 * pair] | (top >> 3 & 7) << 8);
            put_shifted(out, points, word >> 15, word >> 15, half(in), word >> 12 & 7);
        }
    }
}

DECODER(iq1_m) {
    for (; count--; in += 56) {
        float d = wb_f16_to_f32(wb_iq1_m_scale_bits(wb_load_u64(in + 48)));
        for (size_t pair = 0; pair < 16; pair++, out += 16) {
            unsigned top = in[32 + pair], word = wb_load_u16(in + 48 + pair / 4 * 2);
            uint8x16_t points = two_points(wb_iq1_grid, in[2 * pair] | (top & 7) << 8,
                                           in[2 * pair + 1] | (top >> 4 & 7) << 8);
            put_shifted(out, points, top & 0x08, top & 0x80, d, word >> pair % 4 * 3 & 7);
        }
    }
}

DECODER(iq2_xxs) {
    for (; count--; in += 66) {
        for (size_t pair = 0; pair < 16; pair++, out += 16) {
            const uint8_t *group = in + 2 + pair / 2 * 8, *indexes = group + pair % 2 * 2;
            uint32_t word = wb_load_u32(group + 4);
            put_signed(out, two_points(wb_iq2_xxs_grid, indexes[0], indexes[1]),
                       signs_in_word(word, pair), half(in) * 0.125f, word >> 28);
        }
    }
}

DECODER(iq2_xs) {
    for (; count--; in += 74) {
        for (size_t pair = 0; pair < 16; pair++, out += 16) {
            unsigned first = wb_load_u16(in + 2 + 4 * pair),
                     second = wb_load_u16(in + 4 + 4 * pair);
            put_signed(out, two_points(wb_iq2_xs_grid, first & 511, second & 511),
                       wb_even_signs(first >> 9) | wb_even_signs(second >> 9) << 8,
                       half(in) * 0.125f, wb_nibble(in + 66, pair));
        }
    }
}

DECODER(iq2_s) {
    for (; count--; in += 82) {
        for (size_t pair = 0; pair < 16; pair++, out += 16) {
            unsigned top = wb_nibble(in + 66, pair);
            uint8x16_t points = two_points(wb_iq2_s_grid, in[2 + 2 * pair] | (top & 3) << 8,
                                           in[3 + 2 * pair] | (top >> 2) << 8);
            put_signed(out, points, wb_load_u16(in + 34 + 2 * pair), half(in) * 0.125f,
                       wb_nibble(in + 74, pair));
        }
    }
}

DECODER(iq3_xxs) {
    for (; count--; in += 98) {
        for (size_t pair = 0; pair < 16; pair++, out += 16) {
            uint32_t word = wb_load_u32(in + 66 + pair / 2 * 4);
            put_signed(out, four_points(wb_iq3_xxs_grid, in + 2 + 4 * pair, 0),
                       signs_in_word(word, pair), half(in) * 0.25f, word >> 28);
        }
    }
}

DECODER(iq3_s) {
    for (; count--; in += 110)
        for (size_t pair = 0; pair < 16; pair++, out += 16)
            put_signed(out, four_points(wb_iq3_s_grid, in + 2 + 4 * pair, wb_nibble(in + 66, pair)),
                       wb_load_u16(in + 74 + 2 * pair), half(in), wb_nibble(in + 106, pair / 2));
}

void wb_neon_grid_decoders(wb_decoders *table) {
    table->to_f32[WB_IQ1_S] = decode_iq1_s;
    table->to_f32[WB_IQ1_M] = decode_iq1_m;
    table->to_f32[WB_IQ2_XXS] = decode_iq2_xxs;
    table->to_f32[WB_IQ2_XS] = decode_iq2_xs;
    table->to_f32[WB_IQ2_S] = decode_iq2_s;
    table->to_f32[WB_IQ3_XXS] = decode_iq3_xxs;
    table->to_f32[WB_IQ3_S] = decode_iq3_s;
}
#endif
