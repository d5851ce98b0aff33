/* What the back ends are written against, and the parts of the shared-memory one that have files of their
 * own. */
#ifndef COLLRT_PYTHON_BACKENDS_BACKEND_H
#define COLLRT_PYTHON_BACKENDS_BACKEND_H

#include "python/backends/engine_group.h"
#include "python/job.h"
#include "python/parameters.h"
#include "python/work/handle.h"
#include "python/work/tracker.h"

/* survival.c */
PyObject *engine_group_shrink(EngineGroup *group, PyObject *unused);
PyObject *abort_job(PyObject *module, PyObject *status);

/* waiting_place.c: for cr_watch. It takes the GIL. */
const char *assess_wait(char place[CR_PLACE_BYTES]);

/* python.c: what a back end that is written in Python does with a plan. */
extern PyMethodDef plan_functions[];

#endif
