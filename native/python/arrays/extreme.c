/* The least or greatest element of a small array, by the core's kernels. NumPy's own reduction takes longer
 * to start than a small collective takes in all. */
#include "kernels/float_mode.h"
#include "python/arrays/results.h"

#define TILE_BYTES 2048
#define TILES_AT_ONCE 4
#define MOST_BYTES (128 << 10) /* beyond this, NumPy's loop has made up for its start */

/* Leaves the result at the start of `best`. Tiles may overlap, since seeing an element twice changes nothing.
 */
static void reduce_elements(cr_reduce_fn *kernel, char *best, const char *data, size_t bytes,
                            size_t item_bytes) {
    size_t tile = TILE_BYTES;
    while (tile > bytes)
        tile /= 2;
    memcpy(best, data, tile);
    for (size_t at = tile; at < bytes; at += TILES_AT_ONCE * tile) {
        const char *sources[TILES_AT_ONCE + 1] = {best};
        for (size_t index = 0; index < TILES_AT_ONCE; index++)
            sources[index + 1] = data + cr_min(at + index * tile, bytes - tile);
        cr_reduce_in_default_mode(kernel, &best, 1, sources, TILES_AT_ONCE + 1, tile);
    }
    while ((tile /= 2) >= item_bytes)
        cr_reduce_in_default_mode(kernel, &best, 1, (const char *[]){best, best + tile}, 2, tile);
}

/* Takes an ndarray, and whether to find the maximum. Returns it with every axis at length 1, or None unless
 * the array is small, contiguous, not empty, and of a real type in native byte order. */
static PyObject *extreme(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (!has_arguments(count, 2))
        return NULL;
    PyArrayObject *array = (PyArrayObject *)args[0];
    if (!PyArray_CheckExact(args[0]) || !PyArray_ISONESEGMENT(array) || !PyArray_ISNOTSWAPPED(array) ||
        !PyArray_SIZE(array) || PyArray_NBYTES(array) > MOST_BYTES || !PyArray_ISNUMBER(array))
        Py_RETURN_NONE;
    size_t swap_bytes, bytes = (size_t)PyArray_NBYTES(array);
    const element *type = element_of(PyArray_DESCR(array), &swap_bytes);
    if (!type)
        return NULL;
    cr_reduce_fn *kernel =
        type->type < 0 ? NULL : cr_kernels_at(0)->reduce[type->type][args[1] == Py_True ? CR_MAX : CR_MIN];
    if (!kernel)
        Py_RETURN_NONE;
    _Alignas(64) char best[TILE_BYTES];
    reduce_elements(kernel, best, PyArray_BYTES(array), bytes, type->bytes);
    npy_intp ones[CR_MAX_AXES];
    for (int axis = 0; axis < PyArray_NDIM(array); axis++)
        ones[axis] = 1;
    PyObject *result = array_new(PyArray_DESCR(array), PyArray_NDIM(array), ones);
    if (result)
        memcpy(PyArray_BYTES((PyArrayObject *)result), best, type->bytes);
    return result;
}

PyMethodDef extreme_functions[] = {{"extreme", METHOD(extreme), METH_FASTCALL, NULL}, {0}};
