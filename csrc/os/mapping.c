#include "os/mapping.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/bytes.h"
#include "os/system.h"

enum {
    /* Until this much is noted, all of it stays: a small model is read again for nothing. */
    KEPT_BYTES = 64 << 20,
    /* A transposition comes back to every window of its tensor many times. A sweep waits until
     * this share of what is noted has been read, which bounds how often a page is mapped again. */
    SHARE_READ = 4,
    /* A thread that is still in a window when it is swept brings pages back without a note. So this
     * many sweeps visit it, of which the later cost next to nothing. */
    SWEEPS = 8,
};

/* Guards the list, and keeps a mapping from being unmapped while it is swept. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static wb_mapping *noted_mappings;
static atomic_size_t noted_bytes, read_bytes; /* since the last sweep */

static void lock(void) {
    pthread_mutex_lock(&mutex);
}

static void unlock(void) {
    pthread_mutex_unlock(&mutex);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(lock, unlock, unlock);
}

/* ---- Mapping -------------------------------------------------------------------------------- */

static wb_status fail_to_map(const wb_file *file, int cause, wb_error *err) {
    wb_error_set(err, WB_ERR_IO, "%s: cannot map the file (%s): to read it instead, pass",
                 file->path, strerror(cause));
    wb_error_hint(err, WB_HINT("mmap", "false"));
    err->os_errno = cause;
    return WB_ERR_IO;
}

wb_status wb_file_map(const wb_file *file, uint64_t offset, uint64_t size, bool private_copy,
                      wb_mapping **out, wb_error *err) {
    size_t lead = offset % (uint64_t)sysconf(_SC_PAGESIZE), length = lead + size;
    /* MAP_NORESERVE: a private mapping larger than memory is fine until it is written to. */
    char *start = mmap(NULL, length, private_copy ? PROT_READ | PROT_WRITE : PROT_READ,
                       private_copy ? MAP_PRIVATE | MAP_NORESERVE : MAP_SHARED, file->fd,
                       (off_t)(offset - lead));
    if (start == MAP_FAILED)
        return fail_to_map(file, errno, err);
    size_t windows = private_copy ? 0 : wb_div_up((uintptr_t)start % WB_WINDOW + length, WB_WINDOW);
    wb_mapping *mapping = calloc(1, sizeof *mapping + windows * sizeof *mapping->sweeps_left);
    if (!mapping) {
        munmap(start, length);
        return wb_fail_memory(err);
    }
    mapping->data = start + lead;
    mapping->window_count = windows;
    mapping->start = start;
    mapping->length = length;
    atomic_init(&mapping->references, 1);
    *out = mapping;
    return WB_OK;
}

wb_mapping *wb_mapping_retain(wb_mapping *mapping) {
    atomic_fetch_add(&mapping->references, 1);
    return mapping;
}

static void unlist(const wb_mapping *mapping) {
    wb_mapping **link = &noted_mappings;
    while (*link != mapping)
        link = &(*link)->next;
    *link = mapping->next;
}

void wb_mapping_release(wb_mapping *mapping) {
    if (!mapping || atomic_fetch_sub(&mapping->references, 1) != 1)
        return;
    lock();
    if (mapping->noted_end)
        unlist(mapping);
    unlock();
    munmap(mapping->start, mapping->length);
    free(mapping);
}

/* ---- Windows -------------------------------------------------------------------------------- */

/* The first and the last window reach beyond the mapping, into memory that is another's. */
static size_t offset_of(const wb_mapping *mapping, size_t window) {
    size_t lead = (uintptr_t)mapping->start % WB_WINDOW;
    return window ? wb_min(window * WB_WINDOW - lead, mapping->length) : 0;
}

static void give_back(const wb_mapping *mapping, size_t first, size_t end) {
    size_t offset = offset_of(mapping, first);
    madvise(mapping->start + offset, offset_of(mapping, end) - offset, MADV_DONTNEED);
}

void wb_mapping_fetch(const wb_mapping *mapping, size_t window) {
    size_t offset = offset_of(mapping, window);
    wb_system_prefer_huge_pages(mapping->start, mapping->length);
    wb_system_fetch_pages(mapping->start + offset, offset_of(mapping, window + 1) - offset);
    if (atomic_load(&mapping->sweeps_left[window]) != SWEEPS)
        give_back(mapping, window, window + 1);
}

static void widen(wb_mapping *mapping, size_t window) {
    mapping->first_noted = mapping->noted_end ? wb_min(mapping->first_noted, window) : window;
    mapping->noted_end = wb_max(mapping->noted_end, window + 1);
}

bool wb_mapping_note(wb_mapping *mapping, size_t window) {
    if (atomic_load_explicit(&mapping->sweeps_left[window], memory_order_relaxed) == SWEEPS)
        return false;
    lock();
    if (!mapping->noted_end) {
        mapping->next = noted_mappings;
        noted_mappings = mapping;
    }
    widen(mapping, window);
    bool is_news = atomic_exchange(&mapping->sweeps_left[window], SWEEPS) != SWEEPS;
    if (is_news)
        atomic_fetch_add(&noted_bytes, offset_of(mapping, window + 1) - offset_of(mapping, window));
    unlock();
    return is_news;
}

/* ---- Sweeping ------------------------------------------------------------------------------- */

/* Counts a sweep for each window of the run that starts at `window`, and returns where it ends. */
static size_t age_run(wb_mapping *mapping, size_t window) {
    for (; window < mapping->window_count && atomic_load(&mapping->sweeps_left[window]); window++)
        if (atomic_fetch_sub(&mapping->sweeps_left[window], 1) > 1)
            widen(mapping, window);
    return window;
}

static void sweep(wb_mapping *mapping) {
    size_t window = mapping->first_noted, end = mapping->noted_end;
    mapping->noted_end = 0;
    while (window < end) {
        size_t run_end = age_run(mapping, window);
        if (run_end > window)
            give_back(mapping, window, run_end);
        window = run_end + 1;
    }
}

static void sweep_all(void) {
    for (wb_mapping **link = &noted_mappings; *link;) {
        sweep(*link);
        if ((*link)->noted_end)
            link = &(*link)->next;
        else
            *link = (*link)->next;
    }
    atomic_store(&noted_bytes, 0);
    atomic_store(&read_bytes, 0);
}

static bool is_time_to_sweep(void) {
    size_t noted = atomic_load(&noted_bytes);
    return noted > KEPT_BYTES && atomic_load(&read_bytes) >= noted / SHARE_READ;
}

void wb_mappings_sweep(size_t bytes_read) {
    atomic_fetch_add(&read_bytes, bytes_read);
    if (!is_time_to_sweep())
        return;
    lock();
    if (is_time_to_sweep())
        sweep_all();
    unlock();
}

bool wb_page_is_fresh(const void *address) {
    char resident;
    size_t lead = (uintptr_t)address % (size_t)sysconf(_SC_PAGESIZE);
    return mincore((char *)address - lead, 1, (void *)&resident) == 0 && !(resident & 1);
}
