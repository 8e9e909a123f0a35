/* The core's table of options, to and from Python. */
#include "binding.h"

/* Text arrives as bytes. */
static bool read_option(const wb_option *option, PyObject *value, void *options) {
    wb_error err;
    if (PyBytes_Check(value)) {
        const char *text;
        return PyArg_Parse(value, "y", &text) &&
               (wb_option_set_text(option, options, text, &err) == WB_OK || wbpy_raise(&err));
    }
    uint64_t number;
    return wbpy_as_u64(value, &number) &&
           (wb_option_set_number(option, options, number, &err) == WB_OK || wbpy_raise(&err));
}

bool wbpy_read_options(wb_option_table table, PyObject *dict, void *options) {
    const wb_option *option;
    for (size_t i = 0; (option = wb_option_at(table, i)); i++) {
        PyObject *value = PyDict_GetItemString(dict, option->name);
        if (value && !read_option(option, value, options))
            return false;
    }
    return true;
}

int wbpy_as_open_options(PyObject *dict, void *options) {
    wb_open_options *open = options;
    *open = (wb_open_options){0};
    PyObject *tree = PyDict_GetItemString(dict, "tree");
    return (!tree || wbpy_as_tree(tree, (void *)&open->tree)) &&
           wbpy_read_options(WB_OPEN_OPTIONS, dict, options);
}

static PyObject *list_options(wb_option_table table) {
    static const char *const types[] = {[WB_OPTION_FLAG] = "flag",
                                        [WB_OPTION_COUNT] = "count",
                                        [WB_OPTION_SIZE] = "size",
                                        [WB_OPTION_TEXT] = "text",
                                        [WB_OPTION_PATH] = "path"};
    PyObject *rows = PyList_New(0);
    const wb_option *option;
    for (size_t i = 0; rows && (option = wb_option_at(table, i)); i++)
        wbpy_append(&rows, Py_BuildValue("sszzs", option->name, types[option->type],
                                         option->choices, option->formats, option->help));
    return rows;
}

/* The rows for writing, and those for opening. */
static PyObject *options(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    PyObject *write = list_options(WB_WRITE_OPTIONS);
    return write ? Py_BuildValue("NN", write, list_options(WB_OPEN_OPTIONS)) : NULL;
}

PyMethodDef wbpy_option_functions[] = {
    {"options", options, METH_NOARGS, NULL},
    {0},
};
