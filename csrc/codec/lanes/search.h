/* Encoding under a guide, with one row in each lane.
 *
 * A block's unit comes from a short search of each group. Then each group in turn, with the errors
 * so far fed into its values, gets its scale and its codes. */
#ifndef WB_CODEC_LANES_SEARCH_H
#define WB_CODEC_LANES_SEARCH_H

#include "codec/lanes/low_rank.h"
#include "codec/lanes/search_grid.h"
#include "codec/lanes/search_levels.h"

static const struct {
    void (*choose)(const run_state *run, size_t trials, choice *out);
    /* `column` is the group's place in the block. */
    void (*assign)(run_state *run, const choice *chosen, coded_block *block, size_t column);
} group_searches[] = {
    [WB_LEVELS_CENTRED] = {choose_centred, assign_centred},
    [WB_LEVELS_OFFSET] = {choose_offset, assign_offset},
    [WB_LEVELS_IQ4] = {choose_iq4, assign_iq4},
    [WB_LEVELS_GRID] = {choose_grid, assign_grid},
};

/* One block of LANES rows. */
typedef struct block_state {
    const wb_span *span;
    size_t row, start, end; /* its first row, and its runs' positions */
    size_t first_column;
    wb_effort effort;
    floats given[WB_SPAN]; /* in the row's own order */
    run_state run;
    coded_block coded;
} block_state;

/* Spare lanes get zeros. False if a value is beyond the limit. */
INLINE bool gather_block(block_state *block, size_t rows) {
    const wb_span *span = block->span;
    size_t count = span->to->block_elements, stride = span->guide->runs * WB_RUN;
    const float *values = span->values + block->row * stride + block->first_column;
    float padded[LANES * WB_SPAN];
    if (rows < LANES) {
        memset(padded, 0, LANES * count * sizeof(float));
        for (size_t row = 0; row < rows; row++)
            memcpy(padded + row * count, values + row * stride, count * sizeof(float));
        values = padded;
        stride = count;
    }
    ROLLED for (size_t i = 0; i < count; i += 4) {
        gather_four((const uint8_t *)(values + i), stride * sizeof(float), block->given + i);
    }
    return is_within(peak_of(block->given, count), span->limit);
}

INLINE size_t column_in_block(const block_state *block, size_t position) {
    return (size_t)block->span->guide->order[position] * WB_RUN - block->first_column;
}

INLINE float *changes_at(const block_state *block, size_t position) {
    const wb_span *span = block->span;
    return span->changes + (position - span->start) * WB_RUN * span->stride + block->row;
}

KERNEL void start_run(block_state *block, size_t position) {
    const wb_span *span = block->span;
    run_state *run = &block->run;
    const floats *given = block->given + column_in_block(block, position);
    run->column_weights = span->guide->weights + position * WB_RUN;
    run->shares = span->changes ? wb_guide_tile(span->guide, position, position) : NULL;
    const float *changes = span->changes ? changes_at(block, position) : NULL;
    for (size_t i = 0; i < WB_RUN; i++)
        run->x[i] = changes ? given[i] + load(changes + i * span->stride) : given[i];
}

/* Stores the run's errors, and feeds them into the rest of the span. */
INLINE void finish_run(block_state *block, size_t position) {
    const wb_span *span = block->span;
    const floats *given = block->given + column_in_block(block, position);
    float *errors = changes_at(block, position);
    for (size_t i = 0; i < WB_RUN; i++)
        store(errors + i * span->stride, given[i] - block->run.x[i]);
    size_t later = (span->end - position - 1) * WB_RUN;
    if (later > 0)
        low_rank_add(changes_at(block, position + 1), later, LANES, span->stride,
                     wb_guide_tile(span->guide, position + 1, position), errors, WB_RUN, 1);
}

KERNEL void choose_group(run_state *run, size_t trials, choice *out) {
    weigh_group(run);
    group_searches[run->search->kind].choose(run, trials, out);
}

INLINE void count_in(ruler *by, const wb_search *search, floats unit, float shift) {
    *by = (ruler){RULER_COUNTED, search->low_count,    search->high_count, shift,
                  unit,          inverse_or_zero(unit)};
}

/* A grid's scale is an odd multiple, so it is never zero: for tiny values the unit is. */
INLINE void set_units(block_state *block, floats scale, floats minimum) {
    const wb_search *search = block->span->search;
    coded_block *coded = &block->coded;
    if (search->grid) {
        float step = 2 * search->grid->unit_share;
        coded->unit = unit_for(scale, (search->high_count + 0.5f) * step);
        coded->unit = pick(is_less(scale, splat(LEAST_HALF * step / 2)), splat(0), coded->unit);
        count_in(&block->run.scales, search, coded->unit * step, 0.5f);
        return;
    }
    coded->unit = unit_for(scale, search->low_count < 0 ? search->low_count : search->high_count);
    coded->minimum_unit = unit_for(minimum, search->high_count);
    count_in(&block->run.scales, search, coded->unit, 0);
    count_in(&block->run.minimums, search, coded->minimum_unit, 0);
}

INLINE void choose_units(block_state *block) {
    const wb_search *search = block->span->search;
    run_state *run = &block->run;
    run->scales = run->minimums =
        (ruler){.kind = RULER_FREE, .low = search->low_count < 0 ? -FLT_MAX : 0, .high = FLT_MAX};
    floats scale = splat(0), minimum = splat(0);
    /* Values that were quantized before fit one unit exactly, which few trials may miss. */
    flags was_quantized = has_repeats(block->given, block->span->to->block_elements);
    bool scout_more = any(was_quantized) && block->effort.scouts < search->with_feedback.scouts;
    for (size_t position = block->start; position < block->end; position++) {
        start_run(block, position);
        for (run->first = 0; run->first < WB_RUN; run->first += search->group_size) {
            choice wanted;
            choose_group(run, block->effort.scouts, &wanted);
            if (scout_more) {
                choice closer;
                choose_group(run, search->with_feedback.scouts, &closer);
                closer.error = pick(was_quantized, closer.error, splat(INFINITY));
                keep_better(&wanted, closer);
            }
            scale = pick(is_less(magnitude(scale), magnitude(wanted.scale)), wanted.scale, scale);
            minimum = greater(wanted.minimum, minimum);
        }
    }
    set_units(block, scale * search->headroom, minimum * search->headroom);
}

INLINE void record_choice(block_state *block, const choice *chosen, size_t column) {
    const run_state *run = &block->run;
    coded_block *coded = &block->coded;
    size_t group = column / run->search->group_size;
    if (run->scales.kind == RULER_HALF) {
        coded->unit = chosen->scale;
        coded->minimum_unit = chosen->minimum;
        return;
    }
    coded->counts[group] = to_words(nearest_count(&run->scales, chosen->scale) - run->scales.low);
    if (run->search->kind == WB_LEVELS_OFFSET)
        coded->minimums[group] = to_words(nearest_count(&run->minimums, chosen->minimum));
}

INLINE void search_block(block_state *block) {
    const wb_search *search = block->span->search;
    run_state *run = &block->run;
    if (search->high_count > 0)
        choose_units(block);
    else
        run->scales = run->minimums =
            (ruler){.kind = RULER_HALF, .low = -WB_F16_MAX, .high = WB_F16_MAX};
    for (size_t position = block->start; position < block->end; position++) {
        start_run(block, position);
        for (run->first = 0; run->first < WB_RUN; run->first += search->group_size) {
            size_t column = column_in_block(block, position) + run->first;
            choice chosen;
            choose_group(run, block->effort.trials, &chosen);
            record_choice(block, &chosen, column);
            group_searches[search->kind].assign(run, &chosen, &block->coded, column);
        }
        if (run->shares)
            finish_run(block, position);
    }
}

INLINE void write_block(const block_state *block, size_t rows) {
    const wb_encoding *to = block->span->to;
    size_t stride = block->span->guide->runs * WB_RUN / to->block_elements * to->block_bytes;
    uint8_t *out = block->span->out + block->row * stride +
                   block->first_column / to->block_elements * to->block_bytes;
    if (rows == LANES) {
        block_writers[to->id](&block->coded, (sink){out, stride});
        return;
    }
    uint8_t padded[LANES * MAX_BLOCK_BYTES];
    block_writers[to->id](&block->coded, (sink){padded, to->block_bytes});
    for (size_t row = 0; row < rows; row++)
        memcpy(out + row * stride, padded + row * to->block_bytes, to->block_bytes);
}

KERNEL bool encode_span(const wb_span *span) {
    size_t block_runs = span->to->block_elements / WB_RUN;
    block_state block;
    block.span = span;
    block.effort = span->changes ? span->search->with_feedback : span->search->alone;
    block.run.search = span->search;
    block.run.index = span->index;
    for (block.row = 0; block.row < span->rows; block.row += LANES) {
        size_t rows = wb_min(LANES, span->rows - block.row);
        block.run.errors = splat(0);
        for (block.start = span->start; block.start < span->end; block.start = block.end) {
            block.end = block.start + block_runs;
            block.first_column = span->guide->order[block.start] / block_runs * block_runs * WB_RUN;
            if (!gather_block(&block, rows))
                return false;
            search_block(&block);
            write_block(&block, rows);
        }
        if (span->changes)
            store(span->errors + block.row, load(span->errors + block.row) + block.run.errors);
    }
    return true;
}

#endif
