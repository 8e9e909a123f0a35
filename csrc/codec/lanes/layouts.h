/* The bytes of the types that are searched. The scalar decoders describe the layouts. */
#ifndef WB_CODEC_LANES_LAYOUTS_H
#define WB_CODEC_LANES_LAYOUTS_H

#include "codec/lanes/encode_rounded.h"

/* What a search chose. Counts and codes start from zero, whatever the least of them stands for. */
typedef struct coded_block {
    floats unit, minimum_unit; /* or the scale and the minimum, where a block is one group */
    words counts[16], minimums[16];
    words codes[64]; /* joined; on a grid, the number of each point */
    words signs[32]; /* on a grid, each eight's sign bits, or whether they shift down */
} coded_block;

typedef void block_writer(const coded_block *block, sink to);

INLINE words both_units(const coded_block *block) {
    return to_halves(block->unit) | to_halves(block->minimum_unit) << 16;
}

/* Takes `width` bits, from bit `shift` up, of each value, and fills words with them in order. */
KERNEL void put_fields(sink to, size_t offset, const words *values, size_t count, unsigned shift,
                       unsigned width) {
    ROLLED for (const words *end = values + count; values < end; offset += 4) {
        words packed = splat_word(0);
        ROLLED for (unsigned at = 0; at < 32; at += width) {
            packed |= (*values++ >> shift & ((1u << width) - 1)) << at;
        }
        put_bytes(to, offset, 4, packed);
    }
}

INLINE void write_centred(const coded_block *block, sink to, unsigned bits) {
    put_half(to, 0, block->unit);
    put_small_codes(to, 2, block->codes, bits);
}

INLINE void write_spanned(const coded_block *block, sink to, unsigned bits) {
    put_bytes(to, 0, 4, both_units(block) ^ SIGN_BIT); /* these add their minimum */
    put_small_codes(to, 4, block->codes, bits);
}

KERNEL void write_q4_0(const coded_block *block, sink to) {
    write_centred(block, to, 4);
}

KERNEL void write_q5_0(const coded_block *block, sink to) {
    write_centred(block, to, 5);
}

KERNEL void write_q4_1(const coded_block *block, sink to) {
    write_spanned(block, to, 4);
}

KERNEL void write_q5_1(const coded_block *block, sink to) {
    write_spanned(block, to, 5);
}

/* Code 0 stands for -127: some of ggml's kernels cannot negate -128. */
KERNEL void write_q8_0(const coded_block *block, sink to) {
    words bytes[8];
    for (size_t i = 0; i < 8; i++)
        bytes[i] = (block->codes[i] + EACH_BYTE(1)) ^ EACH_BYTE(128);
    put_half(to, 0, block->unit);
    put_words(to, 2, bytes, 8);
}

KERNEL void write_q2_k(const coded_block *block, sink to) {
    words counts[4];
    JOIN_CODES(counts, 16, i, block->counts[i] | block->minimums[i] << 4)
    put_words(to, 0, counts, 4);
    put_planes(to, 16, block->codes, 256, 32, 0, 2);
    put_bytes(to, 80, 4, both_units(block));
}

KERNEL void write_q3_k(const coded_block *block, sink to) {
    words counts[4];
    JOIN_CODES(counts, 16, i, block->counts[i])
    put_planes(to, 0, block->codes, 256, 32, 2, 1);
    put_planes(to, 32, block->codes, 256, 32, 0, 2);
    put_planes(to, 96, counts, 16, 8, 0, 4);
    put_planes(to, 104, counts, 16, 4, 4, 2);
    put_half(to, 108, block->unit);
}

/* The inverse of wb_unpack_k_scales, after the two units. */
INLINE void put_six_bit_counts(sink to, const coded_block *block) {
    words scales[2], minimums[2];
    JOIN_CODES(scales, 8, i, block->counts[i])
    JOIN_CODES(minimums, 8, i, block->minimums[i])
    words head[4] = {both_units(block), scales[0] | (scales[1] & EACH_BYTE(48)) << 2,
                     minimums[0] | (minimums[1] & EACH_BYTE(48)) << 2,
                     (scales[1] & EACH_BYTE(15)) | (minimums[1] & EACH_BYTE(15)) << 4};
    put_words(to, 0, head, 4);
}

KERNEL void write_q4_k(const coded_block *block, sink to) {
    put_six_bit_counts(to, block);
    put_planes(to, 16, block->codes, 256, 32, 0, 4);
}

KERNEL void write_q5_k(const coded_block *block, sink to) {
    put_six_bit_counts(to, block);
    put_planes(to, 16, block->codes, 256, 32, 4, 1);
    put_planes(to, 48, block->codes, 256, 32, 0, 4);
}

KERNEL void write_q6_k(const coded_block *block, sink to) {
    words counts[4];
    JOIN_CODES(counts, 16, i, block->counts[i] ^ 128)
    put_planes(to, 0, block->codes, 256, 64, 0, 4);
    put_planes(to, 128, block->codes, 256, 32, 4, 2);
    put_words(to, 192, counts, 4);
    put_half(to, 208, block->unit);
}

KERNEL void write_iq4_xs(const coded_block *block, sink to) {
    words top_bits = splat_word(0), nibbles = splat_word(0);
    for (unsigned group = 0; group < 8; group++) {
        top_bits |= block->counts[group] >> 4 << 2 * group;
        nibbles |= (block->counts[group] & 15) << 4 * group;
    }
    put_bytes(to, 0, 4, to_halves(block->unit) | top_bits << 16);
    put_bytes(to, 4, 4, nibbles);
    put_planes(to, 8, block->codes, 256, 16, 0, 4);
}

/* For a group of 32: seven sign bits for each eight values, and then its count. */
INLINE words signs_and_count(const coded_block *block, size_t group) {
    words word = block->counts[group] << 28;
    for (unsigned i = 0; i < 4; i++)
        word |= (block->signs[4 * group + i] & 127) << 7 * i;
    return word;
}

KERNEL void write_iq1_s(const coded_block *block, sink to) {
    words groups[8];
    ROLLED for (size_t group = 0; group < 8; group++) {
        groups[group] = block->counts[group] << 12 | block->signs[4 * group] << 15;
        for (unsigned i = 0; i < 4; i++)
            groups[group] |= block->codes[4 * group + i] >> 8 << 3 * i;
    }
    put_half(to, 0, block->unit);
    put_fields(to, 2, block->codes, 32, 0, 8);
    put_fields(to, 34, groups, 8, 0, 16);
}

KERNEL void write_iq1_m(const coded_block *block, sink to) {
    words octets[32], counts[4];
    ROLLED for (size_t i = 0; i < 32; i++) {
        octets[i] = block->codes[i] | block->signs[i] << 11;
    }
    ROLLED for (unsigned word = 0; word < 4; word++) {
        counts[word] = to_halves(block->unit) >> 4 * word << 12;
        for (unsigned i = 0; i < 4; i++)
            counts[word] |= block->counts[4 * word + i] << 3 * i;
    }
    put_fields(to, 0, octets, 32, 0, 8);
    put_fields(to, 32, octets, 32, 8, 4);
    put_fields(to, 48, counts, 4, 0, 16);
}

KERNEL void write_iq2_xxs(const coded_block *block, sink to) {
    put_half(to, 0, block->unit);
    ROLLED for (size_t group = 0; group < 8; group++) {
        put_fields(to, 2 + 8 * group, block->codes + 4 * group, 4, 0, 8);
        put_bytes(to, 6 + 8 * group, 4, signs_and_count(block, group));
    }
}

KERNEL void write_iq2_xs(const coded_block *block, sink to) {
    words octets[32];
    ROLLED for (size_t i = 0; i < 32; i++) {
        octets[i] = block->codes[i] | block->signs[i] << 9;
    }
    put_half(to, 0, block->unit);
    put_fields(to, 2, octets, 32, 0, 16);
    put_fields(to, 66, block->counts, 16, 0, 4);
}

KERNEL void write_iq2_s(const coded_block *block, sink to) {
    put_half(to, 0, block->unit);
    put_fields(to, 2, block->codes, 32, 0, 8);
    put_fields(to, 34, block->signs, 32, 0, 8);
    put_fields(to, 66, block->codes, 32, 8, 2);
    put_fields(to, 74, block->counts, 16, 0, 4);
}

KERNEL void write_iq3_xxs(const coded_block *block, sink to) {
    put_half(to, 0, block->unit);
    put_fields(to, 2, block->codes, 64, 0, 8);
    ROLLED for (size_t group = 0; group < 8; group++) {
        put_bytes(to, 66 + 4 * group, 4, signs_and_count(block, group));
    }
}

KERNEL void write_iq3_s(const coded_block *block, sink to) {
    put_half(to, 0, block->unit);
    put_fields(to, 2, block->codes, 64, 0, 8);
    put_fields(to, 66, block->codes, 64, 8, 1);
    put_fields(to, 74, block->signs, 32, 0, 8);
    put_fields(to, 106, block->counts, 8, 0, 4);
}

/* iq4_nl is laid out as q4_0 is. */
static block_writer *const block_writers[WB_ENCODING_COUNT] = {
    [WB_Q4_0] = write_q4_0,     [WB_Q4_1] = write_q4_1,   [WB_Q5_0] = write_q5_0,
    [WB_Q5_1] = write_q5_1,     [WB_Q8_0] = write_q8_0,   [WB_Q2_K] = write_q2_k,
    [WB_Q3_K] = write_q3_k,     [WB_Q4_K] = write_q4_k,   [WB_Q5_K] = write_q5_k,
    [WB_Q6_K] = write_q6_k,     [WB_IQ4_NL] = write_q4_0, [WB_IQ4_XS] = write_iq4_xs,
    [WB_IQ1_S] = write_iq1_s,   [WB_IQ1_M] = write_iq1_m, [WB_IQ2_XXS] = write_iq2_xxs,
    [WB_IQ2_XS] = write_iq2_xs, [WB_IQ2_S] = write_iq2_s, [WB_IQ3_XXS] = write_iq3_xxs,
    [WB_IQ3_S] = write_iq3_s,
};

#endif
