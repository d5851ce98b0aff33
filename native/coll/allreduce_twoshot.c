/* Two-shot all_reduce, reduce and scan, for large arrays: a reduce-scatter and an all-gather of one tile at a
 * time. Each member sends every peer that peer's slice through their pair buffer, reduces its own slice, and
 * writes the result over the operands. The buffers then go back and are copied out.
 *
 * Cost per member: under 3 N copied or reduced, whatever P is, and two rounds for each tile of P slices. */
#include "coll/scan.h"

enum { POST_OPERANDS, AWAIT_OPERANDS, POST_RESULTS, AWAIT_RESULTS };

static void scatter_operands(cr_op *op, cr_range tile) {
    const cr_channel *channel = &op->group->channel;
    for (int index = 0; index < channel->size - 1; index++) {
        int peer = cr_nth_peer(channel, index);
        cr_stream_read(op, op->send, cr_slice(tile, channel->size, peer), cr_channel_outbox(channel, peer));
    }
}

static void reduce_slice(const cr_op *op, cr_range slice) {
    int to = op->root == CR_ANY_RANK ? CR_TO_SELF | CR_TO_PEERS
             : cr_wants_result(op)   ? CR_TO_SELF
                                     : CR_TO_ROOT;
    cr_operands_in_inboxes(op->group);
    cr_stream_reduce(op, op->send, slice, to);
}

/* The buffers that bring this tile's results take the next tile's operands back. */
static void collect(cr_op *op, cr_range tile, cr_range next) {
    const cr_channel *channel = &op->group->channel;
    bool has_result = cr_wants_result(op) && !cr_scan_leaves_output(op);
    for (int index = 0; index < channel->size - 1; index++) {
        int peer = cr_nth_peer(channel, index);
        cr_range got = has_result ? cr_slice(tile, channel->size, peer) : CR_NO_RANGE;
        cr_stream_relay(op, cr_channel_inbox(channel, peer), op->recv, got, op->send,
                        cr_slice(next, channel->size, peer), NULL);
    }
}

cr_step cr_allreduce_twoshot(cr_op *op) {
    cr_channel *channel = &op->group->channel;
    cr_cursor *at = &op->run.at;
    size_t tile_bytes = (size_t)channel->size * op->group->tuning.slice_bytes;
    cr_range tile = cr_chunk(op->run.longest, at->chunk, tile_bytes);
    if (at->phase == POST_OPERANDS) {
        if (!cr_channel_claim_pairs(channel, cr_slice(tile, channel->size, 0).bytes))
            return CR_BLOCKED;
        if (!at->chunk)
            scatter_operands(op, tile);
        cr_post(op, 0, 0, AWAIT_OPERANDS);
    }
    if (at->phase == AWAIT_OPERANDS) {
        cr_step step = cr_await_operands(op);
        if (step != CR_FINISHED)
            return step;
        (cr_is_scan(op) ? cr_scan_slice : reduce_slice)(op, cr_slice(tile, channel->size, channel->rank));
        cr_channel_swap_all(channel, 0); /* the results lie in them already */
        cr_channel_next_round(channel);
        at->phase = POST_RESULTS;
    }
    if (at->phase == POST_RESULTS) {
        if (!cr_channel_claim(channel, 0))
            return CR_BLOCKED;
        cr_post(op, 0, 0, AWAIT_RESULTS);
    }
    cr_step step = cr_await_all(op);
    if (step != CR_FINISHED)
        return step;
    collect(op, tile, cr_chunk(op->run.longest, at->chunk + 1, tile_bytes));
    cr_channel_swap_all(channel, tile.bytes / (size_t)channel->size);
    cr_channel_next_round(channel);
    at->chunk++;
    at->phase = POST_OPERANDS;
    return cr_ends_before(tile, op->run.longest) ? CR_ADVANCED : CR_FINISHED;
}
