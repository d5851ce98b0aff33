/* Opening and closing an engine and its groups, and what concerns all its queues at once. */
#include "engine/queue.h"

static void lock_list(cr_engine *engine) {
    atomic_fetch_add(&engine->list_editors, 1);
    pthread_mutex_lock(&engine->list_lock);
    atomic_fetch_sub(&engine->list_editors, 1);
}

bool cr_engine_open(cr_engine *engine, int arena_fd, int rank, const cr_machine *machine,
                    const cr_kernels *kernels, cr_heap *heap, int trace_fd) {
    *engine = (cr_engine){
        .machine = *machine,
        .kernels = kernels,
        .trace_fd = trace_fd,
        .trace_prefix = "",
        /* Where ranks are oversubscribed, most of that time goes to those that are waited for. */
        .yield_time = (cr_oversubscribed(machine) ? 10 : 2) * CR_MILLISECOND,
        .messages = {.engine = engine, .lock = PTHREAD_MUTEX_INITIALIZER},
        .list_lock = PTHREAD_MUTEX_INITIALIZER,
    };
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

bool cr_engine_open_group(cr_engine *engine, cr_queue *queue, cr_group *group, uint64_t id, uint64_t offset,
                          const int *world_ranks, int size) {
    if (!cr_group_open(group, &engine->job, &engine->machine, engine->kernels, id, offset, world_ranks, size))
        return false;
    *queue = (cr_queue){.engine = engine, .group = group, .lock = PTHREAD_MUTEX_INITIALIZER};
    lock_list(engine);
    queue->previous = &engine->messages;
    if ((queue->next = engine->messages.next))
        queue->next->previous = queue;
    engine->messages.next = queue;
    pthread_mutex_unlock(&engine->list_lock);
    return true;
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
    lock_list(engine);
    for (cr_queue *queue = engine->messages.next; queue; queue = queue->next)
        abandon(queue, NULL, kind);
    abandon(&engine->messages, NULL, kind);
    pthread_mutex_unlock(&engine->list_lock);
}

void cr_engine_close_group(cr_queue *queue) {
    cr_engine *engine = queue->engine;
    cr_engine_break_group(queue, CR_FAULT_INTERRUPTED);
    lock_list(engine);
    if ((queue->previous->next = queue->next))
        queue->next->previous = queue->previous;
    pthread_mutex_unlock(&engine->list_lock);

    cr_queue_lock(&engine->messages);
    cr_endpoint_forget_group(&engine->endpoint, queue->group->channel.id);
    cr_queue_unlock(&engine->messages);
    cr_group_close(queue->group);
}

bool cr_engine_probe(cr_engine *engine, uint64_t *moves) {
    bool awaited = false, busy = false;
    *moves = 0;
    lock_list(engine);
    for (cr_queue *queue = &engine->messages; queue; queue = queue->next) {
        cr_queue_lock(queue);
        busy |= cr_queue_advance(queue) || cr_queue_check(queue, cr_now());
        for (const cr_op *op = queue->first; op; op = op->run.next)
            awaited |= cr_op_state(op) & CR_OP_AWAITED;
        *moves += queue->moves;
        cr_queue_unlock(queue);
    }
    pthread_mutex_unlock(&engine->list_lock);
    return awaited && !busy;
}
