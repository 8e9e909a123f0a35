/* From the caller's statistics of a matrix's inputs to the guides that the encoders take. */
#ifndef WB_COMPUTE_GUIDES_H
#define WB_COMPUTE_GUIDES_H

#include "codec/guide.h"
#include "model/tensor.h"

/* The tensor's values are [experts, columns, width]. A row holds one input's mean products with the
 * inputs of its diagonal block, so mean squares are the case of width 1. */
typedef struct wb_statistics {
    const wb_tensor *tensor; /* NULL if there are none */
    size_t experts;          /* 1 if all share them */
    size_t columns, width;
    const wb_tensor *counts; /* of the inputs behind each expert's moments, or NULL */
} wb_statistics;

/* Checks the shapes of `options->importance` and `options->moments`, and reads nothing. */
WB_CHECKED wb_status wb_statistics_for(const wb_tensor *matrix, const wb_encode_options *options,
                                       wb_statistics *out, wb_error *err);

/* The tensors must be prepared for values, and `columns` be whole runs. The guide must be freed
 * even if this fails. */
WB_CHECKED wb_status wb_guide_load(const wb_statistics *statistics, size_t expert,
                                   const wb_run *run, wb_guide *out, wb_error *err);
void wb_guide_free(wb_guide *guide);
/* What one guide takes. */
uint64_t wb_guide_bytes(const wb_statistics *statistics);

/* One expert's mean squares, checked. The tensor must be prepared for values. */
WB_CHECKED wb_status wb_statistics_mean_squares(const wb_statistics *statistics, size_t expert,
                                                float *out, wb_error *err);

#endif
