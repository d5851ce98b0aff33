/* The caller as driver, and how any driver waits: spin while every rank has a core, yield, then sleep. */
#include <sched.h>

#include "engine/queue.h"

#define SPINS 200
#define BACKGROUND_YIELD_TIME (200 * CR_MICROSECOND) /* the program has its own use for the core */
#define SPIN_TIME (50 * CR_MICROSECOND)              /* while yielding is suspended */
#define OVERSUBSCRIBED_SPIN_TIME (10 * CR_MICROSECOND)
#define LOOK_TIME (50 * CR_MICROSECOND) /* for taking in what has arrived, when there is no time to wait */
#define LOST_SLICE CR_MILLISECOND
#define SHORTEST_PAUSE (2 * CR_MILLISECOND)
#define LONGEST_PAUSE (40 * CR_MILLISECOND)

/* Returns when a driver of this job was last seen on the CPU. */
static uint64_t check_in(cr_cpu_record *cpu, uint64_t now) {
    uint64_t before = atomic_load_explicit(&cpu->seen_at, memory_order_relaxed);
    atomic_store_explicit(&cpu->seen_at, now, memory_order_relaxed);
    return before;
}

static cr_cpu_record *this_cpu(const cr_engine *engine) {
    return &engine->job.header->cpus[(unsigned)sched_getcpu() % CR_CPU_RECORDS];
}

/* A yield to a process that never yields back costs a whole time slice, while a sleeper is woken at once.
 * A long yield alone proves nothing, since peers may have used the time; a long stretch in which none of
 * them checked in does. It suspends yielding on that CPU, for longer if it recurs right afterwards. */
static void yield_and_judge(const cr_engine *engine, cr_cpu_record *cpu, uint64_t now) {
    check_in(cpu, now);
    sched_yield();
    if (this_cpu(engine) != cpu)
        return;
    now = cr_now();
    uint64_t seen_at = check_in(cpu, now),
             resumed_at = atomic_load_explicit(&cpu->yield_again_at, memory_order_relaxed);
    if (now < seen_at + LOST_SLICE || now < resumed_at)
        return;
    uint64_t pause = atomic_load_explicit(&cpu->yield_pause, memory_order_relaxed);
    pause = seen_at < resumed_at + (now - seen_at) ? cr_min(4 * pause, LONGEST_PAUSE) : SHORTEST_PAUSE;
    atomic_store_explicit(&cpu->yield_pause, pause, memory_order_relaxed);
    atomic_store_explicit(&cpu->yield_again_at, now + pause, memory_order_relaxed);
}

bool cr_back_off(cr_engine *engine, cr_backoff *backoff, bool background) {
    bool oversubscribed = cr_oversubscribed(&engine->machine);
    if (!oversubscribed && backoff->spins < SPINS) {
        backoff->spins++;
        cr_relax();
        return true;
    }
    uint64_t now = cr_now();
    if (!backoff->since)
        backoff->since = now;
    cr_cpu_record *cpu = this_cpu(engine);
    /* A time far ahead comes from a rank in another time namespace. */
    if (atomic_load_explicit(&cpu->yield_again_at, memory_order_relaxed) - now <= LONGEST_PAUSE)
        return !oversubscribed && now - backoff->since < SPIN_TIME;
    if (now - backoff->since >= cr_min(engine->yield_time, background ? BACKGROUND_YIELD_TIME : CR_NEVER))
        return false;
    yield_and_judge(engine, cpu, now);
    return true;
}

uint64_t cr_pause_time(uint64_t deadline) {
    uint64_t now = cr_now();
    return cr_min(now + CR_TICK / 2, cr_max(deadline, now + LOOK_TIME));
}

/* Called with the lock. */
static CR_COLD bool check(cr_queue *queue, cr_op *op, uint64_t now, uint64_t deadline) {
    return cr_queue_check(queue, now) |
           (!queue->group && cr_check_waiters(queue, &op, 1, now, deadline == CR_NEVER));
}

/* Called with the lock, on a blocked queue. Returns whether the last look found something to do. */
static CR_COLD bool sleep_on(cr_queue *queue, cr_op *op, const cr_backoff *backoff, uint64_t deadline) {
    cr_job *job = &queue->engine->job;
    uint64_t interest = queue->interest, moves = queue->moves, now = cr_now();
    /* Every change of a peer's state rings for all events, so one bit is enough to hear of those. */
    uint32_t ticket = cr_doorbell_arm(job, interest ? interest : 1);
    bool changed = cr_queue_advance(queue) || queue->interest != interest || queue->moves != moves ||
                   check(queue, op, now, deadline);
    if (!changed && now < deadline) {
        uint64_t time = cr_min(cr_sleep_time(backoff, now, cr_queue_timeout(queue)), deadline - now);
        queue->sleepers++;
        cr_queue_unlock(queue);
        cr_doorbell_sleep(job, ticket, time);
        cr_queue_lock(queue);
        queue->sleepers--;
    }
    cr_doorbell_disarm(job);
    return changed;
}

/* If all the ranks on this CPU have posted, a yield could only hand it to another that waits. The last of
 * them does better to stay, and go straight on to its next call. */
static bool last_on_its_cpu(const cr_queue *queue) {
    cr_engine *engine = queue->engine;
    if (!cr_oversubscribed(&engine->machine) || !queue->group ||
        queue->group->channel.size < engine->job.size)
        return false;
    int cpu = sched_getcpu();
    cr_job_show_cpu(&engine->job, cpu);
    return !cr_channel_awaits_cpu(&queue->group->channel, cpu);
}

static bool spin_briefly(cr_backoff *backoff) {
    uint64_t now = cr_now();
    if (!backoff->since)
        backoff->since = now;
    cr_relax();
    return now - backoff->since < OVERSUBSCRIBED_SPIN_TIME;
}

typedef enum { MOVED, BLOCKED, BLOCKED_ELSEWHERE, SLEPT } turn_result;

static turn_result take_turn(cr_queue *queue, cr_op *op, const cr_backoff *backoff, bool may_sleep,
                             uint64_t deadline) {
    cr_queue_lock_fairly(queue);
    turn_result result = BLOCKED;
    uint64_t moves = queue->moves;
    if (cr_op_ended(op) || cr_queue_advance(queue) || queue->moves != moves)
        result = MOVED;
    else if (may_sleep)
        result = sleep_on(queue, op, backoff, deadline) ? MOVED : SLEPT;
    else if (last_on_its_cpu(queue))
        result = BLOCKED_ELSEWHERE;
    cr_queue_unlock(queue);
    return result;
}

static cr_wait_result drive(cr_queue *queue, cr_op *op, cr_backoff *backoff, uint64_t deadline) {
    uint64_t pause_at = 0;
    bool may_sleep = false;
    for (unsigned moves = 0;;) {
        turn_result result = take_turn(queue, op, backoff, may_sleep, deadline);
        if (cr_op_ended(op))
            return CR_WAIT_OVER;
        if (result == SLEPT)
            return CR_WAIT_PAUSED;
        if (result != MOVED && deadline != CR_NEVER && cr_now() >= deadline) {
            may_sleep = true; /* which only takes the last look */
            continue;
        }
        if (result == BLOCKED_ELSEWHERE && spin_briefly(backoff))
            continue;
        may_sleep = result != MOVED && !cr_back_off(queue->engine, backoff, false);
        if (result != MOVED)
            continue;
        *backoff = (cr_backoff){0};
        if (++moves < 3) /* a short call never reads the clock */
            continue;
        uint64_t now = cr_now();
        check_in(this_cpu(queue->engine), now);
        if (!pause_at)
            pause_at = cr_pause_time(deadline);
        if (now < pause_at)
            continue;
        if (!queue->group) { /* other messages may keep it from ever sleeping */
            cr_queue_lock(queue);
            check(queue, op, now, deadline);
            cr_queue_unlock(queue);
        }
        return cr_op_ended(op) ? CR_WAIT_OVER : CR_WAIT_PAUSED;
    }
}

CR_HOT cr_wait_result cr_wait(cr_op *op, cr_backoff *backoff, uint64_t deadline) {
    cr_queue *queue = op->run.queue;
    atomic_fetch_add(&queue->callers, 1);
    cr_wait_result result = drive(queue, op, backoff, deadline);
    if (result != CR_WAIT_OVER && !queue->group && deadline != CR_NEVER && cr_now() >= deadline)
        cr_stop_waiting(queue, &op, 1);
    atomic_fetch_sub(&queue->callers, 1);
    bool others = atomic_load(&queue->pending);
    if (others && result != CR_WAIT_OVER) { /* the caller may not come back, and sees only to its own op */
        cr_queue_lock(queue);
        others = atomic_load(&queue->pending) > !cr_op_ended(op);
        cr_queue_unlock(queue);
    }
    if (others)
        cr_progress_poke(queue->engine, false);
    return result;
}
