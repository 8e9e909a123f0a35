/* A blocked LDL factorisation that eliminates runs from the last to the first. Every sum is taken
 * in one order, so neither the tier nor the number of threads changes a bit. */
#include "codec/guide.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "codec/low_rank.h"
#include "os/parallel.h"

enum { PANELS_AT_ONCE = 4, TILES_AT_ONCE = 3 };

/* The tiles of one earlier run are a panel. Each pass over the panels eliminates a span of runs. */
typedef struct pass {
    wb_guide *guide;
    float margin;
    size_t first;      /* the segment's first position */
    size_t start, end; /* the span's positions */
    size_t capacity;   /* runs in the segment */
    float *removed;    /* for each run of the span, its tiles as they were, transposed */
    float inverses[WB_SPAN_RUNS][WB_TILE_SIZE]; /* of their blocks of S */
} pass;

static float *removed_tile(const pass *p, size_t later, size_t earlier) {
    return p->removed + ((later - p->start) * p->capacity + earlier - p->first) * WB_TILE_SIZE;
}

/* Replaces a tile of H with that of P. */
static void solve_tile(const pass *p, size_t later, size_t earlier) {
    float *tile = wb_guide_tile(p->guide, later, earlier);
    float *removed = removed_tile(p, later, earlier), solved[WB_TILE_SIZE] = {0};
    for (size_t k = 0; k < WB_RUN; k++)
        for (size_t j = 0; j < WB_RUN; j++)
            removed[j * WB_RUN + k] = tile[k * WB_RUN + j];
    wb_low_rank_add(solved, WB_RUN, WB_RUN, WB_RUN, p->inverses[later - p->start], tile, WB_RUN, 1);
    memcpy(tile, solved, sizeof solved);
}

/* Takes what run `later` explains out of a panel's tiles, from position `from` up to `to`. */
static void update_tiles(const pass *p, size_t later, size_t panel, size_t from, size_t to) {
    wb_low_rank_add(wb_guide_tile(p->guide, from, panel), (to - from) * WB_RUN, WB_RUN, WB_RUN,
                    removed_tile(p, later, from), wb_guide_tile(p->guide, later, panel), WB_RUN,
                    -1);
}

/* The panel's tiles within the span. */
static void solve_panel(const pass *p, size_t panel) {
    for (size_t later = p->end; later-- > wb_max(p->start, panel + 1);) {
        solve_tile(p, later, panel);
        update_tiles(p, later, panel, wb_max(p->start, panel), later);
    }
}

/* Factors a run's block of S as (I + U) D (I + U)'. U' replaces its lower half, and D the diagonal.
 * False if a pivot is below `least` times its weight. */
static bool factor_block(double block[WB_RUN][WB_RUN], const float *weights, double least) {
    for (size_t k = WB_RUN; k-- > 0;) {
        double pivot = block[k][k];
        if (!(pivot >= least * weights[k]))
            return false;
        for (size_t i = k; i-- > 0;) {
            double share = block[k][i] / pivot;
            for (size_t j = 0; j <= i; j++)
                block[i][j] -= share * block[k][j];
            block[k][i] = share;
        }
    }
    return true;
}

/* Sets `inverse`, which starts as zeros, to the inverse of I + U'. */
static void invert_triangle(double block[WB_RUN][WB_RUN], double inverse[WB_RUN][WB_RUN]) {
    for (size_t k = 0; k < WB_RUN; k++) {
        inverse[k][k] = 1;
        for (size_t i = 0; i < k; i++)
            for (size_t j = 0; j <= i; j++)
                inverse[k][j] -= block[k][i] * inverse[i][j];
    }
}

/* Gives a run its weights, its own tile, and the inverse of its block of S. */
static wb_status finish_run(pass *p, size_t position, wb_error *err) {
    float *tile = wb_guide_tile(p->guide, position, position);
    float *weights = p->guide->weights + position * WB_RUN;
    double block[WB_RUN][WB_RUN], shares[WB_RUN][WB_RUN] = {{0}};
    for (size_t i = 0; i < WB_TILE_SIZE; i++)
        block[i / WB_RUN][i % WB_RUN] = tile[i];
    if (!factor_block(block, weights, p->margin / 2))
        return wb_fail(err, WB_ERR_DATA,
                       "its second moments are not positive semi-definite, so they cannot be the "
                       "mean products of any inputs");
    invert_triangle(block, shares);

    float scaled[WB_TILE_SIZE], *inverse = p->inverses[position - p->start];
    for (size_t j = 0; j < WB_RUN; j++) {
        weights[j] = (float)block[j][j];
        for (size_t k = 0; k < WB_RUN; k++) {
            tile[j * WB_RUN + k] = (float)shares[k][j];
            scaled[k * WB_RUN + j] = (float)(shares[k][j] / block[j][j]);
        }
    }
    memset(inverse, 0, sizeof p->inverses[0]);
    wb_low_rank_add(inverse, WB_RUN, WB_RUN, WB_RUN, scaled, tile, WB_RUN, 1);
    return WB_OK;
}

static wb_status solve_task(void *context, uint64_t index, void *scratch, wb_error *err) {
    (void)scratch, (void)err;
    const pass *p = context;
    solve_panel(p, p->first + index);
    return WB_OK;
}

/* Some panels' tiles before the span, a few at a time so that the operands stay in the cache. */
static wb_status update_task(void *context, uint64_t index, void *scratch, wb_error *err) {
    (void)scratch, (void)err;
    const pass *p = context;
    size_t first = p->first + index * PANELS_AT_ONCE,
           end = wb_min(first + PANELS_AT_ONCE, p->start);
    for (size_t from = first; from < p->start; from += TILES_AT_ONCE) {
        size_t to = wb_min(from + TILES_AT_ONCE, p->start);
        for (size_t panel = first; panel < wb_min(end, to); panel++)
            for (size_t later = p->end; later-- > p->start;)
                update_tiles(p, later, panel, wb_max(from, panel), to);
    }
    return WB_OK;
}

static wb_status eliminate_span(pass *p, const wb_run *run, wb_error *err) {
    for (size_t panel = p->end; panel-- > p->start;) {
        solve_panel(p, panel);
        WB_TRY(finish_run(p, panel, err));
    }
    wb_job solve = {.task = solve_task, .context = p, .count = p->start - p->first};
    wb_job update = {
        .task = update_task, .context = p, .count = wb_div_up(solve.count, PANELS_AT_ONCE)};
    WB_TRY(wb_parallel_for(&solve, run, err));
    return wb_parallel_for(&update, run, err);
}

typedef struct factoring {
    wb_guide *guide;
    float margin;
    const wb_run *run; /* for the work within a segment */
} factoring;

static wb_status factor_segment(void *context, uint64_t index, void *scratch, wb_error *err) {
    const factoring *job = context;
    size_t size = job->guide->segment_runs;
    pass p = {.guide = job->guide,
              .margin = job->margin,
              .first = index * size,
              .capacity = size,
              .removed = scratch};
    for (p.end = wb_min(p.first + size, job->guide->runs); p.end > p.first; p.end = p.start) {
        p.start = p.end - wb_min(WB_SPAN_RUNS, p.end - p.first);
        WB_TRY(eliminate_span(&p, job->run, err));
    }
    return WB_OK;
}

/* Threads share the segments or, if there is only one, its panels. */
wb_status wb_guide_factor(wb_guide *guide, float margin, const wb_run *run, wb_error *err) {
    static const wb_run alone = {.threads = 1};
    size_t segments = wb_div_up(guide->runs, guide->segment_runs);
    factoring context = {guide, margin, segments == 1 ? run : &alone};
    wb_job job = {.task = factor_segment,
                  .context = &context,
                  .count = segments,
                  .scratch_size =
                      WB_SPAN_RUNS * guide->segment_runs * WB_TILE_SIZE * sizeof(float)};
    return wb_parallel_for(&job, run, err);
}
