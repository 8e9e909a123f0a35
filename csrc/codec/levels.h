/* What the codes and packed scales of the block types stand for, shared by every tier. */
#ifndef WB_CODEC_LEVELS_H
#define WB_CODEC_LEVELS_H

#include "codec/half.h"

/* The i-quants' code books, in grids.c. */
extern const int8_t wb_iq1_grid[2048][8];
extern const int8_t wb_iq2_xxs_grid[256][8];
extern const int8_t wb_iq2_xs_grid[512][8];
extern const int8_t wb_iq2_s_grid[1024][8];
extern const int8_t wb_iq3_xxs_grid[256][4];
extern const int8_t wb_iq3_s_grid[512][4];

/* The smaller ones again at 16 bits a point, for a tier that can search them in registers. Those
 * bits split evenly among the coordinates, lowest first, and each part picks a byte of `levels`. */
typedef struct wb_packed_grid {
    _Alignas(64) uint16_t points[512];
    uint64_t levels;
} wb_packed_grid;

extern const wb_packed_grid wb_iq2_xxs_packed, wb_iq2_xs_packed, wb_iq3_xxs_packed, wb_iq3_s_packed;

static const int8_t wb_iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                         1,    13,   25,  38,  53,  69,  89,  113};

static const float wb_e2m1_levels[16] = {0,     0.5f,  1,  1.5f,  2,  3,  4,  6,
                                         -0.0f, -0.5f, -1, -1.5f, -2, -3, -4, -6};

/* Twice each of those, which makes it whole. Code 8 is +0, as in ggml. */
static const int8_t wb_fp4_levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/* NormalFloat4, to the seven digits that HK uses. */
static const float wb_nf4_levels[16] = {
    -1.0f,      -0.6961928f, -0.5250731f, -0.3949175f, -0.2844414f, -0.1847734f, -0.0910500f, 0.0f,
    0.0795803f, 0.1609302f,  0.2461123f,  0.3379152f,  0.4407098f,  0.5626170f,  0.7229568f,  1.0f};

/* These two are half the stored scale, to suit wb_fp4_levels. */
static inline float wb_mxfp4_scale(uint8_t exponent) {
    return wb_f32_from_bits(exponent < 2 ? 0x00200000u << exponent : (exponent - 1u) << 23);
}

/* E4M3 with its sign bit ignored. As in ggml, 0x7F is zero, and 0xFF is the number 480. */
static inline float wb_nvfp4_scale(uint8_t code) {
    return code == 0x7F ? 0.0f : wb_f16_to_f32((uint16_t)((code & 0x7F) << 7)) * 128.0f;
}

/* A byte's low nibble comes first. */
static inline unsigned wb_nibble(const uint8_t *bytes, size_t index) {
    return bytes[index / 2] >> index % 2 * 4 & 15;
}

/* Seven stored sign bits imply an eighth, which makes the number of minus signs even. */
static inline unsigned wb_even_signs(unsigned seven) {
    return seven | (unsigned)__builtin_parity(seven) << 7;
}

/* iq1_m keeps its f16 scale in the top nibbles of four 16-bit words, lowest nibble first. */
static inline uint16_t wb_iq1_m_scale_bits(uint64_t four) {
    return (uint16_t)((four >> 12 & 0x000F) | (four >> 24 & 0x00F0) | (four >> 36 & 0x0F00) |
                      (four >> 48 & 0xF000));
}

/* q4_k and q5_k pack eight 6-bit scales and eight 6-bit minimums into three 32-bit words. The
 * bytes of the first hold scales 0-3 and those of the second minimums 0-3, each below the top two
 * bits of number 4-7. The third has the rest of those: the scale's low nibble, then the minimum's.
 * Byte i of each result is number i. */
typedef struct wb_k_scales {
    uint64_t scales, minimums;
} wb_k_scales;

static inline wb_k_scales wb_unpack_k_scales(const uint8_t *packed) {
    uint64_t a = wb_load_u32(packed), b = wb_load_u32(packed + 4), c = wb_load_u32(packed + 8);
    return (wb_k_scales){(a & 0x3F3F3F3F) | ((c & 0x0F0F0F0F) | (a >> 2 & 0x30303030)) << 32,
                         (b & 0x3F3F3F3F) | ((c >> 4 & 0x0F0F0F0F) | (b >> 2 & 0x30303030)) << 32};
}

#endif
