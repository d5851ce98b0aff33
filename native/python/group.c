/* The native half of ProcessGroup, and which group is the world. */
#include "python/group.h"
#include "python/backends/engine_group.h"
#include "python/parameters.h"

static PyObject *process_world;
PyObject *world_variable; /* overrides it for a rank that is a thread */

PyObject *set_world(PyObject *Py_UNUSED(module), PyObject *group) {
    Py_XSETREF(process_world, Py_NewRef(group));
    Py_RETURN_NONE;
}

PyObject *get_world(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    PyObject *world;
    return PyContextVar_Get(world_variable, process_world ? process_world : Py_None, &world) ? NULL : world;
}

PyObject *group_raise(Group *group) {
    PyObject *error = PyObject_CallMethod(group->communicator, "error", NULL);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

block_home *group_home(Group *group) {
    return group->home ? group->home : (group->home = home_new());
}

bool group_usable(Group *group) {
    if (group->rank < 0)
        PyErr_SetString(PyExc_ValueError, "this rank is not a member of the group");
    else if (group->closing)
        PyErr_SetString(PyExc_ValueError, "the group is closed");
    else
        return BACKEND_CALL(group->backend, check, group);
    return false;
}

CR_HOT Group *group_resolve(PyObject *group) {
    if (!group || group == Py_None) {
        if (!(group = get_world(NULL, NULL)))
            return NULL;
        Py_DECREF(group); /* its variable holds it */
        if (group == Py_None)
            return (Group *)PyErr_Format(PyExc_RuntimeError,
                                         "this process is not a rank yet: call collrt.init() first");
    }
    /* The usual case is a direct subclass, which the full check would find only after a call. */
    if (Py_TYPE(group)->tp_base != &GroupType && !PyObject_TypeCheck(group, &GroupType))
        return (Group *)PyErr_Format(PyExc_TypeError, "group must be a collrt.ProcessGroup or None, not %s",
                                     Py_TYPE(group)->tp_name);
    return group_usable((Group *)group) ? (Group *)group : NULL;
}

static PyObject *group_new(PyTypeObject *type, PyObject *Py_UNUSED(args), PyObject *Py_UNUSED(keywords)) {
    Group *self = (Group *)type->tp_alloc(type, 0);
    if (self) {
        self->rank = -1;
        self->smallest_shared = SIZE_MAX;
        self->backend = &fake_backend;
        self->kernels = cr_kernels_at(0);
    }
    return (PyObject *)self;
}

static int group_init(Group *self, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *ranks;
    int rank;
    if (!PyArg_ParseTuple(args, "O!i", &PyTuple_Type, &ranks, &rank))
        return -1;
    Py_ssize_t size = PyTuple_GET_SIZE(ranks);
    if (self->world_ranks || rank >= size) {
        PyErr_SetString(PyExc_TypeError, "groups come from collrt.init() and collrt.new_group()");
        return -1;
    }
    if (!read_ranks(ranks, &self->world_ranks))
        return -1;
    self->size = (int)size;
    self->rank = rank;
    return 0;
}

/* The data path picks the back end: an EngineGroup, None for the fake one, or an object that is one. */
static PyObject *group_attach(Group *self, PyObject *args) {
    PyObject *tracker, *communicator, *path;
    if (!PyArg_ParseTuple(args, "OOO", &tracker, &communicator, &path))
        return NULL;
    if (self->tracker || self->rank < 0)
        return PyErr_Format(PyExc_ValueError, "expected a new group of which this rank is a member");
    self->tracker = (struct CallTracker *)Py_NewRef(tracker);
    self->communicator = Py_NewRef(communicator);
    self->data_path = Py_NewRef(path);
    if (PyObject_TypeCheck(path, &SpanningGroupType)) {
        self->backend = &python_backend;
    } else if (PyObject_TypeCheck(path, &EngineGroupType)) {
        const cr_comm *comm = &((EngineGroup *)path)->comm;
        self->ring_bytes = cr_comm_tuning(comm)->ring_bytes;
        self->smallest_shared = smallest_shared(self->ring_bytes, (size_t)self->size);
        self->patience_per_kib = patience_per_kib(cr_session_machine(comm->session));
        self->backend = &shm_backend;
        self->kernels = cr_session_kernels(comm->session);
    } else if (path != Py_None) {
        self->backend = &refusing_backend;
    }
    Py_RETURN_NONE;
}

static PyObject *group_refuse_calls(Group *self, PyObject *Py_UNUSED(unused)) {
    self->closing = true;
    if (self->home)
        home_close(self->home);
    Py_RETURN_NONE;
}

static void group_dealloc(Group *self) {
    /* In this order: closing the data path waits for a thread that is still telling the tracker of a call. */
    Py_XDECREF(self->dtypes);
    Py_XDECREF(self->communicator);
    Py_XDECREF(self->data_path);
    Py_XDECREF(self->tracker);
    if (self->home)
        home_close(self->home);
    home_release(self->home);
    PyMem_Free(self->world_ranks);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"_attach", METHOD(group_attach), METH_VARARGS, NULL},
    {"_refuse_calls", METHOD(group_refuse_calls), METH_NOARGS, NULL},
    {0},
};

PyTypeObject GroupType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "collrt._native.Group",
    .tp_basicsize = sizeof(Group),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = group_new,
    .tp_init = (initproc)group_init,
    .tp_dealloc = (destructor)group_dealloc,
    .tp_methods = methods,
};
