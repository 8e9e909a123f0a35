/* HK's dq types, sixteen values a step. */
#include "codec/decoders.h"

#if defined(__x86_64__)
#include "codec/avx512/emit_groups.h"

SCALED_DECODER(dq4, 8, WB_SCALED_STEP) {
    emit_levels_in_order(out, scale * _mm512_loadu_ps(wb_nf4_levels), in);
}

SCALED_DECODER(dq8, 16, WB_SCALED_STEP) {
    expect_multiples(out, scale);
    emit(out, scale * signed_floats(load_16(in)));
}

SCALED_DECODER(dqt, 4, WB_SCALED_STEP) {
    expect_multiples(out, scale);
    emit_pairs_in_order(out, scale * _mm512_setr4_ps(0, 1, -1, -1), in);
}

WB_STEPPED_GROUPS(dq4, 4)
WB_STEPPED_GROUPS(dq8, 8)
WB_STEPPED_GROUPS(dqt, 2)

void wb_avx512_scaled_decoders(wb_decoders *table) {
    table->dq4 = decode_dq4;
    table->dq8 = decode_dq8;
    table->dqt = decode_dqt;
    OFFER_GROUPS(table, WB_DQ4, dq4);
    OFFER_GROUPS(table, WB_DQ8, dq8);
    OFFER_GROUPS(table, WB_DQT, dqt);
}
#endif
