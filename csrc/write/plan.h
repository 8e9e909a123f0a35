/* Applying the choices of encodings to a model, before anything is written. */
#ifndef WB_WRITE_PLAN_H
#define WB_WRITE_PLAN_H

#include "formats/format.h"

/* A model like `model`, whose tensors are lazily in the encodings asked for and in forms that
 * the format holds. The report gets a row for each, and every fallback. */
WB_CHECKED wb_status wb_plan_tensors(const wb_model *model, const wb_format *format,
                                     const wb_write_options *options, wb_report *report,
                                     wb_model **out, wb_error *err);

/* How much of a merged update is left in `stored`, a re-encoding of `merged`, measured along the
 * update's direction: 1 is all of it. NaN if there is no update to measure. */
WB_CHECKED wb_status wb_measure_survival(const wb_tensor *merged, const wb_tensor *stored,
                                         const wb_run *run, double *out, wb_error *err);

#endif
