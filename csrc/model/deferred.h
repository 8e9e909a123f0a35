/* Side files that are read only when they are needed: a glance at a remote model should not fetch
 * its tokenizer. Models made like another share its deferred files. Call wb_model_fetch_files
 * before using the contents of a model's WB_FILES other than its configs. */
#ifndef WB_MODEL_DEFERRED_H
#define WB_MODEL_DEFERRED_H

#include "model/model.h"

/* Adds an entry to the model's WB_FILES. The name must last as long as the model. */
WB_CHECKED wb_status wb_model_defer_file(wb_model *model, wb_str name, const wb_source *bytes,
                                         wb_error *err);

/* The file's value once it has been fetched, and before that the entry's stand-in. */
const wb_value *wb_deferred_value(const wb_entry *entry);
bool wb_value_is_stand_in(const wb_value *value);

#endif
