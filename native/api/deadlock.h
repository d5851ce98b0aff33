/* Finding ranks that wait for each other, while they wait.
 *
 * A process that has been blocked for a second publishes whom it waits for, in each of its sessions. It then
 * follows those records. If they lead back into themselves, it wakes the ranks on the way, and each looks at
 * its queues and threads again. When all have done so and nothing has moved, none can ever go on. The waits
 * that would have timed out first then fail; the others see that as they would see the time-out. */
#ifndef COLLRT_DEADLOCK_H
#define COLLRT_DEADLOCK_H

#include "api/watch.h"

/* Call it whenever cr_drive has paused, with one of the ops, which it may fail. If the rank may
 * be deadlocked but that cannot be known, it prints a warning, once. */
CR_COLD void cr_watch_step(cr_watch *watch, cr_op *op);
/* The same for a wait that is no op: it sleeps on the engine's doorbell, and needs the world rank `awaited`.
 * After each sleep, cr_watch_judged says whether it must fail. */
CR_COLD void cr_watch_rank(cr_watch *watch, cr_engine *engine, const cr_call *call, int awaited,
                           uint64_t timeout);
CR_COLD bool cr_watch_judged(const cr_watch *watch);
/* The engine may have been closed. */
CR_COLD void cr_watch_end(cr_watch *watch);

/* Appends the ranks of the deadlock that this rank was in, and returns false if none is recorded. */
bool cr_append_deadlock(cr_text *text, const cr_job *job, int rank);

#endif
