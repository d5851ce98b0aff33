/* Reductions whose `op` is a Python function. They are checked and planned like the others, and the plan then
 * goes to collrt/_api/user_reductions.py: the function needs the GIL, so it cannot run under a queue's lock.
 */
#ifndef COLLRT_USER_REDUCTION_H
#define COLLRT_USER_REDUCTION_H

#include "python/work/issue.h"

#define USER_REDUCTION CR_REDUCTION_COUNT

/* Takes the reference to `work`. */
PyObject *issue_user_reduction(Work *work, PyObject *function, PyObject *async);

static inline bool parse_any_reduction(Work *work, PyObject *argument) {
    if (!argument || PyUnicode_Check(argument) || !PyCallable_Check(argument))
        return parse_reduction(work, argument);
    work->op.call.reduction = USER_REDUCTION;
    return true;
}

static inline bool assign_kernel(const Work *work, cr_span *span, const view *array) {
    return work->op.call.reduction == USER_REDUCTION || (span->reduce = find_kernel(work, array));
}

/* As issue_if. `reduction` is the argument that was parsed. */
static inline PyObject *issue_reduction_if(bool planned, Work *work, PyObject *reduction, PyObject *async) {
    return planned && work->op.call.reduction == USER_REDUCTION ? issue_user_reduction(work, reduction, async)
                                                                : issue_if(planned, work, async);
}

#endif
