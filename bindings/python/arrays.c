/* The only file that uses the NumPy C API. */
#include "binding.h"

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>

bool wbpy_arrays_start(void) {
    return PyArray_ImportNumPyAPI() == 0;
}

static PyObject *new_array(PyObject *dtype, const wbpy_shape *shape, const void *data, int flags) {
    npy_intp sizes[WB_MAX_RANK];
    if (!PyArray_DescrCheck(dtype))
        return PyErr_Format(PyExc_TypeError, "%R is not a dtype", dtype);
    for (int axis = 0; axis < shape->ndim; axis++)
        sizes[axis] = (npy_intp)shape->sizes[axis];
    return PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(dtype), shape->ndim,
                                sizes, NULL, (void *)data, flags, NULL);
}

PyObject *wbpy_array_view(PyObject *owner, const void *data, PyObject *dtype,
                          const wbpy_shape *shape, bool writable) {
    PyObject *array = new_array(dtype, shape, data, writable ? NPY_ARRAY_WRITEABLE : 0);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(owner)) < 0)
        Py_CLEAR(array);
    return array;
}

static bool has_shape(PyArrayObject *array, const wbpy_shape *shape) {
    bool same = PyArray_NDIM(array) == shape->ndim;
    for (int axis = 0; same && axis < shape->ndim; axis++)
        same = (uint64_t)PyArray_DIM(array, axis) == shape->sizes[axis];
    return same;
}

static PyObject *check_output(PyObject *out, PyObject *dtype, const wbpy_shape *shape) {
    PyArrayObject *array = (PyArrayObject *)out;
    if (!PyArray_Check(out) || !PyArray_DescrCheck(dtype))
        return PyErr_Format(PyExc_TypeError, "out must be a NumPy array, not %R", Py_TYPE(out));
    if (!PyArray_EquivTypes(PyArray_DESCR(array), (PyArray_Descr *)dtype))
        return PyErr_Format(PyExc_ValueError, "out has the dtype %S, and dtype asks for %S",
                            PyArray_DESCR(array), dtype);
    if (!has_shape(array, shape))
        return PyErr_Format(PyExc_ValueError, "out must have the shape of the result");
    if (!PyArray_ISWRITEABLE(array))
        return PyErr_Format(PyExc_ValueError, "out is read-only");
    if (!PyArray_IS_C_CONTIGUOUS(array) || !PyArray_ISALIGNED(array))
        return PyErr_Format(PyExc_ValueError, "out must be C-contiguous and aligned");
    return Py_NewRef(out);
}

/* NumPy's allocator asks for huge pages, which is worth more than any kernel on a fresh array. But
 * it does not align a block to them, which leaves both ends to a thousand small page faults. */
static PyObject *allocate(PyObject *dtype, const wbpy_shape *shape) {
    enum { HUGE_PAGE = 2 << 20, ALWAYS_FRESH = 32 << 20 }; /* malloc reuses smaller blocks */
    uint64_t size =
        PyArray_DescrCheck(dtype) ? (uint64_t)PyDataType_ELSIZE((PyArray_Descr *)dtype) : 0;
    bool overflows = false;
    for (int axis = 0; axis < shape->ndim; axis++)
        overflows |= __builtin_mul_overflow(size, shape->sizes[axis], &size);
    if (overflows || size < ALWAYS_FRESH || size > NPY_MAX_INTP / 2)
        return new_array(dtype, shape, NULL, 0);
    npy_intp padded = (npy_intp)size + HUGE_PAGE;
    PyObject *room = PyArray_SimpleNew(1, &padded, NPY_UINT8);
    if (!room)
        return NULL;
    char *start = PyArray_DATA((PyArrayObject *)room);
    PyObject *array =
        wbpy_array_view(room, start + -(uintptr_t)start % HUGE_PAGE, dtype, shape, true);
    Py_DECREF(room);
    return array;
}

PyObject *wbpy_array_output(PyObject *out, PyObject *dtype, const wbpy_shape *shape, void **data,
                            size_t *size) {
    PyObject *result = out == Py_None ? allocate(dtype, shape) : check_output(out, dtype, shape);
    if (result) {
        *data = PyArray_DATA((PyArrayObject *)result);
        *size = (size_t)PyArray_NBYTES((PyArrayObject *)result);
    }
    return result;
}
