/* wait_any(): whichever of several calls ends first. */
#include "python/backends/backend.h"
#include "python/calls/messages.h"

#include <math.h>

/* Whether one back end's own wait can see to them all. One that is written in Python waits within a group. */
static bool share_a_wait(Work *const *works, size_t count) {
    const Group *first = works[0]->group;
    for (size_t index = 0; index < count; index++) {
        const Work *work = works[index];
        if (work->parked || work->task || work->group->backend != first->backend ||
            (first->backend == &python_backend ? work->group != first
                                               : work->group->tracker != first->tracker))
            return false;
    }
    return true;
}

/* The one that was issued first, so that a program which replaces each that it gets starves none. */
static Work *oldest(Work *const *works, size_t count, bool ended) {
    Work *found = NULL;
    for (size_t index = 0; index < count; index++)
        if (cr_op_ended(&works[index]->op) == ended && (!found || works[index]->serial < found->serial))
            found = works[index];
    return found;
}

static void advance_lightly(Work *work) {
    if (job_is_open(((EngineGroup *)work->group->data_path)->job))
        cr_advance(&work->op);
}

static bool wait_through_watchers(PyObject *tuple, uint64_t deadline) {
    PyObject *tracker = (PyObject *)((Work *)PyTuple_GET_ITEM(tuple, 0))->group->tracker;
    double seconds = deadline == CR_NEVER ? INFINITY : ((double)deadline - (double)cr_now()) / 1e9;
    PyObject *result = PyObject_CallMethod(tracker, "await_any", "Od", tuple, seconds);
    Py_XDECREF(result);
    return result;
}

/* None if the deadline passes. */
static PyObject *wait_for_one(PyObject *tuple, uint64_t deadline) {
    size_t count = (size_t)PyTuple_GET_SIZE(tuple);
    Work *const *works = (Work *const *)&PyTuple_GET_ITEM(tuple, 0);
    if (!count)
        return PyErr_Format(PyExc_ValueError, "works is empty, so none of them can end");
    for (size_t index = 0; index < count; index++) {
        if (!Py_IS_TYPE(works[index], &WorkType)) {
            complain(PyExc_TypeError, (label){"works", (Py_ssize_t)index}, "must be a Work, not %s",
                     Py_TYPE(works[index])->tp_name);
            return NULL;
        }
    }
    Work *pending = oldest(works, count, false);
    if (pending && !pending->parked && !pending->task && pending->group->backend == &shm_backend)
        advance_lightly(pending); /* its message may have been waiting all along */
    if (!oldest(works, count, true) && !(share_a_wait(works, count) ? tracker_wait_any(works, count, deadline)
                                                                    : wait_through_watchers(tuple, deadline)))
        return NULL;
    Work *ended = oldest(works, count, true);
    return Py_NewRef(ended ? (PyObject *)ended : Py_None);
}

static CALL(wait_any) {
    static parameters expected = {"wait_any()", 1, {"works", "timeout"}, {0}};
    PyObject *given[MAX_PARAMETERS];
    uint64_t deadline;
    if (!parse_arguments(&expected, args, count, keywords, given) || !parse_deadline(given[1], &deadline))
        return NULL;
    PyObject *works = PySequence_Tuple(given[0]), *ended = works ? wait_for_one(works, deadline) : NULL;
    if (ended == Py_None) {
        PyErr_Format(PyExc_TimeoutError, "all %zd calls are still pending after waiting for %S",
                     PyTuple_GET_SIZE(works), given[1]);
        Py_CLEAR(ended);
    }
    Py_XDECREF(works);
    return ended;
}

PyMethodDef wait_any_calls[] = {
    ENTRY(
        "wait_any", wait_any, "works, timeout=None",
        "Return one of these async calls that has ended, well or not. Raises TimeoutError after `timeout`."),
    {0},
};
