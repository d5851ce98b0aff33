/* Element types: a dtype apart from its byte order. */
#ifndef COLLRT_PYTHON_ARRAYS_DTYPES_H
#define COLLRT_PYTHON_ARRAYS_DTYPES_H

#include "python/numpy.h"

#include "shm/dtype.h"

typedef cr_dtype element;

const element *element_named(const char *name, size_t bytes);
const element *element_of(PyArray_Descr *descr, size_t *swap_bytes);
#define element_with_id cr_dtype_with_id

/* Sets the layout's `field_mask` if the record dtype has bytes outside its fields. */
bool find_field_mask(PyArray_Descr *descr, cr_strided *layout);

#endif
