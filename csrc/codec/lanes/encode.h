/* A tier's encoders, for every type that needs one. */
#ifndef WB_CODEC_LANES_ENCODE_H
#define WB_CODEC_LANES_ENCODE_H

#include "codec/lanes/encode_dense.h"
#include "codec/lanes/encode_offset.h"
#include "codec/lanes/encode_rounded.h"
#include "codec/lanes/encode_signed.h"

static batch_encoder *const batch_encoders[WB_ENCODING_COUNT] = {
    [WB_Q4_0] = encode_q4_0,   [WB_Q4_1] = encode_q4_1,     [WB_Q5_0] = encode_q5_0,
    [WB_Q5_1] = encode_q5_1,   [WB_Q8_0] = encode_q8_0,     [WB_Q8_1] = encode_q8_1,
    [WB_Q8_K] = encode_q8_k,   [WB_TQ1_0] = encode_tq1_0,   [WB_TQ2_0] = encode_tq2_0,
    [WB_MXFP4] = encode_mxfp4, [WB_NVFP4] = encode_nvfp4,   [WB_Q4_K_SOA] = encode_q4_k_soa,
    [WB_Q1_0] = encode_q1_0,   [WB_Q2_0] = encode_q2_0,     [WB_Q2_K] = encode_q2_k,
    [WB_Q3_K] = encode_q3_k,   [WB_Q4_K] = encode_q4_k,     [WB_Q5_K] = encode_q5_k,
    [WB_Q6_K] = encode_q6_k,   [WB_IQ4_NL] = encode_iq4_nl, [WB_IQ4_XS] = encode_iq4_xs,
};

/* Also fetches a batch's worth of `upcoming`: the processor's prefetcher cannot follow a gather. */
INLINE bool encode_batch(const wb_encoding *to, const float *values, const float *upcoming,
                         float limit, wb_str later, uint8_t *out) {
    batch in;
    size_t count = to->block_elements;
    floats peak = splat(0);
    for (size_t i = 0; i < count; i += 4) {
        for (size_t ahead = 0; ahead < (size_t)4 * LANES; ahead += 16)
            __builtin_prefetch(upcoming + i * LANES + ahead, 0, 2);
        gather_four((const uint8_t *)(values + i), count * sizeof(float), in.x + i);
        for (size_t j = i; j < i + 4; j++)
            peak = raise_peak(peak, in.x[j]);
    }
    if (!is_within(peak, limit))
        return false;
    in.peak = peak;
    in.later = later;
    if (count < MAX_BLOCK_ELEMENTS)
        fetch_share(later, 0, 1);
    batch_encoders[to->id](&in, (sink){out, to->block_bytes});
    return true;
}

/* Fills the spare lanes with zeros. */
KERNEL bool encode_short_batch(const wb_encoding *to, const float *values, size_t block_count,
                               float limit, uint8_t *out) {
    float padded[LANES * MAX_BLOCK_ELEMENTS];
    uint8_t blocks[LANES * MAX_BLOCK_BYTES];
    size_t count = block_count * to->block_elements;
    memcpy(padded, values, count * sizeof(float));
    memset(padded + count, 0, (LANES - block_count) * to->block_elements * sizeof(float));
    if (!encode_batch(to, padded, padded, limit, (wb_str){"", 0}, blocks))
        return false;
    memcpy(out, blocks, block_count * to->block_bytes);
    return true;
}

KERNEL bool encode_blocks(const wb_encoding *to, const float *values, size_t block_count,
                          float limit, wb_str later, uint8_t *out) {
    if (block_count >= LANES)
        later.size /= block_count / LANES;
    for (; block_count >= LANES; block_count -= LANES) {
        size_t lead = (size_t)LANES * MAX_BLOCK_ELEMENTS;
        const float *upcoming =
            block_count * to->block_elements >= 2 * lead ? values + lead : values;
        if (!encode_batch(to, values, upcoming, limit, later, out))
            return false;
        later.data += later.size;
        values += (size_t)LANES * to->block_elements;
        out += (size_t)LANES * to->block_bytes;
    }
    return block_count == 0 || encode_short_batch(to, values, block_count, limit, out);
}

KERNEL bool encode(const wb_encoding *to, const float *values, size_t block_count, float limit,
                   wb_str later, uint8_t *out) {
    switch (to->id) {
    case WB_F16:
        return encode_dense(WB_F16, 2, values, block_count, limit, out);
    case WB_BF16:
        return encode_dense(WB_BF16, 2, values, block_count, limit, out);
    case WB_FP8_E4M3:
        return encode_dense(WB_FP8_E4M3, 1, values, block_count, limit, out);
    case WB_FP8_E5M2:
        return encode_dense(WB_FP8_E5M2, 1, values, block_count, limit, out);
    default:
        return encode_blocks(to, values, block_count, limit, later, out);
    }
}

#endif
