/* Lazy views, which are too quick to make to be worth releasing the GIL. */
#include "binding.h"

static PyObject *finish(PyObject *module, wb_status status, wb_tensor **result,
                        const wb_error *err) {
    return status ? wbpy_raise(err) : wbpy_tensor_new(module, *result);
}

static PyObject *tensor_reshape(PyObject *module, PyObject *args) {
    const wb_tensor *tensor;
    wbpy_shape shape;
    wb_tensor *result;
    wb_error err;
    if (!PyArg_ParseTuple(args, "O&O&", wbpy_as_tensor, &tensor, wbpy_as_shape, &shape))
        return NULL;
    return finish(module, wb_tensor_reshape(tensor, shape.ndim, shape.sizes, &result, &err),
                  &result, &err);
}

/* (tensor, rows), with the rows in an aligned array of uint64. */
static PyObject *tensor_take_rows(PyObject *module, PyObject *args) {
    const wb_tensor *tensor;
    Py_buffer rows;
    wb_tensor *result;
    wb_error err;
    if (!PyArg_ParseTuple(args, "O&y*", wbpy_as_tensor, &tensor, &rows))
        return NULL;
    wb_status status =
        wb_tensor_take_rows(tensor, rows.buf, (size_t)rows.len / sizeof(uint64_t), &result, &err);
    PyBuffer_Release(&rows);
    return finish(module, status, &result, &err);
}

static PyObject *tensor_transpose(PyObject *module, PyObject *handle) {
    const wb_tensor *tensor;
    wb_tensor *result;
    wb_error err;
    if (!wbpy_as_tensor(handle, &tensor))
        return NULL;
    return finish(module, wb_tensor_transpose(tensor, &result, &err), &result, &err);
}

/* (tensors, axis) */
static PyObject *tensor_concat(PyObject *module, PyObject *args) {
    PyObject *handles;
    int axis;
    wb_tensor *result;
    wb_error err;
    if (!PyArg_ParseTuple(args, "O!i", &PyTuple_Type, &handles, &axis))
        return NULL;
    const wb_tensor **tensors =
        wbpy_convert_each(handles, sizeof(const wb_tensor *), wbpy_as_tensor);
    if (!tensors)
        return NULL;
    wb_status status =
        wb_tensor_concat(tensors, (size_t)PyTuple_Size(handles), axis, &result, &err);
    PyMem_Free((void *)tensors);
    return finish(module, status, &result, &err);
}

static int as_renaming(PyObject *pair, void *out) {
    wb_renaming *renaming = out;
    return PyArg_ParseTuple(pair, "O&O&", wbpy_as_str, &renaming->from, wbpy_as_str, &renaming->to);
}

/* (model, pairs of an old name and a new one) */
static PyObject *model_rename(PyObject *module, PyObject *args) {
    (void)module;
    const wb_model *model;
    PyObject *pairs;
    wb_model *result;
    wbpy_call call;
    wbpy_call_start(&call);
    if (!PyArg_ParseTuple(args, "O&O!", wbpy_as_model, &model, &PyTuple_Type, &pairs))
        return NULL;
    wb_renaming *renamings = wbpy_convert_each(pairs, sizeof *renamings, as_renaming);
    if (!renamings)
        return NULL;
    size_t count = (size_t)PyTuple_Size(pairs);
    bool done = WBPY_RUN(&call, wb_model_rename(model, renamings, count, &result, &call.err));
    PyMem_Free(renamings);
    return done ? wbpy_model_new(result) : NULL;
}

PyMethodDef wbpy_view_functions[] = {
    {"tensor_reshape", tensor_reshape, METH_VARARGS, NULL},
    {"tensor_take_rows", tensor_take_rows, METH_VARARGS, NULL},
    {"tensor_transpose", tensor_transpose, METH_O, NULL},
    {"tensor_concat", tensor_concat, METH_VARARGS, NULL},
    {"model_rename", model_rename, METH_VARARGS, NULL},
    {0},
};
