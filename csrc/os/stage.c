#include "os/stage.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/path.h"

/* A hidden name beside the destination that no other live writer has. */
static char *fresh_name(const char *destination) {
    static atomic_uint serial;
    size_t folder_size = (size_t)(wb_path_name(destination) - destination), size = folder_size + 48;
    char *name = malloc(size);
    if (name)
        snprintf(name, size, "%.*s.weightbox-%ld-%u.tmp", (int)folder_size, destination,
                 (long)getpid(), atomic_fetch_add(&serial, 1));
    return name;
}

/* Creates the file under a temporary name, or gives one to the nameless file `*fd`. */
static wb_status claim_name(wb_stage *stage, const char *destination, int *fd, wb_error *err) {
    char link[32];
    bool nameless = *fd >= 0;
    snprintf(link, sizeof link, "/proc/self/fd/%d", *fd);
    for (;;) {
        char *name = fresh_name(destination);
        if (!name)
            return wb_fail_memory(err);
        if (nameless ? linkat(AT_FDCWD, link, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0
                     : (*fd = open(name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) >= 0) {
            stage->temporary = name;
            return WB_OK;
        }
        int cause = errno;
        free(name);
        if (cause != EEXIST && cause != EINTR)
            return wb_fail_os(err, cause, "%s: cannot create a file beside it", destination);
    }
}

/* -1 where the system or the filesystem has no nameless files. */
static int open_nameless(const char *destination) {
    int fd = -1;
#ifdef O_TMPFILE
    wb_arena arena = {0};
    const char *folder = wb_path_folder(&arena, destination);
    if (folder && wb_path_is_folder("/proc/self/fd"))
        fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
    wb_arena_free(&arena);
#else
    (void)destination;
#endif
    return fd;
}

wb_status wb_stage_begin(const char *destination, wb_stage *out, wb_error *err) {
    *out = (wb_stage){0};
    int fd = open_nameless(destination);
    if (fd < 0)
        WB_TRY(claim_name(out, destination, &fd, err));
    wb_status status = wb_file_adopt(fd, destination, &out->file, err);
    struct stat old;
    if (!status && stat(destination, &old) == 0 && S_ISREG(old.st_mode)) {
        /* Only root may keep another user's ownership; for the rest it is theirs, as with mv. */
        (void)!fchown(fd, old.st_uid, old.st_gid);
        if (fchmod(fd, old.st_mode & 07777) != 0 && errno != EPERM && errno != ENOTSUP)
            status = wb_fail_os(err, errno, "%s: cannot keep the file's mode", destination);
    }
    if (status)
        wb_stage_end(out);
    return status;
}

wb_status wb_stage_commit(wb_stage *stages, size_t count, wb_error *err) {
    for (wb_stage *stage = stages; stage < stages + count; stage++)
        WB_TRY(wb_file_sync(stage->file, err));
    for (wb_stage *stage = stages; stage < stages + count; stage++)
        if (!stage->temporary)
            WB_TRY(claim_name(stage, stage->file->path, &stage->file->fd, err));
    for (wb_stage *stage = stages; stage < stages + count; stage++) {
        /* Nobody may append to it until the rename is durable: a crash would undo the append. */
        stage->file->locked = flock(stage->file->fd, LOCK_EX | LOCK_NB) == 0;
        if (rename(stage->temporary, stage->file->path) != 0)
            return wb_fail_os(err, errno, "%s: cannot replace it", stage->file->path);
        free(stage->temporary);
        stage->temporary = NULL;
    }
    for (size_t i = 0; i < count; i++)
        WB_TRY(wb_path_sync_entry(stages[i].file->path, err));
    return WB_OK;
}

void wb_stage_end(wb_stage *stage) {
    if (stage->temporary)
        unlink(stage->temporary);
    free(stage->temporary);
    wb_file_close(stage->file);
    *stage = (wb_stage){0};
}
