/* A tensor is a name, a form, and up to three streams of bytes that hold values in that form. */
#ifndef WB_MODEL_TENSOR_H
#define WB_MODEL_TENSOR_H

#include "codec/encoding.h"
#include "model/turn.h"

enum { WB_STREAM_COUNT = 3 };

/* HK's numbers, and one more for P64, whose writers may pad each row to whole blocks. */
typedef enum wb_layout {
    WB_ROW_MAJOR,
    WB_COL_MAJOR,
    WB_TILE_16X16,
    WB_TILE_16X8,
    WB_TILE_32X16,
    WB_BLOCK_SPARSE_2_4,
    WB_TILE_32X32,
    WB_TILE_64X64,
    WB_TILE_128X128,
    WB_BACKEND_LAYOUT,
    WB_PADDED_ROWS,
    WB_LAYOUT_COUNT
} wb_layout;

typedef struct wb_form {
    const wb_encoding *encoding;
    int ndim;
    uint64_t shape[WB_MAX_RANK];
    wb_layout layout;
    uint32_t foreign_code;        /* the ggml or P64 code behind WB_UNKNOWN */
    uint16_t group_size;          /* HK: elements a scale; 0 is the default of 32 */
    uint8_t sparsity_type;        /* HK's label, kept for rewriting */
    uint32_t sparsity_ratio_bits; /* likewise */
} wb_form;

struct wb_tensor {
    atomic_size_t references;
    wb_str name;
    wb_form form;
    uint64_t size;                       /* elements */
    wb_source *streams[WB_STREAM_COUNT]; /* only the data stream is never NULL */
    unsigned depth;                      /* the lazy tensors that a read passes through */

    /* Whoever makes the tensor may set these before sharing it. */
    bool has_crc;      /* its file stores the CRC-32C of its streams, one after the other */
    bool always_check; /* ... which even a plain read verifies first */
    uint32_t crc;
    bool has_source_offset;
    uint64_t source_offset; /* within the data region of the file that it first came from */
    wb_tensor *unrounded;   /* owned: the f32 values that it rounds, so that merges round once */
    wb_tensor *unadapted;   /* owned: its values before a merged update, to measure what survives */
    wb_tensor *unscaled; /* owned, as is the next: two tensors of its shape whose product it is */
    wb_tensor *factors;

    atomic_bool crc_verified;
    void *_Atomic packed_index; /* see model/packed.h; freed with free */
};

/* Checks that the streams are as large as the form needs; failures are WB_ERR_FORMAT and name the
 * tensor. The streams' references pass to the call, even when it fails, and a NULL data stream
 * counts as a failed allocation. Blocks run over the flattened tensor, and the last may be padded.
 */
WB_CHECKED wb_status wb_tensor_new(wb_str name, const wb_form *form,
                                   wb_source *const streams[WB_STREAM_COUNT], wb_tensor **out,
                                   wb_error *err);
/* The same, for the usual single stream. */
WB_CHECKED wb_status wb_tensor_of_source(wb_str name, const wb_form *form, wb_source *data,
                                         wb_tensor **out, wb_error *err);

/* The same bytes, and so the same checksum, under another name or shape, without companions. */
WB_CHECKED wb_status wb_tensor_relabel(const wb_tensor *tensor, wb_str name, const wb_form *form,
                                       wb_tensor **out, wb_error *err);

/* The same shape, row-major in another encoding. */
wb_form wb_form_as(const wb_form *form, const wb_encoding *encoding);
/* These two give false on overflow; the second also without a fixed geometry. */
bool wb_form_elements(const wb_form *form, uint64_t *out);
bool wb_form_bytes(const wb_form *form, uint64_t *out);
bool wb_form_same_shape(const wb_form *a, const wb_form *b);
bool wb_form_equal(const wb_form *a, const wb_form *b); /* labels aside */
/* The last axis; 1 for a scalar. */
uint64_t wb_form_row_length(const wb_form *form);
/* Row-major, and each row a whole number of dense elements or blocks: what ggml requires. */
bool wb_form_is_plain(const wb_form *form);

/* For a caller's arguments. */
WB_CHECKED wb_status wb_form_set_shape(wb_form *form, int ndim, const uint64_t *shape,
                                       wb_error *err);
WB_CHECKED wb_status wb_form_require_whole_blocks(const wb_form *form, wb_error *err);

const char *wb_layout_name(wb_layout layout);

typedef struct wb_shape_text {
    char text[WB_MAX_RANK * 22 + 3];
} wb_shape_text;

wb_shape_text wb_form_shape_text(const wb_form *form); /* "[768, 2304]" */

/* The unrounded values behind it if it has any, or else the tensor itself. */
static inline const wb_tensor *wb_tensor_exact(const wb_tensor *tensor) {
    return tensor->unrounded ? tensor->unrounded : tensor;
}

uint64_t wb_tensor_nbytes(const wb_tensor *tensor);
/* Whether both read the very same stored bytes in the same form, as tied weights do. */
bool wb_tensor_same_storage(const wb_tensor *a, const wb_tensor *b);
/* For refusing its values: WB_ERR_DATA if it derives from a file, or else WB_ERR_ARGUMENT. */
wb_status wb_tensor_status_for_values(const wb_tensor *tensor);
/* Starts the message with the tensor's file and name, unless it already has a file. Returns the
 * error's status, where WB_ERR_DATA has become the status for the tensor's values. */
wb_status wb_tensor_blame(const wb_tensor *tensor, wb_error *err);

/* Must succeed before the streams are read. It is cheap the second time. */
WB_CHECKED wb_status wb_tensor_prepare(const wb_tensor *tensor, const wb_pass *pass, wb_error *err);
/* What wb_tensor_prepare would refuse, for a caller that reads nothing. */
WB_CHECKED wb_status wb_tensor_validate(const wb_tensor *tensor, bool check, const wb_run *run,
                                        wb_error *err);
/* wb_tensor_prepare, for an input of a source. */
WB_CHECKED wb_status wb_tensor_prepare_input(const wb_tensor *tensor, const wb_pass *pass,
                                             wb_error *err);
/* The same, for a caller that copies the bytes and compares the tensor's own CRC itself. */
WB_CHECKED wb_status wb_tensor_prepare_streams(const wb_tensor *tensor, const wb_pass *pass,
                                               wb_error *err);
/* wb_tensor_prepare, which fails with WB_ERR_UNSUPPORTED unless the tensor's values can be decoded.
 */
WB_CHECKED wb_status wb_tensor_prepare_values(const wb_tensor *tensor, const wb_pass *pass,
                                              wb_error *err);
/* That refusal alone, which reads nothing. */
WB_CHECKED wb_status wb_tensor_require_values(const wb_tensor *tensor, wb_error *err);
/* A whole number of grains near `wanted` elements: a good step for a loop over the values. */
size_t wb_tensor_step(const wb_tensor *tensor, size_t wanted);
/* Decodes an in-bounds range of a tensor that is prepared for values, on the calling thread. */
WB_CHECKED wb_status wb_tensor_values(const wb_tensor *tensor, uint64_t first, size_t count,
                                      float *out, wb_error *err);

#endif
