/* Zero-copy all_reduce, reduce and reduce_scatter, for arrays in the shared heap. Members publish their
 * arrays' offsets, and each reduces its slice straight from all inputs into all outputs.
 *
 * Cost per member: N read, at most N written, two rounds. An in-place reduction cannot be retried, so if an
 * array lies beyond what all have mapped, the members first spend a round agreeing that they can map it. */
#include "coll/reduce.h"

enum { POST_ADDRESSES, AWAIT_ADDRESSES, REPORT_MAPPING, AWAIT_MAPPINGS, REDUCE, CLOSE, AWAIT_CLOSE };

static bool scatters(const cr_op *op) {
    return op->call.kind == CR_REDUCE_SCATTER;
}

/* The inputs' offsets, followed by the outputs' if peers write to them. */
static bool post_addresses(cr_op *op) {
    cr_channel *channel = &op->group->channel;
    size_t inputs = (size_t)op->width * (scatters(op) ? (size_t)channel->size : 1), end = 0;
    size_t count = inputs + (!scatters(op) && cr_wants_result(op) ? inputs : 0);
    uint64_t *offsets = (uint64_t *)cr_channel_claim(channel, count * sizeof *offsets);
    if (!offsets)
        return false;
    for (size_t index = 0; index < count; index++) {
        const cr_span *span = index < inputs ? &op->send[index] : &op->recv[index - inputs];
        offsets[index] = cr_expose(op, CR_FLAG_HEAP, span);
        end = cr_max(end, offsets[index] + span->bytes);
    }
    cr_post(op, CR_FLAG_HEAP, end, AWAIT_ADDRESSES);
    return true;
}

static bool map_heaps(cr_group *group, size_t bytes) {
    const cr_channel *channel = &group->channel;
    for (int index = 0; index < channel->size - 1; index++) {
        int peer = cr_nth_peer(channel, index);
        if (!(group->bases[peer] = cr_job_map_heap(channel->job, channel->world_ranks[peer], bytes)))
            return false;
    }
    return true;
}

/* Reduces the next part of this member's slice, and returns whether that was the last. */
static bool reduce_next(cr_op *op) {
    cr_group *group = op->group;
    const cr_channel *channel = &group->channel;
    int rank = channel->rank, size = channel->size;
    const cr_span *own = cr_stream(op, op->send, scatters(op) ? rank : 0);
    cr_range share = {0, cr_stream_bytes(op, own)};
    if (!scatters(op))
        share = cr_slice(share, size, rank);
    size_t end = share.start + share.bytes,
           limit = cr_round_up(group->tuning.step_bytes / (size_t)size + 1, 64);
    cr_range range = cr_range_within(end, share.start + op->run.at.copied, limit);

    for (cr_part part = cr_parts(op, own, range); cr_next_part(&part);) {
        int targets = 0;
        for (int member = 0; member < size; member++) {
            const uint64_t *offsets =
                (const uint64_t *)cr_channel_payload(channel, member) + (own - op->send);
            group->sources[member] = member == rank
                                         ? cr_part_in(&part, own)
                                         : group->bases[member] + offsets[part.index] + part.in_span;
            if (!scatters(op) && (op->root == CR_ANY_RANK || op->root == member))
                group->targets[targets++] =
                    member == rank
                        ? cr_part_in(&part, op->recv)
                        : (char *)group->bases[member] + offsets[op->width + part.index] + part.in_span;
        }
        if (scatters(op))
            group->targets[targets++] = cr_part_in(&part, op->recv);
        cr_reduce(group, own[part.index].reduce, targets, part.bytes);
    }
    op->run.at.copied += range.bytes;
    return range.start + range.bytes >= end;
}

static cr_step agree_on_mapping(cr_op *op) {
    cr_group *group = op->group;
    cr_cursor *at = &op->run.at;
    if (at->phase == REPORT_MAPPING) {
        if (!cr_channel_claim(&group->channel, 0))
            return CR_BLOCKED;
        size_t bytes = cr_round_up(at->extra_max, 32 * CR_HUGE_PAGE);
        cr_post(op, map_heaps(group, bytes) ? CR_FLAG_HEAP : 0, bytes, AWAIT_MAPPINGS);
    }
    cr_step step = cr_await_all(op);
    if (step != CR_FINISHED)
        return step;
    if (!(at->all_flags & CR_FLAG_HEAP)) {
        group->denied |= CR_FLAG_HEAP;
        return cr_restart(op, cr_select_buffered_reduction(op));
    }
    group->mapped_bytes = at->extra_max;
    return cr_restart(op, cr_allreduce_zerocopy);
}

cr_step cr_allreduce_zerocopy(cr_op *op) {
    cr_group *group = op->group;
    cr_cursor *at = &op->run.at;
    cr_step step;
    if (at->phase == POST_ADDRESSES && !post_addresses(op))
        return CR_BLOCKED;
    if (at->phase == AWAIT_ADDRESSES) {
        if ((step = cr_await_all(op)) != CR_FINISHED)
            return step;
        if (!(at->all_flags & CR_FLAG_HEAP))
            return cr_restart(op, cr_select_buffered_reduction(op));
        at->phase = at->extra_max > group->mapped_bytes ? REPORT_MAPPING : REDUCE;
        if (at->phase == REDUCE)
            map_heaps(group, group->mapped_bytes);
        else
            cr_channel_next_round(&group->channel);
    }
    if (at->phase < REDUCE)
        return agree_on_mapping(op);
    if (at->phase == REDUCE) {
        if (cr_doomed(op)) /* a member that gave up is using its array again */
            return CR_FAILED;
        if (!reduce_next(op))
            return CR_ADVANCED;
        cr_channel_next_round(&group->channel);
        at->phase = CLOSE;
    }
    if (at->phase == CLOSE) {
        if (!cr_channel_claim(&group->channel, 0))
            return CR_BLOCKED;
        cr_post(op, 0, 0, AWAIT_CLOSE);
    }
    return (step = cr_await_all(op)) == CR_FINISHED ? cr_confirm(op) : step;
}
