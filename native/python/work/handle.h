/* What a program can do with the Work of an async call. */
#ifndef COLLRT_PYTHON_WORK_HANDLE_H
#define COLLRT_PYTHON_WORK_HANDLE_H

#include "python/work/work.h"

/* Before the type is made ready. */
void add_handle_methods(PyTypeObject *type);
/* Waits, with the argument of `wait`, and raises unless the call has succeeded. */
bool work_succeeds(Work *work, PyObject *timeout);

#endif
