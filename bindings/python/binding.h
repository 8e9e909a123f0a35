/* weightbox._core: the C API as plain functions over opaque handles. The friendly classes
 * are written in Python. */
#ifndef WB_PYTHON_BINDING_H
#define WB_PYTHON_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "weightbox_private.h"

typedef struct wbpy_state {
    PyObject *tensor_type;
} wbpy_state;

/* Each file's part of the module. */
extern PyMethodDef wbpy_tensor_functions[], wbpy_model_functions[], wbpy_value_functions[],
    wbpy_write_functions[], wbpy_lineage_functions[];
extern PyMethodDef wbpy_remote_functions[], wbpy_option_functions[], wbpy_name_functions[],
    wbpy_view_functions[], wbpy_measure_functions[], wbpy_combine_functions[];
extern PyType_Spec wbpy_tensor_spec;

/* ---- call.c: errors, the GIL, and common arguments ---- */

/* One call into the core, filled by wbpy_call_start or wbpy_as_call. */
typedef struct wbpy_call {
    wb_run run;
    wb_error err;
    PyObject *progress; /* borrowed; NULL or a callable */
    PyThreadState *thread;
    double polled_at;
} wbpy_call;

void wbpy_call_start(wbpy_call *call);
/* Releases the GIL. Until wbpy_leave, `call->run` polls for Ctrl-C and reports progress. */
void wbpy_enter(wbpy_call *call);
/* Retakes the GIL. False, with an exception set, if the call failed. */
bool wbpy_leave(wbpy_call *call, wb_status status);

/* For any call that may read a tensor. With the GIL held, it would wait for ever for a worker
 * thread that needs the GIL to read by ranges. */
#define WBPY_RUN(call, expression) (wbpy_enter(call), wbpy_leave(call, expression))

/* Raises the core's error, and returns NULL. */
PyObject *wbpy_raise(const wb_error *err);

/* A message, as an errors.Advice if it has a hint. */
PyObject *wbpy_message(const char *text, const wb_hint *hint);

/* Names are bytes in files and str in Python, where bytes that are not UTF-8 become surrogates. */
PyObject *wbpy_str(wb_str text);

/* Converters for "O&". None of them leaves anything to free. */
int wbpy_as_call(PyObject *threads_and_progress, void *call);
int wbpy_as_str(PyObject *bytes, void *text); /* wb_str, borrowed */
int wbpy_as_encoding(PyObject *name, void *encoding);
int wbpy_as_u64(PyObject *number, void *out);

typedef struct wbpy_shape {
    int ndim;
    uint64_t sizes[WB_MAX_RANK];
} wbpy_shape;

int wbpy_as_shape(PyObject *tuple, void *shape);

/* A C array of a tuple's items, to be freed with PyMem_Free; NULL with an exception set. */
void *wbpy_convert_each(PyObject *tuple, size_t item_size, int (*convert)(PyObject *, void *));

/* Appends and releases `item`, which may be NULL. On failure, releases and clears the list. */
void wbpy_append(PyObject **list, PyObject *item);

/* ---- tensor_type.c and model.c: handles. The "new" functions take over the reference. ---- */

PyObject *wbpy_tensor_new(PyObject *module, wb_tensor *tensor);
int wbpy_as_tensor(PyObject *handle, void *tensor); /* borrowed */
int wbpy_as_tensor_or_none(PyObject *handle, void *tensor);
PyObject *wbpy_model_new(wb_model *model);
int wbpy_as_model(PyObject *handle, void *model); /* borrowed */

/* ---- options.c ---- */

/* Sets each option of the table that the dict holds. Text is borrowed from the dict. */
bool wbpy_read_options(wb_option_table table, PyObject *dict, void *options);
int wbpy_as_open_options(PyObject *dict, void *options);

/* ---- remote.c ---- */

int wbpy_as_tree(PyObject *handle, void *tree); /* borrowed */

/* ---- value.c ---- */

/* A number, bool or str; for the other types, a tuple of the wb_value's fields. */
PyObject *wbpy_value(const wb_value *value);
PyObject *wbpy_value_fields(const wb_value *value);
int wbpy_as_value(PyObject *fields, void *value); /* borrowed */
/* The same, but None leaves a type that no value has. */
int wbpy_as_new_value(PyObject *fields, void *value);

/* ---- lineage.c ---- */

int wbpy_as_ref(PyObject *fields, void *ref); /* borrowed */
PyObject *wbpy_op_fields(PyObject *module, const wb_op *op);

/* ---- write.c ---- */

/* (size, [(kind, text)], [row]). Frees the report. */
PyObject *wbpy_report(wb_report *report);

/* ---- arrays.c: all use of the NumPy C API. A dtype is borrowed. ---- */

bool wbpy_arrays_start(void);
/* An array over memory that `owner` keeps alive. */
PyObject *wbpy_array_view(PyObject *owner, const void *data, PyObject *dtype,
                          const wbpy_shape *shape, bool writable);
/* A new array, or `out` if it is not None and can take the result. */
PyObject *wbpy_array_output(PyObject *out, PyObject *dtype, const wbpy_shape *shape, void **data,
                            size_t *size);

#endif
