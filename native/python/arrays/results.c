#include "python/arrays/results.h"

#include <sys/mman.h>

#define SMALLEST_KEPT ((size_t)64 << 10) /* malloc reuses smaller ones by itself */
#define MOST_KEPT ((size_t)128 << 20)
#define KEPT_BLOCKS 32
#define HEADER_BYTES 64 /* holds the block's capacity, and keeps a mapped one on a cache line */
#define NUMPY_TRACE_DOMAIN 389047

static struct {
    pthread_mutex_t lock;
    char *blocks[KEPT_BLOCKS]; /* oldest first */
    int count;
    size_t bytes;
} kept = {.lock = PTHREAD_MUTEX_INITIALIZER};

static size_t *capacity_of(char *block) {
    return (size_t *)(block - HEADER_BYTES);
}

static char *take_kept(int index) {
    char *block = kept.blocks[index];
    memmove(kept.blocks + index, kept.blocks + index + 1, (size_t)(--kept.count - index) * sizeof block);
    kept.bytes -= *capacity_of(block);
    return block;
}

static void unmap(char *block) {
    munmap(block - HEADER_BYTES, HEADER_BYTES + *capacity_of(block));
}

/* The newest that fits closely, since it is the likeliest to be in the cache. */
static char *reuse(size_t bytes) {
    pthread_mutex_lock(&kept.lock);
    int index = kept.count - 1;
    while (index >= 0 && *capacity_of(kept.blocks[index]) - bytes > bytes / 2)
        index--;
    char *block = index < 0 ? NULL : take_kept(index);
    pthread_mutex_unlock(&kept.lock);
    return block;
}

static void trim(int blocks, size_t bytes) {
    while (kept.count > blocks || kept.bytes > bytes)
        unmap(take_kept(0));
}

/* The spare room lets sizes that vary a little share a block, and costs nothing until it is touched. */
static char *map(size_t bytes, size_t spare) {
    size_t length = cr_round_up(HEADER_BYTES + bytes + spare, 4096);
    char *base = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
        return NULL;
    if (bytes >= 2 * CR_HUGE_PAGE) /* as NumPy does */
        madvise(base, length, MADV_HUGEPAGE);
    *(size_t *)base = length - HEADER_BYTES;
    return base + HEADER_BYTES;
}

CR_NOINLINE char *block_allocate(size_t bytes) {
    if (bytes < SMALLEST_KEPT) {
        char *base = malloc(HEADER_BYTES + bytes);
        if (base)
            *(size_t *)base = bytes;
        return base ? base + HEADER_BYTES : NULL;
    }
    char *block = NULL;
    if (bytes > SIZE_MAX / 2 || (block = reuse(bytes)) ||
        (block = map(bytes, bytes < MOST_KEPT / 2 ? bytes / 8 : 0)))
        return block;
    pthread_mutex_lock(&kept.lock);
    trim(0, 0);
    pthread_mutex_unlock(&kept.lock);
    return map(bytes, 0);
}

CR_NOINLINE void block_free(char *block) {
    if (!block)
        return;
    size_t capacity = *capacity_of(block);
    if (capacity < SMALLEST_KEPT) {
        free(block - HEADER_BYTES);
    } else if (capacity > MOST_KEPT) {
        unmap(block);
    } else {
        pthread_mutex_lock(&kept.lock);
        trim(KEPT_BLOCKS - 1, MOST_KEPT - capacity);
        kept.blocks[kept.count++] = block;
        kept.bytes += capacity;
        pthread_mutex_unlock(&kept.lock);
    }
}

/* NumPy's view of the same, so that the arrays own their memory and can be resized. */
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
        memcpy(block, old, cr_min(bytes, *capacity_of(old)));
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
    if (*capacity_of(block) >= SMALLEST_KEPT)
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

static void before_fork(void) {
    pthread_mutex_lock(&kept.lock);
}

static void after_fork(void) {
    pthread_mutex_unlock(&kept.lock);
}

bool results_init(void) {
    pthread_atfork(before_fork, after_fork, after_fork);
    byte_descr = PyArray_DescrFromType(NPY_UINT8);
    return (handler_capsule = PyCapsule_New(&handler, "mem_handler", NULL));
}

PyMethodDef result_functions[] = {{"new_result", METHOD(new_result), METH_FASTCALL, NULL}, {0}};
