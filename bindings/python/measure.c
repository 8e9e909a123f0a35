/* Measuring and comparing tensors. */
#include "binding.h"

/* (tensor, histogram, run), with the histogram in a writable array of uint64. */
static PyObject *tensor_stats(PyObject *module, PyObject *args) {
    (void)module;
    const wb_tensor *tensor;
    Py_buffer bins;
    wbpy_call call;
    wb_stats stats;
    if (!PyArg_ParseTuple(args, "O&w*O&", wbpy_as_tensor, &tensor, &bins, wbpy_as_call, &call))
        return NULL;
    bool done =
        WBPY_RUN(&call, wb_tensor_stats(tensor, bins.buf, (size_t)bins.len / sizeof(uint64_t),
                                        &call.run, &stats, &call.err));
    PyBuffer_Release(&bins);
    return done ? Py_BuildValue("KKKKddddd", stats.count, stats.zeros, stats.nans, stats.infs,
                                stats.min, stats.max, stats.mean, stats.std, stats.kurtosis)
                : NULL;
}

static PyObject *tensor_diff(PyObject *module, PyObject *args) {
    (void)module;
    const wb_tensor *a, *b;
    wbpy_call call;
    wb_difference found;
    if (!PyArg_ParseTuple(args, "O&O&O&", wbpy_as_tensor_or_none, &a, wbpy_as_tensor_or_none, &b,
                          wbpy_as_call, &call) ||
        !WBPY_RUN(&call, wb_tensor_diff(a, b, &call.run, &found, &call.err)))
        return NULL;
    return Py_BuildValue("sdddd", wb_diff_status_name(found.status), found.max_error, found.rmse,
                         found.cosine, found.relative_error);
}

/* (a, b, name) */
static PyObject *tensor_delta(PyObject *module, PyObject *args) {
    const wb_tensor *a, *b;
    wb_str name;
    if (!PyArg_ParseTuple(args, "O&O&O&", wbpy_as_tensor, &a, wbpy_as_tensor, &b, wbpy_as_str,
                          &name))
        return NULL;
    wb_tensor *named = NULL, *result;
    wb_error err;
    bool failed =
        wb_tensor_rename(a, name, &named, &err) || wb_tensor_delta(named, b, &result, &err);
    wb_tensor_release(named);
    return failed ? wbpy_raise(&err) : wbpy_tensor_new(module, result);
}

/* (tensor, axis, float64, run): an array whose rows are rms, peak and mean. */
static PyObject *tensor_profile(PyObject *module, PyObject *args) {
    (void)module;
    const wb_tensor *tensor;
    int axis;
    PyObject *float64;
    wbpy_call call;
    if (!PyArg_ParseTuple(args, "O&iOO&", wbpy_as_tensor, &tensor, &axis, &float64, wbpy_as_call,
                          &call))
        return NULL;
    wb_tensor_info info = wb_tensor_describe(tensor);
    int from_front = axis < 0 ? axis + info.ndim : axis;
    /* The core refuses an axis that the tensor lacks. */
    uint64_t length = from_front >= 0 && from_front < info.ndim ? info.shape[from_front] : 0;
    void *data;
    size_t size;
    PyObject *array =
        wbpy_array_output(Py_None, float64, &(wbpy_shape){2, {3, length}}, &data, &size);
    if (!array)
        return NULL;
    double *rows = data;
    wb_profile out = {rows, rows + length, rows + 2 * length};
    if (!WBPY_RUN(&call, wb_tensor_profile(tensor, axis, &call.run, out, &call.err)))
        Py_CLEAR(array);
    return array;
}

static PyObject *outlier_fields(const wb_outlier *outlier, int ndim) {
    PyObject *index = PyList_New(0);
    for (int axis = 0; index && axis < ndim; axis++)
        wbpy_append(&index, PyLong_FromUnsignedLongLong(outlier->index[axis]));
    return Py_BuildValue("Ndd", index, outlier->value, outlier->sigmas);
}

/* (tensor, k, run): a list of (index, value, sigmas). */
static PyObject *tensor_outliers(PyObject *module, PyObject *args) {
    (void)module;
    const wb_tensor *tensor;
    uint64_t k;
    wbpy_call call;
    if (!PyArg_ParseTuple(args, "O&O&O&", wbpy_as_tensor, &tensor, wbpy_as_u64, &k, wbpy_as_call,
                          &call))
        return NULL;
    wb_tensor_info info = wb_tensor_describe(tensor);
    size_t count = k < info.size ? k : info.size;
    wb_outlier *found = PyMem_Calloc(count, sizeof *found);
    if (!found)
        return PyErr_NoMemory();
    bool done = WBPY_RUN(&call, wb_tensor_outliers(tensor, count, &call.run, found, &call.err));
    PyObject *rows = done ? PyList_New(0) : NULL;
    for (size_t i = 0; rows && i < count; i++)
        wbpy_append(&rows, outlier_fields(&found[i], info.ndim));
    PyMem_Free(found);
    return rows;
}

PyMethodDef wbpy_measure_functions[] = {
    {"tensor_stats", tensor_stats, METH_VARARGS, NULL},
    {"tensor_diff", tensor_diff, METH_VARARGS, NULL},
    {"tensor_delta", tensor_delta, METH_VARARGS, NULL},
    {"tensor_profile", tensor_profile, METH_VARARGS, NULL},
    {"tensor_outliers", tensor_outliers, METH_VARARGS, NULL},
    {0},
};
