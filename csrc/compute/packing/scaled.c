/* Quantizing to dq4, dq8, dqt and ternary, a range at a time. model/packed/scaled.c describes the
 * layouts. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "codec/decode.h"
#include "codec/levels.h"
#include "compute/packing/packing.h"

static wb_status refuse_non_finite(const wb_tensor *tensor, uint64_t first, const float *values,
                                   size_t count, const char *encoding, wb_error *err) {
    int finite = 1;
    for (size_t i = 0; i < count; i++)
        finite &= fabsf(values[i]) <= FLT_MAX;
    if (finite)
        return WB_OK;
    size_t at = 0;
    while (at + 1 < count && isfinite(values[at]))
        at++;
    wb_error_set(err, WB_ERR_DATA,
                 "element %" PRIu64
                 " is %s, which %s cannot hold: keep this tensor in a float type",
                 first + at, isnan(values[at]) ? "NaN" : "infinite", encoding);
    return wb_tensor_blame(tensor, err);
}

/* ---- dq4, dq8 and dqt ----------------------------------------------------------------------- */

enum { GROUP = 32 };

/* What HK's own encoder takes for the size of a group of zeros. */
#define EMPTY_GROUP 1e-8f

typedef struct scaled_source {
    wb_source base; /* its unit is one group's share of the stream */
    wb_encoding_id id;
    wb_stream stream;
    float borders[15]; /* dq4: halfway between its levels */
} scaled_source;

static size_t code_bytes(wb_encoding_id id) {
    return id == WB_DQ8 ? GROUP : id == WB_DQ4 ? GROUP / 2 : GROUP / 4;
}

/* Of finite values, which order as their bits do. */
static float largest_magnitude(const float *values) {
    int32_t largest = 0;
    for (size_t i = 0; i < GROUP; i++) {
        int32_t magnitude = (int32_t)(wb_load_u32(values + i) & INT32_MAX);
        largest = magnitude > largest ? magnitude : largest;
    }
    return wb_load_f32(&largest);
}

static double sum_magnitudes(const float *values, size_t count) {
    double lanes[4] = {0};
    size_t i = 0;
    for (; i + 4 <= count; i += 4)
        for (size_t lane = 0; lane < 4; lane++)
            lanes[lane] += fabsf(values[i + lane]);
    for (; i < count; i++)
        lanes[0] += fabsf(values[i]);
    return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]);
}

/* The group's first `count` values are the tensor's, and the rest are zeros. */
static float choose_scale(wb_encoding_id id, const float *values, size_t count) {
    float size = id == WB_DQT ? (float)(sum_magnitudes(values, count) / (double)count)
                              : largest_magnitude(values);
    if (id != WB_DQ8)
        return size > 0 ? size : EMPTY_GROUP;
    float scale = size / 127;
    if (isinf(scale * 127))
        return nextafterf(scale, 0);
    return scale > 0 ? scale : EMPTY_GROUP / 127;
}

static void code_dq4(const float *values, float scale, const float *borders, uint8_t *out) {
    float ratios[GROUP];
    int32_t codes[GROUP] = {0};
    for (size_t i = 0; i < GROUP; i++)
        ratios[i] = values[i] / scale;
    for (size_t level = 0; level < 15; level++)
        for (size_t i = 0; i < GROUP; i++)
            codes[i] += ratios[i] > borders[level];
    for (size_t i = 0; i < GROUP; i += 2)
        out[i / 2] = (uint8_t)(codes[i] | codes[i + 1] << 4);
}

static void code_dq8(const float *values, float scale, uint8_t *restrict out) {
    for (size_t i = 0; i < GROUP; i++) {
        float ratio = values[i] / scale;
        /* The float just below a half rounds halves away from zero, and nothing smaller. */
        int32_t code = (int32_t)(ratio + copysignf(0.49999997f, ratio));
        out[i] = (uint8_t)(code > 127 ? 127 : code < -127 ? -127 : code);
    }
}

static void code_dqt(const float *values, float scale, uint8_t *out) {
    int32_t codes[GROUP];
    for (size_t i = 0; i < GROUP; i++)
        codes[i] = (values[i] > scale / 2) + 2 * (values[i] < -scale / 2);
    for (size_t i = 0; i < GROUP; i += 4)
        out[i / 4] =
            (uint8_t)(codes[i] | codes[i + 1] << 2 | codes[i + 2] << 4 | codes[i + 3] << 6);
}

static void encode_group(const scaled_source *source, const float *values, size_t count,
                         char *out) {
    float scale = choose_scale(source->id, values, count), decoded[GROUP];
    if (source->stream == WB_STREAM_SCALES) {
        wb_store_f32(out, scale);
        return;
    }
    uint8_t codes[GROUP];
    if (source->id == WB_DQ4)
        code_dq4(values, scale, source->borders, codes);
    else if (source->id == WB_DQ8)
        code_dq8(values, scale, codes);
    else
        code_dqt(values, scale, codes);
    if (source->stream == WB_STREAM_DATA) {
        memcpy(out, codes, source->base.unit);
        return;
    }
    wb_decode_scaled(source->id, codes, &scale, GROUP, 1, decoded);
    for (size_t i = 0; i < count; i++)
        wb_store_f32(out + 4 * i, values[i] - decoded[i]);
}

static wb_status read_scaled(const wb_source *base, uint64_t offset, size_t size, void *out,
                             wb_error *err) {
    const scaled_source *source = (const scaled_source *)base;
    const wb_tensor *input = base->inputs[0];
    uint64_t end = wb_min(input->size, wb_div_up(offset + size, base->unit) * GROUP);
    char *to = out;
    for (uint64_t first = offset / base->unit * GROUP; first < end; first += WB_PIECE) {
        float values[WB_PIECE];
        size_t count = wb_min(WB_PIECE, end - first);
        WB_TRY(wb_tensor_values(input, first, count, values, err));
        WB_TRY(refuse_non_finite(input, first, values, count, WB_ENCODING(source->id)->name, err));
        memset(values + count, 0, (wb_round_up(count, GROUP) - count) * sizeof *values);
        for (size_t at = 0; at < count; at += GROUP, to += base->unit)
            encode_group(source, values + at, wb_min(GROUP, count - at), to);
    }
    return WB_OK;
}

static void find_borders(float borders[15]) {
    for (size_t i = 0; i < 15; i++) {
        double exact = ((double)wb_nf4_levels[i] + wb_nf4_levels[i + 1]) / 2;
        borders[i] = (float)exact > exact ? nextafterf((float)exact, -1) : (float)exact;
    }
}

static wb_source *scaled_stream(const wb_tensor *tensor, wb_encoding_id id, wb_stream stream) {
    static const wb_source_ops ops = {.read = read_scaled};
    const size_t units[] = {code_bytes(id), sizeof(float), GROUP * sizeof(float)};
    uint64_t size = stream == WB_STREAM_RESIDUAL ? tensor->size * sizeof(float)
                                                 : wb_div_up(tensor->size, GROUP) * units[stream];
    scaled_source *source = wb_packed_source(sizeof *source, &ops, tensor, size, units[stream]);
    if (!source)
        return NULL;
    source->id = id;
    source->stream = stream;
    find_borders(source->borders);
    return &source->base;
}

wb_status wb_packed_to_scaled(const wb_tensor *tensor, wb_form form,
                              const wb_encode_options *options, wb_tensor **out, wb_error *err) {
    wb_source *streams[WB_STREAM_COUNT] = {0};
    /* The data stream comes last: its absence is how a failed allocation is passed on. */
    for (int stream = options->residual ? WB_STREAM_RESIDUAL : WB_STREAM_SCALES; stream >= 0;
         stream--) {
        streams[stream] = scaled_stream(tensor, form.encoding->id, (wb_stream)stream);
        if (!streams[stream])
            break;
    }
    return wb_tensor_new(tensor->name, &form, streams, out, err);
}

/* ---- Ternary: the scale is the mean magnitude of the whole tensor --------------------------- */

typedef struct ternary_source {
    wb_source base;
    _Atomic float scale; /* negative until it is known */
} ternary_source;

typedef struct magnitudes {
    const wb_tensor *tensor;
    double *sums; /* of each span */
} magnitudes;

static wb_status add_magnitudes(void *context, uint64_t first, const float *values, size_t count,
                                wb_error *err) {
    const magnitudes *job = context;
    WB_TRY(refuse_non_finite(job->tensor, first, values, count, "ternary", err));
    job->sums[first / WB_SPAN] += sum_magnitudes(values, count);
    return WB_OK;
}

static wb_status prepare_ternary(wb_source *base, const wb_pass *pass, wb_error *err) {
    ternary_source *source = (ternary_source *)base;
    const wb_tensor *input = base->inputs[0];
    if (atomic_load(&source->scale) >= 0)
        return WB_OK;

    size_t spans = input->size / WB_SPAN + 1;
    magnitudes job = {input, calloc(spans, sizeof(double))};
    if (!job.sums)
        return wb_fail_memory(err);
    wb_status status = wb_packed_scan(input, add_magnitudes, &job, pass->run, err);
    double sum = 0;
    for (size_t i = 0; i < spans; i++)
        sum += job.sums[i];
    free(job.sums);
    if (status == WB_OK)
        atomic_store(&source->scale, (float)(sum / (double)wb_max(input->size, 1)));
    return status;
}

/* The unused digits of a last byte are 0. */
static void code_trits(const float *values, size_t count, float scale, uint8_t *out) {
    uint8_t digits[WB_PIECE] = {0};
    float divisor = scale > 0 ? scale : INFINITY;
    for (size_t i = 0; i < count; i++) {
        float ratio = values[i] / divisor;
        digits[i] = (uint8_t)(1 + (ratio >= 0.5f) - (ratio <= -0.5f));
    }
    for (const uint8_t *d = digits; d < digits + count; d += 5)
        *out++ = (uint8_t)(d[0] + 3 * d[1] + 9 * d[2] + 27 * d[3] + 81 * d[4]);
}

static wb_status read_ternary(const wb_source *base, uint64_t offset, size_t size, void *out,
                              wb_error *err) {
    enum { STEP = WB_PIECE / 5 * 5 };
    const wb_tensor *input = base->inputs[0];
    float scale = atomic_load(&((const ternary_source *)base)->scale), values[STEP];
    uint8_t *to = out;
    if (offset == 0) {
        wb_store_f32(to, scale);
        to += sizeof scale;
    }
    uint64_t end = wb_min(input->size, (offset + size - sizeof scale) * 5);
    for (uint64_t first = offset ? (offset - sizeof scale) * 5 : 0; first < end; first += STEP) {
        size_t count = wb_min(STEP, end - first);
        WB_TRY(wb_tensor_values(input, first, count, values, err));
        code_trits(values, count, scale, to);
        to += wb_div_up(count, 5);
    }
    return WB_OK;
}

wb_status wb_packed_to_ternary(const wb_tensor *tensor, wb_form form,
                               const wb_encode_options *options, wb_tensor **out, wb_error *err) {
    static const wb_source_ops ops = {.prepare = prepare_ternary, .read = read_ternary};
    (void)options;
    ternary_source *source = wb_packed_source(
        sizeof *source, &ops, tensor, sizeof(float) + wb_div_up(tensor->size, 5), sizeof(float));
    if (!source)
        return wb_fail_memory(err);
    atomic_init(&source->scale, -1);
    return wb_tensor_of_source(tensor->name, &form, &source->base, out, err);
}
