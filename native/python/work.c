/* Issuing a planned call, waiting for it, and the handle of an async one. */
#include "python/backend.h"

#include <math.h>

#define LARGEST_SPARE (64 << 10)

static PyObject *sender_of(const Work *work) {
    const backend *backend = work->group->backend;
    return PyLong_FromLong(backend->sender ? backend->sender(work) : work->op.run.sender);
}

static PyObject *issue_blocking(Work *work) {
    const backend *backend = work->group->backend;
    if (!backend->submit(work, false))
        return NULL;
    if (!cr_op_ended(&work->op) && !backend->wait(work, CR_NEVER)) {
        if (!cr_op_ended(&work->op)) /* the caller gets its arrays back, so the call cannot go on */
            backend->abandon(work);
        return NULL;
    }
    if (work_failed(work))
        return group_raise(work->group);
    return work->op.call.kind == CR_RECV ? sender_of(work) : Py_NewRef(Py_None);
}

static PyObject *issue_async(Work *work) {
    Group *group = work->group;
    if ((group->tracker && !tracker_has_room(group->tracker)) || !group->backend->submit(work, true))
        return NULL;
    if (group->tracker)
        tracker_add(group->tracker, work);
    return Py_NewRef(work);
}

PyObject *work_issue(Work *work, PyObject *async_argument) {
    int async = async_argument ? PyObject_IsTrue(async_argument) : false;
    CallTracker *tracker = work->group->tracker;
    if (tracker && atomic_load_explicit(&tracker->ended, memory_order_relaxed))
        tracker_collect(tracker);
    PyObject *result = async < 0 || !plan_finish(work) ? NULL
                       : async                         ? issue_async(work)
                                                       : issue_blocking(work);
    Py_DECREF(work);
    return result;
}

void work_release_inputs(Work *work) {
    for (view *array = work->views; array < work->views + work->view_count && !work_failed(work); array++) {
        if (!(array->role & RESULT))
            Py_CLEAR(array->source);
        Py_CLEAR(array->owner);
        Py_CLEAR(array->packed);
    }
}

static Work *spare; /* the last one freed; it is too large for Python's fast allocator */

Work *work_allocate(size_t storage_bytes) {
    Work *work = spare;
    if (!work || (size_t)Py_SIZE(work) < storage_bytes)
        return PyObject_NewVar(Work, &WorkType, (Py_ssize_t)storage_bytes);
    spare = NULL;
    return (Work *)PyObject_InitVar((PyVarObject *)work, &WorkType, Py_SIZE(work));
}

static void work_dealloc(Work *work) {
    const backend *backend = work->group->backend;
    bool leak = work->op.run.exposed && backend->peers_may_read && backend->peers_may_read(work);
    for (view *array = work->views; array < work->views + work->view_count && !leak; array++)
        view_release(array);
    PyMem_Free(work->op.stages);
    Py_DECREF(work->group);
    if (Py_SIZE(work) <= LARGEST_SPARE) {
        PyObject_Free(spare);
        spare = work;
    } else {
        PyObject_Free(work);
    }
}

static bool parse_deadline(PyObject *timeout, uint64_t *deadline) {
    *deadline = CR_NEVER;
    if (!timeout || timeout == Py_None)
        return true;
    PyObject *number = PyNumber_Check(timeout) || !PyObject_HasAttrString(timeout, "total_seconds")
                           ? Py_NewRef(timeout)
                           : PyObject_CallMethod(timeout, "total_seconds", NULL);
    double seconds = number ? PyFloat_AsDouble(number) : -1;
    Py_XDECREF(number);
    if (PyErr_Occurred())
        return false;
    if (isnan(seconds) || seconds < 0)
        return complain(PyExc_ValueError, named("timeout"), "must be zero or more seconds, not %R", timeout);
    if (seconds < 1e9)
        *deadline = cr_now() + (uint64_t)(seconds * 1e9);
    return true;
}

static PyObject *describe(Work *work, PyObject *Py_UNUSED(unused)) {
    char text[CR_DESCRIPTION_BYTES];
    cr_call call = work->op.call;
    if (work->op.root != CR_ANY_RANK)
        call.root = work->group->world_ranks[work->op.root]; /* a message may name a seat */
    cr_describe(&call, text);
    return PyUnicode_FromFormat("%s", text);
}

static bool wait_until_ended(Work *work, PyObject *timeout) {
    uint64_t deadline;
    if (!parse_deadline(timeout, &deadline))
        return false;
    bool undisturbed = tracker_wait(work, deadline);
    if (cr_op_ended(&work->op)) {
        if (undisturbed)
            tracker_observe(work);
        return undisturbed;
    }
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    undisturbed &= work->group->backend->hand_over(work, true);
    if (type)
        PyErr_Restore(type, error, traceback);
    PyObject *description = undisturbed ? describe(work, NULL) : NULL;
    if (description)
        PyErr_Format(PyExc_TimeoutError, "%U is still pending after waiting for %S", description, timeout);
    Py_XDECREF(description);
    return false;
}

static PyObject *work_wait(Work *work, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    static parameters expected = {"wait()", 0, {"timeout"}, {0}};
    PyObject *given[MAX_PARAMETERS];
    if (!parse_arguments(&expected, args, count, keywords, given) || !wait_until_ended(work, given[0]))
        return NULL;
    return work_failed(work) ? group_raise(work->group) : Py_NewRef(Py_True);
}

static PyObject *work_is_completed(Work *work, PyObject *Py_UNUSED(unused)) {
    if (!cr_op_ended(&work->op) && !work->group->backend->poll(work))
        return NULL;
    return PyBool_FromLong(cr_op_ended(&work->op));
}

static PyObject *work_exception(Work *work, PyObject *Py_UNUSED(unused)) {
    if (!work_failed(work))
        Py_RETURN_NONE;
    tracker_observe(work);
    return PyObject_CallMethod(work->group->communicator, "error", NULL);
}

static bool wait_for_success(Work *work) {
    return wait_until_ended(work, NULL) && (!work_failed(work) || group_raise(work->group));
}

static PyObject *work_result(Work *work, PyObject *Py_UNUSED(unused)) {
    PyObject *outputs = wait_for_success(work) ? PyList_New(0) : NULL;
    for (int index = 0; outputs && index < work->view_count; index++)
        if ((work->views[index].role & RESULT) && PyList_Append(outputs, work->views[index].source))
            Py_CLEAR(outputs);
    return outputs;
}

static PyObject *work_source_rank(Work *work, PyObject *Py_UNUSED(unused)) {
    if (work->op.call.kind != CR_RECV)
        return PyErr_Format(PyExc_ValueError, "only the Work of an irecv has a source rank");
    return wait_for_success(work) ? sender_of(work) : NULL;
}

static PyObject *work_get_future(Work *work, PyObject *Py_UNUSED(unused)) {
    return PyObject_CallMethod((PyObject *)work->group->tracker, "future_of", "O", work);
}

static PyObject *work_await(Work *work) {
    return PyObject_CallMethod((PyObject *)work->group->tracker, "awaiter_of", "O", work);
}

static PyObject *work_repr(Work *work) {
    PyObject *description = describe(work, NULL);
    const char *state = work_failed(work) ? "failed" : cr_op_ended(&work->op) ? "done" : "pending";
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

/* collrt/_api/work.py documents these. */
static PyMethodDef methods[] = {
    {"wait", METHOD(work_wait), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"is_completed", METHOD(work_is_completed), METH_NOARGS, NULL},
    {"exception", METHOD(work_exception), METH_NOARGS, NULL},
    {"result", METHOD(work_result), METH_NOARGS, NULL},
    {"source_rank", METHOD(work_source_rank), METH_NOARGS, NULL},
    {"get_future", METHOD(work_get_future), METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"_group", (getter)get_group, NULL, NULL, NULL},
    {"_kind", (getter)get_kind, NULL, NULL, NULL},
    {"_ended", (getter)get_ended, NULL, NULL, NULL},
    {0},
};

PyTypeObject WorkType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "collrt._native.Work",
    .tp_doc = "The handle of an async call; see collrt.Work.",
    .tp_basicsize = sizeof(Work),
    .tp_itemsize = 1,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)work_dealloc,
    .tp_repr = (reprfunc)work_repr,
    .tp_as_async = &(PyAsyncMethods){.am_await = (unaryfunc)work_await},
    .tp_methods = methods,
    .tp_getset = properties,
};
