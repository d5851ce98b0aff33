/* Raising the core's errors. Both extension modules use this, so it needs no NumPy. */
#ifndef COLLRT_PYTHON_ERRORS_H
#define COLLRT_PYTHON_ERRORS_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "api/collrt.h"

/* Marks every path that raises as unlikely. */
CR_COLD PyObject *PyErr_Format(PyObject *type, const char *format, ...);
CR_COLD void PyErr_SetString(PyObject *type, const char *text);
CR_COLD PyObject *PyErr_NoMemory(void);

/* An argument's name for messages: "output", or "outputs[2]" with an index that is not negative. */
typedef struct {
    const char *name;
    Py_ssize_t index;
} label;

static inline label named(const char *name) {
    return (label){name, -1};
}

/* Raises `type` with "<label> <problem>", and returns false. */
CR_COLD bool complain(PyObject *type, label name, const char *format, ...);
/* Clears the current exception, and returns it. */
PyObject *take_exception(void);

/* Text from the core may hold a user's bytes, or be cut in mid-character. */
PyObject *decode_text(const char *text);
/* A tuple of the exception's class and its message. */
PyObject *error_as_tuple(const cr_error *error);
/* Returns NULL. After CR_ERROR_INTERRUPTED, the signal handler's exception stands. */
CR_COLD PyObject *raise_error(const cr_error *error);

#endif
