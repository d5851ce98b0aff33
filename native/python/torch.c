/* The hot paths of collrt/torch, which passes in all that they know of PyTorch. In Python, each of their
 * checks costs about as much as a small collective's own work. */
#include "python/binding.h"

#define WIDEST_BYTES 16
#define BEYOND_ANY_OFFSET ((uintptr_t)1 << 44)

enum { IS_NEG, STORAGE_OFFSET, ASYNC_OP, REDUCE_OP, LINE, BUSY, PROFILING, GROUP, NAME_COUNT };

static PyObject *names[NAME_COUNT];

bool torch_names_intern(void) {
    static const char *const texts[NAME_COUNT] = {
        "is_neg", "storage_offset", "asyncOp", "reduceOp", "_line", "busy", "_is_profiler_enabled", "_group"};
    for (int index = 0; index < NAME_COUNT; index++)
        if (!(names[index] = PyUnicode_InternFromString(texts[index])))
            return false;
    return true;
}

/* Takes the reference, which may be NULL. */
static bool is_false(PyObject *value) {
    Py_XDECREF(value);
    return value == Py_False;
}

/* In a freed storage, the address is only the offset in bytes. */
static bool has_storage(PyObject *tensor, const Pointer *memory) {
    uintptr_t address = (uintptr_t)memory->layout.data;
    if (address > BEYOND_ANY_OFFSET)
        return true;
    PyObject *offset = PyObject_CallMethodNoArgs(tensor, names[STORAGE_OFFSET]);
    size_t items = offset ? PyLong_AsSize_t(offset) : 0;
    Py_XDECREF(offset);
    return !PyErr_Occurred() && address > WIDEST_BYTES * items;
}

/* None for all but a dense tensor of wide real numbers, of just that type, whose memory holds its values. */
PyObject *usual_pointer(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != 3)
        return PyErr_Format(PyExc_TypeError, "expected usual_pointer(type, exchange_api, tensor)");
    PyObject *tensor = args[2];
    bool plain = (PyObject *)Py_TYPE(tensor) == args[0] && args[1] != Py_None &&
                 is_false(PyObject_CallMethodNoArgs(tensor, names[IS_NEG]));
    Pointer *memory = plain ? pointer_by_exchange(args[1], tensor) : NULL;
    /* PyTorch describes int4 and its kin as bytes. */
    if (memory && memory->element->bytes > 1 && has_storage(tensor, memory))
        return (PyObject *)memory;
    Py_XDECREF(memory);
    /* PyTorch raises these for a tensor that DLPack cannot describe. */
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_BufferError) &&
        !PyErr_ExceptionMatches(PyExc_RuntimeError))
        return NULL;
    PyErr_Clear();
    Py_RETURN_NONE;
}

/* A method that makes a blocking dist.all_reduce of a usual tensor itself, and leaves all else to `general`.
 */
typedef struct {
    PyObject_HEAD vectorcallfunc call;
    PyObject *parts; /* owns the rest */
    PyObject *general, *all_reduce, *options_type, *reductions, *to_pointer, *profiler, *finished, *reword;
} AllReduceShortcut;

static bool line_is_idle(PyObject *group) {
    PyObject *line = PyObject_GetAttr(group, names[LINE]);
    bool idle = line && is_false(PyObject_GetAttr(line, names[BUSY]));
    Py_XDECREF(line);
    return idle;
}

/* Borrowed; NULL if the core has no such reduction. */
static PyObject *reduction_of(const AllReduceShortcut *self, PyObject *options) {
    PyObject *op = PyObject_GetAttr(options, names[REDUCE_OP]);
    Py_hash_t kind = op ? PyObject_Hash(op) : -1;
    Py_XDECREF(op);
    PyObject *key = kind == -1 ? NULL : PyLong_FromSsize_t(kind);
    PyObject *name = key ? PyDict_GetItemWithError(self->reductions, key) : NULL;
    Py_XDECREF(key);
    return name;
}

static PyObject *raise_reworded(const AllReduceShortcut *self) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    PyObject *reworded = PyObject_CallOneArg(self->reword, error);
    if (reworded)
        PyErr_Restore(Py_NewRef((PyObject *)Py_TYPE(reworded)), reworded, Py_XNewRef(traceback));
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
    return NULL;
}

static PyObject *reduce_now(const AllReduceShortcut *self, PyObject *group, PyObject *memory,
                            PyObject *reduction) {
    PyObject *arguments[] = {memory, reduction, PyObject_GetAttr(group, names[GROUP])};
    if (!arguments[2])
        return NULL;
    PyObject *result = PyObject_Vectorcall(self->all_reduce, arguments, 3, NULL);
    Py_DECREF(arguments[2]);
    if (!result)
        return PyErr_ExceptionMatches(PyExc_TimeoutError) ? raise_reworded(self) : NULL;
    Py_DECREF(result);
    return Py_NewRef(self->finished);
}

/* Takes the group, the list of tensors and the options. dist.all_reduce has no time-out to look for. */
static PyObject *shortcut_call(PyObject *callable, PyObject *const *args, size_t flags, PyObject *keywords) {
    const AllReduceShortcut *self = (AllReduceShortcut *)callable;
    bool usual = PyVectorcall_NARGS(flags) == 3 && !keywords &&
                 (PyObject *)Py_TYPE(args[2]) == self->options_type &&
                 is_false(PyObject_GetAttr(args[2], names[ASYNC_OP])) && line_is_idle(args[0]) &&
                 is_false(PyObject_GetAttr(self->profiler, names[PROFILING]));
    PyObject *reduction = usual ? reduction_of(self, args[2]) : NULL;
    if (reduction && PyList_CheckExact(args[1]) && PyList_GET_SIZE(args[1]) == 1) {
        PyObject *tensor = Py_NewRef(PyList_GET_ITEM(args[1], 0));
        PyObject *memory = PyObject_CallOneArg(self->to_pointer, tensor);
        PyObject *result = memory && memory != Py_None ? reduce_now(self, args[0], memory, reduction) : NULL;
        Py_XDECREF(memory);
        Py_DECREF(tensor);
        if (result)
            return result;
    }
    return PyErr_Occurred() ? NULL : PyObject_Vectorcall(self->general, args, flags, keywords);
}

static PyObject *shortcut_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    AllReduceShortcut *self = (AllReduceShortcut *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->call = shortcut_call;
    self->parts = Py_NewRef(args);
    if (!PyArg_ParseTuple(args, "OOOO!OOOO", &self->general, &self->all_reduce, &self->options_type,
                          &PyDict_Type, &self->reductions, &self->to_pointer, &self->profiler,
                          &self->finished, &self->reword))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void shortcut_dealloc(AllReduceShortcut *self) {
    Py_DECREF(self->parts);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *shortcut_bind(PyObject *self, PyObject *group, PyObject *Py_UNUSED(type)) {
    return group ? PyMethod_New(self, group) : Py_NewRef(self);
}

PyTypeObject AllReduceShortcutType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "collrt._native.AllReduceShortcut",
    .tp_basicsize = sizeof(AllReduceShortcut),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
    .tp_vectorcall_offset = offsetof(AllReduceShortcut, call),
    .tp_call = PyVectorcall_Call,
    .tp_descr_get = shortcut_bind,
    .tp_new = shortcut_new,
    .tp_dealloc = (destructor)shortcut_dealloc,
};
