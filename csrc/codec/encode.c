#include "codec/encode.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/error.h"
#include "codec/lane_kernels.h"
#include "codec/levels.h"

/* The largest magnitude that each type takes, or zero if it has no encoder. A dense type's is the
 * last that rounds to a finite value. A block type's is what its largest scale is sure to reach. */
static const float limits[WB_ENCODING_COUNT] = {
    [WB_F32] = FLT_MAX,
    [WB_F64] = FLT_MAX,
    [WB_F16] = 0x1.ffdffep15f,
    [WB_BF16] = 0x1.fefffep127f,
    [WB_FP8_E4M3] = 464,
    [WB_FP8_E5M2] = 0x1.dffffep15f,
    [WB_Q4_0] = 8 * WB_F16_MAX,
    [WB_Q4_1] = WB_F16_MAX,
    [WB_Q5_0] = 16 * WB_F16_MAX,
    [WB_Q5_1] = WB_F16_MAX,
    [WB_Q8_0] = 127 * WB_F16_MAX,
    [WB_Q8_1] = WB_F16_MAX / 32, /* it also stores the block's sum */
    [WB_Q1_0] = WB_F16_MAX,
    [WB_Q2_0] = WB_F16_MAX,
    [WB_Q2_K] = 15 * WB_F16_MAX,
    [WB_Q3_K] = 2 * 32 * WB_F16_MAX,
    [WB_Q4_K] = 63 * WB_F16_MAX,
    [WB_Q5_K] = 63 * WB_F16_MAX,
    [WB_Q6_K] = 28 * 128 * WB_F16_MAX,
    [WB_IQ1_S] = 8 * WB_F16_MAX,
    [WB_IQ1_M] = 8 * WB_F16_MAX,
    [WB_IQ2_XXS] = 64 * WB_F16_MAX,
    [WB_IQ2_XS] = 64 * WB_F16_MAX,
    [WB_IQ2_S] = 64 * WB_F16_MAX,
    [WB_IQ3_XXS] = 128 * WB_F16_MAX,
    [WB_IQ3_S] = 128 * WB_F16_MAX,
    [WB_IQ4_NL] = 100 * WB_F16_MAX,
    [WB_IQ4_XS] = 100 * 32 * WB_F16_MAX,
    [WB_Q8_K] = 0x1p127f,
    [WB_Q4_K_SOA] = WB_F16_MAX,
    [WB_TQ1_0] = WB_F16_MAX,
    [WB_TQ2_0] = WB_F16_MAX,
    [WB_MXFP4] = FLT_MAX,
    [WB_NVFP4] = 6 * 448,
};

bool wb_can_encode(const wb_encoding *to) {
    return limits[to->id] > 0;
}

wb_status wb_check_can_encode(const wb_encoding *to, wb_error *err) {
    if (wb_can_encode(to))
        return WB_OK;
    return wb_fail(err, WB_ERR_UNSUPPORTED,
                   "floats cannot be encoded as %s: use f32, f16, bf16, fp8_e4m3, fp8_e5m2 or a "
                   "block type such as q8_0",
                   to->name);
}

bool wb_encoder_needs_importance(const wb_encoding *to) {
    const wb_search *search = wb_search_of(to);
    return search && search->needs_importance;
}

static wb_status refuse(const wb_encoding *to, float value, wb_error *err) {
    if (!isfinite(value))
        return wb_fail(err, WB_ERR_DATA,
                       "it holds %s, which %s cannot store: repair the values, or use f32, f16 or "
                       "bf16",
                       isnan(value) ? "NaN" : "an infinity", to->name);
    return wb_fail(err, WB_ERR_DATA,
                   "the value %.9g would overflow %s, which takes magnitudes up to %.9g: use %s",
                   value, to->name, limits[to->id],
                   fabsf(value) > limits[WB_BF16] ? "f32" : "bf16 or f32");
}

/* Stores a NaN or an infinity, if the type has it. */
static bool store_non_finite(const wb_encoding *to, float value, uint8_t *out, size_t index) {
    uint8_t sign = signbit(value) ? 0x80 : 0;
    if (to->id == WB_F16)
        wb_store_u16(out + 2 * index, wb_f32_to_f16(value));
    else if (to->id == WB_BF16)
        wb_store_u16(out + 2 * index, wb_f32_to_bf16(value));
    else if (to->id == WB_FP8_E5M2)
        out[index] = sign | (isnan(value) ? 0x7E : 0x7C);
    else if (to->id == WB_FP8_E4M3 && isnan(value))
        out[index] = sign | 0x7F;
    else
        return false;
    return true;
}

/* The kernels leave out what is beyond the limit. Each such value is stored here, or refused. */
static wb_status settle_outliers(const wb_encoding *to, const float *values, size_t count,
                                 uint8_t *out, wb_error *err) {
    bool found = false;
    for (size_t i = 0; i < count; i++) {
        float value = wb_load_f32(values + i);
        if (fabsf(value) <= limits[to->id])
            continue;
        if (isfinite(value) || !store_non_finite(to, value, out, i))
            return refuse(to, value, err);
        found = true;
    }
    return found ? WB_OK : wb_fail(err, WB_ERR_ARGUMENT, "its values changed while being encoded");
}

static void widen(const float *values, size_t count, uint8_t *out) {
    for (size_t i = 0; i < count; i++)
        wb_store_f64(out + 8 * i, wb_load_f32(values + i));
}

wb_status wb_encode_rows(const wb_encoding *to, const wb_guide *guide, const float *values,
                         size_t rows, void *out, double *error, wb_error *err) {
    float *scratch = guide->tiles ? malloc(wb_search_scratch_size(guide) * sizeof *scratch) : NULL;
    if (guide->tiles && !scratch)
        return wb_fail_memory(err);
    wb_span job = {.to = to,
                   .search = wb_search_of(to),
                   .guide = guide,
                   .rows = rows,
                   .limit = limits[to->id],
                   .values = values,
                   .out = out};
    double weighted = 0;
    bool is_within = wb_search_rows(job, scratch, &weighted);
    free(scratch);
    if (error)
        *error = weighted * guide->scale;
    return is_within ? WB_OK : settle_outliers(to, values, rows * guide->runs * WB_RUN, out, err);
}

/* The grid types have only the guided search. Here each block is a row whose columns are alike. */
static wb_status encode_evenly(const wb_encoding *to, const float *values, size_t block_count,
                               void *out, wb_error *err) {
    uint32_t order[WB_SPAN_RUNS];
    float weights[WB_SPAN];
    for (uint32_t i = 0; i < WB_SPAN_RUNS; i++)
        order[i] = i;
    for (size_t i = 0; i < WB_SPAN; i++)
        weights[i] = 1;
    wb_guide guide = {
        .runs = WB_SPAN_RUNS, .segment_runs = WB_SPAN_RUNS, .order = order, .weights = weights};
    return wb_encode_rows(to, &guide, values, block_count, out, NULL, err);
}

wb_status wb_encode(const wb_encoding *to, const float *values, size_t block_count, void *out,
                    wb_error *err) {
    return wb_encode_and_fetch(to, values, block_count, (wb_str){"", 0}, out, err);
}

wb_status wb_encode_and_fetch(const wb_encoding *to, const float *values, size_t block_count,
                              wb_str later, void *out, wb_error *err) {
    WB_TRY(wb_check_can_encode(to, err));
    if (block_count == 0)
        return WB_OK;
    if (wb_search_of(to) && wb_search_of(to)->grid)
        return encode_evenly(to, values, block_count, out, err);
    if (to->id == WB_F32)
        memmove(out, values, block_count * sizeof(float));
    else if (to->id == WB_F64)
        widen(values, block_count, out);
    else if (!wb_lanes()->encode(to, values, block_count, limits[to->id], later, out))
        return settle_outliers(to, values, block_count * to->block_elements, out, err);
    return WB_OK;
}

/* Whether one of eight 6-bit counts of a finite unit is beyond f16. */
static bool overflows_f16(float unit, uint64_t counts) {
    for (; counts && isfinite(unit); counts >>= 8)
        if (fabsf(unit) * (float)(uint8_t)counts > limits[WB_F16])
            return true;
    return false;
}

wb_status wb_repack_q4_k_soa(const void *blocks, size_t block_count, void *out, wb_error *err) {
    const uint8_t *from = blocks;
    for (uint8_t *to = out; block_count--; from += 144, to += 160) {
        float scale_unit = wb_load_f16(from), minimum_unit = wb_load_f16(from + 2);
        wb_k_scales counts = wb_unpack_k_scales(from + 4);
        bool is_large = wb_load_u32(from) & 0x40004000; /* either unit is 2 or more, as few are */
        if (is_large && (overflows_f16(scale_unit, counts.scales) ||
                         overflows_f16(minimum_unit, counts.minimums)))
            return wb_fail(err, WB_ERR_DATA,
                           "a scale or a minimum would overflow q4_k_soa, which takes them up to "
                           "65504: keep it as q4_k");
        memcpy(to, from + 16, 128);
        for (size_t j = 0; j < 8; j++) {
            float scale = scale_unit * (float)(uint8_t)(counts.scales >> 8 * j);
            float minimum = minimum_unit * (float)(uint8_t)(counts.minimums >> 8 * j);
            wb_store_u16(to + 128 + 2 * j, wb_f32_to_f16(scale));
            wb_store_u16(to + 144 + 2 * j, wb_f32_to_f16(minimum));
        }
    }
    return WB_OK;
}
