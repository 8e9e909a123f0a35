/* Atomic replacement: a file is written in full beside its destination, then renamed onto it. */
#ifndef WB_OS_STAGE_H
#define WB_OS_STAGE_H

#include "os/file.h"

typedef struct wb_stage {
    wb_file *file;   /* open for reading and writing; its path is the destination */
    char *temporary; /* NULL while it has no name, which is how a kill leaves no litter */
} wb_stage;

/* The new file gets the mode of the one that it will replace, or else follows the umask. */
WB_CHECKED wb_status wb_stage_begin(const char *destination, wb_stage *out, wb_error *err);
/* Syncs them all, then renames each in order, then syncs their folders. */
WB_CHECKED wb_status wb_stage_commit(wb_stage *stages, size_t count, wb_error *err);
/* Always call it: it removes whatever was not committed. Accepts a zeroed stage. */
void wb_stage_end(wb_stage *stage);

#endif
