/* Memory that is not an ndarray's. */
#ifndef COLLRT_PYTHON_ARRAYS_POINTER_H
#define COLLRT_PYTHON_ARRAYS_POINTER_H

#include "python/arrays/dtypes.h"

typedef struct {
    PyObject_VAR_HEAD PyObject *owner;
    const element *element;
    cr_strided layout;
    bool writable;
    int64_t numbers[]; /* the shape, then the strides */
} Pointer;

extern PyTypeObject PointerType;
PyObject *pointer_from_dlpack(PyObject *source);
/* NULL, without an error, unless the tensor holds real numbers on the CPU. */
Pointer *pointer_by_exchange(PyObject *exchange_api, PyObject *source);
PyObject *element_type(PyObject *module, PyObject *args);
/* `strides` count elements, and NULL means C order. */
Pointer *pointer_from_tuples(PyObject *owner, void *data, const element *type, PyObject *shape,
                             PyObject *strides);

#endif
