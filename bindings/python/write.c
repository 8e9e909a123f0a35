/* Writing, editing and checking files, and the reports that come back. */
#include "binding.h"

#define SPOOL_CAPSULE "weightbox.spool"

static PyObject *report_notes(const wb_report *report) {
    static const char *const kinds[] = {"problem", "loss", "fallback", "info", "output"};
    PyObject *notes = PyList_New(0);
    const wb_note *note;
    for (size_t i = 0; notes && (note = wb_report_note(report, i)); i++)
        wbpy_append(&notes,
                    Py_BuildValue("sN", kinds[note->kind], wbpy_message(note->text, &note->hint)));
    return notes;
}

static PyObject *report_rows(const wb_report *report) {
    PyObject *rows = PyList_New(0);
    const wb_report_row *row;
    for (size_t i = 0; rows && (row = wb_report_tensor(report, i)); i++)
        wbpy_append(&rows,
                    Py_BuildValue("NssKKdd", wbpy_str(row->name),
                                  wb_encoding_describe(row->source_encoding).name,
                                  wb_encoding_describe(row->encoding).name, row->source_nbytes,
                                  row->nbytes, row->survived, row->expected_error));
    return rows;
}

PyObject *wbpy_report(wb_report *report) {
    PyObject *notes = report_notes(report), *rows = notes ? report_rows(report) : NULL;
    PyObject *result = Py_BuildValue("KNN", wb_report_size(report), notes, rows);
    wb_report_free(report);
    return result;
}

static int as_choice(PyObject *name, void *out) {
    return PyArg_Parse(name, "z;an encoding is a name such as 'q4_k', or None", out);
}

static int as_rule(PyObject *pair, void *out) {
    wb_rule *rule = out;
    return PyArg_Parse(pair, "(O&O&)", wbpy_as_str, &rule->pattern, as_choice, &rule->encoding);
}

static int as_flag(PyObject *object, void *out) {
    int truth = PyObject_IsTrue(object);
    *(bool *)out = truth > 0;
    return truth >= 0;
}

/* Besides the table's options, it may hold "encoding", "calibration", and "rules" or "choices". */
static bool read_encodings(PyObject *given, const wb_model *model, wb_write_options *options) {
    PyObject *encoding = PyDict_GetItemString(given, "encoding");
    PyObject *rules = PyDict_GetItemString(given, "rules");
    PyObject *choices = PyDict_GetItemString(given, "choices");
    PyObject *calibration = PyDict_GetItemString(given, "calibration");
    if (calibration && !wbpy_as_model(calibration, (void *)&options->calibration))
        return false;
    if (encoding && !as_choice(encoding, (void *)&options->encoding))
        return false;
    if (rules) {
        options->rules = wbpy_convert_each(rules, sizeof(wb_rule), as_rule);
        options->rule_count = (size_t)PyTuple_Size(rules);
    } else if (choices && (size_t)PyTuple_Size(choices) != wb_model_count(model)) {
        PyErr_SetString(PyExc_ValueError, "expected one choice for each tensor");
    } else if (choices) {
        options->choices = wbpy_convert_each(choices, sizeof(char *), as_choice);
    }
    return !PyErr_Occurred();
}

/* (model, path, options, run) */
static PyObject *write_model(PyObject *module, PyObject *args) {
    (void)module;
    const wb_model *model;
    const char *path;
    PyObject *given;
    wbpy_call call;
    if (!PyArg_ParseTuple(args, "O&yO!O&", wbpy_as_model, &model, &path, &PyDict_Type, &given,
                          wbpy_as_call, &call))
        return NULL;
    wb_write_options options = {.run = call.run};
    wb_report *report;
    bool done = wbpy_read_options(WB_WRITE_OPTIONS, given, &options) &&
                read_encodings(given, model, &options) &&
                WBPY_RUN(&call, wb_write(model, path, &options, &report, &call.err));
    PyMem_Free((void *)options.rules);
    PyMem_Free((void *)options.choices);
    return done ? wbpy_report(report) : NULL;
}

static PyObject *output_format(PyObject *module, PyObject *args) {
    (void)module;
    const char *path, *format;
    wb_error err;
    if (!PyArg_ParseTuple(args, "yz", &path, &format))
        return NULL;
    return wb_output_format(path, format, &format, &err) ? wbpy_raise(&err)
                                                         : PyUnicode_FromString(format);
}

static void free_spool(PyObject *capsule) {
    wb_spool_free(PyCapsule_GetPointer(capsule, SPOOL_CAPSULE));
}

static PyObject *spool_new(PyObject *module, PyObject *args) {
    (void)module;
    const char *path;
    wb_spool *spool;
    wb_error err;
    if (!PyArg_ParseTuple(args, "y", &path))
        return NULL;
    if (wb_spool_new(path, &spool, &err))
        return wbpy_raise(&err);
    PyObject *capsule = PyCapsule_New(spool, SPOOL_CAPSULE, free_spool);
    if (!capsule)
        wb_spool_free(spool);
    return capsule;
}

static PyObject *spool_add(PyObject *module, PyObject *args) {
    PyObject *capsule;
    const wb_tensor *tensor;
    wb_tensor *parked;
    wbpy_call call;
    if (!PyArg_ParseTuple(args, "OO&O&", &capsule, wbpy_as_tensor, &tensor, wbpy_as_call, &call))
        return NULL;
    wb_spool *spool = PyCapsule_GetPointer(capsule, SPOOL_CAPSULE);
    if (!spool || !WBPY_RUN(&call, wb_spool_add(spool, tensor, &call.run, &parked, &call.err)))
        return NULL;
    return wbpy_tensor_new(module, parked);
}

static int as_update(PyObject *key, void *out) {
    return wbpy_as_str(key, &((wb_update *)out)->key);
}

/* (path, keys, values, run) */
static PyObject *set_metadata(PyObject *module, PyObject *args) {
    (void)module;
    const char *path;
    PyObject *keys, *fields;
    wbpy_call call;
    if (!PyArg_ParseTuple(args, "yO!O!O&", &path, &PyTuple_Type, &keys, &PyTuple_Type, &fields,
                          wbpy_as_call, &call))
        return NULL;
    size_t count = (size_t)Py_MIN(PyTuple_Size(keys), PyTuple_Size(fields));
    wb_update *updates = wbpy_convert_each(keys, sizeof *updates, as_update);
    wb_value *values =
        updates ? wbpy_convert_each(fields, sizeof *values, wbpy_as_new_value) : NULL;
    for (size_t i = 0; values && i < count; i++)
        updates[i].value = wb_type_name(values[i].type) ? &values[i] : NULL;
    wb_report *report;
    bool done = values && WBPY_RUN(&call, wb_set_metadata(path, updates, count, &call.run, &report,
                                                          &call.err));
    PyMem_Free(updates);
    PyMem_Free(values);
    return done ? wbpy_report(report) : NULL;
}

static PyObject *seal(PyObject *module, PyObject *args) {
    (void)module;
    const char *path;
    wbpy_call call;
    if (!PyArg_ParseTuple(args, "yO&", &path, wbpy_as_call, &call) ||
        !WBPY_RUN(&call, wb_seal(path, &call.run, &call.err)))
        return NULL;
    Py_RETURN_NONE;
}

/* (path, strict, run[, source]) */
static PyObject *verify(PyObject *module, PyObject *args) {
    (void)module;
    const char *path;
    wb_verify_options options = {0};
    wbpy_call call;
    wb_report *report;
    if (!PyArg_ParseTuple(args, "yO&O&|y", &path, as_flag, &options.strict, wbpy_as_call, &call,
                          &options.source))
        return NULL;
    options.run = call.run;
    return WBPY_RUN(&call, wb_verify(path, &options, &report, &call.err)) ? wbpy_report(report)
                                                                          : NULL;
}

PyMethodDef wbpy_write_functions[] = {
    {"write", write_model, METH_VARARGS, NULL},
    {"output_format", output_format, METH_VARARGS, NULL},
    {"spool_new", spool_new, METH_VARARGS, NULL},
    {"spool_add", spool_add, METH_VARARGS, NULL},
    {"set_metadata", set_metadata, METH_VARARGS, NULL},
    {"seal", seal, METH_VARARGS, NULL},
    {"verify", verify, METH_VARARGS, NULL},
    {0},
};
