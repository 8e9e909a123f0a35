#include "simulator.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"
#include "wrap.h"

enum { SECTOR = 512, FILE_HEADER = 128, MOST_CHANGES = 256, MOST_EXHAUSTIVE = 6, GARBLINGS = 12 };

typedef enum change_kind { CREATE, WRITE, RESIZE, RENAME, REMOVE } change_kind;

typedef struct change {
    change_kind kind;
    ino_t inode;
    size_t offset; /* or the new size, or which watched path is renamed onto or removed */
    bytes written;
    bool durable;
    bool doomed; /* its sync failed, so no later one can be trusted to cover it */
} change;

static struct {
    simulation how;
    bool running, faulted;
    unsigned calls;
    int descriptors;
    change log[MOST_CHANGES];
    size_t count;
    uint64_t seed;
} disk;

bool simulator_hides_libraries;

bytes read_whole(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file)
        return (bytes){0};
    CHECK(fseek(file, 0, SEEK_END) == 0);
    bytes contents = {NULL, (size_t)ftell(file)};
    contents.data = malloc(contents.size + 1);
    CHECK(contents.data && fseek(file, 0, SEEK_SET) == 0);
    CHECK(fread(contents.data, 1, contents.size, file) == contents.size && fclose(file) == 0);
    return contents;
}

void write_whole(const char *path, bytes contents) {
    remove(path);
    FILE *file = contents.data ? fopen(path, "wb") : NULL;
    CHECK(!contents.data ||
          (file && fwrite(contents.data, 1, contents.size, file) == contents.size &&
           fclose(file) == 0));
}

/* ---- What a power cut leaves ---------------------------------------------------------------- */

typedef enum fate { DROPPED, KEPT, GARBLED } fate;

static void set_size(bytes *file, size_t size) {
    file->data = realloc(file->data, size + 1);
    CHECK(file->data);
    if (size > file->size)
        memset(file->data + file->size, 0, size - file->size);
    file->size = size;
}

static void land(bytes *file, const change *write, fate how) {
    size_t end = write->offset + write->written.size;
    bool atomic = write->written.size == 1 || end <= FILE_HEADER;
    if (end > file->size)
        set_size(file, end);
    for (size_t at = write->offset, next; at < end; at = next) {
        next = (at / SECTOR + 1) * SECTOR < end ? (at / SECTOR + 1) * SECTOR : end;
        fate sector = how == KEPT || atomic ? KEPT : (fate)(random_next(&disk.seed) % 3);
        if (sector == KEPT)
            memcpy(file->data + at, write->written.data + (at - write->offset), next - at);
        else if (sector == GARBLED)
            random_fill(&disk.seed, file->data + at, next - at);
    }
}

static bool changes_name(const change *which) {
    return which->kind == RENAME || which->kind == REMOVE;
}

/* An inode's number can come back, so the file is the one last created before it got its name. */
static bytes image_of(size_t path, const fate *fates) {
    size_t named = MOST_CHANGES;
    for (size_t i = 0; i < disk.count; i++)
        if (changes_name(&disk.log[i]) && disk.log[i].offset == path && fates[i] != DROPPED)
            named = disk.log[i].kind == RENAME ? i : MOST_CHANGES;
    bytes file = {0};
    for (size_t i = 0; named != MOST_CHANGES && i < disk.count; i++) {
        const change *next = &disk.log[i];
        if (next->inode != disk.log[named].inode || fates[i] == DROPPED)
            continue;
        if (next->kind == CREATE && i > named)
            break;
        if (next->kind == WRITE)
            land(&file, next, fates[i]);
        else if (!changes_name(next))
            set_size(&file, next->offset);
    }
    return file;
}

/* Bit n of `kept` is the fate of the nth change that is not durable, unless they are garbled. */
static void show(uint64_t kept, bool garble, bool ended) {
    fate fates[MOST_CHANGES] = {DROPPED};
    for (size_t i = 0, unsynced = 0; i < disk.count; i++)
        fates[i] = disk.log[i].durable ? KEPT
                   : garble            ? (fate)(random_next(&disk.seed) % 3)
                                       : (fate)(kept >> unsynced++ % 64 & 1);
    bytes files[WATCHED];
    for (size_t i = 0; i < WATCHED; i++)
        files[i] = image_of(i, fates);
    disk.how.inspect(files, ended);
    for (size_t i = 0; i < WATCHED; i++)
        free(files[i].data);
}

static void cut_power(bool ended) {
    size_t unsynced = 0;
    for (size_t i = 0; i < disk.count; i++)
        unsynced += !disk.log[i].durable;
    if (!disk.how.inspect || (!ended && !disk.how.exhaustive))
        return;
    disk.running = false;
    show(UINT64_MAX, false, ended);
    uint64_t mixes = !disk.how.exhaustive          ? unsynced != 0
                     : unsynced <= MOST_EXHAUSTIVE ? ((uint64_t)1 << unsynced) - 1
                                                   : (uint64_t)1 << MOST_EXHAUSTIVE;
    for (uint64_t mix = 0; mix < mixes; mix++)
        show(unsynced <= MOST_EXHAUSTIVE || !mix ? mix : random_next(&disk.seed), false, ended);
    for (int i = 0; unsynced && i < (disk.how.exhaustive ? GARBLINGS : 1); i++)
        show(0, true, ended);
    disk.running = true;
}

/* ---- The log -------------------------------------------------------------------------------- */

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
void *__real_malloc(size_t size);
int __real_fstat(int fd, struct stat *out);
int __real_stat(const char *path, struct stat *out);

static struct stat status_of(int fd) {
    struct stat status;
    CHECK(__real_fstat(fd, &status) == 0);
    return status;
}

static void record(change_kind kind, ino_t inode, size_t offset, const void *data, size_t size) {
    CHECK(disk.count < MOST_CHANGES);
    bytes copy = {__real_malloc(size + 1), size};
    CHECK(copy.data);
    if (size)
        memcpy(copy.data, data, size);
    disk.log[disk.count++] = (change){kind, inode, offset, copy, kind == CREATE, false};
}

void simulator_start(simulation how) {
    disk.how = how;
    disk.calls = 0;
    disk.faulted = false;
    for (size_t i = 0; i < WATCHED && how.paths[i]; i++) {
        struct stat status;
        bytes contents = read_whole(how.paths[i]);
        if (!contents.data)
            continue;
        CHECK(__real_stat(how.paths[i], &status) == 0);
        record(CREATE, status.st_ino, 0, NULL, 0);
        record(WRITE, status.st_ino, 0, contents.data, contents.size);
        record(RENAME, status.st_ino, i, NULL, 0);
        free(contents.data);
    }
    for (size_t i = 0; i < disk.count; i++)
        disk.log[i].durable = true;
    disk.running = true;
}

bool simulator_stop(void) {
    CHECK(disk.descriptors == 0);
    cut_power(true);
    disk.running = false;
    while (disk.count)
        free(disk.log[--disk.count].written.data);
    return disk.faulted;
}

/* ---- Faults --------------------------------------------------------------------------------- */

static bool meets_fault(fault kind) {
    if (!disk.running || disk.how.fault != kind)
        return false;
    bool lasting = kind == FAULT_FOR_GOOD || kind == FAULT_FULL_DISK;
    bool now = disk.calls++ == disk.how.at || (lasting && disk.faulted);
    disk.faulted |= now;
    return now;
}

static bool fails(void) {
    bool failing = meets_fault(FAULT_ONCE) || meets_fault(FAULT_FOR_GOOD);
    errno = failing ? EIO : errno;
    return failing;
}

static bool fails_or_is_interrupted(void) {
    if (!meets_fault(FAULT_EINTR))
        return fails();
    errno = EINTR;
    return true;
}

static bool has_no_room(void) {
    bool full = meets_fault(FAULT_FULL_DISK);
    errno = full ? ENOSPC : errno;
    return full;
}

WRAP(int, open, const char *path, int flags, ...) {
    bool creates = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
    va_list rest;
    va_start(rest, flags);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it overlooks the va_start above */
    mode_t mode = creates ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (disk.running && disk.how.like_nfs && (flags & O_TMPFILE) == O_TMPFILE) {
        errno = EOPNOTSUPP;
        return -1;
    }
    int fd = fails_or_is_interrupted() ? -1 : __real_open(path, flags, mode);
    disk.descriptors += disk.running && fd >= 0;
    if (disk.running && fd >= 0 && creates)
        record(CREATE, status_of(fd).st_ino, 0, NULL, 0);
    return fd;
}

WRAP(int, close, int fd) {
    disk.descriptors -= disk.running;
    return __real_close(fd);
}

WRAP(ssize_t, pread, int fd, void *out, size_t size, off_t offset) {
    if (fails_or_is_interrupted())
        return -1;
    return __real_pread(fd, out, meets_fault(FAULT_SHORT) ? (size + 1) / 2 : size, offset);
}

WRAP(ssize_t, pwrite, int fd, const void *data, size_t size, off_t offset) {
    /* Bytes that the file already has take no new room, but those in a hole may. */
    bool in_place = offset == 0 && size == FILE_HEADER;
    if (fails_or_is_interrupted() || (!in_place && has_no_room()))
        return -1;
    ssize_t done =
        __real_pwrite(fd, data, meets_fault(FAULT_SHORT) ? (size + 1) / 2 : size, offset);
    if (disk.running && done > 0)
        record(WRITE, status_of(fd).st_ino, (size_t)offset, data, (size_t)done);
    return done;
}

WRAP(int, ftruncate, int fd, off_t size) {
    if (fails_or_is_interrupted() || (size > status_of(fd).st_size && has_no_room()))
        return -1;
    if (disk.running)
        record(RESIZE, status_of(fd).st_ino, (size_t)size, NULL, 0);
    return __real_ftruncate(fd, size);
}

/* Never reaches the real disk, whose speed is beside the point. */
WRAP(int, fsync, int fd) {
    if (!disk.running || meets_fault(FAULT_NO_SYNC))
        return 0;
    cut_power(false);
    struct stat status = status_of(fd);
    bool failed = fails_or_is_interrupted();
    for (change *next = disk.log; next < disk.log + disk.count; next++) {
        bool covered = changes_name(next) ? S_ISDIR(status.st_mode) : next->inode == status.st_ino;
        next->doomed |= covered && failed && errno != EINTR && next->kind == WRITE;
        next->durable |= covered && !failed && !next->doomed;
    }
    return failed ? -1 : 0;
}

WRAP(int, sync_file_range, int fd, off_t offset, off_t size, unsigned flags) {
    (void)fd, (void)offset, (void)size, (void)flags;
    return fails() ? -1 : 0;
}

/* Passes on the result of a call that gave this path a file, or took it away. */
static int record_name(change_kind kind, const char *path, int result) {
    struct stat status = {0};
    for (size_t i = 0; disk.running && result == 0 && i < WATCHED && disk.how.paths[i]; i++) {
        if (strcmp(path, disk.how.paths[i]) != 0)
            continue;
        CHECK(kind == REMOVE || __real_stat(path, &status) == 0);
        record(kind, status.st_ino, i, NULL, 0);
    }
    return result;
}

WRAP(int, rename, const char *from, const char *to) {
    return fails() ? -1 : record_name(RENAME, to, __real_rename(from, to));
}

WRAP(int, wb_system_rename_exclusively, const char *from, const char *to) {
    errno = EINVAL;
    if ((disk.running && disk.how.like_nfs) || fails())
        return -1;
    return record_name(RENAME, to, __real_wb_system_rename_exclusively(from, to));
}

WRAP(int, link, const char *from, const char *to) {
    return fails() ? -1 : record_name(RENAME, to, __real_link(from, to));
}

WRAP(int, remove, const char *path) {
    return fails() ? -1 : record_name(REMOVE, path, __real_remove(path));
}

WRAP(int, stat, const char *path, struct stat *out) {
    return fails() ? -1 : __real_stat(path, out);
}

WRAP(int, fstat, int fd, struct stat *out) {
    return fails() ? -1 : __real_fstat(fd, out);
}

WRAP(int, flock, int fd, int operation) {
    return fails_or_is_interrupted() ? -1 : __real_flock(fd, operation);
}

WRAP(void *, mmap, void *at, size_t size, int protection, int flags, int fd, off_t offset) {
    return fails() ? MAP_FAILED : __real_mmap(at, size, protection, flags, fd, offset);
}

WRAP(char *, realpath, const char *path, char *out) {
    return fails() ? NULL : __real_realpath(path, out);
}

WRAP(int, fchmod, int fd, mode_t mode) {
    return fails() ? -1 : __real_fchmod(fd, mode);
}

WRAP(int, linkat, int from_folder, const char *from, int to_folder, const char *to, int flags) {
    return fails() ? -1 : __real_linkat(from_folder, from, to_folder, to, flags);
}

WRAP(void *, malloc, size_t size) {
    return meets_fault(FAULT_MEMORY) ? NULL : __real_malloc(size);
}

WRAP(void *, calloc, size_t count, size_t size) {
    return meets_fault(FAULT_MEMORY) ? NULL : __real_calloc(count, size);
}

WRAP(void *, realloc, void *old, size_t size) {
    return meets_fault(FAULT_MEMORY) ? NULL : __real_realloc(old, size);
}

WRAP(void *, dlopen, const char *name, int flags) {
    return simulator_hides_libraries ? NULL : __real_dlopen(name, flags);
}
/* NOLINTEND(bugprone-reserved-identifier) */
