/* Every call is a Work, though only the handle of an async one is shown. */
#ifndef COLLRT_PYTHON_WORK_WORK_H
#define COLLRT_PYTHON_WORK_WORK_H

#include "python/arrays/views.h"
#include "python/group.h"

struct Work {
    PyObject_VAR_HEAD cr_op op;
    Group *group;
    view *views;
    int view_count, stream_count; /* all from here to `storage` starts as zero */

    /* For a call that returns something new. `finish` makes that once the call has succeeded. */
    struct exchange *exchange;
    struct replica *replica;
    PyObject *(*finish)(Work *work);
    PyObject *then, *value, *error; /* `value` is a list */
    int64_t *lengths;
    unsigned long finisher; /* the thread that is making `value` */
    bool finishes_list;     /* `finish` returns that list, not its one item */

    /* For a call whose caller may change the input as soon as it returns. */
    bool lingers;  /* it spins for a moment at its issue, as a blocking call does */
    bool has_turn; /* no earlier call was pending */
    const view *borrowed;
    size_t consumed; /* bytes at its start that the call has done with */
    char *snapshot;

    /* For a call that waits behind an operation, or is one that runs on a thread of its own. */
    bool parked;
    Work *next_parked;
    PyObject *task;
    Work *planned; /* owned; NULL, or a plan with the arrays that the operation writes */

    /* The tracker's. */
    bool listed, pending, indexed;
    bool observed;   /* its failure has been raised or returned */
    uint64_t serial; /* async calls are numbered from 1 in the order of their issue */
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
bool work_submit(Work *work, bool async);
/* Copies a borrowed input, and points the call at the copy. It needs no GIL, and the op must not be running.
 */
void work_snapshot_input(Work *work);
/* For a call that has ended: makes its `value`, or keeps the `error` of that. */
bool work_finish(Work *work);
/* The exception of a finished call, or None. */
PyObject *work_error(Work *work);
PyObject *work_raise(Work *work);
/* Takes the current exception as the call's own. */
void work_keep_error(Work *work);
PyObject *work_sender(const Work *work);
/* Lets go of all but the results of a call that has succeeded. */
void work_release_inputs(Work *work);

#endif
