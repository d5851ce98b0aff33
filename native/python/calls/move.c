/* Move: a planned redistribution. It knows which box of a rank's array goes to each member and which box of
 * the result comes from each, so running it is one collective on strided pieces, with no views made in
 * Python. */
#include "python/work/exchange.h"
#include "python/work/replicate.h"
#include "python/work/writers.h"

#define NO_BOX (-1)

typedef struct {
    PyObject_VAR_HEAD vectorcallfunc call;
    int size, axes;
    bool is_gather;
    /* The result's shape. Then the starts and the lengths of each box received, and of each box sent. */
    int64_t numbers[];
} Move;

static const int64_t *box_at(const Move *self, int index) {
    return self->numbers + (size_t)self->axes + (size_t)index * (2 * (size_t)self->axes + 1);
}

static bool read_box(const Move *self, PyObject *box, int64_t *numbers) {
    int axes = self->axes;
    numbers[2 * axes] = box == Py_None ? NO_BOX : 0;
    if (box != Py_None && (!PyTuple_Check(box) || PyTuple_GET_SIZE(box) != axes))
        return PyErr_Format(PyExc_TypeError, "a box is None, or a (start, stop) for each of %d axes", axes);
    for (int axis = 0; box != Py_None && axis < axes; axis++) {
        long long start, stop;
        if (!PyArg_Parse(PyTuple_GET_ITEM(box, axis), "(LL)", &start, &stop))
            return false;
        if (start < 0 || stop < start)
            return PyErr_Format(PyExc_ValueError, "%R is no box", box);
        numbers[axis] = start;
        numbers[axes + axis] = stop - start;
    }
    return true;
}

static bool cut_box(view *piece, const view *whole, const int64_t *box, int axes, int role) {
    *piece = (view){.element = whole->element, .layout = whole->layout, .role = role};
    if (box[2 * axes] == NO_BOX)
        return true;
    for (int axis = 0; axis < axes; axis++) {
        if (whole->layout.axes != axes || box[axis] + box[axes + axis] > whole->layout.shape[axis])
            return PyErr_Format(PyExc_ValueError, "the array does not have the shape that was planned for");
        piece->layout.data =
            (char *)((uintptr_t)piece->layout.data + (uintptr_t)(box[axis] * whole->layout.strides[axis]));
    }
    piece->layout.shape = box + axes;
    view_measure(piece);
    return true;
}

static PyObject *as_ndarray(const view *piece, PyObject *whole) {
    const cr_strided *layout = &piece->layout;
    return PyArray_NewFromDescr(
        &PyArray_Type, (PyArray_Descr *)Py_NewRef(PyArray_DESCR((PyArrayObject *)whole)), layout->axes,
        layout->shape, layout->strides, layout->data, NPY_ARRAY_WRITEABLE, NULL);
}

/* A strided output would be staged, and the rank's own piece has no need of that. */
static bool keep_own_piece(view *output, view *input, PyObject *result) {
    PyObject *to = as_ndarray(output, result), *from = to ? as_ndarray(input, result) : NULL;
    bool copied = from && !PyArray_CopyInto((PyArrayObject *)to, (PyArrayObject *)from);
    Py_XDECREF(to);
    Py_XDECREF(from);
    output->bytes = input->bytes = 0;
    output->needs_stage = input->needs_stage = false;
    return copied;
}

/* The views are those of all_to_all, the outputs and then the inputs, followed by the two whole arrays. */
static bool plan(const Move *self, Work *work, PyObject *local, PyObject *result) {
    int rank = work->group->rank, pieces = self->size + (self->is_gather ? 1 : self->size);
    memset(work->views, 0, (size_t)pieces * sizeof(view));
    work->view_count = pieces;
    view *output = plan_add(work, result, WRITE, named("the result"));
    view *input = output ? plan_add(work, local, READ, named("the local shard")) : NULL;
    for (int index = 0; input && index < pieces; index++) {
        bool sent = index >= self->size;
        const int64_t *box = box_at(self, sent && self->is_gather ? self->size + rank : index);
        if (!cut_box(&work->views[index], sent ? input : output, box, self->axes, sent ? READ : WRITE))
            return false;
    }
    if (!input || !await_turn_to_read(input))
        return false;
    view *own_output = &work->views[rank],
         *own_input = &work->views[self->size + (self->is_gather ? 0 : rank)];
    if (own_output->bytes != own_input->bytes)
        return PyErr_Format(PyExc_ValueError, "the rank's own piece has two sizes");
    if (!self->is_gather && own_output->needs_stage && !keep_own_piece(own_output, own_input, result))
        return false;
    cr_op *op = &work->op;
    op->call.signature = input->element->id;
    for (int index = 0; index < pieces; index++) {
        const view *piece = &work->views[index];
        cr_span *span = index < self->size ? &op->recv[index] : &op->send[index - self->size];
        plan_span(work, span, piece, 0, piece->bytes);
        if (self->is_gather && index < self->size)
            op->call.signature = cr_mix(op->call.signature, piece->bytes);
        else if (!self->is_gather && piece->bytes)
            span->form = form_of(piece);
    }
    output->bytes = input->bytes = 0;
    output->needs_stage = input->needs_stage = false;
    return true;
}

/* `whole` has the result's layout, at address 0. */
static bool plan_sharing(const Move *self, Work *work, PyObject *local, view *whole, view *own) {
    int rank = work->group->rank;
    view *input = plan_add(work, local, READ, named("the local shard")), sent;
    if (!input || !await_turn_to_read(input) ||
        !cut_box(&sent, input, box_at(self, self->size + rank), self->axes, READ))
        return false;
    whole->element = input->element;
    whole->layout.swap_bytes = input->layout.swap_bytes;
    if (!cut_box(own, whole, box_at(self, rank), self->axes, WRITE))
        return false;
    if (own->bytes != sent.bytes)
        return PyErr_Format(PyExc_ValueError, "the rank's own piece has two sizes");
    sent.source = input->source;
    *input = sent;
    if (input->needs_stage && !view_pack(input))
        return false;
    cr_op_sign_array(&work->op, input->element, self->numbers, self->axes, 0);
    for (const int64_t *number = box_at(self, 0); number < box_at(self, self->size); number++)
        work->op.call.signature = cr_mix(work->op.call.signature + 1, (uint64_t)*number);
    cr_op_seal(&work->op, work->stream_count);
    return replicate_boxes(work, input, &own->layout, self->axes, self->numbers);
}

/* None if the result is small, or the members cannot share it. */
static PyObject *gather_once(const Move *self, Group *group, PyObject *local) {
    int64_t strides[CR_MAX_AXES], bytes = PyArray_ITEMSIZE((PyArrayObject *)local);
    cr_strided layout = {NULL, (size_t)bytes, 0, self->axes, self->numbers, strides, NULL};
    for (int axis = self->axes; axis--; bytes *= self->numbers[axis])
        strides[axis] = bytes;
    if ((size_t)bytes < group->smallest_shared)
        Py_RETURN_NONE;
    view whole = {.layout = layout}, own;
    Work *work = plan_new(group, CR_ALL_GATHER, 1, 1, 1, 0);
    return issue_planned_if(work && plan_sharing(self, work, local, &whole, &own), work, NULL);
}

/* Takes the rank's ndarray and the group. */
static PyObject *move_call(PyObject *callable, PyObject *const *args, size_t flags, PyObject *keywords) {
    const Move *self = (Move *)callable;
    if (PyVectorcall_NARGS(flags) != 2 || keywords || !PyArray_Check(args[0]))
        return PyErr_Format(PyExc_TypeError, "expected an ndarray and a group");
    Group *group = group_resolve(args[1]);
    if (group && group->size != self->size)
        return PyErr_Format(PyExc_ValueError, "the move is for %d ranks, not %d", self->size, group->size);
    if (group && self->is_gather) {
        PyObject *shared = gather_once(self, group, args[0]);
        if (shared != Py_None)
            return shared;
        Py_DECREF(shared);
    }
    int sends = self->is_gather ? 1 : self->size;
    Work *work = group ? plan_new(group, self->is_gather ? CR_ALL_GATHER : CR_ALL_TO_ALL,
                                  self->size + sends + 2, 1, sends, self->size)
                       : NULL;
    if (!work)
        return NULL;
    PyObject *result = array_new(PyArray_DESCR((PyArrayObject *)args[0]), self->axes, self->numbers);
    PyObject *done = issue_if(result && plan(self, work, args[0], result), work, NULL);
    if (!done)
        Py_CLEAR(result);
    Py_XDECREF(done);
    return result;
}

/* Takes the result's shape, the boxes sent and received, and whether every member is sent the same box. */
static PyObject *move_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *shape, *sends, *receives;
    int is_gather;
    if (!PyArg_ParseTuple(args, "O!O!O!p", &PyTuple_Type, &shape, &PyTuple_Type, &sends, &PyTuple_Type,
                          &receives, &is_gather))
        return NULL;
    Py_ssize_t axes = PyTuple_GET_SIZE(shape), size = PyTuple_GET_SIZE(sends);
    if (axes > CR_MAX_AXES || size != PyTuple_GET_SIZE(receives))
        return PyErr_Format(PyExc_ValueError, "expected a shape, and two boxes for each member");
    Move *self = (Move *)type->tp_alloc(type, axes + 2 * size * (2 * axes + 1));
    if (!self)
        return NULL;
    self->call = move_call;
    self->size = (int)size;
    self->axes = (int)axes;
    self->is_gather = is_gather;
    bool read = true;
    for (int axis = 0; read && axis < axes; axis++)
        read = parse_integer(PyTuple_GET_ITEM(shape, axis), named("a length"), &self->numbers[axis]);
    for (int index = 0; read && index < 2 * size; index++)
        read = read_box(self, PyTuple_GET_ITEM(index < size ? receives : sends, index % size),
                        (int64_t *)box_at(self, index));
    if (!read)
        Py_CLEAR(self);
    return (PyObject *)self;
}

PyTypeObject MoveType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "collrt._native.Move",
    .tp_basicsize = sizeof(Move),
    .tp_itemsize = sizeof(int64_t),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Move, call),
    .tp_call = PyVectorcall_Call,
    .tp_new = move_new,
};
