#include "os/scan.h"

#include <sys/resource.h>

#include "base/bytes.h"
#include "os/thread.h"

enum {
    MOST_AHEAD = 32,  /* windows */
    LEAST_AHEAD = 16, /* with fewer left, more are fetched */
    REPORTED_BYTES = 256 << 10,
};

static _Thread_local wb_scan *current;
static _Thread_local size_t unreported_bytes;

/* ---- Reading ahead -------------------------------------------------------------------------- */

/* Since the last time that this was asked. mincore would tell only a file's owner the truth. */
static bool disk_was_read(void) {
    static atomic_long seen;
    struct rusage usage;
    if (getrusage(RUSAGE_SELF, &usage) != 0)
        return false;
    long reads = usage.ru_majflt + usage.ru_inblock;
    return atomic_exchange(&seen, reads) != reads;
}

static void *fetch(void *context) {
    wb_scan *scan = context;
    for (size_t window = scan->first; window < scan->end && !atomic_load(&scan->ended); window++) {
        wb_mapping_fetch(scan->mapping, window);
        atomic_store(&scan->mapping->fetched_end, window + 1);
    }
    atomic_store(&scan->fetching, false);
    return NULL;
}

static void join_fetcher(wb_scan *scan) {
    if (!scan->mapping)
        return;
    pthread_join(scan->fetcher, NULL);
    wb_mapping_release(scan->mapping);
    scan->mapping = NULL;
}

static void start_fetcher(wb_scan *scan, wb_mapping *mapping, size_t first, size_t end) {
    join_fetcher(scan);
    scan->mapping = wb_mapping_retain(mapping);
    scan->first = first;
    scan->end = end;
    atomic_store(&scan->fetching, true);
    if (wb_thread_start(&scan->fetcher, fetch, scan))
        return;
    /* It stays marked as fetching, so that the scan does not try again. */
    wb_mapping_release(mapping);
    scan->mapping = NULL;
}

static void read_ahead(wb_scan *scan, wb_mapping *mapping, size_t next) {
    size_t end = wb_min(next + MOST_AHEAD, mapping->window_count);
    size_t fetched = atomic_load(&mapping->fetched_end);
    size_t first = fetched > next && fetched <= end + LEAST_AHEAD ? fetched : next;
    if (first >= wb_min(next + LEAST_AHEAD, end) || atomic_exchange(&scan->starting, true))
        return;
    if (!atomic_load(&scan->fetching) && disk_was_read())
        start_fetcher(scan, mapping, first, end);
    atomic_store(&scan->starting, false);
}

/* ---- Scans ---------------------------------------------------------------------------------- */

wb_scan *wb_scan_begin(wb_scan *scan) {
    *scan = (wb_scan){0};
    if (!current)
        current = scan;
    return current;
}

void wb_scan_end(wb_scan *scan) {
    if (current != scan)
        return;
    current = NULL;
    atomic_store(&scan->ended, true);
    join_fetcher(scan);
}

wb_scan *wb_scan_switch(wb_scan *scan) {
    wb_scan *left = current;
    current = scan;
    return left;
}

/* A child that a callback forks has no fetcher to join. */
static void leave_scan(void) {
    current = NULL;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, leave_scan);
}

void wb_scan_visit(wb_mapping *mapping, const char *start, size_t span, size_t size) {
    if (!current || !size || !mapping->window_count)
        return;
    unreported_bytes += size;
    if (unreported_bytes >= REPORTED_BYTES) {
        wb_mappings_sweep(unreported_bytes);
        unreported_bytes = 0;
    }
    size_t last = wb_mapping_window(mapping, start + span - 1);
    for (size_t window = wb_mapping_window(mapping, start); window <= last; window++)
        if (wb_mapping_note(mapping, window) && window == last)
            read_ahead(current, mapping, last + 1);
}
