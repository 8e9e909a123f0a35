/* Locks on files: flock on the file itself, held within one call.
 *
 * A progress callback or a signal handler may start a call inside another, so the rules are about
 * threads, not calls. tests/python/test_concurrency.py holds the product to them.
 *
 * 1. No call waits for its own thread. Reading a file that the thread has locked goes ahead, and
 *    sees it as it was before the unfinished edit. Changing such a file fails at once.
 * 2. Locks are taken in one order, that of device and inode. A call that needs several takes them
 *    together. A call inside another may need one out of order: it waits half a second at most.
 * 3. Nobody starves. A call that has to wait takes a place in the file's queue (os/notices.h), and
 *    later calls that conflict with it stay behind it. Only a thread that others may be waiting
 *    for, because it has a lock or a place already, goes past the queue. A waiter that is
 *    stopped loses its place within two seconds.
 * 4. No forked child keeps a lock or a place (os/forks.h).
 * 5. A lock is on the file that its path names now: one that was replaced during the wait is
 *    dropped for its successor. A commit replaces only the file that it has locked and checked, and
 *    where it found none it replaces none (os/stage.h).
 * 6. Where the filesystem has no locks, WB_LOCK_EDIT is refused. No file there changes in place, so
 *    reading and replacing go ahead without one. */
#ifndef WB_OS_LOCK_H
#define WB_OS_LOCK_H

#include "os/file.h"
#include "os/forks.h"

typedef enum wb_lock_mode {
    WB_LOCK_READ,   /* shared */
    WB_LOCK_EDIT,   /* exclusive, to change the file where it lies; it is opened for writing */
    WB_LOCK_REPLACE /* exclusive, to rename another file onto it or to remove it */
} wb_lock_mode;

typedef struct wb_lock {
    wb_file *file;
    wb_file_status status; /* when the lock was taken */
    bool inside_edit;      /* for a reader: its own thread is in the middle of changing the file */

    /* Private. */
    wb_lock_mode mode;
    wb_uninherited entry;
    struct wb_lock *next; /* of the locks that this thread holds */
} wb_lock;

/* The wait can be cancelled through `run`. Rules 1 and 2 fail with WB_ERR_LINEAGE and EBUSY. */
WB_CHECKED wb_status wb_lock_take(const char *path, wb_lock_mode mode, const wb_run *run,
                                  wb_lock **out, wb_error *err);
/* WB_LOCK_REPLACE on all of the files or none. `out[i]` is NULL where `paths[i]` names no file. */
WB_CHECKED wb_status wb_lock_take_all(const char *const *paths, size_t count, const wb_run *run,
                                      wb_lock **out, wb_error *err);
/* On the thread that took it. Closes the file, unless it has been retained. Accepts NULL. */
void wb_lock_release(wb_lock *lock);

#endif
