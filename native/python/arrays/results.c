#include "python/arrays/results.h"

#define NUMPY_TRACE_DOMAIN 389047

/* The blocks as NumPy's allocator, so that the arrays own their memory and can be resized. */
static void *numpy_allocate(void *Py_UNUSED(context), size_t bytes) {
    return block_allocate(bytes);
}

static void *numpy_allocate_zeros(void *Py_UNUSED(context), size_t count, size_t item_bytes) {
    char *block = block_allocate(count * item_bytes);
    return block ? memset(block, 0, count * item_bytes) : NULL;
}

static void *numpy_reallocate(void *Py_UNUSED(context), void *old, size_t bytes) {
    char *block = block_allocate(bytes);
    if (block && old) {
        memcpy(block, old, cr_min(bytes, block_capacity(old)));
        block_free(old);
    }
    return block;
}

static void numpy_free(void *Py_UNUSED(context), void *block, size_t Py_UNUSED(bytes)) {
    block_free(block);
}

static PyDataMem_Handler handler = {
    "collrt_results", 1, {NULL, numpy_allocate, numpy_allocate_zeros, numpy_reallocate, numpy_free}};
static PyObject *handler_capsule;

PyObject *raise_lacking(size_t bytes) {
    return PyErr_Format(PyExc_MemoryError, "cannot allocate %zu KiB for a call", (bytes + 1023) >> 10);
}

static PyObject *new_from_descr(PyArray_Descr *descr, int axes, const npy_intp *shape, char *data) {
    Py_INCREF(descr);
    return PyArray_NewFromDescr(&PyArray_Type, descr, axes, shape, NULL, data, data ? NPY_ARRAY_CARRAY : 0,
                                NULL);
}

PyObject *array_from_block(char *block, PyArray_Descr *descr, int axes, const npy_intp *shape) {
    PyArrayObject *array = (PyArrayObject *)new_from_descr(descr, axes, shape, block);
    if (!array) {
        block_free(block);
        return NULL;
    }
    ((PyArrayObject_fields *)array)->mem_handler = Py_NewRef(handler_capsule);
    PyArray_ENABLEFLAGS(array, NPY_ARRAY_OWNDATA);
    if (block_capacity(block) >= SMALLEST_KEPT)
        PyTraceMalloc_Track(NUMPY_TRACE_DOMAIN, (uintptr_t)block, (size_t)PyArray_NBYTES(array));
    return (PyObject *)array;
}

PyObject *array_new(PyArray_Descr *descr, int axes, const npy_intp *shape) {
    size_t bytes = (size_t)PyDataType_ELSIZE(descr);
    bool usual = !PyDataType_REFCHK(descr);
    for (int axis = 0; axis < axes; axis++)
        usual &= shape[axis] >= 0 && !__builtin_mul_overflow(bytes, (size_t)shape[axis], &bytes);
    if (!usual || bytes < SMALLEST_KEPT)
        return new_from_descr(descr, axes, shape, NULL);
    char *block = block_allocate(bytes);
    return block ? array_from_block(block, descr, axes, shape) : raise_lacking(bytes);
}

static PyArray_Descr *byte_descr;

PyObject *byte_array_new(size_t bytes) {
    return array_new(byte_descr, 1, &(npy_intp){(npy_intp)bytes});
}

static PyObject *new_result(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    PyArray_Dims shape = {0};
    PyArray_Descr *descr = NULL;
    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "expected new_result(shape, dtype)");
    bool parsed = PyArray_IntpConverter(args[0], &shape) && PyArray_DescrConverter(args[1], &descr);
    PyObject *array = parsed ? array_new(descr, shape.len, shape.ptr) : NULL;
    PyDimMem_FREE(shape.ptr);
    Py_XDECREF(descr);
    return array;
}

/* Takes a number of bytes. */
static PyObject *new_buffer(PyObject *Py_UNUSED(module), PyObject *argument) {
    npy_intp bytes = PyLong_AsSsize_t(argument);
    if (bytes < 0)
        return PyErr_Occurred() ? NULL
                                : PyErr_Format(PyExc_ValueError, "a buffer cannot have %zd bytes", bytes);
    char *block = buffer_allocate((size_t)bytes);
    return block ? array_from_block(block, byte_descr, 1, &bytes) : raise_lacking((size_t)bytes);
}

static PyObject *drop_idle_buffers(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    drop_buffers();
    Py_RETURN_NONE;
}

bool results_init(void) {
    blocks_init();
    byte_descr = PyArray_DescrFromType(NPY_UINT8);
    return (handler_capsule = PyCapsule_New(&handler, "mem_handler", NULL));
}

PyMethodDef result_functions[] = {
    {"new_result", METHOD(new_result), METH_FASTCALL, NULL},
    {"new_buffer", new_buffer, METH_O, NULL},
    {"drop_buffers", drop_idle_buffers, METH_NOARGS, NULL},
    {0},
};
