/* One notation for transposing, reshaping and permuting: "(heads two d) ... -> (heads d two) ...".
 * Brackets make one axis of several, 1 is an axis of that length, and ... is all the other axes.
 * Its inverse is the same with the sides swapped. */
#ifndef WB_ARCH_REARRANGE_H
#define WB_ARCH_REARRANGE_H

#include "base/json.h"
#include "model/tensor.h"

bool wb_rearrangement_is_valid(wb_str pattern);
/* `sizes` is an object of the lengths that do not follow from the shape, or NULL. A shape that does
 * not fit is WB_ERR_FORMAT. */
WB_CHECKED wb_status wb_tensor_rearrange(const wb_tensor *tensor, wb_str pattern, bool backwards,
                                         const wb_json *sizes, wb_tensor **out, wb_error *err);

#endif
