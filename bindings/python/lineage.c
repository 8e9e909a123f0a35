/* The history of an HK file. Refs, operations and records cross as tuples. */
#include "binding.h"

/* ---- Arguments ------------------------------------------------------------------------------ */

/* (kind, generation, text) */
int wbpy_as_ref(PyObject *fields, void *out) {
    wb_ref *ref = out;
    int kind;
    long long generation;
    if (!PyArg_Parse(fields, "(iLO&)", &kind, &generation, wbpy_as_str, &ref->text))
        return 0;
    ref->kind = (wb_ref_kind)kind;
    ref->generation = generation;
    return 1;
}

static int as_metric(PyObject *pair, void *out) {
    wb_metric *metric = out;
    return PyArg_Parse(pair, "(O&d)", wbpy_as_str, &metric->name, &metric->value);
}

/* (kind, on, name, target, metrics, details, uncompressed, tokenizer, run's name). The caller frees
 * the metrics. */
static bool read_options(PyObject *fields, const wbpy_call *call, wb_append_options *out) {
    PyObject *metrics;
    int uncompressed;
    const char *tokenizer;
    if (!PyArg_Parse(fields, "(sO&O&O&O!O&pyO&)", &out->kind, wbpy_as_ref, &out->on, wbpy_as_str,
                     &out->name, wbpy_as_str, &out->target, &PyTuple_Type, &metrics, wbpy_as_str,
                     &out->details, &uncompressed, &tokenizer, wbpy_as_str, &out->run_name))
        return false;
    out->uncompressed = uncompressed;
    out->tokenizer = tokenizer[0] ? tokenizer : NULL;
    out->run = call->run;
    out->metrics = wbpy_convert_each(metrics, sizeof(wb_metric), as_metric);
    out->metric_count = (size_t)PyTuple_Size(metrics);
    return out->metrics != NULL;
}

/* (kind, target, a, b, scale, transposed, source, value); the value is read by as_op_value. */
static int as_op(PyObject *fields, void *out) {
    wb_op *op = out;
    int kind, transposed;
    PyObject *value;
    if (!PyArg_Parse(fields, "(iO&O&O&dpO&O)", &kind, wbpy_as_str, &op->target,
                     wbpy_as_tensor_or_none, &op->a, wbpy_as_tensor_or_none, &op->b, &op->scale,
                     &transposed, wbpy_as_str, &op->source, &value))
        return 0;
    op->kind = (wb_op_kind)kind;
    op->transposed = transposed;
    return 1;
}

static int as_op_value(PyObject *fields, void *out) {
    PyObject *value = PyTuple_GetItem(fields, 7);
    return value && wbpy_as_new_value(value, out);
}

typedef struct op_list {
    wb_op *ops;
    wb_value *values;
    size_t count;
} op_list;

/* The caller frees the list, even after a failure. */
static bool read_ops(PyObject *fields, op_list *out) {
    out->count = (size_t)PyTuple_Size(fields);
    out->ops = wbpy_convert_each(fields, sizeof(wb_op), as_op);
    out->values = out->ops ? wbpy_convert_each(fields, sizeof(wb_value), as_op_value) : NULL;
    for (size_t i = 0; out->values && i < out->count; i++)
        out->ops[i].value = wb_type_name(out->values[i].type) ? &out->values[i] : NULL;
    return out->values != NULL;
}

static void free_ops(op_list list) {
    PyMem_Free(list.ops);
    PyMem_Free(list.values);
}

/* ---- Results -------------------------------------------------------------------------------- */

static PyObject *metric_pairs(const wb_record *record) {
    PyObject *pairs = PyList_New(0);
    for (size_t i = 0; pairs && i < record->metric_count; i++)
        wbpy_append(&pairs, Py_BuildValue("Nd", wbpy_str(record->metrics[i].name),
                                          record->metrics[i].value));
    return pairs;
}

static PyObject *record_fields(const wb_record *record) {
    return Py_BuildValue("IsLsNNKNiKiiNN", record->generation, record->id,
                         (long long)record->parent, record->kind, wbpy_str(record->name),
                         wbpy_str(record->target), record->timestamp, metric_pairs(record),
                         record->active, record->nbytes, record->head, record->foreign,
                         wbpy_str(record->details), wbpy_str(record->run_name));
}

/* Frees the log. */
static PyObject *records(wb_log *log) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && wb_log_record(log, i); i++)
        wbpy_append(&list, record_fields(wb_log_record(log, i)));
    wb_log_free(log);
    return list;
}

static PyObject *records_and_report(wb_log *log, wb_report *report) {
    PyObject *list = records(log);
    if (list)
        return Py_BuildValue("NN", list, wbpy_report(report));
    wb_report_free(report);
    return NULL;
}

static PyObject *operand(PyObject *module, const wb_tensor *tensor) {
    return tensor ? wbpy_tensor_new(module, wb_tensor_retain(tensor)) : Py_NewRef(Py_None);
}

PyObject *wbpy_op_fields(PyObject *module, const wb_op *op) {
    return Py_BuildValue("iNNNdNNN", (int)op->kind, wbpy_str(op->target), operand(module, op->a),
                         operand(module, op->b), op->scale, PyBool_FromLong(op->transposed),
                         wbpy_str(op->source),
                         op->value ? wbpy_value(op->value) : Py_NewRef(Py_None));
}

/* ---- Reading -------------------------------------------------------------------------------- */

/* (path, run[, ref]) */
static PyObject *lineage_log(PyObject *module, PyObject *args) {
    (void)module;
    const char *path;
    wbpy_call call;
    wb_ref ref;
    wb_log *log;
    wb_report *report;
    if (!PyArg_ParseTuple(args, "yO&|O&", &path, wbpy_as_call, &call, wbpy_as_ref, &ref))
        return NULL;
    const wb_ref *only = PyTuple_Size(args) > 2 ? &ref : NULL;
    if (!WBPY_RUN(&call, wb_lineage_log(path, only, &call.run, &log, &report, &call.err)))
        return NULL;
    return records_and_report(log, report);
}

/* (tree, path, run) */
static PyObject *lineage_log_in(PyObject *module, PyObject *args) {
    (void)module;
    const wb_tree *tree;
    const char *path;
    wbpy_call call;
    wb_log *log;
    wb_report *report;
    if (!PyArg_ParseTuple(args, "O&yO&", wbpy_as_tree, &tree, &path, wbpy_as_call, &call) ||
        !WBPY_RUN(&call,
                  wb_lineage_log_in_tree(tree, path, NULL, &call.run, &log, &report, &call.err)))
        return NULL;
    return records_and_report(log, report);
}

/* (path, metric, mode, run[, run's name]) */
static PyObject *lineage_best(PyObject *module, PyObject *args) {
    (void)module;
    const char *path, *mode;
    wb_str metric, run_name = {0};
    wbpy_call call;
    wb_log *log;
    const wb_record *best;
    if (!PyArg_ParseTuple(args, "yO&zO&|O&", &path, wbpy_as_str, &metric, &mode, wbpy_as_call,
                          &call, wbpy_as_str, &run_name) ||
        !WBPY_RUN(&call, wb_lineage_log(path, NULL, &call.run, &log, NULL, &call.err)))
        return NULL;
    wb_status status = run_name.data
                           ? wb_log_best_of_run(log, run_name, metric, mode, &best, &call.err)
                           : wb_log_best(log, metric, mode, &best, &call.err);
    PyObject *fields = status ? wbpy_raise(&call.err) : record_fields(best);
    wb_log_free(log);
    return fields;
}

static PyObject *lineage_operations(PyObject *module, PyObject *args) {
    const char *path;
    wb_ref ref;
    wbpy_call call;
    wb_log *log;
    if (!PyArg_ParseTuple(args, "yO&O&", &path, wbpy_as_ref, &ref, wbpy_as_call, &call) ||
        !WBPY_RUN(&call, wb_lineage_operations(path, ref, &call.run, &log, &call.err)))
        return NULL;
    const wb_record *record = wb_log_record(log, 0);
    PyObject *ops = PyList_New(0);
    for (size_t i = 0; ops && record && i < record->op_count; i++)
        wbpy_append(&ops, wbpy_op_fields(module, &record->ops[i]));
    wb_log_free(log);
    return ops;
}

/* (path, ref, size, run) */
static PyObject *lineage_payload(PyObject *module, PyObject *args) {
    (void)module;
    const char *path;
    wb_ref ref;
    Py_ssize_t size;
    wbpy_call call;
    if (!PyArg_ParseTuple(args, "yO&nO&", &path, wbpy_as_ref, &ref, &size, wbpy_as_call, &call))
        return NULL;
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, size);
    char *out = bytes ? PyBytes_AsString(bytes) : NULL;
    if (out &&
        !WBPY_RUN(&call, wb_lineage_payload(path, ref, out, (size_t)size, &call.run, &call.err)))
        Py_CLEAR(bytes);
    return bytes;
}

/* Those of opening, and perhaps an encoding. */
static int as_checkout_options(PyObject *dict, void *out) {
    wb_open_options *options = out;
    if (!wbpy_as_open_options(dict, options))
        return false;
    PyObject *encoding = PyDict_GetItemString(dict, "encoding");
    return !encoding || wbpy_as_encoding(encoding, (void *)&options->encoding);
}

/* (path, ref, options, run) gives the model and a list of its record. */
static PyObject *lineage_checkout(PyObject *module, PyObject *args) {
    (void)module;
    const char *path;
    wb_ref ref;
    wb_open_options options = {0};
    wbpy_call call;
    wb_model *model;
    wb_log *which;
    if (!PyArg_ParseTuple(args, "yO&O&O&", &path, wbpy_as_ref, &ref, as_checkout_options, &options,
                          wbpy_as_call, &call))
        return NULL;
    options.run = call.run;
    if (!WBPY_RUN(&call, wb_lineage_checkout(path, ref, &options, &model, &which, &call.err)))
        return NULL;
    return Py_BuildValue("NN", wbpy_model_new(model), records(which));
}

/* (model, operations, tokenizer, options, run) gives the model and a report. */
static PyObject *model_apply(PyObject *module, PyObject *args) {
    (void)module;
    const wb_model *model;
    PyObject *fields;
    const char *tokenizer;
    wb_open_options options = {0};
    wbpy_call call;
    op_list list;
    wb_model *applied;
    wb_report *report;
    if (!PyArg_ParseTuple(args, "O&O!yO&O&", wbpy_as_model, &model, &PyTuple_Type, &fields,
                          &tokenizer, as_checkout_options, &options, wbpy_as_call, &call))
        return NULL;
    options.run = call.run;
    bool done =
        read_ops(fields, &list) &&
        WBPY_RUN(&call, wb_model_apply(model, list.ops, list.count, tokenizer[0] ? tokenizer : NULL,
                                       &options, &applied, &report, &call.err));
    free_ops(list);
    return done ? Py_BuildValue("NN", wbpy_model_new(applied), wbpy_report(report)) : NULL;
}

/* ---- Editing -------------------------------------------------------------------------------- */

/* (a, alpha) */
static PyObject *lora_scale(PyObject *module, PyObject *args) {
    (void)module;
    const wb_tensor *a;
    double alpha;
    if (!PyArg_ParseTuple(args, "O&|d", wbpy_as_tensor, &a, &alpha))
        return NULL;
    const double *given = PyTuple_Size(args) > 1 ? &alpha : NULL;
    return PyFloat_FromDouble(wb_op_lora(wb_cstr(""), a, NULL, given, false).scale);
}

typedef struct appending {
    const char *path;
    wbpy_call call;
    wb_append_options options;
    wb_log *log;
    wb_report *report;
} appending;

static bool append_ops(appending *self, PyObject *fields) {
    op_list list;
    bool done =
        read_ops(fields, &list) &&
        WBPY_RUN(&self->call, wb_lineage_append(self->path, list.ops, list.count, &self->options,
                                                &self->log, &self->report, &self->call.err));
    free_ops(list);
    return done;
}

static bool append_bytes(appending *self, PyObject *buffer) {
    Py_buffer view;
    if (PyObject_GetBuffer(buffer, &view, PyBUF_SIMPLE) < 0)
        return false;
    wb_str payload = {view.buf, (size_t)view.len};
    bool done =
        WBPY_RUN(&self->call, wb_lineage_append_bytes(self->path, payload, &self->options,
                                                      &self->log, &self->report, &self->call.err));
    PyBuffer_Release(&view);
    return done;
}

static bool append_model(appending *self, PyObject *handle) {
    const wb_model *model;
    return wbpy_as_model(handle, (void *)&model) &&
           WBPY_RUN(&self->call,
                    wb_lineage_append_model(self->path, model, &self->options, &self->log,
                                            &self->report, &self->call.err));
}

/* (path, contents, options, run); the contents are a tuple of operations, a buffer or a model. */
static PyObject *lineage_append(PyObject *module, PyObject *args) {
    (void)module;
    appending self = {0};
    PyObject *contents, *options;
    if (!PyArg_ParseTuple(args, "yOO!O&", &self.path, &contents, &PyTuple_Type, &options,
                          wbpy_as_call, &self.call) ||
        !read_options(options, &self.call, &self.options))
        return NULL;
    bool done = PyTuple_Check(contents)          ? append_ops(&self, contents)
                : PyObject_CheckBuffer(contents) ? append_bytes(&self, contents)
                                                 : append_model(&self, contents);
    PyMem_Free((void *)self.options.metrics);
    return done ? records_and_report(self.log, self.report) : NULL;
}

/* (path, ref, discard, run) */
static PyObject *lineage_rollback(PyObject *module, PyObject *args) {
    (void)module;
    const char *path;
    wb_ref ref;
    int discard;
    wbpy_call call;
    wb_report *report;
    if (!PyArg_ParseTuple(args, "yO&pO&", &path, wbpy_as_ref, &ref, &discard, wbpy_as_call,
                          &call) ||
        !WBPY_RUN(&call, wb_lineage_rollback(path, ref, discard, &call.run, &report, &call.err)))
        return NULL;
    return wbpy_report(report);
}

static PyObject *lineage_drop(PyObject *module, PyObject *args) {
    (void)module;
    const char *path;
    PyObject *fields;
    wbpy_call call;
    wb_report *report;
    if (!PyArg_ParseTuple(args, "yO!O&", &path, &PyTuple_Type, &fields, wbpy_as_call, &call))
        return NULL;
    size_t count = (size_t)PyTuple_Size(fields);
    wb_ref *refs = wbpy_convert_each(fields, sizeof *refs, wbpy_as_ref);
    bool done =
        refs && WBPY_RUN(&call, wb_lineage_drop(path, refs, count, &call.run, &report, &call.err));
    PyMem_Free(refs);
    return done ? wbpy_report(report) : NULL;
}

static PyObject *lineage_repair(PyObject *module, PyObject *args) {
    (void)module;
    const char *path;
    wbpy_call call;
    wb_report *report;
    if (!PyArg_ParseTuple(args, "yO&", &path, wbpy_as_call, &call) ||
        !WBPY_RUN(&call, wb_lineage_repair(path, &call.run, &report, &call.err)))
        return NULL;
    return wbpy_report(report);
}

PyMethodDef wbpy_lineage_functions[] = {
    {"lineage_log", lineage_log, METH_VARARGS, NULL},
    {"lineage_log_in", lineage_log_in, METH_VARARGS, NULL},
    {"lineage_best", lineage_best, METH_VARARGS, NULL},
    {"lineage_operations", lineage_operations, METH_VARARGS, NULL},
    {"lineage_payload", lineage_payload, METH_VARARGS, NULL},
    {"lineage_checkout", lineage_checkout, METH_VARARGS, NULL},
    {"model_apply", model_apply, METH_VARARGS, NULL},
    {"lora_scale", lora_scale, METH_VARARGS, NULL},
    {"lineage_append", lineage_append, METH_VARARGS, NULL},
    {"lineage_rollback", lineage_rollback, METH_VARARGS, NULL},
    {"lineage_drop", lineage_drop, METH_VARARGS, NULL},
    {"lineage_repair", lineage_repair, METH_VARARGS, NULL},
    {0},
};
