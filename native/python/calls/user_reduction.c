#include "python/calls/user_reduction.h"

static PyObject *list_results(const Work *work) {
    PyObject *results = PyList_New(0);
    for (const view *array = work->views; results && array < work->views + work->view_count; array++)
        if ((array->role & RESULT) && PyList_Append(results, array->source))
            Py_CLEAR(results);
    return results;
}

CR_NOINLINE PyObject *issue_user_reduction(Work *work, PyObject *function, PyObject *async) {
    PyObject *results = plan_finish(work) ? list_results(work) : NULL;
    PyObject *module = results ? PyImport_ImportModule("collrt._api.user_reductions") : NULL;
    PyObject *outcome = module ? PyObject_CallMethod(module, "reduce_with", "OOOO", work, function, results,
                                                     async ? async : Py_False)
                               : NULL;
    Py_XDECREF(module);
    Py_XDECREF(results);
    Py_DECREF(work);
    return outcome;
}
