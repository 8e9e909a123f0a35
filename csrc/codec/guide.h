/* What an encoder knows about a matrix's inputs: how much an error in each column matters and,
 * given their second moments H, how later columns can make up for it.
 *
 * A row is encoded in runs of 32 columns, the important ones first. In that order, H is factored
 * as (I + P) S (I + P)', where S is block diagonal and P is above it. The best values for a run,
 * given the errors e of the runs before, are then its own plus e P. Within a run, each rounding
 * error is passed on in the same way. A row's error e H e' is the weighted sum of the squares of
 * its rounding errors. */
#ifndef WB_CODEC_GUIDE_H
#define WB_CODEC_GUIDE_H

#include "base/error.h"

enum {
    WB_RUN = 32,      /* columns */
    WB_SPAN_RUNS = 8, /* runs that are encoded before the rest of the row is updated */
    WB_SPAN = WB_SPAN_RUNS * WB_RUN,
    WB_TILE_SIZE = WB_RUN * WB_RUN,
};

typedef struct wb_guide {
    size_t runs;         /* in a row */
    size_t segment_runs; /* no error passes from one segment to the next; the last may be short */
    uint32_t *order;     /* the run at each position; it stays within its segment */
    float *weights;      /* by position, and then by column within the run; at most one */
    float *tiles;        /* NULL without second moments */
    double scale;        /* the mean square that a weight of one stands for */
    void *memory;        /* holds the three arrays */
} wb_guide;

static inline size_t wb_guide_tile_count(size_t runs, size_t segment_runs) {
    size_t segments = (runs + segment_runs - 1) / segment_runs;
    return segments * segment_runs * (segment_runs + 1) / 2;
}

/* The tile for two positions in one segment. Entry [k][j] is for column k of the later run and j of
 * the earlier, and the tiles of one earlier run follow each other. Before factoring they hold H.
 * Afterwards they hold P, and entry [j][k] of a run's own tile is the share of column j's rounding
 * error that is added to column k. */
static inline float *wb_guide_tile(const wb_guide *guide, size_t later, size_t earlier) {
    size_t size = guide->segment_runs, before = earlier % size;
    size_t index = wb_guide_tile_count(earlier - before, size) +
                   before * (2 * size - before + 1) / 2 + (later - earlier);
    return guide->tiles + index * WB_TILE_SIZE;
}

/* Factors the tiles in place, and lowers the weights from H's diagonal to what is left of it when
 * later columns help. `margin` is the share of the diagonal that was added to a positive
 * semi-definite matrix to make H; if the factors show otherwise, that is WB_ERR_DATA. */
WB_CHECKED wb_status wb_guide_factor(wb_guide *guide, float margin, const wb_run *run,
                                     wb_error *err);

#endif
