/* K-quants. */
#include "codec/decoders.h"

#if defined(__aarch64__)
#include "codec/neon/decode.h"

DECODER(q2_k) {
    for (; count--; in += 84) {
        float scales[16], offsets[16];
        put(scales, nibbles(in, 0), half(in + 80));
        put(offsets, nibbles(in, 1), -half(in + 82));
        UNROLLED
        for (size_t group = 0; group < 16; group++, out += 16)
            put_offset(out, plane_group(in + 16, 2, group), scales[group], offsets[group]);
    }
}

DECODER(q3_k) {
    for (; count--; in += 110) {
        float scales[16];
        uint8x16_t low = vcombine_u8(vld1_u8(in + 96) & 15, vld1_u8(in + 96) >> 4);
        uint8x16_t top = repeat_word(in + 104) >> LANE / 4 * 2 & 3;
        put(scales, (low | top << 4) - 32, half(in + 108));
        UNROLLED
        for (size_t group = 0; group < 16; group++, out += 16)
            put(out, (plane_group(in + 32, 2, group) | plane_group(in, 1, group) << 2) - 4,
                scales[group]);
    }
}

typedef struct group_scales {
    float scales[8], minimums[8];
} group_scales;

static inline group_scales six_bit_scales(const uint8_t *in) {
    wb_k_scales whole = wb_unpack_k_scales(in + 4);
    uint8x16_t both = vcombine_u8(vcreate_u8(whole.scales), vcreate_u8(whole.minimums));
    group_scales groups;
    for (size_t i = 0; i < 2; i++) {
        vst1q_f32(groups.scales + 4 * i, floats(both, i) * half(in));
        vst1q_f32(groups.minimums + 4 * i, floats(both, 2 + i) * half(in + 2));
    }
    return groups;
}

static inline __attribute__((always_inline)) void
put_planes(float *out, group_scales groups, const uint8_t *low, const uint8_t *fifth_bits) {
    UNROLLED
    for (size_t group = 0; group < 16; group++, out += 16) {
        uint8x16_t codes = plane_group(low, 4, group);
        if (fifth_bits)
            codes |= plane_group(fifth_bits, 1, group) << 4;
        put_offset(out, codes, groups.scales[group / 2], -groups.minimums[group / 2]);
    }
}

DECODER(q4_k) {
    for (; count--; in += 144, out += 256)
        put_planes(out, six_bit_scales(in), in + 16, NULL);
}

DECODER(q5_k) {
    for (; count--; in += 176, out += 256)
        put_planes(out, six_bit_scales(in), in + 48, in + 16);
}

DECODER(q4_k_soa) {
    for (; count--; in += 160, out += 256) {
        group_scales groups;
        for (size_t i = 0; i < 2; i++) {
            vst1q_f32(groups.scales + 4 * i, four_halves(in + 128 + 8 * i));
            vst1q_f32(groups.minimums + 4 * i, four_halves(in + 144 + 8 * i));
        }
        put_planes(out, groups, in, NULL);
    }
}

DECODER(q6_k) {
    for (; count--; in += 210) {
        float scales[16];
        put(scales, vld1q_u8(in + 192), half(in + 208));
        UNROLLED
        for (size_t group = 0; group < 16; group++, out += 16) {
            uint8x16_t low = nibbles(in + group / 8 * 64 + group % 4 * 16, group / 4 % 2);
            put(out, (low | plane_group(in + 128, 2, group) << 4) - 32, scales[group]);
        }
    }
}

void wb_neon_k_decoders(wb_decoders *table) {
    table->to_f32[WB_Q2_K] = decode_q2_k;
    table->to_f32[WB_Q3_K] = decode_q3_k;
    table->to_f32[WB_Q4_K] = decode_q4_k;
    table->to_f32[WB_Q5_K] = decode_q5_k;
    table->to_f32[WB_Q6_K] = decode_q6_k;
    table->to_f32[WB_Q4_K_SOA] = decode_q4_k_soa;
}
#endif
