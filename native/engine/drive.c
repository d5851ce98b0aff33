/* The caller as driver: it steps the queues of the calls that it waits for, and sleeps when all are blocked.
 */
#include <stdlib.h>

#include "engine/queue.h"

#define FEW_QUEUES 8
#define TURNS_PER_DETOUR 16             /* to the other queues, while it spins */
#define LOOK_TIME (50 * CR_MICROSECOND) /* for taking in what has arrived, when there is no time to wait */
#define RELIEVE_AFTER (100 * CR_MICROSECOND)
#define SHORTEST_SHARED_SLEEP (200 * CR_MICROSECOND)
#define LONGEST_SHARED_SLEEP (20 * CR_MILLISECOND)

typedef struct {
    cr_op *const *ops;
    size_t count;
    cr_queue **queues; /* each once */
    size_t queue_count;
    cr_engine *engine; /* of the first */
    cr_backoff *backoff;
    uint64_t deadline;
} waiter;

/* What one step in every queue has found. */
typedef struct {
    uint64_t moves, interest;
    bool moved, stays;
} turn;

static int by_address(const void *left, const void *right) {
    uintptr_t a = (uintptr_t)*(cr_queue *const *)left, b = (uintptr_t)*(cr_queue *const *)right;
    return (a > b) - (a < b);
}

/* Queues past the capacity are left to the progress thread. */
static CR_NOINLINE void collect_queues(waiter *self, size_t capacity) {
    cr_queue **queues = self->queues;
    size_t count = 1;
    for (size_t index = 1; index < self->count && count < capacity; index++) {
        size_t seen = count > FEW_QUEUES ? count - FEW_QUEUES : 0;
        while (seen < count && queues[seen] != self->ops[index]->run.queue)
            seen++;
        if (seen == count)
            queues[count++] = self->ops[index]->run.queue;
    }
    if (count > FEW_QUEUES)
        qsort(queues, count, sizeof *queues, by_address);
    for (size_t index = 1; index < count; index++)
        if (queues[index] != queues[self->queue_count - 1])
            queues[self->queue_count++] = queues[index];
}

static bool any_ended(const waiter *self) {
    for (size_t index = 0; index < self->count; index++)
        if (cr_op_ended(self->ops[index]))
            return true;
    return false;
}

static turn take_turn(const waiter *self) {
    turn result = {0};
    for (size_t index = 0; index < self->queue_count; index++) {
        cr_queue *queue = self->queues[index];
        cr_take_lock_fairly(&queue->lock);
        result.moved |= cr_queue_advance(queue);
        result.moves += queue->moves;
        result.interest |= queue->first ? queue->interest : 0;
        result.stays = !result.moved && self->queue_count == 1 && queue->group && queue->first &&
                       cr_last_on_its_cpu(queue->engine, &queue->group->channel);
        cr_queue_unlock(queue);
    }
    return result;
}

/* The first message stands for all of them in time-outs and in collrt-status. Returns the shortest time-out.
 */
static CR_COLD uint64_t check_queues(const waiter *self) {
    uint64_t now = cr_now(), timeout = CR_NEVER;
    for (size_t index = 0; index < self->queue_count; index++) {
        cr_queue *queue = self->queues[index];
        cr_queue_lock(queue);
        cr_queue_check(queue, now);
        if (!queue->group)
            cr_check_waiters(queue, self->ops, self->count, now,
                             self->deadline == CR_NEVER && self->queue_count == 1);
        timeout = cr_min(timeout, cr_queue_timeout(queue));
        cr_queue_unlock(queue);
    }
    return timeout;
}

static void count_sleeper(const waiter *self, int change) {
    for (size_t index = 0; index < self->queue_count; index++) {
        cr_queue_lock(self->queues[index]);
        self->queues[index]->sleepers += change;
        cr_queue_unlock(self->queues[index]);
    }
}

/* Only the first engine's doorbell wakes it, so a wait in several looks at the others now and then. */
static uint64_t sleep_time(const waiter *self, uint64_t now, uint64_t timeout) {
    for (size_t index = 0; index < self->queue_count; index++)
        if (self->queues[index]->engine != self->engine)
            return cr_min(cr_max((now - self->backoff->since) / 8, SHORTEST_SHARED_SLEEP),
                          LONGEST_SHARED_SLEEP);
    return cr_sleep_time(self->backoff, now, timeout);
}

/* Returns whether the last look found something to do instead. */
static CR_COLD bool sleep_after(const waiter *self, turn blocked) {
    cr_job *job = &self->engine->job;
    /* Every change of a peer's state rings for all events, so one bit is enough to hear of those. */
    uint32_t ticket = cr_doorbell_arm(job, blocked.interest ? blocked.interest : 1);
    count_sleeper(self, 1);
    turn last = take_turn(self);
    uint64_t timeout = check_queues(self);
    if (!last.moved)
        last = take_turn(self);
    bool changed =
        last.moved || last.moves != blocked.moves || (last.interest & ~blocked.interest) || any_ended(self);
    uint64_t now = cr_now();
    if (!changed && now < self->deadline)
        cr_doorbell_sleep(job, ticket, cr_min(sleep_time(self, now, timeout), self->deadline - now));
    count_sleeper(self, -1);
    cr_doorbell_disarm(job);
    return changed;
}

/* Passes the time after a turn in which nothing moved; false when it is time to sleep. */
static bool idle(const waiter *self, turn blocked) {
    cr_backoff *backoff = self->backoff;
    if (self->deadline != CR_NEVER && cr_now() >= self->deadline)
        return false; /* the sleep then only takes its last look */
    if (backoff->since || backoff->spins % TURNS_PER_DETOUR == 0)
        cr_advance_others(self->engine);
    if (backoff->since && cr_now() - backoff->since >= RELIEVE_AFTER)
        cr_relieve_rings(self->engine);
    return (blocked.stays && cr_spin_briefly(backoff)) || cr_back_off(self->engine, backoff, false);
}

/* Until an op has ended, a sleep is over, or it is time to let the caller look up. */
static void take_turns(const waiter *self, uint64_t moves) {
    uint64_t pause_at = 0;
    for (unsigned busy_turns = 0;;) {
        turn result = take_turn(self);
        bool moved = result.moved || result.moves != moves;
        moves = result.moves;
        if (!moved && idle(self, result))
            continue;
        if ((!moved && !sleep_after(self, result)) || any_ended(self))
            return;
        if (moved)
            *self->backoff = (cr_backoff){0};
        if (++busy_turns < 3) /* a short call never reads the clock */
            continue;
        uint64_t now = cr_now();
        cr_check_in(self->engine, now);
        if (!pause_at)
            pause_at = cr_min(now + CR_TICK / 2, cr_max(self->deadline, now + LOOK_TIME));
        if (now >= pause_at) { /* other messages may keep it from ever sleeping */
            if (self->queue_count > 1 || !self->queues[0]->group)
                check_queues(self);
            return;
        }
    }
}

/* What it leaves pending goes to the progress thread, but for a lone op that it will come back to. */
static void leave_queue(const waiter *self, cr_queue *queue, bool over) {
    cr_queue_attend(queue);
    atomic_fetch_sub(&queue->callers, 1);
    bool others = atomic_load(&queue->pending);
    if (others && !over && self->count == 1) {
        cr_queue_lock(queue);
        others = atomic_load(&queue->pending) > !cr_op_ended(*self->ops);
        cr_queue_unlock(queue);
    }
    if (others)
        cr_progress_poke(queue->engine, false);
}

CR_HOT_SHARED cr_wait_result cr_drive(cr_op *const *ops, size_t count, cr_backoff *backoff,
                                      uint64_t deadline) {
    cr_queue *few[FEW_QUEUES];
    waiter self = {ops, count, few, 1, NULL, backoff, deadline};
    if (any_ended(&self))
        return CR_WAIT_OVER;
    cr_queue **many = count > FEW_QUEUES ? malloc(count * sizeof *many) : NULL;
    self.queues = many ? many : few;
    self.engine = (self.queues[0] = ops[0]->run.queue)->engine;
    if (count > 1)
        collect_queues(&self, many ? count : FEW_QUEUES);
    for (size_t index = 0; index < self.queue_count; index++)
        atomic_fetch_add(&self.queues[index]->callers, 1);
    turn first = take_turn(&self);
    if (first.moved)
        *backoff = (cr_backoff){0};
    if (!any_ended(&self))
        take_turns(&self, first.moves);
    bool over = any_ended(&self);
    for (size_t index = 0; index < self.queue_count; index++) {
        cr_queue *queue = self.queues[index];
        if (!queue->group && (over ? count > 1 : deadline != CR_NEVER && cr_now() >= deadline))
            cr_stop_waiting(queue, ops, count);
        leave_queue(&self, queue, over);
    }
    if (many)
        free(many);
    return over ? CR_WAIT_OVER : CR_WAIT_PAUSED;
}
