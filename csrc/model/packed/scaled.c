/* Codes with their scales kept apart.
 *
 * In HK's forms the codes of the flattened tensor fill the data stream, the first of a byte in its
 * low bits, and each group of them has one scale in the scale stream. An optional residual stream
 * holds one f32 for each element, which is added last.
 *
 * P64's ternary is one f32 scale, then five base-3 digits a byte. */
#include <inttypes.h>
#include <math.h>

#include "codec/decode.h"
#include "codec/levels.h"
#include "model/packed/forms.h"

typedef struct geometry {
    size_t per_byte, group, scale_bytes;
} geometry;

static geometry geometry_of(const wb_form *form) {
    size_t group = wb_form_group_size(form);
    switch (form->encoding->id) {
    case WB_DQ8:
        return (geometry){1, group, 4};
    case WB_DQT:
        return (geometry){4, group, 4};
    case WB_MXFP4_HK:
        return (geometry){2, 32, 1};
    case WB_NVFP4_HK:
        return (geometry){2, 16, 1};
    default:
        return (geometry){2, group, 4};
    }
}

uint64_t wb_packed_missing_scales(const wb_tensor *tensor) {
    geometry shape = geometry_of(&tensor->form);
    const wb_source *scales = tensor->streams[WB_STREAM_SCALES];
    uint64_t groups = wb_div_up(tensor->size, shape.group);
    return groups - wb_min(groups, scales ? scales->size / shape.scale_bytes : 0);
}

static wb_status check_scaled(const wb_tensor *tensor, wb_error *err) {
    geometry shape = geometry_of(&tensor->form);
    const char *name = tensor->form.encoding->name;
    const wb_source *scales = tensor->streams[WB_STREAM_SCALES];
    const wb_source *residual = tensor->streams[WB_STREAM_RESIDUAL];
    if (shape.group % shape.per_byte)
        return wb_fail(err, WB_ERR_FORMAT,
                       "%s needs a block size that is a multiple of %zu, not %zu", name,
                       shape.per_byte, shape.group);

    /* Some writers fill the last group, and some stop at the last code. */
    uint64_t groups = wb_div_up(tensor->size, shape.group), size = wb_packed_data_size(tensor);
    uint64_t least = wb_div_up(tensor->size, shape.per_byte);
    if (size < least || size > groups * (shape.group / shape.per_byte))
        return wb_packed_expect(tensor, least, err);
    if (!scales && groups)
        return wb_fail(err, WB_ERR_FORMAT,
                       "%s keeps its scales in a second stream, so it cannot be made from one run "
                       "of bytes: quantize an array instead",
                       name);
    if (scales && (scales->size % shape.scale_bytes || scales->size / shape.scale_bytes > groups))
        return wb_fail(err, WB_ERR_FORMAT,
                       "its %" PRIu64 " blocks of %s take %" PRIu64 " bytes of scales, but it has "
                       "%" PRIu64,
                       groups, name, groups * shape.scale_bytes, scales->size);
    if (residual && residual->size && (residual->size % 4 || residual->size / 4 != tensor->size))
        return wb_fail(err, WB_ERR_FORMAT,
                       "its residual has %" PRIu64 " bytes, not 4 for each of %" PRIu64 " elements",
                       residual->size, tensor->size);
    return WB_OK;
}

/* As HK's own reader does, a stream that ends early gives 1 for the rest. */
static wb_status load_scales(const wb_tensor *tensor, geometry shape, uint64_t first, size_t count,
                             float *out, wb_error *err) {
    const wb_source *stream = tensor->streams[WB_STREAM_SCALES];
    uint64_t stored = stream->size / shape.scale_bytes;
    size_t present = first < stored ? wb_min(count, stored - first) : 0;
    for (size_t i = present; i < count; i++)
        out[i] = 1;
    if (!present)
        return WB_OK;
    if (shape.scale_bytes == 4)
        return wb_source_read(stream, first * 4, present * 4, out, err);

    uint8_t bytes[WB_PIECE / 16];
    WB_TRY(wb_source_read(stream, first, present, bytes, err));
    if (tensor->form.encoding->id == WB_NVFP4_HK)
        wb_decode(WB_ENCODING(WB_FP8_E4M3), bytes, present, WB_ENCODING(WB_F32), out, false);
    else
        for (size_t i = 0; i < present; i++)
            out[i] = ldexpf(1, bytes[i] - 127);
    return WB_OK;
}

static void decode_groups(wb_encoding_id id, const uint8_t *codes, const float *scales,
                          size_t group, size_t groups, float *out) {
    static const float nonlinear[16] = {-1.0f,       -0.7903226f, -0.6129032f, -0.4677419f,
                                        -0.3387097f, -0.2258065f, -0.1290323f, -0.0483871f,
                                        0.0483871f,  0.1290323f,  0.2258065f,  0.3387097f,
                                        0.4677419f,  0.6129032f,  0.7903226f,  1.0f};
    if (id == WB_DQ4 || id == WB_DQ8 || id == WB_DQT) {
        wb_decode_scaled(id, codes, scales, group, groups, out);
        return;
    }
    const float *levels = id == WB_IQ4_NL_HK ? nonlinear : wb_e2m1_levels;
    for (size_t g = 0; g < groups; g++) {
        for (size_t i = 0; i < group; i += 2, codes++) {
            *out++ = levels[*codes & 15] * scales[g];
            *out++ = levels[*codes >> 4] * scales[g];
        }
    }
}

static wb_status add_residual(const wb_tensor *tensor, uint64_t first, size_t count, float *scratch,
                              float *restrict out, wb_error *err) {
    const wb_source *stream = tensor->streams[WB_STREAM_RESIDUAL];
    if (!stream || !stream->size)
        return WB_OK;
    const uint8_t *residual;
    WB_TRY(
        wb_packed_view(tensor, WB_STREAM_RESIDUAL, first * 4, count * 4, scratch, &residual, err));
    for (size_t i = 0; i < count; i++)
        out[i] += wb_load_f32(residual + 4 * i);
    return WB_OK;
}

static wb_status scaled_piece(const wb_tensor *tensor, uint64_t first, size_t *count, float *out,
                              wb_error *err) {
    geometry shape = geometry_of(&tensor->form);
    float scales[WB_PIECE / 16], part[WB_PIECE];
    uint8_t scratch[WB_PIECE];

    /* Whole groups go straight to the output. Part of one is decoded as a smaller group. */
    size_t within = first % shape.group, lead = first % shape.per_byte, width = shape.group;
    size_t groups = within ? 0 : wb_min(wb_min(*count, WB_PIECE) / width, WB_COUNT(scales));
    bool whole = groups != 0;
    if (whole) {
        *count = groups * width;
    } else {
        *count = wb_min(*count, wb_min(width - within, WB_PIECE - lead));
        width = wb_round_up(lead + *count, shape.per_byte);
        groups = 1;
    }

    const uint8_t *codes;
    WB_TRY(wb_packed_view(tensor, WB_STREAM_DATA, first / shape.per_byte,
                          groups * width / shape.per_byte, scratch, &codes, err));
    WB_TRY(load_scales(tensor, shape, first / shape.group, groups, scales, err));
    decode_groups(tensor->form.encoding->id, codes, scales, width, groups, whole ? out : part);
    if (!whole)
        memcpy(out, part + lead, *count * sizeof *out);
    return add_residual(tensor, first, *count, part, out, err);
}

const wb_packed_form wb_packed_scaled = {check_scaled, NULL, scaled_piece};

static wb_status check_ternary(const wb_tensor *tensor, wb_error *err) {
    return wb_packed_expect(tensor, 4 + wb_div_up(tensor->size, 5), err);
}

static wb_status ternary_piece(const wb_tensor *tensor, uint64_t first, size_t *count, float *out,
                               wb_error *err) {
    uint8_t scratch[WB_PIECE];
    float scale, part[5];
    size_t lead = first % 5, bytes = lead ? 0 : wb_min(*count / 5, sizeof scratch);
    *count = bytes ? bytes * 5 : wb_min(*count, 5 - lead);

    const uint8_t *digits;
    WB_TRY(wb_source_read(tensor->streams[WB_STREAM_DATA], 0, sizeof scale, &scale, err));
    WB_TRY(wb_packed_view(tensor, WB_STREAM_DATA, 4 + first / 5, wb_max(bytes, 1), scratch, &digits,
                          err));
    wb_decode_trits(digits, wb_max(bytes, 1), scale, bytes ? out : part);
    if (!bytes)
        memcpy(out, part + lead, *count * sizeof *out);
    return WB_OK;
}

const wb_packed_form wb_packed_ternary = {check_ternary, NULL, ternary_piece};

/* ---- Straight to 16 bits ---- */

size_t wb_packed_narrow_unit(const wb_tensor *tensor, const wb_encoding *as) {
    const wb_source *scales = tensor->streams[WB_STREAM_SCALES];
    wb_encoding_id id = tensor->form.encoding->id;
    if (tensor->form.layout != WB_ROW_MAJOR || !tensor->streams[WB_STREAM_DATA]->data ||
        !wb_can_narrow_groups(id, as))
        return 0;
    if (id == WB_TERNARY)
        return WB_TERNARY_STEP;
    size_t group = geometry_of(&tensor->form).group;
    bool is_plain = scales && scales->data && !wb_packed_missing_scales(tensor) &&
                    !wb_tensor_stream_size(tensor, WB_STREAM_RESIDUAL);
    return is_plain && group % WB_SCALED_STEP == 0 ? group : 0;
}

static const uint8_t *visit(const wb_tensor *tensor, wb_stream stream, uint64_t offset,
                            size_t size) {
    wb_source_visit(tensor->streams[stream], offset, size, 1, 0);
    return (const uint8_t *)tensor->streams[stream]->data + offset;
}

static wb_groups groups_of(const wb_tensor *tensor, uint64_t first, size_t count) {
    if (tensor->form.encoding->id == WB_TERNARY)
        return (wb_groups){visit(tensor, WB_STREAM_DATA, 4 + first / 5, count / 5),
                           visit(tensor, WB_STREAM_DATA, 0, 4), count, 1};
    geometry shape = geometry_of(&tensor->form);
    size_t groups = count / shape.group;
    return (wb_groups){
        visit(tensor, WB_STREAM_DATA, first / shape.per_byte, count / shape.per_byte),
        visit(tensor, WB_STREAM_SCALES, first / shape.group * 4, groups * 4), shape.group, groups};
}

void wb_packed_narrow(const wb_tensor *tensor, uint64_t first, size_t count, const wb_encoding *as,
                      void *out, bool bypass_cache) {
    wb_narrow_groups(tensor->form.encoding->id, groups_of(tensor, first, count), as, out,
                     bypass_cache);
}
