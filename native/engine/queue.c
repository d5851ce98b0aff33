/* Taking calls into a queue, stepping them, and ending them. */
#include "engine/queue.h"

#include <limits.h>

#include "coll/round.h"

#define POLL_STEPS 256 /* bounds what other calls can add to a poll */

enum { PACK, RUN, UNPACK };

bool cr_op_heavy(const cr_op *op) {
    return op->bytes > CR_LIGHT_BYTES;
}

static void count_pending(cr_queue *queue, int change) {
    int pending = atomic_load_explicit(&queue->pending, memory_order_relaxed);
    /* Hands an empty queue's group over to the short path, which takes no lock. */
    atomic_store_explicit(&queue->pending, pending + change, memory_order_release);
}

void cr_queue_wake(const cr_queue *queue) {
    if (queue->sleepers)
        cr_futex_ring(&queue->engine->job.self->doorbell);
}

void cr_queue_append(cr_queue *queue, cr_op *op) {
    op->run.previous = queue->last;
    op->run.next = NULL;
    *(queue->last ? &queue->last->run.next : &queue->first) = op;
    queue->last = op;
    count_pending(queue, 1);
}

CR_NOINLINE void cr_queue_end(cr_queue *queue, cr_op *op, bool failed) {
    cr_engine *engine = queue->engine;
    *(op->run.previous ? &op->run.previous->run.next : &queue->first) = op->run.next;
    *(op->run.next ? &op->run.next->run.previous : &queue->last) = op->run.previous;
    count_pending(queue, -1);
    if (!queue->first)
        atomic_store_explicit(&queue->urgent, false, memory_order_relaxed);
    queue->moves++;
    if (op->run.waiting_since)
        cr_job_show_wait(&engine->job, CR_ANY_RANK, 0);
    if (engine->trace_fd >= 0)
        cr_trace_end(queue, op, failed);
    cr_op_end(op, failed);
    cr_queue_wake(queue);
}

static CR_COLD void break_for_memory(cr_op *op, size_t bytes) {
    cr_fault fault = cr_fault_in(op, CR_FAULT_MEMORY);
    fault.expected.bytes = bytes;
    cr_group_break(op->group, &fault);
}

static CR_COLD bool reserve_slots(cr_op *op) {
    if (!cr_channel_reserve_slots(&op->group->channel))
        break_for_memory(op, op->group->channel.lacking);
    return op->group->channel.has_slots;
}

static CR_NOINLINE cr_step start_next_step(cr_op *op) {
    cr_step step = op->next_step(op);
    if (step == CR_FAILED) {
        break_for_memory(op, op->run.lacking);
    } else if (step == CR_ADVANCED) {
        op->run.at = (cr_cursor){0};
        op->run.repeats = true; /* the first step has compared the signatures */
        op->run.streaming = false;
        op->run.algorithm = cr_select(op);
    }
    return step;
}

/* Direct calls for the algorithms of small calls: a guest or hardened kernel may not predict indirect ones.
 */
static cr_step run_algorithm(cr_op *op) {
    cr_algorithm *algorithm = op->run.algorithm;
    return algorithm == cr_allreduce_oneshot ? cr_allreduce_oneshot(op)
           : algorithm == cr_allgather       ? cr_allgather(op)
           : algorithm == cr_alltoall        ? cr_alltoall(op)
           : algorithm == cr_reduce_scatter  ? cr_reduce_scatter(op)
           : algorithm == cr_barrier         ? cr_barrier(op)
           : algorithm == cr_broadcast       ? cr_broadcast(op)
                                             : algorithm(op);
}

/* Packing waits for the call's turn, since an earlier call may still be writing to its arrays. */
static cr_step step_collective(cr_op *op) {
    cr_group *group = op->group;
    if (op->run.phase == PACK) {
        if (op->stage_count && !cr_stage_step(op, false, group->tuning.step_bytes))
            return CR_ADVANCED;
        if (!group->channel.has_slots && !reserve_slots(op))
            return CR_FAILED;
        op->run.repeats = cr_channel_start_call(&group->channel, op->run.number, &op->call);
        if (cr_doomed(op))
            return CR_FAILED;
        op->run.algorithm = cr_select(op);
        op->run.phase = RUN;
    }
    if (op->run.phase == RUN) {
        cr_step step = run_algorithm(op);
        if (step == CR_FINISHED && op->next_step)
            step = start_next_step(op);
        if (step != CR_FINISHED)
            return step;
        cr_channel_finish_call(&group->channel, op->run.number);
        op->run.phase = UNPACK;
        return op->stage_count ? CR_ADVANCED : CR_FINISHED;
    }
    return cr_stage_step(op, true, group->tuning.step_bytes) ? CR_FINISHED : CR_ADVANCED;
}

static bool advance_collectives(cr_queue *queue) {
    cr_op *op = queue->first;
    cr_channel *channel = &queue->group->channel;
    if (cr_group_broken(queue->group))
        return cr_queue_purge(queue);
    cr_step step = step_collective(op);
    if (step != CR_BLOCKED || channel->unannounced) {
        queue->moves++;
        cr_channel_announce(channel);
    }
    if (step == CR_BLOCKED)
        queue->interest = cr_channel_interest(channel);
    else if (step == CR_FINISHED)
        cr_queue_end(queue, op, false);
    else if (step == CR_FAILED)
        cr_queue_purge(queue);
    return step != CR_BLOCKED;
}

CR_HOT_SHARED bool cr_queue_advance(cr_queue *queue) {
    return queue->group ? queue->first && advance_collectives(queue) : cr_messages_advance(queue);
}

bool cr_queue_purge(cr_queue *queue) {
    if (!queue->group)
        return cr_messages_purge(queue);
    bool any = queue->first && cr_group_broken(queue->group);
    while (any && queue->first)
        cr_queue_end(queue, queue->first, true);
    return any;
}

static CR_NOINLINE void enqueue(cr_queue *queue, cr_op *op) {
    cr_engine *engine = queue->engine;
    cr_queue_lock_listed(queue);
    cr_queue_append(queue, op);
    if (engine->trace_fd >= 0)
        cr_trace_begin(queue, op);
    if (cr_group_broken(op->group))
        cr_queue_purge(queue);
    /* A traced call has not had its first steps. Any other that has had them needs its `interest`. */
    while (queue->first == op && !cr_op_heavy(op) && cr_queue_advance(queue)) {
    }
    cr_queue_attend(queue);
    cr_queue_wake(queue); /* they would not look for what this call waits on */
    cr_queue_unlock(queue);
}

/* The short path. While the queue is empty no driver touches the group, so this needs no lock. Returns
 * whether the call has finished; if not, it goes on in the queue from where it stands. */
static bool run_unqueued(cr_queue *queue, cr_op *op, cr_manner manner) {
    cr_channel *channel = &queue->group->channel;
    for (cr_backoff backoff = {0};;) {
        cr_step step = step_collective(op);
        if (channel->unannounced)
            cr_channel_announce(channel);
        if (step == CR_FINISHED)
            return true;
        if (step == CR_FAILED || cr_op_heavy(op))
            return false;
        while (step == CR_BLOCKED) {
            if (!cr_linger(queue->engine, &backoff, channel, manner))
                return false;
            if (!cr_channel_still_awaits(channel))
                break;
        }
    }
}

bool cr_submit(cr_queue *queue, cr_op *op, cr_manner manner) {
    if (op->call.kind == CR_SEND || op->call.kind == CR_RECV)
        return cr_submit_message(queue, op, manner);
    op->run.queue = queue;
    op->group = queue->group;
    op->run.attended = manner != CR_BACKGROUND;
    op->run.number = ++queue->issued;
    bool idle = !atomic_load_explicit(&queue->pending, memory_order_acquire) && !cr_group_broken(op->group);
    if (idle && !cr_op_heavy(op) && queue->engine->trace_fd < 0 && run_unqueued(queue, op, manner))
        cr_op_end_unqueued(op);
    else
        enqueue(queue, op);
    return true;
}

static bool is_heavy(const cr_queue *queue, const cr_op *op) {
    return queue->group ? cr_op_heavy(queue->first)
                        : queue->engine->heavy_messages || op->message.transfer.capacity > CR_LIGHT_BYTES;
}

CR_NOINLINE void cr_poll(cr_op *op, bool heavy) {
    cr_queue *queue = op->run.queue;
    if (cr_op_ended(op) || !cr_try_lock(&queue->lock))
        return;
    uint64_t moves = queue->moves;
    for (int steps = 0; steps < POLL_STEPS && !cr_op_ended(op); steps++) {
        bool long_step = is_heavy(queue, op);
        if ((long_step && !heavy) || !cr_queue_advance(queue) || long_step)
            break;
    }
    if (!cr_op_ended(op) && !queue->group && !(op->message.flags & CR_PATIENT))
        cr_check_partner(queue, op);
    bool moved = queue->moves != moves, left = queue->first;
    cr_queue_attend(queue);
    cr_queue_unlock(queue);
    if (moved)
        atomic_store_explicit(&queue->engine->fruitless_polls, UINT_MAX, memory_order_relaxed);
    if (moved && left)
        cr_progress_poke(queue->engine, false);
}

void cr_engine_abort_group(cr_queue *queue, const cr_call *call, cr_fault_kind kind) {
    cr_engine_break_group(queue, kind);
    cr_queue_lock(queue);
    cr_op op = {.call = *call, .group = queue->group, .run.number = queue->issued + 1};
    cr_fault fault = cr_fault_in(&op, kind);
    cr_group_break(queue->group, &fault);
    cr_queue_purge(queue);
    cr_queue_unlock(queue);
}
