/* Open files. All reads and writes are positional, so threads and forked children can share one.
 * Messages name the file. */
#ifndef WB_OS_FILE_H
#define WB_OS_FILE_H

#include <stdatomic.h>

#include "base/error.h"

/* What stands in for the descriptor of a file that lies elsewhere. Such a file never changes, and
 * can only be measured and read. */
typedef struct wb_remote_file {
    wb_status (*read)(void *state, uint64_t offset, void *out, size_t size, wb_error *err);
    void (*expect)(void *state, uint64_t offset, uint64_t size); /* see wb_tree_reader */
    void (*close)(void *state);
    void *state;
    uint64_t size;
} wb_remote_file;

typedef struct wb_file {
    int fd; /* -1 once it is dropped, and for a remote file */
    atomic_uint references;
    wb_remote_file remote;
    char path[]; /* for messages */
} wb_file;

typedef enum wb_access { WB_READ, WB_READ_WRITE } wb_access;

typedef struct wb_file_status {
    uint64_t size, device, inode, modified_ns;
    unsigned mode;
    bool is_folder, is_regular;
} wb_file_status;

/* Refuses anything but a regular file, without blocking on a pipe. */
WB_CHECKED wb_status wb_file_open(const char *path, wb_access access, wb_file **out, wb_error *err);
/* Takes over a descriptor, and closes it on failure. */
WB_CHECKED wb_status wb_file_adopt(int fd, const char *path, wb_file **out, wb_error *err);
/* Likewise. */
WB_CHECKED wb_status wb_file_adopt_remote(wb_remote_file remote, const char *path, wb_file **out,
                                          wb_error *err);
wb_file *wb_file_retain(const wb_file *file);
/* Gives up one reference. Accepts NULL. */
void wb_file_close(wb_file *file);

static inline bool wb_file_is_remote(const wb_file *file) {
    return file && file->remote.read;
}

/* Whether the process had used half of the descriptors that it may have when it opened this. */
bool wb_file_is_near_limit(const wb_file *file);
/* For a file that nobody shares yet. Its mappings and its path stay. */
void wb_file_drop_descriptor(wb_file *file);

WB_CHECKED wb_status wb_file_stat(const wb_file *file, wb_file_status *out, wb_error *err);
WB_CHECKED wb_status wb_path_stat(const char *path, wb_file_status *out, wb_error *err);

static inline bool wb_same_file(const wb_file_status *a, const wb_file_status *b) {
    return a->device == b->device && a->inode == b->inode;
}

/* All of the bytes or an error; meeting the end of the file is WB_ERR_FORMAT. */
WB_CHECKED wb_status wb_file_read(const wb_file *file, uint64_t offset, void *out, size_t size,
                                  wb_error *err);
WB_CHECKED wb_status wb_file_write(const wb_file *file, uint64_t offset, const void *data,
                                   size_t size, wb_error *err);
WB_CHECKED wb_status wb_file_resize(const wb_file *file, uint64_t size, wb_error *err);
/* Fails with ENOSPC if that many bytes would not fit even on an empty disk. Free space is no guide:
 * a filesystem may compress, or make room as it goes. */
WB_CHECKED wb_status wb_file_check_capacity(const wb_file *file, uint64_t size, wb_error *err);
/* Makes the contents and the size durable. Never retry a failure: the dirty pages may be gone. */
WB_CHECKED wb_status wb_file_sync(const wb_file *file, wb_error *err);
/* A hint: start writing this range out, so that the final sync has little left to wait for. */
void wb_file_start_sync(const wb_file *file, uint64_t offset, uint64_t size);

#endif
