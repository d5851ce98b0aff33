/* Tells exit handlers whether the interpreter is exiting with a failure.
 *
 * CPython has no interface for that: it reads `code` from the uncaught SystemExit, drops the exception, and
 * runs the handlers. So this watches for that read, the only one made while no Python code is running. */
#include "python/system/exit_status.h"

static bool failing;
static getattrofunc usual_getattr;

static PyObject *watchful_getattr(PyObject *request, PyObject *name) {
    PyObject *value = usual_getattr(request, name);
    if (value && !PyEval_GetFrame() && !PyUnicode_CompareWithASCIIString(name, "code"))
        failing = value != Py_None && (!PyLong_Check(value) || PyObject_IsTrue(value));
    return value;
}

#if PY_VERSION_HEX < 0x030C0000
/* Before 3.12, sys.exit leaves its exception uninstantiated, and nothing reads `code`. The function object is
 * changed in place, since `sys.exit(main())` has looked it up already. */
static PyMethodDef exit_definition;
static _PyCFunctionFast usual_exit;

static PyObject *exit_with_instance(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    PyObject *type, *value, *traceback;
    usual_exit(module, args, count);
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyErr_Restore(type, value, traceback);
    return NULL;
}

static void instantiate_exits(void) {
    PyCFunctionObject *function = (PyCFunctionObject *)PySys_GetObject("exit");
    if (!function || !PyCFunction_CheckExact(function) || function->m_ml->ml_flags != METH_FASTCALL ||
        strcmp(function->m_ml->ml_name, "exit"))
        return;
    exit_definition = *function->m_ml;
    usual_exit = (_PyCFunctionFast)(void (*)(void))exit_definition.ml_meth;
    exit_definition.ml_meth = (PyCFunction)(void (*)(void))exit_with_instance;
    function->m_ml = &exit_definition;
}
#else
static void instantiate_exits(void) {}
#endif

PyObject *watch_exit_status(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    PyTypeObject *type = (PyTypeObject *)PyExc_SystemExit;
    if (!usual_getattr) {
        usual_getattr = type->tp_getattro;
        type->tp_getattro = watchful_getattr;
        instantiate_exits();
    }
    Py_RETURN_NONE;
}

PyObject *exit_is_failure(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(failing);
}
