#include "model/remote.h"

#include "base/arena.h"
#include "base/bytes.h"
#include "base/text.h"

enum {
    GRAIN = 64 << 10,     /* a request for less takes no less time */
    MOST_HELD = 512 << 20 /* a damaged length must not bring a whole model into memory */
};

typedef struct remote {
    wb_source source;
    wb_arena held;
    uint64_t held_size;
} remote;

static wb_status read_range(const wb_source *source, uint64_t offset, size_t size, void *out,
                            wb_error *err) {
    return wb_file_read(source->file, offset, out, size, err);
}

static void destroy(wb_source *source) {
    wb_arena_free(&((remote *)source)->held);
    wb_file_close((wb_file *)source->file);
}

wb_status wb_source_of_remote(wb_file *file, uint64_t size, wb_source **out, wb_error *err) {
    static const wb_source_ops ops = {.read = read_range, .destroy = destroy};
    remote *self = wb_source_new(sizeof *self, &ops, size);
    if (!self) {
        wb_file_close(file);
        return wb_fail_memory(err);
    }
    self->source.file = file;
    self->source.grain = GRAIN;
    *out = &self->source;
    return WB_OK;
}

void wb_source_announce(const wb_source *source) {
    if (source && source->size && wb_source_is_remote(source))
        source->file->remote.expect(source->file->remote.state, source->file_offset, source->size);
}

wb_status wb_source_hold(const wb_source *file, uint64_t offset, uint64_t size, wb_str *out,
                         wb_error *err) {
    offset = wb_min(offset, file->size);
    size = wb_min(size, file->size - offset);
    if (file->data) {
        *out = wb_str_after(wb_source_str(file), offset);
        return WB_OK;
    }
    remote *self = (remote *)file;
    if (size > MOST_HELD - self->held_size)
        return wb_fail_hint(err, WB_ERR_UNSUPPORTED, WB_HINT("download", "true"),
                            "listing its tensors by ranges would take more than %d MiB of memory: "
                            "open a local copy, as with",
                            MOST_HELD >> 20);
    char *bytes = wb_arena_alloc(&self->held, size + 1, 1);
    if (!bytes)
        return wb_fail_memory(err);
    self->held_size += size;
    *out = (wb_str){bytes, size};
    return wb_source_read(file, offset, size, bytes, err);
}
