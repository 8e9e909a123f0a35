/* P64 fails closed: one damaged blob means that no tensor is trusted. The tensors are slices of
 * this source, so the first of them to be read has every blob checked. */
#include <stdlib.h>

#include "formats/p64/p64.h"

/* The verdict is one of these, or FIRST_DAMAGED plus the index of a blob. */
enum { UNCHECKED, INTACT, FIRST_DAMAGED };

typedef struct blob {
    uint32_t offset, size, crc;
    wb_str name;
} blob;

/* Tensors outlive their model, so the gate has its own list of the blobs. */
typedef struct gate {
    wb_source source;
    wb_arena arena;
    blob *blobs;
    size_t count;
    atomic_size_t verdict;
} gate;

static wb_status wrap_blobs(const gate *self, wb_placement *placements, wb_error *err) {
    for (size_t i = 0; i < self->count; i++) {
        const blob *b = &self->blobs[i];
        wb_form form = {.encoding = WB_ENCODING(WB_UINT8), .ndim = 1, .shape = {b->size}};
        wb_source *bytes = wb_source_slice(self->source.parent, b->offset, b->size);
        wb_tensor *tensor;
        WB_TRY(wb_tensor_of_source(b->name, &form, bytes, &tensor, err));
        placements[i].tensor = tensor;
    }
    return WB_OK;
}

static size_t judge(const gate *self, const wb_placement *placements) {
    for (size_t i = 0; i < self->count; i++)
        if (placements[i].crc != self->blobs[i].crc)
            return FIRST_DAMAGED + i;
    return INTACT;
}

static wb_status check_blobs(gate *self, const wb_run *run, wb_error *err) {
    wb_placement *placements = calloc(self->count + 1, sizeof *placements);
    if (!placements)
        return wb_fail_memory(err);
    wb_status status = wrap_blobs(self, placements, err);
    if (status == WB_OK)
        status = wb_stream_checksums(placements, self->count, run, err);
    if (status == WB_OK)
        atomic_store(&self->verdict, judge(self, placements));
    for (size_t i = 0; i < self->count; i++)
        wb_tensor_release((wb_tensor *)placements[i].tensor);
    free(placements);
    return status;
}

static wb_status prepare(wb_source *source, const wb_pass *pass, wb_error *err) {
    gate *self = (gate *)source;
    if (atomic_load(&self->verdict) == UNCHECKED)
        WB_TRY(check_blobs(self, pass->run, err));
    size_t verdict = atomic_load(&self->verdict);
    if (verdict == INTACT)
        return WB_OK;
    const blob *damaged = &self->blobs[verdict - FIRST_DAMAGED];
    return wb_fail_hint(
        err, WB_ERR_CHECKSUM, WB_HINT("verify", "false"),
        "the blob of '%.*s' at offset %u does not match its CRC-32C checksum, and P64 "
        "trusts no tensor of a damaged file: fetch or convert it again, or salvage the rest with",
        WB_SHOW(damaged->name), (unsigned)damaged->offset);
}

static wb_status read_bytes(const wb_source *source, uint64_t offset, size_t size, void *out,
                            wb_error *err) {
    return wb_source_read(source->parent, offset, size, out, err);
}

static void destroy(wb_source *source) {
    wb_arena_free(&((gate *)source)->arena);
}

static bool list_blobs(gate *self, const wb_p64_file *file) {
    self->blobs = wb_arena_alloc(&self->arena, file->header.count + 1, sizeof *self->blobs);
    if (!self->blobs)
        return false;
    for (; self->count < file->header.count; self->count++) {
        const wb_p64_entry *entry = &file->entries[self->count];
        wb_str name = entry->name;
        if (name.data != entry->stored_name.data) /* it is not in the file, which the gate keeps */
            name.data = wb_arena_copy(&self->arena, name);
        if (!name.data)
            return false;
        self->blobs[self->count] =
            (blob){entry->offset, entry->size, wb_p64_checksum(file, self->count + 1), name};
    }
    return true;
}

wb_source *wb_p64_gate(const wb_source *bytes, const wb_p64_file *file) {
    static const wb_source_ops ops = {.prepare = prepare, .read = read_bytes, .destroy = destroy};
    gate *self = wb_source_new(sizeof *self, &ops, bytes->size);
    if (!self)
        return NULL;
    self->source.parent = wb_source_retain(bytes);
    self->source.data = bytes->data;
    self->source.mapping = bytes->mapping;
    self->source.grain = bytes->grain;
    self->source.file = bytes->file;
    self->source.file_offset = bytes->file_offset;
    if (list_blobs(self, file))
        return &self->source;
    wb_source_release(&self->source);
    return NULL;
}
