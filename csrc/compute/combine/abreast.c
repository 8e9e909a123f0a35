#include "compute/combine/abreast.h"

enum {
    COMPUTED_TILE = 32 * 1024, /* floats: a lazy tensor is cheaper in longer runs */
    LEAST_PART = 256 * 1024,
};

wb_abreast wb_abreast_of(wb_tensor *const *tensors, size_t count) {
    wb_abreast self = {tensors, count, .is_stored = true, .size = tensors[0]->size};
    size_t step = 1;
    for (size_t i = 0; i < count; i++) {
        if (tensors[i]->streams[WB_STREAM_DATA]->data)
            continue;
        self.is_stored = false;
        step = wb_max(step, wb_tensor_step(tensors[i], COMPUTED_TILE));
    }
    self.tile = wb_round_up(wb_min(step, self.size + 1), WB_LEAST_TILE);
    self.part = wb_round_up(LEAST_PART, self.tile);
    self.part_count = wb_div_up(self.size, self.part);
    self.scratch_size = count * (self.tile + WB_COMBINE_PAD) * sizeof(float);
    return self;
}

/* The processor's own prefetcher stops at the end of each page, which is about one tile. */
static void prefetch_tile(const wb_tensor *tensor, uint64_t first) {
    const wb_source *data = tensor->streams[WB_STREAM_DATA];
    const wb_encoding *encoding = tensor->form.encoding;
    if (!wb_encoding_is_dense(encoding))
        return;
    uint64_t end = wb_min((first + WB_LEAST_TILE) * encoding->block_bytes, data->size);
    for (uint64_t at = first * encoding->block_bytes; at < end; at += 64)
        __builtin_prefetch(data->data + at, 0, 2);
}

wb_status wb_abreast_read(const wb_abreast *self, uint64_t first, size_t length, void *scratch,
                          wb_error *err) {
    for (size_t i = 0; i < self->count; i++) {
        float *values = wb_abreast_values(self, scratch, i);
        if (wb_tensor_values(self->tensors[i], first, length, values, err))
            return wb_tensor_blame(self->tensors[i], err);
        memset(values + length, 0, WB_COMBINE_PAD * sizeof *values);
        if (self->is_stored && length == self->tile)
            prefetch_tile(self->tensors[i], first + length);
    }
    return WB_OK;
}
