/* f32 to the narrower floats, rounding to nearest and ties to even. Only values within the type's
 * range come out right: encode.c sees to the rest. */
#ifndef WB_CODEC_LANES_ENCODE_DENSE_H
#define WB_CODEC_LANES_ENCODE_DENSE_H

#include "codec/encoding.h"
#include "codec/lanes/common.h"

INLINE words drop_bits(words bits, unsigned count) {
    return (bits + ((1u << (count - 1)) - 1) + (bits >> count & 1)) >> count;
}

INLINE words to_fp8(floats value, unsigned fraction_bits, unsigned bias) {
    floats size = magnitude(value);
    words normal = drop_bits(bits_of(size) - ((127 - bias) << 23), 23 - fraction_bits);
    /* A power of two whose last place is the smallest subnormal: adding it does the rounding. */
    words anchor = splat_word((127 + 24 - bias - fraction_bits) << 23);
    words subnormal = bits_of(size + from_bits(anchor)) - anchor;
    floats smallest_normal = from_bits(splat_word((128 - bias) << 23));
    words code = pick_word(is_less(size, smallest_normal), subnormal, normal);
    return code | (bits_of(value) >> 24 & 0x80);
}

INLINE void narrow(wb_encoding_id id, floats value, uint8_t *out) {
    if (id == WB_F16)
        store_halves(out, value);
    else if (id == WB_BF16)
        store_shorts(out, drop_bits(bits_of(value), 16));
    else
        store_bytes(out, id == WB_FP8_E5M2 ? to_fp8(value, 2, 15) : to_fp8(value, 3, 7));
}

INLINE bool encode_dense(wb_encoding_id id, size_t width, const float *values, size_t count,
                         float limit, uint8_t *out) {
    floats peak = splat(0);
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        floats value = load(values + i);
        peak = raise_peak(peak, value);
        narrow(id, value, out + i * width);
    }
    if (i < count) {
        float padded[LANES] = {0};
        uint8_t narrowed[2 * LANES];
        memcpy(padded, values + i, (count - i) * sizeof(float));
        peak = raise_peak(peak, load(padded));
        narrow(id, load(padded), narrowed);
        memcpy(out + i * width, narrowed, (count - i) * width);
    }
    return is_within(peak, limit);
}

#endif
