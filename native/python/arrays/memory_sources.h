/* What views.c draws on to find the memory of record arrays and PyTorch tensors. */
#ifndef COLLRT_MEMORY_SOURCES_H
#define COLLRT_MEMORY_SOURCES_H

#include "python/binding.h"

#if NPY_ABI_VERSION < 0x02000000 /* built against NumPy 1 */
#define PyDataType_FIELDS(descr) ((descr)->fields)
#define PyDataType_SUBARRAY(descr) ((descr)->subarray)
#endif

/* dtypes.c: sets the layout's `field_mask` if the record dtype has bytes outside its fields. */
bool find_field_mask(PyArray_Descr *descr, cr_strided *layout);

/* pointer.c: `strides` count elements, and NULL means C order. */
Pointer *pointer_from_tuples(PyObject *owner, void *data, const element *type, PyObject *shape,
                             PyObject *strides);

/* tensors.c; collrt/torch/_tensors.py describes the first four flags. */
enum {
    TENSOR_WRITTEN = 1,
    TENSOR_FLAT = 2,
    TENSOR_BYTES = 4,
    TENSOR_QUICK = 8,
    /* It may require grad, and gets an axis if it has none: programs mix those with tensors of one element.
     */
    TENSOR_FOR_BACKEND = 16,
};

bool is_exactly_tensor(PyObject *source);
bool is_tensor(PyObject *source);
/* Memory that holds the tensor's values. Its owner is the tensor, or a copy if that is only read. */
Pointer *pointer_from_tensor(PyObject *tensor, int flags, label name);
PyObject *plain_tensor(PyObject *module, PyObject *args);

#endif
