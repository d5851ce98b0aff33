/* The process's shared heap, as an allocator for NumPy. */
#include "python/memory/mapping.h"
#include "python/numpy.h"

#include <sys/mman.h>
#include <unistd.h>

/* An allocator's context is the size from which it uses the heap. */
static bool goes_to_heap(void *context, size_t bytes) {
    return bytes >= (uintptr_t)context && cr_process_heap();
}

static void *allocate(void *context, size_t bytes) {
    return goes_to_heap(context, bytes) ? cr_heap_allocate(cr_process_heap(), bytes) : malloc(bytes);
}

static void *allocate_zeros(void *context, size_t count, size_t item_bytes) {
    size_t bytes;
    if (__builtin_mul_overflow(count, item_bytes, &bytes))
        return NULL;
    return goes_to_heap(context, bytes) ? cr_heap_allocate(cr_process_heap(), bytes)
                                        : calloc(count, item_bytes);
}

static void release(void *Py_UNUSED(context), void *data, size_t Py_UNUSED(bytes)) {
    cr_heap *heap = cr_heap_holding(data);
    if (heap)
        cr_heap_free(heap, data);
    else
        free(data);
}

static void *reallocate(void *context, void *data, size_t bytes) {
    cr_heap *heap = cr_heap_holding(data);
    if (!heap)
        return realloc(data, bytes);
    void *moved = allocate(context, bytes);
    if (moved) {
        memcpy(moved, data, cr_min(bytes, cr_heap_block_bytes(heap, data)));
        cr_heap_free(heap, data);
    }
    return moved;
}

static void free_handler(PyObject *capsule) {
    PyMem_RawFree(PyCapsule_GetPointer(capsule, "mem_handler"));
}

static PyObject *heap_allocator(PyObject *Py_UNUSED(module), PyObject *argument) {
    size_t threshold = PyLong_AsSize_t(argument);
    if (PyErr_Occurred())
        return NULL;
    PyDataMem_Handler *handler = PyMem_RawMalloc(sizeof *handler);
    if (!handler)
        return PyErr_NoMemory();
    *handler =
        (PyDataMem_Handler){"collrt", 1, {(void *)threshold, allocate, allocate_zeros, reallocate, release}};
    return PyCapsule_New(handler, "mem_handler", free_handler);
}

static PyObject *set_allocator(PyObject *Py_UNUSED(module), PyObject *allocator) {
    if (!PyCapsule_GetPointer(allocator, "mem_handler"))
        return NULL;
    if (!cr_process_heap())
        return PyErr_SetFromErrno(PyExc_OSError);
    return PyDataMem_SetHandler(allocator);
}

static void unmap(PyObject *capsule) {
    munmap(PyCapsule_GetPointer(capsule, NULL), (uintptr_t)PyCapsule_GetContext(capsule));
}

/* An array that unmaps `data` when it goes. Unlike the mmap module, it keeps no descriptor open. */
static PyObject *array_of_mapping(void *data, npy_intp bytes, int flags) {
    if (data == MAP_FAILED)
        return PyErr_SetFromErrno(PyExc_OSError);
    PyObject *capsule = PyCapsule_New(data, NULL, unmap);
    if (!capsule) {
        munmap(data, (size_t)bytes);
        return NULL;
    }
    PyCapsule_SetContext(capsule, (void *)bytes);
    PyObject *array = PyArray_New(&PyArray_Type, 1, &bytes, NPY_UINT8, NULL, data, 0, flags, NULL);
    if (!array)
        Py_DECREF(capsule);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, capsule))
        Py_CLEAR(array);
    return array;
}

static PyObject *map_read_only(PyObject *Py_UNUSED(module), PyObject *args) {
    int fd;
    npy_intp bytes;
    if (!PyArg_ParseTuple(args, "in", &fd, &bytes))
        return NULL;
    void *data = mmap(NULL, (size_t)bytes, PROT_READ, MAP_SHARED, fd, 0);
    return array_of_mapping(data, bytes, NPY_ARRAY_CARRAY_RO);
}

static PyObject *map_private(PyObject *Py_UNUSED(module), PyObject *args) {
    int fd;
    npy_intp bytes;
    if (!PyArg_ParseTuple(args, "in", &fd, &bytes))
        return NULL;
    return array_of_mapping(map_aligned(fd, 0, (size_t)bytes, MAP_PRIVATE), bytes, NPY_ARRAY_CARRAY);
}

static PyObject *map_new(PyObject *Py_UNUSED(module), PyObject *args) {
    int fd;
    npy_intp bytes;
    if (!PyArg_ParseTuple(args, "in", &fd, &bytes))
        return NULL;
    void *data = ftruncate(fd, bytes) ? MAP_FAILED : map_aligned(fd, 0, (size_t)bytes, MAP_SHARED);
    PyObject *array = array_of_mapping(data, bytes, NPY_ARRAY_CARRAY);
    if (array && !(cr_memory_suffices((size_t)bytes) && cr_reserve_mapped(fd, 0, data, (size_t)bytes))) {
        Py_DECREF(array);
        return PyErr_Format(PyExc_MemoryError, "there is no room for %zd MiB of shared memory", bytes >> 20);
    }
    return array;
}

PyMethodDef memory_functions[] = {
    {"heap_allocator", heap_allocator, METH_O, NULL},
    {"set_allocator", set_allocator, METH_O, NULL},
    {"map_read_only", map_read_only, METH_VARARGS, NULL},
    {"map_private", map_private, METH_VARARGS, NULL},
    {"map_new", map_new, METH_VARARGS, NULL},
    {0},
};
