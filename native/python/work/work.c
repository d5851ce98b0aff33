#include "python/work/work.h"
#include "python/arrays/results.h"
#include "python/work/change.h"
#include "python/work/payloads.h"
#include "python/work/replica.h"

#define LARGEST_SPARE (64 << 10)

static Work *spare; /* the last one freed; it is too large for Python's fast allocator */

Work *work_allocate(size_t storage_bytes) {
    Work *work = spare;
    if (!work || (size_t)Py_SIZE(work) < storage_bytes)
        return PyObject_GC_NewVar(Work, &WorkType, (Py_ssize_t)storage_bytes);
    spare = NULL;
    return (Work *)PyObject_InitVar((PyVarObject *)work, &WorkType, Py_SIZE(work));
}

/* Frees what the call needed for making its result. */
static void drop_payloads(Work *work) {
    struct exchange *payloads = work->exchange;
    struct replica *replica = work->replica;
    work->exchange = NULL;
    work->replica = NULL;
    if (payloads)
        payloads_free(payloads, !work_failed(work));
    if (replica)
        replica_free(replica, !work_failed(work));
}

/* The copies of the inputs of a gather would together be a second result, and so go if that is not kept. */
static void drop_snapshot(Work *work) {
    if (work->snapshot)
        block_release(work->snapshot, work->op.bytes > MOST_KEPT + SMALLEST_KEPT ? DISCARD
                                      : work->borrowed                           ? KEEP_IF_ROOM
                                                                                 : KEEP);
    work->snapshot = NULL;
}

/* The collector only knows a Work that holds an error. */
static int work_traverse(Work *work, visitproc visit, void *arg) {
    Py_VISIT(work->error);
    return 0;
}

static CR_HOT void work_dealloc(Work *work) {
    if (work->error)
        PyObject_GC_UnTrack(work);
    const backend *backend = work->group->backend;
    bool leak = work->op.run.exposed && backend->peers_may_read && backend->peers_may_read(work);
    for (view *array = work->views; array < work->views + work->view_count && !leak; array++)
        view_release(array);
    if ((work->exchange || work->replica) && !leak)
        drop_payloads(work);
    if (work->snapshot || work->op.message.allocated || work->lengths || work->op.stages ||
        work->planned) { /* seldom */
        drop_snapshot(work);
        block_free(leak ? NULL : work->op.message.allocated);
        PyMem_Free(work->lengths);
        Py_XDECREF(work->planned);
        PyMem_Free(work->op.stages);
    }
    Py_XDECREF(work->value);
    Py_XDECREF(work->error);
    Py_XDECREF(work->then);
    Py_DECREF(work->group);
    if (Py_SIZE(work) <= LARGEST_SPARE) {
        if (spare)
            PyObject_GC_Del(spare);
        spare = work;
    } else {
        PyObject_GC_Del(work);
    }
}

CR_NOINLINE void work_snapshot_input(Work *work) {
    const view *input = work->borrowed;
    if (!input)
        return;
    work->borrowed = NULL;
    memcpy(work->snapshot + work->consumed, input->data + work->consumed, input->bytes - work->consumed);
    if (work->replica)
        relocate(&work->replica->input, input, work->snapshot);
    for (int span = 0; span < work->stream_count * work->op.width; span++)
        relocate(&work->op.send[span].data, input, work->snapshot);
    if (work->exchange)
        payloads_relocate(work->exchange, input, work->snapshot);
}

/* Where ranks share cores, the peers of a large call are usually just waiting for their turns. */
static CR_NOINLINE bool run_or_detach(Work *work) {
    Group *group = work->group;
    size_t bytes = work->borrowed->bytes;
    bool waits = group->patience_per_kib && work->has_turn &&
                 bytes >= group->smallest_shared / (size_t)group->size / 4;
    if (waits && !group->backend->wait(work, cr_now() + (bytes >> 10) * group->patience_per_kib)) {
        if (!cr_op_ended(&work->op))
            group->backend->abort(group, &work->op.call);
        return false;
    }
    if (!cr_op_ended(&work->op))
        group->backend->run_or_detach(work);
    return true;
}

bool work_submit(Work *work, bool async) {
    const backend *backend = work->group->backend;
    work->op.call.inner_steps = work->group->inner_steps;
    if (!backend->run_or_detach)
        work_snapshot_input(work);
    if (!BACKEND_CALL(backend, submit, work, async))
        return false;
    if (work->borrowed && !cr_op_ended(&work->op))
        return run_or_detach(work);
    return true;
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
    drop_payloads(work);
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

CR_NOINLINE PyObject *work_sender(const Work *work) {
    return PyLong_FromLong(work->group->world_ranks[work->op.message.envelope.member]);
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
    drop_snapshot(work);
    Py_CLEAR(work->planned);
}

PyTypeObject WorkType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "collrt.Work",
    .tp_doc = "An async call. It advances while Python computes or sleeps, keeps its arrays alive, and\n"
              "finishes even if this handle is dropped. Leave its arrays alone until it has.\n"
              "`await work` gives its result.",
    .tp_basicsize = sizeof(Work),
    .tp_itemsize = 1,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_traverse = (traverseproc)work_traverse,
    .tp_dealloc = (destructor)work_dealloc,
};
