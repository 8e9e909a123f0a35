/* wb_model_for_writing is public. This is what a write has to say of it. */
#ifndef WB_WRITE_PREPARE_H
#define WB_WRITE_PREPARE_H

#include "model/report.h"

/* Adds what renaming lost; or, if the names were left to their default, that they do not suit
 * `format`, which is as from wb_output_format. */
WB_CHECKED wb_status wb_note_preparation(const wb_model *prepared, const wb_write_options *options,
                                         const char *format, wb_report *report, wb_error *err);

#endif
