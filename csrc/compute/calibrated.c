/* A tensor encoded under its guides, as a source that encodes whichever rows are asked for. */
#include "compute/calibrated.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "codec/encode.h"
#include "codec/search.h"
#include "model/turn.h"

typedef struct calibrated {
    wb_source source; /* its inputs are the values and the statistics, and its unit is a row */
    const wb_encoding *to;
    wb_statistics statistics;
} calibrated;

typedef struct guide_set {
    size_t count;
    wb_guide guides[];
} guide_set;

static wb_status load_guides(const wb_source *source, const wb_run *run, void **out,
                             wb_error *err) {
    const wb_statistics *statistics = &((const calibrated *)source)->statistics;
    guide_set *set = *out = calloc(1, sizeof *set + statistics->experts * sizeof *set->guides);
    if (!set)
        return wb_fail_memory(err);
    set->count = statistics->experts;
    for (size_t expert = 0; expert < set->count; expert++)
        WB_TRY(wb_guide_load(statistics, expert, run, &set->guides[expert], err));
    return WB_OK;
}

static void unload_guides(void *loaded) {
    guide_set *set = loaded;
    for (size_t expert = 0; expert < set->count; expert++)
        wb_guide_free(&set->guides[expert]);
    free(set);
}

/* Enough rows to fill the kernels, and whole grains of the input. */
static size_t rows_at_once(const calibrated *self) {
    size_t rows = self->statistics.width > 1 ? WB_FEEDBACK_ROWS : WB_WIDEST_LANES;
    size_t columns = self->statistics.columns;
    return wb_round_up(wb_div_up(wb_tensor_step(self->source.inputs[0], 1), columns), rows);
}

static wb_status encode_rows(const calibrated *self, uint64_t row, uint64_t end, float *tile,
                             uint8_t *out, wb_error *err) {
    const guide_set *set = atomic_load(&self->source.loaded);
    size_t columns = self->statistics.columns, step = rows_at_once(self);
    uint64_t expert_rows = self->source.size / self->source.unit / set->count;
    while (row < end) {
        size_t rows = wb_min(wb_min(step, end - row), expert_rows - row % expert_rows);
        WB_TRY(wb_tensor_values(self->source.inputs[0], row * columns, rows * columns, tile, err));
        WB_TRY(
            wb_encode_rows(self->to, &set->guides[row / expert_rows], tile, rows, out, NULL, err));
        row += rows;
        out += rows * self->source.unit;
    }
    return WB_OK;
}

static wb_status read_rows(const wb_source *source, uint64_t offset, size_t size, void *out,
                           wb_error *err) {
    const calibrated *self = (const calibrated *)source;
    uint64_t first = offset / source->unit, rows = size / source->unit;
    float *tile =
        malloc(wb_min(rows, rows_at_once(self)) * self->statistics.columns * sizeof *tile);
    if (!tile)
        return wb_fail_memory(err);
    wb_status status = encode_rows(self, first, first + rows, tile, out, err);
    free(tile);
    return status;
}

wb_status wb_calibrated_encode(const wb_tensor *input, wb_str name, const wb_encoding *to,
                               const wb_statistics *statistics, wb_tensor **out, wb_error *err) {
    static const wb_source_ops ops = {
        .load = load_guides, .unload = unload_guides, .read = read_rows};
    wb_form form = wb_form_as(&input->form, to);
    uint64_t size = 0;
    WB_TRY(wb_form_require_whole_blocks(&form, err));
    wb_form_bytes(&form, &size);
    calibrated *self = wb_source_new(sizeof *self, &ops, size);
    if (!self)
        return wb_fail_memory(err);
    self->to = to;
    self->statistics = *statistics;
    self->source.unit = statistics->columns / to->block_elements * to->block_bytes;
    self->source.inputs[0] = wb_tensor_retain(input);
    self->source.inputs[1] = wb_tensor_retain(statistics->tensor);
    self->source.inputs[2] = statistics->counts ? wb_tensor_retain(statistics->counts) : NULL;
    self->source.loaded_size = wb_guide_bytes(statistics) * statistics->experts;
    wb_source_raise_grain(&self->source, rows_at_once(self) * self->source.unit);
    return wb_tensor_of_source(name, &form, &self->source, out, err);
}

/* Mean squares are few, so a bad one is found before any work is done. */
static wb_status check_mean_squares(const wb_statistics *statistics, const wb_run *run,
                                    wb_error *err) {
    float *squares = malloc(statistics->columns * sizeof *squares);
    if (!squares)
        return wb_fail_memory(err);
    wb_turn turn = {0};
    wb_status status =
        wb_tensor_prepare_values(statistics->tensor, &(wb_pass){.run = run, .turn = &turn}, err);
    for (size_t expert = 0; expert < statistics->experts && !status; expert++)
        status = wb_statistics_mean_squares(statistics, expert, squares, err);
    wb_turn_end(&turn);
    free(squares);
    return status;
}

wb_status wb_calibration_for(const wb_tensor *input, const wb_encoding *to,
                             const wb_encode_options *options, wb_statistics *out, wb_error *err) {
    WB_TRY(wb_statistics_for(input, options, out, err));
    if (!out->tensor && wb_encoder_needs_importance(to))
        return wb_fail(
            err, WB_ERR_UNSUPPORTED,
            "%s ruins a model unless it knows which inputs matter: give it an importance "
            "matrix, or use iq3_s or q3_k",
            to->name);
    if (!wb_search_of(to) || input->size == 0)
        out->tensor = NULL;
    if (out->tensor && out->width == 1)
        return check_mean_squares(out, &options->run, err);
    return WB_OK;
}
