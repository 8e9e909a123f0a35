/* Preparing sources to be read. What a source loads for its reads stays in memory only while it is
 * some reader's turn, so a pass over a model holds one tensor's worth, not the model's. */
#ifndef WB_MODEL_TURN_H
#define WB_MODEL_TURN_H

#include "base/arena.h"
#include "base/index.h"
#include "model/source.h"

/* Zero-initialise it, put it in a wb_pass, prepare, read, and end it whatever the outcome. It
 * belongs to one thread, but several turns may hold one source. */
struct wb_turn {
    bool unfinished; /* the caller reads a part, and is likely to come back for the next */
    uint64_t loaded; /* the most memory that its sources take */
    struct wb_hold *holds;
    wb_index prepared; /* so that an input of many views is prepared once */
    wb_arena arena;
};

/* Lets go of what was prepared, and leaves the turn as new. */
void wb_turn_end(wb_turn *turn);

WB_CHECKED wb_status wb_source_prepare(const wb_source *source, const wb_pass *pass, wb_error *err);

#endif
