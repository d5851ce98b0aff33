/* The engine's inside. A function that takes a queue needs its lock, unless it says otherwise. */
#ifndef COLLRT_QUEUE_H
#define COLLRT_QUEUE_H

#include <sched.h>

#include "engine/engine.h"

#define CR_TICK (50 * CR_MILLISECOND)      /* the first sleep of a wait */
#define CR_LIGHT_BYTES ((size_t)128 << 10) /* takes microseconds, and may run under the caller's locks */

static inline void cr_queue_lock(cr_queue *queue) {
    if (pthread_mutex_trylock(&queue->lock) == 0)
        return;
    atomic_fetch_add(&queue->contenders, 1);
    pthread_mutex_lock(&queue->lock);
    atomic_fetch_sub(&queue->contenders, 1);
}

/* For a driver's loop. A mutex is not fair, so this lets a thread that wants to issue a call go first. */
static inline void cr_queue_lock_fairly(cr_queue *queue) {
    while (atomic_load_explicit(&queue->contenders, memory_order_relaxed))
        sched_yield();
    cr_queue_lock(queue);
}

static inline void cr_queue_unlock(cr_queue *queue) {
    pthread_mutex_unlock(&queue->lock);
}

/* One step. Returns whether anything changed; if not, `interest` says what to sleep on. */
bool cr_queue_advance(cr_queue *queue);
/* For a blocked queue: fails the calls that have lost a peer or run out of time. Returns the same. */
bool cr_queue_check(cr_queue *queue, uint64_t now);
/* Fails the pending calls of broken groups. Returns the same. */
CR_COLD bool cr_queue_purge(cr_queue *queue);
/* Takes the op out of the queue and tells whoever waits for it. */
void cr_queue_end(cr_queue *queue, cr_op *op, bool failed);

void cr_queue_append(cr_queue *queue, cr_op *op);
/* Wakes the callers that sleep on the queue. */
void cr_queue_wake(const cr_queue *queue);

/* messages.c: the same for the queue of messages. The last two take the lock themselves. */
bool cr_messages_advance(cr_queue *queue);
bool cr_messages_purge(cr_queue *queue);
bool cr_messages_collect(cr_queue *queue); /* ends the ops that the endpoint is done with */
bool cr_submit_message(cr_queue *group_queue, cr_op *op, bool attended);
void cr_poll_message(cr_op *op);

/* health.c: what applies only to messages that a caller is waiting for, or polling. Other queues' ops and
 * NULL are skipped. `blocking` is a wait that nothing else can end. The first two return whether an op has
 * ended. */
bool cr_check_waiters(cr_queue *queue, cr_op *const *ops, size_t count, uint64_t now, bool blocking);
bool cr_check_partner(cr_queue *queue, cr_op *op);
/* Stops their clock. Takes the lock itself. */
void cr_stop_waiting(cr_queue *queue, cr_op *const *ops, size_t count);

/* The longest sleep under that time-out. Peers' progress and deaths wake a sleeper, so it wakes by itself
 * only to count its time, to look for deadlocks, and for a signal that came just before the sleep. */
static inline uint64_t cr_longest_sleep(uint64_t timeout) {
    return cr_max(CR_TICK, cr_min(timeout / 16, 8000 * CR_MILLISECOND));
}

/* Each sleep is as long as the wait so far. */
static inline uint64_t cr_sleep_time(const cr_backoff *backoff, uint64_t now, uint64_t timeout) {
    bool growing = backoff->since && !backoff->short_sleeps;
    return cr_max(CR_TICK, growing ? cr_min(now - backoff->since, cr_longest_sleep(timeout)) : 0);
}

/* The shortest time-out of the queue's calls. */
uint64_t cr_queue_timeout(const cr_queue *queue);
/* When a driver that keeps making progress returns to its caller. */
uint64_t cr_pause_time(uint64_t deadline);
/* Spins or yields once; false when it is time to sleep instead. */
bool cr_back_off(cr_engine *engine, cr_backoff *backoff, bool background);
void cr_progress_stop(cr_engine *engine);

CR_COLD void cr_trace_begin(cr_queue *queue, cr_op *op);
CR_COLD void cr_trace_end(const cr_queue *queue, const cr_op *op, bool failed);

#endif
