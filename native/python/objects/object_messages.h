/* Messages that hold a Python object. */
#ifndef COLLRT_PYTHON_OBJECTS_OBJECT_MESSAGES_H
#define COLLRT_PYTHON_OBJECTS_OBJECT_MESSAGES_H

#include "python/calls/messages.h"

/* Both take the reference to a new message, which may be NULL, as issue_if does. */
PyObject *send_pickled(Work *work, PyObject *object, PyObject *async);
PyObject *receive_pickled(Work *work, PyObject *async);

#endif
