/* Slices and permutations of axes: views whose bytes are runs of their input's, at even strides. */
#include <inttypes.h>
#include <stdlib.h>

#include "compute/copying.h"
#include "compute/making.h"
#include "compute/views.h"

enum {
    TILE_ROWS = 64,     /* of a transposition's output: a few cache lines of each input row */
    TILE_BYTES = 16384, /* stays in L1 */
    WIDEST_TILED = 16,  /* longer runs use their cache lines well enough one by one */
    NEAR_STRIDE = 1024, /* runs this close cost less to read with their gaps than apart */
    COLUMNS_AHEAD = 8,
    BAND_BYTES = 256 << 10,
    LARGE_BYTES =
        32 << 20, /* an input this large is worth reading several times to spare a buffer */
    MOST_REREADS = 4,
};

typedef struct axis {
    uint64_t length, stride; /* the stride is in the input's bytes */
} axis;

/* The output is runs of `run` bytes, in the order of `axes`. The innermost axis is listed first. */
typedef struct pattern {
    uint64_t start, run;
    axis axes[WB_MAX_RANK];
    int count;
} pattern;

/* It reads its parent. Its input is the tensor that it was made of. */
typedef struct strided {
    wb_source source;
    pattern pattern;
    int permutation[WB_MAX_RANK];
} strided;

/* ---- Reading -------------------------------------------------------------------------------- */

/* Where the run of that number starts in the input. */
static uint64_t locate(const pattern *runs, uint64_t number) {
    uint64_t offset = runs->start;
    for (int i = 0; i < runs->count; i++) {
        offset += number % runs->axes[i].length * runs->axes[i].stride;
        number /= runs->axes[i].length;
    }
    return offset;
}

/* Whether each column of the output is one range of the input. */
static bool transposes(const pattern *runs) {
    return runs->count > 1 && runs->axes[1].stride == runs->run && runs->run <= WIDEST_TILED;
}

/* Reads the runs with the gaps between them, a band at a time. */
static wb_status read_bands(const strided *self, uint64_t start, size_t count, char *out,
                            wb_error *err) {
    const wb_source *input = self->source.parent;
    size_t run = self->pattern.run, stride = self->pattern.axes[0].stride;
    size_t step = wb_min(count, wb_max(BAND_BYTES, 4 * wb_source_grain(input)) / stride);
    char *band = wb_alloc(step * stride);
    wb_status status = band ? WB_OK : wb_fail_memory(err);
    for (size_t done = 0; done < count && !status; done += step) {
        size_t length = wb_min(step, count - done);
        status =
            wb_source_read(input, start + done * stride, (length - 1) * stride + run, band, err);
        if (!status)
            wb_copy_strided(out + done * run, run, band, stride, length, run);
    }
    free(band);
    return status;
}

/* Reads `count` runs along the innermost axis. */
static wb_status read_line(const strided *self, uint64_t start, size_t count, char *out,
                           wb_error *err) {
    const wb_source *input = self->source.parent;
    size_t run = self->pattern.run, stride = self->pattern.axes[0].stride;
    if (input->data) {
        wb_source_visit(input, start, run, count, stride);
        wb_copy_strided(out, run, input->data + start, stride, count, run);
        return WB_OK;
    }
    if (stride <= wb_max(NEAR_STRIDE, wb_source_grain(input)))
        return read_bands(self, start, count, out, err);
    for (size_t i = 0; i < count; i++)
        WB_TRY(wb_source_read(input, start + i * stride, run, out + i * run, err));
    return WB_OK;
}

/* The processor's own prefetcher does not follow a stride that crosses pages. */
static wb_status read_column(const wb_source *input, uint64_t start, size_t size, uint64_t upcoming,
                             char *out, wb_error *err) {
    const char *later = wb_source_peek(input, upcoming, size);
    for (size_t at = 0; later && at < size + 64; at += 64)
        __builtin_prefetch(later + wb_min(at, size - 1));
    const char *bytes = wb_source_peek(input, start, size);
    if (!bytes)
        return wb_source_read(input, start, size, out, err);
    memcpy(out, bytes, size);
    return WB_OK;
}

/* Reads whole rows of a transposition, at most TILE_ROWS. Their columns are first put side by side,
 * since at a stride of a power of two they would evict one another from the cache. */
static wb_status read_rows(const strided *self, uint64_t start, size_t rows, char *out,
                           wb_error *err) {
    _Alignas(64) char tile[TILE_BYTES];
    axis across = self->pattern.axes[0];
    size_t width = self->pattern.run, column_bytes = rows * width, step = TILE_BYTES / column_bytes;
    wb_source_visit(self->source.parent, start, column_bytes, across.length, across.stride);
    for (uint64_t first = 0; first < across.length; first += step) {
        size_t columns = wb_min(step, across.length - first);
        for (size_t j = 0; j < columns; j++) {
            uint64_t upcoming = wb_min(first + j + COLUMNS_AHEAD, across.length - 1);
            WB_TRY(read_column(self->source.parent, start + (first + j) * across.stride,
                               column_bytes, start + upcoming * across.stride,
                               tile + j * column_bytes, err));
        }
        wb_copy_transposed(out + first * width, across.length * width, tile, rows, columns, width);
    }
    return WB_OK;
}

/* Reads the front of a range, and says in `*size` how far it came. */
static wb_status read_some(const strided *self, uint64_t offset, size_t *size, char *out,
                           wb_error *err) {
    const pattern *runs = &self->pattern;
    uint64_t number = offset / runs->run, lead = offset % runs->run, start = locate(runs, number);
    uint64_t columns = runs->axes[0].length, column = number % columns, count = *size / runs->run;
    if (lead || count == 0) {
        *size = wb_min(*size, runs->run - lead);
        return wb_source_read(self->source.parent, start + lead, *size, out, err);
    }
    if (transposes(runs) && column == 0 && count >= columns) {
        uint64_t rows_left = runs->axes[1].length - number / columns % runs->axes[1].length;
        size_t rows = wb_min(wb_min(count / columns, rows_left), TILE_ROWS);
        *size = rows * columns * runs->run;
        return read_rows(self, start, rows, out, err);
    }
    count = wb_min(count, columns - column);
    *size = count * runs->run;
    return read_line(self, start, count, out, err);
}

static wb_status read_strided(const wb_source *source, uint64_t offset, size_t size, void *out,
                              wb_error *err) {
    for (size_t done = 0, length; done < size; done += length) {
        length = size - done;
        WB_TRY(read_some((const strided *)source, offset + done, &length, (char *)out + done, err));
    }
    return WB_OK;
}

/* ---- Making one ----------------------------------------------------------------------------- */

static const wb_source_ops sliced_ops = {.read = read_strided};
static const wb_source_ops permuted_ops = {.read = read_strided};

/* The axes of a plain form. The last one counts blocks. */
static void list_axes(const wb_form *form, axis *out) {
    uint64_t stride = form->encoding->block_bytes;
    for (int i = form->ndim - 1; i >= 0; i--) {
        uint64_t per_item = i == form->ndim - 1 ? form->encoding->block_elements : 1;
        out[i] = (axis){form->shape[i] / per_item, stride};
        stride *= out[i].length;
    }
}

/* Joins the axes that follow one another in the input. */
static pattern find_pattern(const axis *axes, int ndim, uint64_t start, size_t block_bytes) {
    pattern runs = {.start = start, .run = block_bytes};
    for (int i = ndim - 1; i >= 0; i--) {
        axis *inner = runs.count ? &runs.axes[runs.count - 1] : NULL;
        if (axes[i].length == 0)
            return (pattern){0};
        if (axes[i].length == 1)
            continue;
        if (!inner && axes[i].stride == runs.run)
            runs.run *= axes[i].length;
        else if (inner && axes[i].stride == inner->stride * inner->length)
            inner->length *= axes[i].length;
        else
            runs.axes[runs.count++] = axes[i];
    }
    return runs;
}

static uint64_t pattern_size(const pattern *runs) {
    uint64_t size = runs->run;
    for (int i = 0; i < runs->count; i++)
        size *= runs->axes[i].length;
    return size;
}

/* The input, or a buffer of it. A transposition reads a tile's column at a time, which for decoded
 * blocks, such as a stack of experts, is not much less than their grain. */
static wb_source *source_to_permute(const wb_source *bytes, const pattern *runs) {
    bool rereads = transposes(runs) && bytes->size >= LARGE_BYTES;
    uint64_t count = rereads ? MOST_REREADS * wb_min(TILE_ROWS, runs->axes[1].length) : 1;
    return wb_source_for_runs(bytes, count * runs->run);
}

/* A slice reads its input in order, and so never needs a buffer. `permutation` is NULL for it. */
static wb_source *strided_new(const wb_tensor *input, pattern runs, const int *permutation) {
    const wb_source *bytes = input->streams[WB_STREAM_DATA];
    if (runs.count == 0)
        return wb_source_slice(bytes, runs.start, runs.run);
    wb_source *parent = permutation ? source_to_permute(bytes, &runs) : wb_source_retain(bytes);
    const wb_source_ops *ops = permutation ? &permuted_ops : &sliced_ops;
    strided *self = parent ? wb_source_new(sizeof *self, ops, pattern_size(&runs)) : NULL;
    if (!self) {
        wb_source_release(parent);
        return NULL;
    }
    self->pattern = runs;
    self->source.parent = parent;
    self->source.unit = input->form.encoding->block_bytes;
    wb_source_raise_grain(&self->source, parent->data ? 0 : wb_source_grain(parent));
    if (transposes(&runs))
        wb_source_raise_grain(&self->source, wb_min(TILE_ROWS, runs.axes[1].length) *
                                                 runs.axes[0].length * runs.run);
    if (permutation)
        memcpy(self->permutation, permutation, sizeof self->permutation);
    return &self->source;
}

/* Gives the source, which may be NULL, the input whose checksum a pass is to verify. */
static wb_source *with_input(wb_source *source, const wb_tensor *input) {
    if (source)
        source->inputs[0] = wb_tensor_retain(input);
    return source;
}

/* ---- Slices --------------------------------------------------------------------------------- */

typedef struct range {
    int axis;
    uint64_t first, count;
} range;

static wb_status make_slice(const wb_tensor *tensor, const void *how, wb_tensor **out,
                            wb_error *err) {
    const range *wanted = how;
    bool is_last = wanted->axis == tensor->form.ndim - 1;
    uint64_t block = wb_max(tensor->form.encoding->block_elements, 1);
    bool cuts_blocks = is_last && (wanted->first % block || wanted->count % block);
    wb_tensor *input;
    WB_TRY(wb_view_input(tensor, !cuts_blocks, &input, err));

    wb_form form = wb_form_as(&tensor->form, input->form.encoding);
    uint64_t per_item = is_last ? form.encoding->block_elements : 1;
    axis axes[WB_MAX_RANK] = {0};
    list_axes(&form, axes);
    form.shape[wanted->axis] = wanted->count;
    axes[wanted->axis].length = wanted->count / per_item;
    uint64_t start = wanted->first / per_item * axes[wanted->axis].stride;
    pattern runs = find_pattern(axes, form.ndim, start, form.encoding->block_bytes);
    wb_source *data = strided_new(input, runs, NULL);
    wb_tensor_release(input);
    return wb_tensor_of_source(tensor->name, &form, with_input(data, tensor), out, err);
}

wb_status wb_tensor_slice(const wb_tensor *tensor, int axis_number, uint64_t first, uint64_t count,
                          wb_tensor **out, wb_error *err) {
    range wanted = {axis_number, first, count};
    if (wb_view_find_axis(&tensor->form, &wanted.axis, err))
        return wb_tensor_blame(tensor, err);
    if (wb_fits(first, count, tensor->form.shape[wanted.axis]))
        return wb_view_apply(tensor, make_slice, &wanted, out, err);
    wb_error_set(err, WB_ERR_ARGUMENT,
                 "%" PRIu64 " entries from %" PRIu64
                 " are out of range for axis %d of the shape %s",
                 count, first, wanted.axis, wb_form_shape_text(&tensor->form).text);
    return wb_tensor_blame(tensor, err);
}

/* ---- Permutations --------------------------------------------------------------------------- */

static wb_form permuted_form(const wb_form *form, const int *permutation) {
    wb_form result = wb_form_as(form, form->encoding);
    for (int i = 0; i < form->ndim; i++)
        result.shape[i] = form->shape[permutation[i]];
    return result;
}

/* Where the tensor is itself a permutation, gives its input, and makes `permutation` one of that.
 * So transposing twice gives back the blocks that the first transposition would have decoded. */
static const wb_tensor *skip_permutation(const wb_tensor *tensor, int *permutation) {
    const wb_source *data = tensor->streams[WB_STREAM_DATA];
    if (data->ops != &permuted_ops)
        return tensor;
    const int *earlier = ((const strided *)data)->permutation;
    wb_form made = permuted_form(&data->inputs[0]->form, earlier);
    if (!wb_form_same_shape(&made, &tensor->form))
        return tensor;
    for (int i = 0; i < made.ndim; i++)
        permutation[i] = earlier[permutation[i]];
    return data->inputs[0];
}

static bool is_identity(const int *permutation, int ndim) {
    for (int i = 0; i < ndim; i++)
        if (permutation[i] != i)
            return false;
    return true;
}

static wb_status make_permuted(const wb_tensor *tensor, const void *how, wb_tensor **out,
                               wb_error *err) {
    int permutation[WB_MAX_RANK], ndim = tensor->form.ndim;
    memcpy(permutation, how, sizeof permutation);
    const wb_tensor *original = skip_permutation(tensor, permutation);
    if (is_identity(permutation, ndim))
        return wb_tensor_relabel(original, tensor->name, &original->form, out, err);
    wb_tensor *input;
    WB_TRY(wb_view_input(original, permutation[ndim - 1] == ndim - 1, &input, err));

    wb_form form = permuted_form(&input->form, permutation);
    axis before[WB_MAX_RANK] = {0}, after[WB_MAX_RANK] = {0};
    list_axes(&input->form, before);
    for (int i = 0; i < ndim; i++)
        after[i] = before[permutation[i]];
    pattern runs = find_pattern(after, ndim, 0, form.encoding->block_bytes);
    wb_source *data = strided_new(input, runs, permutation);
    wb_tensor_release(input);
    return wb_tensor_of_source(tensor->name, &form, with_input(data, original), out, err);
}

wb_status wb_tensor_permute(const wb_tensor *tensor, const int *axes, wb_tensor **out,
                            wb_error *err) {
    int permutation[WB_MAX_RANK] = {0};
    bool used[WB_MAX_RANK] = {0};
    for (int i = 0; i < tensor->form.ndim; i++) {
        permutation[i] = axes[i];
        if (wb_view_find_axis(&tensor->form, &permutation[i], err))
            return wb_tensor_blame(tensor, err);
        if (used[permutation[i]]) {
            wb_error_set(err, WB_ERR_ARGUMENT, "axis %d is given twice", permutation[i]);
            return wb_tensor_blame(tensor, err);
        }
        used[permutation[i]] = true;
    }
    return wb_view_apply(tensor, make_permuted, permutation, out, err);
}

wb_status wb_tensor_transpose(const wb_tensor *tensor, wb_tensor **out, wb_error *err) {
    if (tensor->form.ndim == 2)
        return wb_tensor_permute(tensor, (const int[]){1, 0}, out, err);
    wb_error_set(err, WB_ERR_ARGUMENT, "only a matrix can be transposed, and the shape is %s",
                 wb_form_shape_text(&tensor->form).text);
    return wb_tensor_blame(tensor, err);
}
