/* Partitioning by known values while copying. NumPy partitions only at a position, in several passes. */
#include "python/arrays/results.h"

/* A key is written to both ends of the gap, and only one write stays: a branch would be mispredicted for half
 * of the keys. Few are in the window, so the second loop may branch. */
#define PARTITION_CASE(number, type)                                                                         \
    case number: {                                                                                           \
        type *keys = target, least = ((const type *)limits)[0], greatest = ((const type *)limits)[1];        \
        for (npy_intp at = 0; at < length; at++) {                                                           \
            type key = ((const type *)source)[at];                                                           \
            keys[front] = keys[length - 1 - at + front] = key;                                               \
            front += key < least;                                                                            \
        }                                                                                                    \
        for (npy_intp at = *start = front; at < length; at++) {                                              \
            type key = keys[at];                                                                             \
            if (key <= greatest) {                                                                           \
                keys[at] = keys[front];                                                                      \
                keys[front++] = key;                                                                         \
            }                                                                                                \
        }                                                                                                    \
        return front;                                                                                        \
    }

static npy_intp partition_keys(int type, const void *source, void *target, npy_intp length,
                               const void *limits, npy_intp *start) {
    npy_intp front = 0;
    switch (type) {
        PARTITION_CASE(NPY_BYTE, npy_byte);
        PARTITION_CASE(NPY_UBYTE, npy_ubyte);
        PARTITION_CASE(NPY_SHORT, npy_short);
        PARTITION_CASE(NPY_USHORT, npy_ushort);
        PARTITION_CASE(NPY_INT, npy_int);
        PARTITION_CASE(NPY_UINT, npy_uint);
        PARTITION_CASE(NPY_LONG, npy_long);
        PARTITION_CASE(NPY_ULONG, npy_ulong);
        PARTITION_CASE(NPY_LONGLONG, npy_longlong);
        PARTITION_CASE(NPY_ULONGLONG, npy_ulonglong);
        PARTITION_CASE(NPY_FLOAT, npy_float);
        PARTITION_CASE(NPY_DOUBLE, npy_double);
    }
    return -1;
}

/* Takes a vector, another of its length, and the least and greatest key of a window. Fills the second with
 * the keys before, in and after the window, NaN last. Returns the window's start and stop. */
static PyObject *partition(PyObject *Py_UNUSED(module), PyObject *args) {
    PyArrayObject *keys, *out, *limits;
    if (!PyArg_ParseTuple(args, "O!O!O!", &PyArray_Type, &keys, &PyArray_Type, &out, &PyArray_Type, &limits))
        return NULL;
    npy_intp start = 0, stop = -1, length = PyArray_SIZE(keys);
    if (PyArray_ISCARRAY_RO(keys) && PyArray_ISCARRAY(out) && PyArray_ISCARRAY_RO(limits) &&
        PyArray_SIZE(out) == length && PyArray_SIZE(limits) == 2 && PyArray_EquivArrTypes(keys, out) &&
        PyArray_EquivArrTypes(keys, limits)) {
        PyThreadState *thread = PyEval_SaveThread();
        stop = partition_keys(PyArray_TYPE(keys), PyArray_DATA(keys), PyArray_DATA(out), length,
                              PyArray_DATA(limits), &start);
        PyEval_RestoreThread(thread);
    }
    if (stop < 0)
        return PyErr_Format(PyExc_TypeError, "partition needs contiguous integers or floats of one type");
    return Py_BuildValue("nn", start, stop);
}

PyMethodDef partition_functions[] = {{"partition", METHOD(partition), METH_VARARGS, NULL}, {0}};
