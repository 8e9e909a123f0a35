/* A source that keeps each chunk of a coarse input, so that it may be read in any order for the
 * cost of reading it once. Chunks are filled by the reads that need them, and no thread waits. */
#include <stdlib.h>

#include "compute/making.h"

enum { CHUNK_BYTES = 256 << 10, MOST_AHEAD = 64 };

typedef struct slot {
    char *_Atomic bytes;
    atomic_bool started;
} slot;

typedef struct chunks {
    size_t chunk_size;
    uint64_t count;
    /* Room for them all, in huge pages, which take memory only where they are written. If the
     * system will not promise that much, each chunk that is needed gets its own. */
    char *room;
    slot slots[];
} chunks;

static wb_status load_chunks(const wb_source *source, const wb_run *run, void **out,
                             wb_error *err) {
    (void)run;
    size_t chunk_size = wb_source_step(source->parent, CHUNK_BYTES);
    uint64_t count = wb_div_up(source->size, chunk_size);
    chunks *all = calloc(1, sizeof *all + count * sizeof *all->slots);
    if (!all)
        return wb_fail_memory(err);
    all->chunk_size = chunk_size;
    all->count = count;
    all->room = wb_alloc(source->size);
    *out = all;
    return WB_OK;
}

static char *place_of(const chunks *all, uint64_t index) {
    return all->room ? all->room + index * all->chunk_size : NULL;
}

static void free_chunk(const chunks *all, uint64_t index, char *bytes) {
    if (bytes != place_of(all, index))
        free(bytes);
}

static void unload_chunks(void *loaded) {
    chunks *all = loaded;
    for (uint64_t i = 0; i < all->count; i++)
        free_chunk(all, i, atomic_load(&all->slots[i].bytes));
    free(all->room);
    free(all);
}

/* Only the first thread to start on a chunk may use its place. */
static wb_status fill(const wb_source *input, chunks *all, uint64_t index, bool is_first,
                      wb_error *err) {
    uint64_t offset = index * all->chunk_size;
    size_t size = wb_min(all->chunk_size, input->size - offset);
    char *bytes = is_first && all->room ? place_of(all, index) : malloc(size), *none = NULL;
    wb_status status =
        bytes ? wb_source_read(input, offset, size, bytes, err) : wb_fail_memory(err);
    if (status || !atomic_compare_exchange_strong(&all->slots[index].bytes, &none, bytes))
        free_chunk(all, index, bytes);
    return status;
}

/* While another thread fills the chunk, this one fills those after it, which a transposition is
 * about to need. If the other is still not done, as it never is after a fork, both fill it. */
static wb_status fetch(const wb_source *input, chunks *all, uint64_t index, wb_error *err) {
    uint64_t end = wb_min(index + MOST_AHEAD, all->count);
    for (uint64_t next = index; next < end; next++) {
        if (atomic_load(&all->slots[index].bytes))
            return WB_OK;
        if (atomic_exchange(&all->slots[next].started, true))
            continue;
        if (next == index)
            return fill(input, all, index, true, err);
        /* A failure further on is for whoever needs that chunk to report. */
        wb_error unneeded;
        if (fill(input, all, next, true, &unneeded) == WB_ERR_MEMORY)
            return wb_fail_memory(err);
    }
    return fill(input, all, index, false, err);
}

static wb_status read_buffered(const wb_source *source, uint64_t offset, size_t size, void *out,
                               wb_error *err) {
    chunks *all = atomic_load(&source->loaded);
    for (size_t done = 0, length; done < size; done += length) {
        uint64_t index = (offset + done) / all->chunk_size;
        size_t lead = (offset + done) % all->chunk_size;
        length = wb_min(size - done, all->chunk_size - lead);
        if (!atomic_load(&all->slots[index].bytes))
            WB_TRY(fetch(source->parent, all, index, err));
        memcpy((char *)out + done, atomic_load(&all->slots[index].bytes) + lead, length);
    }
    return WB_OK;
}

static const wb_source_ops buffered_ops = {
    .load = load_chunks, .unload = unload_chunks, .read = read_buffered};

const char *wb_source_peek(const wb_source *source, uint64_t offset, size_t size) {
    if (source->ops != &buffered_ops)
        return source->data ? source->data + offset : NULL;
    const chunks *all = atomic_load(&source->loaded);
    size_t lead = offset % all->chunk_size;
    const char *bytes = atomic_load(&all->slots[offset / all->chunk_size].bytes);
    return bytes && size <= all->chunk_size - lead ? bytes + lead : NULL;
}

wb_source *wb_source_for_runs(const wb_source *input, uint64_t run) {
    if (input->data || wb_source_grain(input) <= run)
        return wb_source_retain(input);
    wb_source *buffer = wb_source_new(sizeof *buffer, &buffered_ops, input->size);
    if (buffer) {
        buffer->parent = wb_source_retain(input);
        buffer->loaded_size = input->size;
    }
    return buffer;
}
