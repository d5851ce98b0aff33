/* The Python objects over the engine. This folder checks arguments, holds references, and raises; its
 * state is guarded by the GIL. */
#ifndef COLLRT_BINDING_H
#define COLLRT_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_1_22_API_VERSION
#define NPY_TARGET_VERSION NPY_1_22_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL collrt_numpy
#ifndef COLLRT_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include <semaphore.h>

#include "api/collrt.h"
#include "python/errors.h"
#include "shm/dtype.h"

#if NPY_ABI_VERSION < 0x02000000 /* built against NumPy 1 */
#define NPY_NTYPES_LEGACY NPY_NTYPES
#define PyDataType_ELSIZE(descr) ((descr)->elsize)
#endif

#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* dtypes.c: a dtype apart from its byte order. */
typedef cr_dtype element;

const element *element_named(const char *name, size_t bytes);
const element *element_of(PyArray_Descr *descr, size_t *swap_bytes);
#define element_with_id cr_dtype_with_id

/* views.c: an argument as memory. */
enum { READ = 1, WRITE = 2, RESULT = 4 };

typedef struct {
    PyObject *source; /* the argument */
    PyObject *owner;  /* of `data`, if that is another object */
    PyObject *packed; /* the staging array */
    const element *element;
    cr_strided layout;
    char *data; /* contiguous, once staged */
    size_t count, bytes;
    int role;
    bool needs_stage, in_place;
} view;

/* An argument's name for messages: "output", or "outputs[2]" with an index that is not negative. */
typedef struct {
    const char *name;
    Py_ssize_t index;
} label;

bool view_open(view *array, PyObject *source, int role, label name);
/* Sets what follows from the layout. */
void view_measure(view *array);
void view_release(view *array);
/* Raises `type` with "<label> <problem>", and returns false. */
CR_COLD bool complain(PyObject *type, label name, const char *format, ...);
PyObject *view_shape(const view *array);

/* pointer.c: memory that is not an ndarray's. */
typedef struct {
    PyObject_VAR_HEAD PyObject *owner;
    const element *element;
    cr_strided layout;
    bool writable;
    int64_t numbers[]; /* the shape, then the strides */
} Pointer;

extern PyTypeObject PointerType;
PyObject *pointer_from_dlpack(PyObject *source);
/* NULL, without an error, unless the tensor holds real numbers on the CPU. */
Pointer *pointer_by_exchange(PyObject *exchange_api, PyObject *source);
PyObject *element_type(PyObject *module, PyObject *args);

/* torch.c */
bool add_torch_support(PyObject *module);

typedef struct Work Work;

/* job.c */
typedef struct Job {
    PyObject_HEAD cr_session *session;
    cr_engine *engine;
    bool closed;
    int users; /* threads that are inside the engine without the GIL */
} Job;

static inline bool job_is_open(const Job *job) {
    return !job->closed && !cr_session_forked(job->session);
}

extern PyTypeObject JobType;
uint64_t as_nanoseconds(double seconds);

/* module.c: a number that differs in each forked child. */
extern unsigned this_process;

/* tracker.c */
typedef struct CallTracker {
    PyObject_HEAD Work *oldest, *newest; /* owned */
    int pending;
    _Atomic(Work *) ended;            /* a stack, which any thread pushes onto */
    Work *collected, *last_collected; /* taken from it, and not retired yet */
    PyObject *ready;                  /* the watchers of calls that have ended */
    sem_t wake_up;
    _Atomic int idle_threads; /* asleep on it */
    bool closed;
    unsigned process;
    struct CallTracker *next;
} CallTracker;

extern PyTypeObject CallTrackerType;
bool tracker_has_room(CallTracker *tracker);
/* Takes in an async call that has just been submitted. */
void tracker_add(CallTracker *tracker, Work *work);
/* Lets go of the calls that have ended. Any code may run. */
void tracker_collect(CallTracker *tracker);
/* The back end's wait, for a caller that collects afterwards. */
bool tracker_wait(Work *work, uint64_t deadline);
bool tracker_wait_any(Work *const *works, size_t count, uint64_t deadline);
/* How many threads are waiting to settle futures. */
int tracker_idle_threads(void);
/* Lets go of a call whose end the program has seen. */
void tracker_observe(Work *work);

/* group.c */
typedef struct backend backend;

typedef struct Group {
    PyObject_HEAD int rank, size; /* the rank is -1 for no member */
    int *world_ranks;
    bool closing;
    const backend *backend;
    PyObject *data_path;    /* the back end's own state */
    PyObject *communicator; /* words the group's error */
    CallTracker *tracker;   /* NULL for a group outside any world, which is fake */
    const cr_kernels *kernels;
    PyObject *dtypes; /* what has been announced to peers and by them, or NULL; see probe.c */
    /* See operation.h. */
    struct run *holder;
    struct Group *next_held;
    Work *parked, *last_parked; /* owned */
    uint64_t steps;             /* of the holder */
    uint64_t inner_steps;       /* of all holders so far, but for each one's first */
} Group;

extern PyTypeObject GroupType;
extern PyObject *world_variable;
PyObject *set_world(PyObject *module, PyObject *group);
PyObject *get_world(PyObject *module, PyObject *unused);
/* The argument, or the world for NULL and None, as a borrowed reference to a group that can take a call. */
Group *group_resolve(PyObject *argument);
bool group_usable(Group *group);
/* Allocates the numbers of a tuple. */
bool read_ranks(PyObject *tuple, int **ranks);
/* Raises the error of a broken group and returns NULL. */
CR_COLD PyObject *group_raise(Group *group);

/* work.c, plan.c and issue.c: every call is a Work, though only an async one is shown. */
struct Work {
    PyObject_VAR_HEAD cr_op op;
    Group *group;
    view *views;
    int view_count, stream_count; /* all from here to `storage` starts as zero */

    /* For a call that returns something new. `finish` makes that once the call has succeeded. */
    struct exchange *exchange;
    PyObject *(*finish)(Work *work);
    PyObject *then, *value, *error; /* `value` is a list */
    int64_t *lengths;
    unsigned long finisher; /* the thread that is making `value` */
    bool finishes_list;     /* `finish` returns that list, not its one item */

    /* For a call whose caller may change the input as soon as it returns. */
    bool lingers; /* it spins for a moment at its issue, as a blocking call does */
    const view *borrowed;
    char *snapshot;

    /* For a call that waits behind an operation, or is one that runs on a thread of its own. */
    bool parked;
    Work *next_parked;
    PyObject *task;

    /* The tracker's. */
    bool listed, pending;
    bool observed; /* its failure has been raised or returned */
    PyObject *watchers;
    Work *older, *newer, *next_ended;
    _Alignas(8) char storage[];
};

static inline Work *work_of(cr_op *op) {
    return (Work *)((char *)op - offsetof(Work, op));
}

static inline bool work_failed(const Work *work) {
    return cr_op_state(&work->op) & CR_OP_FAILED;
}

static inline bool work_is_message(const Work *work) {
    return work->op.call.kind == CR_SEND || work->op.call.kind == CR_RECV;
}

extern PyTypeObject WorkType;
Work *work_allocate(size_t storage_bytes);
/* `send_streams` and `recv_streams` of `width` empty spans each; without the latter, recv is send. */
Work *plan_new(Group *group, cr_kind kind, Py_ssize_t views, Py_ssize_t width, int send_streams,
               int recv_streams);
view *plan_add(Work *work, PyObject *source, int role, label name);
/* Makes the span that part of the view. */
void plan_span(const Work *work, cr_span *span, const view *array, size_t start, size_t bytes);
/* Enters an array's dtype and its shape from `first_axis` on in the call's signature. */
void plan_sign(Work *work, const view *array, int first_axis);
uint64_t shape_hash(const view *array, int first_axis);
/* Stages what needs it, and gives the spans their addresses. */
bool plan_finish(Work *work);
/* Packs an input into memory of its own, now. */
bool view_pack(view *array);
/* Issues the call if it is planned, and else has raised. Takes the reference, which may be NULL. Returns the
 * Work if `async` is true; else what `finish` makes, the sender for a receive, or None. */
PyObject *issue_planned_if(bool planned, Work *work, PyObject *async);
bool work_submit(Work *work, bool async);
/* Copies a borrowed input, and points the call at the copy. It needs no GIL, and the op must not be running.
 */
void work_snapshot_input(Work *work);
void copy_input(char *to, const char *from, size_t bytes);
/* Seconds, a timedelta, or None or NULL for no limit. */
bool parse_deadline(PyObject *timeout, uint64_t *deadline);
/* Waits, with the argument of `wait`, and raises unless the call has succeeded. */
bool work_succeeds(Work *work, PyObject *timeout);
/* For a call that has ended: makes its `value`, or keeps the `error` of that. */
bool work_finish(Work *work);
/* The exception of a finished call, or None. */
PyObject *work_error(Work *work);
PyObject *work_raise(Work *work);
/* Takes the current exception as the call's own. */
void work_keep_error(Work *work);
PyObject *take_exception(void);
PyObject *work_sender(const Work *work);
/* Lets go of all but the results of a call that has succeeded. */
void work_release_inputs(Work *work);

/* arguments.c */
#define MAX_PARAMETERS 6

typedef struct {
    const char *function;
    int required;
    const char *names[MAX_PARAMETERS];
    PyObject *interned[MAX_PARAMETERS];
} parameters;

/* Borrowed references in the parameters' order; NULL for those not given. */
bool parse_arguments(parameters *expected, PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                     PyObject *values[MAX_PARAMETERS]);
bool parse_integer(PyObject *argument, label name, int64_t *value);
bool parse_reduction(Work *work, PyObject *argument);
/* The kernel for the call's reduction, or NULL and an error. */
cr_reduce_fn *find_kernel(const Work *work, const view *array);
/* A world rank, 0 for NULL, as the call's root. */
bool parse_root(Work *work, PyObject *argument, const char *name);
/* The same, for the calls whose error says "src=7". */
bool parse_named_root(Work *work, PyObject *argument, const char *name);
/* A tuple of the list's items, of that length unless it is negative. */
PyObject *parse_list(PyObject *argument, label name, Py_ssize_t length);
bool same_dtype(const view *array, label name, const view *model, const char *model_name);
bool same_shape(const view *array, int first_axis, const view *model, int model_first_axis);
bool complain_of_shape(const view *array, label name, const char *expectation, const view *model);

static inline bool is_list(PyObject *argument) {
    return PyList_Check(argument) || PyTuple_Check(argument);
}

static inline label named(const char *name) {
    return (label){name, -1};
}

/* Issues the call if planning succeeded. Takes the reference, which may be NULL. */
static inline PyObject *issue_if(bool planned, Work *work, PyObject *async) {
    return issue_planned_if(planned && plan_finish(work), work, async);
}

static inline bool has_arguments(Py_ssize_t count, int expected) {
    return count == expected || PyErr_Format(PyExc_TypeError, "expected %d arguments", expected);
}

/* Points `*data` into the copy if it points into the view. */
static inline void relocate(char **data, const view *from, char *to) {
    if ((uintptr_t)*data - (uintptr_t)from->data < from->bytes)
        *data = to + (*data - from->data);
}

#define CALL(name)                                                                                           \
    PyObject *name(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count, PyObject *keywords)

#define ENTRY(name, function, signature, text)                                                               \
    {name, METHOD(function), METH_FASTCALL | METH_KEYWORDS, name "(" signature ")\n--\n\n" text}

extern PyMethodDef whole_array_calls[], message_calls[], piece_calls[], exchange_calls[], memory_functions[];

#endif
