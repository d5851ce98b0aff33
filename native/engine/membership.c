/* Opening and closing an engine and its groups, and what concerns all its queues at once. */
#include "engine/queue.h"

bool cr_engine_open(cr_engine *engine, int arena_fd, int rank, const cr_machine *machine,
                    const cr_kernels *kernels, cr_heap *heap, int trace_fd) {
    *engine = (cr_engine){
        .machine = *machine,
        .kernels = kernels,
        .trace_fd = trace_fd,
        .trace_prefix = "",
        /* Where ranks are oversubscribed, most of that time goes to those that are waited for. */
        .yield_time = (cr_oversubscribed(machine) ? 10 : 2) * CR_MILLISECOND,
        .linger_time = 200 * CR_MICROSECOND,
        .home_cpu = -1,
        .messages = {.engine = engine},
    };
    cr_list_append(&engine->queues, &engine->messages.listed);
    if (!cr_job_open(&engine->job, arena_fd, rank, machine->ranks, heap))
        return false;
    if (cr_endpoint_open(&engine->endpoint, &engine->job, machine, kernels))
        return true;
    cr_job_leave(&engine->job);
    return false;
}

void cr_engine_close(cr_engine *engine) {
    cr_progress_stop(engine);
    cr_endpoint_close(&engine->endpoint);
    cr_job_leave(&engine->job);
}

void cr_engine_add_group(cr_engine *engine, cr_queue *queue, cr_group *group) {
    *queue = (cr_queue){.engine = engine, .group = group};
    cr_queue_lock(&engine->messages);
    cr_endpoint_open_group(&engine->endpoint, &queue->messages.open, group->channel.id);
    cr_queue_unlock(&engine->messages);
}

static void count_queue(cr_engine *engine, int change) {
    size_t count = atomic_load_explicit(&engine->queue_count, memory_order_relaxed);
    atomic_store_explicit(&engine->queue_count, count + (size_t)change, memory_order_relaxed);
}

CR_NOINLINE void cr_queue_lock_listed(cr_queue *queue) {
    cr_engine *engine = queue->engine;
    cr_queue_lock(queue);
    if (queue->is_listed)
        return;
    cr_queue_unlock(queue);
    cr_take_lock(&engine->list_lock);
    cr_queue_lock(queue);
    cr_list_append(&engine->queues, &queue->listed);
    queue->is_listed = true;
    count_queue(engine, 1);
    cr_unlock(&engine->list_lock);
}

/* Needs both locks. */
static void unlist(cr_queue *queue) {
    cr_list_remove(&queue->engine->queues, &queue->listed);
    queue->is_listed = false;
    count_queue(queue->engine, -1);
}

cr_queue *cr_pass_queue(cr_queue *queue) {
    cr_queue *next = cr_next_queue(queue);
    if (queue->engine->queue_count > CR_FEW_QUEUES && queue->group && !queue->pending &&
        cr_try_lock(&queue->lock)) {
        if (!queue->first)
            unlist(queue);
        cr_queue_unlock(queue);
    }
    return next;
}

static bool advance_lightly(cr_queue *queue) {
    if (!cr_queue_neglected(queue) || cr_lock_contended(&queue->lock) || !cr_try_lock(&queue->lock))
        return false;
    uint64_t moves = queue->moves;
    if (queue->first && !(queue->group ? cr_op_heavy(queue->first) : queue->engine->heavy_messages)) {
        cr_queue_advance(queue);
        cr_queue_attend(queue);
    }
    bool moved = queue->moves != moves, left = queue->first;
    cr_queue_unlock(queue);
    if (moved && left) /* the progress thread may sleep on what held it up before */
        cr_progress_poke(queue->engine, false);
    return moved;
}

CR_NOINLINE bool cr_advance_others(cr_engine *engine) {
    bool moved = advance_lightly(&engine->messages);
    if (!atomic_load_explicit(&engine->queue_count, memory_order_relaxed) ||
        cr_lock_contended(&engine->list_lock) || !cr_try_lock(&engine->list_lock))
        return moved;
    for (cr_queue *queue = cr_next_queue(&engine->messages); queue; queue = cr_pass_queue(queue))
        moved |= advance_lightly(queue);
    cr_unlock(&engine->list_lock);
    return moved;
}

void cr_engine_retire_group(cr_queue *queue, uint32_t state) {
    cr_channel *channel = &queue->group->channel;
    cr_queue_lock(queue);
    if (!(atomic_load(&channel->self->state) & CR_MEMBER_ISSUED_ALL))
        channel->self->last_number = queue->issued;
    cr_channel_set_state(channel, state | CR_MEMBER_ISSUED_ALL);
    cr_queue_unlock(queue);
}

static void break_at(cr_op *op, cr_fault_kind kind) {
    const cr_channel *channel = &op->group->channel;
    cr_fault fault = cr_fault_in(op, kind);
    fault.peer = op->run.queue->group ? cr_channel_straggler(channel) : cr_message_partner(op);
    cr_group_break(op->group, &fault);
}

/* Breaks `only`, or every group, if it has a call in the queue. */
static void abandon(cr_queue *queue, const cr_group *only, cr_fault_kind kind) {
    cr_queue_lock(queue);
    for (cr_op *op = queue->first; op; op = op->run.next)
        if (!only || op->group == only)
            break_at(op, kind);
    cr_queue_purge(queue);
    cr_queue_unlock(queue);
}

void cr_engine_break_group(cr_queue *queue, cr_fault_kind kind) {
    abandon(queue, queue->group, kind);
    abandon(&queue->engine->messages, queue->group, kind);
}

void cr_engine_abandon(cr_engine *engine, cr_fault_kind kind) {
    cr_take_lock(&engine->list_lock);
    for (cr_queue *queue = cr_next_queue(&engine->messages); queue; queue = cr_next_queue(queue))
        abandon(queue, NULL, kind);
    abandon(&engine->messages, NULL, kind);
    cr_unlock(&engine->list_lock);
}

void cr_engine_remove_group(cr_queue *queue) {
    cr_engine *engine = queue->engine;
    cr_queue_lock(queue);
    bool listed = queue->is_listed;
    cr_queue_unlock(queue);
    if (listed) {
        abandon(queue, queue->group, CR_FAULT_INTERRUPTED);
        cr_take_lock(&engine->list_lock);
        cr_queue_lock(queue);
        if (queue->is_listed)
            unlist(queue);
        cr_queue_unlock(queue);
        cr_unlock(&engine->list_lock);
    }
    cr_queue_lock(&engine->messages);
    if (queue->messages.pending) {
        cr_queue_unlock(&engine->messages);
        abandon(&engine->messages, queue->group, CR_FAULT_INTERRUPTED);
        cr_queue_lock(&engine->messages);
    }
    /* Under the lock, so that a message that comes later finds the group closed and is dropped. */
    cr_channel_leave(&queue->group->channel);
    cr_endpoint_close_group(&engine->endpoint, &queue->messages.open);
    cr_queue_unlock(&engine->messages);
}

bool cr_engine_probe(cr_engine *engine, uint64_t *moves) {
    bool awaited = false, busy = false;
    *moves = 0;
    cr_take_lock(&engine->list_lock);
    for (cr_queue *queue = &engine->messages; queue; queue = cr_next_queue(queue)) {
        cr_queue_lock(queue);
        busy |= cr_queue_advance(queue) || cr_queue_check(queue, cr_now());
        for (const cr_op *op = queue->first; op; op = op->run.next)
            awaited |= cr_op_state(op) & CR_OP_AWAITED;
        *moves += queue->moves;
        cr_queue_unlock(queue);
    }
    cr_unlock(&engine->list_lock);
    return awaited && !busy;
}
