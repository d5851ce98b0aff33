/* The shared-memory back end: calls go straight to the engine, with no Python on the way. */
#include "python/backends/backend.h"

static EngineGroup *engine_group(const Group *group) {
    return (EngineGroup *)group->data_path;
}

static bool refuse_forked_child(const Job *job) {
    return !cr_session_forked(job->session) ||
           PyErr_Format(PyExc_RuntimeError, "a forked child cannot use its parent's group: it is not a rank");
}

static bool check(Group *group) {
    EngineGroup *self = engine_group(group);
    if (!refuse_forked_child(self->job))
        return false;
    if (self->closed)
        return PyErr_Format(PyExc_ValueError, "the group is closed");
    return !cr_comm_broken(&self->comm) || group_raise(group);
}

/* The engine numbers the ranks of its host. */
static void name_peer_locally(const EngineGroup *self, cr_op *op) {
    if (op->root != CR_ANY_RANK)
        op->call.root = self->comm.world_ranks[op->root];
}

static CR_HOT_SHARED bool submit(Work *work, bool async) {
    Group *group = work->group;
    EngineGroup *self = engine_group(group);
    cr_error error;
    cr_op *op = &work->op;
    if (op->stage_count && work_is_message(work)) {
        PyThreadState *thread = PyEval_SaveThread();
        cr_stage_step(op, false, SIZE_MAX);
        PyEval_RestoreThread(thread);
    }
    /* Code may have run since the group was looked up. From this check on, none does. */
    if (!group_usable(group))
        return false;
    if (work_is_message(work))
        name_peer_locally(self, op);
    if (!cr_issue(&self->comm, op,
                  !async          ? CR_BLOCKING
                  : work->lingers ? CR_LINGERING
                                  : CR_BACKGROUND,
                  &error))
        return raise_error(&error);
    if (async && !work->borrowed)
        cr_leave_running(op, false);
    return true;
}

/* A thread that is inside the engine without the GIL. */
typedef struct {
    Job *job;
    PyThreadState *thread;
    bool raised;
} visitor;

static void enter_engine(visitor *self) {
    self->job->users++;
    self->thread = PyEval_SaveThread();
}

static void leave_engine(visitor *self) {
    PyEval_RestoreThread(self->thread);
    self->job->users--;
}

static bool handle_signals(void *context) {
    visitor *self = context;
    leave_engine(self);
    self->raised = PyErr_CheckSignals() || !refuse_forked_child(self->job);
    enter_engine(self);
    return self->raised;
}

/* Until one of them has ended. */
static bool wait_for_ops(Job *job, cr_op *const *ops, size_t count, uint64_t deadline) {
    if (!refuse_forked_child(job))
        return false;
    visitor self = {.job = job};
    enter_engine(&self);
    cr_wait(ops, count, deadline, &(cr_wait_hooks){assess_wait, handle_signals, &self});
    leave_engine(&self);
    return !self.raised;
}

static CR_HOT_SHARED bool wait_for(Work *work, uint64_t deadline) {
    cr_op *op = &work->op;
    return cr_op_ended(op) || wait_for_ops(engine_group(work->group)->job, &op, 1, deadline);
}

static bool wait_for_any(Work *const *works, size_t count, uint64_t deadline) {
    cr_op **ops = PyMem_New(cr_op *, count);
    if (!ops)
        return PyErr_NoMemory();
    for (size_t index = 0; index < count; index++)
        ops[index] = &works[index]->op;
    Job *job = engine_group(works[0]->group)->job;
    bool undisturbed = wait_for_ops(job, ops, count, deadline);
    PyMem_Free(ops);
    return undisturbed;
}

/* Without the GIL, since it may yield its core, or copy for a while. */
static void go_on_polling(Job *job, cr_op *op) {
    visitor self = {.job = job};
    enter_engine(&self);
    if (!op || !cr_test(op))
        cr_session_give_way(job->session);
    leave_engine(&self);
}

static bool poll_once(Work *work) {
    Job *job = engine_group(work->group)->job;
    if (!refuse_forked_child(job))
        return false;
    go_on_polling(job, &work->op);
    return true;
}

static bool hand_over(Work *work, bool urgent) {
    if (!refuse_forked_child(engine_group(work->group)->job))
        return false;
    cr_leave_running(&work->op, urgent);
    return true;
}

static bool is_live(const EngineGroup *self) {
    return self->job && job_is_open(self->job) && !self->closed;
}

static void abort_group(Group *group, const cr_call *call) {
    if (is_live(engine_group(group)))
        cr_comm_abort(&engine_group(group)->comm, call);
}

static void detach(cr_op *op) {
    work_snapshot_input(work_of(op));
}

static void run_or_detach(Work *work) {
    visitor self = {.job = engine_group(work->group)->job};
    enter_engine(&self);
    cr_run_or_copy(&work->op, work->borrowed->bytes, detach);
    leave_engine(&self);
}

static bool cancel(Work *work) {
    if (!refuse_forked_child(engine_group(work->group)->job))
        return false;
    cr_withdraw(&work->op);
    return true;
}

static bool probe_now(Work *work) {
    EngineGroup *self = engine_group(work->group);
    if (!group_usable(work->group))
        return false;
    name_peer_locally(self, &work->op);
    cr_look(&self->comm, &work->op);
    if (work->op.message.cancelled)
        go_on_polling(self->job, NULL);
    return true;
}

/* After a failure a peer may not have noticed yet, and may go on using an array whose address it was given.
 * A collective's mismatch is found before any use, except by the readers of a broadcast; a message's, which
 * has no number, can break the group at any moment. */
static bool peers_may_read(const Work *work) {
    if (!work->op.run.exposed || !work_failed(work))
        return false;
    bool found_early = cr_comm_mismatched(&engine_group(work->group)->comm);
    return !found_early || work->op.call.kind == CR_BROADCAST || work_is_message(work);
}

const backend shm_backend = {
    .check = check,
    .submit = submit,
    .wait = wait_for,
    .poll = poll_once,
    .hand_over = hand_over,
    .abort = abort_group,
    .run_or_detach = run_or_detach,
    .cancel = cancel,
    .wait_any = wait_for_any,
    .probe_now = probe_now,
    .peers_may_read = peers_may_read,
    .packs_strided_inputs = true,
};

static PyObject *engine_group_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Job *job;
    PyObject *ranks;
    unsigned long long id;
    double timeout;
    cr_error error;
    if (!PyArg_ParseTuple(args, "O!O!Kd", &JobType, &job, &PyTuple_Type, &ranks, &id, &timeout))
        return NULL;
    EngineGroup *self = (EngineGroup *)type->tp_alloc(type, 0);
    if (!self || !read_ranks(ranks, &self->local_ranks) ||
        !(cr_comm_open(&self->comm, job->session, id, self->local_ranks, (int)PyTuple_GET_SIZE(ranks),
                       &error) ||
          raise_error(&error))) {
        Py_XDECREF(self);
        return NULL;
    }
    cr_comm_set_timeout(&self->comm, as_nanoseconds(timeout));
    self->job = (Job *)Py_NewRef(job);
    return (PyObject *)self;
}

void engine_group_close(EngineGroup *self) {
    cr_comm_close(&self->comm);
    self->closed = true;
}

static void engine_group_dealloc(EngineGroup *self) {
    engine_group_close(self);
    Py_XDECREF(self->job);
    PyMem_Free(self->local_ranks);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *close_method(EngineGroup *self, PyObject *Py_UNUSED(unused)) {
    engine_group_close(self);
    Py_RETURN_NONE;
}

static PyObject *set_timeout(EngineGroup *self, PyObject *argument) {
    double seconds = PyFloat_AsDouble(argument);
    if (PyErr_Occurred())
        return NULL;
    cr_comm_set_timeout(&self->comm, as_nanoseconds(seconds));
    Py_RETURN_NONE;
}

static PyObject *retire(EngineGroup *self, PyObject *sent_all) {
    cr_comm_retire(&self->comm, sent_all == Py_True);
    Py_RETURN_NONE;
}

static PyObject *interrupt(EngineGroup *self, PyObject *Py_UNUSED(unused)) {
    if (is_live(self))
        cr_comm_interrupt(&self->comm);
    Py_RETURN_NONE;
}

static PyObject *abort_method(EngineGroup *self, PyObject *name) {
    cr_call call = {.is_template = true};
    const char *text = PyUnicode_AsUTF8(name);
    if (!text)
        return NULL;
    snprintf(call.name, sizeof call.name, "%s", text);
    if (is_live(self))
        cr_comm_abort(&self->comm, &call);
    Py_RETURN_NONE;
}

/* After a death it may wait a moment for the exit status, and then reads none of the group's memory. */
static PyObject *explain(EngineGroup *self, PyObject *Py_UNUSED(unused)) {
    cr_error error;
    Job *job = self->job;
    bool may_wait = job_is_open(job) && cr_comm_lost_a_rank(&self->comm);
    job->users += may_wait;
    PyThreadState *thread = may_wait ? PyEval_SaveThread() : NULL;
    cr_session_error(job->session, &self->comm, &error);
    if (thread)
        PyEval_RestoreThread(thread);
    job->users -= may_wait;
    return error_as_tuple(&error);
}

static PyMethodDef methods[] = {
    {"set_timeout", METHOD(set_timeout), METH_O, NULL},
    {"retire", METHOD(retire), METH_O, NULL},
    {"close", METHOD(close_method), METH_NOARGS, NULL},
    {"interrupt", METHOD(interrupt), METH_NOARGS, NULL},
    {"abort", METHOD(abort_method), METH_O, NULL},
    {"explain", METHOD(explain), METH_NOARGS, NULL},
    {"find_survivors", METHOD(engine_group_shrink), METH_NOARGS, NULL},
    {0},
};

PyTypeObject EngineGroupType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "collrt._native.EngineGroup",
    .tp_basicsize = sizeof(EngineGroup),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = engine_group_new,
    .tp_dealloc = (destructor)engine_group_dealloc,
    .tp_methods = methods,
};
