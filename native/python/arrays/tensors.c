/* PyTorch tensors as memory. DLPack alone would not do: PyTorch exports lazily negated tensors, tensor
 * subclasses without storage and freed tensors as if their memory held their values. */
#include "python/arrays/tensors.h"

static PyObject *tensor_type, *strided_layout; /* NULL until the program has imported torch */

bool is_tensor(PyObject *source) {
    if (!tensor_type) {
        PyObject *torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
        if (!torch)
            return false;
        Py_XSETREF(strided_layout, PyObject_GetAttrString(torch, "strided"));
        if (!strided_layout || !(tensor_type = PyObject_GetAttrString(torch, "Tensor"))) {
            PyErr_Clear(); /* it is still being imported */
            return false;
        }
    }
    return PyObject_TypeCheck(source, (PyTypeObject *)tensor_type);
}

bool is_exactly_tensor(PyObject *source) {
    return is_tensor(source) && (PyObject *)Py_TYPE(source) == tensor_type;
}

/* These three do nothing once an error is set, so that a run of them needs one check. */
static PyObject *ask(PyObject *object, const char *name) {
    PyObject *value = PyErr_Occurred() ? NULL : PyObject_GetAttrString(object, name);
    if (value && PyCallable_Check(value))
        Py_SETREF(value, PyObject_CallNoArgs(value));
    return value;
}

static bool ask_flag(PyObject *object, const char *name) {
    PyObject *value = ask(object, name);
    Py_XDECREF(value);
    return value == Py_True;
}

static size_t ask_size(PyObject *object, const char *name) {
    PyObject *value = ask(object, name);
    size_t size = value ? PyLong_AsSize_t(value) : 0;
    Py_XDECREF(value);
    return size;
}

/* A subclass with its own __torch_dispatch__ computes its values: DTensor, FakeTensor, MaskedTensor. */
static bool computes_its_values(PyObject *tensor) {
    if ((PyObject *)Py_TYPE(tensor) == tensor_type)
        return false;
    PyObject *own = PyObject_GetAttrString((PyObject *)Py_TYPE(tensor), "__torch_dispatch__");
    PyObject *usual = own ? PyObject_GetAttrString(tensor_type, "__torch_dispatch__") : NULL;
    Py_XDECREF(own);
    Py_XDECREF(usual);
    return own != usual;
}

static bool is_dense_on_cpu(PyObject *tensor, label name) {
    bool on_cpu = ask_flag(tensor, "is_cpu"), nested = ask_flag(tensor, "is_nested");
    bool quantized = ask_flag(tensor, "is_quantized");
    PyObject *detail = ask(tensor, on_cpu ? "layout" : "device");
    if (!detail)
        return false;
    if (!on_cpu)
        complain(PyExc_TypeError, name,
                 "cannot be used: collrt takes CPU tensors, but this one is on %S; move it with .cpu()",
                 detail);
    else if (nested || detail != strided_layout)
        complain(PyExc_TypeError, name, "is %s%S, but this call takes dense tensors", nested ? "nested " : "",
                 detail);
    else if (quantized)
        complain(PyExc_TypeError, name, "is quantized, and its scale would be lost; pass its dequantize()");
    Py_DECREF(detail);
    return !PyErr_Occurred();
}

/* A new reference to a tensor with the same values, whose memory holds them. */
static PyObject *materialize(PyObject *tensor, int flags, label name) {
    if (computes_its_values(tensor)) {
        if (PyErr_Occurred())
            return NULL;
        if (!PyObject_HasAttrString(tensor, "trigger_wait")) {
            complain(
                PyExc_TypeError, name,
                "cannot be used: a %s has no memory of its own; pass the plain tensor inside it, such as "
                "a DTensor's to_local()",
                Py_TYPE(tensor)->tp_name);
            return NULL;
        }
        PyObject *result = ask(tensor, "wait"); /* the pending result of a functional collective */
        if (result)
            Py_SETREF(result, materialize(result, flags, name));
        return result;
    }
    if (!is_dense_on_cpu(tensor, name))
        return NULL;
    if ((flags & TENSOR_AS_STORED) || (!ask_flag(tensor, "is_conj") && !ask_flag(tensor, "is_neg")))
        return PyErr_Occurred() ? NULL : Py_NewRef(tensor);
    if (flags & TENSOR_WRITTEN) {
        complain(PyExc_ValueError, name,
                 "is a lazily conjugated or negated view, and this call writes to it; pass its "
                 "resolve_conj().resolve_neg() instead");
        return NULL;
    }
    PyObject *module = PyImport_ImportModule("collrt._api.arrays");
    PyObject *copy = module ? PyObject_CallMethod(module, "copy_in_turn", "O", tensor) : NULL;
    Py_XDECREF(module);
    return copy;
}

/* Named as NumPy and ml_dtypes name it. */
static const element *element_of_tensor(PyObject *tensor) {
    PyObject *dtype = ask(tensor, "dtype"), *text = dtype ? PyObject_Str(dtype) : NULL;
    const char *name = text ? PyUnicode_AsUTF8(text) : NULL;
    size_t bytes = ask_size(dtype, "itemsize");
    const element *found = PyErr_Occurred() ? NULL : element_named(name + strlen("torch."), bytes);
    Py_XDECREF(text);
    Py_XDECREF(dtype);
    return found;
}

/* FSDP frees a tensor's storage by resizing it, which leaves the shape and the offset as they were. */
static bool lies_in_storage(PyObject *tensor, const cr_strided *layout, size_t storage_bytes, label name) {
    size_t end = (ask_size(tensor, "storage_offset") + 1) * layout->item_bytes;
    for (int axis = 0; axis < layout->axes; axis++) {
        if (!layout->shape[axis])
            return !PyErr_Occurred();
        end += (size_t)((layout->shape[axis] - 1) * layout->strides[axis]);
    }
    return !PyErr_Occurred() && ((layout->data && end <= storage_bytes) ||
                                 complain(PyExc_ValueError, name,
                                          "has no memory for its elements: its storage was freed or shrunk"));
}

static Pointer *describe(PyObject *tensor, bool needs_axis, label name) {
    PyObject *storage = ask(tensor, "untyped_storage");
    size_t storage_bytes = ask_size(storage, "nbytes"), address = ask_size(tensor, "data_ptr");
    Py_XDECREF(storage);
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_RuntimeError)) {
        PyErr_Clear();
        complain(PyExc_TypeError, name,
                 "is a tensor without memory of its own, such as torch.vmap and torch.func make");
    }
    const element *type = element_of_tensor(tensor);
    PyObject *shape = ask(tensor, "size"), *strides = ask(tensor, "stride");
    if (strides && needs_axis && !PyObject_Length(shape)) {
        Py_SETREF(shape, Py_BuildValue("(i)", 1));
        Py_SETREF(strides, Py_XNewRef(shape));
    }
    Pointer *memory = strides ? pointer_from_tuples(tensor, (void *)address, type, shape, strides) : NULL;
    Py_XDECREF(strides);
    Py_XDECREF(shape);
    if (memory && !lies_in_storage(tensor, &memory->layout, storage_bytes, name))
        Py_CLEAR(memory);
    return memory;
}

Pointer *pointer_from_tensor(PyObject *tensor, int flags, label name) {
    if (!(flags & TENSOR_FOR_BACKEND) && ask_flag(tensor, "requires_grad")) {
        complain(PyExc_TypeError, name,
                 "requires grad, and autograd cannot follow this call; pass its detach()");
        return NULL;
    }
    PyObject *plain = PyErr_Occurred() ? NULL : materialize(tensor, flags, name);
    Pointer *memory = plain ? describe(plain, flags & TENSOR_FOR_BACKEND, name) : NULL;
    Py_XDECREF(plain);
    return memory;
}

PyObject *plain_tensor(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *source;
    const char *name;
    if (!PyArg_ParseTuple(args, "Os", &source, &name))
        return NULL;
    if (!is_tensor(source))
        Py_RETURN_NONE;
    Pointer *memory = pointer_from_tensor(source, 0, named(name));
    PyObject *plain = memory ? Py_NewRef(memory->owner) : NULL;
    Py_XDECREF(memory);
    return plain;
}
