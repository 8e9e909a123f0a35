/* Functions over tensor handles. */
#include "binding.h"

#include <stdlib.h>

static void release_buffer(void *view) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyBuffer_Release(view);
    PyGILState_Release(gil);
    free(view);
}

static PyObject *tensor_wrap(PyObject *module, PyObject *args) {
    PyObject *exporter;
    const wb_encoding *encoding;
    wbpy_shape shape;
    if (!PyArg_ParseTuple(args, "OO&O&", &exporter, wbpy_as_encoding, &encoding, wbpy_as_shape,
                          &shape))
        return NULL;
    Py_buffer *view = malloc(sizeof *view);
    if (!view)
        return PyErr_NoMemory();
    if (PyObject_GetBuffer(exporter, view, PyBUF_SIMPLE) < 0) {
        free(view);
        return NULL;
    }
    wb_memory memory = {view->buf, (size_t)view->len, release_buffer, view};
    wb_tensor *result;
    wb_error err;
    wb_status status = wb_tensor_wrap(memory, encoding, shape.ndim, shape.sizes, &result, &err);
    return status ? wbpy_raise(&err) : wbpy_tensor_new(module, result);
}

static int as_shape_or_whole(PyObject *given, const wb_tensor *tensor, wbpy_shape *out) {
    if (given != Py_None)
        return wbpy_as_shape(given, out);
    wb_tensor_info info = wb_tensor_describe(tensor);
    out->ndim = info.ndim;
    for (int axis = 0; axis < info.ndim; axis++)
        out->sizes[axis] = info.shape[axis];
    return 1;
}

/* (tensor, first, shape, encoding, dtype, out, run): decodes as many elements as the shape has,
 * which is the tensor's if None. A format string would take as long as decoding 4,000 values. */
static PyObject *tensor_read(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    (void)module;
    const wb_tensor *tensor;
    const wb_encoding *as;
    uint64_t first;
    wbpy_shape shape;
    wbpy_call call;
    if (count != 7)
        return PyErr_Format(PyExc_TypeError, "tensor_read takes 7 arguments");
    if (!wbpy_as_tensor(args[0], (void *)&tensor) || !wbpy_as_u64(args[1], &first) ||
        !as_shape_or_whole(args[2], tensor, &shape) || !wbpy_as_encoding(args[3], (void *)&as) ||
        !wbpy_as_call(args[6], &call))
        return NULL;
    void *data;
    size_t size, width = wb_encoding_describe(as).block_bytes;
    PyObject *array = wbpy_array_output(args[5], args[4], &shape, &data, &size);
    if (array && !WBPY_RUN(&call, wb_tensor_read(tensor, first, width ? size / width : 0, as, data,
                                                 &call.run, &call.err)))
        Py_CLEAR(array);
    return array;
}

/* (tensor, offset, shape, dtype, out, run): the same for the stored bytes. */
static PyObject *tensor_read_bytes(PyObject *module, PyObject *args) {
    (void)module;
    const wb_tensor *tensor;
    uint64_t offset;
    wbpy_shape shape;
    PyObject *dtype, *out;
    wbpy_call call;
    if (!PyArg_ParseTuple(args, "O&O&O&OOO&", wbpy_as_tensor, &tensor, wbpy_as_u64, &offset,
                          wbpy_as_shape, &shape, &dtype, &out, wbpy_as_call, &call))
        return NULL;
    void *data;
    size_t size;
    PyObject *array = wbpy_array_output(out, dtype, &shape, &data, &size);
    if (array && !WBPY_RUN(&call, wb_tensor_read_bytes(tensor, WB_STREAM_DATA, offset, size, data,
                                                       &call.run, &call.err)))
        Py_CLEAR(array);
    return array;
}

/* (tensor, stream, uint8, writable, run): a stream's bytes in place, or None if they are computed.
 * Only the result of tensor_private_copy may be writable. */
static PyObject *tensor_view(PyObject *module, PyObject *args) {
    const wb_tensor *tensor;
    int stream, writable;
    PyObject *uint8;
    wbpy_call call;
    const void *data;
    if (!PyArg_ParseTuple(args, "O&iOpO&", wbpy_as_tensor, &tensor, &stream, &uint8, &writable,
                          wbpy_as_call, &call) ||
        !WBPY_RUN(&call, wb_tensor_bytes(tensor, (wb_stream)stream, &call.run, &data, &call.err)))
        return NULL;
    if (!data)
        Py_RETURN_NONE;
    /* A bare handle, so that the array keeps the bytes alive and nothing else. */
    PyObject *owner = wbpy_tensor_new(module, wb_tensor_retain(tensor));
    wbpy_shape shape = {1, {wb_tensor_stream_size(tensor, (wb_stream)stream)}};
    PyObject *array = owner ? wbpy_array_view(owner, data, uint8, &shape, writable) : NULL;
    Py_XDECREF(owner);
    return array;
}

typedef wb_status (*twin_maker)(const wb_tensor *, const wb_run *, wb_tensor **, wb_error *);

static PyObject *make_twin(PyObject *module, PyObject *args, twin_maker make) {
    const wb_tensor *tensor;
    wb_tensor *result;
    wbpy_call call;
    if (!PyArg_ParseTuple(args, "O&O&", wbpy_as_tensor, &tensor, wbpy_as_call, &call) ||
        !WBPY_RUN(&call, make(tensor, &call.run, &result, &call.err)))
        return NULL;
    return wbpy_tensor_new(module, result);
}

static PyObject *tensor_load(PyObject *module, PyObject *args) {
    return make_twin(module, args, wb_tensor_load);
}

static PyObject *tensor_private_copy(PyObject *module, PyObject *args) {
    return make_twin(module, args, wb_tensor_private_copy);
}

static PyObject *tensor_encode(PyObject *module, PyObject *args) {
    const wb_tensor *tensor;
    const wb_encoding *encoding;
    const wb_tensor *importance = NULL;
    int residual, prune;
    wbpy_call call;
    if (!PyArg_ParseTuple(args, "O&O&ppO&|O&", wbpy_as_tensor, &tensor, wbpy_as_encoding, &encoding,
                          &residual, &prune, wbpy_as_call, &call, wbpy_as_tensor_or_none,
                          &importance))
        return NULL;
    wb_encode_options options = {
        .residual = residual, .prune = prune, .run = call.run, .importance = importance};
    wb_tensor *result;
    if (!WBPY_RUN(&call, wb_tensor_encode(tensor, encoding, &options, &result, &call.err)))
        return NULL;
    return wbpy_tensor_new(module, result);
}

PyMethodDef wbpy_tensor_functions[] = {
    {"tensor_wrap", tensor_wrap, METH_VARARGS, NULL},
    {"tensor_read", (PyCFunction)(void (*)(void))tensor_read, METH_FASTCALL, NULL},
    {"tensor_read_bytes", tensor_read_bytes, METH_VARARGS, NULL},
    {"tensor_view", tensor_view, METH_VARARGS, NULL},
    {"tensor_load", tensor_load, METH_VARARGS, NULL},
    {"tensor_private_copy", tensor_private_copy, METH_VARARGS, NULL},
    {"tensor_encode", tensor_encode, METH_VARARGS, NULL},
    {0},
};
