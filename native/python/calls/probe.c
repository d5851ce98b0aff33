/* probe(), and how a receiver learns the dtypes that it has never used.
 *
 * An envelope names its dtype by a number. Before a rank first sends a peer one that is not built in, it
 * sends the dtype itself as a side message, which only a probe ever looks for. */
#include "python/calls/probe.h"
#include "python/objects/object_messages.h"
#include "python/work/handle.h"

static PyTypeObject *EnvelopeType;

static PyStructSequence_Desc envelope_description = {
    "collrt.Envelope",
    "What probe() tells of a message.",
    (PyStructSequence_Field[]){{"src", "the sender's world rank"},
                               {"tag", "the tag that it was sent with"},
                               {"dtype", "the array's dtype; `object` for a message of send_object"},
                               {"size", "in elements; 1 for an object"},
                               {0}},
    4,
};

bool probe_init(PyObject *module) {
    EnvelopeType = PyStructSequence_NewType(&envelope_description);
    return EnvelopeType && !PyModule_AddObjectRef(module, "Envelope", (PyObject *)EnvelopeType);
}

/* NumPy's dtype, or the bare name if NumPy has none, as for bfloat16 without ml_dtypes. */
static PyObject *dtype_named(const char *text) {
    PyObject *name = PyUnicode_FromString(text);
    PyArray_Descr *descr = NULL;
    if (name && !PyArray_DescrConverter(name, &descr) && PyErr_ExceptionMatches(PyExc_TypeError)) {
        PyErr_Clear();
        return name;
    }
    Py_XDECREF(name);
    return (PyObject *)descr;
}

static PyObject *dtype_sent(const view *array) {
    if (!PyArray_Check(array->source))
        return dtype_named(array->element->name);
    PyArray_Descr *descr = PyArray_DESCR((PyArrayObject *)array->source);
    return PyDataType_HASFIELDS(descr) ? Py_NewRef(descr)
                                       : (PyObject *)PyArray_DescrNewByteorder(descr, NPY_NATIVE);
}

static Work *side_message(Group *group, cr_kind kind, int member, uint32_t dtype) {
    PyObject *peer = PyLong_FromLong(group->world_ranks[member]);
    Work *work =
        peer ? message_new(group, kind, kind == CR_SEND ? "send of a dtype" : "probe", peer, NULL) : NULL;
    Py_XDECREF(peer);
    if (work) {
        work->op.call.tag = dtype;
        work->op.message.flags |= CR_SIDE_MESSAGE;
    }
    return work;
}

static PyObject *dtype_table(Group *group) {
    return group->dtypes ? group->dtypes : (group->dtypes = PyDict_New());
}

bool announce_dtype(const Work *send) {
    const view *array = send->views;
    PyObject *table = dtype_table(send->group);
    PyObject *key =
        table ? PyLong_FromLongLong((long long)(send->op.root + 1) << 32 | array->element->id) : NULL;
    int known = key ? PyDict_Contains(table, key) : -1;
    if (!known) {
        Py_XDECREF(PyImport_ImportModule("collrt._api.pickling")); /* sets the pickler */
        PyObject *description =
            PyErr_Occurred() ? NULL
                             : Py_BuildValue("Nn", dtype_sent(array), (Py_ssize_t)array->element->bytes);
        PyObject *started =
            description ? send_pickled(side_message(send->group, CR_SEND, send->op.root, array->element->id),
                                       description, Py_True)
                        : NULL;
        known = started ? PyDict_SetItem(table, key, Py_None) : -1;
        if (started) /* if it fails, so does the send that follows */
            ((Work *)started)->observed = true;
        Py_XDECREF(started);
        Py_XDECREF(description);
    }
    Py_XDECREF(key);
    return known >= 0;
}

/* A pair of the dtype and its bytes, borrowed. While it is on its way the group keeps the receive in its
 * place, for other threads to share. */
static PyObject *announced_dtype(Group *group, cr_envelope envelope) {
    PyObject *table = dtype_table(group), *key = table ? PyLong_FromUnsignedLong(envelope.dtype) : NULL;
    PyObject *found = key ? Py_XNewRef(PyDict_GetItemWithError(table, key)) : NULL, *pair = found;
    if (key && !found && !PyErr_Occurred())
        found = receive_pickled(side_message(group, CR_RECV, envelope.member, envelope.dtype), Py_True);
    if (found && !PyTuple_Check(found)) {
        bool arrived = !PyDict_SetItem(table, key, found) && work_succeeds((Work *)found, NULL);
        pair = arrived ? PyList_GET_ITEM(((Work *)found)->value, 0) : NULL;
        if (pair && PyDict_SetItem(table, key, pair))
            pair = NULL;
    }
    Py_XDECREF(found);
    Py_XDECREF(key);
    return pair;
}

/* Sets the dtype, as a new reference, and the size. */
static bool describe_contents(Group *group, cr_envelope envelope, PyObject **dtype, size_t *size) {
    static PyObject *built_in[CR_TYPE_COUNT];
    const cr_dtype *known = cr_dtype_with_id(envelope.dtype);
    if (envelope.dtype == CR_OBJECT_DTYPE) {
        *dtype = (PyObject *)PyArray_DescrFromType(NPY_OBJECT);
        *size = 1;
    } else if (known && known->type >= 0) {
        PyObject **cached = &built_in[known->type];
        if (!*cached || PyUnicode_Check(*cached)) /* ml_dtypes may have been imported since */
            Py_XSETREF(*cached, dtype_named(known->name));
        *dtype = Py_XNewRef(*cached);
        *size = envelope.bytes / known->bytes;
    } else {
        PyObject *pair = announced_dtype(group, envelope);
        *dtype = pair ? Py_NewRef(PyTuple_GET_ITEM(pair, 0)) : NULL;
        *size = pair ? envelope.bytes / cr_max(PyLong_AsSize_t(PyTuple_GET_ITEM(pair, 1)), 1) : 0;
    }
    return *dtype;
}

static PyObject *new_envelope(Work *work) {
    cr_envelope envelope = work->op.message.envelope;
    PyObject *dtype, *made;
    size_t size;
    if (!describe_contents(work->group, envelope, &dtype, &size))
        return NULL;
    PyObject *fields[] = {work_sender(work), PyLong_FromLongLong(envelope.tag), dtype,
                          PyLong_FromSize_t(size)};
    made = fields[0] && fields[1] && fields[3] ? PyStructSequence_New(EnvelopeType) : NULL;
    for (int index = 0; index < 4; index++) {
        if (made)
            PyStructSequence_SET_ITEM(made, index, fields[index]);
        else
            Py_XDECREF(fields[index]);
    }
    return made;
}

/* A probe that is given up, at its deadline or by Ctrl-C, leaves the group as it was. */
static bool run_probe(Work *work, uint64_t deadline) {
    const backend *backend = work->group->backend;
    if (backend->echoes && deadline != CR_NEVER)
        return work->op.message.cancelled = true;
    if (backend->probe_now && deadline != CR_NEVER && cr_now() >= deadline)
        return backend->probe_now(work) && (!work_failed(work) || group_raise(work->group));
    if (!work_submit(work, false))
        return false;
    bool undisturbed = cr_op_ended(&work->op) || backend->wait(work, deadline);
    if (!cr_op_ended(&work->op)) {
        PyObject *type, *error, *traceback;
        PyErr_Fetch(&type, &error, &traceback);
        undisturbed &= backend->cancel(work);
        if (type)
            PyErr_Restore(type, error, traceback);
    }
    return undisturbed && (!work_failed(work) || group_raise(work->group));
}

static CALL(probe) {
    static parameters expected = {"probe()", 0, {"src", "group", "tag", "timeout"}, {0}};
    PyObject *given[MAX_PARAMETERS], *result = NULL;
    uint64_t deadline;
    if (count > 3)
        return PyErr_Format(PyExc_TypeError,
                            "probe() takes at most 3 positional arguments; name the timeout");
    if (!parse_arguments(&expected, args, count, keywords, given) || !parse_deadline(given[3], &deadline))
        return NULL;
    Work *work = message_new(group_resolve(given[1]), CR_RECV, "probe", given[0], given[2]);
    if (!work)
        return NULL;
    work->op.message.flags |= CR_PROBE | CR_PATIENT;
    cr_op_seal(&work->op, work->stream_count);
    if (run_probe(work, deadline))
        result = work->op.message.cancelled ? Py_NewRef(Py_None) : new_envelope(work);
    Py_DECREF(work);
    return result;
}

PyMethodDef probe_calls[] = {
    ENTRY("probe", probe, "src=None, group=None, tag=0, *, timeout=None",
          "Describe the next matching message without taking it. Returns None once `timeout` has passed."),
    {0},
};
