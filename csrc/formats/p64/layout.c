#include "formats/p64/layout.h"

#include <math.h>
#include <stdlib.h>

wb_p64_header wb_p64_load_header(wb_str record) {
    wb_cursor cursor = wb_cursor_over(record);
    wb_p64_header header;
    wb_cursor_take(&cursor, sizeof WB_P64_MAGIC);
    header.version = wb_cursor_u16(&cursor);
    header.flags = wb_cursor_u16(&cursor);
    header.schedule = wb_cursor_u32(&cursor);
    header.table = wb_cursor_u32(&cursor);
    header.tokenizer = wb_cursor_u32(&cursor);
    header.hparams = wb_cursor_u32(&cursor);
    header.strings = wb_cursor_u32(&cursor);
    header.checksums = wb_cursor_u32(&cursor);
    header.manifold = wb_cursor_u32(&cursor);
    header.count = wb_cursor_u32(&cursor);
    header.page_size = wb_cursor_u32(&cursor);
    return header;
}

void wb_p64_put_header(wb_buffer *out, const wb_p64_header *header) {
    const uint32_t words[] = {header->schedule, header->table,   header->tokenizer,
                              header->hparams,  header->strings, header->checksums,
                              header->manifold, header->count,   header->page_size};
    wb_buffer_put(out, WB_P64_MAGIC, sizeof WB_P64_MAGIC);
    wb_buffer_put_uint(out, header->version, 2);
    wb_buffer_put_uint(out, header->flags, 2);
    wb_buffer_put(out, words, sizeof words);
}

wb_p64_entry wb_p64_load_entry(wb_str record) {
    wb_cursor cursor = wb_cursor_over(record);
    wb_p64_entry entry = {.name_offset = wb_cursor_u32(&cursor)};
    entry.role = wb_cursor_u16(&cursor);
    entry.dtype = wb_cursor_u16(&cursor);
    entry.manifold = wb_cursor_u32(&cursor);
    entry.rank = wb_cursor_u32(&cursor);
    for (int axis = 0; axis < WB_P64_MAX_RANK; axis++)
        entry.dimensions[axis] = wb_cursor_u32(&cursor);
    entry.offset = wb_cursor_u32(&cursor);
    entry.size = wb_cursor_u32(&cursor);
    entry.source_offset = wb_cursor_u64(&cursor);
    entry.hash = wb_cursor_u64(&cursor);
    return entry;
}

void wb_p64_put_entry(wb_buffer *out, const wb_p64_entry *entry) {
    wb_buffer_put_uint(out, entry->name_offset, 4);
    wb_buffer_put_uint(out, entry->role, 2);
    wb_buffer_put_uint(out, entry->dtype, 2);
    wb_buffer_put_uint(out, entry->manifold, 4);
    wb_buffer_put_uint(out, entry->rank, 4);
    wb_buffer_put(out, entry->dimensions, sizeof entry->dimensions);
    wb_buffer_put_uint(out, entry->offset, 4);
    wb_buffer_put_uint(out, entry->size, 4);
    wb_buffer_put_uint(out, entry->source_offset, 8);
    wb_buffer_put_uint(out, entry->hash, 8);
    wb_buffer_pad(out, WB_P64_RECORD, 0);
}

wb_p64_schedule_row wb_p64_load_schedule_row(wb_str record) {
    wb_cursor cursor = wb_cursor_over(record);
    wb_p64_schedule_row row = {.layer = wb_cursor_u32(&cursor)};
    row.begin = wb_cursor_u32(&cursor);
    row.end = wb_cursor_u32(&cursor);
    row.count = wb_cursor_u16(&cursor);
    row.roles = wb_cursor_u16(&cursor);
    return row;
}

void wb_p64_put_schedule_row(wb_buffer *out, const wb_p64_schedule_row *row) {
    wb_buffer_put_uint(out, row->layer, 4);
    wb_buffer_put_uint(out, row->begin, 4);
    wb_buffer_put_uint(out, row->end, 4);
    wb_buffer_put_uint(out, row->count, 2);
    wb_buffer_put_uint(out, row->roles, 2);
    wb_buffer_pad(out, WB_P64_RECORD, 0);
}

/* The angles are f32 products, as upstream's are. Their sines are taken in double and rounded,
 * since sinf differs from one C library to the next. */
void wb_p64_put_manifold(wb_buffer *out, uint32_t layers) {
    const float pi = 3.14159265358979F;
    for (uint32_t layer = 0; layer <= layers; layer++) {
        float depth = (float)layer / (float)wb_max(layers, 1);
        float spin = (float)sin((double)(depth * pi));
        float phase = (float)cos((double)(depth * (2 * pi)));
        const float point[WB_P64_AXES] = {depth, 1 - depth, 1, spin, 0.1F, 0.5F, phase, 1, 0.8F, 0};
        wb_buffer_put(out, point, sizeof point);
        wb_buffer_pad(out, WB_P64_RECORD, 0);
    }
}

/* No field names the vision profile, but no other writer points at a schedule that is not there. */
wb_p64_profile wb_p64_profile_of(const wb_p64_header *header, uint32_t layers) {
    if (header->flags & WB_P64_RAW_TRANSCODE)
        return WB_P64_RAW;
    bool vision = header->flags == WB_P64_LITTLE_ENDIAN && layers == 0 && header->schedule != 0;
    return vision ? WB_P64_VISION : WB_P64_GGUF;
}

uint64_t wb_p64_checksums_end(const wb_p64_header *header) {
    return header->checksums + 4 * ((uint64_t)header->count + 1);
}

uint32_t wb_p64_alignment(const wb_p64_header *header, const wb_p64_entry *entries, size_t index) {
    bool packed = (header->flags & WB_P64_LAYER_PACK) && index > 0 &&
                  entries[index].manifold == entries[index - 1].manifold;
    return packed ? WB_P64_PACKED_ALIGNMENT : header->page_size;
}

wb_p64_schedule_row *wb_p64_schedule(const wb_p64_entry *entries, size_t count, uint32_t layers) {
    wb_p64_schedule_row *rows = calloc((size_t)layers + 1, sizeof *rows);
    if (!rows)
        return NULL;
    for (uint32_t layer = 0; layer < layers; layer++)
        rows[layer].layer = layer;
    for (size_t i = 0; i < count; i++) {
        wb_p64_schedule_row *row = &rows[entries[i].manifold]; /* the spare row takes globals */
        if (row->count == 0)
            row->begin = entries[i].offset;
        row->end = (uint32_t)wb_p64_blob_end(&entries[i]);
        row->count += row->count < UINT16_MAX;
        if (entries[i].role < 16)
            row->roles |= (uint16_t)(1U << entries[i].role);
    }
    return rows;
}

bool wb_p64_blob_size(const wb_form *form, uint64_t *out) {
    const wb_encoding *encoding = form->encoding;
    uint64_t elements;
    if (!wb_form_elements(form, &elements))
        return false;
    if (encoding->id == WB_TERNARY) {
        *out = sizeof(float) + wb_div_up(elements, 5);
        return true;
    }
    uint64_t run = form->layout == WB_PADDED_ROWS ? wb_form_row_length(form) : elements;
    uint64_t blocks = run ? elements / run * wb_div_up(run, encoding->block_elements) : 0;
    return wb_mul(blocks, encoding->block_bytes, out);
}

static bool has_size(const wb_form *form, uint64_t size) {
    uint64_t needed;
    return wb_p64_blob_size(form, &needed) && needed == size;
}

/* Where rows are not whole blocks, upstream pads each row, but for the q4_0 that it makes from a
 * flattened tensor. The size tells which; where both fit, the encoding does. */
static bool fit_rows(wb_form *form, uint64_t size) {
    wb_form padded = *form;
    padded.layout = WB_PADDED_ROWS;
    bool flat_fits = has_size(form, size);
    if (form->encoding->kind != WB_KIND_BLOCK || !has_size(&padded, size))
        return flat_fits;
    uint64_t row = wb_form_row_length(form);
    uint64_t elements = 0;
    bool same = row % form->encoding->block_elements == 0 || !wb_form_elements(form, &elements) ||
                elements <= row;
    if (!flat_fits || (!same && form->encoding->id != WB_Q4_0))
        *form = padded;
    return true;
}

/* Upstream's raw writer keeps four dimensions of a longer shape, and the whole blob. What it
 * dropped becomes one last axis. */
static bool fit_lost_axes(wb_form *form, uint64_t size) {
    uint64_t known;
    if (form->ndim != WB_P64_MAX_RANK || !wb_encoding_is_dense(form->encoding) ||
        !wb_p64_blob_size(form, &known) || known == 0 || size < known || size % known != 0)
        return false;
    form->shape[form->ndim++] = size / known;
    return true;
}

/* A scalar has rank 1, no dimension, and the blob of one element. */
static bool fit_scalar(wb_form *form, uint64_t size) {
    wb_form scalar = {.encoding = form->encoding, .foreign_code = form->foreign_code};
    if (form->ndim != 1 || form->shape[0] != 0 ||
        !(form->encoding->id == WB_UNKNOWN ? size > 0 : has_size(&scalar, size)))
        return false;
    *form = scalar;
    return true;
}

bool wb_p64_form_of(const wb_p64_entry *entry, wb_p64_profile profile, wb_form *out) {
    *out = (wb_form){.encoding = wb_encoding_from_p64(entry->dtype), .ndim = (int)entry->rank};
    for (uint32_t axis = 0; axis < entry->rank; axis++)
        out->shape[axis] =
            entry->dimensions[profile == WB_P64_GGUF ? entry->rank - 1 - axis : axis];
    /* Forks of ggml give q2_0's code to layouts of other sizes. */
    if (!out->encoding || (out->encoding->id == WB_Q2_0 && !fit_rows(out, entry->size))) {
        out->encoding = WB_ENCODING(WB_UNKNOWN);
        out->foreign_code = entry->dtype;
        fit_scalar(out, entry->size);
        return true;
    }
    if (fit_rows(out, entry->size) || fit_scalar(out, entry->size))
        return true;
    if (out->encoding->id == WB_FP8_E4M3) { /* ggml gives the same code to nvfp4 */
        out->encoding = WB_ENCODING(WB_NVFP4);
        return fit_rows(out, entry->size);
    }
    return profile == WB_P64_RAW && fit_lost_axes(out, entry->size);
}
