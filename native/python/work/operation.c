#include "python/work/operation.h"
#include "python/parameters.h"
#include "python/work/change.h"
#include "python/work/plan.h"
#include "python/work/tracker.h"

typedef struct {
    PyObject_HEAD vectorcallfunc call;
    uint64_t signature; /* 0 for one that only lends its name to a single collective */
    PyObject *groups; /* to break on failure besides those it holds: a tuple, or a function that gives them */
    char name[CR_NAME_BYTES];
} Operation;

/* One call of an Operation. The outermost one of a thread holds the groups, and the outermost that has a name
 * gives it. */
typedef struct run {
    const Operation *operation;
    struct run *outermost;
    uint64_t signature;
    const char *name;
    Group *held; /* owned, and linked through `next_held` */
    bool stepped, shared_failure, blocked;
} run;

int running_operations;
static _Thread_local run *current;

static bool refuse_forked_child(const Group *group) {
    return !group->tracker || group->tracker->process == this_process ||
           PyErr_Format(PyExc_RuntimeError, "a forked child cannot use its parent's group: it is not a rank");
}

bool await_unparked(Work *work, uint64_t deadline) {
    if (work->parked && deadline == CR_NEVER && this_thread_holds(work->group))
        return PyErr_Format(PyExc_RuntimeError, "a callback or reduction waits for a later call of its "
                                                "group, which cannot start before it has returned");
    while (work->parked && cr_now() < deadline)
        if (!refuse_forked_child(work->group) || !await_change(deadline))
            return false;
    return true;
}

bool this_thread_holds(const Group *group) {
    return current && group->holder == current->outermost;
}

static void hold(run *self, Group *group) {
    group->holder = self;
    group->next_held = self->held;
    self->held = (Group *)Py_NewRef(group);
}

/* `self` is NULL outside an operation. */
static bool await_release(run *self, Group *group) {
    bool undisturbed = true;
    while (undisturbed && group->holder) {
        if (self && self->held && group->holder->blocked)
            return PyErr_Format(PyExc_RuntimeError, "two threads are making calls of several steps on the "
                                                    "same groups, and each would wait for the other");
        if (self)
            self->blocked = true;
        undisturbed = refuse_forked_child(group) && await_change(CR_NEVER);
        if (self)
            self->blocked = false;
    }
    return undisturbed;
}

static bool park(Work *work) {
    Group *group = work->group;
    work_snapshot_input(work);
    work->parked = true;
    work->next_parked = NULL;
    *(group->parked ? &group->last_parked->next_parked : &group->parked) = work;
    group->last_parked = (Work *)Py_NewRef(work);
    return true;
}

static void sign_step(cr_call *call) {
    if (current->signature) {
        call->signature = cr_mix(call->signature, current->signature);
        call->is_template = true;
    }
    if (current->name[0])
        memcpy(call->name, current->name, sizeof call->name);
}

CR_NOINLINE bool operation_admit(Work *work, bool async) {
    Group *group = work->group;
    run *self = current ? current->outermost : NULL;
    bool taken = group->holder && group->holder != self;
    if (taken && !async && !await_release(self, group))
        return false;
    if (self) {
        sign_step(&work->op.call);
        self->stepped = true;
        self->shared_failure = false;
    }
    if (taken && async)
        return park(work);
    if (self && !group->holder)
        hold(self, group);
    if (self && current->name[0])
        group->inner_steps += group->steps++ > 0;
    return true;
}

/* Stands for an operation that has its turn while its thread is starting. */
static run starting;

static void fail_parked(Work *work) {
    work_keep_error(work);
    work->parked = false;
    cr_op_end(&work->op, true);
}

/* What a call raises for its arguments or its circumstances, before it has sent anything. */
static bool is_refusal(void) {
    return PyErr_ExceptionMatches(PyExc_TypeError) || PyErr_ExceptionMatches(PyExc_ValueError) ||
           PyErr_ExceptionMatches(PyExc_LookupError) || PyErr_ExceptionMatches(PyExc_RuntimeError) ||
           PyErr_ExceptionMatches(PyExc_OverflowError);
}

static void abort_group(Group *group, cr_call call, PyObject *cause) {
    size_t length = strnlen(call.name, sizeof call.name);
    if (call.is_template)
        snprintf(call.name + length, sizeof call.name - length, " (%s)", PyExceptionClass_Name(cause));
    call.inner_steps = group->inner_steps + (group->steps > 0);
    if (group->backend->abort)
        group->backend->abort(group, &call);
}

/* With no Python frame, which a signal's handler could interrupt with the thread half started. */
static bool start_thread(Work *work) {
    PyObject *module = PyImport_ImportModule("_thread");
    PyObject *thread =
        module ? PyObject_CallMethod(module, "start_new_thread", "O(O)", work->task, work) : NULL;
    Py_XDECREF(module);
    Py_XDECREF(thread);
    return thread;
}

/* The engine takes an op that nobody watches yet, and the tracker has watched this one since it was parked.
 */
static bool submit_parked(Work *work) {
    int watched = atomic_exchange(&work->op.run.state, 0);
    bool submitted = work_submit(work, true);
    if ((atomic_fetch_or(&work->op.run.state, watched) & CR_OP_ENDED) && (watched & CR_OP_NOTIFY))
        work->op.on_end(&work->op);
    return submitted;
}

/* Issues the calls that have queued up, as far as the next operation. That goes to `next` unless it is
 * NULL, and else gets a thread. */
static void release(Group *group, Work **next) {
    group->holder = &starting; /* a back end may let other threads run */
    group->steps = 0;
    bool free = true;
    for (Work *work; free && (work = group->parked);) {
        group->parked = work->next_parked;
        if (work->task && next) {
            *next = work;
            announce_change();
            return;
        }
        if (!(work->task ? start_thread(work) : submit_parked(work))) {
            abort_group(group, work->op.call, PyErr_Occurred());
            fail_parked(work);
        } else if (work->task) {
            free = false;
        } else {
            work->parked = false;
        }
        Py_CLEAR(work->task);
        Py_DECREF(work);
    }
    if (free)
        group->holder = NULL;
    announce_change();
}

CR_NOINLINE void fail_unissued(Group *group, const cr_call *call) {
    if (!current && !is_refusal())
        abort_group(group, *call, PyErr_Occurred());
}

void failure_is_shared(void) {
    if (current)
        current->outermost->shared_failure = true;
}

static void break_groups(const run *self) {
    PyObject *type, *error, *traceback, *groups = self->operation->groups;
    PyErr_Fetch(&type, &error, &traceback);
    cr_call call = {.is_template = true};
    memcpy(call.name, self->name, sizeof call.name);
    for (Group *group = self->outermost->held; group; group = group->next_held)
        abort_group(group, call, type);
    PyObject *given = PyTuple_Check(groups) ? Py_NewRef(groups) : PyObject_CallNoArgs(groups);
    PyObject *others = given ? PySequence_Tuple(given) : NULL;
    for (Py_ssize_t index = 0; others && index < PyTuple_GET_SIZE(others); index++) {
        Group *group = group_resolve(PyTuple_GET_ITEM(others, index));
        PyErr_Clear(); /* it has ended already */
        if (group)
            abort_group(group, call, type);
    }
    Py_XDECREF(others);
    Py_XDECREF(given);
    PyErr_Restore(type, error, traceback);
}

/* `group` is NULL, or one that was held for this run; `next` is for its release. */
static PyObject *run_function(Operation *operation, Group *group, Work **next, PyObject *const *args,
                              Py_ssize_t count) {
    if (count < 1)
        return PyErr_Format(PyExc_TypeError, "expected a function and its arguments");
    run *outer = current, self = {.operation = operation, .outermost = outer ? outer->outermost : &self};
    self.signature = cr_mix(3 * (outer ? outer->signature : 0), operation->signature);
    self.name = outer && outer->name[0] ? outer->name : operation->name;
    if (group)
        hold(&self, group);
    current = &self;
    running_operations++;
    PyObject *result = PyObject_Vectorcall(args[0], args + 1, (size_t)count - 1, NULL);
    const run *outermost = self.outermost;
    if (!result && !outermost->shared_failure && (group || outermost->stepped || !is_refusal()))
        break_groups(&self);
    current = outer;
    running_operations--;
    PyObject *type = NULL, *error = NULL, *traceback = NULL;
    if (!result)
        PyErr_Fetch(&type, &error, &traceback);
    for (Group *held; (held = self.held);) {
        self.held = held->next_held;
        release(held, held == group ? next : NULL);
        Py_DECREF(held);
    }
    if (!result)
        PyErr_Restore(type, error, traceback);
    return result;
}

static PyObject *operation_call(PyObject *self, PyObject *const *args, size_t flags, PyObject *keywords) {
    if (keywords)
        return PyErr_Format(PyExc_TypeError, "an operation takes no keyword arguments");
    return run_function((Operation *)self, NULL, NULL, args, PyVectorcall_NARGS(flags));
}

/* Takes the plan of a call, or a tuple of arrays. */
static Work *plan_of_outputs(Group *group, PyObject *outputs) {
    if (Py_IS_TYPE(outputs, &WorkType))
        return (Work *)Py_NewRef(outputs);
    if (!PyTuple_Check(outputs))
        return (Work *)PyErr_Format(PyExc_TypeError, "expected a plan or a tuple of arrays");
    Work *plan = plan_new(group, CR_BARRIER, PyTuple_GET_SIZE(outputs), 1, 1, 0);
    for (Py_ssize_t index = 0; plan && index < PyTuple_GET_SIZE(outputs); index++)
        if (!plan_add(plan, PyTuple_GET_ITEM(outputs, index), WRITE, (label){"outputs", index}))
            Py_CLEAR(plan);
    if (plan && !plan_finish(plan))
        Py_CLEAR(plan);
    return plan;
}

/* start(group, task, outputs) takes the group's next place. At its turn a new thread runs `task(work)`, which
 * must lead to `resume`. Within an operation that holds the group, that turn is now and on this thread. */
static PyObject *operation_start(Operation *self, PyObject *args) {
    PyObject *argument, *task, *outputs;
    Group *group = PyArg_ParseTuple(args, "OOO", &argument, &task, &outputs) ? group_resolve(argument) : NULL;
    Work *work = group && tracker_has_room(group->tracker) ? plan_new(group, CR_BARRIER, 0, 1, 1, 0) : NULL;
    if (!work || !(work->planned = plan_of_outputs(group, outputs))) {
        Py_XDECREF(work);
        return NULL;
    }
    work->op.call.is_template = work->parked = true;
    memcpy(work->op.call.name, self->name, sizeof self->name);
    if (this_thread_holds(group)) {
        PyObject *result = PyObject_CallOneArg(task, (PyObject *)work);
        if (!result)
            Py_CLEAR(work);
        Py_XDECREF(result);
        return (PyObject *)work;
    }
    work->task = Py_NewRef(task);
    park(work);
    tracker_add(group->tracker, work);
    if (!group->holder)
        release(group, NULL);
    return (PyObject *)work;
}

/* resume(work, function, *args): what the function returns or raises becomes the work's outcome.
 * Returns None, or the task and the work of the operation that has its turn next, for this thread to run:
 * Python 3.12 starts no thread at exit. */
static PyObject *operation_resume(Operation *self, PyObject *const *args, Py_ssize_t count) {
    Work *work = count > 1 && Py_IS_TYPE(args[0], &WorkType) ? (Work *)args[0] : NULL;
    Work *next = NULL;
    bool nested = work && this_thread_holds(work->group);
    if (!work || !work->parked || !(nested || work->group->holder == &starting))
        return PyErr_Format(PyExc_TypeError, "expected a started operation and its function");
    if ((work->value = run_function(self, nested ? NULL : work->group, &next, args + 1, count - 1))) {
        work->parked = false;
        cr_op_end(&work->op, false);
    } else {
        fail_parked(work);
    }
    announce_change();
    if (!next)
        Py_RETURN_NONE;
    PyObject *task = next->task;
    next->task = NULL;
    return Py_BuildValue("NN", task, next);
}

/* Control characters would be placeholders, or would end a line of a trace. */
static void set_name(Operation *self, const char *name) {
    if (snprintf(self->name, sizeof self->name, "%s", name) >= (int)sizeof self->name)
        memcpy(self->name + sizeof self->name - 4, "...", 4);
    for (char *at = self->name; *at; at++)
        *at = (unsigned char)*at < ' ' ? ' ' : *at;
}

static PyObject *operation_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    const char *name;
    PyObject *signature, *groups;
    Operation *self = PyArg_ParseTuple(args, "sOO", &name, &signature, &groups)
                          ? (Operation *)type->tp_alloc(type, 0)
                          : NULL;
    if (!self)
        return NULL;
    self->call = operation_call;
    self->signature = signature == Py_None ? 0 : PyLong_AsUnsignedLongLongMask(signature);
    for (const char *at = name; *at && signature != Py_None; at++)
        self->signature = cr_mix(self->signature, (unsigned char)*at);
    self->groups = Py_NewRef(groups);
    set_name(self, name);
    if (PyErr_Occurred())
        Py_CLEAR(self);
    return (PyObject *)self;
}

static int operation_traverse(Operation *self, visitproc visit, void *arg) {
    Py_VISIT(self->groups);
    return 0;
}

static void operation_dealloc(Operation *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->groups);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"start", METHOD(operation_start), METH_VARARGS, NULL},
    {"resume", METHOD(operation_resume), METH_FASTCALL, NULL},
    {0},
};

PyTypeObject OperationType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "collrt._native.Operation",
    .tp_basicsize = sizeof(Operation),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_HAVE_GC,
    .tp_vectorcall_offset = offsetof(Operation, call),
    .tp_call = PyVectorcall_Call,
    .tp_new = operation_new,
    .tp_traverse = (traverseproc)operation_traverse,
    .tp_dealloc = (destructor)operation_dealloc,
    .tp_methods = methods,
};

static PyObject *share_failure(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    failure_is_shared();
    Py_RETURN_NONE;
}

/* Takes the group and a time-out. Waits for other threads' operations, and returns whether they have ended.
 */
static PyObject *await_operations(PyObject *Py_UNUSED(module), PyObject *args) {
    Group *group;
    PyObject *timeout;
    uint64_t deadline;
    if (!PyArg_ParseTuple(args, "O!O", &GroupType, &group, &timeout) || !parse_deadline(timeout, &deadline))
        return NULL;
    while (group->holder && !this_thread_holds(group)) {
        if (cr_now() >= deadline)
            Py_RETURN_FALSE;
        if (!refuse_forked_child(group) || !await_change(deadline))
            return NULL;
    }
    Py_RETURN_TRUE;
}

/* Waits for the collectives that the group has submitted. Their errors stay theirs. */
static PyObject *await_submitted(PyObject *Py_UNUSED(module), PyObject *argument) {
    Group *group = group_resolve(argument);
    Work *last = group ? group->tracker->newest : NULL;
    while (last &&
           (last->group != group || last->parked || last->planned || work_is_message(last) || !last->pending))
        last = last->older;
    Py_XINCREF(last);
    bool undisturbed = group && (!last || tracker_wait(last, CR_NEVER));
    Py_XDECREF(last);
    return undisturbed ? Py_NewRef(Py_None) : NULL;
}

static PyObject *holds(PyObject *Py_UNUSED(module), PyObject *group) {
    return PyBool_FromLong(PyObject_TypeCheck(group, &GroupType) && this_thread_holds((Group *)group));
}

PyMethodDef operation_functions[] = {
    {"failure_is_shared", share_failure, METH_NOARGS, NULL},
    {"await_operations", await_operations, METH_VARARGS, NULL},
    {"await_submitted", await_submitted, METH_O, NULL},
    {"holds", holds, METH_O, NULL},
    {0},
};
