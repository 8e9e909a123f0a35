/* Histories of a packed model. The base keeps its bytes. A generation that works on a packed
 * weight's values unpacks the whole model first, and its descendants stay unpacked. */
#ifndef WB_LINEAGE_UNPACKING_H
#define WB_LINEAGE_UNPACKING_H

#include "lineage/step_builder.h"

/* Unpacks the state if the operation is arithmetic on a packed weight, or copies one onto itself.
 */
WB_CHECKED wb_status wb_state_unpack_for(wb_state *state, const wb_op *op, wb_error *err);

/* A stored operation of another kind means the stored tensors, as it always has. So where the
 * caller means a packed weight's values, these first add a copy of one onto itself. */
WB_CHECKED wb_status wb_step_builder_unpack_for(wb_step_builder *builder, const wb_op *op,
                                                wb_error *err);
WB_CHECKED wb_status wb_step_builder_unpack_for_model(wb_step_builder *builder,
                                                      const wb_model *model, wb_error *err);

#endif
