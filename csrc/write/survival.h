/* Rounding can erase a light fine-tune, so a merge reports what is left of it in each tensor: the
 * stored change, measured along the update's direction, where 1 is all of it. */
#ifndef WB_WRITE_SURVIVAL_H
#define WB_WRITE_SURVIVAL_H

#include "model/model.h"
#include "model/report.h"

/* Before the write: measures what the write will not, which in a dry run is everything. */
WB_CHECKED wb_status wb_survival_measure(const wb_model *planned, const wb_write_options *options,
                                         wb_error *err);
/* After it: fills in the report's rows, and adds a loss where much of the update is gone. */
void wb_survival_report(const wb_model *planned, const wb_write_options *options,
                        wb_report *report);

bool wb_wants_stochastic_rounding(const wb_write_options *options);

#endif
