/* The 1- to 3-bit i-quants. */
#include "codec/decoders.h"

#if defined(__x86_64__)
#include "codec/avx512/emit.h"

/* Every type is first unpacked to this form, so that one loop looks up the points. */
typedef struct unpacked {
    _Alignas(64) uint16_t points[64]; /* an index each, or the packed point if the grid has those */
    _Alignas(64) float scales[16];    /* one for each pair of octets */
    uint8_t signs[32];                /* a bit for each value */
} unpacked;

INLINE u16x32 widen_32(__m256i bytes) {
    return (u16x32)_mm512_cvtepu8_epi16(bytes);
}

/* Lane i gets field i, where each 16-bit word holds `per_word` fields, `stride` bits apart. The
 * bits above each field are junk. */
INLINE u16x32 fields(__m128i words, uint16_t per_word, uint16_t stride) {
    u16x32 word = SHORT_LANE / per_word, both_bytes = word * 0x0202 + 0x0100;
    __m512i spread = _mm512_shuffle_epi8(_mm512_broadcast_i32x4(words), (__m512i)both_bytes);
    return (u16x32)spread >> SHORT_LANE % per_word * stride;
}

INLINE i32x16 first_16(u16x32 lanes) {
    return (i32x16)_mm512_cvtepu16_epi32(_mm512_castsi512_si256((__m512i)lanes));
}

INLINE void set_points(uint16_t *to, u16x32 points) {
    _mm512_store_si512(to, (__m512i)points);
}

/* Looks up 32 points at once. Each permute searches 64, and the indexes' top bits choose among the
 * results. Beyond 512 points, a load for each is as fast. */
INLINE u16x32 look_up(const wb_packed_grid *grid, size_t count, u16x32 indexes) {
    __m512i found[8];
    UNROLLED
    for (size_t i = 0; i < count / 64; i++)
        found[i] =
            _mm512_permutex2var_epi16(_mm512_load_si512(grid->points + 64 * i), (__m512i)indexes,
                                      _mm512_load_si512(grid->points + 64 * i + 32));
    UNROLLED
    for (size_t bit = 64, pairs = count / 128; pairs; bit *= 2, pairs /= 2) {
        __mmask32 upper = _mm512_test_epi16_mask((__m512i)indexes, _mm512_set1_epi16((short)bit));
        UNROLLED
        for (size_t i = 0; i < pairs; i++)
            found[i] = _mm512_mask_blend_epi16(upper, found[2 * i], found[2 * i + 1]);
    }
    return (u16x32)found[0];
}

/* Takes the lowest `bits` of each lane as s, for the scale unit * (2s + 1). */
INLINE void set_scales(unpacked *block, float unit, i32x16 stored, int bits) {
    put(block->scales, unit * pick(floats(2 * (LANE % (1 << bits)) + 1), stored));
}

INLINE void set_signs(unpacked *block, __m256i signs) {
    _mm256_storeu_si256((void *)block->signs, signs);
}

/* wb_even_signs of each byte. */
INLINE __m256i even_signs(__m256i sevens) {
    const __m256i parity = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, -128, -128, 0, -128, 0, 0, -128, -128, 0, 0, -128, 0, -128, -128, 0));
    __m256i folded = (sevens ^ _mm256_srli_epi16(sevens, 4)) & _mm256_set1_epi8(15);
    return sevens | _mm256_shuffle_epi8(parity, folded);
}

/* Eight words, each with four times seven signs and a scale. Sets the scales and gives the signs.
 */
INLINE __m256i take_signs_and_scales(unpacked *block, float unit, __m256i words) {
    __m256i sevens = words & _mm256_set1_epi32(0x7F);
    for (int i = 1; i < 4; i++)
        sevens |= _mm256_slli_epi32(words, i) & _mm256_set1_epi32(0x7F << 8 * i);
    __m512i twice_each =
        _mm512_permutexvar_epi32((__m512i)(LANE / 2), _mm512_castsi256_si512(words));
    set_scales(block, unit, (i32x16)twice_each >> 28, 4);
    return even_signs(sevens);
}

/* Sixteen coordinates. Gathers would be slower: on AMD always, and on Intel since 2023's microcode.
 */
INLINE __m128i two_points(const int8_t *grid, const uint16_t *indexes) {
    return _mm_unpacklo_epi64(load_8(grid + 8 * (size_t)indexes[0]),
                              load_8(grid + 8 * (size_t)indexes[1]));
}

/* The levels of a grid that has `count`, repeated so that the bits above a code do not matter. */
INLINE __m512 levels_of(const wb_packed_grid *grid, int count) {
    return floats(pick_bytes(load_8(&grid->levels), LANE % count));
}

/* The stored signs are a mask as they stand. */
INLINE __m512 scaled_and_signed(const unpacked *block, size_t pair, __m512 points) {
    __m512 values = block->scales[pair] * points;
    return _mm512_mask_xor_ps(values, load_mask(block->signs + 2 * pair), values,
                              _mm512_set1_ps(-0.0f));
}

/* Here `signs` says which way each coordinate shifts. The coordinates -1, 0 and 1 are the codes
 * 15, 0 and 1 if it is up, and 7, 8 and 9 if it is down. */
INLINE void shifted_pair(sink *out, const unpacked *block, size_t pair, const void *grid) {
    static const float levels[16] = {
        [15] = -0.875f, [0] = 0.125f, [1] = 1.125f, [7] = -1.125f, [8] = -0.125f, [9] = 0.875f};
    __m128i codes = two_points(grid, block->points + 2 * pair);
    codes = _mm_mask_add_epi8(codes, load_mask(block->signs + 2 * pair), codes, _mm_set1_epi8(8));
    emit(out,
         block->scales[pair] * pick(_mm512_loadu_ps(levels), (i32x16)_mm512_cvtepu8_epi32(codes)));
}

INLINE void iq2_pair(sink *out, const unpacked *block, size_t pair, const void *grid) {
    __m512 points = signed_floats(two_points(grid, block->points + 2 * pair));
    emit(out, scaled_and_signed(block, pair, points));
}

/* One vector holds the narrowed levels of four pairs. */
INLINE __m256i packed_iq2_halves(const sink *out, const unpacked *block, size_t pair,
                                 const void *grid) {
    __m512 scales = pick(_mm512_load_ps(block->scales), LANE / 4 + (int)(pair / 4 * 4));
    __m256i word = _mm256_set1_epi32((int)wb_load_u32(block->points + 2 * pair));
    u16x16 points = (u16x16)_mm256_shuffle_epi8(word, (__m256i)(HALF_LANE / 8 * 0x0202 + 0x0100));
    u16x16 codes = (points >> HALF_LANE % 8 * 2 & 3) | (uint16_t)(pair % 4 * 4);
    __m256i halves =
        _mm256_permutexvar_epi16((__m256i)codes, narrow(out, scales * levels_of(grid, 4)));
    return _mm256_mask_add_epi16(halves, load_mask(block->signs + 2 * pair), halves,
                                 _mm256_set1_epi16(INT16_MIN));
}

INLINE void packed_iq2_pair(sink *out, const unpacked *block, size_t pair, const void *grid) {
    if (out->as != WB_F32) {
        emit_halves(out, packed_iq2_halves(out, block, pair, grid));
        return;
    }
    i32x16 codes = repeat_word(block->points + 2 * pair) >> 2 * LANE;
    emit(out, scaled_and_signed(block, pair, pick(levels_of(grid, 4), codes)));
}

/* Each nibble is a code with its sign above it, and two pairs share a scale. */
INLINE void signed_iq3_pair(sink *out, const unpacked *block, size_t pair, const void *grid) {
    __m512 levels = levels_of(grid, 8) * floats(1 - LANE / 8 * 2);
    emit_levels_in_order(out, block->scales[pair / 2 * 2] * levels,
                         (const uint8_t *)(block->points + 4 * pair));
}

/* A byte of ones for each lane that has `bit`. */
INLINE __m256i where_set(u16x32 lanes, uint16_t bit) {
    return _mm256_movm_epi8(_mm512_test_epi16_mask((__m512i)lanes, _mm512_set1_epi16((short)bit)));
}

INLINE void unpack_iq1_s(const uint8_t *in, unpacked *block) {
    __m128i words = load_16(in + 34);
    set_points(block->points, widen_32(load_32(in + 2)) | (fields(words, 4, 3) & 7) << 8);
    set_signs(block, where_set(fields(words, 4, 0), 0x8000));
    set_scales(block, halves(in)[0], pick_bytes(words, LANE | 1) >> 4, 3);
}

INLINE void unpack_iq1_m(const uint8_t *in, unpacked *block) {
    u16x32 nibbles = fields(load_16(in + 32), 4, 4);
    float d = _cvtsh_ss(wb_iq1_m_scale_bits(wb_load_u64(in + 48)));
    set_points(block->points, widen_32(load_32(in)) | (nibbles & 7) << 8);
    set_signs(block, where_set(nibbles, 8));
    set_scales(block, d, first_16(fields(load_8(in + 48), 4, 3)), 3);
}

INLINE void unpack_iq2_xxs(const uint8_t *in, unpacked *block) {
    const __m512i evens_then_odds = (__m512i)(LANE % 8 * 2 + LANE / 8);
    __m512i sorted = _mm512_permutexvar_epi32(evens_then_odds, _mm512_loadu_si512(in + 2));
    set_points(block->points,
               look_up(&wb_iq2_xxs_packed, 256, widen_32(_mm512_castsi512_si256(sorted))));
    __m256i words = _mm512_extracti64x4_epi64(sorted, 1);
    set_signs(block, take_signs_and_scales(block, halves(in)[0] * 0.125f, words));
}

INLINE void unpack_iq2_xs(const uint8_t *in, unpacked *block) {
    u16x32 words = (u16x32)_mm512_loadu_si512(in + 2);
    set_points(block->points, look_up(&wb_iq2_xs_packed, 512, words));
    set_signs(block, even_signs(_mm512_cvtepi16_epi8((__m512i)(words >> 9))));
    set_scales(block, halves(in)[0] * 0.125f, nibbles_of(in + 66), 4);
}

INLINE void unpack_iq2_s(const uint8_t *in, unpacked *block) {
    set_points(block->points, widen_32(load_32(in + 2)) | (fields(load_8(in + 66), 8, 2) & 3) << 8);
    set_signs(block, load_32(in + 34));
    set_scales(block, halves(in)[0] * 0.125f, nibbles_of(in + 74), 4);
}

/* Puts 128 signs in the spare top bits of the nibbles of 32 points. */
INLINE u16x32 with_signs(u16x32 points, __m128i signs) {
    const u16x32 four = SHORT_LANE;
    const u16x32 spread = (four & 1) << 3 | (four & 2) << 6 | (four & 4) << 9 | (four & 8) << 12;
    return points | (u16x32)_mm512_permutexvar_epi16((__m512i)fields(signs, 4, 4), (__m512i)spread);
}

INLINE void unpack_iq3_xxs(const uint8_t *in, unpacked *block) {
    __m256i signs = take_signs_and_scales(block, halves(in)[0] * 0.25f, load_32(in + 66));
    for (size_t i = 0; i < 64; i += 32) {
        u16x32 points = look_up(&wb_iq3_xxs_packed, 256, widen_32(load_32(in + 2 + i)));
        __m128i own = i ? _mm256_extracti128_si256(signs, 1) : _mm256_castsi256_si128(signs);
        set_points(block->points + i, with_signs(points, own));
    }
}

INLINE void unpack_iq3_s(const uint8_t *in, unpacked *block) {
    for (size_t i = 0; i < 64; i += 32) {
        u16x32 ninth = (u16x32)_mm512_maskz_set1_epi16(wb_load_u32(in + 66 + i / 8), 256);
        u16x32 points = look_up(&wb_iq3_s_packed, 512, widen_32(load_32(in + 2 + i)) | ninth);
        set_points(block->points + i, with_signs(points, load_16(in + 74 + i / 2)));
    }
    set_scales(block, halves(in)[0], repeat_word(in + 106) >> LANE / 2 * 4, 4);
}

/* Unpacking runs a block ahead, so that its long chain of dependent steps overlaps the stores. */
#define DEFINE_GRID_DECODER(name, block_bytes, emit_pair, grid)        \
    DECODER(name) {                                                    \
        unpacked blocks[2];                                            \
        for (size_t i = 0; i <= count; i++) {                          \
            if (i < count)                                             \
                unpack_##name(in + i * (block_bytes), &blocks[i % 2]); \
            if (i == 0)                                                \
                continue;                                              \
            UNROLLED                                                   \
            for (size_t pair = 0; pair < 16; pair++)                   \
                emit_pair(out, &blocks[(i - 1) % 2], pair, grid);      \
        }                                                              \
    }

DEFINE_GRID_DECODER(iq1_s, 50, shifted_pair, wb_iq1_grid)
DEFINE_GRID_DECODER(iq1_m, 56, shifted_pair, wb_iq1_grid)
DEFINE_GRID_DECODER(iq2_xxs, 66, packed_iq2_pair, &wb_iq2_xxs_packed)
DEFINE_GRID_DECODER(iq2_xs, 74, packed_iq2_pair, &wb_iq2_xs_packed)
DEFINE_GRID_DECODER(iq2_s, 82, iq2_pair, wb_iq2_s_grid)
DEFINE_GRID_DECODER(iq3_xxs, 98, signed_iq3_pair, &wb_iq3_xxs_packed)
DEFINE_GRID_DECODER(iq3_s, 110, signed_iq3_pair, &wb_iq3_s_packed)

void wb_avx512_grid_decoders(wb_decoders *table) {
    OFFER(table, WB_IQ1_S, iq1_s);
    OFFER(table, WB_IQ1_M, iq1_m);
    OFFER(table, WB_IQ2_XXS, iq2_xxs);
    OFFER(table, WB_IQ2_XS, iq2_xs);
    OFFER(table, WB_IQ2_S, iq2_s);
    OFFER(table, WB_IQ3_XXS, iq3_xxs);
    OFFER(table, WB_IQ3_S, iq3_s);
}
#endif
