/* Job: one rank's session. */
#include "python/job.h"
#include "python/backends/engine_group.h"
#include "python/parameters.h"

#include <unistd.h>

/* Runs Python's signal handlers on behalf of a thread that waits in the core. */
static bool interrupted(void *Py_UNUSED(context)) {
    PyGILState_STATE state = PyGILState_Ensure();
    bool raised = PyErr_CheckSignals();
    PyGILState_Release(state);
    return raised;
}

static bool label_ranks(Job *self, PyObject *labels) {
    int *numbers = NULL;
    bool done = read_ranks(labels, &numbers) && (cr_label_ranks(self->session, numbers) || PyErr_NoMemory());
    PyMem_Free(numbers);
    return done;
}

static PyObject *job_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    const char *name, *board, *launcher;
    Py_ssize_t name_bytes;
    int rank, size, is_thread;
    double timeout;
    PyObject *labels;
    if (!PyArg_ParseTuple(args, "y#iiszpdO!", &name, &name_bytes, &rank, &size, &board, &launcher, &is_thread,
                          &timeout, &PyTuple_Type, &labels))
        return NULL;
    if (rank < 0 || rank >= size || (PyTuple_GET_SIZE(labels) && PyTuple_GET_SIZE(labels) != size))
        return PyErr_Format(PyExc_ValueError, "no such rank");
    cr_placement placement = cr_named_placement(name, (size_t)name_bytes, rank, size);
    snprintf(placement.board, sizeof placement.board, "%s", board);
    placement.launcher = launcher;
    placement.is_thread = is_thread;
    cr_join_options options = {CR_BINDING_PYTHON, as_nanoseconds(timeout), interrupted, NULL};
    Job *self = (Job *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    cr_error error;
    PyThreadState *thread = PyEval_SaveThread();
    self->session = cr_join(&placement, &options, &error);
    PyEval_RestoreThread(thread);
    if (self->session ? PyTuple_GET_SIZE(labels) && !label_ranks(self, labels) : !raise_error(&error)) {
        Py_DECREF(self);
        return NULL;
    }
    return (PyObject *)self;
}

static PyObject *job_close(Job *self, PyObject *Py_UNUSED(unused)) {
    /* An exception, such as Ctrl-C, may have made Python lose track of a group while it opened or closed. */
    for (cr_comm *comm; (comm = cr_first_comm(self->session));)
        engine_group_close(CR_CONTAINER(comm, EngineGroup, comm));
    while (job_is_open(self) && self->users) { /* their calls have ended, so they are on their way out */
        PyThreadState *thread = PyEval_SaveThread();
        usleep(100);
        PyEval_RestoreThread(thread);
    }
    self->closed = true;
    cr_disconnect(self->session);
    Py_RETURN_NONE;
}

static void job_dealloc(Job *self) {
    if (self->session)
        cr_leave(self->session);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *job_abandon(Job *self, PyObject *deadlock) {
    if (job_is_open(self))
        cr_session_abandon(self->session, deadlock == Py_True);
    Py_RETURN_NONE;
}

static PyObject *job_probe(Job *self, PyObject *Py_UNUSED(unused)) {
    uint64_t moves = 0;
    bool stuck = job_is_open(self) && cr_session_probe(self->session, &moves);
    return Py_BuildValue("NK", PyBool_FromLong(stuck), (unsigned long long)moves);
}

static PyMethodDef methods[] = {
    {"close", METHOD(job_close), METH_NOARGS, NULL},
    {"abandon", METHOD(job_abandon), METH_O, NULL},
    {"probe", METHOD(job_probe), METH_NOARGS, NULL},
    {0},
};

PyTypeObject JobType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "collrt._native.Job",
    .tp_basicsize = sizeof(Job),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = job_new,
    .tp_dealloc = (destructor)job_dealloc,
    .tp_methods = methods,
};
