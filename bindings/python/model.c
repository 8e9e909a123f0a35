/* Functions over model handles, which are capsules. */
#include "binding.h"

#define CAPSULE "weightbox.model"

static void release_model(PyObject *capsule) {
    wb_model_release(PyCapsule_GetPointer(capsule, CAPSULE));
}

PyObject *wbpy_model_new(wb_model *model) {
    PyObject *capsule = PyCapsule_New(model, CAPSULE, release_model);
    if (!capsule)
        wb_model_release(model);
    return capsule;
}

int wbpy_as_model(PyObject *handle, void *model) {
    *(wb_model **)model = PyCapsule_GetPointer(handle, CAPSULE);
    return *(wb_model **)model != NULL;
}

static int as_table(PyObject *number, void *out) {
    long table = PyLong_AsLong(number);
    if (!PyErr_Occurred() && (table < WB_METADATA || table > WB_FILES))
        PyErr_SetString(PyExc_ValueError, "no such table");
    *(wb_table *)out = (wb_table)table;
    return !PyErr_Occurred();
}

static PyObject *model_open(PyObject *module, PyObject *args) {
    (void)module;
    const char *path;
    wb_open_options options;
    wbpy_call call;
    wb_model *model;
    if (!PyArg_ParseTuple(args, "yO&O&", &path, wbpy_as_open_options, &options, wbpy_as_call,
                          &call))
        return NULL;
    options.run = call.run;
    return WBPY_RUN(&call, wb_open(path, &options, &model, &call.err)) ? wbpy_model_new(model)
                                                                       : NULL;
}

static PyObject *model_new(PyObject *module, PyObject *like_handle) {
    (void)module;
    wb_model *like = NULL, *model;
    wb_error err;
    if (like_handle != Py_None && !wbpy_as_model(like_handle, &like))
        return NULL;
    return wb_model_new(like, &model, &err) ? wbpy_raise(&err) : wbpy_model_new(model);
}

/* None if nothing is packed. */
static PyObject *model_unpack(PyObject *module, PyObject *handle) {
    (void)module;
    wb_model *model, *unpacked;
    wbpy_call call;
    wbpy_call_start(&call);
    if (!wbpy_as_model(handle, &model) ||
        !WBPY_RUN(&call, wb_model_unpack(model, &unpacked, &call.err)))
        return NULL;
    if (unpacked != model)
        return wbpy_model_new(unpacked);
    wb_model_release(unpacked);
    Py_RETURN_NONE;
}

static PyObject *schemes(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    PyObject *names = PyList_New(0);
    for (size_t i = 0; names && wb_scheme_name(i); i++)
        wbpy_append(&names, PyUnicode_FromString(wb_scheme_name(i)));
    return names;
}

/* (format, path, tensor count) */
static PyObject *model_info(PyObject *module, PyObject *handle) {
    (void)module;
    const wb_model *model;
    if (!wbpy_as_model(handle, &model))
        return NULL;
    return Py_BuildValue("zyK", wb_model_format(model), wb_model_path(model),
                         wb_model_count(model));
}

/* (model, pattern): the tensors' names, or with a pattern those that match. */
static PyObject *model_names(PyObject *module, PyObject *args) {
    (void)module;
    const wb_model *model;
    const wb_tensor *tensor;
    wb_str pattern = {0};
    if (!PyArg_ParseTuple(args, "O&|O&", wbpy_as_model, &model, wbpy_as_str, &pattern))
        return NULL;
    PyObject *names = PyList_New(0);
    for (size_t i = 0; names && (tensor = wb_model_tensor(model, i)); i++) {
        wb_str name = wb_tensor_describe(tensor).name;
        if (!pattern.data || wb_glob_match(pattern, name))
            wbpy_append(&names, wbpy_str(name));
    }
    return names;
}

/* (model, name, required): a miss is a KeyError if it is required, and otherwise None. */
static PyObject *model_get(PyObject *module, PyObject *args) {
    const wb_model *model;
    wb_str name;
    int required;
    wb_error err;
    if (!PyArg_ParseTuple(args, "O&O&p", wbpy_as_model, &model, wbpy_as_str, &name, &required))
        return NULL;
    const wb_tensor *tensor = wb_model_find(model, name);
    if (!tensor && required && wb_model_get(model, name, &tensor, &err))
        return wbpy_raise(&err);
    return tensor ? wbpy_tensor_new(module, wb_tensor_retain(tensor)) : Py_NewRef(Py_None);
}

static PyObject *model_add(PyObject *module, PyObject *args) {
    (void)module;
    wb_model *model;
    wb_str name;
    const wb_tensor *tensor;
    wb_error err;
    if (!PyArg_ParseTuple(args, "O&O&O&", wbpy_as_model, &model, wbpy_as_str, &name, wbpy_as_tensor,
                          &tensor))
        return NULL;
    return wb_model_add(model, name, tensor, &err) ? wbpy_raise(&err) : Py_NewRef(Py_None);
}

static PyObject *model_keys(PyObject *module, PyObject *args) {
    (void)module;
    const wb_model *model;
    wb_table table;
    wb_str key;
    if (!PyArg_ParseTuple(args, "O&O&", wbpy_as_model, &model, as_table, &table))
        return NULL;
    PyObject *keys = PyList_New(0);
    for (size_t i = 0; keys && wb_model_entry(model, table, i, &key); i++)
        wbpy_append(&keys, wbpy_str(key));
    return keys;
}

/* (model, table, key, as_fields): the value, or None. */
static PyObject *model_lookup(PyObject *module, PyObject *args) {
    (void)module;
    const wb_model *model;
    wb_table table;
    wb_str key;
    int as_fields;
    if (!PyArg_ParseTuple(args, "O&O&O&p", wbpy_as_model, &model, as_table, &table, wbpy_as_str,
                          &key, &as_fields))
        return NULL;
    const wb_value *value = wb_model_lookup(model, table, key);
    if (!value)
        Py_RETURN_NONE;
    return as_fields ? wbpy_value_fields(value) : wbpy_value(value);
}

/* (model, table, key[, value]): without a value, removes the key. */
static PyObject *model_set(PyObject *module, PyObject *args) {
    (void)module;
    wb_model *model;
    wb_table table;
    wb_str key;
    wb_value value;
    wb_error err;
    if (!PyArg_ParseTuple(args, "O&O&O&|O&", wbpy_as_model, &model, as_table, &table, wbpy_as_str,
                          &key, wbpy_as_value, &value))
        return NULL;
    const wb_value *given = PyTuple_Size(args) > 3 ? &value : NULL;
    return wb_model_set(model, table, key, given, &err) ? wbpy_raise(&err) : Py_NewRef(Py_None);
}

typedef wb_status (*digester)(const wb_model *, const wb_run *, char *, wb_error *);

static PyObject *digest(PyObject *args, digester compute) {
    const wb_model *model;
    wbpy_call call;
    char hex[WB_DIGEST_HEX];
    if (!PyArg_ParseTuple(args, "O&O&", wbpy_as_model, &model, wbpy_as_call, &call) ||
        !WBPY_RUN(&call, compute(model, &call.run, hex, &call.err)))
        return NULL;
    return PyUnicode_FromString(hex);
}

static PyObject *model_fingerprint(PyObject *module, PyObject *args) {
    (void)module;
    return digest(args, wb_model_fingerprint);
}

static PyObject *model_identity(PyObject *module, PyObject *args) {
    (void)module;
    return digest(args, wb_model_identity);
}

static PyObject *is_side_file(PyObject *module, PyObject *bytes) {
    (void)module;
    wb_str name;
    return wbpy_as_str(bytes, &name) ? PyBool_FromLong(wb_is_side_file(name)) : NULL;
}

PyMethodDef wbpy_model_functions[] = {
    {"is_side_file", is_side_file, METH_O, NULL},
    {"model_open", model_open, METH_VARARGS, NULL},
    {"model_new", model_new, METH_O, NULL},
    {"model_unpack", model_unpack, METH_O, NULL},
    {"schemes", schemes, METH_NOARGS, NULL},
    {"model_info", model_info, METH_O, NULL},
    {"model_names", model_names, METH_VARARGS, NULL},
    {"model_get", model_get, METH_VARARGS, NULL},
    {"model_add", model_add, METH_VARARGS, NULL},
    {"model_keys", model_keys, METH_VARARGS, NULL},
    {"model_lookup", model_lookup, METH_VARARGS, NULL},
    {"model_set", model_set, METH_VARARGS, NULL},
    {"model_fingerprint", model_fingerprint, METH_VARARGS, NULL},
    {"model_identity", model_identity, METH_VARARGS, NULL},
    {0},
};
