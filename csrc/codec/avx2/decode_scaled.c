/* HK's dq types, for groups that are a multiple of 32 values, as its default is. */
#include "codec/decoders.h"

#if defined(__x86_64__)
#include "codec/avx2/decode.h"

static wb_decoders scalar_decoders(void) {
    wb_decoders table = {0};
    wb_scalar_scaled_decoders(&table);
    return table;
}

/* Byte `index` of each NormalFloat4 level, in both halves. */
INLINE __m256i nf4_plane(size_t index) {
    uint8_t plane[16];
    for (size_t level = 0; level < 16; level++)
        plane[level] = (uint8_t)(wb_f32_bits(wb_nf4_levels[level]) >> 8 * index);
    return repeat_16(plane);
}

/* Looks up the four bytes of 32 levels separately, then interleaves them. */
INLINE void put_nf4(const uint8_t *codes, const __m256i planes[4], __m256 scale, float *out) {
    const __m256i picks = _mm256_setr_epi16(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
    __m256i pairs =
        _mm256_shuffle_epi8(repeat_16(codes), _mm256_or_si256(picks, _mm256_set1_epi16(-256)));
    __m256i dealt = move_bits(_mm256_or_si256(pairs, _mm256_slli_epi16(pairs, 4)), 4, 0, 0);
    __m256i bytes[4];
    UNROLLED
    for (int i = 0; i < 4; i++)
        bytes[i] = _mm256_shuffle_epi8(planes[i], dealt);
    const __m256i low[2] = {_mm256_unpacklo_epi8(bytes[0], bytes[1]),
                            _mm256_unpackhi_epi8(bytes[0], bytes[1])};
    const __m256i high[2] = {_mm256_unpacklo_epi8(bytes[2], bytes[3]),
                             _mm256_unpackhi_epi8(bytes[2], bytes[3])};
    UNROLLED
    for (int i = 0; i < 4; i++, out += 8) {
        __m256i levels = i % 2 ? _mm256_unpackhi_epi16(low[i / 2], high[i / 2])
                               : _mm256_unpacklo_epi16(low[i / 2], high[i / 2]);
        _mm256_storeu_ps(out, _mm256_mul_ps(_mm256_castsi256_ps(levels), scale));
    }
}

KERNEL decode_dq4(const uint8_t *restrict codes, const uint8_t *restrict scales, size_t group_size,
                  size_t groups, float *restrict out) {
    if (group_size % 32) {
        scalar_decoders().dq4(codes, scales, group_size, groups, out);
        return;
    }
    const __m256i planes[4] = {nf4_plane(0), nf4_plane(1), nf4_plane(2), nf4_plane(3)};
    for (; groups--; scales += 4)
        for (size_t i = 0; i < group_size; i += 32, codes += 16, out += 32)
            put_nf4(codes, planes, _mm256_set1_ps(wb_load_f32(scales)), out);
}

KERNEL decode_dq8(const uint8_t *restrict codes, const uint8_t *restrict scales, size_t group_size,
                  size_t groups, float *restrict out) {
    if (group_size % 32) {
        scalar_decoders().dq8(codes, scales, group_size, groups, out);
        return;
    }
    for (; groups--; scales += 4)
        for (size_t i = 0; i < group_size; i += 32, codes += 32, out += 32)
            put_bytes(codes, _mm256_set1_ps(wb_load_f32(scales)), out);
}

INLINE void put_dqt(const uint8_t *codes, __m256 levels, float *out) {
    UNROLLED
    for (size_t i = 0; i < 4; i++, out += 8) {
        __m256i picks = staggered(repeat_4(codes + i / 2 * 4), i % 2 ? 16 : 0, 2);
        _mm256_storeu_ps(out, _mm256_permutevar_ps(levels, picks));
    }
}

KERNEL decode_dqt(const uint8_t *restrict codes, const uint8_t *restrict scales, size_t group_size,
                  size_t groups, float *restrict out) {
    if (group_size % 32) {
        scalar_decoders().dqt(codes, scales, group_size, groups, out);
        return;
    }
    for (; groups--; scales += 4) {
        __m256 levels = times(_mm256_setr_ps(0, 1, -1, -1, 0, 1, -1, -1), wb_load_f32(scales));
        for (size_t i = 0; i < group_size; i += 32, codes += 8, out += 32)
            put_dqt(codes, levels, out);
    }
}

void wb_avx2_scaled_decoders(wb_decoders *table) {
    table->dq4 = decode_dq4;
    table->dq8 = decode_dq8;
    table->dqt = decode_dqt;
}
#endif
