/* Notices: numbers that a call posts on a folder for the other calls on this host to see.
 *
 * A notice is a shared lock on that byte of the folder. It needs no permission to write, creates
 * nothing on the disk, and goes when its process dies. The safety of no file depends on one, so
 * where a folder cannot take them these functions do nothing. */
#ifndef WB_OS_NOTICES_H
#define WB_OS_NOTICES_H

#include "base/error.h"

/* The numbers below this are places in the queues of locks. The rest mark temporary files. */
#define WB_FIRST_STAGE_NOTICE ((uint64_t)1 << 62)

typedef struct wb_notices wb_notices;

/* Those of the folder that holds `path`; NULL if it cannot be opened. The others accept NULL. */
wb_notices *wb_notices_open(const char *path);
/* Also takes down what was posted through this handle. */
void wb_notices_close(wb_notices *notices);

void wb_notices_post(const wb_notices *notices, uint64_t number);
void wb_notices_take_down(const wb_notices *notices, uint64_t number);

typedef enum wb_posted { WB_NOT_POSTED, WB_POSTED, WB_POSTED_UNKNOWN } wb_posted;

/* Whether any of these `count` numbers, at least one, was posted through another handle. */
wb_posted wb_notices_find(const wb_notices *notices, uint64_t first, uint64_t count);

/* A hash of a file's name, the same in every process, for telling its notices from the others'. */
uint32_t wb_notice_key(const char *name);

#endif
