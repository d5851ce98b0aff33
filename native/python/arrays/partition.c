/* Partitioning by a known value, in one pass. NumPy partitions only at a position, which takes several. */
#include "python/arrays/results.h"

/* Lomuto's scheme without its branch, which would be mispredicted for half of the keys. */
#define PARTITION_CASE(number, type)                                                                         \
    case number: {                                                                                           \
        type *keys = data, limit = *(const type *)pivot;                                                     \
        for (npy_intp at = 0; at < length; at++) {                                                           \
            type key = keys[at];                                                                             \
            keys[at] = keys[front];                                                                          \
            keys[front] = key;                                                                               \
            front += inclusive ? key <= limit : key < limit;                                                 \
        }                                                                                                    \
        return front;                                                                                        \
    }

static npy_intp partition_keys(int type, void *data, npy_intp length, const void *pivot, bool inclusive) {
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

/* Takes a vector, an array of one element of its type, and whether keys equal to that one count as less.
 * Moves the lesser keys to the front and returns their number. NaN is never less. */
static PyObject *partition(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (!has_arguments(count, 3))
        return NULL;
    PyArrayObject *keys = (PyArrayObject *)args[0], *pivot = (PyArrayObject *)args[1];
    npy_intp front = -1;
    if (PyArray_Check(args[0]) && PyArray_Check(args[1]) && PyArray_ISCARRAY(keys) &&
        PyArray_ISCARRAY_RO(pivot) && PyArray_SIZE(pivot) == 1 && PyArray_EquivArrTypes(keys, pivot)) {
        npy_intp length = PyArray_SIZE(keys);
        PyThreadState *thread = PyEval_SaveThread();
        front = partition_keys(PyArray_TYPE(keys), PyArray_DATA(keys), length, PyArray_DATA(pivot),
                               args[2] == Py_True);
        PyEval_RestoreThread(thread);
    }
    if (front < 0)
        return PyErr_Format(PyExc_TypeError, "partition needs contiguous integers or floats of one type");
    return PyLong_FromSsize_t(front);
}

PyMethodDef partition_functions[] = {{"partition", METHOD(partition), METH_FASTCALL, NULL}, {0}};
