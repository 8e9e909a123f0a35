/* A source answers "give me bytes a to b". A mapped file, a caller's array, a re-encoding and a
 * base with an adapter applied are all sources, so one streaming loop serves them all. */
#ifndef WB_MODEL_SOURCE_H
#define WB_MODEL_SOURCE_H

#include <stdatomic.h>

#include "os/mapping.h"

enum {
    WB_TASK_BYTES = 2 << 20,
    WB_CACHED_TASK_BYTES = 256 << 10, /* of bytes that should be used while they are in L2 */
};

typedef struct wb_source wb_source;
typedef struct wb_turn wb_turn;

/* Who is about to read. */
typedef struct wb_pass {
    const wb_run *run;
    bool check;    /* verify the stored checksum of every tensor that the bytes derive from */
    wb_turn *turn; /* never NULL: see model/turn.h */
} wb_pass;

typedef struct wb_source_ops {
    /* Optional: work that must precede any read, such as a check of the file. It runs before each
     * public read, perhaps on several threads at once, after the parent and inputs are prepared.
     * Publish its result atomically rather than lock: a fork may come any time. */
    wb_status (*prepare)(wb_source *source, const wb_pass *pass, wb_error *err);
    /* Optional, as a pair: memory that reads need, which they find in `loaded`. It is made after
     * `prepare` and unloaded when the last reader's turn ends, or at once if `load` fails. */
    wb_status (*load)(const wb_source *source, const wb_run *run, void **out, wb_error *err);
    void (*unload)(void *loaded);
    bool keeps_between_parts; /* what is loaded is small, and outlasts an unfinished turn */
    bool checks_itself;       /* each read verifies the bytes that it gives */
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
    size_t grain;     /* the smallest range that is cheap to read, if that is above the unit */
    /* Optional references, prepared before this source and released with it. */
    wb_source *parent;
    wb_tensor **inputs; /* the first is the one that it mainly derives from */
    size_t input_count;
    void *_Atomic loaded;
    uint64_t loaded_size; /* the most that `loaded` can take */
    size_t readers;       /* the turns that hold it */
    /* Where the bytes lie in a file that we hold open, if they do. */
    const wb_file *file;
    uint64_t file_offset;
    wb_mapping *mapping; /* of that file, if `data` lies in one; the last parent owns it */
};

/* Zeroed, with one reference, a unit of 1 and room for three inputs; NULL when memory runs out. */
void *wb_source_new(size_t struct_size, const wb_source_ops *ops, uint64_t size);
/* The same, with room for this many inputs. */
void *wb_source_new_with_inputs(size_t struct_size, const wb_source_ops *ops, uint64_t size,
                                size_t input_count);
wb_source *wb_source_retain(const wb_source *source); /* accepts NULL */
void wb_source_release(wb_source *source);

/* These two give NULL when memory runs out. The range must be in bounds. */
wb_source *wb_source_slice(const wb_source *parent, uint64_t offset, uint64_t size);
wb_source *wb_source_of_memory(wb_memory memory);
/* The first `size` bytes of a file, mapped or else read into memory. Takes over the file. */
WB_CHECKED wb_status wb_source_of_file(wb_file *file, uint64_t size, bool map, wb_source **out,
                                       wb_error *err);

/* Any range of a prepared source, to any address. */
WB_CHECKED wb_status wb_source_read(const wb_source *source, uint64_t offset, size_t size,
                                    void *out, wb_error *err);
/* Points at the range where it lies, or else reads it into `scratch`. */
WB_CHECKED wb_status wb_source_view(const wb_source *source, uint64_t offset, size_t size,
                                    void *scratch, const void **out, wb_error *err);
/* For a reader that takes `count` runs straight from `data`, `stride` apart, so that a scan can
 * give their pages back (os/scan.h). The two functions above do this themselves. */
void wb_source_visit(const wb_source *source, uint64_t offset, size_t run, size_t count,
                     size_t stride);
/* The smallest range that is cheap to read, in whole units. Such ranges start at its multiples. */
size_t wb_source_grain(const wb_source *source);
/* Raises the grain to `wanted` bytes, or to the largest that a buffer should have to hold. */
void wb_source_raise_grain(wb_source *source, uint64_t wanted);
/* For a source whose every part is computed from the like part of the input. */
void wb_source_inherit_grain(wb_source *source, const wb_source *input);
/* A whole number of grains near `wanted` bytes: a good step for a loop over the source. */
size_t wb_source_step(const wb_source *source, size_t wanted);
/* The step for one thread's task: at most WB_TASK_BYTES, unless one grain is larger. */
size_t wb_source_task_size(const wb_source *source);

/* All of a source that is in memory. */
static inline wb_str wb_source_str(const wb_source *source) {
    return (wb_str){source->data, source->size};
}

#endif
