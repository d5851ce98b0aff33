/* The progress thread: the driver of every queue that has work and no waiting caller.
 *
 * Waking a thread costs more than a small call does. So for a while after each hand-over the thread takes
 * short timed sleeps, and finds new work by itself. It keeps off a queue that callers have seen to since its
 * last sleep, so a program that waits for its calls soon, or polls them, never meets it. */
#include <errno.h>
#include <sched.h>
#include <signal.h>

#include "engine/queue.h"

#define TIMED_SLEEP CR_MILLISECOND
#define TIMED_SLEEPS 20 /* without a hand-over, before it sleeps until woken */

/* Its state: awake, or on which futex it sleeps, and whether only briefly. */
enum { AWAKE = 0, ON_WAKEUP = 1, ON_DOORBELL = 2, BRIEFLY = 4 };

typedef struct {
    bool moved, blocked;
    bool deferred; /* a queue was left to its callers for now */
    uint64_t interest, timeout;
} survey;

typedef enum {
    STEP,
    LAST_LOOK, /* before a sleep: checks too, and starts the callers' next interval */
    CHECK_ALL, /* also the queues that callers see to, since a poll finds no time-out */
} visit;

static bool left_to_callers(cr_queue *queue, visit kind) {
    bool attended = atomic_load_explicit(&queue->attended, memory_order_relaxed);
    if (attended && kind == LAST_LOOK)
        atomic_store_explicit(&queue->attended, false, memory_order_relaxed);
    return attended && kind != CHECK_ALL && !atomic_load_explicit(&queue->urgent, memory_order_relaxed);
}

static survey visit_queues(cr_engine *engine, visit kind) {
    survey found = {.timeout = CR_NEVER};
    uint64_t check_at = kind == STEP ? 0 : cr_now();
    cr_take_lock_fairly(&engine->list_lock);
    for (cr_queue *queue = &engine->messages; queue; queue = cr_pass_queue(queue)) {
        if (!atomic_load(&queue->pending) || atomic_load(&queue->callers))
            continue;
        if (left_to_callers(queue, kind)) {
            found.deferred = true;
            continue;
        }
        if (cr_lock_contended(&queue->lock) || !cr_try_lock(&queue->lock)) {
            found.blocked = true;
            found.moved |= check_at != 0; /* what it waits for is unknown, so do not sleep */
            continue;
        }
        uint64_t moves = queue->moves;
        bool moved = cr_queue_advance(queue) || queue->moves != moves;
        /* One message may be stuck while others move. */
        if (check_at && (!moved || !queue->group))
            moved |= cr_queue_check(queue, check_at);
        found.moved |= moved;
        if (queue->first) {
            found.blocked = true;
            found.timeout = cr_min(found.timeout, cr_queue_timeout(queue));
            found.interest |= queue->interest | 1;
        }
        cr_queue_unlock(queue);
    }
    cr_unlock(&engine->list_lock);
    return found;
}

/* Ranks that share a CPU would wake it in turns, and each wake-up costs one of them a context switch. */
static uint64_t timed_sleep(const cr_engine *engine) {
    return TIMED_SLEEP * cr_min(cr_max((size_t)(engine->machine.ranks / engine->machine.cpus), 1), 8);
}

static bool sleep_unless_moved(cr_engine *engine, survey before, const cr_backoff *backoff, bool briefly) {
    cr_job *job = &engine->job;
    uint32_t ticket =
        before.blocked ? cr_doorbell_arm(job, before.interest) : atomic_load(&engine->progress.wakeup);
    atomic_store(&engine->progress.state,
                 (before.blocked ? ON_DOORBELL : ON_WAKEUP) | (briefly ? BRIEFLY : 0));
    /* The last look. Whoever hands over after it sees the state, and rings the futex of the ticket. */
    survey now = visit_queues(engine, LAST_LOOK);
    bool same = !now.moved && now.blocked == before.blocked && !(now.interest & ~before.interest);
    briefly |= now.deferred;
    if (same && !atomic_load(&engine->progress.stop)) {
        if (before.blocked)
            cr_doorbell_sleep(job, ticket,
                              briefly ? timed_sleep(engine) : cr_sleep_time(backoff, cr_now(), now.timeout));
        else
            cr_futex_wait(&engine->progress.wakeup, ticket, briefly ? timed_sleep(engine) : CR_NEVER);
    }
    atomic_store(&engine->progress.state, AWAKE);
    if (before.blocked)
        cr_doorbell_disarm(job);
    return now.moved;
}

static void *run(void *argument) {
    cr_engine *engine = argument;
    cr_backoff backoff = {0};
    int timed_sleeps = 0;
    uint64_t checked_at = 0, active_at = 0;
    while (!atomic_load(&engine->progress.stop)) {
        survey found = visit_queues(engine, STEP);
        uint64_t now = found.moved || found.deferred ? cr_now() : checked_at;
        if (now - checked_at >= CR_TICK / 2) { /* no last look comes to a queue that keeps moving */
            visit_queues(engine, CHECK_ALL);
            checked_at = now;
        }
        if (found.moved) {
            backoff = (cr_backoff){0};
        } else if (!found.blocked || !cr_back_off(engine, &backoff, true)) {
            if (atomic_exchange(&engine->progress.handed_over, false)) {
                timed_sleeps = TIMED_SLEEPS;
                active_at = cr_now();
            }
            if (sleep_unless_moved(engine, found, &(cr_backoff){.since = cr_max(active_at, backoff.since)},
                                   timed_sleeps > 0 || found.deferred))
                sched_yield();
            timed_sleeps -= timed_sleeps > 0;
        }
    }
    return NULL;
}

CR_NOINLINE bool cr_progress_start(cr_engine *engine) {
    if (atomic_load_explicit(&engine->progress.started, memory_order_relaxed) ||
        atomic_exchange(&engine->progress.started, true))
        return true;
    sigset_t all, previous; /* signals belong to the program's own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(&engine->progress.thread, NULL, run, engine);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (error) {
        atomic_store(&engine->progress.started, false);
        errno = error;
        return false;
    }
    pthread_setname_np(engine->progress.thread, "collrt");
    return true;
}

CR_NOINLINE void cr_progress_poke(cr_engine *engine, bool urgent) {
    atomic_store_explicit(&engine->progress.handed_over, true, memory_order_relaxed);
    /* Orders the queue's new work before the look at the state; pairs with the store in sleep_unless_moved.
     */
    atomic_thread_fence(memory_order_seq_cst);
    int state = atomic_load(&engine->progress.state);
    if (state != AWAKE && (urgent || !(state & BRIEFLY)) &&
        atomic_compare_exchange_strong(&engine->progress.state, &state, AWAKE))
        cr_futex_ring(state & ON_DOORBELL ? &engine->job.self->doorbell : &engine->progress.wakeup);
}

CR_NOINLINE void cr_hand_over(const cr_op *op, bool urgent) {
    if (cr_op_ended(op))
        return;
    if (urgent)
        atomic_store_explicit(&op->run.queue->urgent, true, memory_order_relaxed);
    cr_progress_poke(op->run.queue->engine, urgent);
}

void cr_progress_stop(cr_engine *engine) {
    if (!atomic_load(&engine->progress.started))
        return;
    atomic_store(&engine->progress.stop, true);
    cr_progress_poke(engine, true);
    pthread_join(engine->progress.thread, NULL);
}

bool cr_engine_survey(cr_engine *engine, uint64_t *moves, size_t *pending) {
    bool moved = false;
    *moves = *pending = 0;
    cr_take_lock(&engine->list_lock);
    for (cr_queue *queue = &engine->messages; queue; queue = cr_next_queue(queue)) {
        cr_queue_lock(queue);
        moved |= cr_queue_advance(queue) || cr_queue_check(queue, cr_now());
        *moves += queue->moves;
        *pending += (size_t)queue->pending;
        cr_queue_unlock(queue);
    }
    cr_unlock(&engine->list_lock);
    if (moved)
        cr_progress_poke(engine, false);
    return !moved;
}
