/* Applying the choices of encodings to a model, before anything is written. */
#ifndef WB_WRITE_PLAN_H
#define WB_WRITE_PLAN_H

#include "formats/format.h"

/* A model like `model`, whose tensors are lazily in the encodings asked for and in forms that
 * the format holds. The report gets a row for each, and every fallback. */
WB_CHECKED wb_status wb_plan_tensors(const wb_model *model, const wb_format *format,
                                     const wb_write_options *options, wb_report *report,
                                     wb_model **out, wb_error *err);

#endif
