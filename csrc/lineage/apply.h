/* What appending operations to a history shares with applying them to a model. */
#ifndef WB_LINEAGE_APPLY_H
#define WB_LINEAGE_APPLY_H

#include "lineage/step_builder.h"

/* What a caller's `tokenizer` holds, as a model. For NULL that is nothing, and has no path. */
WB_CHECKED wb_status wb_open_tokenizer(const char *path, const wb_run *run, wb_model **out,
                                       wb_error *err);
/* A caller's operation, which means a packed weight's values and not its codes. */
WB_CHECKED wb_status wb_step_builder_add_op(wb_step_builder *builder, const wb_op *op,
                                            wb_error *err);
/* Comes last. `rows` is what the embedding had before the operations. */
WB_CHECKED wb_status wb_step_builder_settle_tokenizer(wb_step_builder *builder,
                                                      const wb_model *tokenizer, uint64_t rows,
                                                      wb_error *err);
/* The model that the steps have made, as a checkout's options ask. They may be NULL. */
WB_CHECKED wb_status wb_state_present(const wb_state *state, const wb_open_options *options,
                                      wb_model **out, wb_error *err);

#endif
