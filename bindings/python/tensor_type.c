/* _core.Tensor: an immutable handle with the buffer protocol. It has no close method, so whatever
 * refers to it may point into its bytes. */
#include "binding.h"

#include <string.h>

typedef struct tensor_object {
    PyObject_HEAD
    wb_tensor *tensor;
    wb_tensor *loaded; /* what a buffer points into: some consumers keep only the exporter */
    Py_ssize_t shape[WB_MAX_RANK], strides[WB_MAX_RANK];
} tensor_object;

static PyObject *new_handle(PyTypeObject *type, wb_tensor *tensor) {
    tensor_object *self = (tensor_object *)PyType_GenericAlloc(type, 0);
    if (self)
        self->tensor = tensor;
    else
        wb_tensor_release(tensor);
    return (PyObject *)self;
}

PyObject *wbpy_tensor_new(PyObject *module, wb_tensor *tensor) {
    const wbpy_state *state = PyModule_GetState(module);
    return new_handle((PyTypeObject *)state->tensor_type, tensor);
}

/* Tensor(handle) is how the Python subclass takes one over. */
static PyObject *construct(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    const wb_tensor *tensor;
    PyObject *rest;
    if (!PyArg_ParseTuple(args, "O&|O", wbpy_as_tensor, &tensor, &rest))
        return NULL;
    return new_handle(type, wb_tensor_retain(tensor));
}

static void destroy(PyObject *object) {
    tensor_object *self = (tensor_object *)object;
    PyTypeObject *type = Py_TYPE(object);
    wb_tensor_release(self->tensor);
    wb_tensor_release(self->loaded);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF(type);
}

int wbpy_as_tensor(PyObject *handle, void *tensor) {
    for (PyTypeObject *type = Py_TYPE(handle); type; type = PyType_GetSlot(type, Py_tp_base)) {
        if (PyType_GetSlot(type, Py_tp_dealloc) == (void *)destroy) {
            *(const wb_tensor **)tensor = ((tensor_object *)handle)->tensor;
            return 1;
        }
    }
    PyErr_Format(PyExc_TypeError, "expected a Tensor, not %R", Py_TYPE(handle));
    return 0;
}

int wbpy_as_tensor_or_none(PyObject *handle, void *tensor) {
    *(const wb_tensor **)tensor = NULL;
    return handle == Py_None || wbpy_as_tensor(handle, tensor);
}

static wb_tensor_info info_of(PyObject *self) {
    return wb_tensor_describe(((tensor_object *)self)->tensor);
}

static PyObject *shape_tuple(wb_tensor_info info) {
    PyObject *shape = PyTuple_New(info.ndim);
    for (int axis = 0; shape && axis < info.ndim; axis++) {
        PyObject *size = PyLong_FromUnsignedLongLong(info.shape[axis]);
        if (!size || PyTuple_SetItem(shape, axis, size) < 0)
            Py_CLEAR(shape);
    }
    return shape;
}

#define GETTER(field, expression)                                \
    static PyObject *get_##field(PyObject *self, void *unused) { \
        (void)unused;                                            \
        wb_tensor_info info = info_of(self);                     \
        return expression;                                       \
    }

GETTER(name, wbpy_str(info.name))
GETTER(shape, shape_tuple(info))
GETTER(ndim, PyLong_FromLong(info.ndim))
GETTER(size, PyLong_FromUnsignedLongLong(info.size))
GETTER(nbytes, PyLong_FromUnsignedLongLong(info.nbytes))
GETTER(encoding, PyUnicode_FromString(wb_encoding_describe(info.encoding).name))
GETTER(layout, PyUnicode_FromString(info.layout))

static PyGetSetDef attributes[] = {
    {"name", get_name, NULL, "The name in its model; empty for a tensor that has none.", NULL},
    {"shape", get_shape, NULL, "The sizes of the axes, in NumPy order.", NULL},
    {"ndim", get_ndim, NULL, "The number of axes.", NULL},
    {"size", get_size, NULL, "The number of elements.", NULL},
    {"nbytes", get_nbytes, NULL, "The size as stored.", NULL},
    {"encoding", get_encoding, NULL, "How it is stored, such as 'bf16' or 'q4_k'.", NULL},
    {"layout", get_layout, NULL, "'row_major', or one of HK's other tile layouts.", NULL},
    {0},
};

/* The struct module's code for a dense type, if it has one. */
static const char *buffer_format(const char *dtype) {
    static const char *const formats[][2] = {
        {"float32", "f"}, {"float16", "e"}, {"float64", "d"},   {"int8", "b"},   {"int16", "h"},
        {"int32", "i"},   {"int64", "l"},   {"uint8", "B"},     {"uint16", "H"}, {"uint32", "I"},
        {"uint64", "L"},  {"bool", "?"},    {"complex64", "Zf"}};
    for (size_t i = 0; dtype && i < sizeof formats / sizeof *formats; i++)
        if (strcmp(dtype, formats[i][0]) == 0)
            return formats[i][1];
    return NULL;
}

static bool load(tensor_object *self, const void **data) {
    wbpy_call call;
    wb_tensor *loaded = NULL;
    wbpy_call_start(&call);
    if (!self->loaded &&
        !WBPY_RUN(&call, wb_tensor_load(self->tensor, &call.run, &loaded, &call.err)))
        return false;
    if (self->loaded) /* perhaps by another thread, meanwhile */
        wb_tensor_release(loaded);
    else
        self->loaded = loaded;
    return WBPY_RUN(&call,
                    wb_tensor_bytes(self->loaded, WB_STREAM_DATA, &call.run, data, &call.err));
}

static int refuse_buffer(Py_buffer *view, const char *message, const char *encoding) {
    view->obj = NULL;
    PyErr_Format(PyExc_BufferError, message, encoding);
    return -1;
}

static int get_buffer(PyObject *object, Py_buffer *view, int flags) {
    tensor_object *self = (tensor_object *)object;
    wb_tensor_info info = info_of(object);
    wb_encoding_info encoding = wb_encoding_describe(info.encoding);
    const char *format = info.dense ? buffer_format(encoding.dtype) : NULL;
    if (!format)
        return refuse_buffer(
            view, "a buffer cannot describe %s values: use .numpy(), or .raw for the bytes",
            encoding.name);
    if (flags & PyBUF_WRITABLE)
        return refuse_buffer(view, "the %s tensor is read-only", encoding.name);
    if ((flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS && info.ndim > 1)
        return refuse_buffer(view, "the %s tensor is in C order", encoding.name);
    const void *data;
    view->obj = NULL;
    if (!load(self, &data))
        return -1;
    Py_ssize_t stride = encoding.block_bytes;
    for (int axis = info.ndim; axis--; stride *= self->shape[axis]) {
        self->shape[axis] = (Py_ssize_t)info.shape[axis];
        self->strides[axis] = stride;
    }
    bool shaped = (flags & PyBUF_ND) && info.ndim;
    *view = (Py_buffer){
        .buf = (void *)data,
        .obj = Py_NewRef(object),
        .len = (Py_ssize_t)(info.size * encoding.block_bytes),
        .itemsize = encoding.block_bytes,
        .readonly = 1,
        .ndim = flags & PyBUF_ND ? info.ndim : 1,
        .format = flags & PyBUF_FORMAT ? (char *)format : NULL,
        .shape = shaped ? self->shape : NULL,
        .strides = shaped && (flags & PyBUF_STRIDES) == PyBUF_STRIDES ? self->strides : NULL,
    };
    return 0;
}

static PyType_Slot slots[] = {
    {Py_tp_new, construct},
    {Py_tp_dealloc, destroy},
    {Py_tp_getset, attributes},
    {Py_bf_getbuffer, get_buffer},
    {0, NULL},
};

PyType_Spec wbpy_tensor_spec = {"weightbox._core.Tensor", sizeof(tensor_object), 0,
                                Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
