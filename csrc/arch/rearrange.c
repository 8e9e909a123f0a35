#include "arch/rearrange.h"

#include "base/bytes.h"
#include "base/text.h"
#include "compute/views.h"

/* One side of a pattern. Each of its axes is a run of the names, which is empty for a 1. */
typedef struct side {
    wb_str names[WB_MAX_RANK];
    int name_count;
    int ends[WB_MAX_RANK];
    int axis_count;
} side;

static bool is_rest(wb_str name) {
    return wb_str_is(name, "...");
}

static int find_name(const side *self, wb_str name) {
    for (int i = 0; i < self->name_count; i++)
        if (wb_str_equal(self->names[i], name))
            return i;
    return -1;
}

static bool add_name(side *self, wb_str name, bool grouped) {
    if (wb_str_is(name, "1"))
        return true;
    if (self->name_count == WB_MAX_RANK || find_name(self, name) >= 0 || (grouped && is_rest(name)))
        return false;
    self->names[self->name_count++] = name;
    return true;
}

static wb_str next_token(wb_str *text) {
    while (text->size && text->data[0] == ' ')
        *text = wb_str_after(*text, 1);
    wb_str token = {text->data, 0};
    while (token.size < text->size && !strchr(" ()", text->data[token.size]))
        token.size++;
    if (token.size == 0 && text->size)
        token.size = 1;
    *text = wb_str_after(*text, token.size);
    return token;
}

static bool parse_side(wb_str text, side *out) {
    bool grouped = false;
    *out = (side){0};
    for (wb_str token; (token = next_token(&text)).size;) {
        bool opens = wb_str_is(token, "("), closes = wb_str_is(token, ")");
        if ((opens && grouped) || (closes && !grouped) || out->axis_count == WB_MAX_RANK)
            return false;
        if (opens || closes)
            grouped = opens;
        else if (!add_name(out, token, grouped))
            return false;
        if (!grouped)
            out->ends[out->axis_count++] = out->name_count;
    }
    return !grouped;
}

static bool parse(wb_str pattern, side *left, side *right) {
    size_t arrow = wb_str_find(pattern, "->");
    if (arrow == SIZE_MAX || !parse_side((wb_str){pattern.data, arrow}, left) ||
        !parse_side(wb_str_after(pattern, arrow + 2), right))
        return false;
    for (int i = 0; i < left->name_count; i++)
        if (find_name(right, left->names[i]) < 0)
            return false;
    return left->name_count == right->name_count;
}

bool wb_rearrangement_is_valid(wb_str pattern) {
    side left, right;
    return parse(pattern, &left, &right);
}

/* The tensor's axes, cut into one for each name. */
typedef struct cutting {
    uint64_t lengths[WB_MAX_RANK]; /* by the name's position on the side that is read */
    const uint64_t *rest;          /* the axes that ... stands for */
    int rest_count;
} cutting;

static int start_of(const side *self, int axis) {
    return axis ? self->ends[axis - 1] : 0;
}

static bool is_rest_axis(const side *self, int axis) {
    int start = start_of(self, axis);
    return start < self->ends[axis] && is_rest(self->names[start]);
}

/* One name of an axis may be without a size. */
static bool cut_axis(const side *from, int axis, uint64_t length, const wb_json *sizes,
                     uint64_t *lengths) {
    int unknown = -1;
    for (int i = start_of(from, axis); i < from->ends[axis]; i++) {
        if (wb_json_to_u64(wb_json_find(sizes, from->names[i]), &lengths[i])) {
            if (!lengths[i] || length % lengths[i])
                return false;
            length /= lengths[i];
        } else if (unknown < 0) {
            unknown = i;
        } else {
            return false;
        }
    }
    if (unknown >= 0)
        lengths[unknown] = length;
    return unknown >= 0 || length == 1;
}

static bool cut(const wb_form *form, const side *from, const wb_json *sizes, cutting *out) {
    bool has_rest = find_name(from, wb_cstr("...")) >= 0;
    out->rest_count = form->ndim - from->axis_count + has_rest;
    if (out->rest_count < 0 || (out->rest_count && !has_rest))
        return false;
    const uint64_t *length = form->shape;
    for (int axis = 0; axis < from->axis_count; axis++) {
        if (!is_rest_axis(from, axis)) {
            if (!cut_axis(from, axis, *length++, sizes, out->lengths))
                return false;
            continue;
        }
        out->rest = length;
        out->lengths[start_of(from, axis)] = 1;
        while (length < out->rest + out->rest_count)
            out->lengths[start_of(from, axis)] *= *length++;
    }
    return true;
}

static int join(const side *to, const int *order, const cutting *axes, uint64_t *shape) {
    int ndim = 0;
    for (int axis = 0; axis < to->axis_count; axis++) {
        if (is_rest_axis(to, axis)) {
            for (int i = 0; i < axes->rest_count; i++)
                shape[ndim++] = axes->rest[i];
            continue;
        }
        shape[ndim] = 1;
        for (int i = start_of(to, axis); i < to->ends[axis]; i++)
            shape[ndim] *= axes->lengths[order[i]];
        ndim++;
    }
    return ndim;
}

static wb_status move_axes(const wb_tensor *tensor, int count, const uint64_t *lengths,
                           const int *order, wb_tensor **out, wb_error *err) {
    bool moves = false;
    for (int i = 0; i < count; i++)
        moves |= order[i] != i;
    if (!moves) {
        *out = wb_tensor_retain(tensor);
        return WB_OK;
    }
    wb_tensor *apart;
    WB_TRY(wb_tensor_reshape(tensor, count, lengths, &apart, err));
    wb_status status = wb_tensor_permute(apart, order, out, err);
    wb_tensor_release(apart);
    return status;
}

wb_status wb_tensor_rearrange(const wb_tensor *tensor, wb_str pattern, bool backwards,
                              const wb_json *sizes, wb_tensor **out, wb_error *err) {
    side from, to;
    cutting axes = {0};
    if (!parse(pattern, backwards ? &to : &from, backwards ? &from : &to) ||
        !cut(&tensor->form, &from, sizes, &axes))
        return wb_fail(err, WB_ERR_FORMAT, "its shape %s does not fit \"%.*s\"",
                       wb_form_shape_text(&tensor->form).text, WB_SHOW(pattern));
    int order[WB_MAX_RANK] = {0};
    for (int i = 0; i < to.name_count; i++)
        order[i] = find_name(&from, to.names[i]);
    uint64_t shape[2 * WB_MAX_RANK];
    int ndim = join(&to, order, &axes, shape);
    wb_tensor *moved;
    WB_TRY(move_axes(tensor, from.name_count, axes.lengths, order, &moved, err));
    wb_status status = wb_tensor_reshape(moved, ndim, shape, out, err);
    wb_tensor_release(moved);
    return status;
}
