/* A range is cut into tiles. A tile's zeros, scales and biases are decoded together, and so are its
 * codes brought into rows where they lie otherwise. Each row then goes through codec/codes.h. */
#include "compute/dequantize.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "codec/codes.h"
#include "codec/levels.h"

enum {
    TILE_ROWS = 128, /* of interleaved codes, that many fill a cache line */
    TILE_COLUMNS = 32 * 1024,
    CODES_IN_STEP = 32 /* that many take whole words, whatever their width */
};

enum { ZEROS, SCALES, BIASES, NUMBER_KINDS };

typedef struct dequantized {
    wb_source source;
    wb_quantized weight;
    const wb_encoding *as;
} dequantized;

/* Whole rows of one matrix, or a part of one row. */
typedef struct tile {
    uint64_t matrix, row, rows, column, columns;
    uint64_t group_row, group_rows, group, groups; /* those that it touches */
} tile;

typedef struct room {
    char *data;
    size_t size;
} room;

/* What one read works with. The buffers grow to suit its largest tile. */
typedef struct reader {
    const wb_quantized *weight;
    const wb_encoding *as;
    const wb_code_kernels *kernels;
    tile tile;
    float levels[256];
    room numbers[NUMBER_KINDS], words, codes, groups, spare;
    wb_error *err;
} reader;

/* What the buffer held may be lost. */
static wb_status make_room(room *buffer, size_t size, wb_error *err) {
    if (buffer->data && size <= buffer->size)
        return WB_OK;
    free(buffer->data);
    buffer->data = malloc(wb_max(size, 1));
    buffer->size = buffer->data ? size : 0;
    return buffer->data ? WB_OK : wb_fail_memory(err);
}

static const wb_group_numbers *numbers_of(const wb_quantized *weight, int kind) {
    return kind == ZEROS ? &weight->zeros : kind == SCALES ? &weight->scales : &weight->biases;
}

static bool varies(const wb_group_numbers *numbers) {
    return numbers->tensor && numbers->tensor->size > 1;
}

static bool needs_transposing(const wb_quantized *weight) {
    return weight->order == WB_CODES_DOWN_COLUMNS || weight->order == WB_CODES_INTERLEAVED;
}

/* ---- A tile's numbers ----------------------------------------------------------------------- */

static tile next_tile(const wb_quantized *weight, uint64_t first, uint64_t count) {
    uint64_t row = first / weight->columns;
    tile next = {row / weight->rows, row % weight->rows, 1, first % weight->columns, 0, 0, 0, 0, 0};
    next.columns = wb_min(wb_min(count, TILE_COLUMNS), weight->columns - next.column);
    if (next.columns == weight->columns)
        next.rows = wb_min(wb_min(count / next.columns, weight->rows - next.row),
                           TILE_ROWS - next.row % TILE_ROWS);
    next.group_row = next.row / weight->group_rows;
    next.group_rows = (next.row + next.rows - 1) / weight->group_rows - next.group_row + 1;
    next.groups = wb_groups_across(weight);
    if (!weight->group_of_column) {
        next.group = next.column / weight->group_columns;
        next.groups = (next.column + next.columns - 1) / weight->group_columns - next.group + 1;
    }
    return next;
}

static wb_status read_transposed_numbers(reader *self, const wb_tensor *numbers, float *out) {
    const tile *at = &self->tile;
    WB_TRY(make_room(&self->spare, at->rows * at->groups * sizeof(float), self->err));
    float *columns = (float *)self->spare.data;
    for (uint64_t i = 0; i < at->groups; i++)
        WB_TRY(wb_tensor_values(numbers, (at->group + i) * self->weight->rows + at->row, at->rows,
                                columns + i * at->rows, self->err));
    self->kernels->transpose((const uint8_t *)columns, at->rows * sizeof(float), at->groups,
                             at->rows, (uint8_t *)out, at->groups * sizeof(float));
    return WB_OK;
}

static wb_status apply_factor(const reader *self, float *scales, size_t count) {
    const wb_tensor *factors = self->weight->factors;
    float factor;
    WB_TRY(wb_tensor_values(factors, self->tile.matrix % factors->size, 1, &factor, self->err));
    if (self->weight->factors_divide) {
        for (size_t i = 0; i < count; i++)
            scales[i] /= factor;
    } else {
        for (size_t i = 0; i < count; i++)
            scales[i] *= factor;
    }
    return WB_OK;
}

static wb_status read_numbers(reader *self, int kind) {
    /* Adding a negative zero leaves every value as it is, both zeros included. */
    static const float neutral[NUMBER_KINDS] = {[ZEROS] = 0, [SCALES] = 1, [BIASES] = -0.0f};
    const wb_quantized *weight = self->weight;
    const wb_group_numbers *numbers = numbers_of(weight, kind);
    const tile *at = &self->tile;
    size_t count = varies(numbers) ? at->group_rows * at->groups : 1;
    uint64_t group_row = at->matrix * wb_groups_down(weight) + at->group_row;
    uint64_t first = varies(numbers) ? group_row * wb_groups_across(weight) + at->group : 0;
    WB_TRY(make_room(&self->numbers[kind], count * sizeof(float), self->err));
    float *out = (float *)self->numbers[kind].data;
    if (!numbers->tensor)
        *out = neutral[kind];
    else if (numbers->transposed && varies(numbers))
        WB_TRY(read_transposed_numbers(self, numbers->tensor, out));
    else
        WB_TRY(wb_tensor_values(numbers->tensor, first, count, out, self->err));
    if (kind == ZEROS && weight->zero != 0)
        for (size_t i = 0; i < count; i++)
            out[i] += weight->zero;
    return kind == SCALES && weight->factors ? apply_factor(self, out, count) : WB_OK;
}

static wb_per_group numbers_from(const reader *self, int kind, size_t index) {
    size_t stride = varies(numbers_of(self->weight, kind));
    return (wb_per_group){(const float *)self->numbers[kind].data + index * stride, stride};
}

/* For one of the tile's rows, from the tile's group number `group` on. */
static wb_scaling scaling_of(const reader *self, uint64_t row, size_t group) {
    const tile *at = &self->tile;
    size_t index = (row / self->weight->group_rows - at->group_row) * at->groups + group;
    return (wb_scaling){self->weight->group_columns, numbers_from(self, ZEROS, index),
                        numbers_from(self, SCALES, index), numbers_from(self, BIASES, index)};
}

static wb_status read_groups(reader *self) {
    const tile *at = &self->tile;
    WB_TRY(make_room(&self->groups, at->columns * sizeof(uint32_t), self->err));
    WB_TRY(wb_source_read(self->weight->group_of_column->streams[WB_STREAM_DATA],
                          at->column * sizeof(uint32_t), at->columns * sizeof(uint32_t),
                          self->groups.data, self->err));
    const uint32_t *groups = (const uint32_t *)self->groups.data;
    uint32_t last = 0;
    for (size_t i = 0; i < at->columns; i++)
        last = groups[i] > last ? groups[i] : last;
    if (last < at->groups)
        return WB_OK;
    return wb_fail(self->err, WB_ERR_FORMAT, "a column is in group %" PRId32 ", of %" PRIu64,
                   (int32_t)last, at->groups);
}

/* ---- A tile's codes ------------------------------------------------------------------------- */

/* A part of the codes, seen as a matrix of 32-bit words. */
typedef struct word_area {
    uint64_t row, rows, column, columns;
} word_area;

static word_area words_of_tile(const wb_quantized *weight, const tile *at) {
    if (weight->order == WB_CODES_INTERLEAVED)
        return (word_area){at->column, at->columns, at->row / 8,
                           wb_div_up(at->row + at->rows, 8) - at->row / 8};
    uint64_t first = at->column / CODES_IN_STEP * weight->bits;
    uint64_t end = wb_div_up((at->column + at->columns) * weight->bits, 32);
    return (word_area){first, end - first, at->row, at->rows};
}

static uint64_t words_across(const wb_quantized *weight) {
    return weight->order == WB_CODES_INTERLEAVED ? wb_div_up(weight->rows, 8) : weight->rows;
}

/* With a stride that is a power of two, all rows would compete for one set of the cache. */
static size_t transposed_stride(word_area area) {
    return area.rows * 4 + 64;
}

static wb_status transpose_words(reader *self) {
    const wb_source *codes = self->weight->codes->streams[WB_STREAM_DATA];
    word_area area = words_of_tile(self->weight, &self->tile);
    size_t stride = words_across(self->weight) * 4, width = area.columns * 4;
    uint64_t start = area.row * stride + area.column * 4;
    wb_source_visit(codes, start, width, area.rows, stride);
    if (!codes->data) {
        WB_TRY(make_room(&self->spare, area.rows * width, self->err));
        for (uint64_t i = 0; i < area.rows; i++)
            WB_TRY(wb_source_read(codes, start + i * stride, width, self->spare.data + i * width,
                                  self->err));
    }
    WB_TRY(make_room(&self->words, area.columns * transposed_stride(area), self->err));
    self->kernels->transpose(
        (const uint8_t *)(codes->data ? codes->data + start : self->spare.data),
        codes->data ? stride : width, area.rows, area.columns, (uint8_t *)self->words.data,
        transposed_stride(area));
    return WB_OK;
}

/* The row's stream from the start of the step that holds the tile's first column. */
static wb_status find_stream(reader *self, uint64_t row, size_t count, const void **out) {
    const wb_quantized *weight = self->weight;
    const tile *at = &self->tile;
    if (weight->order == WB_CODES_DOWN_COLUMNS) {
        *out = self->words.data + (row - at->row) * transposed_stride(words_of_tile(weight, at));
        return WB_OK;
    }
    const wb_source *codes = weight->codes->streams[WB_STREAM_DATA];
    uint64_t row_bytes = codes->size / (weight->matrices * weight->rows);
    uint64_t start = (at->matrix * weight->rows + row) * row_bytes +
                     at->column / CODES_IN_STEP * weight->bits * 4;
    size_t size = wb_div_up(count * weight->bits, 8);
    WB_TRY(make_room(&self->spare, codes->data ? 0 : size, self->err));
    return wb_source_view(codes, start, size, self->spare.data, out, self->err);
}

/* A byte for each of the tile's columns. */
static wb_status read_codes(reader *self, uint64_t row, const uint8_t **out) {
    const wb_quantized *weight = self->weight;
    const tile *at = &self->tile;
    uint8_t *codes = (uint8_t *)self->codes.data;
    if (weight->order == WB_CODES_INTERLEAVED) {
        size_t stride = transposed_stride(words_of_tile(weight, at));
        const char *words = self->words.data + (row / 8 - at->row / 8) * stride;
        self->kernels->take_nibbles((const uint8_t *)words, row % 2 * 16 + row % 8 / 2 * 4,
                                    at->columns, codes);
        *out = codes;
        return WB_OK;
    }
    size_t lead = at->column % CODES_IN_STEP;
    const void *stream;
    WB_TRY(find_stream(self, row, lead + at->columns, &stream));
    if (weight->bits < 8)
        self->kernels->spread(stream, weight->bits, weight->order == WB_CODES_HIGH_FIRST,
                              lead + at->columns, codes);
    *out = (weight->bits < 8 ? codes : (const uint8_t *)stream) + lead;
    return WB_OK;
}

/* ---- A row ---------------------------------------------------------------------------------- */

/* Columns that start with a group or end within their first. Without codes, `out` has levels. */
static void put_run(const reader *self, const uint8_t *codes, size_t count, wb_scaling scaling,
                    void *out) {
    bool has_levels = self->weight->levels || self->weight->is_e2m1;
    if (self->as->id != WB_F32)
        wb_codes_to_blocks(self->as, codes, count, &scaling, out);
    else if (codes)
        self->kernels->scale_codes(codes, has_levels ? self->levels : NULL, count, &scaling, out);
    else
        self->kernels->scale_levels(out, count, &scaling);
}

static size_t bytes_of(const reader *self, size_t count) {
    return count / self->as->block_elements * self->as->block_bytes;
}

static wb_status put_row(reader *self, uint64_t row, void *out) {
    const wb_quantized *weight = self->weight;
    const tile *at = &self->tile;
    const uint8_t *codes = NULL;
    uint64_t first = (at->matrix * weight->rows + row) * weight->columns + at->column;
    if (weight->order == WB_CODES_AS_VALUES && self->as->id == WB_F32)
        WB_TRY(wb_tensor_values(weight->codes, first, at->columns, out, self->err));
    else
        WB_TRY(read_codes(self, row, &codes));
    if (codes && weight->levels && weight->bits == 8) {
        for (size_t i = 0; i < at->columns; i++)
            ((float *)out)[i] = self->levels[codes[i]];
        codes = NULL;
    }
    wb_scaling scaling = scaling_of(self, row, 0);
    if (weight->group_of_column) {
        self->kernels->scale_scattered(codes, (const uint32_t *)self->groups.data, at->columns,
                                       &scaling, at->groups, out);
        return WB_OK;
    }
    size_t into_group = at->column % weight->group_columns;
    size_t lead = into_group ? wb_min(weight->group_columns - into_group, at->columns) : 0;
    if (lead)
        put_run(self, codes, lead, scaling, out);
    if (lead < at->columns)
        put_run(self, codes ? codes + lead : NULL, at->columns - lead,
                lead ? scaling_of(self, row, 1) : scaling, (char *)out + bytes_of(self, lead));
    return WB_OK;
}

static wb_status put_tile(reader *self, char *out) {
    const tile *at = &self->tile;
    for (int kind = 0; kind < NUMBER_KINDS; kind++)
        WB_TRY(read_numbers(self, kind));
    if (self->weight->group_of_column)
        WB_TRY(read_groups(self));
    if (needs_transposing(self->weight))
        WB_TRY(transpose_words(self));
    WB_TRY(make_room(&self->codes, at->columns + 2 * (size_t)CODES_IN_STEP, self->err));
    for (uint64_t i = 0; i < at->rows; i++)
        WB_TRY(put_row(self, at->row + i, out + i * bytes_of(self, at->columns)));
    return WB_OK;
}

static wb_status put_range(reader *self, uint64_t first, uint64_t count, char *out) {
    const wb_tensor *levels = self->weight->levels;
    if (levels)
        WB_TRY(wb_tensor_values(levels, 0, levels->size, self->levels, self->err));
    else
        memcpy(self->levels, wb_e2m1_levels, sizeof wb_e2m1_levels);
    for (uint64_t done = 0; done < count; done += self->tile.rows * self->tile.columns) {
        self->tile = next_tile(self->weight, first + done, count - done);
        WB_TRY(put_tile(self, out + bytes_of(self, done)));
    }
    return WB_OK;
}

static wb_status read_dequantized(const wb_source *source, uint64_t offset, size_t size, void *out,
                                  wb_error *err) {
    const dequantized *whole = (const dequantized *)source;
    const wb_encoding *as = whole->as;
    reader self = {.weight = &whole->weight, .as = as, .kernels = wb_codes(), .err = err};
    wb_status status = put_range(&self, offset / as->block_bytes * as->block_elements,
                                 size / as->block_bytes * as->block_elements, out);
    for (int kind = 0; kind < NUMBER_KINDS; kind++)
        free(self.numbers[kind].data);
    free(self.words.data);
    free(self.codes.data);
    free(self.groups.data);
    free(self.spare.data);
    return status;
}

/* ---- The tensor ----------------------------------------------------------------------------- */

static const wb_source_ops dequantized_ops = {.read = read_dequantized};

static bool codes_fit(const wb_quantized *weight, uint64_t elements) {
    uint64_t size = weight->codes->streams[WB_STREAM_DATA]->size;
    uint64_t row_bits = weight->columns * weight->bits, rows = weight->matrices * weight->rows;
    if (weight->order == WB_CODES_AS_VALUES)
        return weight->codes->size == elements && !weight->group_of_column;
    if (weight->bits < 1 || weight->bits > 8 || !wb_form_is_plain(&weight->codes->form))
        return false;
    if (!needs_transposing(weight))
        return size / rows >= wb_div_up(row_bits, 8);
    uint64_t words =
        weight->order == WB_CODES_INTERLEAVED ? weight->columns : wb_div_up(row_bits, 32);
    return weight->matrices == 1 && size / 4 == words * words_across(weight);
}

static bool parts_fit(const wb_quantized *weight) {
    wb_form seen = {.ndim = 3, .shape = {weight->matrices, weight->rows, weight->columns}};
    uint64_t elements, same;
    if (!wb_form_elements(&weight->form, &elements) || !wb_form_elements(&seen, &same) ||
        elements != same || !elements || !weight->group_rows || !weight->group_columns)
        return false;
    uint64_t groups = weight->matrices * wb_groups_down(weight) * wb_groups_across(weight);
    for (int kind = 0; kind < NUMBER_KINDS; kind++) {
        const wb_tensor *numbers = numbers_of(weight, kind)->tensor;
        if (numbers && numbers->size != 1 && numbers->size != groups)
            return false;
    }
    const wb_tensor *order = weight->group_of_column;
    if (order && (order->size != weight->columns || order->form.encoding->id != WB_INT32 ||
                  !wb_form_is_plain(&order->form)))
        return false;
    if (weight->factors && weight->factors->size != 1 && weight->factors->size != weight->matrices)
        return false;
    return codes_fit(weight, elements) &&
           (!weight->levels || weight->levels->size == (uint64_t)1 << weight->bits);
}

/* In values. Codes that lie across the rows are read by whole cache lines. For the others a read
 * costs as much to start as a few thousand values, but a row alone needs no buffer. */
static uint64_t grain_of(const wb_quantized *weight) {
    if (!needs_transposing(weight))
        return wb_min(wb_form_row_length(&weight->form), 4096);
    uint64_t rows = weight->order == WB_CODES_INTERLEAVED ? TILE_ROWS : TILE_ROWS / 4;
    return wb_min(rows, weight->rows) * weight->columns;
}

wb_status wb_dequantize(wb_str name, const wb_quantized *weight, const wb_encoding *as,
                        wb_tensor **out, wb_error *err) {
    const wb_tensor *parts[] = {weight->codes,          weight->levels,        weight->zeros.tensor,
                                weight->scales.tensor,  weight->biases.tensor, weight->factors,
                                weight->group_of_column};
    if (!parts_fit(weight))
        return wb_fail(err, WB_ERR_FORMAT, "tensor '%.*s': its codes and scales do not fit %s",
                       WB_SHOW(name), wb_form_shape_text(&weight->form).text);
    for (size_t i = 0; i < WB_COUNT(parts); i++)
        if (parts[i])
            WB_TRY(wb_tensor_require_values(parts[i], err));
    wb_form form = wb_form_as(&weight->form, as);
    uint64_t size = 0;
    wb_form_bytes(&form, &size);
    dequantized *self =
        wb_source_new_with_inputs(sizeof *self, &dequantized_ops, size, WB_COUNT(parts));
    if (!self)
        return wb_fail_memory(err);
    self->weight = *weight;
    self->as = as;
    self->source.unit = as->block_bytes;
    for (size_t i = 0; i < WB_COUNT(parts); i++)
        self->source.inputs[i] = wb_tensor_retain(parts[i]);
    wb_source_raise_grain(&self->source, grain_of(weight) / as->block_elements * as->block_bytes);
    return wb_tensor_of_source(name, &form, &self->source, out, err);
}

const wb_quantized *wb_quantized_behind(const wb_tensor *tensor) {
    const wb_source *source = tensor->streams[WB_STREAM_DATA];
    while (source && source->ops != &dequantized_ops)
        source = source->input_count && source->inputs[0]
                     ? source->inputs[0]->streams[WB_STREAM_DATA]
                     : source->parent;
    return source ? &((const dequantized *)source)->weight : NULL;
}
