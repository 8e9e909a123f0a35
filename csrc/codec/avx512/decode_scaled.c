/* HK's dq types, sixteen values a step. */
#include "codec/decoders.h"

#if defined(__x86_64__)
#include "codec/avx512/decode.h"
#include "codec/steps.h"

INLINE void put_dq4(const uint8_t *in, float scale, void *out) {
    put(out, pick(scale * _mm512_loadu_ps(wb_nf4_levels), nibbles_of(in)));
}

INLINE void put_dq8(const uint8_t *in, float scale, void *out) {
    put(out, scale * signed_floats(load_16(in)));
}

INLINE void put_dqt(const uint8_t *in, float scale, void *out) {
    put(out, pick(scale * _mm512_setr4_ps(0, 1, -1, -1), repeat_word(in) >> 2 * LANE));
}

static WB_TARGET_AVX512 void decode_dq4(const uint8_t *restrict codes,
                                        const uint8_t *restrict scales, size_t group_size,
                                        size_t groups, float *restrict out) {
    wb_groups_in_steps((wb_step){put_dq4, 8, 64}, codes, scales, group_size / 2, groups, out);
}

static WB_TARGET_AVX512 void decode_dq8(const uint8_t *restrict codes,
                                        const uint8_t *restrict scales, size_t group_size,
                                        size_t groups, float *restrict out) {
    wb_groups_in_steps((wb_step){put_dq8, 16, 64}, codes, scales, group_size, groups, out);
}

static WB_TARGET_AVX512 void decode_dqt(const uint8_t *restrict codes,
                                        const uint8_t *restrict scales, size_t group_size,
                                        size_t groups, float *restrict out) {
    wb_groups_in_steps((wb_step){put_dqt, 4, 64}, codes, scales, group_size / 4, groups, out);
}

void wb_avx512_scaled_decoders(wb_decoders *table) {
    table->dq4 = decode_dq4;
    table->dq8 = decode_dq8;
    table->dqt = decode_dqt;
}
#endif
