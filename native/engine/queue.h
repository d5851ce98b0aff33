/* The engine's inside. A function that takes a queue needs its lock, unless it says otherwise. */
#ifndef COLLRT_QUEUE_H
#define COLLRT_QUEUE_H

#include "engine/engine.h"

#define CR_TICK (50 * CR_MILLISECOND)      /* the first sleep of a wait */
#define CR_LIGHT_BYTES ((size_t)128 << 10) /* takes microseconds, and may run under the caller's locks */

#define CR_FEW_QUEUES 4 /* that stay listed while they are empty */

static inline void cr_queue_lock(cr_queue *queue) {
    cr_take_lock(&queue->lock);
}

static inline void cr_queue_unlock(cr_queue *queue) {
    cr_unlock(&queue->lock);
}

/* Needs no lock. */
static inline void cr_queue_attend(cr_queue *queue) {
    atomic_store_explicit(&queue->attended, true, memory_order_relaxed);
}

/* For an op that has entered no queue, so that no other thread knows of it. */
static inline void cr_op_end_unqueued(cr_op *op) {
    atomic_store_explicit(&op->run.state, CR_OP_ENDED, memory_order_relaxed);
}

/* Goes through the engine's list of queues, which starts with its messages. Needs the list's lock. */
static inline cr_queue *cr_next_queue(const cr_queue *queue) {
    cr_link *link = cr_list_next(queue->engine->queues, &queue->listed);
    return link ? CR_CONTAINER(link, cr_queue, listed) : NULL;
}

/* The same, and takes `queue` off a long list if it is empty. Its own lock must be free. */
cr_queue *cr_pass_queue(cr_queue *queue);
/* Takes the lock of a group's queue, and lists it. */
void cr_queue_lock_listed(cr_queue *queue);

/* Needs no lock, and may be out of date. */
static inline bool cr_queue_neglected(const cr_queue *queue) {
    return atomic_load_explicit(&queue->pending, memory_order_relaxed) &&
           !atomic_load_explicit(&queue->callers, memory_order_relaxed);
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

/* messages.c: the same for the queue of messages. The last takes the lock itself. */
bool cr_messages_advance(cr_queue *queue);
bool cr_messages_purge(cr_queue *queue);
bool cr_messages_collect(cr_queue *queue); /* ends the ops that the endpoint is done with */
bool cr_submit_message(cr_queue *group_queue, cr_op *op, cr_manner manner);

/* health.c: what applies only to messages that a caller is waiting for, or polling. Other queues' ops and
 * NULL are skipped. `blocking` is a wait that nothing else can end. The first two return whether an op has
 * ended. */
bool cr_check_waiters(cr_queue *queue, cr_op *const *ops, size_t count, uint64_t now, bool blocking);
bool cr_check_partner(cr_queue *queue, cr_op *op);
/* Empties the rings that hold senders up, and asks receivers for the same. Takes the lock itself. */
void cr_relieve_rings(cr_engine *engine);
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

/* backoff.c; none needs a lock. */

/* Spins or yields once; false when it is time to sleep instead. */
bool cr_back_off(cr_engine *engine, cr_backoff *backoff, bool background);
/* The same for a call on its short path, until it is time to enter the queue. `round` is the channel whose
 * round it waits for, or NULL. */
bool cr_linger(cr_engine *engine, cr_backoff *backoff, const cr_channel *round, cr_manner manner);
/* Whether staying on this CPU for a moment beats yielding it. */
bool cr_last_on_its_cpu(cr_engine *engine, const cr_channel *round);
bool cr_spin_briefly(cr_backoff *backoff);
/* Tells the ranks that share this CPU that it is not lost to another program. */
void cr_check_in(cr_engine *engine, uint64_t now);
void cr_progress_stop(cr_engine *engine);

CR_COLD void cr_trace_begin(cr_queue *queue, cr_op *op);
CR_COLD void cr_trace_end(const cr_queue *queue, const cr_op *op, bool failed);

#endif
