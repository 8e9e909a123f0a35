#include "os/path.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/text.h"
#include "os/system.h"

const char *wb_path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static wb_str folder_of(const char *path) {
    size_t size = (size_t)(wb_path_name(path) - path);
    return size ? (wb_str){path, size > 1 ? size - 1 : 1} : wb_cstr(".");
}

const char *wb_path_folder(wb_arena *arena, const char *path) {
    return wb_arena_copy(arena, folder_of(path));
}

const char *wb_path_join(wb_arena *arena, const char *folder, wb_str name) {
    if (!folder)
        return NULL;
    const char *slash = wb_str_ends_with(wb_cstr(folder), "/") ? "" : "/";
    return wb_arena_printf(arena, "%s%s%.*s", folder, slash, (int)name.size, name.data);
}

bool wb_path_same_folder(const char *a, const char *b) {
    return wb_str_equal(folder_of(a), folder_of(b));
}

bool wb_path_is_plain_name(wb_str name) {
    return name.size > 0 && name.size <= NAME_MAX && !wb_str_is(name, ".") &&
           !wb_str_is(name, "..") && !memchr(name.data, '/', name.size) &&
           !memchr(name.data, '\\', name.size) && !memchr(name.data, '\0', name.size);
}

bool wb_path_is_inside(wb_str path) {
    for (size_t slash; (slash = wb_str_find(path, "/")) != SIZE_MAX;) {
        if (!wb_path_is_plain_name((wb_str){path.data, slash}))
            return false;
        path = wb_str_after(path, slash + 1);
    }
    return wb_path_is_plain_name(path);
}

bool wb_path_exists(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 || (errno != ENOENT && errno != ENOTDIR && errno != ENAMETOOLONG);
}

bool wb_path_is_file(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode);
}

bool wb_path_is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

wb_status wb_path_absolute(wb_arena *arena, const char *path, const char **out, wb_error *err) {
    char current[PATH_MAX];
    if (!path[0])
        return wb_fail_os(err, ENOENT, "the path is empty");
    if (path[0] != '/' && !getcwd(current, sizeof current))
        return wb_fail_os(err, errno, "cannot find the working directory");
    wb_str text = wb_cstr(path);
    while (text.size > 1 && text.data[text.size - 1] == '/')
        text.size--;
    *out = path[0] == '/' ? wb_arena_copy(arena, text) : wb_path_join(arena, current, text);
    return *out ? WB_OK : wb_fail_memory(err);
}

/* The cache has a folder for each repository, such as models--org--name or datasets--name, and one
 * marked folder for the blobs that repositories share. */
static bool is_hub_folder(wb_str parent, wb_str name, wb_str whole) {
    char marker[PATH_MAX];
    if (!wb_str_is(name, "blobs") && !wb_str_is(name, "snapshots"))
        return false;
    if (wb_glob_match(wb_cstr("[a-z]*s--?*"), parent))
        return true;
    snprintf(marker, sizeof marker, "%.*s/.huggingface-shared-blobs", (int)whole.size, whole.data);
    return access(marker, F_OK) == 0;
}

static bool in_hub_cache(const char *path) {
    wb_str parent = {0};
    for (const char *start = path, *end; (end = strchr(start, '/')); start = end + 1) {
        wb_str name = {start, (size_t)(end - start)};
        if (is_hub_folder(parent, name, (wb_str){path, (size_t)(end - path)}))
            return true;
        parent = name;
    }
    return false;
}

static wb_status refuse_hub_cache(const char *path, const char *resolved, wb_error *err) {
    if (!in_hub_cache(resolved))
        return WB_OK;
    return wb_fail(err, WB_ERR_UNSUPPORTED,
                   "%s: it is inside the Hugging Face cache, whose files are shared and must not "
                   "change: copy or convert it to a folder of your own",
                   path);
}

/* Resolves every part of the path but the last. */
static wb_status resolve_folder(wb_arena *arena, const char *path, const char **out,
                                wb_error *err) {
    char resolved[PATH_MAX];
    const char *folder = wb_path_folder(arena, path);
    if (!folder)
        return wb_fail_memory(err);
    if (!realpath(folder, resolved))
        return wb_fail_os(err, errno, "%s: cannot write there: %s", path, folder);
    *out = wb_path_join(arena, resolved, wb_cstr(wb_path_name(path)));
    return *out ? WB_OK : wb_fail_memory(err);
}

/* realpath, for a file that need not exist, perhaps behind a link. realpath finds any loop. */
static wb_status resolve(wb_arena *arena, const char *path, const char **out, wb_error *err) {
    char found[PATH_MAX];
    while (!realpath(path, found)) {
        if (errno != ENOENT)
            return wb_fail_os(err, errno, "%s", path);
        ssize_t size = readlink(path, found, sizeof found);
        if (size <= 0)
            return resolve_folder(arena, path, out, err);
        wb_str target = {found, (size_t)size};
        path = found[0] == '/' ? wb_arena_copy(arena, target)
                               : wb_path_join(arena, wb_path_folder(arena, path), target);
        if (!path)
            return wb_fail_memory(err);
    }
    *out = wb_arena_copy(arena, wb_cstr(found));
    return *out ? WB_OK : wb_fail_memory(err);
}

wb_status wb_path_for_writing(wb_arena *arena, const char *path, const char **out, wb_error *err) {
    const char *absolute;
    WB_TRY(wb_path_absolute(arena, path, &absolute, err));
    WB_TRY(resolve(arena, absolute, out, err));
    return refuse_hub_cache(path, *out, err);
}

wb_status wb_path_for_member(wb_arena *arena, const char *path, const char **out, wb_error *err) {
    const char *entry, *folder = wb_path_folder(arena, path);
    if (!folder)
        return wb_fail_memory(err);
    *out = path;
    if (!wb_path_exists(folder))
        return WB_OK;
    WB_TRY(resolve_folder(arena, path, &entry, err));
    WB_TRY(refuse_hub_cache(path, entry, err));
    WB_TRY(resolve(arena, entry, out, err));
    if (in_hub_cache(*out))
        *out = entry;
    return WB_OK;
}

wb_status wb_path_remove(const char *path, wb_error *err) {
    if (remove(path) != 0 && errno != ENOENT)
        return wb_fail_os(err, errno, "%s: cannot remove it", path);
    return WB_OK;
}

static int by_name(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static wb_status read_names(wb_arena *arena, DIR *stream, const char *folder, wb_buffer *names,
                            wb_error *err) {
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(stream);
        if (!entry)
            return errno ? wb_fail_os(err, errno, "%s", folder) : wb_buffer_check(names, err);
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        const char *name = wb_arena_copy(arena, wb_cstr(entry->d_name));
        names->failed |= !name;
        wb_buffer_put(names, &name, sizeof name);
    }
}

wb_status wb_folder_list(wb_arena *arena, const char *folder, wb_listing *out, wb_error *err) {
    DIR *stream = opendir(folder);
    if (!stream)
        return wb_fail_os(err, errno, "%s", folder);
    wb_buffer names = {0};
    wb_status status = read_names(arena, stream, folder, &names, err);
    closedir(stream);
    void *copy = status ? NULL : wb_arena_copy(arena, wb_buffer_str(&names));
    *out = (wb_listing){copy, names.size / sizeof(char *)};
    wb_buffer_free(&names);
    if (!copy)
        return status ? status : wb_fail_memory(err);
    qsort(copy, out->count, sizeof(char *), by_name);
    return WB_OK;
}

wb_status wb_folder_create(const char *folder, wb_error *err) {
    if (mkdir(folder, 0777) != 0)
        return wb_fail_os(err, errno, "%s: cannot create the folder", folder);
    return WB_OK;
}

int wb_path_open_folder(const char *path) {
    char folder[PATH_MAX];
    wb_str name = folder_of(path);
    snprintf(folder, sizeof folder, "%.*s", (int)name.size, name.data);
    int fd;
    do
        fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    while (fd < 0 && errno == EINTR);
    return fd;
}

/* Allocates nothing: it runs after a rename, when it is too late to back out. */
wb_status wb_path_sync_entry(const char *path, wb_error *err) {
    int fd = wb_path_open_folder(path), cause = 0;
    if (fd < 0) {
        cause = errno;
    } else {
        do
            cause = wb_system_sync(fd) == 0 ? 0 : errno;
        while (cause == EINTR);
        close(fd);
    }
    /* Some filesystems cannot sync a folder, and a write-only folder cannot be opened. */
    if (cause && cause != EINVAL && cause != EACCES && !wb_errno_is_unsupported(cause))
        return wb_fail_os(err, cause, "%s: it is in place, but may not survive a power cut", path);
    return WB_OK;
}
