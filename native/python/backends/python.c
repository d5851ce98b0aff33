/* The bridge to a back end that is written in Python, such as collrt/_backends/hosts: its calls become
 * methods of the data path, and the functions here let those read, stage and end a plan. */
#include "python/backends/backend.h"

#include <math.h>
#include <signal.h>
#include <unistd.h>

#include "kernels/float_mode.h"
#include "python/arrays/results.h"
#include "python/calls/user_reduction.h"

#define EXIT_SECONDS 5

/* Takes the reference, which may be NULL. */
static bool succeeded(PyObject *result) {
    Py_XDECREF(result);
    return result;
}

static bool check(Group *Py_UNUSED(group)) {
    return true; /* `submit` does, under its own lock */
}

static bool submit(Work *work, bool async) {
    return succeeded(
        PyObject_CallMethod(work->group->data_path, "submit", "OO", work, async ? Py_True : Py_False));
}

static bool wait_for_any(Work *const *works, size_t count, uint64_t deadline) {
    double seconds = deadline == CR_NEVER ? INFINITY : ((double)deadline - (double)cr_now()) / 1e9;
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t index = 0; tuple && index < count; index++)
        PyTuple_SET_ITEM(tuple, index, Py_NewRef(works[index]));
    return succeeded(PyObject_CallMethod(works[0]->group->data_path, "wait", "Nd", tuple, seconds));
}

static bool wait_for(Work *work, uint64_t deadline) {
    return wait_for_any(&work, 1, deadline);
}

static bool cancel(Work *work) {
    return succeeded(PyObject_CallMethod(work->group->data_path, "cancel", "O", work));
}

static bool poll_once(Work *work) {
    return wait_for(work, 0);
}

static bool hand_over(Work *work, bool Py_UNUSED(urgent)) {
    return succeeded(PyObject_CallMethod(work->group->data_path, "hand_over", "O", work));
}

static void abort_group(Group *group, const cr_call *call) {
    char text[CR_DESCRIPTION_BYTES];
    cr_describe(call, text);
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    succeeded(PyObject_CallMethod(group->data_path, "abort", "N", PyUnicode_FromFormat("%s", text)));
    PyErr_Restore(type, error, traceback);
}

const backend python_backend = {check,
                                submit,
                                wait_for,
                                poll_once,
                                hand_over,
                                .abort = abort_group,
                                .cancel = cancel,
                                .wait_any = wait_for_any};

static Work *as_plan(PyObject *argument) {
    Work *work = Py_IS_TYPE(argument, &WorkType) ? (Work *)argument : NULL;
    if (work && (work->group->backend == &python_backend || work->op.call.reduction == USER_REDUCTION))
        return work;
    return (Work *)PyErr_Format(PyExc_TypeError, "expected a call of a back end that is written in Python");
}

/* An array that keeps the plan alive. */
static PyObject *bytes_of(Work *work, char *data, size_t bytes) {
    PyObject *array =
        PyArray_SimpleNewFromData(1, &(npy_intp){(npy_intp)bytes}, NPY_UINT8, bytes ? data : (char *)work);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(work)))
        Py_CLEAR(array);
    return array;
}

static PyObject *span_as_tuple(Work *work, const cr_span *span) {
    return Py_BuildValue("NK", bytes_of(work, span->data, span->bytes), (unsigned long long)span->form);
}

static PyObject *list_spans(Work *work, const cr_span *first, const cr_span *end) {
    PyObject *spans = PyList_New(end - first);
    for (const cr_span *span = first; spans && span < end; span++) {
        PyObject *item = span_as_tuple(work, span);
        if (item)
            PyList_SET_ITEM(spans, span - first, item);
        else
            Py_CLEAR(spans);
    }
    return spans;
}

static PyObject *list_result_types(const Work *work) {
    PyObject *names = PyList_New(0);
    for (const view *array = work->views; names && array < work->views + work->view_count; array++) {
        if (!(array->role & RESULT))
            continue;
        PyObject *type = Py_BuildValue("Nn", PyUnicode_FromFormat("%s", array->element->name),
                                       (Py_ssize_t)array->element->bytes);
        if (!type || PyList_Append(names, type))
            Py_CLEAR(names);
        Py_XDECREF(type);
    }
    return names;
}

static PyObject *read_plan(PyObject *Py_UNUSED(module), PyObject *argument) {
    Work *work = as_plan(argument);
    if (!work)
        return NULL;
    const cr_op *op = &work->op;
    const cr_span *end = op->send + (size_t)work->stream_count * (size_t)op->width;
    char text[CR_DESCRIPTION_BYTES];
    cr_describe(&op->call, text);
    return Py_BuildValue("ssiLKNiNNN", cr_kind_names[op->call.kind],
                         op->call.reduction == USER_REDUCTION ? NULL : cr_reduction_names[op->call.reduction],
                         op->root, (long long)op->call.tag, (unsigned long long)op->call.signature,
                         PyUnicode_FromFormat("%s", text), op->width,
                         list_spans(work, op->send, op->recv == op->send ? end : op->recv),
                         list_spans(work, op->recv, end), list_result_types(work));
}

static PyObject *stage_plan(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *argument;
    int unpack;
    Work *work = PyArg_ParseTuple(args, "Op", &argument, &unpack) ? as_plan(argument) : NULL;
    if (!work)
        return NULL;
    if (work->op.stage_count) {
        PyThreadState *thread = PyEval_SaveThread();
        cr_stage_step(&work->op, unpack, SIZE_MAX);
        PyEval_RestoreThread(thread);
    }
    Py_RETURN_NONE;
}

/* Returns whether the call has another collective, which read_plan then gives. */
static PyObject *advance_plan(PyObject *Py_UNUSED(module), PyObject *argument) {
    Work *work = as_plan(argument);
    if (!work)
        return NULL;
    cr_step step = work->op.next_step ? work->op.next_step(&work->op) : CR_FINISHED;
    return step == CR_FAILED ? PyErr_NoMemory() : PyBool_FromLong(step == CR_ADVANCED);
}

static PyObject *end_plan(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *argument;
    int failed;
    Work *work = PyArg_ParseTuple(args, "Op", &argument, &failed) ? as_plan(argument) : NULL;
    if (!work)
        return NULL;
    if (!cr_op_ended(&work->op))
        cr_op_end(&work->op, failed);
    Py_RETURN_NONE;
}

static PyObject *read_message(PyObject *Py_UNUSED(module), PyObject *argument) {
    Work *work = as_plan(argument);
    uint32_t flags = work ? work->op.message.flags : 0;
    return work ? Py_BuildValue("NNN", PyBool_FromLong(flags & CR_ANY_TAG), PyBool_FromLong(flags & CR_PROBE),
                                PyBool_FromLong(flags & CR_SIDE_MESSAGE))
                : NULL;
}

/* Gives a receive its envelope. Returns where the bytes go, or None if the message does not fit. */
static PyObject *match_message(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *argument;
    int member;
    long long tag;
    unsigned long long bytes, form;
    Work *work =
        PyArg_ParseTuple(args, "OiLKK", &argument, &member, &tag, &bytes, &form) ? as_plan(argument) : NULL;
    if (!work)
        return NULL;
    cr_message *message = &work->op.message;
    message->envelope =
        (cr_envelope){.member = member, .tag = tag, .bytes = bytes, .dtype = (uint32_t)(form >> 32)};
    if (message->flags & CR_PROBE)
        return bytes_of(work, NULL, 0);
    if (!cr_message_fits(&work->op, message->envelope))
        Py_RETURN_NONE;
    if (bytes > work->op.recv->bytes && !(message->allocated = block_allocate(bytes)))
        return raise_lacking(bytes);
    cr_trim_stage(&work->op);
    return bytes_of(work, message->allocated ? message->allocated : work->op.recv->data, bytes);
}

static PyObject *cancel_message(PyObject *Py_UNUSED(module), PyObject *argument) {
    Work *work = as_plan(argument);
    if (work)
        work->op.message.cancelled = true;
    return work ? Py_NewRef(Py_None) : NULL;
}

static PyObject *describe_size(PyObject *Py_UNUSED(module), PyObject *args) {
    unsigned long long bytes, form;
    char text[CR_SIZE_TEXT_BYTES];
    if (!PyArg_ParseTuple(args, "KK", &bytes, &form))
        return NULL;
    cr_describe_size(bytes, (uint32_t)(form >> 32), text);
    return decode_text(text);
}

static PyObject *describe_mismatch(PyObject *Py_UNUSED(module), PyObject *args) {
    int calls_differ;
    const char *call, *peer_call;
    unsigned long long number, own[2], other[2];
    cr_fault fault;
    cr_error error;
    if (!PyArg_ParseTuple(args, "pK(isKK)(isKK)", &calls_differ, &number, &fault.rank, &call, &own[0],
                          &own[1], &fault.peer, &peer_call, &other[0], &other[1]))
        return NULL;
    fault.kind = calls_differ ? CR_FAULT_CALL : CR_FAULT_PIECE;
    fault.number = number;
    fault.expected = (cr_piece){own[0], own[1]};
    fault.sent = (cr_piece){other[0], other[1]};
    cr_explain_mismatch(&fault, call, peer_call, &error);
    return decode_text(error.text);
}

static cr_reduce_fn *fold_named(const Group *group, const element *type, const char *reduction) {
    for (int index = 0; type && type->type >= 0 && index < CR_REDUCTION_COUNT; index++)
        if (!strcmp(cr_reduction_names[index], reduction))
            return group->kernels->reduce[type->type][index];
    return NULL;
}

static bool is_flat(PyObject *array, npy_intp bytes) {
    return PyArray_Check(array) && PyArray_IS_C_CONTIGUOUS((PyArrayObject *)array) &&
           PyArray_NBYTES((PyArrayObject *)array) == bytes;
}

static PyObject *fold_arrays(PyObject *Py_UNUSED(module), PyObject *args) {
    Group *group;
    unsigned int id;
    const char *reduction;
    PyArrayObject *target;
    PyObject *arrays;
    if (!PyArg_ParseTuple(args, "O!IsO!O!", &GroupType, &group, &id, &reduction, &PyArray_Type, &target,
                          &PyTuple_Type, &arrays))
        return NULL;
    const element *type = element_with_id(id);
    cr_reduce_fn *fold = fold_named(group, type, reduction);
    npy_intp bytes = PyArray_NBYTES(target);
    Py_ssize_t count = PyTuple_GET_SIZE(arrays);
    bool valid = fold && count && (size_t)bytes % type->bytes == 0 && PyArray_ISCARRAY(target);
    for (Py_ssize_t index = 0; valid && index < count; index++)
        valid = is_flat(PyTuple_GET_ITEM(arrays, index), bytes);
    if (!valid)
        return PyErr_Format(PyExc_ValueError, "expected a reduction of flat arrays of one length");
    const char **sources = PyMem_New(const char *, (size_t)count);
    if (!sources)
        return PyErr_NoMemory();
    for (Py_ssize_t index = 0; index < count; index++)
        sources[index] = PyArray_BYTES((PyArrayObject *)PyTuple_GET_ITEM(arrays, index));
    char *data = PyArray_BYTES(target);

    PyThreadState *thread = PyEval_SaveThread();
    if (bytes)
        cr_reduce_in_default_mode(fold, &data, 1, sources, (int)count, (size_t)bytes);
    PyEval_RestoreThread(thread);
    PyMem_Free(sources);
    Py_RETURN_NONE;
}

static void start_exit_alarm(void) {
    signal(SIGALRM, SIG_DFL);
    alarm(EXIT_SECONDS);
}

/* Bounds what an engine does once Python has ended; the program's own exit handlers come before that. */
static PyObject *limit_exit(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    static bool registered;
    registered = registered || Py_AtExit(start_exit_alarm) == 0;
    Py_RETURN_NONE;
}

PyMethodDef plan_functions[] = {
    {"read_message", read_message, METH_O, NULL},
    {"match_message", match_message, METH_VARARGS, NULL},
    {"cancel_message", cancel_message, METH_O, NULL},
    {"describe_size", describe_size, METH_VARARGS, NULL},
    {"advance_plan", advance_plan, METH_O, NULL},
    {"end_plan", end_plan, METH_VARARGS, NULL},
    {"limit_exit", limit_exit, METH_NOARGS, NULL},
    {"read_plan", read_plan, METH_O, NULL},
    {"stage_plan", stage_plan, METH_VARARGS, NULL},
    {"describe_mismatch", describe_mismatch, METH_VARARGS, NULL},
    {"fold", fold_arrays, METH_VARARGS, NULL},
    {0},
};
