/* HK's dq types, sixteen values a step. */
#include "codec/decoders.h"

#if defined(__x86_64__)
#include "codec/avx512/decode.h"
#include "codec/steps.h"

INLINE WB_STEP(from_dq4) {
    put(out, pick(scale * _mm512_loadu_ps(wb_nf4_levels), nibbles_of(in)));
}

INLINE WB_STEP(from_dq8) {
    put(out, scale * signed_floats(load_16(in)));
}

INLINE WB_STEP(from_dqt) {
    put(out, pick(scale * _mm512_setr4_ps(0, 1, -1, -1), repeat_word(in) >> 2 * LANE));
}

WB_STEPPED_GROUPS(dq4, 4)
WB_STEPPED_GROUPS(dq8, 8)
WB_STEPPED_GROUPS(dqt, 2)

void wb_avx512_scaled_decoders(wb_decoders *table) {
    table->dq4 = decode_dq4;
    table->dq8 = decode_dq8;
    table->dqt = decode_dqt;
}
#endif
