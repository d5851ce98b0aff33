/* Shrinking a group, and aborting the job. */
#include "python/backends/backend.h"

#define SIGNAL_INTERVAL                                                                                      \
    (100 * CR_MILLISECOND) /* a signal may come to another thread, or just before a sleep */

static PyObject *members_of(const cr_shrink *shrink) {
    PyObject *members = PyTuple_New(shrink->count);
    for (int index = 0; members && index < shrink->count; index++) {
        PyObject *member = PyLong_FromLong(shrink->members[index]);
        if (member)
            PyTuple_SET_ITEM(members, index, member);
        else
            Py_CLEAR(members);
    }
    return members;
}

static PyObject *await_survivors(EngineGroup *group, cr_shrink *shrink) {
    Job *job = group->job;
    for (uint64_t waited = 0;;) {
        if (cr_session_forked(job->session))
            return PyErr_Format(PyExc_RuntimeError,
                                "a forked child cannot use its parent's group: it is not a rank");
        if (group->closed)
            return PyErr_Format(PyExc_ValueError, "the group is closed");
        if (cr_shrink_poll(&group->comm, shrink))
            return Py_BuildValue("NK", members_of(shrink), (unsigned long long)shrink->salt);
        uint64_t left = shrink->timeout - cr_min(waited, shrink->timeout), start = cr_now();
        cr_error error;
        job->users++;
        PyThreadState *thread = PyEval_SaveThread();
        bool may_end = cr_shrink_sleep(job->session, shrink, cr_min(left, SIGNAL_INTERVAL), &error);
        PyEval_RestoreThread(thread);
        job->users--;
        if (!may_end) {
            raise_error(&error);
            return NULL;
        }
        if (PyErr_CheckSignals())
            return NULL;
        if (!left)
            return Py_BuildValue("NO", members_of(shrink), Py_None);
        waited += cr_min(cr_now() - start, 10 * SIGNAL_INTERVAL); /* a longer gap is a stop, as with Ctrl-Z */
    }
}

PyObject *engine_group_shrink(EngineGroup *group, PyObject *Py_UNUSED(unused)) {
    cr_shrink shrink = {.members = PyMem_New(int, (size_t)group->comm.size), .assess = assess_wait};
    PyObject *result = shrink.members ? await_survivors(group, &shrink) : PyErr_NoMemory();
    cr_shrink_end(&shrink);
    PyMem_Free(shrink.members);
    return result;
}

PyObject *abort_job(PyObject *Py_UNUSED(module), PyObject *argument) {
    int status = (int)PyLong_AsLong(argument);
    if (PyErr_Occurred())
        return NULL;
    cr_abort(NULL, status);
}
