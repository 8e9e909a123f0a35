/* Atomic replacement: a file is written in full beside its destination, then renamed onto it. */
#ifndef WB_OS_STAGE_H
#define WB_OS_STAGE_H

#include "os/lock.h"
#include "os/notices.h"

typedef struct wb_stage {
    wb_file *file;   /* open for reading and writing; its path is the destination */
    char *temporary; /* NULL while it has no name, which is how a kill leaves no litter */

    /* Private. */
    uint32_t key;
    uint64_t token;      /* in the temporary name, and posted for as long as the write lives */
    wb_notices *notices; /* NULL if an earlier stage of the write posted the token */
    bool sets_mode;
    unsigned mode;
    wb_lock *lock;
} wb_stage;

/* The new file gets the mode, owner, group and extended attributes of the one that it will replace,
 * as far as the user may give them. Removes what killed writes to that destination left behind. */
WB_CHECKED wb_status wb_stage_begin(const char *destination, wb_stage *out, wb_error *err);
/* The same for each file of a model with this name. `previous` is the stage begun before it, or
 * NULL, and must end after it. */
WB_CHECKED wb_status wb_stage_begin_next(const char *destination, const char *model_name,
                                         const wb_stage *previous, wb_stage *out, wb_error *err);
/* Always call it: it removes whatever was not committed. Accepts a zeroed stage. */
void wb_stage_end(wb_stage *stage);

/* Syncs, locks, renames as wb_stage_rename does, and syncs the folder. */
WB_CHECKED wb_status wb_stage_commit(wb_stage *stage, const wb_lock *checked, wb_error *err);

/* ---- The steps of a commit, for a write of several files ------------------------------------ */

/* Closes a written file if the process is short of descriptors, and opens it again. */
WB_CHECKED wb_status wb_stage_suspend(wb_stage *stage, wb_error *err);
WB_CHECKED wb_status wb_stage_resume(wb_stage *stage, wb_error *err);
/* Makes the file durable, after its last change. */
WB_CHECKED wb_status wb_stage_sync(wb_stage *stage, wb_error *err);
/* Gives it its temporary name, if it has none. */
WB_CHECKED wb_status wb_stage_name(wb_stage *stage, wb_error *err);
/* Until the stage ends, for a crash before the rename is durable would undo another's append. */
WB_CHECKED wb_status wb_stage_lock(wb_stage *stage, wb_error *err);
void wb_stage_unlock(wb_stage *stage);
/* Onto the file that was locked and checked, or with NULL onto none. If the destination is now
 * anything else, it fails with EEXIST and changes nothing. */
WB_CHECKED wb_status wb_stage_rename(wb_stage *stage, const wb_lock *checked, wb_error *err);
/* Onto whatever is there: for a file that the lock on another of its model's files covers. */
WB_CHECKED wb_status wb_stage_overwrite(wb_stage *stage, wb_error *err);

bool wb_is_temporary_name(const char *name);

#endif
