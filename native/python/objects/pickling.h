/* Pickling. A pickle's parts are a list: the stream, and then each large buffer. */
#ifndef COLLRT_PYTHON_OBJECTS_PICKLING_H
#define COLLRT_PYTHON_OBJECTS_PICKLING_H

#include "python/numpy.h"

PyObject *pickle_parts(PyObject *object);
cr_segment part_memory(PyObject *part);
/* `buffers` is a tuple of the out-of-band ones, or NULL. */
PyObject *unpickle_stream(cr_segment stream, PyObject *buffers);
/* Takes the blocks of the buffers that are not eager, and sets their `data` to NULL. */
PyObject *unpickle(cr_payload *payload);

#endif
