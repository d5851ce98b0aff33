#include "python/work/exchange.h"
#include "python/work/writers.h"

static cr_step next_step(cr_op *op) {
    Work *work = work_of(op);
    bool all_read = false;
    cr_step step = payloads_next(work->exchange, op, &all_read);
    if (all_read && work->borrowed)
        work->consumed = work->borrowed->bytes;
    work->stream_count = work->exchange->core.streams;
    return step;
}

Work *exchange_new(Group *group, cr_kind pattern, const char *name, Py_ssize_t views, size_t segments,
                   int columns) {
    Work *work = plan_new(group, pattern, views, 1, 0, 0);
    if (!work)
        return NULL;
    work->op.call.is_template = true;
    strcpy(work->op.call.name, name);
    size_t payloads = pattern == CR_ALL_TO_ALL ? (size_t)group->size : 1;
    struct exchange *self = work->exchange =
        PyMem_Calloc(1, sizeof *self + payloads * sizeof(cr_payload) + (size_t)columns * sizeof(column) +
                            segments * sizeof(cr_segment));
    if (!self) {
        PyErr_NoMemory();
        fail_unissued(group, &work->op.call);
        Py_DECREF(work);
        return NULL;
    }
    self->core = (cr_exchange){pattern, group->rank, group->size, self->sent, .large = false};
    self->smallest_shared = group->smallest_shared;
    self->home = group->smallest_shared == SIZE_MAX ? NULL : group_home(group);
    self->first_joined = columns ? 0 : INT_MAX;
    self->column_count = columns;
    self->columns = (column *)(self->sent + payloads);
    return work;
}

cr_segment *exchange_segments(Work *work) {
    return (cr_segment *)(work->exchange->columns + work->exchange->column_count);
}

view *exchange_input(Work *work, int index, PyObject *source, label name) {
    if (!PyArray_Check(source))
        return (view *)PyErr_Format(PyExc_TypeError, "expected an ndarray");
    view *array = plan_add(work, source, READ, name);
    if (!array || !await_turn_to_read(array))
        return NULL;
    column *joined = &work->exchange->columns[index];
    joined->dtype = (PyArray_Descr *)Py_NewRef(PyArray_DESCR((PyArrayObject *)source));
    joined->swapped = array->layout.swap_bytes;
    joined->axes = (int)cr_max((size_t)array->layout.axes, 1);
    joined->row_bytes = array->element->bytes;
    for (int axis = 1; axis < joined->axes; axis++)
        joined->row_bytes *= (size_t)(joined->shape[axis] = array->layout.shape[axis]);
    return !array->needs_stage || view_pack(array) ? array : NULL;
}

bool exchange_keep(Work *work, PyObject *object) {
    struct exchange *self = work->exchange;
    bool kept = object && (self->kept || (self->kept = PyList_New(0))) && !PyList_Append(self->kept, object);
    Py_XDECREF(object);
    return kept;
}

static void measure_sent(struct exchange *self) {
    for (const cr_payload *sent = self->sent; sent < self->sent + self->core.size; sent++)
        for (int index = 0; index < sent->count; index++)
            self->sent_bytes += sent->segments[index].bytes;
    self->core.large = self->sent_bytes >= self->smallest_shared;
}

PyObject *exchange_issue(bool planned, Work *work, PyObject *async) {
    if (planned && work->exchange->core.pattern == CR_ALL_TO_ALL)
        measure_sent(work->exchange);
    size_t lacking = planned ? cr_exchange_start(&work->exchange->core, &work->op) : 0;
    if (!planned || lacking)
        return issue_planned_if(lacking && raise_lacking(lacking), work, async);
    cr_call *call = &work->op.call;
    for (const char *at = call->name; *at; at++)
        call->signature = call->signature * 31 + (unsigned char)*at;
    call->signature = cr_mix(cr_mix(call->signature, (uint32_t)call->root), (uint64_t)call->tag);
    work->op.next_step = next_step;
    work->stream_count = work->exchange->core.streams;
    const cr_payload *sent = work->exchange->sent;
    bool all_eager = true;
    for (int index = 0; index < cr_exchange_payloads_sent(&work->exchange->core); index++)
        all_eager &= sent[index].eager == sent[index].count;
    if (all_eager)
        work->borrowed = NULL;
    return issue_planned_if(true, work, async);
}

PyObject *exchange_take_column(Work *work, int index, int64_t rows) {
    column *joined = &work->exchange->columns[index];
    char *block = joined->block;
    joined->block = NULL;
    joined->shape[0] = rows;
    PyObject *array = array_from_block(block, joined->dtype, joined->axes, joined->shape);
    if (array && joined->swapped)
        Py_SETREF(array, PyArray_Byteswap((PyArrayObject *)array, true));
    return array;
}

bool read_split_sizes(PyObject *argument, const char *name, int size, int64_t total, const char *unit,
                      int64_t *lengths) {
    if (argument == Py_None) {
        for (int member = 0; member < size; member++)
            lengths[member] = total / size;
        return total % size == 0 ||
               PyErr_Format(PyExc_ValueError, "%lld %s do not split evenly among %d ranks; give %s",
                            (long long)total, unit, size, name);
    }
    PyObject *items = PySequence_Tuple(argument);
    bool read = items;
    int64_t sum = 0;
    if (read && PyTuple_GET_SIZE(items) != size)
        read = complain(PyExc_ValueError, named(name), "has %zd entries for a group of %d ranks",
                        PyTuple_GET_SIZE(items), size);
    for (int member = 0; read && member < size; member++) {
        label entry = {name, member};
        read = parse_integer(PyTuple_GET_ITEM(items, member), entry, &lengths[member]);
        if (read && lengths[member] < 0)
            read = complain(PyExc_ValueError, entry, "is negative: %lld", (long long)lengths[member]);
        if (read && __builtin_add_overflow(sum, lengths[member], &sum))
            sum = INT64_MAX;
    }
    Py_XDECREF(items);
    if (!read && PyErr_ExceptionMatches(PyExc_TypeError)) {
        PyErr_Clear();
        return complain(PyExc_TypeError, named(name), "must be a sequence of integers, not %.80R", argument);
    }
    return read &&
           (sum == total || complain(PyExc_ValueError, named(name), "add up to %lld, but there are %lld %s",
                                     (long long)sum, (long long)total, unit));
}
