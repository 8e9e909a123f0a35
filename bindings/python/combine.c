/* Combining models and generations. */
#include "binding.h"

/* The options, with the values that they point at. */
typedef struct request {
    wb_combine_options options;
    double density, t;
    bool normalize;
    wbpy_call call;
} request;

static int as_double(PyObject *number, void *out) {
    return PyArg_Parse(number, "d", out);
}

/* (method, weights, density, t, normalize, seed), where None is the default of the second, fourth
 * and fifth. The caller frees the weights, even after a failure. */
static bool read_request(PyObject *fields, Py_ssize_t count, request *out) {
    wb_combine_options *options = &out->options;
    PyObject *weights, *t, *normalize;
    if (!PyArg_ParseTuple(fields, "sOdOOO&", &options->method, &weights, &out->density, &t,
                          &normalize, wbpy_as_u64, &options->seed) ||
        (t != Py_None && !as_double(t, &out->t)))
        return false;
    out->normalize = normalize == Py_True;
    options->density = &out->density;
    options->t = t == Py_None ? NULL : &out->t;
    options->normalize = normalize == Py_None ? NULL : &out->normalize;
    options->run = out->call.run;
    if (weights == Py_None)
        return true;
    if (PyTuple_Size(weights) != count) {
        PyErr_Format(PyExc_ValueError, "there must be a weight for each of the %zd to combine",
                     count);
        return false;
    }
    options->weights = wbpy_convert_each(weights, sizeof(double), as_double);
    return options->weights != NULL;
}

/* (models, base or None, options, run) */
static PyObject *combine(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *handles, *base, *fields;
    request self = {0};
    wb_model *result;
    if (!PyArg_ParseTuple(args, "O!OO!O&", &PyTuple_Type, &handles, &base, &PyTuple_Type, &fields,
                          wbpy_as_call, &self.call) ||
        (base != Py_None && !wbpy_as_model(base, (void *)&self.options.base)))
        return NULL;
    Py_ssize_t count = PyTuple_Size(handles);
    const wb_model **models = wbpy_convert_each(handles, sizeof(const wb_model *), wbpy_as_model);
    bool done = models && read_request(fields, count, &self) &&
                WBPY_RUN(&self.call,
                         wb_combine(models, (size_t)count, &self.options, &result, &self.call.err));
    PyMem_Free((void *)models);
    PyMem_Free((void *)self.options.weights);
    return done ? wbpy_model_new(result) : NULL;
}

static PyObject *contents_of(PyObject *module, const wb_combination *plan) {
    if (plan->model)
        return wbpy_model_new(wb_model_retain(plan->model));
    PyObject *ops = PyList_New(0);
    for (size_t i = 0; ops && i < plan->op_count; i++)
        wbpy_append(&ops, wbpy_op_fields(module, &plan->ops[i]));
    return ops;
}

/* (path, refs, base, options, run) gives (kind, the parent's id or "", details, a model or a
 * list of operations, report). */
static PyObject *lineage_combination(PyObject *module, PyObject *args) {
    const char *path;
    PyObject *listed, *fields, *result = NULL;
    wb_ref base;
    request self = {0};
    wb_combination *plan = NULL;
    wb_report *report;
    if (!PyArg_ParseTuple(args, "yO!O&O!O&", &path, &PyTuple_Type, &listed, wbpy_as_ref, &base,
                          &PyTuple_Type, &fields, wbpy_as_call, &self.call))
        return NULL;
    Py_ssize_t count = PyTuple_Size(listed);
    wb_ref *refs = wbpy_convert_each(listed, sizeof *refs, wbpy_as_ref);
    if (refs && read_request(fields, count, &self) &&
        WBPY_RUN(&self.call, wb_combination_new(path, refs, (size_t)count, &self.options, base,
                                                &plan, &report, &self.call.err)))
        result =
            Py_BuildValue("sNNNN", plan->kind, wbpy_str(plan->on.text), wbpy_str(plan->details),
                          contents_of(module, plan), wbpy_report(report));
    wb_combination_free(plan);
    PyMem_Free(refs);
    PyMem_Free((void *)self.options.weights);
    return result;
}

static PyObject *combine_methods(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    PyObject *names = PyList_New(0);
    for (size_t i = 0; names && wb_combine_method_name(i); i++)
        wbpy_append(&names, PyUnicode_FromString(wb_combine_method_name(i)));
    return names;
}

PyMethodDef wbpy_combine_functions[] = {
    {"combine", combine, METH_VARARGS, NULL},
    {"combine_methods", combine_methods, METH_NOARGS, NULL},
    {"lineage_combination", lineage_combination, METH_VARARGS, NULL},
    {0},
};
