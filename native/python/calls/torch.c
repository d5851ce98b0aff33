/* The hot paths of collrt/torch, which passes in all that they know of PyTorch. In Python, each of their
 * checks costs about as much as a small collective's own work. */
#include "python/arrays/tensors.h"

#define WIDEST_BYTES 16
#define BEYOND_ANY_OFFSET ((uintptr_t)1 << 44)

enum { IS_NEG, STORAGE_OFFSET, ASYNC_OP, REDUCE_OP, PROFILING, GROUP, NAME_COUNT };

static PyObject *names[NAME_COUNT];

static bool intern_names(void) {
    static const char *const texts[NAME_COUNT] = {"is_neg",   "storage_offset",       "asyncOp",
                                                  "reduceOp", "_is_profiler_enabled", "_group"};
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

/* NULL without an error for all but a plain dense tensor of real numbers whose memory holds its values. */
static Pointer *quick_pointer(PyObject *exchange_api, PyObject *tensor) {
    bool plain = is_exactly_tensor(tensor) && exchange_api != Py_None &&
                 is_false(PyObject_CallMethodNoArgs(tensor, names[IS_NEG]));
    Pointer *memory = plain ? pointer_by_exchange(exchange_api, tensor) : NULL;
    /* PyTorch describes int4 and its kin as bytes. */
    if (memory && memory->element->bytes > 1 && has_storage(tensor, memory))
        return memory;
    Py_XDECREF(memory);
    /* PyTorch raises these for a tensor that DLPack cannot describe. */
    if (PyErr_Occurred() &&
        (PyErr_ExceptionMatches(PyExc_BufferError) || PyErr_ExceptionMatches(PyExc_RuntimeError)))
        PyErr_Clear();
    return NULL;
}

/* Gives contiguous memory one axis, and optionally the dtype uint8. False if it is not contiguous. */
static bool flatten(Pointer *memory, bool as_bytes) {
    cr_strided *layout = &memory->layout;
    int64_t bytes = (int64_t)layout->item_bytes;
    bool contiguous = true;
    for (int axis = layout->axes - 1; axis >= 0; bytes *= layout->shape[axis--])
        contiguous &= layout->shape[axis] == 1 || layout->strides[axis] == bytes;
    if (!contiguous && bytes)
        return false;
    if (as_bytes)
        memory->element = &cr_builtin_dtypes[CR_UINT8];
    int64_t item_bytes = (int64_t)memory->element->bytes;
    memory->numbers[0] = bytes / item_bytes;
    memory->numbers[1] = item_bytes;
    *layout =
        (cr_strided){layout->data, (size_t)item_bytes, 0, 1, memory->numbers, memory->numbers + 1, NULL};
    return true;
}

/* Takes DLPack's exchange API, TENSOR_* flags and the tensor. */
static PyObject *tensor_pointer(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    int flags = count == 3 ? (int)PyLong_AsLong(args[1]) : -1;
    if (flags < 0)
        return PyErr_Format(PyExc_TypeError, "expected tensor_pointer(exchange_api, flags, tensor)");
    PyObject *tensor = args[2];
    Pointer *memory = quick_pointer(args[0], tensor);
    if (!memory && !PyErr_Occurred() && !(flags & TENSOR_QUICK))
        memory = is_tensor(tensor)
                     ? pointer_from_tensor(tensor, flags | TENSOR_FOR_BACKEND, named("the tensor"))
                     : (Pointer *)PyErr_Format(PyExc_TypeError, "expected a tensor, not %s",
                                               Py_TYPE(tensor)->tp_name);
    if (!memory)
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    if (!(flags & TENSOR_FLAT) || flatten(memory, flags & TENSOR_BYTES))
        return (PyObject *)memory;
    Py_DECREF(memory);
    return Py_NewRef(flags & TENSOR_QUICK ? Py_None : tensor);
}

/* A method that makes a blocking collective on plain tensors, and leaves all else to `general`. */
typedef struct {
    PyObject_HEAD vectorcallfunc call;
    PyObject *parts; /* owns the rest */
    PyObject *general, *collective, *options_type, *to_pointer, *profiler, *finished, *reword, *mark_changed;
    PyObject *reductions; /* None unless the options hold one */
    int tensors, splits;  /* how many arguments there are of each; a lone tensor comes in a list */
    int marks;            /* whether the call raises its output's version even without an average */
} Shortcut;

enum { MOST_TENSORS = 2, MOST_SPLITS = 2 };

/* Borrowed; NULL if the core has no such reduction. */
static PyObject *reduction_of(const Shortcut *self, PyObject *options) {
    PyObject *op = PyObject_GetAttr(options, names[REDUCE_OP]);
    Py_hash_t kind = op ? PyObject_Hash(op) : -1;
    Py_XDECREF(op);
    PyObject *key = kind == -1 ? NULL : PyLong_FromSsize_t(kind);
    PyObject *name = key ? PyDict_GetItemWithError(self->reductions, key) : NULL;
    Py_XDECREF(key);
    return name;
}

static PyObject *raise_reworded(const Shortcut *self) {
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

/* `arguments` has room for the group after its `count` entries. */
static PyObject *run_now(const Shortcut *self, PyObject *group, PyObject **arguments, size_t count) {
    if (!(arguments[count] = PyObject_GetAttr(group, names[GROUP])))
        return NULL;
    PyObject *result = PyObject_Vectorcall(self->collective, arguments, count + 1, NULL);
    Py_DECREF(arguments[count]);
    if (!result)
        return PyErr_ExceptionMatches(PyExc_TimeoutError) ? raise_reworded(self) : NULL;
    Py_DECREF(result);
    return Py_NewRef(self->finished);
}

static bool is_float(PyObject *memory) {
    int type = ((Pointer *)memory)->element->type;
    return type == CR_FLOAT16 || type == CR_BFLOAT16 || type == CR_FLOAT32 || type == CR_FLOAT64;
}

static bool mark_output(const Shortcut *self, PyObject *output) {
    PyObject *outputs = PyTuple_Pack(1, output);
    PyObject *result = outputs ? PyObject_CallOneArg(self->mark_changed, outputs) : NULL;
    Py_XDECREF(outputs);
    Py_XDECREF(result);
    return result;
}

/* NULL without an error if the call needs the general method. The first tensor is the output. */
static PyObject *try_shortcut(const Shortcut *self, PyObject *group, PyObject *const *tensors,
                              PyObject *const *splits, PyObject *options) {
    PyObject *arguments[MOST_TENSORS + MOST_SPLITS + 2] = {0}, *reduction = NULL, *result = NULL;
    if (self->reductions != Py_None && !(reduction = reduction_of(self, options)))
        return NULL;
    bool usual = true;
    for (int index = 0; usual && index < self->tensors; index++) {
        PyObject *memory = arguments[index] = PyObject_CallOneArg(self->to_pointer, tensors[index]);
        usual = memory && memory != Py_None;
    }
    size_t count = (size_t)self->tensors;
    for (int index = 0; usual && index < self->splits; index++)
        usual = PyList_CheckExact(arguments[count++] = splits[index]);
    if (reduction)
        arguments[count++] = reduction;
    /* An average of integers takes two steps. */
    bool averages = reduction && !PyUnicode_CompareWithASCIIString(reduction, "avg");
    if (usual && (!averages || is_float(arguments[0])))
        result = run_now(self, group, arguments, count);
    if (result && (self->marks || averages) && !mark_output(self, tensors[0]))
        Py_CLEAR(result);
    for (int index = 0; index < self->tensors; index++)
        Py_XDECREF(arguments[index]);
    return result;
}

/* Takes the group, the tensors, the splits and the options. These calls have no time-out to look for. */
static PyObject *shortcut_call(PyObject *callable, PyObject *const *args, size_t flags, PyObject *keywords) {
    const Shortcut *self = (Shortcut *)callable;
    Py_ssize_t last = 1 + self->tensors + self->splits;
    bool usual = PyVectorcall_NARGS(flags) == last + 1 && !keywords &&
                 (PyObject *)Py_TYPE(args[last]) == self->options_type &&
                 is_false(PyObject_GetAttr(args[last], names[ASYNC_OP])) &&
                 is_false(PyObject_GetAttr(self->profiler, names[PROFILING]));
    PyObject *result = NULL;
    if (usual && self->tensors > 1) {
        result = try_shortcut(self, args[0], args + 1, args + 1 + self->tensors, args[last]);
    } else if (usual && PyList_CheckExact(args[1]) && PyList_GET_SIZE(args[1]) == 1) {
        PyObject *tensor = Py_NewRef(PyList_GET_ITEM(args[1], 0));
        result = try_shortcut(self, args[0], &tensor, args + 2, args[last]);
        Py_DECREF(tensor);
    }
    return result || PyErr_Occurred() ? result : PyObject_Vectorcall(self->general, args, flags, keywords);
}

static PyObject *shortcut_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Shortcut *self = (Shortcut *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->call = shortcut_call;
    self->parts = Py_NewRef(args);
    bool parsed =
        PyArg_ParseTuple(args, "OOOOiipOOOOO", &self->general, &self->collective, &self->options_type,
                         &self->reductions, &self->tensors, &self->splits, &self->marks, &self->to_pointer,
                         &self->profiler, &self->finished, &self->reword, &self->mark_changed);
    if (parsed && (self->tensors < 1 || self->tensors > MOST_TENSORS || (unsigned)self->splits > MOST_SPLITS))
        parsed = PyErr_Format(PyExc_ValueError, "a shortcut takes one or two tensors, and up to two splits");
    if (!parsed)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void shortcut_dealloc(Shortcut *self) {
    Py_DECREF(self->parts);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *shortcut_bind(PyObject *self, PyObject *group, PyObject *Py_UNUSED(type)) {
    return group ? PyMethod_New(self, group) : Py_NewRef(self);
}

static PyTypeObject ShortcutType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "collrt._native.Shortcut",
    .tp_basicsize = sizeof(Shortcut),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
    .tp_vectorcall_offset = offsetof(Shortcut, call),
    .tp_call = PyVectorcall_Call,
    .tp_descr_get = shortcut_bind,
    .tp_new = shortcut_new,
    .tp_dealloc = (destructor)shortcut_dealloc,
};

/* A process group's method. It calls `direct`, unless one of `observers` returns true or `direct` raises
 * TypeError on arguments of which `is_foreign` holds. Then it calls `dispatched`. */
typedef struct {
    PyObject_HEAD vectorcallfunc call;
    PyObject *parts; /* owns the rest */
    PyObject *direct, *dispatched, *observers, *is_foreign;
} Router;

/* Takes the reference, which may be NULL. */
static int truth_of(PyObject *value) {
    int truth = value ? PyObject_IsTrue(value) : -1;
    Py_XDECREF(value);
    return truth;
}

static PyObject *router_call(PyObject *callable, PyObject *const *args, size_t flags, PyObject *keywords) {
    const Router *self = (Router *)callable;
    int dispatch = 0;
    for (Py_ssize_t index = 0; !dispatch && index < PyTuple_GET_SIZE(self->observers); index++)
        dispatch = truth_of(PyObject_CallNoArgs(PyTuple_GET_ITEM(self->observers, index)));
    if (!dispatch) {
        PyObject *result = PyObject_Vectorcall(self->direct, args, flags, keywords), *type, *error,
                 *traceback;
        if (result || !PyErr_ExceptionMatches(PyExc_TypeError))
            return result;
        PyErr_Fetch(&type, &error, &traceback);
        if (!(dispatch = truth_of(PyObject_Vectorcall(self->is_foreign, args, flags, keywords)))) {
            PyErr_Restore(type, error, traceback);
            return NULL;
        }
        Py_XDECREF(type);
        Py_XDECREF(error);
        Py_XDECREF(traceback);
    }
    return dispatch < 0 ? NULL : PyObject_Vectorcall(self->dispatched, args, flags, keywords);
}

static PyObject *router_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Router *self = (Router *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->call = router_call;
    self->parts = Py_NewRef(args);
    if (!PyArg_ParseTuple(args, "OOO!O", &self->direct, &self->dispatched, &PyTuple_Type, &self->observers,
                          &self->is_foreign))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static int router_traverse(Router *self, visitproc visit, void *arg) {
    Py_VISIT(self->parts);
    return 0;
}

static void router_dealloc(Router *self) {
    PyObject_GC_UnTrack(self);
    Py_DECREF(self->parts);
    Py_TYPE(self)->tp_free(self);
}

static PyTypeObject RouterType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "collrt._native.Router",
    .tp_basicsize = sizeof(Router),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_HAVE_GC,
    .tp_vectorcall_offset = offsetof(Router, call),
    .tp_call = PyVectorcall_Call,
    .tp_new = router_new,
    .tp_traverse = (traverseproc)router_traverse,
    .tp_dealloc = (destructor)router_dealloc,
};

bool add_torch_support(PyObject *module) {
    static PyMethodDef functions[] = {
        {"tensor_pointer", METHOD(tensor_pointer), METH_FASTCALL, NULL},
        {"plain_tensor", plain_tensor, METH_VARARGS, NULL},
        {0},
    };
    return intern_names() && !PyModule_AddType(module, &ShortcutType) &&
           !PyModule_AddType(module, &RouterType) && !PyModule_AddFunctions(module, functions);
}
