/* Telling whether a set's shards come from one write. Each shard that weightbox writes holds the
 * same mark, a digest of the set's tensors. */
#ifndef WB_OPEN_SHARD_MARKS_H
#define WB_OPEN_SHARD_MARKS_H

#include "model/model.h"

/* Moves a file's mark, if it has one, from its metadata to its header. */
WB_CHECKED wb_status wb_take_shard_mark(wb_model *file, wb_error *err);
/* Empty without one. */
wb_str wb_shard_mark(const wb_model *file);
/* WB_ERR_FORMAT, naming two shards, if marks differ; and unless `lenient`, if one is missing. */
WB_CHECKED wb_status wb_check_shard_marks(const wb_model *set, bool lenient, wb_error *err);

#endif
