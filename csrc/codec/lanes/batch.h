/* A block encoder works on a batch: LANES blocks, one in each lane. x[i] holds value i of every
 * block, so an encoder reads as if it handled one block, and no lane affects another. */
#ifndef WB_CODEC_LANES_BATCH_H
#define WB_CODEC_LANES_BATCH_H

#include "codec/half.h"
#include "codec/lanes/common.h"

enum { MAX_BLOCK_ELEMENTS = 256, MAX_BLOCK_BYTES = 292 };

/* Far below the smallest f16: no scale can tell a group this small from zeros. */
#define NEGLIGIBLE 0x1p-40f
#define LEAST_HALF 0x1p-24f

/* Where a batch goes: the first block, and the size of each. */
typedef struct sink {
    uint8_t *at;
    size_t stride;
} sink;

typedef struct batch {
    floats x[MAX_BLOCK_ELEMENTS];
    floats peak;  /* the largest magnitude in x, which is within the encoding's range */
    wb_str later; /* to fetch while it is encoded */
} batch;

/* One of `count` shares. A few lines at a time arrive unnoticed, where a burst would stall. */
INLINE void fetch_share(wb_str later, size_t index, size_t count) {
    size_t size = later.size / count;
    for (size_t at = 0; at < size; at += 64)
        __builtin_prefetch(later.data + index * size + at, 0, 2);
}

/* No vector goes by value: gcc then leaves out vzeroupper, here and in some callers. */
typedef void batch_encoder(const batch *in, sink to);

/* The low `size` bytes of each lane. */
INLINE void put_bytes(sink to, size_t offset, size_t size, words value) {
    uint32_t lanes[LANES];
    memcpy(lanes, &value, sizeof lanes);
    for (size_t lane = 0; lane < LANES; lane++)
        memcpy(to.at + lane * to.stride + offset, &lanes[lane], size);
}

INLINE void put_half(sink to, size_t offset, floats value) {
    put_bytes(to, offset, 2, to_halves(value));
}

INLINE void put_words(sink to, size_t offset, const words *values, size_t count) {
    for (size_t i = 0; i + 4 <= count; i += 4)
        scatter_four(to.at + offset + 4 * i, to.stride, values + i);
    for (size_t i = count - count % 4; i < count; i++)
        put_bytes(to, offset + 4 * i, 4, values[i]);
}

/* Four codes of 0 to 255 as the bytes of one word. Masks and shifts then move four at a time. */
INLINE words join_bytes(const words codes[4]) {
    return codes[0] | codes[1] << 8 | codes[2] << 16 | codes[3] << 24;
}

#define EACH_BYTE(byte) (0x01010101u * (byte))

/* Sets out[0 .. count / 4) to the joined values of `code`, an expression in `i`. */
#define JOIN_CODES(out, count, i, code)                    \
    for (size_t word_ = 0; word_ < (count) / 4; word_++) { \
        words four_[4];                                    \
        for (size_t byte_ = 0; byte_ < 4; byte_++) {       \
            size_t i = 4 * word_ + byte_;                  \
            four_[byte_] = (code);                         \
        }                                                  \
        (out)[word_] = join_bytes(four_);                  \
    }

/* The shape of nearly every ggml layout. Takes `width` bits, from bit `shift` up, of each joined
 * code, and fills `run` bytes: the first `run` codes give the bytes' lowest bits, the next `run`
 * the bits above those, and so on until the bytes are full. Repeats for `count` codes. */
INLINE void put_planes(sink to, size_t offset, const words *codes, size_t count, size_t run,
                       unsigned shift, unsigned width) {
    size_t planes = 8 / width;
    for (size_t first = 0; first < count; first += planes * run, offset += run) {
        words packed[16];
        for (size_t i = 0; i < run / 4; i++) {
            packed[i] = splat_word(0);
            for (size_t plane = 0; plane < planes; plane++) {
                words field = codes[(first + plane * run) / 4 + i] >> shift;
                packed[i] |= (field & EACH_BYTE((1u << width) - 1)) << (unsigned)(plane * width);
            }
        }
        put_words(to, offset, packed, run / 4);
    }
}

INLINE floats peak_of(const floats *x, size_t count) {
    floats peak = splat(0);
    for (size_t i = 0; i < count; i++)
        peak = raise_peak(peak, x[i]);
    return peak;
}

/* Of equal values, such as the two zeros, the first. */
INLINE void range_of(const floats *x, size_t count, floats *low, floats *high) {
    *low = *high = x[0];
    for (size_t i = 1; i < count; i++) {
        *low = lesser(x[i], *low);
        *high = greater(x[i], *high);
    }
}

/* The first value whose magnitude is `peak`; +0 if that is zero. */
INLINE floats signed_peak(const floats *x, size_t count, floats peak) {
    floats found = peak;
    for (size_t i = count; i-- > 0;)
        found = pick(is_same(bits_of(magnitude(x[i])), bits_of(peak)), x[i], found);
    return found + 0.0f;
}

/* Whether values look quantized already. Among any others, equal neighbours are rare. */
INLINE flags has_repeats(const floats *x, size_t count) {
    words repeats = splat_word(0);
    for (size_t i = 1; i < count; i++)
        repeats = tally(repeats, is_same(bits_of(x[i]), bits_of(x[i - 1])));
    return is_less(splat(3), to_floats(repeats));
}

/* The nearest of the codes 0 to `top` to x * inverse + shift. */
INLINE words nearest_code(floats x, floats inverse, floats shift, float top) {
    return to_words(clamp(fused(x, inverse, shift + 0.5f), 0, top));
}

/* The f16 unit in which a block's groups count their scales, such that `largest` is `steps` of
 * them. It is rounded away from zero: a subnormal f16 rounded down could clip most of the block.
 * One that is an f16 but for the error of a fit stays that f16. */
INLINE floats unit_for(floats largest, float steps) {
    floats exact = largest / steps;
    floats size = lesser(magnitude(exact), splat(WB_F16_MAX));
    words halves = to_halves(size);
    halves = pick_word(is_less(from_halves(halves), size * (1 - 0x1p-19f)), halves + 1, halves);
    return with_sign_of(from_halves(halves), exact);
}

#endif
