/* Files in memory. A scan (os/scan.h) notes what it reads of a mapping, and those pages are later
 * given back. They stay in the system's cache and at their addresses, so every view stays valid. */
#ifndef WB_OS_MAPPING_H
#define WB_OS_MAPPING_H

#include "os/file.h"

/* Pages are noted, fetched and given back by windows: aligned ranges of addresses of this size. */
enum { WB_WINDOW = 2 << 20 };

typedef struct wb_mapping {
    char *data;                /* the byte at the offset asked for */
    size_t window_count;       /* 0 for a private copy, which must never lose a page */
    atomic_size_t fetched_end; /* of the windows that were last read ahead */

    /* Private. */
    char *start;
    size_t length;
    atomic_uint references;
    size_t first_noted, noted_end; /* no window outside these has sweeps left */
    struct wb_mapping *next;       /* of those with such windows */
    atomic_uchar sweeps_left[];
} wb_mapping;

/* Read-only, or with `private_copy` writable and copied on write. `size` must not be 0. */
WB_CHECKED wb_status wb_file_map(const wb_file *file, uint64_t offset, uint64_t size,
                                 bool private_copy, wb_mapping **out, wb_error *err);
wb_mapping *wb_mapping_retain(wb_mapping *mapping);
void wb_mapping_release(wb_mapping *mapping); /* accepts NULL */

static inline size_t wb_mapping_window(const wb_mapping *mapping, const char *address) {
    return (uintptr_t)address / WB_WINDOW - (uintptr_t)mapping->start / WB_WINDOW;
}

/* Says that a window is about to be read. True if that is news. */
bool wb_mapping_note(wb_mapping *mapping, size_t window);
/* Brings a window into the system's cache, and may wait for the disk. */
void wb_mapping_fetch(const wb_mapping *mapping, size_t window);
/* Says that so many more bytes of noted windows have been read, and gives back all that are noted
 * if it is time. */
void wb_mappings_sweep(size_t bytes_read);

/* Whether the page at this address has yet to be touched; false where that cannot be known. */
bool wb_page_is_fresh(const void *address);

#endif
