/* Pickling with large buffers out of band. Making a pickler costs more than a small object does, so one is
 * kept for reuse. collrt/_api/pickling.py has its class. */
#include "python/objects/pickling.h"
#include "python/arrays/results.h"
#include "python/objects/plain_objects.h"
#include "python/work/writers.h"

/* Below this size, a copy through the pickle is cheaper than a transfer of its own. */
#define OUT_OF_BAND_BYTES (16 << 10)
#define LARGEST_REUSED_BYTES 4096 /* a larger pickle leaves a memo that is slow to clear */
#define PROTO_OPCODE '\x80'       /* starts every pickle */

/* The pickler's file and its buffer callback. */
typedef struct {
    PyObject_HEAD PyObject *chunks, *parts;
} PickleSink;

typedef struct {
    PickleSink *sink;
    PyObject *dump, *clear_memo;
} pickler;

static PyObject *pickler_type, *waiting_pickler_type, *loads;
static pickler spare;
static PyArray_Descr *byte_descr;

static PyObject *sink_write(PickleSink *self, PyObject *chunk) {
    /* Anything but bytes is a view of an object that its __reduce__ may go on to change. */
    PyObject *copy = PyBytes_CheckExact(chunk) ? Py_NewRef(chunk) : PyBytes_FromObject(chunk);
    bool kept = copy && !PyList_Append(self->chunks, copy);
    Py_XDECREF(copy);
    return kept ? Py_NewRef(Py_None) : NULL;
}

static PyObject *sink_stays_in_band(PickleSink *self, PyObject *buffer) {
    PyObject *raw = PyObject_CallMethod(buffer, "raw", NULL);
    if (!raw)
        return NULL;
    bool small = PyMemoryView_GET_BUFFER(raw)->len < OUT_OF_BAND_BYTES;
    bool kept = small || !PyList_Append(self->parts, raw);
    Py_DECREF(raw);
    return kept ? PyBool_FromLong(small) : NULL;
}

static void sink_dealloc(PickleSink *self) {
    Py_XDECREF(self->chunks);
    Py_XDECREF(self->parts);
    PyObject_Free(self);
}

static PyMethodDef sink_methods[] = {
    {"write", METHOD(sink_write), METH_O, NULL},
    {"stays_in_band", METHOD(sink_stays_in_band), METH_O, NULL},
    {0},
};

PyTypeObject PickleSinkType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "collrt._native.PickleSink",
    .tp_basicsize = sizeof(PickleSink),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)sink_dealloc,
    .tp_methods = sink_methods,
};

static void pickler_release(pickler *self) {
    Py_XDECREF(self->dump);
    Py_XDECREF(self->clear_memo);
    Py_XDECREF(self->sink);
}

/* One that `waits` reads each array in its turn, at the price of a call for every object. */
static bool pickler_open(pickler *self, bool waits) {
    *self = waits ? (pickler){0} : spare;
    if (self->sink) {
        spare = (pickler){0};
        return true;
    }
    if (!pickler_type)
        return PyErr_Format(PyExc_RuntimeError, "no pickler has been set");
    if (!(self->sink = (PickleSink *)PyType_GenericAlloc(&PickleSinkType, 0)) ||
        !(self->sink->chunks = PyList_New(0)))
        return false;
    PyObject *made = PyObject_CallOneArg(waits ? waiting_pickler_type : pickler_type, (PyObject *)self->sink);
    bool opened = made && (self->dump = PyObject_GetAttrString(made, "dump")) &&
                  (self->clear_memo = PyObject_GetAttrString(made, "clear_memo"));
    Py_XDECREF(made);
    return opened;
}

static PyObject *joined(PyObject *chunks) {
    if (PyList_GET_SIZE(chunks) == 1)
        return Py_NewRef(PyList_GET_ITEM(chunks, 0));
    PyObject *empty = PyBytes_FromString("");
    PyObject *stream = empty ? PyObject_CallMethod(empty, "join", "(O)", chunks) : NULL;
    Py_XDECREF(empty);
    return stream;
}

static bool call_method(PyObject *method, PyObject *argument) {
    PyObject *result = PyObject_Vectorcall(method, &argument, argument ? 1 : 0, NULL);
    Py_XDECREF(result);
    return result;
}

PyObject *pickle_parts(PyObject *object) {
    PyObject *plain = marshal_if_plain(object);
    if (plain || PyErr_Occurred())
        return plain ? Py_BuildValue("[N]", plain) : NULL;
    pickler self;
    bool waits = any_call_pending();
    PyObject *parts = pickler_open(&self, waits) ? PyList_New(1) : NULL, *stream = NULL;
    if (parts) {
        PyList_SET_ITEM(parts, 0, Py_NewRef(Py_None));
        self.sink->parts = parts;
        stream = call_method(self.dump, object) ? joined(self.sink->chunks) : NULL;
        self.sink->parts = NULL;
    }
    if (stream && PyList_GET_SIZE(parts) > CR_MAX_SEGMENTS) {
        PyErr_Format(PyExc_ValueError, "an object may hold %d large arrays", CR_MAX_SEGMENTS - 1);
        Py_CLEAR(stream);
    }
    bool reusable = stream && PyBytes_GET_SIZE(stream) <= LARGEST_REUSED_BYTES &&
                    !PyList_SetSlice(self.sink->chunks, 0, PY_SSIZE_T_MAX, NULL) &&
                    call_method(self.clear_memo, NULL);
    if (reusable && !waits && !spare.sink)
        spare = self;
    else
        pickler_release(&self);
    if (!stream || PyList_SetItem(parts, 0, stream) || PyErr_Occurred())
        Py_CLEAR(parts);
    return parts;
}

cr_segment part_memory(PyObject *part) {
    if (PyBytes_Check(part))
        return (cr_segment){PyBytes_AS_STRING(part), (size_t)PyBytes_GET_SIZE(part)};
    const Py_buffer *buffer = PyMemoryView_GET_BUFFER(part);
    return (cr_segment){buffer->buf, (size_t)buffer->len};
}

/* A buffer is larger than any envelope, so it has a block of its own. */
static PyObject *take_buffers(cr_payload *payload) {
    PyObject *buffers = PyTuple_New(payload->count - 1);
    for (int index = 1; buffers && index < payload->count; index++) {
        cr_segment segment = payload->segments[index];
        payload->segments[index].data = NULL;
        PyObject *array = array_from_block(segment.data, byte_descr, 1, &(npy_intp){(npy_intp)segment.bytes});
        if (array)
            PyTuple_SET_ITEM(buffers, index - 1, array);
        else
            Py_CLEAR(buffers);
    }
    return buffers;
}

PyObject *unpickle_stream(cr_segment stream, PyObject *buffers) {
    static PyObject *keywords;
    if (stream.data[0] != PROTO_OPCODE)
        return unmarshal(stream);
    Py_ssize_t bytes = (Py_ssize_t)stream.bytes;
    PyObject *args[] = {bytes <= LARGEST_REUSED_BYTES
                            ? PyBytes_FromStringAndSize(stream.data, bytes)
                            : PyMemoryView_FromMemory(stream.data, bytes, PyBUF_READ),
                        buffers};
    bool ready = args[0] && (!buffers || keywords || (keywords = Py_BuildValue("(s)", "buffers")));
    PyObject *object = ready ? PyObject_Vectorcall(loads, args, 1, buffers ? keywords : NULL) : NULL;
    Py_XDECREF(args[0]);
    return object;
}

PyObject *unpickle(cr_payload *payload) {
    PyObject *buffers = payload->count > 1 ? take_buffers(payload) : NULL;
    PyObject *object = buffers || payload->count == 1 ? unpickle_stream(payload->segments[0], buffers) : NULL;
    Py_XDECREF(buffers);
    return object;
}

static PyObject *set_pickler(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *type, *waiting_type, *function;
    if (!PyArg_ParseTuple(args, "OOO", &type, &waiting_type, &function))
        return NULL;
    Py_XSETREF(pickler_type, Py_NewRef(type));
    Py_XSETREF(waiting_pickler_type, Py_NewRef(waiting_type));
    Py_XSETREF(loads, Py_NewRef(function));
    byte_descr = PyArray_DescrFromType(NPY_UINT8);
    Py_RETURN_NONE;
}

PyMethodDef pickling_functions[] = {{"set_pickler", set_pickler, METH_VARARGS, NULL}, {0}};
