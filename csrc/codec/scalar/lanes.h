/* The operations that the kernels in codec/lanes/ are written in, for one lane. This file defines
 * what each one means; the other tiers give the same bits in every lane of a vector.
 * C's arithmetic, shift and bitwise operators apply to `floats` and `words` as well. */
#ifndef WB_CODEC_SCALAR_LANES_H
#define WB_CODEC_SCALAR_LANES_H

#include <math.h>

#include "base/bytes.h"
#include "codec/half.h"

#define LANES 1
#define DOUBLE_LANES 1
#define KERNEL static
#define INLINE static inline __attribute__((always_inline))

typedef float floats;
typedef double doubles;
typedef uint32_t words;
typedef bool flags;

/* DOUBLE_LANES floats, widened. */
INLINE doubles load_doubles(const float *from) {
    return wb_load_f32(from);
}

INLINE floats splat(float value) {
    return value;
}

INLINE words bits_of(floats value) {
    return wb_load_u32(&value);
}

INLINE floats from_bits(words bits) {
    return wb_load_f32(&bits);
}

/* These two treat words as signed. to_words truncates, and its argument must be in range. */
INLINE words to_words(floats value) {
    return (words)(int32_t)value;
}

INLINE floats to_floats(words value) {
    return (floats)(int32_t)value;
}

INLINE flags is_less(floats a, floats b) {
    return a < b;
}

INLINE flags is_same(words a, words b) {
    return a == b;
}

/* Adds one where set. */
INLINE words tally(words total, flags set) {
    return total + set;
}

INLINE bool any(flags set) {
    return set;
}

INLINE floats pick(flags set, floats yes, floats no) {
    return set ? yes : no;
}

/* These three give b when the two are equal or either is NaN. */
INLINE floats lesser(floats a, floats b) {
    return a < b ? a : b;
}

INLINE floats greater(floats a, floats b) {
    return a > b ? a : b;
}

INLINE doubles greater_double(doubles a, doubles b) {
    return a > b ? a : b;
}

INLINE words greater_word(words a, words b) {
    return a > b ? a : b;
}

/* The nearest whole number, ties to even. */
INLINE floats nearest(floats value) {
    return rintf(value);
}

/* a * b + c, rounded once. */
INLINE floats fused(floats a, floats b, floats c) {
#ifndef __FP_FAST_FMAF
    /* Without the instruction fmaf is very slow. Rounding twice gives the same answer, unless the
     * first rounding lands midway between two floats or among the subnormal ones. */
    double sum = (double)a * b + c;
    if ((wb_load_u64(&sum) & 0x1FFFFFFF) != 0x10000000 && (fabs(sum) >= 0x1p-126 || sum == 0))
        return (float)sum;
#endif
    return fmaf(a, b, c);
}

/* For widened floats only: their product is exact, so a tier may fuse the two steps. */
INLINE doubles add_product(doubles sum, doubles a, doubles b) {
    return a * b + sum;
}

/* The entry that the low four bits of `index` name. The high four of its low byte are zero. */
INLINE floats look_up(const int8_t table[16], words index) {
    return table[index & 15];
}

/* To and from f16, in the low half of each word. */
INLINE words to_halves(floats value) {
    return wb_f32_to_f16(value);
}

INLINE floats from_halves(words halves) {
    return wb_f16_to_f32((uint16_t)halves);
}

/* These store LANES values side by side. A word that does not fit gives any value. */
INLINE void store_halves(uint8_t *out, floats value) {
    wb_store_u16(out, wb_f32_to_f16(value));
}

INLINE void store_shorts(uint8_t *out, words value) {
    wb_store_u16(out, (uint16_t)value);
}

INLINE void store_bytes(uint8_t *out, words value) {
    *out = (uint8_t)value;
}

/* Lane i of the four vectors comes from, or goes to, the 16 bytes at i * stride. */
INLINE void gather_four(const uint8_t *from, size_t stride, floats four[4]) {
    (void)stride;
    memcpy(four, from, 16);
}

INLINE void scatter_four(uint8_t *to, size_t stride, const words four[4]) {
    (void)stride;
    memcpy(to, four, 16);
}

#endif
