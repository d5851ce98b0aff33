/* PendingArray: the native half of functional.AsyncArray, one result of a call that may not have ended. */
#include "python/work/pending_array.h"
#include "python/parameters.h"
#include "python/work/handle.h"
#include "python/work/replica.h"

#include <structmember.h>

typedef struct {
    PyObject_HEAD Work *work;
    Py_ssize_t index; /* among the call's results */
    PyObject *array;  /* NULL unless it existed before the call ended */
    PyObject *dtype;  /* NULL, and -1 axes, while unknown */
    int axes;
} PendingArray;

PyObject *pending_array_new(PyTypeObject *type, Work *work, Py_ssize_t index, PyArray_Descr *dtype, int axes,
                            PyObject *array) {
    PendingArray *self = (PendingArray *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->work = (Work *)Py_NewRef(work);
    self->index = index;
    self->array = Py_XNewRef(array);
    self->dtype = Py_XNewRef(dtype);
    self->axes = axes;
    return (PyObject *)self;
}

/* Takes the work, and the array that it fills; without one, the result is the work's first. */
static PyObject *from_python(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Work *work;
    PyArrayObject *array = NULL;
    if (!PyArg_ParseTuple(args, "O!|O!", &WorkType, &work, &PyArray_Type, &array))
        return NULL;
    return pending_array_new(type, work, 0, array ? PyArray_DESCR(array) : NULL,
                             array ? PyArray_NDIM(array) : -1, (PyObject *)array);
}

static PyObject *wait_method(PendingArray *self, PyObject *const *args, Py_ssize_t count,
                             PyObject *keywords) {
    static parameters expected = {"wait()", 0, {"timeout"}, {0}};
    PyObject *given[MAX_PARAMETERS] = {0};
    if (((count || keywords) && !parse_arguments(&expected, args, count, keywords, given)) ||
        !work_succeeds(self->work, given[0]))
        return NULL;
    if (self->array)
        return Py_NewRef(self->array);
    return self->work->value ? PySequence_GetItem(self->work->value, self->index)
                             : PyErr_Format(PyExc_ValueError, "the call has no result");
}

/* Once the call has succeeded: the lengths that came from each member, if they were discovered. */
static PyObject *lengths_method(PendingArray *self, PyObject *Py_UNUSED(unused)) {
    const Work *work = self->work;
    if (!work->lengths)
        Py_RETURN_NONE;
    PyObject *tuple =
        PyArray_IntTupleFromIntp(work->group->size, work->lengths + self->index * work->group->size);
    PyObject *list = tuple ? PySequence_List(tuple) : NULL;
    Py_XDECREF(tuple);
    return list;
}

/* None unless it is known without waiting. */
static PyObject *shape_method(PendingArray *self, PyObject *Py_UNUSED(unused)) {
    const struct replica *replica = self->work->replica;
    if (self->array)
        return PyObject_GetAttrString(self->array, "shape");
    return replica ? PyArray_IntTupleFromIntp(replica->axes, replica->shape) : Py_NewRef(Py_None);
}

static int traverse(PendingArray *self, visitproc visit, void *arg) {
    Py_VISIT(self->work);
    return 0;
}

static void dealloc(PendingArray *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->work);
    Py_XDECREF(self->array);
    Py_XDECREF(self->dtype);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"wait", METHOD(wait_method), METH_FASTCALL | METH_KEYWORDS,
     "wait($self, timeout=None)\n--\n\nReturn the finished ndarray, the same one each time, or raise the "
     "call's error."},
    {"_shape", METHOD(shape_method), METH_NOARGS, NULL},
    {"_lengths", METHOD(lengths_method), METH_NOARGS, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"_work", T_OBJECT, offsetof(PendingArray, work), READONLY, NULL},
    {"_dtype", T_OBJECT, offsetof(PendingArray, dtype), READONLY, NULL},
    {"_ndim", T_INT, offsetof(PendingArray, axes), READONLY, NULL},
    {0},
};

PyTypeObject PendingArrayType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "collrt._native.PendingArray",
    .tp_basicsize = sizeof(PendingArray),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = from_python,
    .tp_traverse = (traverseproc)traverse,
    .tp_dealloc = (destructor)dealloc,
    .tp_methods = methods,
    .tp_members = members,
};
