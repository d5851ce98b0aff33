#ifndef COLLRT_EXIT_STATUS_H
#define COLLRT_EXIT_STATUS_H

#include "python/errors.h"

PyObject *watch_exit_status(PyObject *module, PyObject *unused);
PyObject *exit_is_failure(PyObject *module, PyObject *unused);

#endif
