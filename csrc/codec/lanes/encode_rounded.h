/* The block types whose scale follows from a formula. The order of the arithmetic is part of each
 * type: it gives the bytes that ggml gives. The scalar decoders describe the layouts. */
#ifndef WB_CODEC_LANES_ENCODE_ROUNDED_H
#define WB_CODEC_LANES_ENCODE_ROUNDED_H

#include "codec/lanes/batch.h"

/* The fifth bits of 32 codes: code i gives bit i. */
INLINE words fifth_bits(const words codes[8]) {
    words bits = splat_word(0);
    for (unsigned i = 0; i < 8; i++) {
        /* The product gathers the four bytes' bits into its top four. */
        words four = (codes[i] & EACH_BYTE(16)) * 0x01020408u >> 28;
        bits |= four << 4 * i;
    }
    return bits;
}

INLINE void put_small_codes(sink to, size_t offset, const words codes[8], unsigned bits) {
    if (bits == 5)
        put_bytes(to, offset, 4, fifth_bits(codes));
    put_planes(to, bits == 5 ? offset + 4 : offset, codes, 32, 16, 0, 4);
}

/* q4_0 and q5_0: the value of largest magnitude gets code 0. */
INLINE void encode_centred(const floats *x, floats peak, sink to, unsigned bits) {
    float middle = (float)(1 << (bits - 1));
    floats scale = signed_peak(x, 32, peak) / -middle, inverse = inverse_or_zero(scale);
    words codes[8];
    JOIN_CODES(codes, 32, i,
               to_words(lesser(x[i] * inverse + (middle + 0.5f), splat(2 * middle - 1))))
    put_half(to, 0, scale);
    put_small_codes(to, 2, codes, bits);
}

/* q4_1 and q5_1: the codes span the block's range. */
INLINE void encode_spanned(const floats *x, sink to, unsigned bits) {
    float top = (float)((1 << bits) - 1);
    floats low, high;
    range_of(x, 32, &low, &high);
    floats scale = (high - low) / top, inverse = inverse_or_zero(scale);
    words codes[8];
    JOIN_CODES(codes, 32, i, to_words((x[i] - low) * inverse + 0.5f))
    put_bytes(to, 0, 4, to_halves(scale) | to_halves(low) << 16);
    put_small_codes(to, 4, codes, bits);
}

KERNEL void encode_q4_0(const batch *in, sink to) {
    encode_centred(in->x, in->peak, to, 4);
}

KERNEL void encode_q5_0(const batch *in, sink to) {
    encode_centred(in->x, in->peak, to, 5);
}

KERNEL void encode_q4_1(const batch *in, sink to) {
    encode_spanned(in->x, to, 4);
}

KERNEL void encode_q5_1(const batch *in, sink to) {
    encode_spanned(in->x, to, 5);
}

/* The sum of `count` joined codes, each a signed byte. */
INLINE words sum_of_bytes(const words *codes, uint32_t count) {
    words pairs = splat_word(0);
    for (size_t i = 0; i < count / 4; i++) {
        words biased = codes[i] ^ EACH_BYTE(128);
        pairs += (biased & 0x00FF00FF) + (biased >> 8 & 0x00FF00FF);
    }
    return (pairs & 0xFFFF) + (pairs >> 16) - 128 * count;
}

INLINE void encode_bytes(const floats *x, floats peak, sink to, bool with_sum) {
    floats scale = peak / 127, inverse = inverse_or_zero(scale);
    words codes[8];
    JOIN_CODES(codes, 32, i, round_away(x[i] * inverse) & 255)
    put_half(to, 0, scale);
    if (with_sum)
        put_half(to, 2, to_floats(sum_of_bytes(codes, 32)) * scale);
    put_words(to, with_sum ? 4 : 2, codes, 8);
}

KERNEL void encode_q8_0(const batch *in, sink to) {
    encode_bytes(in->x, in->peak, to, false);
}

KERNEL void encode_q8_1(const batch *in, sink to) {
    encode_bytes(in->x, in->peak, to, true);
}

KERNEL void encode_q8_k(const batch *in, sink to) {
    floats inverse = divide_or_zero(splat(-127), signed_peak(in->x, 256, in->peak));
    words codes[64], sums[8];
    JOIN_CODES(codes, 256, i, bits_of(in->x[i] * inverse + ROUNDER) & 255)
    for (size_t i = 0; i < 8; i++)
        sums[i] = (sum_of_bytes(codes + 8 * i, 16) & 0xFFFF) | sum_of_bytes(codes + 8 * i + 4, 16)
                                                                   << 16;
    put_bytes(to, 0, 4, bits_of(inverse_or_zero(inverse)));
    put_words(to, 4, codes, 64);
    put_words(to, 260, sums, 8);
}

/* Each 32 values span their own range, with the scale and minimum already rounded. */
KERNEL void encode_q4_k_soa(const batch *in, sink to) {
    const floats *x = in->x;
    words codes[64];
    for (size_t group = 0; group < 8; group++, x += 32) {
        floats low, high;
        range_of(x, 32, &low, &high);
        floats scale = round_to_half(pick(is_less(low, high), (high - low) / 15, splat(1)));
        floats minimum = round_to_half(-low);
        JOIN_CODES(codes + 8 * group, 32, i, round_away(clamp((x[i] + minimum) / scale, 0, 15)))
        put_half(to, 128 + 2 * group, scale);
        put_half(to, 144 + 2 * group, minimum);
    }
    put_planes(to, 0, codes, 256, 32, 0, 4);
}

/* The mean magnitude, and a bit that is set for each value that is not negative. */
KERNEL void encode_q1_0(const batch *in, sink to) {
    floats sum = splat(0);
    words bits[4] = {0};
    for (unsigned i = 0; i < 128; i++) {
        sum += magnitude(in->x[i]);
        bits[i / 32] |=
            pick_word(is_less(in->x[i], splat(0)), splat_word(0), splat_word(1u << i % 32));
    }
    put_half(to, 0, sum / 128);
    put_words(to, 2, bits, 4);
}

INLINE words trit(floats value, floats inverse) {
    return round_away(value * inverse) + 1;
}

/* `digits` trits, `step` values apart, as a base-3 fraction of 256, rounded up. */
INLINE words trit_byte(const floats *x, size_t step, size_t digits, floats inverse) {
    words number = splat_word(0);
    for (size_t digit = 0; digit < 5; digit++)
        number = number + number + number +
                 (digit < digits ? trit(x[digit * step], inverse) : splat_word(0));
    return to_words(fused(to_floats(number), splat(256.0f / 243), splat(242.5f / 243)));
}

KERNEL void encode_tq1_0(const batch *in, sink to) {
    const floats *x = in->x;
    floats inverse = inverse_or_zero(in->peak);
    words bytes[13];
    JOIN_CODES(bytes, 32, i, trit_byte(x + i, 32, 5, inverse))
    JOIN_CODES(bytes + 8, 16, i, trit_byte(x + 160 + i, 16, 5, inverse))
    JOIN_CODES(bytes + 12, 4, i, trit_byte(x + 240 + i, 4, 4, inverse))
    put_words(to, 0, bytes, 13);
    put_half(to, 52, in->peak);
}

KERNEL void encode_tq2_0(const batch *in, sink to) {
    floats inverse = inverse_or_zero(in->peak);
    words codes[64];
    JOIN_CODES(codes, 256, i, trit(in->x[i], inverse))
    put_planes(to, 0, codes, 256, 32, 0, 2);
    put_half(to, 64, in->peak);
}

/* The scale is the peak, so the code for twice the scale is never used. */
KERNEL void encode_q2_0(const batch *in, sink to) {
    floats inverse = inverse_or_zero(in->peak);
    words bits[4] = {0};
    for (unsigned i = 0; i < 64; i++)
        bits[i / 16] |= trit(in->x[i], inverse) << i % 16 * 2;
    put_half(to, 0, in->peak);
    put_words(to, 2, bits, 4);
}

/* The e2m1 code nearest to `units`: 0, 0.5, 1, 1.5, 2, 3, 4 or 6, and a sign unless it is 0.
 * Ties go towards zero. */
INLINE words e2m1_code(floats units) {
    floats size = lesser(magnitude(units), splat(6));
    /* Taking one off the bits turns each tie into a value just below it. */
    words below = greater_word(bits_of(size), splat_word(1)) - 1;
    words normal = (below + (1u << 21) - (126u << 23)) >> 22;
    words small = pick_word(is_less(splat(0.25f), size), splat_word(1), splat_word(0));
    words code = pick_word(is_less(splat(0.75f), size), greater_word(normal, splat_word(2)), small);
    return code | ((code + 7) & bits_of(units) >> 28 & 8);
}

KERNEL void encode_mxfp4(const batch *in, sink to) {
    /* The exponent is floorf(log2f(peak)), and log2f rounds up to a whole number just below a
     * power of two. There its slope is log2(e). */
    floats next_power = to_floats((bits_of(in->peak) >> 23) - 126);
    floats fraction = from_bits((bits_of(in->peak) & 0x007FFFFF) | 0x3F000000);
    floats logarithm = fused(fraction - 1, splat(1.442695f), next_power);
    floats power = pick(is_less(logarithm, next_power), next_power - 1, next_power);
    words exponent = to_words(clamp(power + 125, 0, 252));
    floats inverse = from_bits((254 - exponent) << 23);
    words codes[8];
    JOIN_CODES(codes, 32, i, e2m1_code(in->x[i] * inverse))
    put_bytes(to, 0, 1, exponent);
    put_planes(to, 1, codes, 32, 16, 0, 4);
}

/* nvfp4's scale: unsigned e4m3, with ties rounded up and everything from 256 on taken to 448. */
INLINE words ue4m3_code(floats value, floats *rounded) {
    words normal = (bits_of(value) + (1u << 19)) >> 20;
    normal = pick_word(is_less(value, splat(248)), normal, bits_of(splat(448)) >> 20);
    words subnormal = to_words(lesser(value * 512 + 0.5f, splat(7)));
    flags is_subnormal = is_less(value, splat(0x1p-6f));
    *rounded = pick(is_subnormal, to_floats(subnormal) / 512, from_bits(normal << 20));
    return pick_word(is_subnormal, subnormal, normal - (120 << 3));
}

KERNEL void encode_nvfp4(const batch *in, sink to) {
    const floats *x = in->x;
    words scales[4], codes[16];
    for (size_t group = 0; group < 4; group++, x += 16) {
        floats scale;
        scales[group] = ue4m3_code(peak_of(x, 16) / 6, &scale);
        floats divisor = pick(is_less(splat(0), scale), scale, splat(INFINITY));
        JOIN_CODES(codes + 4 * group, 16, i, e2m1_code(x[i] / divisor))
    }
    put_bytes(to, 0, 4, join_bytes(scales));
    put_planes(to, 4, codes, 64, 8, 0, 4);
}

#endif
