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

/* tensors.c */
enum { TENSOR_WRITTEN = 1, TENSOR_MAY_REQUIRE_GRAD = 2 };

bool is_tensor(PyObject *source);
/* Memory that holds the tensor's values. Its owner is the tensor, or a copy if that is only read. */
Pointer *pointer_from_tensor(PyObject *tensor, int flags, label name);
extern PyMethodDef pointer_static_methods[];

#endif
