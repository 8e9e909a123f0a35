/* HK's dq types, sixteen values a step. */
#include "codec/decoders.h"

#if defined(__aarch64__)
#include "codec/neon/decode.h"
#include "codec/steps.h"

/* The levels are not whole numbers, so each is looked up as its four bytes. */
static inline WB_STEP(from_dq4) {
    uint8x16x4_t levels = vld1q_u8_x4((const uint8_t *)wb_nf4_levels);
    uint8x16_t bytes = vcombine_u8(vld1_u8(in), vdup_n_u8(0));
    uint8x16_t starts = vzip1q_u8(bytes & 15, bytes >> 4) * 4;
    for (size_t first = 0; first < 16; first += 4) {
        uint8x16_t places = vqtbl1q_u8(starts, LANE / 4 + (uint8_t)first) + LANE % 4;
        vst1q_f32((float *)out + first, vreinterpretq_f32_u8(vqtbl4q_u8(levels, places)) * scale);
    }
}

static inline WB_STEP(from_dq8) {
    put(out, vld1q_u8(in), scale);
}

static inline WB_STEP(from_dqt) {
    uint8x16_t codes = vqtbl1q_u8(repeat_word(in), LANE / 4) >> LANE % 4 * 2 & 3;
    put(out, codes | vcgtq_u8(codes, vdupq_n_u8(1)), scale);
}

WB_STEPPED_GROUPS(dq4, 4)
WB_STEPPED_GROUPS(dq8, 8)
WB_STEPPED_GROUPS(dqt, 2)

void wb_neon_scaled_decoders(wb_decoders *table) {
    table->dq4 = decode_dq4;
    table->dq8 = decode_dq8;
    table->dqt = decode_dqt;
}
#endif
