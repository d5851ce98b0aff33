/* The calls of collrt.functional that are one C call: they return a new result at once, and leave the caller
 * free to change the input. */
#include "python/work/exchange.h"
#include "python/work/pending_array.h"
#include "python/work/replicate.h"
#include "python/work/writers.h"

#define SMALLEST_BORROWED_BYTES 8192              /* a smaller input is simply copied */
#define LARGEST_BORROWED_BYTES ((size_t)64 << 20) /* a larger call could not end in a moment anyway */

/* From Python: the class of the results, and how other arguments become an ndarray and a group. */
static PyObject *result_type, *as_array, *as_group;

static Group *group_for(PyObject *argument) {
    if (argument == Py_None || PyObject_TypeCheck(argument, &GroupType))
        return group_resolve(argument);
    PyObject *made = PyObject_CallOneArg(as_group, argument);
    Py_XDECREF(made); /* its world holds it */
    return made ? group_resolve(made) : NULL;
}

static PyObject *array_for(PyObject *argument) {
    return PyArray_CheckExact(argument) ? Py_NewRef(argument) : PyObject_CallOneArg(as_array, argument);
}

static view *add_column(Work *work, int index, PyObject *argument) {
    PyObject *array = array_for(argument);
    view *input = array ? exchange_input(work, index, array, named("x")) : NULL;
    Py_XDECREF(array);
    return input;
}

/* Lets the call read the input where it is until it returns; see work_snapshot_input. */
static bool borrow(Work *work, view *input) {
    if (input->packed || !input->bytes)
        return true;
    work->borrowed = input;
    work->has_turn = work->group->tracker && !work->group->tracker->pending;
    work->op.private_inputs = true;
    return true;
}

static PyObject *pending_column(Work *work, Py_ssize_t index) {
    const column *joined = &work->exchange->columns[index];
    return pending_array_new((PyTypeObject *)result_type, work, index, joined->dtype, joined->axes, NULL);
}

/* Takes the reference to the Work, which may be NULL. */
static PyObject *only_result(PyObject *work) {
    PyObject *result = work ? pending_column((Work *)work, 0) : NULL;
    Py_XDECREF(work);
    return result;
}

static PyObject *finish_swapped(Work *work) {
    return PyArray_Byteswap((PyArrayObject *)work->views[1].source, true);
}

static bool plan_result(Work *work, view *input, bool reads) {
    cr_op *op = &work->op;
    PyArrayObject *model = (PyArrayObject *)input->source;
    PyObject *result = array_new(PyArray_DESCR(model), PyArray_NDIM(model), PyArray_DIMS(model));
    view *output = result ? plan_add(work, result, WRITE | RESULT, named("the result")) : NULL;
    Py_XDECREF(result);
    if (!output)
        return false;
    *op->recv = *op->send;
    op->recv->data = output->data;
    if (input->layout.swap_bytes)
        work->finish = finish_swapped;
    /* Behind other calls this one cannot start, and the result is then the cheapest place for the copy. */
    const Group *group = work->group;
    if (op->call.kind == CR_ALL_REDUCE && input->bytes >= SMALLEST_BORROWED_BYTES &&
        input->bytes <= LARGEST_BORROWED_BYTES && group->backend->run_or_detach && !group->tracker->pending)
        return borrow(work, input);
    if (reads)
        copy_input(output->data, input->data, input->bytes);
    op->send->data = output->data;
    op->recv = op->send;
    work->stream_count = 1;
    return true;
}

/* An all_reduce or a broadcast. */
static bool plan_whole(Work *work, PyObject *x) {
    cr_op *op = &work->op;
    const Group *group = work->group;
    bool reduces = op->call.kind == CR_ALL_REDUCE,
         reads = reduces || op->root == group->rank || group->backend->echoes;
    PyObject *array = array_for(x);
    view *input = array ? plan_add(work, array, READ, named("x")) : NULL;
    Py_XDECREF(array);
    cr_reduce_fn *reduce = NULL;
    if (!input || (reduces && !(reduce = find_kernel(work, input))) ||
        (reads && (!await_turn_to_read(input) || (input->needs_stage && !view_pack(input)))))
        return false;
    plan_sign(work, input, 0);
    *op->send = (cr_span){input->data, input->bytes, 0, (uint64_t)input->element->id << 32, .reduce = reduce};
    bool large = input->bytes >= group->smallest_shared;
    if (!large && !plan_result(work, input, reads))
        return false;
    cr_op_seal(op, work->stream_count);
    return !large || (replicate_input(work, input, reduce) && (!reads || borrow(work, input)));
}

static PyObject *issue_whole(bool planned, Work *work, PyObject *x) {
    work->lingers = true;
    planned = planned && plan_whole(work, x);
    PyObject *model = planned ? Py_NewRef(work->views[work->view_count - 1].source) : NULL;
    PyObject *issued = issue_planned_if(planned, work, Py_True), *result = NULL;
    PyArrayObject *array = (PyArrayObject *)model;
    if (issued)
        result = pending_array_new((PyTypeObject *)result_type, work, 0, PyArray_DESCR(array),
                                   PyArray_NDIM(array), work->replica ? NULL : model);
    Py_XDECREF(issued);
    Py_XDECREF(model);
    return result;
}

/* Takes x, op and the group. */
static PyObject *all_reduce_new(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    Group *group = has_arguments(count, 3) ? group_for(args[2]) : NULL;
    Work *work = group ? plan_new(group, CR_ALL_REDUCE, 2, 1, 1, 1) : NULL;
    if (!work)
        return NULL;
    strcpy(work->op.call.name, "functional.all_reduce");
    return issue_whole(parse_reduction(work, args[1]), work, args[0]);
}

/* Takes x, src and the group. */
static PyObject *broadcast_new(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    Group *group = has_arguments(count, 3) ? group_for(args[2]) : NULL;
    Work *work = group ? plan_new(group, CR_BROADCAST, 2, 1, 1, 1) : NULL;
    if (!work)
        return NULL;
    strcpy(work->op.call.name, "functional.broadcast");
    return issue_whole(parse_named_root(work, args[1], "src"), work, args[0]);
}

static int64_t rows_of(const view *array) {
    return array->layout.axes ? array->layout.shape[0] : 1;
}

/* Rows without bytes could not be counted, so their number travels in their place. */
static cr_segment rows_segment(const Work *work, Py_ssize_t index, int64_t first, int64_t *rows) {
    const view *array = &work->views[index];
    size_t row_bytes = work->exchange->columns[index].row_bytes;
    return row_bytes ? (cr_segment){array->data + (size_t)first * row_bytes, (size_t)*rows * row_bytes}
                     : (cr_segment){(char *)rows, sizeof *rows};
}

static PyObject *take_rows(Work *work, int index, int64_t *lengths) {
    const cr_exchange *core = &work->exchange->core;
    size_t row_bytes = work->exchange->columns[index].row_bytes;
    int64_t rows = 0;
    for (int sender = 0; sender < core->senders; rows += lengths[sender++]) {
        const cr_payload *from = &core->received[sender];
        lengths[sender] = !from->count ? 0
                          : row_bytes  ? (int64_t)(from->segments[index].bytes / row_bytes)
                                       : *(const int64_t *)from->segments[index].data;
    }
    return exchange_take_column(work, index, rows);
}

/* The joined arrays, and for split_sizes a table of the lengths that came from each member. */
static PyObject *finish_rows(Work *work) {
    int columns = work->view_count, senders = work->exchange->core.senders;
    work->lengths = PyMem_New(int64_t, (size_t)columns *(size_t)senders + 1);
    PyObject *arrays = work->lengths ? PyList_New(columns) : PyErr_NoMemory();
    for (int index = 0; arrays && index < columns; index++) {
        PyObject *array = take_rows(work, index, work->lengths + (size_t)index * (size_t)senders);
        if (array)
            PyList_SET_ITEM(arrays, index, array);
        else
            Py_CLEAR(arrays);
    }
    return arrays;
}

static void sign_rows(Work *work, const view *input) {
    cr_call *call = &work->op.call;
    bool first = !call->dtype[0];
    plan_sign(work, input, 1);
    if (first) {
        call->axes = (uint16_t)cr_max(call->axes, 1);
        call->shape[0] = -1;
    }
}

/* Room for a payload's segments is followed by as many numbers of rows. */
static Work *new_rows_call(Group *group, cr_kind pattern, const char *name, Py_ssize_t columns,
                           size_t segments) {
    Work *work = group ? exchange_new(group, pattern, name, columns, 2 * segments, (int)columns) : NULL;
    if (work) {
        work->finish = finish_rows;
        work->finishes_list = work->lingers = true;
    }
    return work;
}

/* Takes a tuple of arrays with the gathered axis in front, that axis, `dst` or Ellipsis for all, the group.
 */
static PyObject *gather_new(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (!has_arguments(count, 4))
        return NULL;
    if (!PyTuple_Check(args[0]) || PyTuple_GET_SIZE(args[0]) > CR_MAX_SEGMENTS)
        return PyErr_Format(PyExc_ValueError, "too many arrays for one call");
    Py_ssize_t columns = PyTuple_GET_SIZE(args[0]);
    bool to_all = args[2] == Py_Ellipsis;
    const char *name = !to_all        ? "functional.gather(dst=" CR_SHOW_ROOT ", axis=" CR_SHOW_TAG
                                        ") of " CR_SHOW_ARRAY
                       : columns == 1 ? "functional.all_gather(axis=" CR_SHOW_TAG ") of " CR_SHOW_ARRAY
                                      : "functional.all_gather_coalesced";
    Group *group = group_for(args[3]);
    Work *work = new_rows_call(group, to_all ? CR_ALL_GATHER : CR_ALL_TO_ALL, name, columns, (size_t)columns);
    if (!work)
        return NULL;
    cr_segment *segments = exchange_segments(work);
    int64_t *rows = (int64_t *)(segments + columns);
    bool planned = parse_integer(args[1], named("axis"), &work->op.call.tag) &&
                   (to_all || parse_named_root(work, args[2], "dst"));
    for (Py_ssize_t index = 0; planned && index < columns; index++) {
        view *input = add_column(work, (int)index, PyTuple_GET_ITEM(args[0], index));
        if (!(planned = input && (columns == 1 ? borrow(work, input) : input->packed || view_pack(input))))
            break;
        rows[index] = rows_of(input);
        segments[index] = rows_segment(work, index, 0, &rows[index]);
        sign_rows(work, input);
    }
    int root = work->op.root;
    /* Without peers all that is sent comes back, so the root sends for every member and the others send
     * nothing. */
    for (int member = 0; member < cr_exchange_payloads_sent(&work->exchange->core); member++)
        if (to_all || root == (group->backend->echoes ? group->rank : member))
            work->exchange->sent[member] = (cr_payload){segments, (int)columns, 0};
    work->op.root = CR_ANY_RANK;
    PyObject *issued = exchange_issue(planned, work, Py_True);
    if (!issued || columns == 1)
        return only_result(issued);
    PyObject *results = PyList_New(columns);
    for (Py_ssize_t index = 0; results && index < columns; index++) {
        PyObject *result = pending_column(work, index);
        if (result)
            PyList_SET_ITEM(results, index, result);
        else
            Py_CLEAR(results);
    }
    Py_DECREF(issued);
    return results;
}

/* Takes x, input_split_sizes and the group. */
static PyObject *all_to_all_new(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    Group *group = has_arguments(count, 3) ? group_for(args[2]) : NULL;
    int size = group ? group->size : 0;
    Work *work = new_rows_call(group, CR_ALL_TO_ALL, "functional.all_to_all_single of " CR_SHOW_ARRAY, 1,
                               (size_t)size);
    if (!work)
        return NULL;
    cr_segment *segments = exchange_segments(work);
    int64_t *rows = (int64_t *)(segments + size), first = 0;
    view *input = add_column(work, 0, args[0]);
    bool planned =
        input &&
        (input->layout.axes ||
         PyErr_Format(PyExc_ValueError, "all_to_all_single splits rows, and a 0-d array has none")) &&
        read_split_sizes(args[1], "input_split_sizes", size, rows_of(input), "rows", rows) &&
        borrow(work, input);
    for (int member = 0; planned && member < size; first += rows[member++]) {
        segments[member] = rows_segment(work, 0, first, &rows[member]);
        work->exchange->sent[member] = (cr_payload){&segments[member], 1, 0};
    }
    if (planned)
        sign_rows(work, input);
    return only_result(exchange_issue(planned, work, Py_True));
}

static PyObject *configure_functional(PyObject *Py_UNUSED(module), PyObject *args) {
    if (!PyArg_ParseTuple(args, "O!OO", &PyType_Type, &result_type, &as_array, &as_group))
        return NULL;
    Py_INCREF(args); /* for good */
    Py_RETURN_NONE;
}

PyMethodDef functional_calls[] = {
    {"all_reduce_new", METHOD(all_reduce_new), METH_FASTCALL, NULL},
    {"broadcast_new", METHOD(broadcast_new), METH_FASTCALL, NULL},
    {"gather_new", METHOD(gather_new), METH_FASTCALL, NULL},
    {"all_to_all_new", METHOD(all_to_all_new), METH_FASTCALL, NULL},
    {"configure_functional", configure_functional, METH_VARARGS, NULL},
    {0},
};
