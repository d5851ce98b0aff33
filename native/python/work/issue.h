/* Issuing a planned call in its group's order. */
#ifndef COLLRT_PYTHON_WORK_ISSUE_H
#define COLLRT_PYTHON_WORK_ISSUE_H

#include "python/work/arguments.h"
#include "python/work/plan.h"

/* Issues the call if it is planned, and else has raised. Takes the reference, which may be NULL. Returns the
 * Work if `async` is true; else what `finish` makes, the sender for a receive, or None. */
PyObject *issue_planned_if(bool planned, Work *work, PyObject *async);

/* Issues the call if planning succeeded. Takes the reference, which may be NULL. */
static inline PyObject *issue_if(bool planned, Work *work, PyObject *async) {
    return issue_planned_if(planned && plan_finish(work), work, async);
}

#endif
