/* The error that each of several types would leave in a matrix's outputs, from some of its rows. */
#include <stdlib.h>

#include "base/bytes.h"
#include "codec/decode.h"
#include "codec/encode.h"
#include "codec/search.h"
#include "compute/calibrated.h"
#include "model/turn.h"
#include "os/parallel.h"

/* Some rows of one expert, or of a matrix that has one set of statistics. */
typedef struct sample {
    const wb_tensor *tensor;
    const wb_encoding *const *types;
    size_t type_count;
    double *errors, *signal;
    wb_statistics statistics;
    size_t experts, rows; /* how many are sampled */
    double share;         /* of all the rows, that all the samples make */
    float *values, *mean_squares;
    wb_guide guide; /* its weights are NULL if no search is guided */
} sample;

/* Of values less `others`, if those are given. */
static double weighted_squares(const sample *s, const float *others) {
    size_t columns = s->statistics.columns;
    double sum = 0;
    for (size_t row = 0; row < s->rows; row++) {
        for (size_t column = 0, at = row * columns; column < columns; column++, at++) {
            double value = (double)s->values[at] - (others ? others[at] : 0);
            sum += s->mean_squares[column] * value * value;
        }
    }
    return sum;
}

/* Without feedback the errors of two columns are unrelated, so the mean squares tell all. */
static wb_status measure_type(void *context, uint64_t index, void *scratch, wb_error *err) {
    const sample *s = context;
    const wb_encoding *to = s->types[index];
    size_t count = s->rows * s->statistics.columns, blocks = count / to->block_elements;
    float *decoded = scratch, *bytes = decoded + count;
    bool is_guided = s->guide.weights && wb_search_of(to);
    double error = 0;
    if (to == s->tensor->form.encoding && !s->tensor->unrounded)
        return WB_OK; /* its bytes would be copied */
    if (is_guided)
        WB_TRY(wb_encode_rows(to, &s->guide, s->values, s->rows, bytes, &error, err));
    else
        WB_TRY(wb_encode(to, s->values, blocks, bytes, err));
    if (!is_guided || !s->guide.tiles) {
        wb_decode(to, bytes, blocks, WB_ENCODING(WB_F32), decoded, false);
        error = weighted_squares(s, decoded);
    }
    s->errors[index] += error / s->share;
    return WB_OK;
}

/* The middle of part `index`, of `count` equal parts. */
static uint64_t spaced(uint64_t index, uint64_t count, uint64_t size) {
    return (2 * index + 1) * size / (2 * count);
}

static wb_status measure_expert(sample *s, size_t expert, const wb_run *run, wb_error *err) {
    size_t columns = s->statistics.columns;
    uint64_t rows = s->tensor->size / columns / s->statistics.experts;
    for (size_t i = 0; i < s->rows; i++)
        WB_TRY(wb_tensor_values(wb_tensor_exact(s->tensor),
                                (expert * rows + spaced(i, s->rows, rows)) * columns, columns,
                                s->values + i * columns, err));
    for (size_t i = 0; i < columns; i++)
        s->mean_squares[i] = 1;
    if (s->statistics.tensor)
        WB_TRY(wb_statistics_mean_squares(&s->statistics, expert, s->mean_squares, err));
    if (s->statistics.tensor && columns % WB_RUN == 0)
        WB_TRY(wb_guide_load(&s->statistics, expert, run, &s->guide, err));
    *s->signal += weighted_squares(s, NULL) / s->share;
    wb_job job = {.task = measure_type,
                  .context = s,
                  .count = s->type_count,
                  .scratch_size = s->rows * columns * (sizeof(float) + sizeof(double))};
    return wb_parallel_for(&job, run, err);
}

static wb_status measure(sample *s, const wb_pass *pass, wb_error *err) {
    WB_TRY(wb_tensor_prepare_values(wb_tensor_exact(s->tensor), pass, err));
    if (s->statistics.tensor)
        WB_TRY(wb_tensor_prepare_values(s->statistics.tensor, pass, err));
    if (s->statistics.counts)
        WB_TRY(wb_tensor_prepare_values(s->statistics.counts, pass, err));
    s->values = malloc((s->rows + 1) * s->statistics.columns * sizeof(float));
    if (!s->values)
        return wb_fail_memory(err);
    s->mean_squares = s->values + s->rows * s->statistics.columns;
    wb_status status = WB_OK;
    for (size_t i = 0; i < s->experts && !status; i++) {
        s->guide = (wb_guide){0};
        status = measure_expert(s, spaced(i, s->experts, s->statistics.experts), pass->run, err);
        wb_guide_free(&s->guide);
    }
    free(s->values);
    return status;
}

static wb_status estimate(sample *s, const wb_encode_options *options, size_t sample_rows,
                          wb_error *err) {
    WB_TRY(wb_statistics_for(s->tensor, options, &s->statistics, err));
    for (size_t i = 0; i < s->type_count; i++) {
        wb_form form = wb_form_as(&s->tensor->form, s->types[i]);
        WB_TRY(wb_check_can_encode(s->types[i], err));
        WB_TRY(wb_form_require_whole_blocks(&form, err));
    }
    if (s->tensor->size == 0)
        return WB_OK;
    uint64_t rows = s->tensor->size / s->statistics.columns;
    s->experts = wb_max(wb_min(s->statistics.experts, sample_rows / WB_WIDEST_LANES), 1);
    s->rows = wb_min(wb_div_up(sample_rows, s->experts), rows / s->statistics.experts);
    s->share = (double)(s->experts * s->rows) / (double)rows;
    wb_turn turn = {0};
    wb_status status = measure(s, &(wb_pass){.run = &options->run, .turn = &turn}, err);
    wb_turn_end(&turn);
    return status;
}

wb_status wb_estimate_errors(const wb_tensor *tensor, const wb_encode_options *options,
                             const wb_encoding *const *types, size_t type_count, size_t sample_rows,
                             double *errors, double *signal, wb_error *err) {
    sample s = {.tensor = tensor,
                .types = types,
                .type_count = type_count,
                .errors = errors,
                .signal = signal};
    *signal = 0;
    for (size_t i = 0; i < type_count; i++)
        errors[i] = 0;
    if (estimate(&s, options, wb_max(sample_rows, 1), err))
        return wb_tensor_blame(tensor, err);
    return WB_OK;
}
