/* The back end of a group that spans hosts. Its messages go to the relay's session, as if on shared memory.
 * Its collectives go to methods of collrt/_backends/hosts, which read, stage and end a plan with the
 * functions here. */
#include "python/backends/backend.h"

#include <math.h>
#include <signal.h>
#include <unistd.h>

#include "kernels/float_mode.h"
#include "python/backends/relay.h"
#include "python/calls/user_reduction.h"

#define EXIT_SECONDS 5

/* Takes the reference, which may be NULL. */
static bool succeeded(PyObject *result) {
    Py_XDECREF(result);
    return result;
}

static SpanningGroup *spanning_of(const Group *group) {
    return (SpanningGroup *)group->data_path;
}

/* A fault is left to `submit`. */
static bool check(Group *group) {
    const EngineGroup *self = &spanning_of(group)->group;
    return (!self->closed && job_is_open(self->job)) || shm_backend.check(group);
}

static void abort_group(Group *group, const cr_call *call) {
    SpanningGroup *self = spanning_of(group);
    if (spanning_is_live(self))
        cr_spanning_abort(self->spanning, call);
    spanning_flush(self);
}

/* Only the program's own group has the data path as its communicator. The other is for a collective's pieces,
 * which are waited for at once. */
static bool submit_message(Work *work, bool async) {
    Group *group = work->group;
    SpanningGroup *self = spanning_of(group);
    bool is_piece = group->communicator != group->data_path;
    if (!spanning_flush(self) || !shm_backend.check(group))
        return false;
    cr_spanning_prepare(self->spanning, &work->op, is_piece);
    if (!shm_backend.submit(work, async && !is_piece))
        return false;
    cr_spanning_submitted(self->spanning, &work->op);
    if (spanning_flush(self))
        return true;
    if (work->op.message.flags & CR_PROBE)
        cr_withdraw(&work->op);
    else if (!cr_op_ended(&work->op)) /* the caller gets its array back */
        abort_group(group, &work->op.call);
    return false;
}

static bool submit(Work *work, bool async) {
    return work_is_message(work) ? submit_message(work, async)
                                 : succeeded(PyObject_CallMethod(work->group->data_path, "submit", "OO", work,
                                                                 async ? Py_True : Py_False));
}

/* For a function of shm_backend, which may have broken the group. */
static bool then_flush(const Work *work, bool undisturbed) {
    return spanning_flush(spanning_of(work->group)) && undisturbed;
}

static bool wait_for_any(Work *const *works, size_t count, uint64_t deadline) {
    Group *group = works[0]->group;
    size_t messages = 0;
    for (size_t index = 0; index < count; index++)
        messages += work_is_message(works[index]);
    if (messages == count)
        return then_flush(*works, count == 1 ? shm_backend.wait(*works, deadline)
                                             : shm_backend.wait_any(works, count, deadline));
    if (cr_session_forked(spanning_of(group)->group.job->session))
        return shm_backend.check(group);
    double seconds = deadline == CR_NEVER ? INFINITY : ((double)deadline - (double)cr_now()) / 1e9;
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t index = 0; tuple && index < count; index++)
        PyTuple_SET_ITEM(tuple, index, Py_NewRef(works[index]));
    return succeeded(messages
                         ? PyObject_CallMethod((PyObject *)group->tracker, "await_any", "Nd", tuple, seconds)
                         : PyObject_CallMethod(group->data_path, "wait", "Nd", tuple, seconds));
}

static bool wait_for(Work *work, uint64_t deadline) {
    return wait_for_any(&work, 1, deadline);
}

static bool poll_once(Work *work) {
    return work_is_message(work) ? then_flush(work, shm_backend.poll(work)) : wait_for(work, 0);
}

static bool hand_over(Work *work, bool urgent) {
    return !work_is_message(work) || shm_backend.hand_over(work, urgent);
}

static bool cancel(Work *work) {
    return shm_backend.cancel(work);
}

static bool probe_now(Work *work) {
    return then_flush(work, shm_backend.check(work->group) && shm_backend.probe_now(work));
}

const backend python_backend = {.check = check,
                                .submit = submit,
                                .wait = wait_for,
                                .poll = poll_once,
                                .hand_over = hand_over,
                                .abort = abort_group,
                                .cancel = cancel,
                                .wait_any = wait_for_any,
                                .probe_now = probe_now};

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
    {"advance_plan", advance_plan, METH_O, NULL},
    {"end_plan", end_plan, METH_VARARGS, NULL},
    {"limit_exit", limit_exit, METH_NOARGS, NULL},
    {"read_plan", read_plan, METH_O, NULL},
    {"stage_plan", stage_plan, METH_VARARGS, NULL},
    {"fold", fold_arrays, METH_VARARGS, NULL},
    {0},
};
