/* A source answers "give me bytes a to b". A mapped file, a caller's array, a re-encoding and a
 * base with an adapter applied are all sources, so one streaming loop serves them all. */
#ifndef WB_MODEL_SOURCE_H
#define WB_MODEL_SOURCE_H

#include <stdatomic.h>

#include "os/file.h"

enum { WB_TASK_BYTES = 2 << 20 };

typedef struct wb_source wb_source;

/* Who is about to read. */
typedef struct wb_pass {
    const wb_run *run;
    bool check; /* verify the stored checksum of every tensor that the bytes derive from */
} wb_pass;

typedef struct wb_source_ops {
    /* Optional: work that must precede any read, such as a pass over a whole input. It runs
     * before each public read, perhaps on several threads at once, after the parent and inputs
     * are prepared. Publish its result atomically rather than lock: a fork may come any time. */
    wb_status (*prepare)(wb_source *source, const wb_pass *pass, wb_error *err);
    /* Needed unless `data` is set. Thread-safe. The range is in bounds and made of whole units,
     * but may be large; `out` is aligned for a float if the unit is a multiple of four. */
    wb_status (*read)(const wb_source *source, uint64_t offset, size_t size, void *out,
                      wb_error *err);
    /* Optional: frees what the fields after the wb_source own. */
    void (*destroy)(wb_source *source);
} wb_source_ops;

/* The first member of each kind of source. */
struct wb_source {
    const wb_source_ops *ops;
    atomic_size_t references;
    uint64_t size;
    const char *data; /* set where the bytes are in memory */
    size_t unit;      /* `read` is asked for multiples of this, but for a shorter last one */
    /* Optional references, prepared before this source and released with it. */
    wb_source *parent;
    wb_tensor *inputs[3];
    /* Where the bytes lie in a file that we hold open, if they do. */
    const wb_file *file;
    uint64_t file_offset;
    bool mapped; /* this source itself is a mapping of that file */
};

/* Zeroed, with one reference and a unit of 1; NULL when memory runs out. */
void *wb_source_new(size_t struct_size, const wb_source_ops *ops, uint64_t size);
wb_source *wb_source_retain(const wb_source *source); /* accepts NULL */
void wb_source_release(wb_source *source);

/* These two give NULL when memory runs out. The range must be in bounds. */
wb_source *wb_source_slice(const wb_source *parent, uint64_t offset, uint64_t size);
wb_source *wb_source_of_memory(wb_memory memory);
/* The first `size` bytes of a file, mapped or else read into memory. Takes over the file. */
WB_CHECKED wb_status wb_source_of_file(wb_file *file, uint64_t size, bool map, wb_source **out,
                                       wb_error *err);

WB_CHECKED wb_status wb_source_prepare(const wb_source *source, const wb_pass *pass, wb_error *err);
/* Any range of a prepared source, to any address. */
WB_CHECKED wb_status wb_source_read(const wb_source *source, uint64_t offset, size_t size,
                                    void *out, wb_error *err);
/* Points at the range where it lies, or else reads it into `scratch`. */
WB_CHECKED wb_status wb_source_view(const wb_source *source, uint64_t offset, size_t size,
                                    void *scratch, const void **out, wb_error *err);
/* A whole number of units near `wanted` bytes: a good step for a loop over the source. */
size_t wb_source_step(const wb_source *source, size_t wanted);
/* The step for one thread's task: at most WB_TASK_BYTES, unless one unit is larger. */
size_t wb_source_task_size(const wb_source *source);

/* All of a source that is in memory. */
static inline wb_str wb_source_str(const wb_source *source) {
    return (wb_str){source->data, source->size};
}

#endif
