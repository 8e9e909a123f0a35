/* Elements that lie elsewhere than row-major order puts them: by columns, in tiles, or in rows
 * that are each padded to whole blocks. */
#include <inttypes.h>

#include "codec/decode.h"
#include "model/packed/forms.h"

/* Tiles follow one another by rows, as do the elements of each. The matrix is padded to fit. */
static const struct tile {
    uint8_t rows, columns;
} tiles[WB_LAYOUT_COUNT] = {
    [WB_TILE_16X16] = {16, 16}, [WB_TILE_16X8] = {16, 8},   [WB_TILE_32X16] = {32, 16},
    [WB_TILE_32X32] = {32, 32}, [WB_TILE_64X64] = {64, 64}, [WB_TILE_128X128] = {128, 128},
};

bool wb_packed_is_reordered(const wb_form *form) {
    return wb_encoding_is_dense(form->encoding) &&
           (form->layout == WB_COL_MAJOR || (tiles[form->layout].rows && form->ndim == 2));
}

static wb_status expect_product(const wb_tensor *tensor, uint64_t a, uint64_t b,
                                uint64_t unit_bytes, wb_error *err) {
    uint64_t size;
    if (wb_mul(a, b, &size) && wb_mul(size, unit_bytes, &size))
        return wb_packed_expect(tensor, size, err);
    return wb_fail(err, WB_ERR_FORMAT, "the shape %s is too large",
                   wb_form_shape_text(&tensor->form).text);
}

static wb_status check_reordered(const wb_tensor *tensor, wb_error *err) {
    const wb_form *form = &tensor->form;
    struct tile tile = tiles[form->layout];
    uint64_t width = form->encoding->block_bytes;
    if (form->layout == WB_COL_MAJOR)
        return expect_product(tensor, tensor->size, 1, width, err);
    return expect_product(tensor, wb_div_up(form->shape[0], tile.rows),
                          wb_div_up(form->shape[1], tile.columns), width * tile.rows * tile.columns,
                          err);
}

/* Part of a row: `count` runs of `length` elements, the first at `start`, `stride` apart. */
typedef struct runs {
    uint64_t start, stride, length, count;
} runs;

static runs locate_in_columns(const wb_tensor *tensor, uint64_t first, uint64_t count) {
    const wb_form *form = &tensor->form;
    uint64_t row_length = wb_form_row_length(form), start = 0, rest = first;
    for (int axis = form->ndim - 1; axis >= 0; axis--) {
        start = start * form->shape[axis] + rest % form->shape[axis];
        rest /= form->shape[axis];
    }
    return (runs){start, tensor->size / row_length, 1,
                  wb_min(count, row_length - first % row_length)};
}

static runs locate_in_tiles(const wb_form *form, uint64_t first, uint64_t count) {
    struct tile tile = tiles[form->layout];
    uint64_t row = first / form->shape[1], column = first % form->shape[1];
    uint64_t area = (uint64_t)tile.rows * tile.columns, lead = column % tile.columns;
    uint64_t index =
        row / tile.rows * wb_div_up(form->shape[1], tile.columns) + column / tile.columns;
    uint64_t start = index * area + row % tile.rows * tile.columns + lead;
    count = wb_min(count, form->shape[1] - column);
    if (lead || count < tile.columns)
        return (runs){start, area, wb_min(count, tile.columns - lead), 1};
    return (runs){start, area, tile.columns, count / tile.columns};
}

static inline void copy_runs(const char *from, size_t stride, size_t size, size_t count, char *to) {
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * size, from + i * stride, size);
}

static wb_status read_runs(const wb_source *source, runs part, size_t width, char *out,
                           wb_error *err) {
    size_t at = part.start * width, stride = part.stride * width, size = part.length * width;
    wb_source_visit(source, at, size, part.count, stride);
    if (!source->data)
        for (size_t i = 0; i < part.count; i++)
            WB_TRY(wb_source_read(source, at + i * stride, size, out + i * size, err));
    else if (size == 4) /* constant sizes, so that a column's element is one move */
        copy_runs(source->data + at, stride, 4, part.count, out);
    else if (size == 2)
        copy_runs(source->data + at, stride, 2, part.count, out);
    else
        copy_runs(source->data + at, stride, size, part.count, out);
    return WB_OK;
}

wb_status wb_packed_gather(const wb_tensor *tensor, uint64_t first, size_t count, void *out,
                           wb_error *err) {
    size_t width = tensor->form.encoding->block_bytes;
    for (size_t done = 0; done < count;) {
        runs part = tensor->form.layout == WB_COL_MAJOR
                        ? locate_in_columns(tensor, first + done, count - done)
                        : locate_in_tiles(&tensor->form, first + done, count - done);
        WB_TRY(read_runs(tensor->streams[WB_STREAM_DATA], part, width, (char *)out + done * width,
                         err));
        done += part.length * part.count;
    }
    return WB_OK;
}

static wb_status reordered_piece(const wb_tensor *tensor, uint64_t first, size_t *count, float *out,
                                 wb_error *err) {
    float bytes[WB_PIECE];
    *count = wb_min(*count, sizeof bytes / tensor->form.encoding->block_bytes);
    WB_TRY(wb_packed_gather(tensor, first, *count, bytes, err));
    wb_decode(tensor->form.encoding, bytes, *count, WB_ENCODING(WB_F32), out, false);
    return WB_OK;
}

const wb_packed_form wb_packed_reordered = {check_reordered, NULL, reordered_piece};

static wb_status check_padded(const wb_tensor *tensor, wb_error *err) {
    const wb_encoding *encoding = tensor->form.encoding;
    uint64_t length = wb_form_row_length(&tensor->form);
    return expect_product(tensor, length ? tensor->size / length : 0,
                          wb_div_up(length, encoding->block_elements), encoding->block_bytes, err);
}

static wb_status padded_piece(const wb_tensor *tensor, uint64_t first, size_t *count, float *out,
                              wb_error *err) {
    const wb_encoding *encoding = tensor->form.encoding;
    float scratch[WB_PIECE], values[WB_PIECE];
    uint64_t length = wb_form_row_length(&tensor->form), column = first % length;
    size_t block = encoding->block_elements, lead = column % block;
    size_t room = wb_min(WB_PIECE / block, sizeof scratch / encoding->block_bytes) * block;
    *count = wb_min(*count, wb_min(length - column, room - lead));

    const uint8_t *bytes;
    size_t blocks = wb_div_up(lead + *count, block);
    uint64_t index = first / length * wb_div_up(length, block) + column / block;
    WB_TRY(wb_packed_view(tensor, WB_STREAM_DATA, index * encoding->block_bytes,
                          blocks * encoding->block_bytes, scratch, &bytes, err));
    wb_decode(encoding, bytes, blocks, WB_ENCODING(WB_F32), values, false);
    memcpy(out, values + lead, *count * sizeof *out);
    return WB_OK;
}

const wb_packed_form wb_packed_padded = {check_padded, NULL, padded_piece};
