/* The counts, range and moments of some values, in a form that can be merged. */
#ifndef WB_MEASURE_SUMMARY_H
#define WB_MEASURE_SUMMARY_H

#include "measure/tiles.h"

/* All zeros is the summary of nothing. */
typedef struct wb_summary {
    uint64_t finite, zeros, nans, infs;
    wb_wide min, max, mean;          /* of the finite values */
    wb_wide squares, cubes, fourths; /* sums of powers of their distances from the mean */
} wb_summary;

/* `spare` has room for the tile. */
wb_summary wb_summarise(wb_tile tile, float *spare);
void wb_summary_merge(wb_summary *into, const wb_summary *more);
wb_wide wb_summary_std(const wb_summary *summary);

/* Copies the finite values of an f32 tile, and gives their number. */
size_t wb_keep_finite(wb_tile tile, float *out);

#endif
