#include "os/stage.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "os/path.h"
#include "os/system.h"

/* A temporary name is this prefix, the key of the model's name, a token and a serial number. */
#define PREFIX ".weightbox-"
#define SUFFIX ".tmp"

enum { LONGEST_TEMPORARY_NAME = 64, MOST_ENTRIES_SWEPT = 4096 };

static uint32_t next_serial(void) {
    static atomic_uint serial;
    return atomic_fetch_add(&serial, 1);
}

static size_t folder_size(const char *path) {
    return (size_t)(wb_path_name(path) - path);
}

/* ---- Litter --------------------------------------------------------------------------------- */

bool wb_is_temporary_name(const char *name) {
    return wb_str_starts_with(wb_cstr(name), PREFIX) && wb_str_ends_with(wb_cstr(name), SUFFIX);
}

/* Only the files of this model's name: other hosts may be writing other models to the folder, and
 * their notices cannot be seen from here. */
static bool is_litter(const wb_stage *stage, const char *name) {
    if (!wb_is_temporary_name(name))
        return false;
    char *rest;
    if (strtoull(name + strlen(PREFIX), &rest, 16) != stage->key || *rest != '-')
        return false;
    uint64_t token = strtoull(rest + 1, NULL, 16) % WB_FIRST_STAGE_NOTICE;
    return wb_notices_find(stage->notices, WB_FIRST_STAGE_NOTICE + token, 1) == WB_NOT_POSTED;
}

static void sweep(const wb_stage *stage, const char *folder, size_t most_entries) {
    DIR *stream = folder ? opendir(folder) : NULL;
    if (!stream)
        return;
    for (const struct dirent *entry; most_entries-- && (entry = readdir(stream));)
        if (is_litter(stage, entry->d_name))
            unlinkat(dirfd(stream), entry->d_name, 0);
    closedir(stream);
}

/* ---- Beginning ------------------------------------------------------------------------------ */

/* Creates the file under a temporary name, or gives one to the nameless file `*fd`. */
static wb_status claim_name(wb_stage *stage, const char *destination, int *fd, wb_error *err) {
    bool nameless = *fd >= 0;
    size_t size = folder_size(destination) + LONGEST_TEMPORARY_NAME;
    char *name = malloc(size);
    if (!name)
        return wb_fail_memory(err);
    do {
        snprintf(name, size, "%.*s" PREFIX "%" PRIx32 "-%" PRIx64 "-%" PRIx32 SUFFIX,
                 (int)folder_size(destination), destination, stage->key, stage->token,
                 next_serial());
        if (nameless ? wb_system_name(*fd, name) == 0
                     : (*fd = open(name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) >= 0) {
            stage->temporary = name;
            return WB_OK;
        }
    } while (errno == EEXIST || errno == EINTR);
    int cause = errno;
    free(name);
    return wb_fail_os(err, cause, "%s: cannot create a file beside it", destination);
}

static wb_status set_mode(const wb_file *file, unsigned mode, wb_error *err) {
    if (fchmod(file->fd, mode) != 0 && errno != EPERM && !wb_errno_is_unsupported(errno))
        return wb_fail_os(err, errno, "%s: cannot keep the file's mode", file->path);
    return WB_OK;
}

static wb_status inherit(wb_stage *stage, wb_error *err) {
    const wb_file *file = stage->file;
    struct stat old;
    if (stat(file->path, &old) != 0)
        return errno == ENOENT ? WB_OK : wb_fail_os(err, errno, "%s", file->path);
    if (!S_ISREG(old.st_mode))
        return WB_OK;
    /* Only root may keep another user's ownership, but any member may keep the group. */
    if (fchown(file->fd, old.st_uid, old.st_gid) != 0)
        (void)!fchown(file->fd, (uid_t)-1, old.st_gid);
    WB_TRY(wb_system_copy_attributes(file->path, file->fd, err));
    /* The owner has to be able to resume it until it is finished. */
    stage->mode = old.st_mode & 07777;
    unsigned for_now = stage->mode | S_IRUSR | S_IWUSR;
    stage->sets_mode = for_now != stage->mode;
    return set_mode(file, for_now, err);
}

static wb_status begin(const char *destination, const wb_stage *previous, size_t most_swept,
                       wb_stage *stage, wb_error *err) {
    wb_arena arena = {0};
    const char *folder = wb_path_folder(&arena, destination);
    if (previous && wb_path_same_folder(previous->file->path, destination)) {
        stage->token = previous->token;
    } else {
        stage->token = (uint64_t)getpid() << 32 | next_serial();
        stage->notices = wb_notices_open(destination);
        sweep(stage, folder, most_swept);
        wb_notices_post(stage->notices, WB_FIRST_STAGE_NOTICE + stage->token);
    }
    int fd = folder ? wb_system_open_nameless(folder) : -1;
    wb_arena_free(&arena);
    wb_status status = fd < 0 ? claim_name(stage, destination, &fd, err) : WB_OK;
    if (!status)
        status = wb_file_adopt(fd, destination, &stage->file, err);
    if (!status)
        status = inherit(stage, err);
    if (status)
        wb_stage_end(stage);
    return status;
}

/* Saving each of a million small files to one folder must not list them all. */
wb_status wb_stage_begin(const char *destination, wb_stage *out, wb_error *err) {
    *out = (wb_stage){.key = wb_notice_key(wb_path_name(destination))};
    return begin(destination, NULL, MOST_ENTRIES_SWEPT, out, err);
}

wb_status wb_stage_begin_next(const char *destination, const char *model_name,
                              const wb_stage *previous, wb_stage *out, wb_error *err) {
    *out = (wb_stage){.key = wb_notice_key(model_name)};
    return begin(destination, previous, SIZE_MAX, out, err);
}

void wb_stage_end(wb_stage *stage) {
    if (stage->temporary)
        unlink(stage->temporary);
    free(stage->temporary);
    wb_lock_release(stage->lock);
    wb_file_close(stage->file);
    wb_notices_close(stage->notices);
    *stage = (wb_stage){0};
}

/* ---- Committing ----------------------------------------------------------------------------- */

wb_status wb_stage_name(wb_stage *stage, wb_error *err) {
    return stage->temporary ? WB_OK : claim_name(stage, stage->file->path, &stage->file->fd, err);
}

/* It syncs first, because a failure to write is told only to descriptors that are open. */
wb_status wb_stage_suspend(wb_stage *stage, wb_error *err) {
    if (!wb_file_is_near_limit(stage->file))
        return WB_OK;
    WB_TRY(wb_file_sync(stage->file, err));
    WB_TRY(wb_stage_name(stage, err));
    wb_file_drop_descriptor(stage->file);
    return WB_OK;
}

wb_status wb_stage_resume(wb_stage *stage, wb_error *err) {
    wb_file *file = stage->file;
    while (file->fd < 0 && (file->fd = open(stage->temporary, O_RDWR | O_CLOEXEC)) < 0)
        if (errno != EINTR)
            return wb_fail_os(err, errno, "%s: cannot open its temporary file", file->path);
    return WB_OK;
}

wb_status wb_stage_sync(wb_stage *stage, wb_error *err) {
    if (stage->sets_mode)
        WB_TRY(set_mode(stage->file, stage->mode, err));
    return wb_file_sync(stage->file, err);
}

wb_status wb_stage_lock(wb_stage *stage, wb_error *err) {
    WB_TRY(wb_stage_name(stage, err));
    return wb_lock_take(stage->temporary, WB_LOCK_REPLACE, NULL, &stage->lock, err);
}

void wb_stage_unlock(wb_stage *stage) {
    wb_lock_release(stage->lock);
    stage->lock = NULL;
}

static wb_status end_rename(wb_stage *stage, int result, wb_error *err) {
    if (result != 0 && errno == EEXIST)
        return wb_fail_os(err, EEXIST,
                          "%s: another program wrote it during this call, and its file is kept",
                          stage->file->path);
    if (result != 0)
        return wb_fail_os(err, errno, "%s: cannot replace it", stage->file->path);
    free(stage->temporary);
    stage->temporary = NULL;
    return WB_OK;
}

/* NFS has no exclusive rename, but has links. A mounted bucket has neither, and can only look. */
static int rename_exclusively(const char *from, const char *to) {
    int result = wb_system_rename_exclusively(from, to);
    if (result == 0 || (errno != EINVAL && !wb_errno_is_unsupported(errno)))
        return result;
    if (link(from, to) == 0) {
        unlink(from);
        return 0;
    }
    if (errno != EEXIST && !wb_path_exists(to))
        return rename(from, to);
    errno = EEXIST;
    return -1;
}

wb_status wb_stage_overwrite(wb_stage *stage, wb_error *err) {
    return end_rename(stage, rename(stage->temporary, stage->file->path), err);
}

wb_status wb_stage_rename(wb_stage *stage, const wb_lock *checked, wb_error *err) {
    const char *destination = stage->file->path;
    wb_file_status now;
    if (!checked)
        return end_rename(stage, rename_exclusively(stage->temporary, destination), err);
    /* The lock stops neither mv, nor a writer on a host that has no locks. */
    WB_TRY(wb_path_stat(destination, &now, err));
    if (wb_same_file(&now, &checked->status) && now.size == checked->status.size)
        return wb_stage_overwrite(stage, err);
    errno = EEXIST;
    return end_rename(stage, -1, err);
}

wb_status wb_stage_commit(wb_stage *stage, const wb_lock *checked, wb_error *err) {
    WB_TRY(wb_stage_sync(stage, err));
    WB_TRY(wb_stage_lock(stage, err));
    WB_TRY(wb_stage_rename(stage, checked, err));
    return wb_path_sync_entry(stage->file->path, err);
}
