/* Packed weights on their way into a file. They go either as they are, each with all its members,
 * or unpacked. */
#ifndef WB_WRITE_UNPACKING_H
#define WB_WRITE_UNPACKING_H

#include "write/choose.h"

/* The model to write in place of `model`: unpacked, unless this write only copies its packed
 * weights. If `options` has choices, they are replaced by those for the result, in `arena`. */
WB_CHECKED wb_status wb_unpack_for_writing(const wb_model *model, const wb_format *format,
                                           wb_write_options *options, wb_arena *arena,
                                           wb_model **out, wb_error *err);

/* The chooser, for unpacked weights that have no encoding yet. */
WB_CHECKED wb_status wb_choose_for_unpacked(wb_choices *choices, wb_error *err);

#endif
