#include "python/work/handle.h"
#include "python/parameters.h"
#include "python/work/operation.h"
#include "python/work/tracker.h"

static PyObject *describe(Work *work, PyObject *Py_UNUSED(unused)) {
    char text[CR_DESCRIPTION_BYTES];
    cr_call call = work->op.call;
    if (work_is_message(work) && work->op.root != CR_ANY_RANK)
        call.root = work->group->world_ranks[work->op.root]; /* the engine has its local rank */
    cr_describe(&call, text);
    return PyUnicode_FromFormat("%s", text);
}

static bool wait_until_ended(Work *work, PyObject *timeout) {
    uint64_t deadline;
    if (!parse_deadline(timeout, &deadline))
        return false;
    bool undisturbed = await_unparked(work, deadline) && (work->parked || tracker_wait(work, deadline));
    if (cr_op_ended(&work->op)) {
        if (undisturbed)
            tracker_observe(work);
        return undisturbed && work_finish(work);
    }
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    undisturbed &= work->parked || work->group->backend->hand_over(work, true);
    if (type)
        PyErr_Restore(type, error, traceback);
    PyObject *description = undisturbed ? describe(work, NULL) : NULL;
    if (description)
        PyErr_Format(PyExc_TimeoutError, "%U is still pending after waiting for %S", description, timeout);
    Py_XDECREF(description);
    return false;
}

bool work_succeeds(Work *work, PyObject *timeout) {
    return wait_until_ended(work, timeout) && (!(work_failed(work) || work->error) || work_raise(work));
}

static PyObject *work_wait(Work *work, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    static parameters expected = {"wait()", 0, {"timeout"}, {0}};
    PyObject *given[MAX_PARAMETERS];
    return parse_arguments(&expected, args, count, keywords, given) && work_succeeds(work, given[0])
               ? Py_NewRef(Py_True)
               : NULL;
}

static PyObject *work_is_completed(Work *work, PyObject *Py_UNUSED(unused)) {
    if (!cr_op_ended(&work->op) && !work->parked && !work->group->backend->poll(work))
        return NULL;
    return PyBool_FromLong(cr_op_ended(&work->op));
}

static PyObject *work_exception(Work *work, PyObject *Py_UNUSED(unused)) {
    if (!cr_op_ended(&work->op))
        Py_RETURN_NONE;
    tracker_observe(work);
    return work_finish(work) ? work_error(work) : NULL;
}

static PyObject *work_result(Work *work, PyObject *Py_UNUSED(unused)) {
    if (!work_succeeds(work, NULL))
        return NULL;
    if (work->value)
        return PySequence_List(work->value);
    PyObject *outputs = PyList_New(0);
    for (int index = 0; outputs && index < work->view_count && !work->op.message.cancelled; index++)
        if ((work->views[index].role & RESULT) && PyList_Append(outputs, work->views[index].source))
            Py_CLEAR(outputs);
    return outputs;
}

/* Passes what a call with a new result returns through the function. Returns the Work. */
static PyObject *work_then(Work *work, PyObject *function) {
    if (!work->finish || work->then)
        return PyErr_Format(PyExc_ValueError, "the call has no result that is still to be made");
    work->then = Py_NewRef(function);
    return Py_NewRef(work);
}

static bool has_received(Work *work, const char *what) {
    if (work->op.call.kind != CR_RECV)
        return PyErr_Format(PyExc_ValueError, "only the Work of an irecv has a %s", what);
    /* The envelope is known also if the object in it cannot be unpickled. */
    return wait_until_ended(work, NULL) && (!work_failed(work) || work_raise(work)) &&
           (!work->op.message.cancelled ||
            PyErr_Format(PyExc_ValueError, "the receive was cancelled, so it has no %s", what));
}

static PyObject *work_source_rank(Work *work, PyObject *Py_UNUSED(unused)) {
    return has_received(work, "source rank") ? work_sender(work) : NULL;
}

static PyObject *work_tag(Work *work, PyObject *Py_UNUSED(unused)) {
    return has_received(work, "tag") ? PyLong_FromLongLong(work->op.message.envelope.tag) : NULL;
}

static PyObject *work_cancel(Work *work, PyObject *Py_UNUSED(unused)) {
    if (work->op.call.kind != CR_RECV || cr_op_ended(&work->op))
        Py_RETURN_FALSE;
    if (!work->group->backend->cancel(work))
        return NULL;
    if (work->op.message.cancelled)
        tracker_observe(work);
    return PyBool_FromLong(work->op.message.cancelled);
}

static PyObject *work_get_future(Work *work, PyObject *Py_UNUSED(unused)) {
    return PyObject_CallMethod((PyObject *)work->group->tracker, "future_of", "O", work);
}

static PyObject *work_await(Work *work) {
    return PyObject_CallMethod((PyObject *)work->group->tracker, "awaiter_of", "O", work);
}

static PyObject *work_repr(Work *work) {
    PyObject *description = describe(work, NULL);
    const char *state = work_failed(work) || work->error ? "failed"
                        : !cr_op_ended(&work->op)        ? "pending"
                        : work->op.message.cancelled     ? "cancelled"
                                                         : "done";
    PyObject *text = description ? PyUnicode_FromFormat("<Work %U: %s>", description, state) : NULL;
    Py_XDECREF(description);
    return text;
}

static PyObject *get_group(Work *work, void *Py_UNUSED(closure)) {
    return Py_NewRef(work->group);
}

static PyObject *get_kind(Work *work, void *Py_UNUSED(closure)) {
    return PyUnicode_FromString(cr_kind_names[work->op.call.kind]);
}

static PyObject *get_ended(Work *work, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(cr_op_ended(&work->op));
}

static PyObject *get_tracker(Work *work, void *Py_UNUSED(closure)) {
    return Py_NewRef(work->group->tracker ? (PyObject *)work->group->tracker : Py_None);
}

static PyObject *get_watched(Work *work, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(cr_op_state(&work->op) & CR_OP_WATCHED);
}

#define PLAIN_METHOD(name, text) {#name, METHOD(work_##name), METH_NOARGS, #name "($self, /)\n--\n\n" text}

static PyMethodDef methods[] = {
    ENTRY("wait", work_wait, "$self, /, timeout=None",
          "Wait for the call and return True, or raise its error.\n\n"
          "If `timeout` passes first, raise a plain TimeoutError and leave the call pending."),
    PLAIN_METHOD(is_completed, "Whether the call has ended, well or not."),
    PLAIN_METHOD(exception, "The error of a call that has failed, else None. Does not wait."),
    PLAIN_METHOD(result, "Wait, and return the list of the call's output arrays."),
    PLAIN_METHOD(get_future,
                 "A future of the result. Its callbacks may run on another thread, and may make calls."),
    PLAIN_METHOD(source_rank, "Wait for an irecv, and return the sender's world rank."),
    PLAIN_METHOD(tag, "Wait for an irecv, and return the tag of its message."),
    PLAIN_METHOD(
        cancel,
        "Withdraw a receive that has matched nothing, and say whether it was. Its result is then `[]`."),
    {"_then", METHOD(work_then), METH_O, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"_group", (getter)get_group, NULL, NULL, NULL},     {"_kind", (getter)get_kind, NULL, NULL, NULL},
    {"_tracker", (getter)get_tracker, NULL, NULL, NULL}, {"_watched", (getter)get_watched, NULL, NULL, NULL},
    {"_ended", (getter)get_ended, NULL, NULL, NULL},     {0},
};

void add_handle_methods(PyTypeObject *type) {
    static PyAsyncMethods awaitable = {.am_await = (unaryfunc)work_await};
    type->tp_repr = (reprfunc)work_repr;
    type->tp_as_async = &awaitable;
    type->tp_methods = methods;
    type->tp_getset = properties;
}
