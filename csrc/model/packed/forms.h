/* What the files of this folder share with each other and with their encoders. */
#ifndef WB_MODEL_PACKED_FORMS_H
#define WB_MODEL_PACKED_FORMS_H

#include "base/bytes.h"
#include "model/packed.h"

/* Values handled at a time, on the stack. */
enum { WB_PIECE = 4096 };

typedef struct wb_packed_form {
    wb_status (*check)(const wb_tensor *tensor, wb_error *err);
    /* Optional: validates the contents, and gives a block from malloc for `packed_index`. */
    wb_status (*index)(const wb_tensor *tensor, const wb_run *run, void **out, wb_error *err);
    /* Decodes the start of a range that is not empty, and says in `*count` how far it came. */
    wb_status (*piece)(const wb_tensor *tensor, uint64_t first, size_t *count, float *out,
                       wb_error *err);
} wb_packed_form;

extern const wb_packed_form wb_packed_scaled, wb_packed_ternary, wb_packed_bitmask, wb_packed_2_4,
    wb_packed_bsr, wb_packed_reordered, wb_packed_padded;

static inline uint64_t wb_packed_data_size(const wb_tensor *tensor) {
    return tensor->streams[WB_STREAM_DATA]->size;
}

/* Fails unless the data stream has this size. */
WB_CHECKED wb_status wb_packed_expect(const wb_tensor *tensor, uint64_t size, wb_error *err);
/* wb_source_view, for a range that comes from the stream's own contents and may be out of bounds.
 */
WB_CHECKED wb_status wb_packed_view(const wb_tensor *tensor, wb_stream stream, uint64_t offset,
                                    size_t size, void *scratch, const uint8_t **out, wb_error *err);

/* Where a bitmask's or a 2:4 tensor's values start: both spend a bit an element on positions. */
static inline uint64_t wb_sparse_values_at(uint64_t elements) {
    return wb_div_up(elements, 32) * 4;
}

/* Whether it is dense, and in tiles or columns whose order is known. */
bool wb_packed_is_reordered(const wb_form *form);
/* The stored bytes of a range of such a tensor's elements, in row-major order. */
WB_CHECKED wb_status wb_packed_gather(const wb_tensor *tensor, uint64_t first, size_t count,
                                      void *out, wb_error *err);

/* A source computed from inputs[0]; NULL when memory runs out. */
void *wb_packed_source(size_t struct_size, const wb_source_ops *ops, const wb_tensor *input,
                       uint64_t size, size_t unit);

#endif
