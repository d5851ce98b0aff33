/* Small objects of builtin types. */
#ifndef COLLRT_PYTHON_OBJECTS_PLAIN_OBJECTS_H
#define COLLRT_PYTHON_OBJECTS_PLAIN_OBJECTS_H

#include "python/numpy.h"

/* A stream that starts with an ASCII character; NULL without an error for other objects. */
PyObject *marshal_if_plain(PyObject *object);
PyObject *unmarshal(cr_segment stream);

#endif
