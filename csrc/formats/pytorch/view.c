/* Reads the calls with which torch pickles a tensor. */
#include "formats/pytorch/view.h"

#include <inttypes.h>

#include "base/bytes.h"
#include "base/text.h"

#define UTILS "torch._utils"

/* The positions of the arguments that every version of the call starts with. */
enum { STORAGE, OFFSET, SHAPE, STRIDES, DTYPE = 6 };

typedef struct rebuilder {
    const char *name;
    uint32_t arguments; /* the required ones, which a dict of flags may follow */
    bool has_dtype;     /* otherwise the storage's class gives it */
} rebuilder;

static const rebuilder rebuilders[] = {
    {"_rebuild_tensor_v2", 6, false},
    {"_rebuild_tensor_v3", 7, true},
    {"_rebuild_tensor", 4, false},
};

/* A parameter wraps the call that makes its data. */
static const wb_object *unwrap_parameter(const wb_object *object) {
    const wb_object *wrapper = wb_object_arguments(object, UTILS, "_rebuild_parameter");
    if (!wrapper)
        wrapper = wb_object_arguments(object, UTILS, "_rebuild_parameter_with_state");
    return wrapper && wrapper->count ? wrapper->items[0] : object;
}

/* NULL unless the object is a tensor. */
static const rebuilder *find_rebuilder(const wb_object *object, const wb_object **arguments) {
    object = unwrap_parameter(object);
    if (object->kind != WB_OBJECT_CALL)
        return NULL;
    const wb_object *callee = object->items[0];
    *arguments = object->items[1];
    /* A tensor with attributes is (callee, class, arguments, attributes). The values of a subclass
     * may mean anything, so it stays foreign. */
    const wb_object *typed = wb_object_arguments(object, "torch._tensor", "_rebuild_from_type_v2");
    if (typed && typed->count == 4 && wb_object_is_global(typed->items[1], "torch", "Tensor") &&
        typed->items[2]->kind == WB_OBJECT_TUPLE) {
        callee = typed->items[0];
        *arguments = typed->items[2];
    }
    for (size_t i = 0; i < WB_COUNT(rebuilders); i++)
        if (wb_object_is_global(callee, UTILS, rebuilders[i].name))
            return &rebuilders[i];
    return NULL;
}

bool wb_torch_is_tensor(const wb_object *object) {
    const wb_object *arguments;
    return find_rebuilder(object, &arguments) != NULL;
}

/* A storage's class, or else a dtype, for which torch has NumPy's names. */
static wb_status read_type(const wb_object *type, const wb_encoding **out, wb_error *err) {
    static const char *const storages[WB_ENCODING_COUNT] = {
        [WB_F32] = "FloatStorage",
        [WB_F64] = "DoubleStorage",
        [WB_F16] = "HalfStorage",
        [WB_BF16] = "BFloat16Storage",
        [WB_INT64] = "LongStorage",
        [WB_INT32] = "IntStorage",
        [WB_INT16] = "ShortStorage",
        [WB_INT8] = "CharStorage",
        [WB_UINT8] = "ByteStorage",
        [WB_BOOL] = "BoolStorage",
        [WB_COMPLEX64] = "ComplexFloatStorage",
    };
    if (type->kind != WB_OBJECT_GLOBAL)
        return wb_fail(err, WB_ERR_FORMAT, "it has no dtype");
    for (size_t id = 0; id < WB_ENCODING_COUNT; id++) {
        *out = WB_ENCODING(id);
        if ((storages[id] && wb_object_is_global(type, "torch", storages[id])) ||
            ((*out)->dtype && wb_object_is_global(type, "torch", (*out)->dtype)))
            return WB_OK;
    }
    return wb_fail(err, WB_ERR_UNSUPPORTED, "unknown dtype '%.*s'", WB_SHOW(type->items[1]->text));
}

static bool read_size(const wb_object *number, uint64_t *out) {
    if (number->kind != WB_OBJECT_INT || number->bits > INT64_MAX)
        return false;
    *out = number->bits;
    return true;
}

/* A storage is identified by ("storage", class, key, device, count of elements). */
static wb_status read_storage(const wb_object *storage, wb_torch_view *out, wb_error *err) {
    const wb_object *id = storage->kind == WB_OBJECT_PERSISTENT ? storage->items[0] : NULL;
    uint64_t count;
    if (!id || id->kind != WB_OBJECT_TUPLE || id->count != 5 ||
        id->items[2]->kind != WB_OBJECT_TEXT || !read_size(id->items[4], &count))
        return wb_fail(err, WB_ERR_FORMAT, "it names no storage");
    out->storage = id->items[2]->text;
    out->form.encoding = WB_ENCODING(WB_UINT8);
    if (!wb_object_is_global(id->items[1], "torch.storage", "UntypedStorage"))
        WB_TRY(read_type(id->items[1], &out->form.encoding, err));
    if (!wb_mul(count, out->form.encoding->block_bytes, &out->storage_size))
        return wb_fail(err, WB_ERR_FORMAT, "its storage is impossibly large");
    return WB_OK;
}

/* The count of sizes in a tuple or a torch.Size, or -1. */
static int read_sizes(const wb_object *sizes, uint64_t out[WB_MAX_RANK]) {
    const wb_object *wrapper = wb_object_arguments(sizes, "torch", "Size");
    if (wrapper && wrapper->count == 1)
        sizes = wrapper->items[0];
    if (sizes->kind != WB_OBJECT_TUPLE || sizes->count > WB_MAX_RANK)
        return -1;
    for (size_t axis = 0; axis < sizes->count; axis++)
        if (!read_size(sizes->items[axis], &out[axis]))
            return -1;
    return (int)sizes->count;
}

/* torch sets the flags "conj" and "neg" on a tensor whose values are not the stored ones. */
static wb_status refuse_flags(const wb_object *flags, wb_error *err) {
    for (size_t i = 1; flags->kind == WB_OBJECT_DICT && i < flags->count; i += 2)
        if (i > 3 || flags->items[i]->kind != WB_OBJECT_BOOL || flags->items[i]->bits)
            return wb_fail(err, WB_ERR_UNSUPPORTED,
                           "it is a lazy conjugate or negation: save the result of its "
                           "resolve_conj().resolve_neg()");
    return WB_OK;
}

static wb_status check_bounds(const wb_torch_view *view, wb_error *err) {
    uint64_t elements, last = view->offset;
    if (!wb_form_elements(&view->form, &elements))
        return wb_fail(err, WB_ERR_FORMAT, "the shape %s is impossibly large",
                       wb_form_shape_text(&view->form).text);
    if (!elements)
        return WB_OK;
    bool fits = true;
    for (int axis = 0; axis < view->form.ndim && fits; axis++) {
        uint64_t span;
        fits = wb_mul(view->form.shape[axis] - 1, view->strides[axis], &span) &&
               wb_add(last, span, &last);
    }
    if (fits && last < view->storage_size / view->form.encoding->block_bytes)
        return WB_OK;
    return wb_fail(err, WB_ERR_FORMAT,
                   "with the shape %s, its offset and strides reach past the %" PRIu64
                   " bytes of its storage",
                   wb_form_shape_text(&view->form).text, view->storage_size);
}

wb_status wb_torch_view_parse(const wb_object *object, wb_torch_view *out, wb_error *err) {
    const wb_object *call = NULL;
    const rebuilder *how = find_rebuilder(object, &call);
    if (!how || call->count < how->arguments)
        return wb_fail(err, WB_ERR_FORMAT, "the call that makes it lacks arguments");
    wb_object *const *arguments = call->items;
    WB_TRY(read_storage(arguments[STORAGE], out, err));
    if (how->has_dtype)
        WB_TRY(read_type(arguments[DTYPE], &out->form.encoding, err));
    if (call->count > how->arguments)
        WB_TRY(refuse_flags(arguments[how->arguments], err));
    out->form.ndim = read_sizes(arguments[SHAPE], out->form.shape);
    if (out->form.ndim < 0)
        return wb_fail(err, WB_ERR_FORMAT, "its shape is not a tuple of at most %d sizes",
                       WB_MAX_RANK);
    if (read_sizes(arguments[STRIDES], out->strides) != out->form.ndim ||
        !read_size(arguments[OFFSET], &out->offset))
        return wb_fail(err, WB_ERR_FORMAT, "it lacks an offset, or a stride for each axis");
    return check_bounds(out, err);
}
