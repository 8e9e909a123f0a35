#include "model/source.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "model/tensor.h"
#include "os/scan.h"

enum { USUAL_INPUTS = 3, LARGEST_GRAIN = 4 << 20 };

void *wb_source_new_with_inputs(size_t struct_size, const wb_source_ops *ops, uint64_t size,
                                size_t input_count) {
    size_t inputs_at = wb_round_up(struct_size, sizeof(wb_tensor *));
    wb_source *source = calloc(1, inputs_at + wb_max(input_count, 1) * sizeof(wb_tensor *));
    if (source) {
        source->ops = ops;
        atomic_init(&source->references, 1);
        source->size = size;
        source->unit = 1;
        source->inputs = (void *)((char *)source + inputs_at);
        source->input_count = input_count;
    }
    return source;
}

void *wb_source_new(size_t struct_size, const wb_source_ops *ops, uint64_t size) {
    return wb_source_new_with_inputs(struct_size, ops, size, USUAL_INPUTS);
}

wb_source *wb_source_retain(const wb_source *source) {
    wb_source *shared = (wb_source *)source;
    if (shared)
        atomic_fetch_add_explicit(&shared->references, 1, memory_order_relaxed);
    return shared;
}

void wb_source_release(wb_source *source) {
    if (!source || atomic_fetch_sub(&source->references, 1) != 1)
        return;
    if (atomic_load(&source->loaded))
        source->ops->unload(atomic_load(&source->loaded));
    if (source->ops->destroy)
        source->ops->destroy(source);
    wb_source_release(source->parent);
    for (size_t i = 0; i < source->input_count; i++)
        wb_tensor_release(source->inputs[i]);
    free(source);
}

size_t wb_source_grain(const wb_source *source) {
    return wb_round_up(wb_max(source->grain, 1), source->unit);
}

void wb_source_raise_grain(wb_source *source, uint64_t wanted) {
    source->grain = wb_max(source->grain, wb_min(wanted, LARGEST_GRAIN));
}

void wb_source_inherit_grain(wb_source *source, const wb_source *input) {
    if (input->data || !input->size)
        return;
    __uint128_t share = (__uint128_t)source->size * wb_min(wb_source_grain(input), input->size);
    wb_source_raise_grain(source, (uint64_t)((share + input->size - 1) / input->size));
}

size_t wb_source_step(const wb_source *source, size_t wanted) {
    size_t grain = wb_source_grain(source);
    return wb_max(wanted / grain, 1) * grain;
}

size_t wb_source_task_size(const wb_source *source) {
    return wb_source_step(source, source->data ? WB_TASK_BYTES : WB_CACHED_TASK_BYTES);
}

/* For a range that splits a unit or goes to an odd address: whole units into a buffer first. */
static wb_status read_bounced(const wb_source *source, uint64_t offset, size_t size, char *out,
                              wb_error *err) {
    size_t step = wb_round_up(wb_min(size + source->unit, 1 << 16), source->unit);
    char *bounce = malloc(step);
    wb_status status = bounce ? WB_OK : wb_fail_memory(err);
    while (size && !status) {
        uint64_t lead = offset % source->unit, start = offset - lead;
        size_t wanted = wb_min(size, step - lead);
        size_t span = wb_min(wb_round_up(lead + wanted, source->unit), source->size - start);
        status = source->ops->read(source, start, span, bounce, err);
        if (!status)
            memcpy(out, bounce + lead, wanted);
        out += wanted;
        offset += wanted;
        size -= wanted;
    }
    free(bounce);
    return status;
}

void wb_source_visit(const wb_source *source, uint64_t offset, size_t run, size_t count,
                     size_t stride) {
    if (source->mapping)
        wb_scan_visit(source->mapping, source->data + offset, (count - 1) * stride + run,
                      count * run);
}

wb_status wb_source_read(const wb_source *source, uint64_t offset, size_t size, void *out,
                         wb_error *err) {
    if (size == 0)
        return WB_OK;
    if (source->data) {
        wb_source_visit(source, offset, size, 1, 0);
        memcpy(out, source->data + offset, size);
        return WB_OK;
    }
    uint64_t end = offset + size;
    bool whole = offset % source->unit == 0 && (end % source->unit == 0 || end == source->size);
    bool aligned = source->unit % sizeof(float) != 0 || (uintptr_t)out % sizeof(float) == 0;
    if (whole && aligned)
        return source->ops->read(source, offset, size, out, err);
    return read_bounced(source, offset, size, out, err);
}

wb_status wb_source_view(const wb_source *source, uint64_t offset, size_t size, void *scratch,
                         const void **out, wb_error *err) {
    wb_source_visit(source, offset, size, 1, 0);
    *out = source->data ? source->data + offset : scratch;
    return source->data ? WB_OK : wb_source_read(source, offset, size, scratch, err);
}

typedef struct slice {
    wb_source source;
    uint64_t start;
} slice;

static wb_status read_slice(const wb_source *source, uint64_t offset, size_t size, void *out,
                            wb_error *err) {
    return wb_source_read(source->parent, ((const slice *)source)->start + offset, size, out, err);
}

wb_source *wb_source_slice(const wb_source *parent, uint64_t offset, uint64_t size) {
    static const wb_source_ops ops = {.read = read_slice};
    slice *part = wb_source_new(sizeof *part, &ops, size);
    if (!part)
        return NULL;
    part->start = offset;
    part->source.parent = wb_source_retain(parent);
    part->source.data = parent->data ? parent->data + offset : NULL;
    part->source.grain = parent->data ? 0 : wb_source_grain(parent);
    part->source.mapping = parent->mapping;
    part->source.file = parent->file;
    part->source.file_offset = parent->file_offset + offset;
    return &part->source;
}

typedef struct borrowed {
    wb_source source;
    wb_memory memory;
} borrowed;

static void give_back(wb_memory memory) {
    if (memory.release)
        memory.release(memory.owner);
}

static void destroy_borrowed(wb_source *source) {
    give_back(((borrowed *)source)->memory);
}

wb_source *wb_source_of_memory(wb_memory memory) {
    static const wb_source_ops ops = {.destroy = destroy_borrowed};
    borrowed *held = wb_source_new(sizeof *held, &ops, memory.size);
    if (!held) {
        give_back(memory);
        return NULL;
    }
    held->memory = memory;
    held->source.data = memory.data ? memory.data : "";
    return &held->source;
}

typedef struct file_bytes {
    wb_source source;
    wb_file *file;
    char *copy;
} file_bytes;

static void destroy_file_bytes(wb_source *source) {
    file_bytes *bytes = (file_bytes *)source;
    wb_mapping_release(source->mapping);
    wb_file_close(bytes->file);
    free(bytes->copy);
}

static wb_status load_file(file_bytes *bytes, bool map, wb_error *err) {
    uint64_t size = bytes->source.size;
    if (map && size) {
        WB_TRY(wb_file_map(bytes->file, 0, size, false, &bytes->source.mapping, err));
        bytes->source.data = bytes->source.mapping->data;
        return WB_OK;
    }
    bytes->source.data = bytes->copy = wb_alloc(size);
    return bytes->copy ? wb_file_read(bytes->file, 0, bytes->copy, size, err) : wb_fail_memory(err);
}

wb_status wb_source_of_file(wb_file *file, uint64_t size, bool map, wb_source **out,
                            wb_error *err) {
    static const wb_source_ops ops = {.destroy = destroy_file_bytes};
    file_bytes *bytes = wb_source_new(sizeof *bytes, &ops, size);
    if (!bytes) {
        wb_file_close(file);
        return wb_fail_memory(err);
    }
    bytes->source.file = bytes->file = file;
    wb_status status = load_file(bytes, map, err);
    if (status)
        wb_source_release(&bytes->source);
    else
        *out = &bytes->source;
    return status;
}
