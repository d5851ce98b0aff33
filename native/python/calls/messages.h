/* What the files of the point-to-point calls share. */
#ifndef COLLRT_PYTHON_MESSAGES_H
#define COLLRT_PYTHON_MESSAGES_H

#include "python/work/issue.h"

/* A send or a receive without its data. `name`, unless NULL, is the public call's. */
Work *message_new(Group *group, cr_kind kind, const char *name, PyObject *peer, PyObject *tag);

/* object_messages.c. Both take the reference to a new message, which may be NULL, as issue_if does. */
PyObject *send_pickled(Work *work, PyObject *object, PyObject *async);
PyObject *receive_pickled(Work *work, PyObject *async);

/* probe.c: tells the send's receiver about a dtype that is not built in, once, so that it can probe. */
bool announce_dtype(const Work *send);
bool probe_init(PyObject *module);

#endif
