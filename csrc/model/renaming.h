/* What a model remembers of having been renamed, so that a write of it can match rules with the
 * former names and report as from the source. Models made like it remember the same. */
#ifndef WB_MODEL_RENAMING_H
#define WB_MODEL_RENAMING_H

#include "base/index.h"
#include "model/tensor.h"

/* What one tensor was made from. */
typedef struct wb_former {
    wb_str name; /* the new one */
    const wb_tensor *const *sources;
    size_t source_count;
    size_t sibling_count; /* the tensors made from those sources, this one included */
    const char *refusal;  /* why it may not be written, or NULL */
} wb_former;

/* It is copied, but the sources must be those of a model that this one was made like. */
WB_CHECKED wb_status wb_model_add_former(wb_model *model, wb_former former, wb_error *err);
const wb_former *wb_model_former(const wb_model *model, wb_str name); /* or NULL */

/* Copies the report's notes, after those that the model has already. */
WB_CHECKED wb_status wb_model_add_remarks(wb_model *model, const wb_report *report, wb_error *err);
void wb_report_remarks(wb_report *report, const wb_model *model);

#endif
