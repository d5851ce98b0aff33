/* The one place where an argument becomes memory. */
#include "python/arrays/views.h"
#include "python/arrays/results.h"
#include "python/arrays/tensors.h"

PyObject *view_shape(const view *array) {
    return PyArray_IntTupleFromIntp(array->layout.axes, array->layout.shape);
}

static PyObject *from_buffer(PyObject *source) {
    PyObject *memory = PyMemoryView_FromObject(source);
    PyObject *array = memory ? PyArray_FROM_O(memory) : NULL;
    Py_XDECREF(memory);
    return array;
}

/* An ndarray or a Pointer on the argument's own memory. */
static CR_NOINLINE PyObject *convert(PyObject *source, int role, label name) {
    if (PyArray_IsScalar(source, Generic)) {
        PyObject *array = PyArray_FROM_O(source);
        if (array)
            PyArray_CLEARFLAGS((PyArrayObject *)array, NPY_ARRAY_WRITEABLE);
        return array;
    }
    if (is_tensor(source))
        return (PyObject *)pointer_from_tensor(source, role & WRITE ? TENSOR_WRITTEN : 0, name);
    bool buffer = PyObject_CheckBuffer(source), dlpack = PyObject_HasAttrString(source, "__dlpack__");
    if (!buffer && !dlpack) {
        complain(
            PyExc_TypeError, name, "must be a NumPy array or support the buffer protocol or DLPack, not %s%s",
            Py_TYPE(source)->tp_name, PyNumber_Check(source) || is_list(source) ? FUNCTIONAL_ADVICE : "");
        return NULL;
    }
    PyObject *converted = buffer ? from_buffer(source) : NULL;
    if (!converted && dlpack && (!buffer || PyErr_ExceptionMatches(PyExc_Exception))) {
        PyErr_Clear();
        converted = pointer_from_dlpack(source);
    }
    if (converted || !PyErr_ExceptionMatches(PyExc_BufferError))
        return converted;

    /* Neither protocol has every dtype. A copy would do for an input, but never for an output. */
    PyObject *type, *reason, *traceback;
    PyErr_Fetch(&type, &reason, &traceback);
    PyErr_NormalizeException(&type, &reason, &traceback);
    if (!(role & WRITE) && PyObject_HasAttrString(source, "__array_function__"))
        converted = PyArray_FROM_O(source);
    else
        complain(PyExc_TypeError, name, "does not share its memory: %S", reason);
    Py_XDECREF(type);
    Py_XDECREF(reason);
    Py_XDECREF(traceback);
    return converted;
}

/* NumPy's masked arrays and Astropy's both keep their mask under this name. */
static bool is_masked(PyObject *ndarray) {
    static PyObject *mask_name;
    if (!mask_name)
        mask_name = PyUnicode_InternFromString("_mask");
    return mask_name && PyObject_HasAttr(ndarray, mask_name);
}

static bool describe_ndarray(view *array, PyArrayObject *ndarray, label name) {
    if (!PyArray_CheckExact(ndarray) && is_masked((PyObject *)ndarray))
        return complain(
            PyExc_TypeError, name,
            "is a masked array, and its mask would be lost; pass its data and its mask separately");
    PyArray_Descr *descr = PyArray_DESCR(ndarray);
    size_t swap_bytes;
    if (!PyTypeNum_ISNUMBER(descr->type_num) && PyDataType_REFCHK(descr))
        return complain(PyExc_TypeError, name,
                        "has dtype %S, which holds Python objects; use the *_object collectives for those",
                        descr);
    if (!(array->element = element_of(descr, &swap_bytes)))
        return false;
    array->layout =
        (cr_strided){PyArray_BYTES(ndarray), array->element->bytes,    swap_bytes, PyArray_NDIM(ndarray),
                     PyArray_DIMS(ndarray),  PyArray_STRIDES(ndarray), NULL};
    /* In a view of some fields of a record array, the gaps between them hold the other fields. */
    if (descr->type_num == NPY_VOID && (array->role & WRITE) && !PyArray_CHKFLAGS(ndarray, NPY_ARRAY_OWNDATA))
        return find_field_mask(descr, &array->layout);
    return true;
}

void view_measure(view *array) {
    const cr_strided *layout = &array->layout;
    size_t count = 1;
    bool contiguous = !layout->swap_bytes && !layout->field_mask;
    for (int axis = layout->axes - 1; axis >= 0; count *= (size_t)layout->shape[axis--])
        contiguous &=
            layout->shape[axis] == 1 || layout->strides[axis] == (int64_t)(count * layout->item_bytes);
    array->data = layout->data;
    array->count = count;
    array->bytes = count * layout->item_bytes;
    array->needs_stage = !contiguous && array->bytes;
}

interval bounds_of(const cr_strided *layout) {
    interval bounds = {(uintptr_t)layout->data, (uintptr_t)layout->data + layout->item_bytes};
    for (int axis = 0; axis < layout->axes; axis++)
        *(layout->strides[axis] < 0 ? &bounds.low : &bounds.high) +=
            (uintptr_t)(layout->strides[axis] * (layout->shape[axis] - 1));
    return bounds;
}

static int64_t common_divisor(int64_t a, int64_t b) {
    return b ? common_divisor(b, a % b) : a;
}

/* Whether two indices name the same element, as in an expanded tensor or a sliding window. It looks at the
 * axes alone and in pairs, which finds all overlaps but those of hand-made strides. */
static bool repeats_elements(const cr_strided *layout) {
    for (int a = 0; a < layout->axes; a++) {
        int64_t step = llabs(layout->strides[a]);
        if (layout->shape[a] == 1)
            continue;
        if (step < (int64_t)layout->item_bytes)
            return true;
        for (int b = 0; b < a; b++) {
            int64_t other = llabs(layout->strides[b]), unit = common_divisor(step, other);
            if (layout->shape[b] > 1 && other / unit < layout->shape[a] && step / unit < layout->shape[b])
                return true;
        }
    }
    return false;
}

bool view_open(view *array, PyObject *source, int role, label name) {
    array->source = Py_NewRef(source);
    array->owner = array->packed = NULL;
    array->role = role;
    array->in_place = false;
    PyObject *memory = source;
    if (!PyArray_Check(source) && !Py_IS_TYPE(source, &PointerType) &&
        !(memory = array->owner = convert(source, role, name)))
        return false;

    bool writable;
    if (Py_IS_TYPE(memory, &PointerType)) {
        array->element = ((Pointer *)memory)->element;
        array->layout = ((Pointer *)memory)->layout;
        writable = ((Pointer *)memory)->writable;
    } else if (describe_ndarray(array, (PyArrayObject *)memory, name)) {
        writable = PyArray_ISWRITEABLE((PyArrayObject *)memory);
    } else {
        return false;
    }
    if ((role & WRITE) && !writable)
        return complain(PyExc_ValueError, name, "is read-only, and this call writes to it" FUNCTIONAL_ADVICE);
    view_measure(array);
    if (array->needs_stage && (role & WRITE) && repeats_elements(&array->layout))
        return complain(PyExc_ValueError, name,
                        "has elements that share memory, as a broadcast or expanded view does, and this call "
                        "writes to it; pass a copy");
    return true;
}

void view_release(view *array) {
    Py_XDECREF(array->source);
    Py_XDECREF(array->owner);
    Py_XDECREF(array->packed);
}

#define GIL_FREE_BYTES (64 << 10) /* from here, a copy is worth releasing the GIL for */

void copy_input(char *to, const char *from, size_t bytes) {
    PyThreadState *thread = bytes >= GIL_FREE_BYTES ? PyEval_SaveThread() : NULL;
    if (bytes)
        memcpy(to, from, bytes);
    if (thread)
        PyEval_RestoreThread(thread);
}

bool view_pack(view *array) {
    if (!(array->packed = byte_array_new(array->bytes)))
        return false;
    char *packed = PyArray_BYTES((PyArrayObject *)array->packed);
    if (array->needs_stage)
        cr_pack(packed, &array->layout, 0, array->count);
    else
        copy_input(packed, array->data, array->bytes);
    array->data = packed;
    return true;
}

bool same_dtype(const view *array, label name, const view *model, const char *model_name) {
    return array->element == model->element ||
           complain(PyExc_TypeError, name, "has dtype %s, but %s has %s", array->element->name, model_name,
                    model->element->name);
}

bool same_shape(const view *array, int first_axis, const view *model, int model_first_axis) {
    int axes = array->layout.axes - first_axis, model_axes = model->layout.axes - model_first_axis;
    if ((axes < 0 ? 0 : axes) != (model_axes < 0 ? 0 : model_axes))
        return false;
    for (int axis = 0; axis < axes; axis++)
        if (array->layout.shape[first_axis + axis] != model->layout.shape[model_first_axis + axis])
            return false;
    return true;
}

CR_NOINLINE bool complain_of_shape(const view *array, label name, const char *expectation,
                                   const view *model) {
    PyObject *shape = view_shape(array), *model_shape = shape ? view_shape(model) : NULL;
    if (model_shape)
        complain(PyExc_ValueError, name, "has shape %R, but must %s %R", shape, expectation, model_shape);
    Py_XDECREF(shape);
    Py_XDECREF(model_shape);
    return false;
}
