/* Reading a function's arguments. */
#ifndef COLLRT_PYTHON_PARAMETERS_H
#define COLLRT_PYTHON_PARAMETERS_H

#include "python/numpy.h"

/* For arguments that suggest that the caller expects a result. */
#define FUNCTIONAL_ADVICE "; for a call that returns its result, see collrt.functional"

#define MAX_PARAMETERS 6

typedef struct {
    const char *function;
    int required;
    const char *names[MAX_PARAMETERS];
    PyObject *interned[MAX_PARAMETERS];
} parameters;

/* Borrowed references in the parameters' order; NULL for those not given. */
bool parse_arguments(parameters *expected, PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                     PyObject *values[MAX_PARAMETERS]);
bool parse_integer(PyObject *argument, label name, int64_t *value);
/* A tuple of the list's items, of that length unless it is negative. */
PyObject *parse_list(PyObject *argument, label name, Py_ssize_t length);
/* Seconds, a timedelta, or None or NULL for no limit. */
bool parse_deadline(PyObject *timeout, uint64_t *deadline);
uint64_t as_nanoseconds(double seconds);
/* Allocates the numbers of a tuple. */
bool read_ranks(PyObject *tuple, int **ranks);

static inline bool is_list(PyObject *argument) {
    return PyList_Check(argument) || PyTuple_Check(argument);
}

static inline bool has_arguments(Py_ssize_t count, int expected) {
    return count == expected || PyErr_Format(PyExc_TypeError, "expected %d arguments", expected);
}

#define CALL(name)                                                                                           \
    PyObject *name(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count, PyObject *keywords)

#define ENTRY(name, function, signature, text)                                                               \
    {name, METHOD(function), METH_FASTCALL | METH_KEYWORDS, name "(" signature ")\n--\n\n" text}

#endif
