/* Checking a model's files, short of an HK appendix, which is the lineage layer's to check. */
#ifndef WB_MEASURE_VERIFY_H
#define WB_MEASURE_VERIFY_H

#include "model/report.h"

/* Adds the problems to the report. `*opened` gets the model, or NULL if it would not open. */
WB_CHECKED wb_status wb_verify_base(const char *path, const wb_verify_options *options,
                                    wb_report *report, wb_model **opened, wb_error *err);

#endif
