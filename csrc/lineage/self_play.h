/* The LoRA records of hknt's self-play engine. Each is one module's whole adapter on the base: the
 * record's target names the module, and the payload is torch.save of {rank, scaling, A, B}. */
#ifndef WB_LINEAGE_SELF_PLAY_H
#define WB_LINEAGE_SELF_PLAY_H

#include "lineage/history.h"

/* Like wb_history_replay, and gives one step. If the record is of any other layout, it does nothing
 * and leaves `out->steps` NULL. */
WB_CHECKED wb_status wb_replay_self_play(wb_history *history, const wb_frame *frame, wb_replay *out,
                                         wb_error *err);

#endif
