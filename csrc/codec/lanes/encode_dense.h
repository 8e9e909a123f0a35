/* f32 to the narrower floats, rounding to nearest and ties to even. */
#ifndef WB_CODEC_LANES_ENCODE_DENSE_H
#define WB_CODEC_LANES_ENCODE_DENSE_H

#include "codec/encoding.h"
#include "codec/lanes/common.h"

INLINE flags is_nan(floats value) {
    return is_same(greater_word(bits_of(magnitude(value)), splat_word(0x7F800001)),
                   bits_of(magnitude(value)));
}

INLINE words drop_bits(words bits, unsigned count) {
    return (bits + ((1u << (count - 1)) - 1) + (bits >> count & 1)) >> count;
}

INLINE words to_bf16(floats value) {
    words bits = bits_of(value);
    return pick_word(is_nan(value), bits >> 16 | 0x40, drop_bits(bits, 16));
}

/* `ceiling` is the value whose code stands for all that is not finite but for NaN. */
INLINE words to_fp8(floats value, unsigned fraction_bits, unsigned bias, float ceiling,
                    uint32_t nan_code) {
    floats size = lesser(magnitude(value), splat(ceiling));
    words normal = drop_bits(bits_of(size) - ((127 - bias) << 23), 23 - fraction_bits);
    /* A power of two whose last place is the smallest subnormal: adding it does the rounding. */
    words anchor = splat_word((127 + 24 - bias - fraction_bits) << 23);
    words subnormal = bits_of(size + from_bits(anchor)) - anchor;
    floats smallest_normal = from_bits(splat_word((128 - bias) << 23));
    words code = pick_word(is_less(size, smallest_normal), subnormal, normal);
    return pick_word(is_nan(value), splat_word(nan_code), code) | (bits_of(value) >> 24 & 0x80);
}

/* Returns the magnitudes that must be within the type's range, and zero or NaN for the rest. */
INLINE floats narrow(wb_encoding_id id, floats value, uint8_t *out) {
    if (id == WB_F16)
        store_halves(out, value);
    else if (id == WB_BF16)
        store_shorts(out, to_bf16(value));
    else if (id == WB_FP8_E5M2)
        store_bytes(out, to_fp8(value, 2, 15, 65536, 0x7E));
    else
        store_bytes(out, to_fp8(value, 3, 7, 480, 0x7F));
    /* Infinity times zero is NaN. Only e4m3 has no infinity. */
    floats size = magnitude(value);
    return id == WB_FP8_E4M3 ? size : size + size * 0.0f;
}

INLINE bool encode_dense(wb_encoding_id id, size_t width, const float *values, size_t count,
                         float limit, uint8_t *out) {
    floats peak = splat(0);
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        peak = greater(narrow(id, load(values + i), out + i * width), peak);
    if (i < count) {
        float padded[LANES] = {0};
        uint8_t narrowed[2 * LANES];
        memcpy(padded, values + i, (count - i) * sizeof(float));
        peak = greater(narrow(id, load(padded), narrowed), peak);
        memcpy(out + i * width, narrowed, (count - i) * width);
    }
    return !any(is_less(splat(limit), peak));
}

#endif
