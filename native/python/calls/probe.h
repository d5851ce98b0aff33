/* Looking at a message without taking it. */
#ifndef COLLRT_PYTHON_CALLS_PROBE_H
#define COLLRT_PYTHON_CALLS_PROBE_H

#include "python/work/work.h"

/* Tells the send's receiver about a dtype that is not built in, once, so that it can probe. */
bool announce_dtype(const Work *send);
bool probe_init(PyObject *module);

#endif
