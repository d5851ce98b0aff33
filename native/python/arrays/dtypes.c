/* Element types. The reducible ones are built in; any other gets an entry when it is first seen. */
#include "python/arrays/dtypes.h"

#define BUILT_IN(type) (&cr_builtin_dtypes[CR_##type])

static const element *const by_type_number[NPY_NTYPES_LEGACY] = {
    [NPY_BOOL] = BUILT_IN(BOOL),        [NPY_BYTE] = BUILT_IN(INT8),
    [NPY_UBYTE] = BUILT_IN(UINT8),      [NPY_SHORT] = BUILT_IN(INT16),
    [NPY_USHORT] = BUILT_IN(UINT16),    [NPY_INT] = BUILT_IN(INT32),
    [NPY_UINT] = BUILT_IN(UINT32),      [NPY_LONG] = BUILT_IN(INT64),
    [NPY_ULONG] = BUILT_IN(UINT64),     [NPY_LONGLONG] = BUILT_IN(INT64),
    [NPY_ULONGLONG] = BUILT_IN(UINT64), [NPY_HALF] = BUILT_IN(FLOAT16),
    [NPY_FLOAT] = BUILT_IN(FLOAT32),    [NPY_DOUBLE] = BUILT_IN(FLOAT64),
    [NPY_CFLOAT] = BUILT_IN(COMPLEX64), [NPY_CDOUBLE] = BUILT_IN(COMPLEX128),
};

static PyObject *by_descr; /* dtype to the element's address */
static PyObject *masks;    /* record dtype to its field mask as bytes, or None; never freed */

const element *element_named(const char *name, size_t bytes) {
    const element *found = cr_dtype_named(name, bytes);
    return found ? found : (const element *)PyErr_NoMemory();
}

static const element *element_of_other(PyArray_Descr *descr) {
    if (!by_descr && !(by_descr = PyDict_New()))
        return NULL;
    PyObject *address = PyDict_GetItemWithError(by_descr, (PyObject *)descr);
    if (address || PyErr_Occurred())
        return address ? PyLong_AsVoidPtr(address) : NULL;

    /* A record is moved as it is, so the byte order of its fields is part of its type. Its field list
     * does not depend on whether it was made with align=True, as its text does. */
    PyObject *native = !PyDataType_HASFIELDS(descr) ? (PyObject *)PyArray_DescrNewByteorder(descr, NPY_NATIVE)
                                                    : PyObject_GetAttrString((PyObject *)descr, "descr");
    if (!native && PyErr_ExceptionMatches(PyExc_ValueError)) { /* its fields overlap or are out of order */
        PyErr_Clear();
        native = Py_NewRef((PyObject *)descr);
    }
    PyObject *text = native ? PyObject_Str(native) : NULL;
    const char *name = text ? PyUnicode_AsUTF8(text) : NULL;
    const element *found = name ? element_named(name, (size_t)PyDataType_ELSIZE(descr)) : NULL;
    address = found ? PyLong_FromVoidPtr((void *)found) : NULL;
    if (!address || PyDict_SetItem(by_descr, (PyObject *)descr, address))
        found = NULL;
    Py_XDECREF(address);
    Py_XDECREF(text);
    Py_XDECREF(native);
    return found;
}

/* A program on bfloat16 passes the same dtype every time. */
static CR_COLD const element *element_of_repeated(PyArray_Descr *descr) {
    static PyObject *last_descr;
    static const element *last;
    if ((PyObject *)descr == last_descr)
        return last;
    const element *found = element_of_other(descr);
    if (found && !PyDataType_HASFIELDS(descr)) { /* a record's fields can be renamed in place */
        last = found;
        Py_XSETREF(last_descr, Py_NewRef((PyObject *)descr));
    }
    return found;
}

const element *element_of(PyArray_Descr *descr, size_t *swap_bytes) {
    int number = descr->type_num;
    const element *found = number >= 0 && number < NPY_NTYPES_LEGACY ? by_type_number[number] : NULL;
    if (!found && !(found = element_of_repeated(descr)))
        return NULL;
    *swap_bytes = PyArray_ISNBO(descr->byteorder) ? 0
                  : number == NPY_UNICODE         ? 4
                  : PyTypeNum_ISCOMPLEX(number)   ? found->bytes / 2
                                                  : found->bytes;
    return found;
}

static void mark_fields(PyArray_Descr *descr, char *mask) {
    size_t bytes = (size_t)PyDataType_ELSIZE(descr);
    if (PyDataType_HASSUBARRAY(descr)) {
        PyArray_Descr *base = PyDataType_SUBARRAY(descr)->base;
        for (size_t offset = 0; offset < bytes; offset += (size_t)PyDataType_ELSIZE(base))
            mark_fields(base, mask + offset);
    } else if (PyDataType_HASFIELDS(descr)) {
        PyObject *field;
        for (Py_ssize_t at = 0; PyDict_Next(PyDataType_FIELDS(descr), &at, NULL, &field);)
            mark_fields((PyArray_Descr *)PyTuple_GET_ITEM(field, 0),
                        mask + PyLong_AsSsize_t(PyTuple_GET_ITEM(field, 1)));
    } else {
        memset(mask, 1, bytes);
    }
}

static PyObject *make_field_mask(PyArray_Descr *descr, size_t bytes) {
    char *marks = PyMem_Calloc(bytes, 1);
    if (!marks)
        return PyErr_NoMemory();
    mark_fields(descr, marks);
    PyObject *mask =
        memchr(marks, 0, bytes) ? PyBytes_FromStringAndSize(marks, (Py_ssize_t)bytes) : Py_NewRef(Py_None);
    PyMem_Free(marks);
    return mask;
}

CR_NOINLINE bool find_field_mask(PyArray_Descr *descr, cr_strided *layout) {
    if (!masks && !(masks = PyDict_New()))
        return false;
    PyObject *mask = PyDict_GetItemWithError(masks, (PyObject *)descr);
    if (!mask) {
        PyObject *made = PyErr_Occurred() ? NULL : make_field_mask(descr, layout->item_bytes);
        mask = made ? PyDict_SetDefault(masks, (PyObject *)descr, made) : NULL;
        Py_XDECREF(made);
    }
    layout->field_mask = mask && mask != Py_None ? PyBytes_AS_STRING(mask) : NULL;
    return mask;
}
