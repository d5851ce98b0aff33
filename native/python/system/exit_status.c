/* Tells exit handlers whether the interpreter is exiting with a failure.
 *
 * CPython has no interface for that: it reads `code` from the uncaught SystemExit, drops the exception, and
 * runs the handlers. So this watches for that read, the only one made while no Python code is running. */
#include "python/system/exit_status.h"

static bool failing;
static PyObject *usual_code; /* the descriptor that `watched_code` replaces, for subclasses too */

static PyObject *get_code(PyObject *request, void *Py_UNUSED(closure)) {
    PyObject *value = Py_TYPE(usual_code)->tp_descr_get(usual_code, request, NULL);
    if (value && !PyEval_GetFrame())
        failing = value != Py_None && (!PyLong_Check(value) || PyObject_IsTrue(value));
    return value;
}

static int set_code(PyObject *request, PyObject *value, void *Py_UNUSED(closure)) {
    return Py_TYPE(usual_code)->tp_descr_set(usual_code, request, value);
}

static PyGetSetDef watched_code = {"code", get_code, set_code, "exception code", NULL};

#if PY_VERSION_HEX < 0x030C0000
#define PyType_GetDict(type) Py_NewRef((type)->tp_dict)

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
    if (usual_code)
        Py_RETURN_NONE;
    PyTypeObject *type = (PyTypeObject *)PyExc_SystemExit;
    PyObject *members = PyType_GetDict(type), *watched = PyDescr_NewGetSet(type, &watched_code);
    bool replaced = watched && (usual_code = PyMapping_GetItemString(members, "code")) &&
                    !PyDict_SetItemString(members, "code", watched);
    Py_XDECREF(watched);
    Py_DECREF(members);
    PyType_ClearCache();
    instantiate_exits();
    return replaced ? Py_NewRef(Py_None) : NULL;
}

PyObject *exit_is_failure(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(failing);
}
