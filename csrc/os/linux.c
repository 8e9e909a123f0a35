/* os/system.h on Linux, with glibc or musl. */
#include "os/system.h"

#if defined(__linux__)
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/bytes.h"
#include "os/clock.h"
#include "os/quota.h"

/* The kernel's RENAME_NOREPLACE and MADV_POPULATE_READ, which not every C library names. */
enum { NO_REPLACE = 1, POPULATE_READ = 22 };
enum { ATTRIBUTE_SIZE = 1 << 16 };

struct timespec wb_system_modified(const struct stat *info) {
    return info->st_mtim;
}

uint64_t wb_system_capacity(int fd) {
    struct statvfs disk;
    uint64_t bytes;
    return fstatvfs(fd, &disk) == 0 && wb_mul(disk.f_blocks, disk.f_frsize, &bytes) ? bytes : 0;
}

int wb_system_sync(int fd) {
    return fsync(fd);
}

void wb_system_start_sync(int fd, uint64_t offset, uint64_t size) {
    sync_file_range(fd, (off_t)offset, (off_t)size, SYNC_FILE_RANGE_WRITE);
}

/* musl had no renameat2 before 1.2.6. */
int wb_system_rename_exclusively(const char *from, const char *to) {
    return (int)syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, NO_REPLACE);
}

int wb_system_open_nameless(const char *folder) {
    if (access("/proc/self/fd", X_OK) != 0)
        return -1;
    return open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
}

int wb_system_name(int nameless, const char *path) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", nameless);
    return linkat(AT_FDCWD, link, AT_FDCWD, path, AT_SYMLINK_FOLLOW);
}

/* Access lists are extended attributes here. */
wb_status wb_system_copy_attributes(const char *from, int to, wb_error *err) {
    if (listxattr(from, NULL, 0) <= 0)
        return WB_OK;
    char *names = malloc(2 * (size_t)ATTRIBUTE_SIZE);
    if (!names)
        return wb_fail_memory(err);
    char *value = names + ATTRIBUTE_SIZE;
    ssize_t end = listxattr(from, names, ATTRIBUTE_SIZE);
    for (ssize_t at = 0; at < end; at += (ssize_t)strlen(names + at) + 1) {
        ssize_t size = getxattr(from, names + at, value, ATTRIBUTE_SIZE);
        if (size >= 0)
            fsetxattr(to, names + at, value, (size_t)size, 0);
    }
    free(names);
    return WB_OK;
}

void wb_system_prefer_huge_pages(void *start, size_t size) {
    madvise(start, size, MADV_HUGEPAGE);
}

/* MADV_WILLNEED is for kernels before 5.14. It fills the cache with single pages, which take
 * several times as long to read and to map as the large ones that a fault brings. */
void wb_system_fetch_pages(void *start, size_t size) {
    if (madvise(start, size, POPULATE_READ) != 0)
        madvise(start, size, MADV_WILLNEED);
}

/* A running container can be resized, so the files are read again, but only once a second. */
static uint64_t recent_quota(void) {
    static _Atomic uint64_t quota = UINT64_MAX, read_at;
    uint64_t now = wb_unix_seconds();
    if (atomic_load(&read_at) != now) {
        atomic_store(&quota, wb_processor_quota(""));
        atomic_store(&read_at, now);
    }
    return atomic_load(&quota);
}

uint64_t wb_system_processors(void) {
    cpu_set_t allowed;
    long count = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
    return count > 1 ? wb_min((uint64_t)count, recent_quota()) : 1;
}

const char *const wb_system_zstd_paths[] = {"libzstd.so.1", NULL};
const char wb_system_zstd_advice[] = "install libzstd1 (Debian, Ubuntu) or libzstd (Fedora)";
#endif
