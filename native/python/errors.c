#include "python/errors.h"

PyObject *decode_text(const char *text) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

static PyObject *class_of(cr_error_kind kind) {
    static const char *const ours[] = {[CR_ERROR_COLLECTIVE] = "CollectiveError",
                                       [CR_ERROR_MISMATCH] = "MismatchError",
                                       [CR_ERROR_PEER_LOST] = "PeerLostError",
                                       [CR_ERROR_TIMEOUT] = "CollectiveTimeoutError"};
    if (kind > CR_ERROR_TIMEOUT)
        return Py_NewRef(kind == CR_ERROR_VALUE    ? PyExc_ValueError
                         : kind == CR_ERROR_MEMORY ? PyExc_MemoryError
                         : kind == CR_ERROR_SYSTEM ? PyExc_OSError
                                                   : PyExc_RuntimeError);
    PyObject *module = PyImport_ImportModule("collrt._diagnostics.errors");
    PyObject *found = module ? PyObject_GetAttrString(module, ours[kind]) : NULL;
    Py_XDECREF(module);
    return found;
}

PyObject *error_as_tuple(const cr_error *error) {
    PyObject *class = class_of(error->kind);
    return class ? Py_BuildValue("NN", class, decode_text(error->text)) : NULL;
}

PyObject *raise_error(const cr_error *error) {
    PyObject *class = error->kind == CR_ERROR_INTERRUPTED ? NULL : class_of(error->kind);
    PyObject *value = class ? decode_text(error->text) : NULL;
    if (value && error->kind == CR_ERROR_SYSTEM) {
        /* These two classes say all that the number would. */
        if (error->number == EACCES || error->number == ENOENT)
            Py_SETREF(class,
                      Py_NewRef(error->number == EACCES ? PyExc_PermissionError : PyExc_FileNotFoundError));
        else
            value = Py_BuildValue("iN", error->number, value);
    }
    if (value)
        PyErr_SetObject(class, value);
    Py_XDECREF(value);
    Py_XDECREF(class);
    return NULL;
}

bool complain(PyObject *type, label name, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    PyObject *problem = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);
    if (problem && name.index < 0)
        PyErr_Format(type, "%s %U", name.name, problem);
    else if (problem)
        PyErr_Format(type, "%s[%zd] %U", name.name, name.index, problem);
    Py_XDECREF(problem);
    return false;
}

PyObject *take_exception(void) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback)
        PyException_SetTraceback(error, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return error;
}
