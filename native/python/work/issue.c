#include "python/work/issue.h"
#include "python/arrays/results.h"
#include "python/work/operation.h"
#include "python/work/tracker.h"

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
