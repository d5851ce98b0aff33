/* One-shot scan, for small arrays or few members: each member publishes its array, a chunk in each round, and
 * reduces those of the members before it. Large scans use allreduce_twoshot.c, with cr_scan_slice.
 *
 * Cost for member r: N copied, r N reduced, and a round for each scan_chunk_bytes. As in a broadcast, a call
 * that repeats the one before it waits only for the members whose data it needs.
 *
 * Member r's result is bitwise that of an all_reduce over members 0 to r. */
#include "coll/scan.h"

enum { POST, AWAIT };

#define BLOCK_BYTES 4096

/* Writes the result of the first `terms` sources. */
static void reduce_prefix(const cr_op *op, char *target, const char *const *sources, int terms,
                          size_t bytes) {
    if (!terms)
        cr_scan_identity(op, target, bytes);
    else if (terms > 1)
        cr_reduce_in_default_mode(op->send->reduce, &target, 1, sources, terms, bytes);
    else if (target != sources[0])
        op->group->kernels->copy(target, sources[0], bytes);
}

/* One pass over the members with a running result, which stays in the L1 cache. */
static void scan_block(const cr_op *op, size_t start, size_t bytes) {
    const cr_group *group = op->group;
    _Alignas(64) char running[2][BLOCK_BYTES];
    for (int member = 0; member < group->channel.size; member++) {
        char *before = running[member % 2], *after = running[(member + 1) % 2];
        const char *sources[] = {before, group->sources[member] + start};
        reduce_prefix(op, after, sources + !member, member ? 2 : 1, bytes);
        sources[0] = op->call.kind == CR_SCAN ? after : before;
        reduce_prefix(op, group->targets[member] + start, sources, cr_scan_terms(op, member) > 0, bytes);
    }
}

void cr_scan_slice(const cr_op *op, cr_range slice) {
    cr_group *group = op->group;
    int rank = group->channel.rank, size = group->channel.size;
    if (!slice.bytes)
        return;
    for (int member = 0; member < size; member++)
        group->sources[member] = group->targets[member] = cr_channel_inbox(&group->channel, member);
    group->sources[rank] = op->send->data + slice.start;
    group->targets[rank] = op->recv->data + slice.start;
    if (cr_resumable(group->kernels, op->send->reduce)) {
        for (size_t start = 0; start < slice.bytes; start += BLOCK_BYTES)
            scan_block(op, start, cr_min(BLOCK_BYTES, slice.bytes - start));
        return;
    }
    /* Each prefix from the start, and the longest first, since a result overwrites an operand. */
    for (int member = size - 1; member >= 0; member--)
        reduce_prefix(op, group->targets[member], group->sources, cr_scan_terms(op, member), slice.bytes);
}

static cr_step await_operands(cr_op *op) {
    cr_cursor *at = &op->run.at;
    if (op->group->tuning.tree || (!op->run.repeats && !at->chunk)) /* a tree wakes each member only once */
        return cr_await_all(op);
    cr_step step = CR_FINISHED;
    while (at->peer < op->group->channel.rank && (step = cr_await(op, at->peer)) == CR_FINISHED)
        at->peer++;
    return step;
}

cr_step cr_scan_oneshot(cr_op *op) {
    cr_group *group = op->group;
    cr_channel *channel = &group->channel;
    cr_cursor *at = &op->run.at;
    cr_range range = cr_chunk(op->run.longest, at->chunk, group->tuning.scan_chunk_bytes);
    if (at->phase == POST) {
        cr_range sent = channel->rank < channel->size - 1 ? range : CR_NO_RANGE;
        char *room = cr_channel_claim(channel, sent.bytes);
        if (!room)
            return CR_BLOCKED;
        cr_stream_post(op, op->send, sent, room);
        cr_post(op, 0, 0, AWAIT);
    }
    cr_step step = await_operands(op);
    if (step != CR_FINISHED)
        return step;
    if (range.bytes) {
        for (int member = 0; member < channel->rank; member++)
            group->sources[member] = cr_channel_payload(channel, member);
        group->sources[channel->rank] = op->send->data + range.start;
        reduce_prefix(op, op->recv->data + range.start, group->sources, cr_scan_terms(op, channel->rank),
                      range.bytes);
    }
    cr_channel_next_round(channel);
    at->chunk++;
    at->phase = POST;
    return cr_ends_before(range, op->run.longest) ? CR_ADVANCED : CR_FINISHED;
}
