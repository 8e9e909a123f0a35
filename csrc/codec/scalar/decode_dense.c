/* Types with one little-endian number an element. Those wider than f32 round to nearest. */
#include "codec/decoders.h"
#include "codec/half.h"

#include <math.h>

/* A sign, four exponent bits biased by 7 and three of fraction; no infinity, and all ones is NaN.
 * Placed in an f16, whose bias is 15, the same fields read 256 times too small. */
static float e4m3_finite(uint8_t code) {
    return wb_f16_to_f32((uint16_t)((code & 0x80) << 8 | (code & 0x7F) << 7)) * 256.0f;
}

static float e4m3(uint8_t code) {
    return (code & 0x7F) == 0x7F ? copysignf(NAN, (int8_t)code) : e4m3_finite(code);
}

/* The top byte of an f16. */
static float e5m2(uint8_t code) {
    return wb_f16_to_f32((uint16_t)(code << 8));
}

/* The fnuz kinds have a bias larger by one, no infinity, and their only NaN in place of -0. */
static float e4m3fnuz(uint8_t code) {
    return code == 0x80 ? -NAN : e4m3_finite(code) * 0.5f;
}

static float e5m2fnuz(uint8_t code) {
    if (code == 0x80)
        return -NAN;
    return (code & 0x7C) == 0x7C ? e5m2((uint8_t)(code - 4)) : e5m2(code) * 0.5f;
}

/* Two to the power of the byte less 127; 255 is NaN. */
static float e8m0(uint8_t code) {
    if (code == 0xFF)
        return NAN;
    return code ? wb_f32_from_bits((uint32_t)code << 23) : 0x1p-127f;
}

static float truth(uint8_t code) {
    return code ? 1.0f : 0.0f;
}

#define DEFINE_DECODER(name, type, convert)                                                    \
    static void decode_##name(const uint8_t *restrict in, size_t count, float *restrict out) { \
        for (size_t i = 0; i < count; i++) {                                                   \
            type stored;                                                                       \
            memcpy(&stored, in + i * sizeof stored, sizeof stored);                            \
            out[i] = convert(stored);                                                          \
        }                                                                                      \
    }

DEFINE_DECODER(f32, float, (float))
DEFINE_DECODER(f16, uint16_t, wb_f16_to_f32)
DEFINE_DECODER(bf16, uint16_t, wb_bf16_to_f32)
DEFINE_DECODER(f64, double, (float))
DEFINE_DECODER(e4m3, uint8_t, e4m3)
DEFINE_DECODER(e5m2, uint8_t, e5m2)
DEFINE_DECODER(e4m3fnuz, uint8_t, e4m3fnuz)
DEFINE_DECODER(e5m2fnuz, uint8_t, e5m2fnuz)
DEFINE_DECODER(e8m0, uint8_t, e8m0)
DEFINE_DECODER(int8, int8_t, (float))
DEFINE_DECODER(int16, int16_t, (float))
DEFINE_DECODER(int32, int32_t, (float))
DEFINE_DECODER(int64, int64_t, (float))
DEFINE_DECODER(uint8, uint8_t, (float))
DEFINE_DECODER(uint16, uint16_t, (float))
DEFINE_DECODER(uint32, uint32_t, (float))
DEFINE_DECODER(uint64, uint64_t, (float))
DEFINE_DECODER(truth, uint8_t, truth)

static void narrow_to_f16(const float *restrict in, size_t count, uint8_t *restrict out) {
    for (size_t i = 0; i < count; i++)
        wb_store_u16(out + 2 * i, wb_f32_to_f16(in[i]));
}

static void narrow_to_bf16(const float *restrict in, size_t count, uint8_t *restrict out) {
    for (size_t i = 0; i < count; i++)
        wb_store_u16(out + 2 * i, wb_f32_to_bf16(in[i]));
}

void wb_scalar_dense_decoders(wb_decoders *table) {
    table->to_f32[WB_F32] = decode_f32;
    table->to_f32[WB_F16] = decode_f16;
    table->to_f32[WB_BF16] = decode_bf16;
    table->to_f32[WB_F64] = decode_f64;
    table->to_f32[WB_FP8_E4M3] = decode_e4m3;
    table->to_f32[WB_FP8_E5M2] = decode_e5m2;
    table->to_f32[WB_FP8_E4M3FNUZ] = decode_e4m3fnuz;
    table->to_f32[WB_FP8_E5M2FNUZ] = decode_e5m2fnuz;
    table->to_f32[WB_FP8_E8M0] = decode_e8m0;
    table->to_f32[WB_INT8] = decode_int8;
    table->to_f32[WB_INT16] = decode_int16;
    table->to_f32[WB_INT32] = decode_int32;
    table->to_f32[WB_INT64] = decode_int64;
    table->to_f32[WB_UINT8] = decode_uint8;
    table->to_f32[WB_UINT16] = decode_uint16;
    table->to_f32[WB_UINT32] = decode_uint32;
    table->to_f32[WB_UINT64] = decode_uint64;
    table->to_f32[WB_BOOL] = decode_truth;
    table->to_f16 = narrow_to_f16;
    table->to_bf16 = narrow_to_bf16;
}
