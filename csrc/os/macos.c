/* os/system.h on macOS. */
#include "os/system.h"

#if defined(__APPLE__)
#include <copyfile.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/bytes.h"

struct timespec wb_system_modified(const struct stat *info) {
    return info->st_mtimespec;
}

/* statvfs counts blocks in 32 bits here. */
uint64_t wb_system_capacity(int fd) {
    struct statfs disk;
    uint64_t bytes;
    return fstatfs(fd, &disk) == 0 && wb_mul(disk.f_blocks, disk.f_bsize, &bytes) ? bytes : 0;
}

/* fsync leaves the data in the drive's cache, but is all that some network filesystems have. It
 * never follows a real failure, which it could hide. */
int wb_system_sync(int fd) {
    if (fcntl(fd, F_FULLFSYNC) != -1)
        return 0;
    return wb_errno_is_unsupported(errno) || errno == EINVAL || errno == ENOTTY ? fsync(fd) : -1;
}

/* The system writes behind a sequential writer by itself. */
void wb_system_start_sync(int fd, uint64_t offset, uint64_t size) {
    (void)fd, (void)offset, (void)size;
}

int wb_system_rename_exclusively(const char *from, const char *to) {
    return renamex_np(from, to, RENAME_EXCL);
}

int wb_system_open_nameless(const char *folder) {
    (void)folder;
    errno = ENOTSUP;
    return -1;
}

int wb_system_name(int nameless, const char *path) {
    (void)nameless, (void)path;
    errno = ENOTSUP;
    return -1;
}

wb_status wb_system_copy_attributes(const char *from, int to, wb_error *err) {
    (void)err;
    int old = open(from, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (old >= 0) {
        fcopyfile(old, to, NULL, COPYFILE_XATTR | COPYFILE_ACL);
        close(old);
    }
    return WB_OK;
}

void wb_system_prefer_huge_pages(void *start, size_t size) {
    (void)start, (void)size;
}

void wb_system_fetch_pages(void *start, size_t size) {
    madvise(start, size, MADV_WILLNEED);
}

uint64_t wb_system_processors(void) {
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 1 ? (uint64_t)online : 1;
}

/* The loader searches neither of Homebrew's folders, nor that of MacPorts. */
const char *const wb_system_zstd_paths[] = {"libzstd.1.dylib", "/opt/homebrew/lib/libzstd.1.dylib",
                                            "/usr/local/lib/libzstd.1.dylib",
                                            "/opt/local/lib/libzstd.1.dylib", NULL};
const char wb_system_zstd_advice[] = "run `brew install zstd`";
#endif
