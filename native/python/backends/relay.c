/* The GIL keeps the relay's callers apart. */
#include "python/backends/relay.h"

#include <stdlib.h>

#include "python/parameters.h"
#include "python/work/work.h"

static void hold_work(cr_op *op) {
    Py_INCREF(work_of(op));
}

static PyObject *relay_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    cr_relay_options options = {.hold = hold_work};
    Py_ssize_t unexpected_bytes, block_bytes;
    cr_error error;
    if (!PyArg_ParseTuple(args, "iinn", &options.rank, &options.size, &unexpected_bytes, &block_bytes))
        return NULL;
    if (options.rank < 0 || options.rank >= options.size || unexpected_bytes < 0 || block_bytes < 1)
        return PyErr_Format(PyExc_ValueError, "no such rank or size");
    options.unexpected_bytes = (size_t)unexpected_bytes;
    options.block_bytes = (size_t)block_bytes;
    Relay *self = (Relay *)type->tp_alloc(type, 0);
    if (!self || !((self->relay = cr_relay_open(&options, &error)) || raise_error(&error))) {
        Py_XDECREF(self);
        return NULL;
    }
    self->job.session = cr_relay_session(self->relay);
    return (PyObject *)self;
}

/* A parcel that is left holds no work, since a work holds its group and so the relay. */
static void relay_dealloc(Relay *self) {
    for (cr_parcel *parcel; self->relay && (parcel = cr_relay_take(self->relay));)
        free(parcel);
    if (self->relay)
        cr_relay_free(self->relay);
    JobType.tp_dealloc((PyObject *)self);
}

/* Takes the parcel's reference to its work. */
static PyObject *contents_of(const cr_parcel *parcel) {
    npy_intp bytes = (npy_intp)parcel->bytes;
    if (parcel->kind == CR_PARCEL_PACKET)
        return PyByteArray_FromStringAndSize(parcel->data, bytes);
    if (!parcel->op)
        return PyArray_ZEROS(1, &bytes, NPY_UINT8, 0);
    PyObject *array = PyArray_SimpleNewFromData(1, &bytes, NPY_UINT8, parcel->data);
    if (!array)
        Py_DECREF(work_of(parcel->op));
    else if (PyArray_SetBaseObject((PyArrayObject *)array, (PyObject *)work_of(parcel->op)))
        Py_CLEAR(array);
    return array;
}

static PyObject *next_parcel(Relay *self) {
    cr_parcel *parcel = cr_relay_take(self->relay);
    PyObject *fields = parcel ? Py_BuildValue("iiKN", parcel->kind, parcel->peer,
                                              (unsigned long long)parcel->id, contents_of(parcel))
                              : NULL;
    if (parcel && !fields && job_is_open(&self->job))
        cr_relay_lose(self->relay, parcel->peer);
    free(parcel);
    return fields;
}

/* The link's threads may outlive the session for a moment. */
static bool knows(const Relay *self, int peer) {
    return job_is_open(&self->job) && peer >= 0 && peer < cr_session_machine(self->job.session)->ranks;
}

static PyObject *moved(Relay *self, PyObject *args) {
    int kind, peer, arrived;
    unsigned long long id, bytes;
    if (!PyArg_ParseTuple(args, "iiKKp", &kind, &peer, &id, &bytes, &arrived))
        return NULL;
    if (knows(self, peer))
        cr_relay_moved(self->relay, (cr_parcel_kind)kind, peer, id, bytes, arrived);
    Py_RETURN_NONE;
}

static PyObject *receive(Relay *self, PyObject *args) {
    int peer;
    Py_buffer packet;
    if (!PyArg_ParseTuple(args, "iy*", &peer, &packet))
        return NULL;
    bool more = knows(self, peer) && cr_relay_receive(self->relay, peer, packet.buf, (size_t)packet.len);
    PyBuffer_Release(&packet);
    return PyBool_FromLong(more);
}

static PyObject *lose(Relay *self, PyObject *args) {
    int peer;
    if (!PyArg_ParseTuple(args, "i", &peer))
        return NULL;
    if (knows(self, peer))
        cr_relay_lose(self->relay, peer);
    Py_RETURN_NONE;
}

static PyObject *say_goodbye(Relay *self, PyObject *Py_UNUSED(unused)) {
    if (job_is_open(&self->job))
        cr_relay_say_goodbye(self->relay);
    Py_RETURN_NONE;
}

static PyObject *has_timed_out(Relay *self, PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(cr_relay_has_timed_out(self->relay));
}

PyTypeObject RelayType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "collrt._native.Relay",
    .tp_base = &JobType,
    .tp_basicsize = sizeof(Relay),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = relay_new,
    .tp_dealloc = (destructor)relay_dealloc,
    .tp_iter = PyObject_SelfIter,
    .tp_iternext = (iternextfunc)next_parcel,
    .tp_methods = (PyMethodDef[]){{"moved", METHOD(moved), METH_VARARGS, NULL},
                                  {"receive", METHOD(receive), METH_VARARGS, NULL},
                                  {"has_timed_out", METHOD(has_timed_out), METH_NOARGS, NULL},
                                  {"lose", METHOD(lose), METH_VARARGS, NULL},
                                  {"say_goodbye", METHOD(say_goodbye), METH_NOARGS, NULL},
                                  {0}},
};

static cr_relay *relay_of(const SpanningGroup *self) {
    return ((Relay *)self->group.job)->relay;
}

bool spanning_flush(SpanningGroup *self) {
    if (spanning_is_live(self))
        cr_spanning_settle(self->spanning);
    if (job_is_open(self->group.job) && cr_relay_has_parcels(relay_of(self))) {
        PyObject *type, *error, *traceback;
        PyErr_Fetch(&type, &error, &traceback);
        Py_XDECREF(PyObject_CallMethod((PyObject *)self, "flush", NULL));
        if (type)
            PyErr_Restore(type, error, traceback);
    }
    return !PyErr_Occurred();
}

static PyObject *flushed(SpanningGroup *self) {
    return spanning_flush(self) ? Py_NewRef(Py_None) : NULL;
}

/* Its arguments are those of EngineGroup, and the group within the host. */
static PyObject *spanning_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *relay, *other, *local;
    if (!PyArg_ParseTuple(args, "O!OOOO!", &RelayType, &relay, &other, &other, &other, &EngineGroupType,
                          &local))
        return NULL;
    PyObject *first = PyTuple_GetSlice(args, 0, 4);
    SpanningGroup *self = first ? (SpanningGroup *)EngineGroupType.tp_new(type, first, keywords) : NULL;
    Py_XDECREF(first);
    if (!self)
        return NULL;
    self->local = (EngineGroup *)Py_NewRef(local);
    if (!(self->spanning = cr_spanning_open(relay_of(self), &self->group.comm, &self->local->comm))) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
    return (PyObject *)self;
}

static void close_spanning(SpanningGroup *self) {
    if (self->spanning)
        cr_spanning_close(self->spanning);
    self->spanning = NULL;
    self->group.closed = true;
}

static void spanning_dealloc(SpanningGroup *self) {
    close_spanning(self);
    Py_XDECREF(self->local);
    EngineGroupType.tp_dealloc((PyObject *)self);
}

static PyObject *close_method(SpanningGroup *self, PyObject *Py_UNUSED(unused)) {
    close_spanning(self);
    return flushed(self);
}

static PyObject *set_timeouts(SpanningGroup *self, PyObject *args) {
    double seconds, grace;
    if (!PyArg_ParseTuple(args, "dd", &seconds, &grace))
        return NULL;
    if (spanning_is_live(self))
        cr_spanning_set_timeout(self->spanning, as_nanoseconds(seconds), as_nanoseconds(grace));
    Py_RETURN_NONE;
}

/* As the methods that follow it, returns whether the group is still sound. */
static PyObject *is_sound(SpanningGroup *self, PyObject *Py_UNUSED(unused)) {
    return spanning_flush(self)
               ? PyBool_FromLong(spanning_is_live(self) && !cr_comm_broken(&self->group.comm))
               : NULL;
}

static PyObject *begin(SpanningGroup *self, PyObject *args) {
    Work *work;
    if (!PyArg_ParseTuple(args, "O!", &WorkType, &work))
        return NULL;
    if (spanning_is_live(self))
        cr_spanning_begin(self->spanning, &work->op.call);
    return is_sound(self, NULL);
}

/* A span is an array of bytes, and its form. */
static bool read_piece(PyObject *spans, Py_ssize_t index, cr_piece *piece) {
    PyArrayObject *data;
    unsigned long long form;
    if (!PyArg_Parse(PyList_GET_ITEM(spans, index), "(O!K)", &PyArray_Type, &data, &form))
        return false;
    *piece = (cr_piece){(uint64_t)PyArray_NBYTES(data), form};
    return true;
}

static PyObject *check_headers(SpanningGroup *self, PyObject *args) {
    PyObject *peers, *spans;
    PyArrayObject *headers;
    if (!PyArg_ParseTuple(args, "O!O!O!", &PyTuple_Type, &peers, &PyArray_Type, &headers, &PyList_Type,
                          &spans))
        return NULL;
    Py_ssize_t count = PyList_GET_SIZE(spans);
    if (PyTuple_GET_SIZE(peers) != count || !PyArray_IS_C_CONTIGUOUS(headers) ||
        (size_t)PyArray_NBYTES(headers) < (size_t)count * sizeof(cr_piece_header))
        return PyErr_Format(PyExc_ValueError, "expected a peer and a header for each span");
    for (Py_ssize_t index = 0; index < count && spanning_is_live(self); index++) {
        cr_piece_header sent;
        cr_piece expected;
        int peer;
        if (!PyArg_Parse(PyTuple_GET_ITEM(peers, index), "i", &peer) || !read_piece(spans, index, &expected))
            return NULL;
        memcpy(&sent, PyArray_BYTES(headers) + (size_t)index * sizeof sent, sizeof sent);
        cr_spanning_check(self->spanning, peer, &sent, expected);
    }
    return is_sound(self, NULL);
}

static PyObject *make_headers(SpanningGroup *self, PyObject *args) {
    PyObject *spans;
    if (!PyArg_ParseTuple(args, "O!", &PyList_Type, &spans))
        return NULL;
    if (!self->spanning)
        return PyErr_Format(PyExc_ValueError, "the group is closed");
    Py_ssize_t count = PyList_GET_SIZE(spans);
    PyObject *headers = PyBytes_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(cr_piece_header));
    for (Py_ssize_t index = 0; headers && index < count; index++) {
        cr_piece piece;
        if (!read_piece(spans, index, &piece)) {
            Py_DECREF(headers);
            return NULL;
        }
        cr_piece_header header = cr_spanning_header(self->spanning, piece);
        memcpy(PyBytes_AS_STRING(headers) + (size_t)index * sizeof header, &header, sizeof header);
    }
    return headers;
}

static PyObject *finish(SpanningGroup *self, PyObject *succeeded) {
    if (spanning_is_live(self))
        (succeeded == Py_True ? cr_spanning_finish : cr_spanning_fail_as_local)(self->spanning);
    return flushed(self);
}

static PyObject *abort_method(SpanningGroup *self, PyObject *name) {
    cr_call call = {.is_template = true};
    const char *text = PyUnicode_AsUTF8(name);
    if (!text)
        return NULL;
    snprintf(call.name, sizeof call.name, "%s", text);
    if (spanning_is_live(self))
        cr_spanning_abort(self->spanning, &call);
    return flushed(self);
}

static PyObject *retire_after(SpanningGroup *self, PyObject *args) {
    unsigned long long issued;
    int sent_all;
    if (!PyArg_ParseTuple(args, "Kp", &issued, &sent_all))
        return NULL;
    if (spanning_is_live(self))
        cr_spanning_retire(self->spanning, issued, sent_all);
    return flushed(self);
}

PyTypeObject SpanningGroupType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "collrt._native.SpanningGroup",
    .tp_base = &EngineGroupType,
    .tp_basicsize = sizeof(SpanningGroup),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = spanning_new,
    .tp_dealloc = (destructor)spanning_dealloc,
    .tp_methods = (PyMethodDef[]){{"close", METHOD(close_method), METH_NOARGS, NULL},
                                  {"set_timeouts", METHOD(set_timeouts), METH_VARARGS, NULL},
                                  {"is_sound", METHOD(is_sound), METH_NOARGS, NULL},
                                  {"begin", METHOD(begin), METH_VARARGS, NULL},
                                  {"headers", METHOD(make_headers), METH_VARARGS, NULL},
                                  {"check_headers", METHOD(check_headers), METH_VARARGS, NULL},
                                  {"finish", METHOD(finish), METH_O, NULL},
                                  {"abort", METHOD(abort_method), METH_O, NULL},
                                  {"retire_after", METHOD(retire_after), METH_VARARGS, NULL},
                                  {0}},
};
