/* The lane operations that the compiler's vector types give at any width. */
#ifndef WB_CODEC_LANES_VECTORS_H
#define WB_CODEC_LANES_VECTORS_H

#include "base/bytes.h"

#define DOUBLE_LANES (LANES / 2)

typedef double doubles __attribute__((vector_size(4 * LANES)));
typedef float floats __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef int32_t signed_words __attribute__((vector_size(4 * LANES)));

INLINE words bits_of(floats value) {
    return (words)value;
}

INLINE floats from_bits(words bits) {
    return (floats)bits;
}

INLINE words to_words(floats value) {
    return (words) __builtin_convertvector(value, signed_words);
}

INLINE floats to_floats(words value) {
    return __builtin_convertvector((signed_words)value, floats);
}

/* A quad is 128 bits of a vector. Each tier defines these four after including this file. */
INLINE words load_quads(const uint8_t *from, size_t stride);
INLINE void store_quads(uint8_t *to, size_t stride, words quads);
/* Within each quad: a0 b0 a1 b1 and a2 b2 a3 b3, then a0 a1 b0 b1 and a2 a3 b2 b3. */
INLINE void zip_words(words a, words b, words *low, words *high);
INLINE void zip_pairs(words a, words b, words *low, words *high);

INLINE void transpose_quads(const words in[4], words out[4]) {
    words low01, high01, low23, high23;
    zip_words(in[0], in[1], &low01, &high01);
    zip_words(in[2], in[3], &low23, &high23);
    zip_pairs(low01, low23, &out[0], &out[1]);
    zip_pairs(high01, high23, &out[2], &out[3]);
}

INLINE void gather_four(const uint8_t *from, size_t stride, floats four[4]) {
    words rows[4], columns[4];
    for (size_t i = 0; i < 4; i++)
        rows[i] = load_quads(from + i * stride, 4 * stride);
    transpose_quads(rows, columns);
    for (size_t i = 0; i < 4; i++)
        four[i] = from_bits(columns[i]);
}

INLINE void scatter_four(uint8_t *to, size_t stride, const words four[4]) {
    words rows[4];
    transpose_quads(four, rows);
    for (size_t i = 0; i < 4; i++)
        store_quads(to + i * stride, 4 * stride, rows[i]);
}

#endif
