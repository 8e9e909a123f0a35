/* Files that lie elsewhere: which of them to download, or else reading them by ranges. */
#include "binding.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define CAPSULE "weightbox.tree"

enum { LARGEST_READ = 4 << 20 }; /* Python holds a copy of each */

/* ---- Downloading ---------------------------------------------------------------------------- */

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

/* ---- Reading by ranges ---------------------------------------------------------------------- */

static void describe(PyObject *object, char reason[WB_REASON_SIZE]) {
    PyObject *text = object ? PyObject_Str(object) : NULL;
    const char *utf8 = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    snprintf(reason, WB_REASON_SIZE, "%s", utf8 ? utf8 : "");
    Py_XDECREF(text);
}

static int describe_os_error(PyObject *error, char reason[WB_REASON_SIZE]) {
    PyObject *number = PyObject_GetAttrString(error, "errno");
    int code = number && PyLong_Check(number) ? (int)PyLong_AsLong(number) : 0;
    PyObject *text = code > 0 ? PyObject_GetAttrString(error, "strerror") : Py_NewRef(error);
    describe(text, reason);
    Py_XDECREF(text);
    Py_XDECREF(number);
    return code > 0 ? code : EIO;
}

/* An OSError becomes the core's error, the same on every thread. Anything else, such as Ctrl-C,
 * cancels the call and stays set: the calling thread's is raised, and a worker's ends with it. */
static int explain_exception(char reason[WB_REASON_SIZE]) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (!PyErr_GivenExceptionMatches(type, PyExc_OSError)) {
        describe(error, reason);
        PyErr_Restore(type, error, traceback);
        return ECANCELED;
    }
    int code = describe_os_error(error, reason);
    PyErr_Clear();
    Py_XDECREF(traceback);
    Py_DECREF(error);
    Py_DECREF(type);
    return code;
}

static bool copy_result(PyObject *result, size_t size, void *out) {
    Py_buffer view;
    if (!result || PyObject_GetBuffer(result, &view, PyBUF_SIMPLE) < 0)
        return false;
    bool is_whole = (size_t)view.len == size;
    if (is_whole)
        memcpy(out, view.buf, size);
    else
        PyErr_Format(PyExc_OSError, "%zd bytes came, of the %zu asked for", view.len, size);
    PyBuffer_Release(&view);
    return is_whole;
}

static int read_range(void *reader, size_t index, uint64_t offset, size_t size, void *out,
                      char reason[WB_REASON_SIZE]) {
    PyGILState_STATE gil = PyGILState_Ensure();
    int code = PyErr_Occurred() ? ECANCELED : 0;
    for (size_t done = 0; done < size && !code; done += LARGEST_READ) {
        size_t part = size - done < LARGEST_READ ? size - done : LARGEST_READ;
        PyObject *result = PyObject_CallMethod(reader, "read", "nKn", (Py_ssize_t)index,
                                               (unsigned long long)offset + done, (Py_ssize_t)part);
        if (!copy_result(result, part, (char *)out + done))
            code = explain_exception(reason);
        Py_XDECREF(result);
    }
    PyGILState_Release(gil);
    return code;
}

/* An exception stays set, and cancels the read that follows. */
static void expect(void *reader, size_t index, uint64_t offset, uint64_t size) {
    PyGILState_STATE gil = PyGILState_Ensure();
    if (!PyErr_Occurred())
        Py_XDECREF(PyObject_CallMethod(reader, "expect", "nKK", (Py_ssize_t)index,
                                       (unsigned long long)offset, (unsigned long long)size));
    PyGILState_Release(gil);
}

static void release_reader(void *reader) {
    PyGILState_STATE gil = PyGILState_Ensure();
    Py_DECREF((PyObject *)reader);
    PyGILState_Release(gil);
}

static void release_tree(PyObject *capsule) {
    wb_tree_release(PyCapsule_GetPointer(capsule, CAPSULE));
}

int wbpy_as_tree(PyObject *handle, void *tree) {
    *(wb_tree **)tree = PyCapsule_GetPointer(handle, CAPSULE);
    return *(wb_tree **)tree != NULL;
}

static PyObject *wrap_reader(wb_tree_reader *reader, PyObject *object) {
    wb_error err;
    wb_tree *tree;
    reader->user = Py_NewRef(object);
    if (wb_tree_new(reader, &tree, &err))
        return wbpy_raise(&err);
    PyObject *capsule = PyCapsule_New(tree, CAPSULE, release_tree);
    if (!capsule)
        wb_tree_release(tree);
    return capsule;
}

/* (name, model's name, paths, sizes, an object with `read` and `expect`) */
static PyObject *tree_new(PyObject *module, PyObject *args) {
    (void)module;
    wb_tree_reader reader = {.read = read_range, .expect = expect, .release = release_reader};
    PyObject *path_tuple, *size_tuple, *object;
    if (!PyArg_ParseTuple(args, "yyO!O!O", &reader.name, &reader.model_name, &PyTuple_Type,
                          &path_tuple, &PyTuple_Type, &size_tuple, &object))
        return NULL;
    if (PyTuple_Size(path_tuple) != PyTuple_Size(size_tuple))
        return PyErr_Format(PyExc_ValueError, "each path needs one size");
    const char **paths = wbpy_convert_each(path_tuple, sizeof *paths, as_path);
    uint64_t *sizes = paths ? wbpy_convert_each(size_tuple, sizeof *sizes, wbpy_as_u64) : NULL;
    reader.paths = paths;
    reader.sizes = sizes;
    reader.count = (size_t)PyTuple_Size(path_tuple);
    PyObject *tree = sizes ? wrap_reader(&reader, object) : NULL;
    PyMem_Free(sizes);
    PyMem_Free(paths);
    return tree;
}

/* (model, name) */
static PyObject *model_fetch_file(PyObject *module, PyObject *args) {
    (void)module;
    const wb_model *model;
    wb_str name;
    wbpy_call call;
    wbpy_call_start(&call);
    if (!PyArg_ParseTuple(args, "O&O&", wbpy_as_model, &model, wbpy_as_str, &name) ||
        !WBPY_RUN(&call, wb_model_fetch_file(model, name, &call.err)))
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *call_is_cancelled(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyBool_FromLong(wb_call_is_cancelled());
}

PyMethodDef wbpy_remote_functions[] = {
    {"tree_new", tree_new, METH_VARARGS, NULL},
    {"call_is_cancelled", call_is_cancelled, METH_NOARGS, NULL},
    {"model_fetch_file", model_fetch_file, METH_VARARGS, NULL},
    {"needed_files", needed_files, METH_VARARGS, NULL},
    {0},
};
