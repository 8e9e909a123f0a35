/* Walks rows and spans for the search kernel, and feeds each span's errors into the later ones. */
#include "codec/search.h"

#include "base/bytes.h"
#include "codec/lane_kernels.h"

/* A span's worth of later columns at a time, which stay in the cache for all the runs. */
static void feed_forward(const wb_span *span, size_t segment_end) {
    size_t run_size = WB_RUN * span->stride;
    for (size_t later = span->end; later < segment_end; later += WB_SPAN_RUNS) {
        size_t columns = wb_min(WB_SPAN_RUNS, segment_end - later) * WB_RUN;
        float *changes = span->changes + (later - span->start) * run_size;
        for (size_t earlier = span->start; earlier < span->end; earlier++)
            wb_lanes()->low_rank_add(changes, columns, span->stride, span->stride,
                                     wb_guide_tile(span->guide, later, earlier),
                                     span->changes + (earlier - span->start) * run_size, WB_RUN, 1);
    }
}

static bool search_segment(wb_span span, size_t start, size_t end) {
    if (span.changes)
        memset(span.changes, 0, (end - start) * WB_RUN * span.stride * sizeof(float));
    for (span.start = start; span.start < end; span.start = span.end) {
        span.end = wb_min(span.start + WB_SPAN_RUNS, end);
        if (!wb_lanes()->encode_span(&span))
            return false;
        if (span.changes) {
            feed_forward(&span, end);
            span.changes += (span.end - span.start) * WB_RUN * span.stride;
        }
    }
    return true;
}

static bool search_some_rows(wb_span span, double *error) {
    const wb_guide *guide = span.guide;
    float errors[WB_FEEDBACK_ROWS] = {0};
    span.errors = errors;
    span.stride = wb_round_up(span.rows, WB_WIDEST_LANES);
    for (size_t start = 0; start < guide->runs; start += guide->segment_runs)
        if (!search_segment(span, start, wb_min(start + guide->segment_runs, guide->runs)))
            return false;
    for (size_t row = 0; row < span.rows; row++)
        *error += errors[row];
    return true;
}

bool wb_search_rows(wb_span job, float *scratch, double *error) {
    size_t columns = job.guide->runs * WB_RUN;
    size_t row_bytes = columns / job.to->block_elements * job.to->block_bytes;
    size_t step = job.guide->tiles ? WB_FEEDBACK_ROWS : WB_WIDEST_LANES;
    wb_grid_index spare;
    job.index = job.search->grid ? wb_grid_index_of(job.search->grid, &spare) : NULL;
    if (job.guide->tiles)
        job.changes = scratch + -((uintptr_t)scratch / sizeof(float)) % WB_WIDEST_LANES;
    for (size_t left = job.rows; left > 0; left -= job.rows) {
        job.rows = wb_min(step, left);
        if (!search_some_rows(job, error))
            return false;
        job.values += job.rows * columns;
        job.out += job.rows * row_bytes;
    }
    return true;
}
