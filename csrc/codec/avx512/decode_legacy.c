/* Blocks with one scale and evenly spaced levels. */
#include "codec/decoders.h"

#if defined(__x86_64__)
#include "codec/avx512/emit.h"

/* For a block that begins with f16 d and m. */
INLINE __m512 scale_and_offset(__m128 header, __m512 codes) {
    return _mm512_fmadd_ps(_mm512_set1_ps(header[0]), codes, _mm512_set1_ps(header[1]));
}

DECODER(q1_0) {
    for (; count--; in += 18) {
        __m512 d = _mm512_broadcastss_ps(halves(in));
        for (size_t group = 0; group < 8; group++)
            emit(out, _mm512_mask_blend_ps(load_mask(in + 2 + 2 * group), -d, d));
    }
}

DECODER(q4_0) {
    for (; count--; in += 18)
        emit_nibbles(out, in + 2, halves(in)[0] * floats(LANE - 8));
}

DECODER(q4_1) {
    for (; count--; in += 20)
        emit_nibbles(out, in + 4, scale_and_offset(halves(in), floats(LANE)));
}

typedef struct block_levels {
    __m512 first, second;
} block_levels;

/* For a block whose fifth bits are at `in`, before its nibbles. */
INLINE block_levels five_bit_levels(const uint8_t *in, int lowest) {
    const __m512 levels = floats(LANE + lowest), fifth = _mm512_set1_ps(16);
    __m512 first = pick(levels, widen(in + 4)), second = pick(levels, widen(in + 4) >> 4);
    return (block_levels){_mm512_mask_add_ps(first, load_mask(in), first, fifth),
                          _mm512_mask_add_ps(second, load_mask(in + 2), second, fifth)};
}

DECODER(q5_0) {
    for (; count--; in += 22) {
        float d = halves(in)[0];
        block_levels levels = five_bit_levels(in + 2, -16);
        emit(out, d * levels.first);
        emit(out, d * levels.second);
    }
}

DECODER(q5_1) {
    for (; count--; in += 24) {
        __m128 header = halves(in);
        block_levels levels = five_bit_levels(in + 4, 0);
        emit(out, scale_and_offset(header, levels.first));
        emit(out, scale_and_offset(header, levels.second));
    }
}

INLINE void emit_bytes(sink *out, const uint8_t *codes, size_t count, float d) {
    for (size_t i = 0; i < count; i += 16)
        emit(out, d * signed_floats(load_16(codes + i)));
}

DECODER(q8_0) {
    for (; count--; in += 34)
        emit_bytes(out, in + 2, 32, halves(in)[0]);
}

DECODER(q8_1) {
    for (; count--; in += 36)
        emit_bytes(out, in + 4, 32, halves(in)[0]);
}

DECODER(q8_k) {
    for (; count--; in += 292) {
        expect_multiples(out, wb_load_f32(in));
        emit_bytes(out, in + 4, 256, wb_load_f32(in));
    }
}

void wb_avx512_legacy_decoders(wb_decoders *table) {
    OFFER(table, WB_Q1_0, q1_0);
    OFFER(table, WB_Q4_0, q4_0);
    OFFER(table, WB_Q4_1, q4_1);
    OFFER(table, WB_Q5_0, q5_0);
    OFFER(table, WB_Q5_1, q5_1);
    OFFER(table, WB_Q8_0, q8_0);
    OFFER(table, WB_Q8_1, q8_1);
    OFFER(table, WB_Q8_K, q8_k);
}
#endif
