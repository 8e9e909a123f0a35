/* Dense types, narrowing, and stores that pass the caches by. */
#include "codec/decoders.h"

#if defined(__x86_64__)
#include "codec/avx2/decode.h"

INLINE __m256 from_f32(const uint8_t *in) {
    return _mm256_castsi256_ps(load_32(in));
}

INLINE __m256 from_f16(const uint8_t *in) {
    return _mm256_cvtph_ps(load_16(in));
}

INLINE __m256 from_bf16(const uint8_t *in) {
    const __m256i picks = _mm256_setr_epi16(-1, 0x0100, -1, 0x0302, -1, 0x0504, -1, 0x0706, -1,
                                            0x0908, -1, 0x0B0A, -1, 0x0D0C, -1, 0x0F0E);
    return _mm256_castsi256_ps(_mm256_shuffle_epi8(repeat_16(in), picks));
}

INLINE __m256 from_e5m2(const uint8_t *in) {
    return _mm256_cvtph_ps(_mm_unpacklo_epi8(_mm_setzero_si128(), load_8(in)));
}

INLINE __m256 from_int8(const uint8_t *in) {
    return signed_bytes_as_floats(load_8(in));
}

/* What the vector loop leaves over. */
static void finish(wb_encoding_id id, const uint8_t *in, size_t count, float *out) {
    wb_decoders scalar;
    wb_scalar_dense_decoders(&scalar);
    scalar.to_f32[id](in, count, out);
}

#define DEFINE_DECODER(name, id, bytes)                                                   \
    KERNEL decode_##name(const uint8_t *restrict in, size_t count, float *restrict out) { \
        for (; count >= 32; count -= 32) {                                                \
            UNROLLED                                                                      \
            for (int i = 0; i < 4; i++, in += 8 * (size_t)(bytes), out += 8)              \
                _mm256_storeu_ps(out, from_##name(in));                                   \
        }                                                                                 \
        if (count)                                                                        \
            finish(id, in, count, out);                                                   \
    }

DEFINE_DECODER(f32, WB_F32, 4)
DEFINE_DECODER(f16, WB_F16, 2)
DEFINE_DECODER(bf16, WB_BF16, 2)
DEFINE_DECODER(e5m2, WB_FP8_E5M2, 1)
DEFINE_DECODER(int8, WB_INT8, 1)

/* By way of an f16 that is 256 times too small. Extending the sign and shifting leaves a copy of
 * it in the exponent's top bit, which has to be set for NaN alone. */
KERNEL decode_e4m3(const uint8_t *restrict in, size_t count, float *restrict out) {
    const __m256i magnitude = _mm256_set1_epi16(0x3F80), top_bit = _mm256_set1_epi16(0x4000);
    for (; count >= 16; count -= 16, in += 16, out += 16) {
        __m256i bits = _mm256_slli_epi16(_mm256_cvtepi8_epi16(load_16(in)), 7);
        __m256i is_nan = _mm256_cmpeq_epi16(_mm256_and_si256(bits, magnitude), magnitude);
        __m256i to_nan = _mm256_and_si256(is_nan, _mm256_set1_epi16(0x3F80 ^ 0x7E00));
        __m256i halves = _mm256_xor_si256(_mm256_andnot_si256(top_bit, bits), to_nan);
        __m128i low = _mm256_castsi256_si128(halves), high = _mm256_extracti128_si256(halves, 1);
        _mm256_storeu_ps(out, times(_mm256_cvtph_ps(low), 256.0f));
        _mm256_storeu_ps(out + 8, times(_mm256_cvtph_ps(high), 256.0f));
    }
    if (count)
        finish(WB_FP8_E4M3, in, count, out);
}

KERNEL narrow_to_f16(const float *restrict in, size_t count, uint8_t *restrict out) {
    UNROLLED
    for (; count >= 8; count -= 8, in += 8, out += 16) {
        __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(in), _MM_FROUND_TO_NEAREST_INT);
        _mm_storeu_si128((void *)out, halves);
    }
    for (size_t i = 0; i < count; i++)
        wb_store_u16(out + 2 * i, wb_f32_to_f16(in[i]));
}

/* Right for all but NaN. The result is in the low half of each lane. */
INLINE __m256i round_to_bf16(__m256 values) {
    __m256i bits = _mm256_castps_si256(values);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    __m256i bias = _mm256_add_epi32(odd, _mm256_set1_epi32(0x7FFF));
    return _mm256_srli_epi32(_mm256_add_epi32(bits, bias), 16);
}

static void narrow_each_to_bf16(const float *in, size_t count, uint8_t *out) {
    for (size_t i = 0; i < count; i++)
        wb_store_u16(out + 2 * i, wb_f32_to_bf16(in[i]));
}

KERNEL narrow_to_bf16(const float *restrict in, size_t count, uint8_t *restrict out) {
    for (; count >= 16; count -= 16, in += 16, out += 32) {
        __m256 low = _mm256_loadu_ps(in), high = _mm256_loadu_ps(in + 8);
        __m256i halves = _mm256_packus_epi32(round_to_bf16(low), round_to_bf16(high));
        _mm256_storeu_si256((void *)out, _mm256_permute4x64_epi64(halves, 0xD8));
        if (__builtin_expect(_mm256_movemask_ps(_mm256_cmp_ps(low, high, _CMP_UNORD_Q)), 0))
            narrow_each_to_bf16(in, 16, out);
    }
    narrow_each_to_bf16(in, count, out);
}

KERNEL stream(const uint8_t *restrict in, size_t lines, uint8_t *restrict out) {
    for (; lines--; in += WB_CACHE_LINE, out += WB_CACHE_LINE) {
        _mm256_stream_si256((void *)out, load_32(in));
        _mm256_stream_si256((void *)(out + 32), load_32(in + 32));
    }
}

KERNEL stream_end(void) {
    _mm_sfence();
}

void wb_avx2_dense_decoders(wb_decoders *table) {
    table->to_f32[WB_F32] = decode_f32;
    table->to_f32[WB_F16] = decode_f16;
    table->to_f32[WB_BF16] = decode_bf16;
    table->to_f32[WB_FP8_E4M3] = decode_e4m3;
    table->to_f32[WB_FP8_E5M2] = decode_e5m2;
    table->to_f32[WB_INT8] = decode_int8;
    table->to_f16 = narrow_to_f16;
    table->to_bf16 = narrow_to_bf16;
    table->stream = stream;
    table->stream_end = stream_end;
}
#endif
