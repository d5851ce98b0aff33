/* One result of a call that may not have ended. */
#ifndef COLLRT_PYTHON_WORK_PENDING_ARRAY_H
#define COLLRT_PYTHON_WORK_PENDING_ARRAY_H

#include "python/work/work.h"

extern PyTypeObject PendingArrayType;
PyObject *pending_array_new(PyTypeObject *type, Work *work, Py_ssize_t index, PyArray_Descr *dtype, int axes,
                            PyObject *array);

#endif
