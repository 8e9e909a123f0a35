/* What the views of this folder are made with. */
#ifndef WB_COMPUTE_MAKING_H
#define WB_COMPUTE_MAKING_H

#include "base/bytes.h"
#include "model/tensor.h"

/* Makes a view of one tensor, without its companions. */
typedef wb_status wb_view_maker(const wb_tensor *tensor, const void *how, wb_tensor **out,
                                wb_error *err);

/* Makes the same view of the tensor and of its companions, so that a merge that is rearranged on
 * its way out still rounds once, and is still measured. */
WB_CHECKED wb_status wb_view_apply(const wb_tensor *tensor, wb_view_maker *make, const void *how,
                                   wb_tensor **out, wb_error *err);

/* The tensor in a plain form. Dense elements keep their type, and so do blocks if `keep_blocks`;
 * anything else becomes f32. */
WB_CHECKED wb_status wb_view_input(const wb_tensor *tensor, bool keep_blocks, wb_tensor **out,
                                   wb_error *err);

/* Turns a negative axis into its place from the front, and refuses one that the form lacks. */
WB_CHECKED wb_status wb_view_find_axis(const wb_form *form, int *axis, wb_error *err);

/* What to read for runs of `run` bytes of `input` in any order: the input itself where that is
 * cheap, or else a buffer that keeps each part of it from its first read to the end of the turn.
 * NULL when memory runs out. */
wb_source *wb_source_for_runs(const wb_source *input, uint64_t run);

/* The range where it already lies in memory, or else NULL. */
const char *wb_source_peek(const wb_source *source, uint64_t offset, size_t size);

#endif
