/* All that differs between systems. linux.c and macos.c each define it, and the rest is POSIX.
 * A function that returns an int is like the call that it stands for: -1 and errno if it fails. */
#ifndef WB_OS_SYSTEM_H
#define WB_OS_SYSTEM_H

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "base/error.h"

#if !defined(__linux__) && !defined(__APPLE__)
#error "weightbox builds on Linux and macOS. On Windows, use WSL."
#endif

/* macOS has had these since 10.13, but its headers hid them until 14. */
#if defined(__APPLE__) && !defined(F_OFD_SETLK)
#define F_OFD_SETLK 90
#define F_OFD_GETLK 92
#endif

/* The first two are one number on Linux, and two on macOS. */
static inline bool wb_errno_is_unsupported(int cause) {
    return cause == ENOTSUP || cause == EOPNOTSUPP || cause == ENOSYS;
}

/* ---- Files ---------------------------------------------------------------------------------- */

struct timespec wb_system_modified(const struct stat *info);
/* The size of the whole filesystem in bytes; 0 if it is not known. */
uint64_t wb_system_capacity(int fd);
/* Of a file or a folder, through the drive's own cache too. */
int wb_system_sync(int fd);
/* Starts writing a range out, and consumes no error that a later sync should report. */
void wb_system_start_sync(int fd, uint64_t offset, uint64_t size);
/* Fails with EEXIST if `to` exists. Where it cannot be done: EINVAL, or an unsupported errno. */
int wb_system_rename_exclusively(const char *from, const char *to);
/* A new file that is in no folder, but can be given a name in this one. Not every system can. */
int wb_system_open_nameless(const char *folder);
int wb_system_name(int nameless, const char *path);
/* Extended attributes and access lists. One that the user may not set is passed over, as by cp. */
WB_CHECKED wb_status wb_system_copy_attributes(const char *from, int to, wb_error *err);

/* ---- Memory: hints, for ranges that start on a page ----------------------------------------- */

void wb_system_prefer_huge_pages(void *start, size_t size);
/* Reads mapped pages from the disk, or starts to. Unlike touching them, it raises no SIGBUS. */
void wb_system_fetch_pages(void *start, size_t size);

/* ---- The process ---------------------------------------------------------------------------- */

/* How many processors it may keep busy: at least 1. */
uint64_t wb_system_processors(void);

/* What to try with dlopen, until NULL, and what to tell a user who has none of them. */
extern const char *const wb_system_zstd_paths[];
extern const char wb_system_zstd_advice[];

#endif
