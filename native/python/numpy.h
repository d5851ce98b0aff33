/* Python's and NumPy's C interfaces. This folder checks arguments, holds references, and raises; its state is
 * guarded by the GIL. */
#ifndef COLLRT_PYTHON_NUMPY_H
#define COLLRT_PYTHON_NUMPY_H

#include "python/errors.h"

#define NPY_NO_DEPRECATED_API NPY_1_22_API_VERSION
#define NPY_TARGET_VERSION NPY_1_22_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL collrt_numpy
#ifndef COLLRT_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#if NPY_ABI_VERSION < 0x02000000 /* built against NumPy 1 */
#define NPY_NTYPES_LEGACY NPY_NTYPES
#define PyDataType_ELSIZE(descr) ((descr)->elsize)
#define PyDataType_FIELDS(descr) ((descr)->fields)
#define PyDataType_SUBARRAY(descr) ((descr)->subarray)
#endif

#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

#endif
