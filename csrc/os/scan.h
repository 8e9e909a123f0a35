/* A scan is a pass over mapped files that will not come back. The pages behind it are given back,
 * and if the disk is being read, a thread fetches those ahead of it. Every parallel job is one. */
#ifndef WB_OS_SCAN_H
#define WB_OS_SCAN_H

#include <pthread.h>

#include "os/mapping.h"

/* Private. */
typedef struct wb_scan {
    atomic_bool starting, fetching, ended;
    pthread_t fetcher;
    wb_mapping *mapping; /* set until the fetcher is joined */
    size_t first, end;   /* the windows that it fetches */
} wb_scan;

/* Returns the calling thread's scan, which is `scan` unless it was in one already. */
wb_scan *wb_scan_begin(wb_scan *scan);
/* Takes what wb_scan_begin was given, on the same thread. */
void wb_scan_end(wb_scan *scan);
/* Moves the calling thread into another's scan, or with NULL into none. Returns the one it left. */
wb_scan *wb_scan_switch(wb_scan *scan);

/* Call it before reading `size` of the `span` bytes from `start`. Outside a scan it does nothing.
 */
void wb_scan_visit(wb_mapping *mapping, const char *start, size_t span, size_t size);

#endif
