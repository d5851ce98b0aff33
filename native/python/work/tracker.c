/* CallTracker: a world's async calls, on any back end.
 *
 * It holds each call, and so its arrays, until the call has ended. Whichever thread ends one pushes it onto
 * a lock-free stack, which the next holder of the GIL empties. So nothing ever scans the pending calls. */
#include "python/work/tracker.h"

#include <sched.h>
#include <search.h>

#define MAX_PENDING (1 << 17)

unsigned this_process;
CallTracker *trackers;
static _Atomic bool collection_requested;
static _Thread_local bool collects_itself; /* this thread is inside a call of ours, and has no need to ask */

static void unlink_work(CallTracker *self, Work *work) {
    *(work->older ? &work->older->newer : &self->oldest) = work->newer;
    *(work->newer ? &work->newer->older : &self->newest) = work->older;
    work->listed = false;
    Py_DECREF(work);
}

/* A failure stays listed until somebody has seen it, for wait_all to report. */
static void retire(CallTracker *self, Work *work) {
    work->pending = false;
    self->pending--;
    PyObject *watchers = work->watchers;
    work->watchers = NULL;
    if (watchers && PyList_SetSlice(self->ready, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, watchers))
        PyErr_WriteUnraisable(watchers);
    if (watchers)
        sem_post(&self->wake_up);
    Py_XDECREF(watchers);
    Py_INCREF(work); /* freeing an input can run code that waits for this call, and so unlinks it */
    work_release_inputs(work);
    if (work->listed && (!work_failed(work) || work->observed))
        unlink_work(self, work);
    Py_DECREF(work);
}

CR_NOINLINE void tracker_collect(CallTracker *self) {
    /* Into a list of the tracker's own, since freeing an array can run code that comes back here. */
    Work *reversed = NULL, *work = atomic_exchange(&self->ended, NULL), *last = work;
    for (Work *next; work; reversed = work, work = next) {
        next = work->next_ended;
        work->next_ended = reversed;
    }
    if (reversed) {
        *(self->collected ? &self->last_collected->next_ended : &self->collected) = reversed;
        self->last_collected = last;
    }
    Py_INCREF(self);
    while ((work = self->collected)) {
        self->collected = work->next_ended;
        retire(self, work);
    }
    Py_DECREF(self);
}

static int collect_everywhere(void *Py_UNUSED(unused)) {
    atomic_store(&collection_requested, false);
    for (CallTracker *tracker = trackers; tracker;) {
        if (!atomic_load(&tracker->ended)) {
            tracker = tracker->next;
            continue;
        }
        tracker_collect(tracker);
        tracker = trackers; /* the list may have changed */
    }
    return 0;
}

/* Runs on any thread, without the GIL. The work may be freed from the push on, but not its tracker: the
 * group's closing comes first, and waits for the queue's lock. */
static void on_end(cr_op *op) {
    Work *work = work_of(op);
    CallTracker *self = work->group->tracker;
    bool watched = atomic_load(&op->run.state) & CR_OP_WATCHED;
    work->next_ended = atomic_load_explicit(&self->ended, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&self->ended, &work->next_ended, work)) {
    }
    if (watched)
        sem_post(&self->wake_up);
    else if (!collects_itself && Py_IsInitialized() && !atomic_exchange(&collection_requested, true) &&
             Py_AddPendingCall(collect_everywhere, NULL))
        atomic_store(&collection_requested, false);
}

int tracker_idle_threads(void) {
    int count = 0;
    for (const CallTracker *tracker = trackers; tracker; tracker = tracker->next)
        count += tracker->process == this_process ? tracker->idle_threads : 0;
    return count;
}

CR_NOINLINE bool tracker_has_room(CallTracker *self) {
    return self->pending < MAX_PENDING ||
           PyErr_Format(PyExc_RuntimeError,
                        "%d async calls are pending, which is the limit; wait for some first", MAX_PENDING);
}

CR_NOINLINE void tracker_add(CallTracker *self, Work *work) {
    static uint64_t issued;
    work->serial = ++issued;
    work->op.on_end = on_end;
    bool ended = cr_op_ended(&work->op) || (atomic_fetch_or(&work->op.run.state, CR_OP_NOTIFY) & CR_OP_ENDED);
    if (ended && !work_failed(work)) {
        work_release_inputs(work);
        return;
    }
    work->newer = NULL;
    *((work->older = self->newest) ? &self->newest->newer : &self->oldest) = work;
    self->newest = (Work *)Py_NewRef(work);
    work->listed = true;
    work->pending = !ended;
    self->pending += !ended;
}

bool tracker_wait(Work *work, uint64_t deadline) {
    if (cr_op_ended(&work->op))
        return true;
    collects_itself = true;
    bool undisturbed = work->group->backend->wait(work, deadline);
    collects_itself = false;
    return undisturbed;
}

bool tracker_wait_any(Work *const *works, size_t count, uint64_t deadline) {
    collects_itself = true;
    bool undisturbed = works[0]->group->backend->wait_any(works, count, deadline);
    collects_itself = false;
    if (undisturbed)
        tracker_collect(works[0]->group->tracker);
    return undisturbed;
}

void tracker_observe(Work *work) {
    CallTracker *self = work->group->tracker;
    work->observed = true;
    while (work->pending && self->process == this_process) {
        tracker_collect(self);
        if (work->pending) /* the thread that ended it is about to push it */
            sched_yield();
    }
    if (work->listed && !work->pending)
        unlink_work(self, work);
}

static PyObject *tracker_new(PyTypeObject *type, PyObject *Py_UNUSED(args), PyObject *Py_UNUSED(keywords)) {
    PyObject *ready = PyList_New(0);
    CallTracker *self = ready ? (CallTracker *)type->tp_alloc(type, 0) : NULL;
    if (!self) {
        Py_XDECREF(ready);
        return NULL;
    }
    self->ready = ready;
    self->process = this_process;
    sem_init(&self->wake_up, 0, 0);
    self->next = trackers;
    return (PyObject *)(trackers = self);
}

static void tracker_dealloc(CallTracker *self) {
    CallTracker **link = &trackers;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    tdestroy(self->written, free);
    Py_DECREF(self->ready);
    Py_TYPE(self)->tp_free(self);
}

PyObject *tracker_unfinished(CallTracker *self, PyObject *Py_UNUSED(unused)) {
    PyObject *works = PyList_New(0);
    tracker_collect(self);
    for (Work *work = self->oldest; works && work; work = work->newer)
        if (PyList_Append(works, (PyObject *)work))
            Py_CLEAR(works);
    return works;
}

static PyObject *count_pending(CallTracker *self, PyObject *Py_UNUSED(unused)) {
    tracker_collect(self);
    return PyLong_FromLong(self->pending);
}

/* Has `await_ended` return the watcher once the call has ended. Returns false instead if it has already. */
static PyObject *watch(CallTracker *self, PyObject *args) {
    Work *work;
    PyObject *watcher, *watchers;
    if (!PyArg_ParseTuple(args, "O!O", &WorkType, &work, &watcher) || !(watchers = PyList_New(0)))
        return NULL;
    if (work->group->tracker != self || (atomic_fetch_or(&work->op.run.state, CR_OP_WATCHED) & CR_OP_ENDED)) {
        Py_DECREF(watchers);
        Py_RETURN_FALSE;
    }
    if (work->watchers)
        Py_DECREF(watchers);
    else
        work->watchers = watchers;
    if (PyList_Append(work->watchers, watcher) ||
        !(work->parked || work->group->backend->hand_over(work, true)))
        return NULL;
    Py_RETURN_TRUE;
}

static PyObject *unwatch(CallTracker *Py_UNUSED(self), PyObject *args) {
    Work *work;
    PyObject *watcher;
    if (!PyArg_ParseTuple(args, "O!O", &WorkType, &work, &watcher))
        return NULL;
    PyObject *watchers = work->watchers;
    for (Py_ssize_t index = watchers ? PyList_GET_SIZE(watchers) : 0; index--;)
        if (PyList_GET_ITEM(watchers, index) == watcher && PySequence_DelItem(watchers, index))
            return NULL;
    if (watchers && !PyList_GET_SIZE(watchers))
        atomic_fetch_and(&work->op.run.state, ~CR_OP_WATCHED);
    Py_RETURN_NONE;
}

/* The watchers of the calls that have ended, in that order; none once the tracker is closed. */
static PyObject *await_ended(CallTracker *self, PyObject *Py_UNUSED(unused)) {
    for (tracker_collect(self); !PyList_GET_SIZE(self->ready) && !self->closed; tracker_collect(self)) {
        self->idle_threads++;
        PyThreadState *thread = PyEval_SaveThread();
        sem_wait(&self->wake_up);
        self->idle_threads--;
        while (sem_trywait(&self->wake_up) == 0) {
        }
        PyEval_RestoreThread(thread);
    }
    PyObject *fresh = PyList_New(0), *ready = self->ready;
    if (fresh)
        self->ready = fresh;
    return fresh ? ready : NULL;
}

/* Once all its groups are closed. */
static PyObject *close_method(CallTracker *self, PyObject *Py_UNUSED(unused)) {
    tracker_collect(self);
    while (self->oldest && !self->oldest->pending)
        unlink_work(self, self->oldest);
    self->closed = true;
    sem_post(&self->wake_up);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"unfinished", METHOD(tracker_unfinished), METH_NOARGS, NULL},
    {"count_pending", METHOD(count_pending), METH_NOARGS, NULL},
    {"watch", METHOD(watch), METH_VARARGS, NULL},
    {"unwatch", METHOD(unwatch), METH_VARARGS, NULL},
    {"await_ended", METHOD(await_ended), METH_NOARGS, NULL},
    {"close", METHOD(close_method), METH_NOARGS, NULL},
    {0},
};

PyTypeObject CallTrackerType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "collrt._native.CallTracker",
    .tp_basicsize = sizeof(CallTracker),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = tracker_new,
    .tp_dealloc = (destructor)tracker_dealloc,
    .tp_methods = methods,
};
