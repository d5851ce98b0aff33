/* Memory for the new arrays that calls return. A fresh block costs a page fault for each page, which more
 * than doubles a large call's time, so some freed blocks are kept for reuse. */
#ifndef COLLRT_RESULTS_H
#define COLLRT_RESULTS_H

#include "python/arrays/dtypes.h"
#include "python/parameters.h"

/* These two need no GIL and raise nothing. */
char *block_allocate(size_t bytes);
void block_free(char *block);

/* A C-ordered array that owns the block, which is freed on failure too. */
PyObject *array_from_block(char *block, PyArray_Descr *descr, int axes, const npy_intp *shape);
/* As np.empty. */
PyObject *array_new(PyArray_Descr *descr, int axes, const npy_intp *shape);
PyObject *byte_array_new(size_t bytes);
CR_COLD PyObject *raise_lacking(size_t bytes);

bool results_init(void);

#endif
