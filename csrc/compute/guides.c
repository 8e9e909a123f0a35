#include "compute/guides.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "os/parallel.h"

/* Correlations in one text are partly chance and partly its own, so at most this share is
 * trusted. That also makes the moments of a short text, which are singular, safe to factor. */
#define MOST_TRUST 0.85f
/* With this many tokens for each column, half as much is trusted. Feedback that trusts a short text
 * more does worse on other texts than no feedback at all. */
#define HALF_TRUST_TOKENS 3
/* An input that was silent may not stay so: this share of the median is added to every mean
 * square. The mean would not do, as a few inputs can be a million times the rest. */
#define DAMPING 0.1
/* Some inputs are huge on a single token. To make up for their errors in full there would wreck the
 * other columns for every other token, so their products are scaled down to those of an input whose
 * mean square is this many times the median. */
#define LOUDEST 5000.0
#define LEAST_WEIGHT 0x1p-40

enum { CACHE_LINE = 64 };

static bool fits_experts(const wb_form *matrix, uint64_t count) {
    return count == 1 || (matrix->ndim == 3 && count == matrix->shape[0]);
}

static bool as_mean_squares(const wb_form *matrix, const wb_form *given, wb_statistics *out) {
    out->experts = given->ndim == 2 ? given->shape[0] : 1;
    out->width = 1;
    return (given->ndim == 1 || given->ndim == 2) && wb_form_row_length(given) == out->columns &&
           fits_experts(matrix, out->experts);
}

static bool as_moments(const wb_form *matrix, const wb_form *given, wb_statistics *out) {
    const uint64_t *shape = given->shape;
    out->experts = 1;
    out->width = wb_form_row_length(given);
    if (out->width == 0 || out->width > out->columns)
        return false;
    if (given->ndim == 2)
        return shape[0] == out->columns;
    if (given->ndim != 3)
        return false;
    if (shape[1] != out->columns)
        return shape[1] == shape[2] && shape[0] * shape[1] == out->columns;
    out->experts = shape[0];
    return fits_experts(matrix, out->experts);
}

/* As `importance`, a matrix of moments must be square: any other shape is more likely a mistake. */
static bool fits(const wb_form *matrix, const wb_encode_options *options, wb_statistics *out) {
    const wb_form *given = &out->tensor->form;
    if (options->moments)
        return as_moments(matrix, given, out);
    return as_mean_squares(matrix, given, out) ||
           (as_moments(matrix, given, out) && (given->ndim == 3 || out->width == out->columns));
}

wb_status wb_statistics_for(const wb_tensor *matrix, const wb_encode_options *options,
                            wb_statistics *out, wb_error *err) {
    uint64_t columns = wb_form_row_length(&matrix->form);
    const wb_tensor *given = options->moments ? options->moments : options->importance;
    *out = (wb_statistics){given, 1, columns, 1, options->counts};
    if (!out->tensor)
        return WB_OK;
    if (!fits(&matrix->form, options, out))
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "its %s shape %s, which does not fit its own, %s: mean squares are [%" PRIu64
                       "] and second moments [%" PRIu64 ", %" PRIu64 "]%s",
                       options->moments ? "second moments have" : "importance has",
                       wb_form_shape_text(&out->tensor->form).text,
                       wb_form_shape_text(&matrix->form).text, columns, columns, columns,
                       matrix->form.ndim == 3 ? ", with or without a first axis of experts" : "");
    if (out->counts && out->counts->size != out->experts)
        return wb_fail(err, WB_ERR_ARGUMENT, "it has %" PRIu64 " counts, for %zu sets of moments",
                       out->counts->size, out->experts);
    if (out->counts)
        WB_TRY(wb_tensor_require_values(out->counts, err));
    return wb_tensor_require_values(out->tensor, err);
}

static uint64_t row_start(const wb_statistics *from, size_t expert, size_t column) {
    return ((uint64_t)expert * from->columns + column) * from->width;
}

wb_status wb_statistics_mean_squares(const wb_statistics *from, size_t expert, float *out,
                                     wb_error *err) {
    size_t step = from->width == 1 ? from->columns : 1;
    for (size_t i = 0; i < from->columns; i += step)
        WB_TRY(wb_tensor_values(from->tensor, row_start(from, expert, i) + i % from->width, step,
                                out + i, err));
    for (size_t i = 0; i < from->columns; i++)
        if (!(out[i] >= 0 && out[i] <= FLT_MAX))
            return wb_fail(err, WB_ERR_DATA,
                           "the importance of its input %zu is %g, but a mean square is finite and "
                           "not negative",
                           i, out[i]);
    return WB_OK;
}

static wb_status find_trust(const wb_statistics *from, size_t expert, double *out, wb_error *err) {
    float tokens = FLT_MAX;
    if (from->counts)
        WB_TRY(wb_tensor_values(from->counts, expert, 1, &tokens, err));
    if (!(tokens >= 0 && tokens <= FLT_MAX))
        return wb_fail(err, WB_ERR_DATA, "its count of inputs is %g", tokens);
    *out = MOST_TRUST * (tokens / (tokens + HALF_TRUST_TOKENS * (double)from->columns));
    return WB_OK;
}

static int compare_floats(const void *a, const void *b) {
    float left = *(const float *)a, right = *(const float *)b;
    return (left > right) - (left < right);
}

/* Turns mean squares into weights, and returns what a weight of one stands for. The product of two
 * inputs' `gains` does the same for their second moment. If every input was silent, as an expert's
 * may be, all weigh the same. */
static double weigh(float *squares, size_t count, double trust, double *gains, float *sorted) {
    size_t heard = 0;
    for (size_t i = 0; i < count; i++)
        if (squares[i] > 0)
            sorted[heard++] = squares[i];
    qsort(sorted, heard, sizeof *sorted, compare_floats);
    double median = heard ? sorted[heard / 2] : 1, largest = heard ? sorted[heard - 1] : 0;
    double damping = fmax(DAMPING * median, LEAST_WEIGHT * largest);
    for (size_t i = 0; i < count; i++) {
        double share = LOUDEST * median / fmax(squares[i], LOUDEST * median);
        gains[i] = sqrt(trust * share / (largest + damping));
        squares[i] = (float)((squares[i] + damping) / (largest + damping));
    }
    return largest + damping;
}

/* Where the row is whole spans, a block of 256 may be encoded, so a span's runs stay together. */
static size_t joined_runs(size_t columns) {
    return columns % WB_SPAN == 0 ? WB_SPAN_RUNS : 1;
}

/* The fewest runs that are both whole diagonal blocks and whole blocks of any type. */
static size_t segment_runs(const wb_statistics *from) {
    size_t runs = from->columns / WB_RUN, step = joined_runs(from->columns), size = step;
    while (size < runs && size * WB_RUN % from->width != 0)
        size += step;
    return from->width == 1 ? runs : size;
}

typedef struct ranked_run {
    double joined_weight, weight;
    size_t segment, first_joined, run;
} ranked_run;

static int compare_runs(const void *left, const void *right) {
    const ranked_run *a = left, *b = right;
    if (a->segment != b->segment)
        return a->segment < b->segment ? -1 : 1;
    if (a->joined_weight != b->joined_weight)
        return a->joined_weight > b->joined_weight ? -1 : 1;
    if (a->first_joined == b->first_joined && a->weight != b->weight)
        return a->weight > b->weight ? -1 : 1;
    return a->run < b->run ? -1 : 1;
}

static double total(const float *weights, size_t first_run, size_t runs) {
    double sum = 0;
    for (size_t i = 0; i < runs * WB_RUN; i++)
        sum += weights[first_run * WB_RUN + i];
    return sum;
}

/* Important runs go first, so that the most columns remain to make up for their errors. */
static wb_status order_runs(wb_guide *guide, const float *weights, wb_error *err) {
    size_t runs = guide->runs, joined = joined_runs(runs * WB_RUN);
    ranked_run *ranks = malloc(runs * sizeof *ranks);
    if (!ranks)
        return wb_fail_memory(err);
    for (size_t run = 0; run < runs; run++) {
        size_t first = run - run % joined;
        ranks[run] = (ranked_run){total(weights, first, joined), total(weights, run, 1),
                                  run / guide->segment_runs, first, run};
    }
    if (guide->tiles)
        qsort(ranks, runs, sizeof *ranks, compare_runs);
    for (size_t position = 0; position < runs; position++) {
        size_t run = ranks[position].run;
        guide->order[position] = (uint32_t)run;
        memcpy(guide->weights + position * WB_RUN, weights + run * WB_RUN, WB_RUN * sizeof(float));
    }
    free(ranks);
    return WB_OK;
}

typedef struct filling {
    const wb_statistics *from;
    size_t expert;
    wb_guide *guide;
    double *gains;
} filling;

/* One input's products with those of its segment, which starts at column `first`. */
static wb_status read_products(const filling *job, size_t column, size_t first, float *out,
                               wb_error *err) {
    const wb_statistics *from = job->from;
    size_t start = column - column % from->width,
           count = wb_min(from->width, from->columns - start);
    if (count < job->guide->segment_runs * WB_RUN)
        memset(out, 0, job->guide->segment_runs * WB_RUN * sizeof *out);
    out += start - first;
    WB_TRY(wb_tensor_values(from->tensor, row_start(from, job->expert, column), count, out, err));
    unsigned bad = 0;
    for (size_t i = 0; i < count; i++)
        bad |= !(fabsf(out[i]) <= FLT_MAX);
    if (bad)
        return wb_fail(err, WB_ERR_DATA, "the second moments of its input %zu are not all finite",
                       column);
    return WB_OK;
}

/* Only one half of the moments is used. A run's own tile has both, which shows up a triangular
 * matrix or one that is not moments at all. The margin allows for moments stored in bf16. */
static wb_status check_symmetry(const float *tile, wb_error *err) {
    for (size_t k = 0; k < WB_RUN; k++) {
        for (size_t j = 0; j < k; j++) {
            float size = sqrtf(tile[k * WB_RUN + k]) * sqrtf(tile[j * WB_RUN + j]);
            if (fabsf(tile[k * WB_RUN + j] - tile[j * WB_RUN + k]) > 0.01f * size)
                return wb_fail(err, WB_ERR_DATA,
                               "its second moments are not symmetric: give the whole of x.T @ x");
        }
    }
    return WB_OK;
}

static wb_status fill_tiles(void *context, uint64_t position, void *scratch, wb_error *err) {
    const filling *job = context;
    const wb_guide *guide = job->guide;
    size_t first = position - position % guide->segment_runs;
    float *products = scratch, *own = wb_guide_tile(guide, position, position);
    for (size_t k = 0; k < WB_RUN; k++) {
        size_t column = (size_t)guide->order[position] * WB_RUN + k;
        WB_TRY(read_products(job, column, first * WB_RUN, products, err));
        for (size_t earlier = first; earlier <= position; earlier++) {
            size_t start = (size_t)guide->order[earlier] * WB_RUN;
            const float *from = products + (start - first * WB_RUN);
            float *to = wb_guide_tile(guide, position, earlier) + k * WB_RUN;
            for (size_t j = 0; j < WB_RUN; j++)
                to[j] = (float)(from[j] * job->gains[start + j] * job->gains[column]);
        }
        own[k * WB_RUN + k] = guide->weights[position * WB_RUN + k];
    }
    return check_symmetry(own, err);
}

static uint64_t tile_bytes(const wb_statistics *from) {
    if (from->width == 1)
        return 0;
    return wb_guide_tile_count(from->columns / WB_RUN, segment_runs(from)) * WB_TILE_SIZE *
           sizeof(float);
}

uint64_t wb_guide_bytes(const wb_statistics *from) {
    return CACHE_LINE + tile_bytes(from) + from->columns * sizeof(float) +
           from->columns / WB_RUN * sizeof(uint32_t);
}

static wb_status allocate(const wb_statistics *from, wb_guide *guide, wb_error *err) {
    char *memory = guide->memory = wb_alloc(wb_guide_bytes(from));
    if (!memory)
        return wb_fail_memory(err);
    memory += -(uintptr_t)memory % CACHE_LINE;
    guide->tiles = from->width > 1 ? (float *)memory : NULL;
    guide->weights = (float *)(memory + tile_bytes(from));
    guide->order = (uint32_t *)(guide->weights + from->columns);
    return WB_OK;
}

static wb_status fill_guide(filling *context, float *squares, const wb_run *run, wb_error *err) {
    wb_guide *guide = context->guide;
    double trust;
    WB_TRY(find_trust(context->from, context->expert, &trust, err));
    WB_TRY(wb_statistics_mean_squares(context->from, context->expert, squares, err));
    guide->scale = weigh(squares, context->from->columns, trust, context->gains, guide->weights);
    WB_TRY(order_runs(guide, squares, err));
    if (!guide->tiles)
        return WB_OK;
    wb_job job = {.task = fill_tiles,
                  .context = context,
                  .count = guide->runs,
                  .scratch_size = guide->segment_runs * WB_RUN * sizeof(float)};
    WB_TRY(wb_parallel_for(&job, run, err));
    return wb_guide_factor(guide, 1 - MOST_TRUST, run, err);
}

wb_status wb_guide_load(const wb_statistics *from, size_t expert, const wb_run *run, wb_guide *out,
                        wb_error *err) {
    *out = (wb_guide){.runs = from->columns / WB_RUN, .segment_runs = segment_runs(from)};
    WB_TRY(allocate(from, out, err));
    double *gains = malloc(from->columns * (sizeof(double) + sizeof(float)));
    if (!gains)
        return wb_fail_memory(err);
    float *squares = (float *)(gains + from->columns);
    wb_status status = fill_guide(&(filling){from, expert, out, gains}, squares, run, err);
    free(gains);
    return status;
}

void wb_guide_free(wb_guide *guide) {
    free(guide->memory);
}
