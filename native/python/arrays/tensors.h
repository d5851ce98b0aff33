/* PyTorch tensors as memory. */
#ifndef COLLRT_PYTHON_ARRAYS_TENSORS_H
#define COLLRT_PYTHON_ARRAYS_TENSORS_H

#include "python/arrays/pointer.h"

/* collrt/torch/_tensors.py describes the first four flags. */
enum {
    TENSOR_WRITTEN = 1,
    TENSOR_FLAT = 2,
    TENSOR_BYTES = 4,
    TENSOR_QUICK = 8,
    /* It may require grad, and gets an axis if it has none: programs mix those with tensors of one element.
     */
    TENSOR_FOR_BACKEND = 16,
    TENSOR_AS_STORED = 32, /* its memory, even if its values are the conjugates or negatives of that */
};

bool is_exactly_tensor(PyObject *source);
bool is_tensor(PyObject *source);
/* Memory that holds the tensor's values. Its owner is the tensor, or a copy if that is only read. */
Pointer *pointer_from_tensor(PyObject *tensor, int flags, label name);
PyObject *plain_tensor(PyObject *module, PyObject *args);

#endif
