/* HK's sparse forms. Each runs over one stream: first the positions, then the values. */
#include <inttypes.h>
#include <stdlib.h>

#include "codec/decode.h"
#include "model/packed/forms.h"
#include "os/parallel.h"

/* ---- Bitmask: a bit for each element, then a value for each bit that is set -------------------
 * The mask starts at the low bit and is padded to four bytes, and the values are f32. HK's Python
 * reader takes sparse_f16 otherwise: high bit first, no padding, f16. The size tells which. */

typedef struct mask_index {
    bool half;
    uint64_t values_at;
    uint64_t before[]; /* set bits before each piece */
} mask_index;

static uint64_t count_bits(const uint8_t *bytes, size_t size) {
    uint64_t count = 0;
    size_t at = 0;
    for (; at + 8 <= size; at += 8)
        count += (uint64_t)__builtin_popcountll(wb_load_u64(bytes + at));
    for (; at < size; at++)
        count += (uint64_t)__builtin_popcount(bytes[at]);
    return count;
}

/* Among the first `bits` of a mask. */
static uint64_t count_set(const uint8_t *mask, uint64_t bits, bool high_first) {
    unsigned tail = bits % 8, used = high_first ? 0xFF00u >> tail : (1u << tail) - 1;
    return count_bits(mask, bits / 8) +
           (tail ? (uint64_t)__builtin_popcount(mask[bits / 8] & used) : 0);
}

bool wb_packed_fits_bitmask(wb_str bytes, uint64_t elements) {
    uint64_t values_at = wb_sparse_values_at(elements);
    return bytes.size >= values_at &&
           bytes.size - values_at == 4 * count_set((const uint8_t *)bytes.data, elements, false);
}

static wb_status check_bitmask(const wb_tensor *tensor, wb_error *err) {
    uint64_t size = wb_packed_data_size(tensor), mask = wb_div_up(tensor->size, 8);
    if (size >= mask)
        return WB_OK;
    return wb_fail(err, WB_ERR_FORMAT,
                   "the mask for shape %s alone takes %" PRIu64 " bytes, but it has %" PRIu64,
                   wb_form_shape_text(&tensor->form).text, mask, size);
}

static wb_status index_bitmask(const wb_tensor *tensor, const wb_run *run, void **out,
                               wb_error *err) {
    uint64_t pieces = wb_div_up(tensor->size, WB_PIECE), set = 0, set_high_first = 0;
    mask_index *index = *out = malloc(sizeof *index + pieces * sizeof index->before[0]);
    if (!index)
        return wb_fail_memory(err);
    for (uint64_t piece = 0; piece < pieces; piece++) {
        uint8_t scratch[WB_PIECE / 8];
        const uint8_t *mask;
        uint64_t first = piece * WB_PIECE, bits = wb_min(WB_PIECE, tensor->size - first);
        WB_TRY(wb_packed_view(tensor, WB_STREAM_DATA, first / 8, wb_div_up(bits, 8), scratch, &mask,
                              err));
        index->before[piece] = set;
        if (piece + 1 == pieces)
            set_high_first = set + count_set(mask, bits, true);
        set += count_set(mask, bits, false);
        if (piece % 1024 == 1023)
            WB_TRY(wb_run_tick(run, piece, pieces, err));
    }

    uint64_t size = wb_packed_data_size(tensor), mask_size = wb_div_up(tensor->size, 8);
    uint64_t expected = wb_sparse_values_at(tensor->size) + 4 * set;
    index->half = size != expected && tensor->form.encoding->id == WB_SPARSE_F16 &&
                  size == mask_size + 2 * set_high_first;
    index->values_at = index->half ? mask_size : wb_sparse_values_at(tensor->size);
    if (index->half || size == expected)
        return WB_OK;
    return wb_fail(err, WB_ERR_FORMAT,
                   "its mask marks %" PRIu64 " values, for %" PRIu64 " bytes in all, but it has "
                   "%" PRIu64 ": it is damaged",
                   set, expected, size);
}

static uint8_t reverse_bits(unsigned byte) {
    byte = (byte & 0x0F) << 4 | byte >> 4;
    byte = (byte & 0x33) << 2 | (byte >> 2 & 0x33);
    return (uint8_t)((byte & 0x55) << 1 | (byte >> 1 & 0x55));
}

/* Spreads `values` over the set bits of [from, to). The mask is in whole words. */
static void scatter(const uint8_t *mask, size_t from, size_t to, const uint8_t *values,
                    float *out) {
    memset(out, 0, (to - from) * sizeof *out);
    for (size_t base = from / 64 * 64; base < to; base += 64) {
        uint64_t word = wb_load_u64(mask + base / 8);
        if (base < from)
            word &= UINT64_MAX << (from - base);
        if (to - base < 64)
            word &= ~(UINT64_MAX << (to - base));
        for (; word; word &= word - 1, values += 4)
            memcpy(&out[base + (size_t)__builtin_ctzll(word) - from], values, 4);
    }
}

static wb_status bitmask_piece(const wb_tensor *tensor, uint64_t first, size_t *count, float *out,
                               wb_error *err) {
    const mask_index *index = atomic_load(&tensor->packed_index);
    size_t from = first % WB_PIECE, width = index->half ? 2 : 4;
    *count = wb_min(*count, WB_PIECE - from);
    size_t to = from + *count, mask_size = wb_div_up(to, 8);

    uint8_t mask[WB_PIECE / 8] = {0};
    WB_TRY(
        wb_source_read(tensor->streams[WB_STREAM_DATA], (first - from) / 8, mask_size, mask, err));
    for (size_t i = 0; index->half && i < mask_size; i++)
        mask[i] = reverse_bits(mask[i]);
    uint64_t skipped = count_set(mask, from, false), set = count_set(mask, to, false) - skipped;

    float scratch[WB_PIECE], widened[WB_PIECE];
    const uint8_t *values;
    uint64_t at = index->values_at + (index->before[first / WB_PIECE] + skipped) * width;
    WB_TRY(wb_packed_view(tensor, WB_STREAM_DATA, at, set * width, scratch, &values, err));
    if (index->half)
        wb_decode(WB_ENCODING(WB_F16), values, set, WB_ENCODING(WB_F32), widened, false);
    scatter(mask, from, to, index->half ? (const uint8_t *)widened : values, out);
    return WB_OK;
}

const wb_packed_form wb_packed_bitmask = {check_bitmask, index_bitmask, bitmask_piece};

/* ---- 2:4: a nibble of two positions for each four elements, padded to four bytes, then two f32
 * for each nibble. Where both positions are the same, the second value stands. */

static wb_status check_2_4(const wb_tensor *tensor, wb_error *err) {
    if (tensor->size % 4)
        return wb_fail(err, WB_ERR_FORMAT,
                       "sparse_2_4 holds whole groups of four elements, and shape %s does not",
                       wb_form_shape_text(&tensor->form).text);
    return wb_packed_expect(tensor, wb_sparse_values_at(tensor->size) + 2 * tensor->size, err);
}

static wb_status piece_2_4(const wb_tensor *tensor, uint64_t first, size_t *count, float *out,
                           wb_error *err) {
    /* A byte of positions covers eight elements; less than that goes by way of `part`. */
    size_t lead = first % 8;
    bool whole = lead == 0 && *count >= 8;
    *count = whole ? wb_min(*count, WB_PIECE) / 8 * 8 : wb_min(*count, 8 - lead);
    size_t groups = wb_div_up(lead + *count, 4);

    uint8_t position_scratch[WB_PIECE / 8];
    float value_scratch[WB_PIECE / 2], part[8], *to = whole ? out : part;
    const uint8_t *positions, *values;
    WB_TRY(wb_packed_view(tensor, WB_STREAM_DATA, first / 8, wb_div_up(groups, 2), position_scratch,
                          &positions, err));
    WB_TRY(wb_packed_view(tensor, WB_STREAM_DATA,
                          wb_sparse_values_at(tensor->size) + (first - lead) * 2, groups * 8,
                          value_scratch, &values, err));
    memset(to, 0, groups * 4 * sizeof *to);
    for (size_t g = 0; g < groups; g++) {
        unsigned nibble = positions[g / 2] >> (g % 2 * 4);
        memcpy(&to[4 * g + (nibble & 3)], values + 8 * g, 4);
        memcpy(&to[4 * g + (nibble >> 2 & 3)], values + 8 * g + 4, 4);
    }
    if (!whole)
        memcpy(out, part + lead, *count * sizeof *out);
    return WB_OK;
}

const wb_packed_form wb_packed_2_4 = {check_2_4, NULL, piece_2_4};

/* ---- Block sparse rows: u16 height, u16 width, u32 pointer count, u32 block count, then the u32
 * row pointers, each block's u32 column, and each block's f32 values. 1 x 1 blocks are CSR. */

enum { BSR_HEADER = 12 };

typedef struct bsr {
    uint64_t height, width, pointers, blocks;
    uint64_t columns_at, values_at;
} bsr;

static bool parse_bsr(const void *header, uint64_t size, const wb_form *form, bsr *out) {
    const char *bytes = header;
    *out = (bsr){.height = wb_load_u16(bytes),
                 .width = wb_load_u16(bytes + 2),
                 .pointers = wb_load_u32(bytes + 4),
                 .blocks = wb_load_u32(bytes + 8)};
    out->columns_at = BSR_HEADER + 4 * out->pointers;
    out->values_at = out->columns_at + 4 * out->blocks;
    uint64_t values;
    return out->height && out->width && out->pointers && form->shape[1] % out->width == 0 &&
           form->shape[0] == (out->pointers - 1) * out->height &&
           wb_mul(out->blocks, out->height * out->width * 4, &values) && size >= out->values_at &&
           size - out->values_at == values;
}

bool wb_packed_fits_bsr(wb_str bytes, const wb_form *form) {
    bsr parsed;
    return form->ndim == 2 && bytes.size >= BSR_HEADER &&
           parse_bsr(bytes.data, bytes.size, form, &parsed);
}

static wb_status fail_bsr(const char *what, wb_error *err) {
    return wb_fail(err, WB_ERR_FORMAT, "its bsr %s: it is damaged", what);
}

static wb_status fail_bsr_header(wb_error *err) {
    return fail_bsr("header does not agree with its shape and size", err);
}

static wb_status check_bsr(const wb_tensor *tensor, wb_error *err) {
    if (tensor->form.ndim != 2)
        return wb_fail(err, WB_ERR_FORMAT, "bsr holds a matrix, not shape %s",
                       wb_form_shape_text(&tensor->form).text);
    /* Only the header bounds the shape, so it is looked at now wherever that costs no read. */
    const wb_source *data = tensor->streams[WB_STREAM_DATA];
    bool fits = data->data ? wb_packed_fits_bsr(wb_source_str(data), &tensor->form)
                           : data->size >= BSR_HEADER;
    return fits ? WB_OK : fail_bsr_header(err);
}

/* Checks `count` u32 at `at`: each is below `limit`, and with `rising` none is below the last. */
static wb_status check_indices(const wb_tensor *tensor, uint64_t at, uint64_t count, uint64_t limit,
                               bool rising, wb_error *err) {
    uint32_t indices[WB_PIECE], last = 0;
    for (uint64_t done = 0; done < count; done += WB_PIECE) {
        size_t piece = wb_min(WB_PIECE, count - done);
        WB_TRY(wb_source_read(tensor->streams[WB_STREAM_DATA], at + 4 * done, 4 * piece, indices,
                              err));
        for (size_t i = 0; i < piece; last = indices[i++]) {
            if (rising &&
                (indices[i] >= limit || indices[i] < last || (done + i == 0 && indices[i])))
                return fail_bsr("row pointers do not rise from 0 to the block count", err);
            if (indices[i] >= limit)
                return fail_bsr("column indices reach past the last column", err);
        }
    }
    if (rising && last != limit - 1)
        return fail_bsr("row pointers stop short of the block count", err);
    return WB_OK;
}

static wb_status index_bsr(const wb_tensor *tensor, const wb_run *run, void **out, wb_error *err) {
    (void)run;
    char header[BSR_HEADER];
    bsr *matrix = *out = malloc(sizeof *matrix);
    if (!matrix)
        return wb_fail_memory(err);
    WB_TRY(wb_source_read(tensor->streams[WB_STREAM_DATA], 0, sizeof header, header, err));
    if (!parse_bsr(header, wb_packed_data_size(tensor), &tensor->form, matrix))
        return fail_bsr_header(err);
    WB_TRY(check_indices(tensor, BSR_HEADER, matrix->pointers, matrix->blocks + 1, true, err));
    return check_indices(tensor, matrix->columns_at, matrix->blocks,
                         tensor->form.shape[1] / matrix->width, false, err);
}

/* One row, or part of one. */
static wb_status bsr_piece(const wb_tensor *tensor, uint64_t first, size_t *count, float *out,
                           wb_error *err) {
    const bsr *matrix = atomic_load(&tensor->packed_index);
    const wb_source *data = tensor->streams[WB_STREAM_DATA];
    uint64_t length = tensor->form.shape[1], row = first / length, from = first % length;
    *count = wb_min(*count, length - from);
    memset(out, 0, *count * sizeof *out);

    uint32_t range[2], columns[WB_PIECE];
    WB_TRY(wb_source_read(data, BSR_HEADER + row / matrix->height * 4, sizeof range, range, err));
    if (range[1] > matrix->blocks)
        return fail_bsr("row pointers changed while it was open", err);
    for (uint64_t block = range[0]; block < range[1]; block++) {
        size_t slot = (block - range[0]) % WB_PIECE;
        if (slot == 0)
            WB_TRY(wb_source_read(data, matrix->columns_at + 4 * block,
                                  4 * wb_min(WB_PIECE, range[1] - block), columns, err));
        uint64_t left = columns[slot] * matrix->width;
        uint64_t start = wb_max(left, from), end = wb_min(left + matrix->width, from + *count);
        uint64_t value = (block * matrix->height + row % matrix->height) * matrix->width;
        if (start < end)
            WB_TRY(wb_source_read(data, matrix->values_at + 4 * (value + start - left),
                                  4 * (end - start), out + (start - from), err));
    }
    return WB_OK;
}

const wb_packed_form wb_packed_bsr = {check_bsr, index_bsr, bsr_piece};
