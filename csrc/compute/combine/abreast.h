/* Reading the same range of several tensors of one size, padded as codec/combine.h wants it. A
 * pass is cut into parts, one a task, and parts into tiles. No size depends on the threads. */
#ifndef WB_COMPUTE_COMBINE_ABREAST_H
#define WB_COMPUTE_COMBINE_ABREAST_H

#include "base/bytes.h"
#include "codec/combine.h"
#include "model/tensor.h"

enum { WB_LEAST_TILE = 2048 };

typedef struct wb_abreast {
    wb_tensor *const *tensors; /* prepared for values */
    size_t count;
    bool is_stored;    /* so any short range is cheap to read */
    size_t tile, part; /* in elements: multiples of WB_LEAST_TILE, and of the tile */
    uint64_t size, part_count;
    size_t scratch_size; /* bytes that hold a tile of each tensor */
} wb_abreast;

typedef struct wb_range {
    uint64_t first, end;
} wb_range;

wb_abreast wb_abreast_of(wb_tensor *const *tensors, size_t count);

/* Reads `length` values of each tensor, which is at most a tile. */
WB_CHECKED wb_status wb_abreast_read(const wb_abreast *self, uint64_t first, size_t length,
                                     void *scratch, wb_error *err);

static inline float *wb_abreast_values(const wb_abreast *self, void *scratch, size_t index) {
    return (float *)scratch + index * (self->tile + WB_COMBINE_PAD);
}

static inline wb_range wb_abreast_part(const wb_abreast *self, uint64_t index) {
    return (wb_range){index * self->part, wb_min((index + 1) * self->part, self->size)};
}

/* Of the tile that starts the span, or of what is left of that tile. */
static inline size_t wb_abreast_length(const wb_abreast *self, wb_range rest) {
    return wb_min(self->tile - rest.first % self->tile, rest.end - rest.first);
}

#endif
