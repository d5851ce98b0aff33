/* Issuing a planned call, waiting for it, and the handle of an async one. */
#include "python/binding.h"

#include <math.h>

#define REAP_ALWAYS_BELOW 64
#define LARGEST_SPARE (64 << 10)

static bool failed(const Work *work) {
    return cr_op_state(&work->op) & CR_OP_FAILED;
}

static bool is_message(const Work *work) {
    return work->op.call.kind == CR_SEND || work->op.call.kind == CR_RECV;
}

void work_reap(Job *job, bool failures_too) {
    Work *ended = NULL;
    for (Work **link = &job->in_flight, *work; (work = *link);) {
        if (!cr_op_ended(&work->op) || (failed(work) && !work->observed && !failures_too)) {
            link = &work->older;
            continue;
        }
        *link = work->older;
        work->older = ended;
        ended = work;
        job->in_flight_count--;
    }
    /* With many pending, look again only once their number has doubled. */
    job->reap_at = job->in_flight_count < REAP_ALWAYS_BELOW ? 0 : 2 * job->in_flight_count;
    while (ended) { /* only now, since freeing an array can run any code */
        Work *work = ended;
        ended = work->older;
        Py_DECREF(work);
    }
}

static void reap_if_cheap(Job *job) {
    if (job && job->in_flight && job->in_flight_count >= job->reap_at)
        work_reap(job, false);
}

/* True when the call has ended or the deadline has passed; false with a signal handler's exception. */
static bool await_end(Work *work, uint64_t deadline) {
    cr_op *op = &work->op;
    Group *group = work->group;
    cr_backoff backoff = {0};
    for (bool first = true; !cr_op_ended(op); first = false) {
        if (group->job->state == JOB_FORKED)
            return group_usable(group);
        if (!first && deadline == CR_NEVER)
            atomic_fetch_or(&op->run.state, CR_OP_AWAITED);
        group->job->users++;
        PyThreadState *thread = PyEval_SaveThread();
        cr_wait_result result = cr_wait(op, &backoff, deadline);
        PyEval_RestoreThread(thread);
        group->job->users--;
        if (result == CR_WAIT_OVER)
            break;
        if (PyErr_CheckSignals())
            return false;
        if (result == CR_WAIT_RESERVED) {
            PyObject *filled = PyObject_CallMethod((PyObject *)group, "_fill_reserved", NULL);
            if (!filled)
                return false;
            Py_DECREF(filled);
        }
        if (deadline != CR_NEVER && cr_now() >= deadline)
            break;
    }
    return true;
}

static bool play_fake(Work *work) {
    cr_op *op = &work->op;
    const Group *group = work->group;
    cr_stage_step(op, false, SIZE_MAX);
    cr_run_locally(op, group->rank, group->size);
    cr_stage_step(op, true, SIZE_MAX);
    op->run.sender = group->world_ranks[op->root == CR_ANY_RANK ? (group->rank + 1) % group->size : op->root];
    atomic_store(&op->run.state, CR_OP_ENDED);
    return true;
}

static bool make_room_in_flight(Job *job) {
    if (job->in_flight_count >= MAX_IN_FLIGHT)
        work_reap(job, false);
    if (job->in_flight_count >= MAX_IN_FLIGHT)
        return PyErr_Format(PyExc_RuntimeError,
                            "%d async calls are pending, which is the limit; wait for some first",
                            MAX_IN_FLIGHT);
    return job->state != JOB_OPEN || cr_progress_start(job->engine) || PyErr_SetFromErrno(PyExc_OSError);
}

static bool submit(Work *work, bool async) {
    Group *group = work->group;
    Job *job = group->job;
    cr_op *op = &work->op;
    if (op->stage_count && is_message(work)) {
        PyThreadState *thread = PyEval_SaveThread();
        cr_stage_step(op, false, SIZE_MAX);
        PyEval_RestoreThread(thread);
    }
    if (group->seats && is_message(work) && op->root != CR_ANY_RANK)
        op->call.root = group->seats[op->root];
    reap_if_cheap(job);
    /* Code may have run since the group was looked up. From this check on, none does. */
    if ((async && !make_room_in_flight(job)) || !group_usable(group))
        return false;
    bool takes_place =
        group->place && group->place_thread == PyThread_get_thread_ident() && !is_message(work);
    if (!cr_submit(&group->queue, op, takes_place ? &group->place->op : NULL, !async))
        return raise_shortage("a lane for messages", job->engine->mailbox.tuning.lane_bytes);
    if (async && (!cr_op_ended(op) || failed(work))) {
        work->older = job->in_flight;
        job->in_flight = (Work *)Py_NewRef(work);
        job->in_flight_count++;
        cr_hand_over(op, cr_op_heavy(op));
    }
    if (takes_place) {
        cr_progress_poke(job->engine, false); /* calls may have queued up behind it */
        Py_CLEAR(group->place);
    }
    return true;
}

static PyObject *sender_of(const Work *work) {
    const Group *group = work->group;
    for (int member = 0; group->seats && member < group->size; member++)
        if (group->seats[member] == work->op.run.sender)
            return PyLong_FromLong(group->world_ranks[member]);
    return PyLong_FromLong(work->op.run.sender);
}

static PyObject *finish_blocking(Work *work) {
    if (!await_end(work, CR_NEVER)) {
        /* The caller gets its arrays back, so the call cannot go on. */
        if (!cr_op_ended(&work->op) && work->group->job->state == JOB_OPEN)
            cr_engine_break_group(&work->group->queue, CR_FAULT_INTERRUPTED);
        return NULL;
    }
    if (failed(work))
        return group_raise(work->group);
    return work->op.call.kind == CR_RECV ? sender_of(work) : Py_NewRef(Py_None);
}

PyObject *work_issue(Work *work, PyObject *async_argument) {
    int async = async_argument ? PyObject_IsTrue(async_argument) : false;
    PyObject *result = NULL;
    if (async >= 0 && plan_finish(work)) {
        const Group *group = work->group;
        if (!group->job && group->spans_hosts)
            result = hand_over(work, async);
        else if (group->job ? submit(work, async) : play_fake(work))
            result = async ? Py_NewRef(work) : finish_blocking(work);
    }
    Py_DECREF(work);
    return result;
}

/* After a failure a peer may not have noticed yet, and may go on using an array that was offered to it. A
 * collective's mismatch is found before any use, except by the readers of a broadcast; a message's, which
 * has no number, can break the group at any moment. */
static bool still_lent(const Work *work) {
    if (!work->op.run.exposed || !failed(work))
        return false;
    const cr_fault *fault = &work->group->core.fault;
    bool found_early = fault->number && (fault->kind == CR_FAULT_CALL || fault->kind == CR_FAULT_PIECE);
    return !found_early || work->op.call.kind == CR_BROADCAST || is_message(work);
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
    for (int index = still_lent(work) ? work->view_count : 0; index < work->view_count; index++)
        view_release(&work->views[index]);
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
    bool undisturbed = await_end(work, deadline);
    if (cr_op_ended(&work->op)) {
        work->observed |= undisturbed;
        if (undisturbed)
            reap_if_cheap(work->group->job);
        return undisturbed;
    }
    atomic_fetch_and(&work->op.run.state, ~CR_OP_AWAITED);
    if (work->group->job->state == JOB_OPEN)
        cr_hand_over(&work->op, true);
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
    return failed(work) ? group_raise(work->group) : Py_NewRef(Py_True);
}

static PyObject *work_is_completed(Work *work, PyObject *Py_UNUSED(unused)) {
    if (!cr_op_ended(&work->op)) {
        if (work->group->job->state == JOB_FORKED && !group_usable(work->group))
            return NULL;
        cr_poll(&work->op);
    }
    return PyBool_FromLong(cr_op_ended(&work->op));
}

static PyObject *work_exception(Work *work, PyObject *Py_UNUSED(unused)) {
    if (!failed(work))
        Py_RETURN_NONE;
    work->observed = true;
    return PyObject_CallMethod((PyObject *)work->group, "_error", NULL);
}

static bool wait_for_success(Work *work) {
    return wait_until_ended(work, NULL) && (!failed(work) || group_raise(work->group));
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
    return PyObject_CallMethod((PyObject *)work->group, "_future_of", "O", work);
}

static PyObject *work_await(Work *work) {
    return PyObject_CallMethod((PyObject *)work->group, "_awaiter_of", "O", work);
}

/* Asks for a notice when the call ends, and returns whether it has already. */
static PyObject *work_watch(Work *work, PyObject *Py_UNUSED(unused)) {
    if (atomic_fetch_or(&work->op.run.state, CR_OP_NOTIFY) & CR_OP_ENDED)
        Py_RETURN_TRUE;
    if (work->group->job->state == JOB_FORKED && !group_usable(work->group))
        return NULL;
    cr_hand_over(&work->op, true);
    Py_RETURN_FALSE;
}

static PyObject *work_repr(Work *work) {
    PyObject *description = describe(work, NULL);
    const char *state = failed(work) ? "failed" : cr_op_ended(&work->op) ? "done" : "pending";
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
    {"_watch", METHOD(work_watch), METH_NOARGS, NULL},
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
