/* A call's reduction and root. */
#ifndef COLLRT_PYTHON_WORK_ARGUMENTS_H
#define COLLRT_PYTHON_WORK_ARGUMENTS_H

#include "python/parameters.h"
#include "python/work/work.h"

bool parse_reduction(Work *work, PyObject *argument);
/* The kernel for the call's reduction, or NULL and an error. */
cr_reduce_fn *find_kernel(const Work *work, const view *array);
/* A world rank, 0 for NULL, as the call's root. */
bool parse_root(Work *work, PyObject *argument, const char *name);
/* The same, for the calls whose error says "src=7". */
bool parse_named_root(Work *work, PyObject *argument, const char *name);

#endif
