/* Pointer: an array given by its address, such as a DLPack tensor. */
#include "python/arrays/pointer.h"
#include "python/parameters.h"

/* The parts of the DLPack ABI, version 1, that reading a tensor needs. */
typedef struct {
    void *data;
    int32_t device_type, device_id, axes;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} dl_tensor;

typedef struct {
    uint32_t major, minor;
    void *context, *deleter;
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned_tensor;

typedef struct {
    uint32_t major, minor;
    void *older, *allocate, *export_owned, *import_owned;
    int (*describe)(void *object, dl_tensor *tensor); /* may be NULL */
} dl_exchange_api;

enum {
    DL_CPU = 1,
    DL_CUDA_HOST = 3,
    DL_READ_ONLY = 1,
    DL_COPIED = 2,
    DL_BOOL = 6,
    DL_FIRST_FLOAT8,
    DL_LAST_FLOAT8 = 14
};

/* The caller fills in the shape, and then the strides. */
static Pointer *pointer_allocate(PyObject *owner, void *data, const element *type, Py_ssize_t axes) {
    if (axes > CR_MAX_AXES)
        return (Pointer *)PyErr_Format(PyExc_ValueError, "an array may have %d axes, not %zd", CR_MAX_AXES,
                                       axes);
    Pointer *self = PyObject_NewVar(Pointer, &PointerType, 2 * axes);
    if (!self)
        return NULL;
    self->owner = Py_NewRef(owner);
    self->element = type;
    self->writable = true;
    self->layout = (cr_strided){data, type->bytes, 0, (int)axes, self->numbers, self->numbers + axes, NULL};
    return self;
}

/* `strides` count elements; NULL means C order. */
static void set_strides(Pointer *self, const int64_t *strides) {
    int64_t bytes = (int64_t)self->element->bytes, step = bytes;
    for (int axes = self->layout.axes, axis = axes - 1; axis >= 0; step *= self->numbers[axis--])
        self->numbers[axes + axis] = strides ? strides[axis] * bytes : step;
}

/* Integers and floats, by DLPack's code and the power of two of their bytes. */
static const element *real_element(const dl_tensor *tensor) {
    static const int types[][4] = {{CR_INT8, CR_INT16, CR_INT32, CR_INT64},
                                   {CR_UINT8, CR_UINT16, CR_UINT32, CR_UINT64},
                                   {-1, CR_FLOAT16, CR_FLOAT32, CR_FLOAT64},
                                   {-1, -1, -1, -1},
                                   {-1, CR_BFLOAT16, -1, -1}};
    for (int power = 0; power < 4 && tensor->code < 5 && tensor->lanes == 1; power++)
        if (tensor->bits == 8 << power && types[tensor->code][power] >= 0)
            return element_with_id((uint32_t)types[tensor->code][power] + 1);
    return NULL;
}

static const element *dlpack_element(const dl_tensor *tensor) {
    static const char *const families[] = {"int", "uint", "float", "handle", "bfloat", "complex"};
    static const char *const float8_formats[] = {"e3m4",     "e4m3", "e4m3b11fnuz", "e4m3fn",
                                                 "e4m3fnuz", "e5m2", "e5m2fnuz",    "e8m0fnu"};
    char name[40] = "bool";
    if (tensor->lanes != 1 || tensor->bits % 8)
        return (const element *)PyErr_Format(PyExc_TypeError,
                                             "DLPack elements of %d x %d bits are not supported",
                                             tensor->lanes, tensor->bits);
    if (tensor->code < DL_BOOL)
        snprintf(name, sizeof name, "%s%d", families[tensor->code], tensor->bits);
    else if (tensor->code >= DL_FIRST_FLOAT8 && tensor->code <= DL_LAST_FLOAT8)
        snprintf(name, sizeof name, "float8_%s", float8_formats[tensor->code - DL_FIRST_FLOAT8]);
    else if (tensor->code > DL_BOOL)
        snprintf(name, sizeof name, "dlpack%d", tensor->code);
    return element_named(name, tensor->bits / 8);
}

static PyObject *export_dlpack(PyObject *source) {
    PyObject *method = PyObject_GetAttrString(source, "__dlpack__");
    PyObject *options = method ? Py_BuildValue("{s(ii)}", "max_version", 1, 0) : NULL;
    PyObject *capsule = options ? PyObject_VectorcallDict(method, NULL, 0, options) : NULL;
    if (!capsule && options && PyErr_ExceptionMatches(PyExc_TypeError)) {
        PyErr_Clear();
        capsule = PyObject_CallNoArgs(method);
    }
    Py_XDECREF(options);
    Py_XDECREF(method);
    return capsule;
}

/* The capsule stays unconsumed, so its own destructor releases the tensor. */
static PyObject *pointer_from_capsule(PyObject *capsule) {
    bool versioned = PyCapsule_IsValid(capsule, "dltensor_versioned");
    void *content = PyCapsule_GetPointer(capsule, versioned ? "dltensor_versioned" : "dltensor");
    if (!content)
        return NULL;
    const dl_versioned_tensor *header = versioned ? content : NULL;
    const dl_tensor *tensor = header ? &header->tensor : content;
    if (header && header->major != 1)
        return PyErr_Format(PyExc_TypeError, "DLPack version %u is not supported", header->major);
    if (tensor->device_type != DL_CPU && tensor->device_type != DL_CUDA_HOST)
        return PyErr_Format(PyExc_TypeError, "the array is not in CPU memory (DLPack device type %d)",
                            tensor->device_type);
    const element *type = dlpack_element(tensor);
    Pointer *self =
        type ? pointer_allocate(capsule, (char *)tensor->data + tensor->byte_offset, type, tensor->axes)
             : NULL;
    if (!self)
        return NULL;
    for (int axis = 0; axis < tensor->axes; axis++)
        self->numbers[axis] = tensor->shape[axis];
    set_strides(self, tensor->strides);
    self->writable = !header || !(header->flags & (DL_READ_ONLY | DL_COPIED));
    return (PyObject *)self;
}

/* Before version 1, DLPack cannot say "read-only". These libraries' arrays are immutable. */
static bool is_immutable(PyObject *source) {
    static const char *const packages[] = {"jax", "jaxlib", "pyarrow", "tensorflow"};
    PyObject *module = PyObject_GetAttrString((PyObject *)Py_TYPE(source), "__module__");
    const char *name = module && PyUnicode_Check(module) ? PyUnicode_AsUTF8(module) : NULL;
    size_t length = name ? strcspn(name, ".") : 0;
    bool found = false;
    for (size_t index = 0; name && index < sizeof packages / sizeof *packages; index++)
        found |= strlen(packages[index]) == length && !strncmp(packages[index], name, length);
    Py_XDECREF(module);
    PyErr_Clear();
    return found;
}

PyObject *pointer_from_dlpack(PyObject *source) {
    PyObject *capsule = export_dlpack(source);
    PyObject *pointer = capsule ? pointer_from_capsule(capsule) : NULL;
    Py_XDECREF(capsule);
    if (pointer && is_immutable(source))
        ((Pointer *)pointer)->writable = false;
    return pointer;
}

/* Asking a PyTorch tensor for its address, shape, strides and type one by one costs more than a small call
 * does; DLPack's C interface tells all at once. A 0-d tensor gets an axis. */
Pointer *pointer_by_exchange(PyObject *exchange_api, PyObject *source) {
    const dl_exchange_api *api = PyCapsule_GetPointer(exchange_api, "dlpack_exchange_api");
    dl_tensor tensor;
    if (!api || api->major != 1 || !api->describe || api->describe(source, &tensor))
        return NULL;
    const element *type = real_element(&tensor);
    if (!type || tensor.device_type != DL_CPU)
        return NULL;
    uintptr_t address = (uintptr_t)tensor.data + tensor.byte_offset;
    Pointer *self = pointer_allocate(source, (void *)address, type, tensor.axes ? tensor.axes : 1);
    for (int axis = 0; self && axis < self->layout.axes; axis++)
        self->numbers[axis] = tensor.axes ? tensor.shape[axis] : 1;
    if (self)
        set_strides(self, tensor.axes ? tensor.strides : NULL);
    return self;
}

PyObject *element_type(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *name;
    Py_ssize_t bytes;
    const element *type =
        PyArg_ParseTuple(args, "sn", &name, &bytes) ? element_named(name, (size_t)bytes) : NULL;
    return type ? PyLong_FromUnsignedLong(type->id) : NULL;
}

static bool read_numbers(PyObject *tuple, int64_t *numbers) {
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(tuple); index++)
        if (!parse_integer(PyTuple_GET_ITEM(tuple, index), named("a length or stride"), &numbers[index]))
            return false;
    return true;
}

Pointer *pointer_from_tuples(PyObject *owner, void *data, const element *type, PyObject *shape,
                             PyObject *strides) {
    if (!PyTuple_Check(shape) ||
        (strides && !(PyTuple_Check(strides) && PyTuple_GET_SIZE(strides) == PyTuple_GET_SIZE(shape))))
        return (Pointer *)PyErr_Format(PyExc_TypeError,
                                       "the shape and the strides must be tuples of one length");
    Pointer *self = pointer_allocate(owner, data, type, PyTuple_GET_SIZE(shape));
    int64_t steps[CR_MAX_AXES];
    if (!self || !read_numbers(shape, self->numbers) || (strides && !read_numbers(strides, steps))) {
        Py_XDECREF(self);
        return NULL;
    }
    set_strides(self, strides ? steps : NULL);
    return self;
}

static PyObject *pointer_new(PyObject *Py_UNUSED(type), PyObject *const *args, size_t flags,
                             PyObject *keywords) {
    Py_ssize_t count = PyVectorcall_NARGS(flags);
    PyObject *steps = count == 5 && args[4] != Py_None ? args[4] : NULL;
    if (keywords || count < 4 || count > 5)
        return PyErr_Format(PyExc_TypeError,
                            "expected Pointer(owner, address, element_type, shape, strides=None)");
    void *data = PyLong_AsVoidPtr(args[1]);
    const element *type = PyErr_Occurred() ? NULL : element_with_id((uint32_t)PyLong_AsUnsignedLong(args[2]));
    if (!type)
        return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "unknown element type %R", args[2]);
    return (PyObject *)pointer_from_tuples(args[0], data, type, args[3], steps);
}

static void pointer_dealloc(Pointer *self) {
    Py_DECREF(self->owner);
    PyObject_Free(self);
}

PyTypeObject PointerType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "collrt._native.Pointer",
    .tp_basicsize = sizeof(Pointer),
    .tp_itemsize = sizeof(int64_t),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)pointer_dealloc,
    .tp_vectorcall = pointer_new,
};
