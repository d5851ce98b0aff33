/* The native half of ProcessGroup, and which group is the world. */
#include "python/binding.h"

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
    PyObject *error = PyObject_CallMethod((PyObject *)group, "_error", NULL);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

bool group_usable(Group *group) {
    if (group->rank < 0)
        PyErr_SetString(PyExc_ValueError, "this rank is not a member of the group");
    else if (group->job && group->job->state == JOB_FORKED)
        PyErr_SetString(PyExc_RuntimeError, "a forked child cannot use its parent's group: it is not a rank");
    else if (group->closing)
        PyErr_SetString(PyExc_ValueError, "the group is closed");
    else if (group->job && cr_group_broken(&group->core))
        group_raise(group);
    else
        return true;
    return false;
}

Group *group_resolve(PyObject *group) {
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
        self->kernels = kernels_at(0);
    }
    return (PyObject *)self;
}

static bool read_ranks(PyObject *tuple, int **ranks) {
    if (!(*ranks = PyMem_New(int, (size_t)PyTuple_GET_SIZE(tuple))))
        return PyErr_NoMemory();
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(tuple); index++)
        (*ranks)[index] = (int)PyLong_AsLong(PyTuple_GET_ITEM(tuple, index));
    return !PyErr_Occurred();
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

static bool is_live(const Group *self) {
    return self->job && self->job->state == JOB_OPEN && !self->closed;
}

static PyObject *group_open(Group *self, PyObject *args) {
    Job *job;
    unsigned long long id, offset;
    if (!PyArg_ParseTuple(args, "O!KK", &JobType, &job, &id, &offset))
        return NULL;
    if (job->state != JOB_OPEN || self->job || self->rank < 0)
        return PyErr_Format(PyExc_ValueError, "the group cannot be opened in this job");
    if (!cr_engine_open_group(job->engine, &self->queue, &self->core, id, offset,
                              self->seats ? self->seats : self->world_ranks, self->size)) {
        cr_tuning tuning = cr_tune(&job->engine->machine, self->size);
        return raise_shortage("a group", cr_channel_bytes(self->size, tuning.ring_bytes, tuning.pair_bytes));
    }
    self->job = (Job *)Py_NewRef(job);
    self->kernels = job->engine->kernels;
    Py_RETURN_NONE;
}

static PyObject *group_set_seats(Group *self, PyObject *seats) {
    if (self->job || self->seats || !PyTuple_Check(seats) || PyTuple_GET_SIZE(seats) != self->size)
        return PyErr_Format(PyExc_ValueError, "expected a seat for each member of a new group");
    return read_ranks(seats, &self->seats) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *group_span_hosts(Group *self, PyObject *local) {
    if (self->job || !PyObject_TypeCheck(local, &GroupType))
        return PyErr_Format(PyExc_ValueError, "expected the group of the members on this host");
    self->kernels = ((Group *)local)->kernels;
    self->spans_hosts = true;
    Py_RETURN_NONE;
}

static PyObject *group_set_timeout(Group *self, PyObject *argument) {
    double seconds = PyFloat_AsDouble(argument);
    if (PyErr_Occurred())
        return NULL;
    self->core.timeout = seconds < 1e9 ? (uint64_t)(seconds * 1e9) : CR_NEVER;
    Py_RETURN_NONE;
}

static PyObject *group_retire(Group *self, PyObject *sent_all) {
    self->closing = true;
    if (is_live(self))
        cr_engine_retire_group(&self->queue, sent_all == Py_True ? CR_MEMBER_SENT_ALL : 0);
    Py_RETURN_NONE;
}

void close_group(Group *self) {
    if (is_live(self))
        cr_engine_close_group(&self->queue);
    self->closing = self->closed = true;
}

static PyObject *group_close(Group *self, PyObject *Py_UNUSED(unused)) {
    close_group(self);
    Py_CLEAR(self->place);
    Py_RETURN_NONE;
}

static PyObject *group_interrupt(Group *self, PyObject *Py_UNUSED(unused)) {
    if (is_live(self))
        cr_engine_break_group(&self->queue, CR_FAULT_INTERRUPTED);
    Py_RETURN_NONE;
}

static PyObject *group_reserve(Group *self, PyObject *Py_UNUSED(unused)) {
    Work *work = group_usable(self) ? plan_new(self, CR_RESERVED, 0, 1, 1, 0) : NULL;
    return issue_if(work, work, Py_True);
}

static PyObject *group_take_place(Group *self, PyObject *place) {
    if (place != Py_None && !Py_IS_TYPE(place, &WorkType))
        return PyErr_Format(PyExc_TypeError, "expected a reserved place or None");
    Py_XSETREF(self->place, place == Py_None ? NULL : (Work *)Py_NewRef(place));
    self->place_thread = PyThread_get_thread_ident();
    Py_RETURN_NONE;
}

PyObject *piece_as_tuple(cr_piece piece) {
    const element *type = element_with_id((uint32_t)(piece.form >> 32));
    return Py_BuildValue("KKNn", (unsigned long long)piece.bytes, (unsigned long long)piece.form,
                         PyUnicode_FromFormat("%s", type ? type->name : ""),
                         type ? (Py_ssize_t)type->bytes : 0);
}

/* The fields of collrt._diagnostics.faults.Fault, or None. */
static PyObject *group_fault(Group *self, PyObject *Py_UNUSED(unused)) {
    static const char *const kinds[] = {"none",   "call",    "piece",    "died",        "left",
                                        "closed", "timeout", "deadlock", "interrupted", "memory"};
    if (!self->job || !cr_group_broken(&self->core))
        Py_RETURN_NONE;
    const cr_fault *fault = &self->core.fault;
    char call[CR_DESCRIPTION_BYTES], peer_call[CR_DESCRIPTION_BYTES];
    cr_describe(&fault->call, call);
    cr_describe(&fault->peer_call, peer_call);
    return Py_BuildValue("siiKNNNN", kinds[fault->kind], fault->rank, fault->peer,
                         (unsigned long long)fault->number, PyUnicode_FromFormat("%s", call),
                         PyUnicode_FromFormat("%s", peer_call), piece_as_tuple(fault->sent),
                         piece_as_tuple(fault->expected));
}

/* How many collectives each member has started; empty once the group is closed. */
static PyObject *group_started(Group *self, PyObject *Py_UNUSED(unused)) {
    PyObject *counts = PyList_New(is_live(self) ? self->size : 0);
    for (Py_ssize_t member = 0; counts && member < PyList_GET_SIZE(counts); member++) {
        PyObject *count =
            PyLong_FromUnsignedLongLong(atomic_load(&self->core.channel.header->members[member].started));
        if (count)
            PyList_SET_ITEM(counts, member, count);
        else
            Py_CLEAR(counts);
    }
    return counts;
}

static void group_dealloc(Group *self) {
    close_group(self);
    Py_XDECREF(self->job);
    PyMem_Free(self->world_ranks);
    PyMem_Free(self->seats);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"_open", METHOD(group_open), METH_VARARGS, NULL},
    {"_set_seats", METHOD(group_set_seats), METH_O, NULL},
    {"_span_hosts", METHOD(group_span_hosts), METH_O, NULL},
    {"_set_timeout", METHOD(group_set_timeout), METH_O, NULL},
    {"_retire", METHOD(group_retire), METH_O, NULL},
    {"_close", METHOD(group_close), METH_NOARGS, NULL},
    {"_interrupt", METHOD(group_interrupt), METH_NOARGS, NULL},
    {"_reserve", METHOD(group_reserve), METH_NOARGS, NULL},
    {"_take_place", METHOD(group_take_place), METH_O, NULL},
    {"_fault", METHOD(group_fault), METH_NOARGS, NULL},
    {"_started", METHOD(group_started), METH_NOARGS, NULL},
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
