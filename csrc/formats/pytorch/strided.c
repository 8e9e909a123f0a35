/* Gives the elements of a view in C order, whatever its strides. */
#include "base/bytes.h"
#include "formats/pytorch/view.h"

/* The columns that are copied together. In a transpose, each is a run of cache lines that the next
 * rows will read too. */
enum { TILE_COLUMNS = 8 };

typedef struct axis {
    uint64_t size, stride; /* the stride is in bytes */
} axis;

typedef struct strided {
    wb_source source;
    const char *start;
    int ndim;
    axis axes[WB_MAX_RANK]; /* the last axis comes first, and at least two are set */
} strided;

/* Leaves out the axes of size 1, and joins those that continue one another. */
static int simplify(const wb_torch_view *view, axis out[WB_MAX_RANK]) {
    size_t width = view->form.encoding->block_bytes;
    int count = 0;
    out[0] = out[1] = (axis){1, width};
    for (int i = view->form.ndim; i-- > 0;) {
        axis next = {view->form.shape[i], view->strides[i] * width};
        if (next.size == 1)
            continue;
        if (count && next.stride == out[count - 1].size * out[count - 1].stride)
            out[count - 1].size *= next.size;
        else
            out[count++] = next;
    }
    return count;
}

static const char *address_of(const strided *self, uint64_t element) {
    const char *address = self->start;
    for (int i = 0; i < self->ndim; i++) {
        address += element % self->axes[i].size * self->axes[i].stride;
        element /= self->axes[i].size;
    }
    return address;
}

static inline void copy_tiles(char *to, const char *from, axis rows, axis columns, size_t width) {
    for (size_t first = 0; first < columns.size; first += TILE_COLUMNS) {
        size_t end = wb_min(first + TILE_COLUMNS, columns.size);
        for (size_t row = 0; row < rows.size; row++)
            for (size_t column = first; column < end; column++)
                memcpy(to + (row * columns.size + column) * width,
                       from + row * rows.stride + column * columns.stride, width);
    }
}

static void copy_matrix(char *to, const char *from, axis rows, axis columns, size_t width) {
    if (columns.stride == width) {
        for (size_t row = 0; row < rows.size; row++)
            memcpy(to + row * columns.size * width, from + row * rows.stride, columns.size * width);
        return;
    }
    /* Constant widths turn the copies into plain moves. */
    if (width == 1)
        copy_tiles(to, from, rows, columns, 1);
    else if (width == 2)
        copy_tiles(to, from, rows, columns, 2);
    else if (width == 4)
        copy_tiles(to, from, rows, columns, 4);
    else
        copy_tiles(to, from, rows, columns, width);
}

/* So that a scan gives the matrix's pages back. */
static void visit_matrix(const wb_source *storage, const char *from, axis rows, axis columns,
                         size_t width) {
    axis inner = rows.stride < columns.stride ? rows : columns;
    axis outer = rows.stride < columns.stride ? columns : rows;
    wb_source_visit(storage, (uint64_t)(from - storage->data),
                    (inner.size - 1) * inner.stride + width, outer.size, outer.stride);
}

/* Each step copies a part of one row, or else the whole rows that are wanted of one matrix. */
static wb_status read_strided(const wb_source *source, uint64_t offset, size_t size, void *out,
                              wb_error *err) {
    (void)err;
    const strided *self = (const strided *)source;
    size_t width = source->unit;
    uint64_t row_length = self->axes[0].size, end = (offset + size) / width;
    for (uint64_t element = offset / width; element < end;) {
        axis columns = self->axes[0], rows = self->axes[1];
        uint64_t rows_left = rows.size - element / row_length % rows.size;
        columns.size = wb_min(row_length - element % row_length, end - element);
        rows.size = columns.size < row_length ? 1 : wb_min(rows_left, (end - element) / row_length);
        const char *from = address_of(self, element);
        visit_matrix(source->parent, from, rows, columns, width);
        copy_matrix((char *)out + (element * width - offset), from, rows, columns, width);
        element += rows.size * columns.size;
    }
    return WB_OK;
}

wb_source *wb_torch_view_source(const wb_torch_view *view, const wb_source *storage) {
    static const wb_source_ops ops = {.read = read_strided};
    size_t width = view->form.encoding->block_bytes;
    uint64_t size = 0;
    if (!wb_form_bytes(&view->form, &size) || !size)
        return wb_source_slice(storage, 0, 0);
    uint64_t start = view->offset * width;
    axis axes[WB_MAX_RANK] = {0};
    int ndim = simplify(view, axes);
    if (ndim <= 1 && axes[0].stride == width)
        return wb_source_slice(storage, start, size);

    strided *self = wb_source_new(sizeof *self, &ops, size);
    if (!self)
        return NULL;
    self->source.parent = wb_source_retain(storage);
    self->source.unit = width;
    self->start = storage->data + start;
    self->ndim = ndim;
    memcpy(self->axes, axes, sizeof axes);
    return &self->source;
}
