/* Errors, the GIL, and the arguments that many functions share. */
#include "binding.h"

#include <string.h>
#include <time.h>

#define POLL_SECONDS 0.05

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static bool tell_python(const wbpy_call *call, uint64_t done, uint64_t total) {
    if (PyErr_Occurred() || PyErr_CheckSignals() < 0)
        return false;
    if (!call->progress)
        return true;
    PyObject *result = PyObject_CallFunction(call->progress, "KK", done, total);
    Py_XDECREF(result);
    return result != NULL;
}

/* Taking the GIL can mean waiting for another thread, so do it seldom. */
static bool poll_python(void *user, uint64_t done, uint64_t total) {
    wbpy_call *call = user;
    double time = now();
    bool first = call->polled_at == 0;
    if (first)
        call->polled_at = time;
    if (time - call->polled_at < POLL_SECONDS && !(first && call->progress))
        return true;
    PyEval_RestoreThread(call->thread);
    bool carry_on = tell_python(call, done, total);
    call->thread = PyEval_SaveThread();
    call->polled_at = carry_on ? now() : -POLL_SECONDS;
    return carry_on;
}

void wbpy_enter(wbpy_call *call) {
    call->thread = PyEval_SaveThread();
}

bool wbpy_leave(wbpy_call *call, wb_status status) {
    PyEval_RestoreThread(call->thread);
    if (status && !PyErr_Occurred()) /* else it was cancelled by that exception */
        wbpy_raise(&call->err);
    return status == WB_OK;
}

PyObject *wbpy_message(const char *text, const wb_hint *hint) {
    if (!hint->option)
        return wbpy_str(wb_cstr(text));
    PyObject *errors = PyImport_ImportModule("weightbox.errors");
    if (!errors)
        return NULL;
    PyObject *advice = PyObject_CallMethod(errors, "advice_from_core", "s#szs", text,
                                           (Py_ssize_t)(strlen(text) - hint->size), hint->option,
                                           hint->value, hint->tensor);
    Py_DECREF(errors);
    return advice;
}

PyObject *wbpy_raise(const wb_error *err) {
    PyObject *errors = PyImport_ImportModule("weightbox.errors");
    if (!errors)
        return NULL;
    PyObject *exception =
        PyObject_CallMethod(errors, "from_core", "iiN", (int)err->status, err->os_errno,
                            wbpy_message(err->message, &err->hint));
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    Py_DECREF(errors);
    return NULL;
}

PyObject *wbpy_str(wb_str text) {
    return PyUnicode_DecodeUTF8(text.size ? text.data : "", (Py_ssize_t)text.size,
                                "surrogateescape");
}

static bool require_tuple(PyObject *object) {
    if (!PyTuple_Check(object))
        PyErr_SetString(PyExc_TypeError, "expected a tuple");
    return PyTuple_Check(object);
}

void wbpy_call_start(wbpy_call *call) {
    call->run = (wb_run){.progress = poll_python, .user = call};
    call->progress = NULL;
    call->polled_at = 0;
}

int wbpy_as_call(PyObject *threads_and_progress, void *out) {
    wbpy_call *call = out;
    wbpy_call_start(call);
    PyObject *progress = PyTuple_GetItem(threads_and_progress, 1);
    if (!progress)
        return 0;
    call->progress = progress == Py_None ? NULL : progress;
    call->run.threads = (int)PyLong_AsLong(PyTuple_GetItem(threads_and_progress, 0));
    return call->run.threads != -1 || !PyErr_Occurred();
}

int wbpy_as_str(PyObject *bytes, void *text) {
    char *data;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(bytes, &data, &size) < 0)
        return 0;
    *(wb_str *)text = (wb_str){data, (size_t)size};
    return 1;
}

int wbpy_as_encoding(PyObject *name, void *encoding) {
    Py_ssize_t size;
    const char *text = PyUnicode_AsUTF8AndSize(name, &size);
    wb_error err;
    if (!text || strlen(text) != (size_t)size) {
        PyErr_SetString(text ? PyExc_ValueError : PyExc_TypeError,
                        "an encoding is a name such as 'q4_k'");
        return 0;
    }
    return wb_encoding_find(text, encoding, &err) == WB_OK || wbpy_raise(&err);
}

int wbpy_as_u64(PyObject *number, void *out) {
    PyObject *index = PyNumber_Index(number);
    if (!index)
        return 0;
    *(uint64_t *)out = PyLong_AsUnsignedLongLong(index);
    Py_DECREF(index);
    if (!PyErr_Occurred())
        return 1;
    PyErr_Clear();
    PyErr_Format(PyExc_ValueError, "%R is negative or too large", number);
    return 0;
}

int wbpy_as_shape(PyObject *tuple, void *out) {
    wbpy_shape *shape = out;
    if (!require_tuple(tuple))
        return 0;
    if (PyTuple_Size(tuple) > WB_MAX_RANK) {
        PyErr_Format(PyExc_ValueError, "a tensor has at most %d axes, not %R", WB_MAX_RANK, tuple);
        return 0;
    }
    shape->ndim = (int)PyTuple_Size(tuple);
    for (int axis = 0; axis < shape->ndim; axis++)
        if (!wbpy_as_u64(PyTuple_GetItem(tuple, axis), &shape->sizes[axis]))
            return 0;
    return 1;
}

void *wbpy_convert_each(PyObject *tuple, size_t item_size, int (*convert)(PyObject *, void *)) {
    Py_ssize_t count = PyTuple_Size(tuple);
    char *items = count < 0 ? NULL : PyMem_Calloc((size_t)count + 1, item_size);
    if (!items)
        return count < 0 ? NULL : PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!convert(PyTuple_GetItem(tuple, i), items + (size_t)i * item_size)) {
            PyMem_Free(items);
            return NULL;
        }
    }
    return items;
}

void wbpy_append(PyObject **list, PyObject *item) {
    if (!item || PyList_Append(*list, item) < 0)
        Py_CLEAR(*list);
    Py_XDECREF(item);
}
