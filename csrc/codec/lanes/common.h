/* The kernels in this folder are written once, in the operations of codec/scalar/lanes.h. Each
 * tier includes its own lanes.h and then the kernels. These are the operations built from those. */
#ifndef WB_CODEC_LANES_COMMON_H
#define WB_CODEC_LANES_COMMON_H

#include <math.h>

#define SIGN_BIT 0x80000000u

/* Adding this to a value within 2^22 of zero rounds it to an integer, ties to even, and leaves
 * that integer in the low bits of the sum. */
#define ROUNDER 0x1.8p23f

/* Unrolling keeps a small array in registers. Not unrolling keeps a kernel in the uop cache. */
#define UNROLL _Pragma("GCC unroll 16")
#define ROLLED _Pragma("GCC unroll 1")

INLINE floats load(const void *from) {
    floats value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void store(void *to, floats value) {
    memcpy(to, &value, sizeof value);
}

INLINE words splat_word(uint32_t value) {
    return (words){0} + value;
}

INLINE words pick_word(flags set, words yes, words no) {
    return bits_of(pick(set, from_bits(yes), from_bits(no)));
}

INLINE floats magnitude(floats value) {
    return from_bits(bits_of(value) & ~SIGN_BIT);
}

INLINE floats with_sign_of(floats positive, floats other) {
    return from_bits(bits_of(positive) | (bits_of(other) & SIGN_BIT));
}

/* The larger magnitude. It compares bits, which ranks NaN above infinity. */
INLINE floats raise_peak(floats peak, floats value) {
    return from_bits(greater_word(bits_of(peak), bits_of(magnitude(value))));
}

INLINE bool is_within(floats peak, float limit) {
    return !any(is_less(splat(limit), lesser(peak, splat(INFINITY))));
}

/* NaN becomes `low`. */
INLINE floats clamp(floats value, float low, float high) {
    return lesser(greater(value, splat(low)), splat(high));
}

/* Like roundf, as words. */
INLINE words round_away(floats value) {
    return to_words(value + with_sign_of(splat(0x1.fffffep-2f), value));
}

/* Zero where the quotient is not finite. */
INLINE floats divide_or_zero(floats above, floats below) {
    floats quotient = above / below;
    return pick(is_less(magnitude(quotient), splat(INFINITY)), quotient, splat(0));
}

INLINE floats inverse_or_zero(floats value) {
    return divide_or_zero(splat(1), value);
}

INLINE floats round_to_half(floats value) {
    return from_halves(to_halves(value));
}

#endif
