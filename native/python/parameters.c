#include "python/parameters.h"

#include <math.h>

static int find_parameter(parameters *expected, PyObject *keyword) {
    for (int index = 0; index < MAX_PARAMETERS; index++)
        if (expected->interned[index] == keyword)
            return index;
    for (int index = 0; index < MAX_PARAMETERS && expected->names[index]; index++) {
        if (PyUnicode_CompareWithASCIIString(keyword, expected->names[index]) == 0) {
            Py_XSETREF(expected->interned[index], Py_NewRef(keyword));
            return index;
        }
    }
    return -1;
}

bool parse_arguments(parameters *expected, PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                     PyObject *values[MAX_PARAMETERS]) {
    label function = named(expected->function);
    if (count > MAX_PARAMETERS || (count && !expected->names[count - 1]))
        return complain(PyExc_TypeError, function, "got too many arguments (%zd)", count);
    for (int index = 0; index < MAX_PARAMETERS; index++)
        values[index] = index < count ? args[index] : NULL;
    for (Py_ssize_t given = 0; keywords && given < PyTuple_GET_SIZE(keywords); given++) {
        PyObject *keyword = PyTuple_GET_ITEM(keywords, given);
        int index = find_parameter(expected, keyword);
        if (index < 0)
            return complain(PyExc_TypeError, function, "got an unexpected keyword argument %R", keyword);
        if (values[index])
            return complain(PyExc_TypeError, function, "got multiple values for argument %R", keyword);
        values[index] = args[count + given];
    }
    for (int index = (int)count; index < expected->required; index++)
        if (!values[index])
            return complain(PyExc_TypeError, function, "is missing its argument '%s'%s",
                            expected->names[index],
                            index == 1 && !strncmp(expected->names[0], "output", 6) ? FUNCTIONAL_ADVICE : "");
    return true;
}

bool parse_integer(PyObject *argument, label name, int64_t *value) {
    if (!PyLong_Check(argument) && !PyIndex_Check(argument))
        return complain(PyExc_TypeError, name, "must be an integer, not %s", Py_TYPE(argument)->tp_name);
    int overflow;
    *value = PyLong_AsLongLongAndOverflow(argument, &overflow);
    if (overflow)
        return complain(PyExc_ValueError, name, "does not fit in 64 bits: %R", argument);
    return *value != -1 || !PyErr_Occurred();
}

PyObject *parse_list(PyObject *argument, label name, Py_ssize_t length) {
    if (!is_list(argument)) {
        complain(PyExc_TypeError, name, "must be a list of arrays, not %s", Py_TYPE(argument)->tp_name);
        return NULL;
    }
    PyObject *items = PySequence_Tuple(argument);
    if (items && length >= 0 && PyTuple_GET_SIZE(items) != length) {
        complain(PyExc_ValueError, name, "must hold %zd arrays, not %zd", length, PyTuple_GET_SIZE(items));
        Py_CLEAR(items);
    }
    return items;
}

bool parse_deadline(PyObject *timeout, uint64_t *deadline) {
    *deadline = CR_NEVER;
    if (!timeout || timeout == Py_None)
        return true;
    PyObject *number = PyNumber_Check(timeout) || !PyObject_HasAttrString(timeout, "total_seconds")
                           ? Py_NewRef(timeout)
                           : PyObject_CallMethod(timeout, "total_seconds", NULL);
    double seconds = number ? PyFloat_AsDouble(number) : -1;
    Py_XDECREF(number);
    if (PyErr_Occurred())
        return false;
    if (isnan(seconds) || seconds < 0)
        return complain(PyExc_ValueError, named("timeout"), "must be zero or more seconds, not %R", timeout);
    if (seconds < 1e9)
        *deadline = cr_now() + (uint64_t)(seconds * 1e9);
    return true;
}

uint64_t as_nanoseconds(double seconds) {
    return seconds < 1e9 ? (uint64_t)(seconds * 1e9 + 0.5) : CR_NEVER;
}

bool read_ranks(PyObject *tuple, int **ranks) {
    if (!(*ranks = PyMem_New(int, (size_t)PyTuple_GET_SIZE(tuple))))
        return PyErr_NoMemory();
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(tuple); index++)
        (*ranks)[index] = (int)PyLong_AsLong(PyTuple_GET_ITEM(tuple, index));
    return !PyErr_Occurred();
}
