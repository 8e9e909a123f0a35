/* A disk that fails and loses power, linked in place of the system calls that os/ makes.
 *
 * Calls go through to real files, and every change is also logged. A change is durable once its
 * file has been synced, and a rename or removal once a folder has. Any other may be kept or
 * dropped, and a write may be garbled sector by sector, unless it is of one byte or of the 128-byte
 * file header.
 */
#ifndef WB_TESTS_SIMULATOR_H
#define WB_TESTS_SIMULATOR_H

#include <stdbool.h>
#include <stddef.h>

typedef enum fault {
    FAULT_NONE,
    FAULT_ONCE,      /* that system call fails */
    FAULT_FOR_GOOD,  /* and so does every later one */
    FAULT_FULL_DISK, /* from that write on, nothing can grow a file */
    FAULT_EINTR,
    FAULT_SHORT,   /* that read or write moves half of its bytes */
    FAULT_MEMORY,  /* that allocation fails */
    FAULT_NO_SYNC, /* that sync does nothing, and says that it worked */
    FAULT_COUNT
} fault;

typedef struct bytes {
    char *data; /* NULL for a file that does not exist */
    size_t size;
} bytes;

enum { WATCHED = 10 };

typedef struct simulation {
    const char *paths[WATCHED]; /* the rest are NULL */
    fault fault;
    unsigned at; /* counts the calls that the fault applies to, from 0 */
    /* Optional: shown what a power cut could leave at each path, before each sync and at the end.
     */
    void (*inspect)(const bytes files[WATCHED], bool ended);
    bool exhaustive; /* try every mix of kept and dropped changes, and not just a few */
    bool like_nfs;   /* it has neither nameless files nor an exclusive rename */
} simulation;

void simulator_start(simulation how);
/* Whether the fault came about. Fails the test if a descriptor was left open. */
bool simulator_stop(void);

/* Makes libzstd seem to be missing, if it has not been loaded yet. */
extern bool simulator_hides_libraries;

bytes read_whole(const char *path);
void write_whole(const char *path, bytes contents);

#endif
