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

static PyObject *raise_deadlock(const cr_job *job) {
    cr_error error = {.kind = CR_ERROR_TIMEOUT};
    cr_text text = CR_TEXT_IN(error.text);
    cr_append(&text,
              "deadlock: shrink on rank %d can never end, since these ranks wait for each other:", job->rank);
    cr_append_deadlock(&text, job, job->rank);
    raise_error(&error);
    return NULL;
}

static PyObject *await_survivors(EngineGroup *group, cr_shrink *shrink, cr_watch *watch) {
    static const cr_call call = {.is_template = true, .name = "shrink"};
    Job *job = group->job;
    for (uint64_t waited = 0;;) {
        if (cr_session_forked(job->session))
            return PyErr_Format(PyExc_RuntimeError,
                                "a forked child cannot use its parent's group: it is not a rank");
        if (group->closed)
            return PyErr_Format(PyExc_ValueError, "the group is closed");
        if (cr_shrink_poll(&group->comm, shrink))
            return Py_BuildValue("NK", members_of(shrink), (unsigned long long)shrink->salt);
        uint64_t timeout = group->comm.group.timeout, left = timeout - cr_min(waited, timeout),
                 start = cr_now();
        int awaited = group->comm.group.channel.world_ranks[shrink->members[0]];
        job->users++;
        PyThreadState *thread = PyEval_SaveThread();
        cr_watch_rank(watch, job->engine, &call, awaited, timeout);
        cr_shrink_sleep(job->session, shrink, cr_min(left, SIGNAL_INTERVAL));
        bool judged = cr_watch_judged(watch);
        PyEval_RestoreThread(thread);
        job->users--;
        if (judged && job_is_open(job))
            return raise_deadlock(&job->engine->job);
        if (PyErr_CheckSignals())
            return NULL;
        if (!left)
            return Py_BuildValue("NO", members_of(shrink), Py_None);
        waited += cr_min(cr_now() - start, 10 * SIGNAL_INTERVAL); /* a longer gap is a stop, as with Ctrl-Z */
    }
}

PyObject *engine_group_shrink(EngineGroup *group, PyObject *Py_UNUSED(unused)) {
    cr_shrink shrink = {.members = PyMem_New(int, (size_t)group->comm.group.channel.size)};
    cr_watch watch = {.assess = assess_wait};
    PyObject *result = shrink.members ? await_survivors(group, &shrink, &watch) : PyErr_NoMemory();
    cr_watch_end(&watch, group->job->engine);
    PyMem_Free(shrink.members);
    return result;
}

PyObject *abort_job(PyObject *Py_UNUSED(module), PyObject *argument) {
    int status = (int)PyLong_AsLong(argument);
    if (PyErr_Occurred())
        return NULL;
    cr_abort(NULL, status);
}
