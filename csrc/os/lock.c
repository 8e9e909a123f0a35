#include "os/lock.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/file.h>
#include <time.h>

#include "os/clock.h"
#include "os/notices.h"
#include "os/parallel.h"
#include "os/path.h"
#include "os/system.h"

enum { FIRST_PAUSE_NS = 50000, LONGEST_PAUSE_NS = 2000000, OUT_OF_ORDER_WAIT_NS = 500000000 };

static _Thread_local wb_lock *held_locks;
static _Thread_local unsigned calls_under_way; /* those that are taking locks */

/* ---- The queue ------------------------------------------------------------------------------ */

/* A place is a notice. From the top, its bits are the key of the file's name, so that it outlasts a
 * replacement; whether a writer posted it; the second in which it was renewed; and the millisecond
 * of arrival. A place that is not renewed lapses, so a process that is stopped holds up nobody. */
enum { KEY_BITS = 19, SECOND_BITS = 10, ARRIVAL_BITS = 32 };

typedef struct waiter {
    wb_lock_mode mode;
    const wb_run *run;
    uint64_t arrival, key;
    wb_notices *queue;
    uint64_t place; /* 0 while it has none */
} waiter;

static uint64_t low_bits(uint64_t number, int count) {
    return number & (((uint64_t)1 << count) - 1);
}

static uint64_t first_place(const waiter *self, bool of_writers, uint64_t second) {
    uint64_t kind = self->key << 1 | of_writers;
    return (kind << SECOND_BITS | low_bits(second, SECOND_BITS)) << ARRIVAL_BITS;
}

static void find_queue(waiter *self, const char *path) {
    char real[PATH_MAX];
    if (realpath(path, real))
        path = real;
    uint64_t key = low_bits(wb_notice_key(wb_path_name(path)), KEY_BITS);
    if (self->queue && key == self->key)
        return;
    wb_notices_close(self->queue);
    self->queue = wb_notices_open(path);
    self->key = key;
    self->place = 0;
}

static void renew_place(waiter *self) {
    uint64_t second = wb_unix_milliseconds() / 1000;
    uint64_t place = first_place(self, self->mode != WB_LOCK_READ, second) + self->arrival;
    if (place == self->place)
        return;
    wb_notices_post(self->queue, place);
    if (self->place)
        wb_notices_take_down(self->queue, self->place);
    self->place = place;
}

static bool came_earlier(const waiter *self, bool writers) {
    uint64_t now = wb_unix_milliseconds() / 1000;
    for (uint64_t second = now - 1; second != now + 1 && self->arrival; second++)
        if (wb_notices_find(self->queue, first_place(self, writers, second), self->arrival) ==
            WB_POSTED)
            return true;
    return false;
}

static bool is_next(const waiter *self) {
    if (held_locks || calls_under_way > 1)
        return true;
    return !came_earlier(self, true) && (self->mode == WB_LOCK_READ || !came_earlier(self, false));
}

/* ---- One lock ------------------------------------------------------------------------------- */

static bool comes_before(const wb_lock *a, const wb_lock *b) {
    if (a->status.device != b->status.device)
        return a->status.device < b->status.device;
    return a->status.inode < b->status.inode;
}

/* A forked child's list still has its parent's locks, without their descriptors. */
static const wb_lock *next_held(const wb_lock *lock) {
    while (lock && lock->file->fd < 0)
        lock = lock->next;
    return lock;
}

static bool is_in_order(const wb_lock *lock) {
    for (const wb_lock *held = next_held(held_locks); held; held = next_held(held->next))
        if (comes_before(lock, held))
            return false;
    return true;
}

static const wb_lock *find_own(const wb_lock *lock) {
    for (const wb_lock *held = next_held(held_locks); held; held = next_held(held->next))
        if (wb_same_file(&held->status, &lock->status))
            return held;
    return NULL;
}

static wb_status open_for(const char *path, wb_lock_mode mode, wb_file **out, wb_error *err) {
    wb_status status = wb_file_open(path, mode == WB_LOCK_READ ? WB_READ : WB_READ_WRITE, out, err);
    /* NFS grants an exclusive lock only to a writer, but a read-only file may be replaced too. */
    if (status && mode == WB_LOCK_REPLACE && err->os_errno == EACCES)
        return wb_file_open(path, WB_READ, out, err);
    return status;
}

/* Opens the file, and does not lock it yet. */
static wb_status open_lock(const char *path, wb_lock_mode mode, wb_lock **out, wb_error *err) {
    wb_lock *lock = calloc(1, sizeof *lock);
    if (!lock)
        return wb_fail_memory(err);
    lock->mode = mode;
    wb_forks_pause();
    wb_status status = open_for(path, mode, &lock->file, err);
    if (!status)
        wb_uninherited_add(&lock->entry, &lock->file->fd);
    wb_forks_resume();
    if (status) {
        free(lock);
        return status;
    }
    *out = lock;
    return wb_file_stat(lock->file, &lock->status, err);
}

static wb_status try_lock(const wb_lock *lock, bool *taken, wb_error *err) {
    int operation = lock->mode == WB_LOCK_READ ? LOCK_SH : LOCK_EX;
    *taken = flock(lock->file->fd, operation | LOCK_NB) == 0;
    if (*taken || errno == EWOULDBLOCK || errno == EINTR)
        return WB_OK;
    if (errno != ENOLCK && !wb_errno_is_unsupported(errno))
        return wb_fail_os(err, errno, "%s: cannot lock", lock->file->path);
    if (lock->mode == WB_LOCK_EDIT)
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "%s: its filesystem has no locks, and without one an edit could destroy "
                       "another's: copy the file to a local disk and edit it there, or have the "
                       "filesystem mounted with locks (flock)",
                       lock->file->path);
    *taken = true;
    return WB_OK;
}

static wb_status fail_busy(const wb_lock *lock, const char *by_whom, wb_error *err) {
    wb_error_set(err, WB_ERR_LINEAGE, "%s: it is in use %s: try again when that call has returned",
                 lock->file->path, by_whom);
    err->os_errno = EBUSY;
    return WB_ERR_LINEAGE;
}

/* Polls, because a blocking flock could be neither cancelled nor interrupted by Ctrl-C. */
static wb_status wait_for(waiter *self, const wb_lock *lock, wb_error *err) {
    long pause_ns = FIRST_PAUSE_NS;
    uint64_t waited_ns = 0;
    find_queue(self, lock->file->path);
    for (;;) {
        bool taken = false;
        if (is_next(self))
            WB_TRY(try_lock(lock, &taken, err));
        if (taken)
            return WB_OK;
        if (waited_ns > OUT_OF_ORDER_WAIT_NS && !is_in_order(lock))
            return fail_busy(lock,
                             "by another call, and a callback or signal handler cannot wait "
                             "while the call that it interrupted has a file locked",
                             err);
        renew_place(self);
        WB_TRY(wb_run_tick(self->run, 0, 0, err));
        nanosleep(&(struct timespec){0, pause_ns}, NULL);
        waited_ns += (uint64_t)pause_ns;
        if (pause_ns < LONGEST_PAUSE_NS)
            pause_ns *= 2;
    }
}

static wb_status acquire(waiter *self, wb_lock *lock, wb_error *err) {
    const wb_lock *own = find_own(lock);
    if (own && lock->mode != WB_LOCK_READ)
        return fail_busy(lock, "by the call that this callback or signal handler interrupted", err);
    if (own)
        lock->inside_edit = own->inside_edit || own->mode == WB_LOCK_EDIT;
    else
        WB_TRY(wait_for(self, lock, err));
    lock->next = held_locks;
    held_locks = lock;
    return WB_OK;
}

void wb_lock_release(wb_lock *lock) {
    if (!lock)
        return;
    wb_lock **link = &held_locks;
    while (*link && *link != lock)
        link = &(*link)->next;
    if (*link) {
        *link = lock->next;
        flock(lock->file->fd, LOCK_UN); /* the file may stay open for lazy tensors */
    }
    wb_forks_pause();
    wb_uninherited_remove(&lock->entry);
    wb_forks_resume();
    wb_file_close(lock->file);
    free(lock);
}

/* ---- Several locks -------------------------------------------------------------------------- */

typedef struct request {
    const char *const *paths;
    size_t count;
    bool may_be_missing;
    wb_lock **locks;
} request;

/* The lock that follows `last` in the order. Two paths may name one file, which is locked once. */
static wb_lock *next_in_order(const request *wanted, const wb_lock *last) {
    wb_lock *next = NULL;
    for (size_t i = 0; i < wanted->count; i++) {
        wb_lock *lock = wanted->locks[i];
        if (lock && (!last || comes_before(last, lock)) && (!next || comes_before(lock, next)))
            next = lock;
    }
    return next;
}

/* Whether the path still names the file that was opened, or still names none. */
static wb_status check_current(const char *path, wb_lock *lock, bool *current, wb_error *err) {
    wb_file_status named;
    if (wb_path_stat(path, &named, err)) {
        *current = !lock;
        return err->os_errno == ENOENT ? WB_OK : err->status;
    }
    *current = lock && wb_same_file(&lock->status, &named);
    return *current ? wb_file_stat(lock->file, &lock->status, err) : WB_OK;
}

static wb_status attempt(waiter *self, const request *wanted, bool *current, wb_error *err) {
    for (size_t i = 0; i < wanted->count; i++)
        if (open_lock(wanted->paths[i], self->mode, &wanted->locks[i], err) &&
            !(wanted->may_be_missing && err->os_errno == ENOENT))
            return err->status;
    for (wb_lock *lock = next_in_order(wanted, NULL); lock; lock = next_in_order(wanted, lock))
        WB_TRY(acquire(self, lock, err));
    *current = true;
    for (size_t i = 0; i < wanted->count && *current; i++)
        WB_TRY(check_current(wanted->paths[i], wanted->locks[i], current, err));
    return WB_OK;
}

static wb_status take(const request *wanted, wb_lock_mode mode, const wb_run *run, wb_error *err) {
    waiter self = {mode, run, .arrival = low_bits(wb_unix_milliseconds(), ARRIVAL_BITS)};
    wb_status status = WB_OK;
    bool current = false;
    calls_under_way++;
    while (!status && !current) {
        for (size_t i = 0; i < wanted->count; i++)
            wanted->locks[i] = NULL;
        status = attempt(&self, wanted, &current, err);
        for (size_t i = 0; i < wanted->count && (status || !current); i++) {
            wb_lock_release(wanted->locks[i]);
            wanted->locks[i] = NULL;
        }
    }
    calls_under_way--;
    wb_notices_close(self.queue);
    return status;
}

wb_status wb_lock_take(const char *path, wb_lock_mode mode, const wb_run *run, wb_lock **out,
                       wb_error *err) {
    return take(&(request){&path, 1, false, out}, mode, run, err);
}

wb_status wb_lock_take_all(const char *const *paths, size_t count, const wb_run *run, wb_lock **out,
                           wb_error *err) {
    return take(&(request){paths, count, true, out}, WB_LOCK_REPLACE, run, err);
}
