#include "coll/round.h"

static CR_COLD cr_step mismatch(cr_op *op, int member, const cr_slot *slot) {
    const cr_channel *channel = &op->group->channel;
    cr_fault fault = cr_fault_in(op, CR_FAULT_CALL);
    fault.peer = channel->world_ranks[member];
    fault.peer_call = channel->header->members[member].calls[slot->flags & CR_SHOWN_FLAG];
    cr_group_break(op->group, &fault);
    return CR_FAILED;
}

cr_step cr_await(cr_op *op, int member) {
    cr_cursor *at = &op->run.at;
    const cr_slot *slot = cr_channel_peek(&op->group->channel, member);
    if (!slot)
        return CR_BLOCKED;
    if (slot->signature != op->call.signature)
        return mismatch(op, member, slot);
    at->any_flags |= slot->flags;
    at->all_flags &= slot->flags;
    at->extra_sum += slot->extra;
    at->extra_max = cr_max(at->extra_max, slot->extra);
    return CR_FINISHED;
}

static void take_digest(cr_cursor *at, const cr_digest *digest, int size) {
    at->any_flags = digest->any_flags;
    at->all_flags = digest->all_flags;
    at->extra_sum = digest->extra_sum;
    at->extra_max = digest->extra_max;
    at->peer = size - 1;
}

cr_step cr_await_all(cr_op *op) {
    cr_channel *channel = &op->group->channel;
    cr_cursor *at = &op->run.at;
    if (channel->tree.leaves && at->peer < channel->size - 1) {
        const cr_summary *summary = cr_channel_peek_summary(channel);
        if (!summary)
            return CR_BLOCKED;
        if (!summary->digest.mixed) /* or else the slots below say who differs */
            take_digest(at, &summary->digest, channel->size);
    }
    for (; at->peer < channel->size - 1; at->peer++) {
        cr_step step = cr_await(op, cr_nth_peer(channel, at->peer));
        if (step != CR_FINISHED)
            return step;
    }
    /* Whoever has posted this round is done with the earlier ones, so no counter need be read. */
    cr_ring_release(&channel->ring, channel->round);
    return CR_FINISHED;
}

cr_step cr_restart(cr_op *op, cr_algorithm *algorithm) {
    cr_channel_next_round(&op->group->channel);
    op->run.at = (cr_cursor){0};
    op->run.algorithm = algorithm;
    return CR_ADVANCED;
}

static CR_COLD bool break_if_doomed(cr_op *op) {
    const cr_channel *channel = &op->group->channel;
    cr_fault fault = cr_fault_in(op, CR_FAULT_NONE);
    if (!cr_channel_call_doomed(channel, op->run.number, &fault))
        return false;
    cr_group_break(op->group, &fault);
    return true;
}

bool cr_doomed(cr_op *op) {
    return !cr_channel_untroubled(&op->group->channel) && break_if_doomed(op);
}

cr_step cr_confirm(cr_op *op) {
    cr_channel_next_round(&op->group->channel);
    op->run.exposed = false;
    /* Orders the reads of the peers' arrays before the loads of their states. */
    atomic_thread_fence(memory_order_acquire);
    return cr_doomed(op) ? CR_FAILED : CR_FINISHED;
}

uint32_t cr_rendezvous_kind(const cr_op *op, const cr_span *spans, size_t count, size_t average,
                            size_t cma_bytes) {
    const cr_group *group = op->group;
    if (op->private_inputs)
        return 0;
    if (average >= group->tuning.heap_bytes && !(group->denied & CR_FLAG_HEAP)) {
        uint64_t offset;
        size_t index = 0;
        while (index < count &&
               (!spans[index].bytes || cr_heap_find(group->channel.job->heap, spans[index].data, &offset)))
            index++;
        if (index == count)
            return CR_FLAG_HEAP;
    }
    return average >= cma_bytes && !(group->denied & CR_FLAG_CMA) ? CR_FLAG_CMA : 0;
}

uint64_t cr_expose(cr_op *op, uint32_t kind, const cr_span *span) {
    uint64_t address = (uintptr_t)span->data;
    if (kind == CR_FLAG_HEAP)
        cr_heap_find(op->group->channel.job->heap, span->data, &address);
    op->run.exposed = true;
    return span->bytes ? address : 0;
}

bool cr_remote_read(cr_job *job, cr_remote remote, char *own, size_t bytes, cr_copy_fn *copy) {
    if (remote.kind == CR_FLAG_CMA)
        return cr_job_read_process(job, remote.world_rank, own, remote.address, bytes);
    const char *heap = cr_job_map_heap(job, remote.world_rank, remote.address + bytes);
    if (heap)
        copy(own, heap + remote.address, bytes);
    return heap != NULL;
}

bool cr_remote_write(cr_job *job, cr_remote remote, char *own, size_t bytes, cr_copy_fn *copy) {
    if (remote.kind == CR_FLAG_CMA)
        return cr_job_write_process(job, remote.world_rank, own, remote.address, bytes);
    char *heap = cr_job_map_heap(job, remote.world_rank, remote.address + bytes);
    if (heap)
        copy(heap + remote.address, own, bytes);
    return heap != NULL;
}
