/* Families of models, and the matching of names between two models. */
#include "binding.h"

static PyObject *family_descriptions(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    PyObject *texts = PyList_New(0);
    for (size_t i = 0; texts && wb_family_description(i); i++)
        wbpy_append(&texts, PyUnicode_FromString(wb_family_description(i)));
    return texts;
}

/* None stands for a model that needed no change. */
static PyObject *changed(wb_model *result, const wb_model *given) {
    if (result != given)
        return wbpy_model_new(result);
    wb_model_release(result);
    Py_RETURN_NONE;
}

/* (model, path, options, run) */
static PyObject *model_for_writing(PyObject *module, PyObject *args) {
    (void)module;
    const wb_model *model;
    const char *path;
    PyObject *given;
    wbpy_call call;
    wb_write_options options = {0};
    wb_model *result;
    if (!PyArg_ParseTuple(args, "O&yO!O&", wbpy_as_model, &model, &path, &PyDict_Type, &given,
                          wbpy_as_call, &call) ||
        !wbpy_read_options(WB_WRITE_OPTIONS, given, &options) ||
        !WBPY_RUN(&call, wb_model_for_writing(model, path, &options, &result, &call.err)))
        return NULL;
    return wbpy_model_new(result);
}

static PyObject *model_line_up(PyObject *module, PyObject *args) {
    (void)module;
    const wb_model *a, *b;
    wb_model *first, *second;
    wbpy_call call;
    wbpy_call_start(&call);
    if (!PyArg_ParseTuple(args, "O&O&", wbpy_as_model, &a, wbpy_as_model, &b) ||
        !WBPY_RUN(&call, wb_model_line_up(a, b, &first, &second, &call.err)))
        return NULL;
    return Py_BuildValue("NN", changed(first, a), changed(second, b));
}

static PyObject *model_arrange_like(PyObject *module, PyObject *args) {
    (void)module;
    const wb_model *model, *like;
    wb_model *result;
    wbpy_call call;
    wbpy_call_start(&call);
    if (!PyArg_ParseTuple(args, "O&O&", wbpy_as_model, &model, wbpy_as_model, &like) ||
        !WBPY_RUN(&call, wb_model_arrange_like(model, like, &result, &call.err)))
        return NULL;
    return changed(result, model);
}

static PyObject *model_locate(PyObject *module, PyObject *args) {
    (void)module;
    const wb_model *model;
    const char *names;
    wb_model *result;
    wbpy_call call;
    wbpy_call_start(&call);
    if (!PyArg_ParseTuple(args, "O&s", wbpy_as_model, &model, &names) ||
        !WBPY_RUN(&call, wb_model_locate(model, names, &result, &call.err)))
        return NULL;
    return wbpy_model_new(result);
}

static PyObject *model_arrange_part(PyObject *module, PyObject *args) {
    (void)module;
    const wb_model *part, *model;
    wb_model *result;
    wbpy_call call;
    wbpy_call_start(&call);
    if (!PyArg_ParseTuple(args, "O&O&", wbpy_as_model, &part, wbpy_as_model, &model) ||
        !WBPY_RUN(&call, wb_model_arrange_part(part, model, &result, &call.err)))
        return NULL;
    return wbpy_model_new(result);
}

static PyObject *model_types(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyUnicode_FromString(wb_model_types());
}

#define MATCHER_CAPSULE "weightbox.matcher"

static void free_matcher(PyObject *capsule) {
    wb_matcher_free(PyCapsule_GetPointer(capsule, MATCHER_CAPSULE));
}

/* (model, usual_roots_only) */
static PyObject *matcher_new(PyObject *module, PyObject *args) {
    (void)module;
    const wb_model *model;
    int usual_roots_only;
    wb_matcher *matcher;
    wbpy_call call;
    wbpy_call_start(&call);
    if (!PyArg_ParseTuple(args, "O&p", wbpy_as_model, &model, &usual_roots_only) ||
        !WBPY_RUN(&call, wb_matcher_new(model, usual_roots_only, &matcher, &call.err)))
        return NULL;
    PyObject *capsule = PyCapsule_New(matcher, MATCHER_CAPSULE, free_matcher);
    if (!capsule)
        wb_matcher_free(matcher);
    return capsule;
}

/* (matcher, name) gives the model's own name, or None. */
static PyObject *matcher_find(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *capsule;
    wb_str name;
    if (!PyArg_ParseTuple(args, "OO&", &capsule, wbpy_as_str, &name))
        return NULL;
    const wb_matcher *matcher = PyCapsule_GetPointer(capsule, MATCHER_CAPSULE);
    if (!matcher)
        return NULL;
    const wb_tensor *found = wb_matcher_find(matcher, name);
    return found ? wbpy_str(wb_tensor_describe(found).name) : Py_NewRef(Py_None);
}

PyMethodDef wbpy_name_functions[] = {
    {"model_types", model_types, METH_NOARGS, NULL},
    {"matcher_new", matcher_new, METH_VARARGS, NULL},
    {"matcher_find", matcher_find, METH_VARARGS, NULL},
    {"model_arrange_part", model_arrange_part, METH_VARARGS, NULL},
    {"family_descriptions", family_descriptions, METH_NOARGS, NULL},
    {"model_for_writing", model_for_writing, METH_VARARGS, NULL},
    {"model_line_up", model_line_up, METH_VARARGS, NULL},
    {"model_arrange_like", model_arrange_like, METH_VARARGS, NULL},
    {"model_locate", model_locate, METH_VARARGS, NULL},
    {0},
};
