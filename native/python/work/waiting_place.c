/* What the search for deadlocks needs to know of Python. No Python code runs here, so no signal handler does.
 */
#include "python/backends/backend.h"

#include <frameobject.h> /* Python.h lacks it in 3.10 */

/* The innermost line outside this package, with the end of its path if that is long. */
static void find_place(char place[CR_PLACE_BYTES]) {
    PyObject *module = PyDict_GetItemString(PyImport_GetModuleDict(), "collrt");
    PyObject *path = module && PyModule_Check(module) ? PyModule_GetFilenameObject(module) : NULL;
    const char *package = path ? PyUnicode_AsUTF8(path) : NULL,
               *slash = package ? strrchr(package, '/') : NULL;
    PyFrameObject *frame = PyThreadState_GetFrame(PyThreadState_Get());
    while (frame && !place[0]) {
        PyCodeObject *code = PyFrame_GetCode(frame);
        const char *file = PyUnicode_AsUTF8(code->co_filename);
        size_t length = file ? strlen(file) : 0, room = CR_PLACE_BYTES - 16;
        if (file && !(slash && !strncmp(file, package, (size_t)(slash - package) + 1)))
            snprintf(place, CR_PLACE_BYTES, "%s%.*s:%d", length > room ? "..." : "", (int)room,
                     file + length - cr_min(length, room), PyFrame_GetLineNumber(frame));
        Py_DECREF(code);
        Py_SETREF(frame, PyFrame_GetBack(frame));
    }
    Py_XDECREF(frame);
    Py_XDECREF(path);
}

static bool is_traced(void) {
    PyObject *gettrace = PySys_GetObject("gettrace");
    PyObject *function = gettrace && PyCFunction_Check(gettrace) ? PyObject_CallNoArgs(gettrace) : NULL;
    bool traced = function != Py_None;
    Py_XDECREF(function);
    return traced;
}

/* A library's own threads, such as those of BLAS, have no thread state and make no calls. */
static bool has_other_threads(void) {
    int count = 0;
    for (PyThreadState *thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get()); thread;
         thread = PyThreadState_Next(thread))
        count++;
    return count > 1 + tracker_idle_threads();
}

const char *assess_wait(char place[CR_PLACE_BYTES]) {
    PyGILState_STATE state = PyGILState_Ensure();
    const char *doubt = is_traced() ? "a debugger" : has_other_threads() ? CR_ANOTHER_THREAD : NULL;
    PyErr_Clear();
    find_place(place);
    PyErr_Clear();
    PyGILState_Release(state);
    return doubt;
}
