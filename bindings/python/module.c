/* The module object, and what it says about the library. */
#include "binding.h"

#include <string.h>

static PyObject *isa(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyUnicode_FromString(wb_isa());
}

static PyObject *encodings(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    PyObject *rows = PyList_New(0);
    for (size_t i = 0; rows && wb_encoding_at(i); i++) {
        wb_encoding_info row = wb_encoding_describe(wb_encoding_at(i));
        wbpy_append(&rows, Py_BuildValue("szIINN", row.name, row.dtype, row.block_elements,
                                         row.block_bytes, PyBool_FromLong(row.decodes),
                                         PyBool_FromLong(row.encodes)));
    }
    return rows;
}

/* (name, layer, expert, parameter, prefix) */
static PyObject *role(PyObject *module, PyObject *bytes) {
    (void)module;
    wb_str name;
    if (!wbpy_as_str(bytes, &name))
        return NULL;
    wb_role found = wb_role_of(name);
    return Py_BuildValue("NLLNN", wbpy_str(found.name), (long long)found.layer,
                         (long long)found.expert, wbpy_str(found.parameter),
                         wbpy_str(found.prefix));
}

/* Text such as "2GB", read as the option `size` reads it. */
static PyObject *parse_size(PyObject *module, PyObject *bytes) {
    (void)module;
    const char *text;
    if (!PyArg_Parse(bytes, "y", &text))
        return NULL;
    const wb_option *option = wb_option_at(WB_WRITE_OPTIONS, 0);
    for (size_t i = 1; strcmp(option->name, "size") != 0; i++)
        option = wb_option_at(WB_WRITE_OPTIONS, i);
    wb_write_options options = {0};
    wb_error err;
    if (!wb_option_set_text(option, &options, text, &err))
        return PyLong_FromUnsignedLongLong(options.size);
    return PyErr_Format(PyExc_ValueError, "'%s' is not a size, such as 2GB or 512MiB", text);
}

static PyMethodDef library_functions[] = {
    {"parse_size", parse_size, METH_O, NULL},
    {"role", role, METH_O, NULL},
    {"isa", isa, METH_NOARGS, NULL},
    {"encodings", encodings, METH_NOARGS, NULL},
    {0},
};

static int start(PyObject *module) {
    PyMethodDef *const parts[] = {
        wbpy_tensor_functions,  wbpy_model_functions,   wbpy_value_functions,  wbpy_write_functions,
        wbpy_lineage_functions, wbpy_option_functions,  wbpy_remote_functions, wbpy_name_functions,
        wbpy_view_functions,    wbpy_measure_functions, wbpy_combine_functions};
    wbpy_state *state = PyModule_GetState(module);
    wb_error err;
    if (wb_isa_check(&err)) {
        PyErr_SetString(PyExc_ValueError, err.message);
        return -1;
    }
    if (!wbpy_arrays_start())
        return -1;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        if (PyModule_AddFunctions(module, parts[i]) < 0)
            return -1;
    state->tensor_type = PyType_FromModuleAndSpec(module, &wbpy_tensor_spec, NULL);
    if (PyModule_AddObjectRef(module, "Tensor", state->tensor_type) < 0)
        return -1;
    return PyModule_AddStringConstant(module, "VERSION", wb_version());
}

static int traverse(PyObject *module, visitproc visit, void *arg) {
    Py_VISIT(((wbpy_state *)PyModule_GetState(module))->tensor_type);
    return 0;
}

static int clear(PyObject *module) {
    Py_CLEAR(((wbpy_state *)PyModule_GetState(module))->tensor_type);
    return 0;
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, start}, {0, NULL}};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "weightbox._core",
    .m_size = sizeof(wbpy_state),
    .m_methods = library_functions,
    .m_slots = slots,
    .m_traverse = traverse,
    .m_clear = clear,
};

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void) {
    return PyModuleDef_Init(&definition);
}
