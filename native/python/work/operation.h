/* An operation: a public call whose steps are collectives made from Python.
 *
 * Its steps bear its name and signature. From its first step on a group to its end it holds that group, and
 * other threads' collectives queue up behind it. If it fails midway, it breaks its groups, so no peer waits
 * for a step that will never come. One without a name and a signature only keeps the order. */
#ifndef COLLRT_OPERATION_H
#define COLLRT_OPERATION_H

#include "python/work/work.h"

extern PyTypeObject OperationType;
extern PyMethodDef operation_functions[];
extern int running_operations; /* in all threads */

/* For a collective that is about to be submitted while an operation runs or holds its group. Makes it a step
 * of this thread's, if there is one, and sets `parked` if it is async and has to queue up. */
bool operation_admit(Work *work, bool async);
/* Whether an operation that is running on this thread holds the group. */
bool this_thread_holds(const Group *group);
/* Waits until the work is no longer parked or the deadline has passed. */
bool await_unparked(Work *work, uint64_t deadline);

/* Says that all members raise the exception that comes next, so the groups stay usable. */
void failure_is_shared(void);
/* With an exception set, for a call that this rank will not make after all. Unless the exception refuses the
 * call's arguments, breaks the group, since the peers may be waiting. */
CR_COLD void fail_unissued(Group *group, const cr_call *call);

#endif
