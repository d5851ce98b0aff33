/* Planning a point-to-point call. */
#ifndef COLLRT_PYTHON_CALLS_MESSAGES_H
#define COLLRT_PYTHON_CALLS_MESSAGES_H

#include "python/work/issue.h"

/* A send or a receive without its data. `name`, unless NULL, is the public call's. */
Work *message_new(Group *group, cr_kind kind, const char *name, PyObject *peer, PyObject *tag);

#endif
