/* Waiting for whichever of several calls ends first. The caller drives all their queues. */
#include <stdlib.h>

#include "engine/messages.h"
#include "engine/queue.h"

#define FEW_QUEUES 8

/* Each queue once, as one of the calls in it. */
typedef struct {
    cr_op **ops;
    size_t count;
} queue_set;

static int by_queue(const void *left, const void *right) {
    uintptr_t a = (uintptr_t)(*(cr_op *const *)left)->run.queue,
              b = (uintptr_t)(*(cr_op *const *)right)->run.queue;
    return (a > b) - (a < b);
}

/* Queues past the capacity are left to the progress thread. */
static void collect_queues(queue_set *set, size_t capacity, cr_op *const *ops, size_t count) {
    for (size_t index = 0; index < count && set->count < capacity; index++) {
        size_t seen = set->count > FEW_QUEUES ? set->count - FEW_QUEUES : 0;
        while (ops[index] && seen < set->count && set->ops[seen]->run.queue != ops[index]->run.queue)
            seen++;
        if (ops[index] && seen == set->count)
            set->ops[set->count++] = ops[index];
    }
    if (set->count <= FEW_QUEUES)
        return;
    qsort(set->ops, set->count, sizeof *set->ops, by_queue);
    size_t kept = 1;
    for (size_t index = 1; index < set->count; index++)
        if (set->ops[index]->run.queue != set->ops[kept - 1]->run.queue)
            set->ops[kept++] = set->ops[index];
    set->count = kept;
}

static bool find_ended(cr_op *const *ops, size_t count, size_t *index) {
    for (*index = 0; *index < count; ++*index)
        if (ops[*index] && cr_op_ended(ops[*index]))
            return true;
    return false;
}

/* Steps each queue, and returns the sum of their counts of moves. */
static uint64_t advance_all(queue_set set, uint64_t *interest) {
    uint64_t moves = 0;
    *interest = 1; /* every change of a peer's state rings for all events */
    for (size_t index = 0; index < set.count; index++) {
        cr_queue *queue = set.ops[index]->run.queue;
        cr_queue_lock_fairly(queue);
        cr_queue_advance(queue);
        moves += queue->moves;
        *interest |= queue->first ? queue->interest : 0;
        cr_queue_unlock(queue);
    }
    return moves;
}

static void count_sleeper(queue_set set, int change) {
    for (size_t index = 0; index < set.count; index++) {
        cr_queue *queue = set.ops[index]->run.queue;
        cr_queue_lock(queue);
        queue->sleepers += change;
        cr_queue_unlock(queue);
    }
}

/* The first message stands for all of them in time-outs and in collrt-status. Returns the shortest time-out.
 */
static uint64_t check_all(queue_set set, cr_op *const *ops, size_t count, uint64_t deadline) {
    uint64_t now = cr_now(), timeout = CR_NEVER;
    for (size_t index = 0; index < set.count; index++) {
        cr_queue *queue = set.ops[index]->run.queue;
        cr_queue_lock(queue);
        cr_queue_check(queue, now);
        if (!queue->group)
            cr_check_waiters(queue, ops, count, now, deadline == CR_NEVER && set.count == 1);
        timeout = cr_min(timeout, cr_queue_timeout(queue));
        cr_queue_unlock(queue);
    }
    return timeout;
}

static void drive_all(queue_set set, cr_op *const *ops, size_t count, size_t *index, cr_backoff *backoff,
                      uint64_t deadline) {
    cr_engine *engine = set.ops[0]->run.queue->engine;
    uint64_t interest, seen = advance_all(set, &interest), pause_at = cr_pause_time(deadline);
    for (bool moved = true; !(moved && find_ended(ops, count, index));) {
        uint64_t moves = advance_all(set, &interest);
        if ((moved = moves != seen))
            *backoff = (cr_backoff){0};
        seen = moves;
        if (cr_now() >= pause_at) {
            check_all(set, ops, count, deadline);
            return;
        }
        if (moved || cr_back_off(engine, backoff, false))
            continue;
        uint64_t armed = interest;
        uint32_t ticket = cr_doorbell_arm(&engine->job, armed);
        count_sleeper(set, 1);
        uint64_t timeout = check_all(set, ops, count, deadline), now = cr_now();
        if (advance_all(set, &interest) == seen && interest == armed && now < deadline)
            cr_doorbell_sleep(&engine->job, ticket,
                              cr_min(cr_sleep_time(backoff, now, timeout), deadline - now));
        count_sleeper(set, -1);
        cr_doorbell_disarm(&engine->job);
        return;
    }
}

CR_NOINLINE cr_wait_result cr_wait_any(cr_op *const *ops, size_t count, size_t *index, cr_backoff *backoff,
                                       uint64_t deadline) {
    if (find_ended(ops, count, index))
        return CR_WAIT_OVER;
    cr_op *few[FEW_QUEUES], **many = count > FEW_QUEUES ? malloc(count * sizeof *many) : NULL;
    queue_set set = {many ? many : few, 0};
    collect_queues(&set, many ? count : FEW_QUEUES, ops, count);
    for (size_t each = 0; each < set.count; each++)
        atomic_fetch_add(&set.ops[each]->run.queue->callers, 1);
    drive_all(set, ops, count, index, backoff, deadline);
    bool over = find_ended(ops, count, index), others = false;
    for (size_t each = 0; each < set.count; each++) {
        cr_queue *queue = set.ops[each]->run.queue;
        if (!queue->group && (over || cr_now() >= deadline))
            cr_stop_waiting(queue, ops, count);
        atomic_fetch_sub(&queue->callers, 1);
        others |= atomic_load(&queue->pending);
    }
    if (others)
        cr_progress_poke(set.ops[0]->run.queue->engine, false);
    free(many);
    return over ? CR_WAIT_OVER : CR_WAIT_PAUSED;
}
