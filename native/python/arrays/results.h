/* The new arrays that calls return. */
#ifndef COLLRT_RESULTS_H
#define COLLRT_RESULTS_H

#include "python/arrays/dtypes.h"
#include "python/memory/blocks.h"
#include "python/parameters.h"

/* A C-ordered array that owns the block, which is freed on failure too. */
PyObject *array_from_block(char *block, PyArray_Descr *descr, int axes, const npy_intp *shape);
/* As np.empty. */
PyObject *array_new(PyArray_Descr *descr, int axes, const npy_intp *shape);
PyObject *byte_array_new(size_t bytes);
CR_COLD PyObject *raise_lacking(size_t bytes);

bool results_init(void);

#endif
