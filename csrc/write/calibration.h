/* What is known of each matrix's inputs: llama.cpp's importance matrix, in either of its forms, or
 * a calibration with second moments. docs/formats/calibration.md has the layout. */
#ifndef WB_WRITE_CALIBRATION_H
#define WB_WRITE_CALIBRATION_H

#include "model/model.h"

#define WB_SUMS_SUFFIX ".in_sum2"
#define WB_COUNTS_SUFFIX ".counts"
#define WB_DATASETS_KEY "imatrix.datasets"
#define WB_CHUNK_COUNT_KEY "imatrix.chunk_count"

typedef struct wb_calibration wb_calibration;

/* One matrix's share of a calibration, in the shapes that wb_encode_options takes. */
typedef struct wb_inputs {
    wb_tensor *squares; /* summed over the tokens; NULL if there is no entry */
    wb_tensor *moments; /* means, or NULL */
    wb_tensor *counts;  /* with the moments: the tokens that each expert saw */
    double tokens;      /* that an expert saw, on average */
    double sensitivity; /* of the model's loss to an output, on average; 0 if unknown */
} wb_inputs;

/* From the options' `imatrix` or `calibration`; NULL if they have neither. Checks every value. */
WB_CHECKED wb_status wb_calibration_open(const wb_write_options *options, wb_calibration **out,
                                         wb_error *err);
void wb_calibration_free(wb_calibration *calibration);
/* For messages: the file's path, or "the calibration". */
const char *wb_calibration_title(const wb_calibration *calibration);

/* Fails if the calibration has layers that the model lacks. */
WB_CHECKED wb_status wb_calibration_check_depth(const wb_calibration *calibration,
                                                const wb_model *model, wb_error *err);
/* By the matrix's name, or else its role. Fails if the entry does not fit it. `out` starts zeroed,
 * and is released whether or not this succeeds. `head` is the model's, or NULL if it stores none.
 */
WB_CHECKED wb_status wb_calibration_look_up(const wb_calibration *calibration,
                                            const wb_tensor *head, const wb_tensor *matrix,
                                            wb_inputs *out, wb_error *err);
void wb_inputs_release(wb_inputs *inputs);

/* Sets the quantize.imatrix.* keys. */
WB_CHECKED wb_status wb_calibration_label(const wb_calibration *calibration, wb_model *model,
                                          wb_error *err);

#endif
