/* Which of ggml's block types, if any, holds a quantized weight without changing a value. */
#include "base/bytes.h"
#include "codec/decode.h"
#include "compute/dequantize.h"
#include "model/turn.h"

/* Looks at a run of values, and gives false if no more need be seen. */
typedef bool visitor(const float *values, size_t count, void *context);

static wb_status all_pass(const wb_tensor *numbers, visitor *visit, void *context, bool *out,
                          wb_error *err) {
    float values[WB_DECODE_TILE];
    wb_turn turn = {0};
    wb_status status =
        *out ? wb_tensor_prepare_values(numbers, &(wb_pass){.turn = &turn}, err) : WB_OK;
    for (uint64_t done = 0; done < numbers->size && *out && !status; done += WB_DECODE_TILE) {
        size_t count = wb_min(numbers->size - done, WB_DECODE_TILE);
        status = wb_tensor_values(numbers, done, count, values, err);
        *out = !status && visit(values, count, context);
    }
    wb_turn_end(&turn);
    return status;
}

static bool are_halves(const float *values, size_t count, void *context) {
    (void)context;
    uint16_t halves[WB_DECODE_TILE];
    float widened[WB_DECODE_TILE];
    wb_decode(WB_ENCODING(WB_F32), values, count, WB_ENCODING(WB_F16), halves, false);
    wb_decode(WB_ENCODING(WB_F16), halves, count, WB_ENCODING(WB_F32), widened, false);
    return memcmp((const char *)values, (const char *)widened, count * sizeof *values) == 0;
}

/* Clears `*exact` unless f16 holds each number. */
static wb_status require_halves(const wb_tensor *numbers, bool *exact, wb_error *err) {
    if (!numbers || numbers->form.encoding->id == WB_F16)
        return WB_OK;
    return all_pass(numbers, are_halves, NULL, exact, err);
}

/* The bits of a negative number or a NaN are above those of infinity. */
static bool are_unsigned(const float *values, size_t count, void *context) {
    (void)context;
    uint32_t highest = 0;
    for (size_t i = 0; i < count; i++)
        highest = wb_load_u32(&values[i]) > highest ? wb_load_u32(&values[i]) : highest;
    return highest < 0x7F800000;
}

typedef struct span {
    int32_t least, greatest;
} span;

/* Adding 1.5 * 2^23 leaves a small whole number in the low bits, and rounds any other. */
static bool are_whole(const float *values, size_t count, void *context) {
    span seen = *(span *)context;
    uint32_t inexact = 0;
    for (size_t i = 0; i < count; i++) {
        float shifted = values[i] + 0x1.8p23f;
        int32_t whole = (int32_t)(wb_load_u32(&shifted) - 0x4B400000);
        inexact |= shifted - 0x1.8p23f != values[i];
        seen.least = whole < seen.least ? whole : seen.least;
        seen.greatest = whole > seen.greatest ? whole : seen.greatest;
    }
    *(span *)context = seen;
    return !inexact && seen.least >= -256 && seen.greatest <= 256;
}

static wb_encoding_id type_for(span levels, bool has_bias) {
    if (has_bias)
        return levels.least != 0      ? WB_F32
               : levels.greatest < 16 ? WB_Q4_1
               : levels.greatest < 32 ? WB_Q5_1
                                      : WB_F32;
    static const struct {
        int32_t half;
        wb_encoding_id id;
    } centred[] = {{8, WB_Q4_0}, {16, WB_Q5_0}, {128, WB_Q8_0}};
    for (size_t i = 0; i < WB_COUNT(centred); i++)
        if (levels.least >= -centred[i].half && levels.greatest < centred[i].half)
            return centred[i].id;
    return WB_F32;
}

static wb_status integer_type(const wb_quantized *weight, wb_encoding_id *out, wb_error *err) {
    bool is_signed = weight->order == WB_CODES_AS_VALUES, exact = true;
    span codes = is_signed ? (span){-128, 127} : (span){0, (1 << weight->bits) - 1}, zeros = {0, 0};
    if (weight->zeros.tensor) {
        zeros = (span){INT32_MAX, INT32_MIN};
        WB_TRY(all_pass(weight->zeros.tensor, are_whole, &zeros, &exact, err));
    }
    if (!exact)
        return WB_OK;
    span levels = {codes.least - zeros.greatest - (int32_t)weight->zero,
                   codes.greatest - zeros.least - (int32_t)weight->zero};
    wb_encoding_id id = type_for(levels, weight->biases.tensor != NULL);
    exact = id != WB_F32;
    WB_TRY(require_halves(weight->scales.tensor, &exact, err));
    WB_TRY(require_halves(weight->biases.tensor, &exact, err));
    *out = exact ? id : WB_F32;
    return WB_OK;
}

static wb_status fp4_type(const wb_quantized *weight, wb_encoding_id *out, wb_error *err) {
    wb_encoding_id scales = weight->scales.tensor->form.encoding->id;
    if (scales == WB_FP8_E8M0 && weight->group_columns == 32)
        *out = WB_MXFP4;
    bool exact = scales == WB_FP8_E4M3 && weight->group_columns == 16;
    WB_TRY(all_pass(weight->scales.tensor, are_unsigned, NULL, &exact, err));
    if (exact)
        *out = WB_NVFP4;
    return WB_OK;
}

static bool has_integer_codes(const wb_quantized *weight) {
    const wb_form *codes = &weight->codes->form;
    if (weight->order == WB_CODES_AS_VALUES)
        return codes->encoding->id == WB_INT8 && wb_form_is_plain(codes) && weight->bits == 8;
    return !weight->levels && !weight->is_e2m1;
}

wb_status wb_exact_block_type(const wb_quantized *weight, const wb_encoding **out, wb_error *err) {
    wb_encoding_id id = WB_F32;
    bool in_order = !weight->group_of_column && !weight->factors && weight->scales.tensor;
    bool whole_blocks = weight->group_columns % 32 == 0 || weight->group_columns >= weight->columns;
    if (in_order && weight->is_e2m1 && !weight->zeros.tensor && !weight->biases.tensor)
        WB_TRY(fp4_type(weight, &id, err));
    else if (in_order && whole_blocks && has_integer_codes(weight))
        WB_TRY(integer_type(weight, &id, err));
    wb_form form = wb_form_as(&weight->form, WB_ENCODING(id));
    bool fits = wb_form_is_plain(&form) && weight->columns % form.encoding->block_elements == 0;
    *out = WB_ENCODING(fits ? id : WB_F32);
    return WB_OK;
}
