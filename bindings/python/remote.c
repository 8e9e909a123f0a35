/* Asking the core which of a repository's files to download. */
#include "binding.h"

typedef struct fetcher {
    PyObject *function;
    PyObject *fetched; /* the last result, which the core is reading */
} fetcher;

static const char *fetch(void *user, size_t index) {
    fetcher *self = user;
    Py_XDECREF(self->fetched);
    self->fetched = PyObject_CallFunction(self->function, "n", (Py_ssize_t)index);
    return self->fetched ? PyBytes_AsString(self->fetched) : NULL;
}

static int as_path(PyObject *bytes, void *path) {
    return PyArg_Parse(bytes, "y", path);
}

static PyObject *list_needed(const wb_remote *remote, const char *path) {
    wb_error err;
    bool *needed = PyMem_Calloc(remote->count + 1, sizeof *needed);
    if (!needed)
        return PyErr_NoMemory();
    PyObject *list = wb_needed_files(remote, path, needed, &err) ? NULL : PyList_New(0);
    if (!list && !PyErr_Occurred())
        wbpy_raise(&err);
    for (size_t i = 0; list && i < remote->count; i++)
        wbpy_append(&list, PyBool_FromLong(needed[i]));
    PyMem_Free(needed);
    return list;
}

static PyObject *needed_files(PyObject *module, PyObject *args) {
    (void)module;
    fetcher source = {0};
    wb_remote remote = {.fetch = fetch, .user = &source};
    PyObject *tuple;
    const char *path;
    if (!PyArg_ParseTuple(args, "yO!yO", &remote.name, &PyTuple_Type, &tuple, &path,
                          &source.function))
        return NULL;
    const char **paths = wbpy_convert_each(tuple, sizeof *paths, as_path);
    if (!paths)
        return NULL;
    remote.paths = paths;
    remote.count = (size_t)PyTuple_Size(tuple);
    PyObject *list = list_needed(&remote, path);
    Py_XDECREF(source.fetched);
    PyMem_Free(paths);
    return list;
}

PyMethodDef wbpy_remote_functions[] = {
    {"needed_files", needed_files, METH_VARARGS, NULL},
    {0},
};
