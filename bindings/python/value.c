/* Metadata values cross as tuples of a wb_value's fields: (type, item type, count, bits, data,
 * untyped). */
#include "binding.h"

PyObject *wbpy_value_fields(const wb_value *value) {
    return Py_BuildValue("iiKKy#N", value->type, value->item_type, value->count, value->bits,
                         value->data.size ? value->data.data : "", (Py_ssize_t)value->data.size,
                         PyBool_FromLong(value->untyped));
}

PyObject *wbpy_value(const wb_value *value) {
    int64_t whole;
    double real;
    if (value->type == WB_TYPE_STRING)
        return wbpy_str(value->data);
    if (value->type == WB_TYPE_BOOL)
        return PyBool_FromLong(value->bits != 0);
    if (value->type == WB_TYPE_U64)
        return PyLong_FromUnsignedLongLong(value->bits);
    if (wb_value_to_int(value, &whole))
        return PyLong_FromLongLong(whole);
    if (wb_value_to_float(value, &real))
        return PyFloat_FromDouble(real);
    return wbpy_value_fields(value);
}

int wbpy_as_value(PyObject *fields, void *out) {
    wb_value *value = out;
    int type, item_type, untyped;
    if (!PyArg_Parse(fields, "(iiO&O&O&p)", &type, &item_type, wbpy_as_u64, &value->count,
                     wbpy_as_u64, &value->bits, wbpy_as_str, &value->data, &untyped))
        return 0;
    if (!wb_type_name((wb_type)type) || !wb_type_name((wb_type)item_type)) {
        PyErr_SetString(PyExc_ValueError, "no such value type");
        return 0;
    }
    value->type = (wb_type)type;
    value->item_type = (wb_type)item_type;
    value->untyped = untyped;
    return 1;
}

static PyObject *array_items(PyObject *module, PyObject *fields) {
    (void)module;
    wb_value array, item;
    if (!wbpy_as_value(fields, &array))
        return NULL;
    PyObject *items = PyList_New(0);
    while (items && wb_value_next(&array, &item))
        wbpy_append(&items, wbpy_value(&item));
    return items;
}

static PyObject *type_names(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    PyObject *names = PyList_New(0);
    for (wb_type type = WB_TYPE_U8; names && wb_type_name(type); type++)
        wbpy_append(&names, PyUnicode_FromString(wb_type_name(type)));
    return names;
}

int wbpy_as_new_value(PyObject *fields, void *out) {
    ((wb_value *)out)->type = (wb_type)-1;
    return fields == Py_None || wbpy_as_value(fields, out);
}

PyMethodDef wbpy_value_functions[] = {
    {"array_items", array_items, METH_O, NULL},
    {"type_names", type_names, METH_NOARGS, NULL},
    {0},
};
