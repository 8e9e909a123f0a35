#include "os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bytes.h"
#include "os/system.h"

enum { LARGEST_TRANSFER = 1 << 30, HUGE_PAGE = 2 << 20 };

static wb_file *new_file(int fd, wb_remote_file remote, const char *path) {
    size_t path_size = strlen(path) + 1;
    wb_file *file = malloc(sizeof *file + path_size);
    if (file) {
        file->fd = fd;
        file->remote = remote;
        atomic_init(&file->references, 1);
        memcpy(file->path, path, path_size);
    }
    return file;
}

wb_status wb_file_adopt(int fd, const char *path, wb_file **out, wb_error *err) {
    *out = new_file(fd, (wb_remote_file){0}, path);
    if (*out)
        return WB_OK;
    close(fd);
    return wb_fail_memory(err);
}

wb_status wb_file_adopt_remote(wb_remote_file remote, const char *path, wb_file **out,
                               wb_error *err) {
    *out = new_file(-1, remote, path);
    if (*out)
        return WB_OK;
    remote.close(remote.state);
    return wb_fail_memory(err);
}

static wb_status require_regular(const wb_file *file, wb_error *err) {
    wb_file_status status;
    WB_TRY(wb_file_stat(file, &status, err));
    if (status.is_folder)
        return wb_fail_os(err, EISDIR, "%s", file->path);
    if (!status.is_regular)
        return wb_fail(err, WB_ERR_FORMAT,
                       "%s: a pipe or device, not a file: save it to disk first", file->path);
    return WB_OK;
}

wb_status wb_file_open(const char *path, wb_access access, wb_file **out, wb_error *err) {
    int fd;
    do
        fd = open(path, (access == WB_READ ? O_RDONLY : O_RDWR) | O_CLOEXEC | O_NONBLOCK);
    while (fd < 0 && errno == EINTR);
    if (fd < 0)
        return wb_fail_os(err, errno, "%s", path);
    wb_file *file;
    WB_TRY(wb_file_adopt(fd, path, &file, err));
    wb_status status = require_regular(file, err);
    if (status)
        wb_file_close(file);
    else
        *out = file;
    return status;
}

wb_file *wb_file_retain(const wb_file *file) {
    wb_file *shared = (wb_file *)file;
    atomic_fetch_add(&shared->references, 1);
    return shared;
}

void wb_file_close(wb_file *file) {
    if (!file || atomic_fetch_sub(&file->references, 1) != 1)
        return;
    if (wb_file_is_remote(file))
        file->remote.close(file->remote.state);
    wb_file_drop_descriptor(file);
    free(file);
}

/* The system always hands out the lowest free number. */
bool wb_file_is_near_limit(const wb_file *file) {
    struct rlimit limit;
    return file->fd >= 0 && getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           (rlim_t)file->fd >= limit.rlim_cur / 2;
}

void wb_file_drop_descriptor(wb_file *file) {
    if (file->fd >= 0)
        close(file->fd);
    file->fd = -1;
}

static wb_file_status status_of(const struct stat *info) {
    struct timespec modified = wb_system_modified(info);
    return (wb_file_status){
        .size = (uint64_t)info->st_size,
        .device = info->st_dev,
        .inode = info->st_ino,
        .modified_ns = (uint64_t)modified.tv_sec * 1000000000u + (uint64_t)modified.tv_nsec,
        .mode = info->st_mode & 07777,
        .is_folder = S_ISDIR(info->st_mode),
        .is_regular = S_ISREG(info->st_mode),
    };
}

wb_status wb_file_stat(const wb_file *file, wb_file_status *out, wb_error *err) {
    struct stat info;
    if (wb_file_is_remote(file)) {
        *out = (wb_file_status){.size = file->remote.size, .is_regular = true};
        return WB_OK;
    }
    if (fstat(file->fd, &info) != 0)
        return wb_fail_os(err, errno, "%s", file->path);
    *out = status_of(&info);
    return WB_OK;
}

wb_status wb_path_stat(const char *path, wb_file_status *out, wb_error *err) {
    struct stat info;
    if (stat(path, &info) != 0)
        return wb_fail_os(err, errno, "%s", path);
    *out = status_of(&info);
    return WB_OK;
}

static wb_status fail_end(const wb_file *file, uint64_t end, wb_error *err) {
    wb_error_set(err, WB_ERR_FORMAT, "the file ends before byte %" PRIu64, end);
    wb_error_name_file(err, file->path);
    return WB_ERR_FORMAT;
}

static wb_status read_remote(const wb_file *file, uint64_t offset, void *out, size_t size,
                             wb_error *err) {
    if (!wb_fits(offset, size, file->remote.size))
        return fail_end(file, offset + size, err);
    return file->remote.read(file->remote.state, offset, out, size, err);
}

wb_status wb_file_read(const wb_file *file, uint64_t offset, void *out, size_t size,
                       wb_error *err) {
    if (size && wb_file_is_remote(file))
        return read_remote(file, offset, out, size, err);
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(file->fd, (char *)out + done, wb_min(size - done, LARGEST_TRANSFER),
                            (off_t)(offset + done));
        if (got == 0)
            return fail_end(file, offset + size, err);
        if (got < 0 && errno != EINTR)
            return wb_fail_os(err, errno, "%s: cannot read", file->path);
        done += got < 0 ? 0 : (size_t)got;
    }
    return WB_OK;
}

wb_status wb_file_write(const wb_file *file, uint64_t offset, const void *data, size_t size,
                        wb_error *err) {
    for (size_t done = 0; done < size;) {
        ssize_t put = pwrite(file->fd, (const char *)data + done,
                             wb_min(size - done, LARGEST_TRANSFER), (off_t)(offset + done));
        if (put == 0 || (put < 0 && errno != EINTR))
            return wb_fail_os(err, put == 0 ? ENOSPC : errno, "%s: cannot write", file->path);
        done += put < 0 ? 0 : (size_t)put;
    }
    return WB_OK;
}

wb_status wb_file_resize(const wb_file *file, uint64_t size, wb_error *err) {
    while (ftruncate(file->fd, (off_t)size) != 0)
        if (errno != EINTR)
            return wb_fail_os(err, errno, "%s: cannot set the size", file->path);
    return WB_OK;
}

wb_status wb_file_check_capacity(const wb_file *file, uint64_t size, wb_error *err) {
    uint64_t capacity = size < LARGEST_TRANSFER ? 0 : wb_system_capacity(file->fd);
    if (capacity == 0 || size <= capacity)
        return WB_OK;
    return wb_fail_os(err, ENOSPC,
                      "%s: it would take %" PRIu64 " bytes, and the whole disk holds %" PRIu64,
                      file->path, size, capacity);
}

wb_status wb_file_sync(const wb_file *file, wb_error *err) {
    while (wb_system_sync(file->fd) != 0)
        if (errno != EINTR)
            return wb_fail_os(err, errno, "%s: cannot sync", file->path);
    return WB_OK;
}

void wb_file_start_sync(const wb_file *file, uint64_t offset, uint64_t size) {
    wb_system_start_sync(file->fd, offset, size);
}

void *wb_alloc(size_t size) {
    char *block = malloc(size ? size : 1);
    size_t lead = -(uintptr_t)block % HUGE_PAGE;
    if (block && size >= 2 * (size_t)HUGE_PAGE)
        wb_system_prefer_huge_pages(block + lead, (size - lead) / HUGE_PAGE * HUGE_PAGE);
    return block;
}
