/* Issuing a planned call on its group's back end, and the outcome of one that has ended. */
#include "python/work/exchange.h"

#define GIL_FREE_BYTES (64 << 10) /* from here, a copy is worth releasing the GIL for */

void copy_input(char *to, const char *from, size_t bytes) {
    PyThreadState *thread = bytes >= GIL_FREE_BYTES ? PyEval_SaveThread() : NULL;
    if (bytes)
        memcpy(to, from, bytes);
    if (thread)
        PyEval_RestoreThread(thread);
}

CR_NOINLINE void work_snapshot_input(Work *work) {
    const view *input = work->borrowed;
    if (!input)
        return;
    work->borrowed = NULL;
    memcpy(work->snapshot, input->data, input->bytes);
    for (int span = 0; span < work->stream_count * work->op.width; span++)
        relocate(&work->op.send[span].data, input, work->snapshot);
    if (work->exchange)
        exchange_relocate(work, input, work->snapshot);
}

bool work_submit(Work *work, bool async) {
    const backend *backend = work->group->backend;
    work->op.call.inner_steps = work->group->inner_steps;
    if (!backend->run_or_detach)
        work_snapshot_input(work);
    if (!BACKEND_CALL(backend, submit, work, async))
        return false;
    if (work->borrowed && !cr_op_ended(&work->op))
        backend->run_or_detach(work);
    return true;
}

PyObject *take_exception(void) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback)
        PyException_SetTraceback(error, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return error;
}

void work_keep_error(Work *work) {
    Py_XSETREF(work->error, take_exception());
    if (!PyObject_GC_IsTracked((PyObject *)work)) /* the error's traceback may come to hold the handle */
        PyObject_GC_Track(work);
}

PyObject *work_error(Work *work) {
    if (work->op.run.lacking && !work->error && !raise_lacking(work->op.run.lacking))
        work_keep_error(work);
    if (work->error || !work_failed(work))
        return Py_NewRef(work->error ? work->error : Py_None);
    return PyObject_CallMethod(work->group->communicator, "error", NULL);
}

PyObject *work_raise(Work *work) {
    PyObject *error = work_error(work);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

static PyObject *make_value(Work *work) {
    PyObject *value = work->finish(work);
    if (work->exchange)
        exchange_free(work);
    if (value && work->then)
        Py_SETREF(value, PyObject_CallOneArg(work->then, value));
    Py_CLEAR(work->then);
    if (!value || work->finishes_list)
        return value;
    PyObject *list = PyList_New(1);
    if (list)
        PyList_SET_ITEM(list, 0, value);
    else
        Py_DECREF(value);
    return list;
}

bool work_finish(Work *work) {
    while (work->finisher) { /* unpickling lets other threads run */
        if (work->finisher == PyThread_get_thread_ident())
            return PyErr_Format(PyExc_RuntimeError, "the call's result is needed while it is being made");
        if (!await_change(CR_NEVER))
            return false;
    }
    if (!work->finish || work_failed(work) || work->op.message.cancelled)
        return true;
    work->finisher = PyThread_get_thread_ident();
    if (!(work->value = make_value(work)))
        work_keep_error(work);
    work->finish = NULL;
    work->finisher = 0;
    announce_change();
    return true;
}

PyObject *work_sender(const Work *work) {
    return PyLong_FromLong(work->group->world_ranks[work->op.message.envelope.member]);
}

static PyObject *issue_blocking(Work *work) {
    const backend *backend = work->group->backend;
    if (!work_submit(work, false))
        return NULL;
    if (!cr_op_ended(&work->op) && !BACKEND_CALL(backend, wait, work, CR_NEVER)) {
        if (!cr_op_ended(&work->op)) /* the caller gets its arrays back, so the call cannot go on */
            backend->abort(work->group, &work->op.call);
        return NULL;
    }
    if (work_failed(work))
        return work->op.run.lacking ? raise_lacking(work->op.run.lacking) : group_raise(work->group);
    if (work->finish)
        return work->finish(work);
    return work->op.call.kind == CR_RECV ? work_sender(work) : Py_NewRef(Py_None);
}

static PyObject *issue_async(Work *work) {
    if (!work->parked && !work_submit(work, true))
        return NULL;
    if (work->group->tracker)
        tracker_add(work->group->tracker, work);
    return Py_NewRef(work);
}

static bool admit(Work *work, bool async) {
    Group *group = work->group;
    CallTracker *tracker = group->tracker;
    if (tracker && atomic_load_explicit(&tracker->ended, memory_order_relaxed))
        tracker_collect(tracker);
    if (async && tracker && !tracker_has_room(tracker))
        return false;
    /* Now, so that no shortage can come once the call has begun. */
    if (work->borrowed && !(work->snapshot = block_allocate(work->borrowed->bytes)))
        return raise_lacking(work->borrowed->bytes);
    return !(running_operations || group->holder) || work_is_message(work) || operation_admit(work, async);
}

CR_HOT PyObject *issue_planned_if(bool planned, Work *work, PyObject *async_argument) {
    if (!work)
        return NULL;
    int async = !planned ? -1 : async_argument ? PyObject_IsTrue(async_argument) : false;
    PyObject *result = NULL;
    if (async >= 0 && admit(work, async))
        result = async ? issue_async(work) : issue_blocking(work);
    else if (!work_is_message(work))
        fail_unissued(work->group, &work->op.call);
    Py_DECREF(work);
    return result;
}

void work_release_inputs(Work *work) {
    if (work_failed(work))
        return;
    for (view *array = work->views; array < work->views + work->view_count; array++) {
        if (!(array->role & RESULT))
            Py_CLEAR(array->source);
        Py_CLEAR(array->owner);
        Py_CLEAR(array->packed);
    }
    block_free(work->snapshot);
    work->snapshot = NULL;
}
