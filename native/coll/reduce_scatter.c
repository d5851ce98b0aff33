/* reduce_scatter: each member sends every peer that peer's piece, and reduces the pieces that it receives.
 * Small pieces share one payload; larger ones go through the pair buffers.
 *
 * Cost per member, for N bytes of input: under N copied, N reduced, and a round for each pair_bytes of the
 * longest piece. */
#include "coll/reduce.h"

enum { POST, AWAIT };

/* The kernels have no non-temporal form, so a result that needs such stores goes through an inbox. */
static void reduce_and_refill(cr_op *op, const cr_span *own, cr_range range) {
    const cr_channel *channel = &op->group->channel;
    cr_stream_reduce(op, own, range, op->run.streaming ? CR_TO_NEXT : CR_TO_SELF);
    for (int index = 0; index < channel->size - 1; index++) {
        int peer = cr_nth_peer(channel, index);
        const cr_span *stream = cr_stream(op, op->send, peer);
        cr_range got = op->run.streaming && index == 0 ? range : CR_NO_RANGE;
        cr_stream_relay(op, cr_channel_inbox(channel, peer), op->recv, got, stream,
                        cr_next_chunk(op, stream, channel->pair_bytes), NULL);
    }
}

CR_HOT_SHARED cr_step cr_reduce_scatter(cr_op *op) {
    cr_group *group = op->group;
    cr_channel *channel = &group->channel;
    cr_cursor *at = &op->run.at;
    int peers = channel->size - 1;
    size_t stride = cr_round_up(op->run.longest, 16);
    bool packed = stride * (size_t)peers <= group->tuning.packed_bytes;
    size_t chunk_bytes = packed ? stride : channel->pair_bytes;
    if (at->phase == POST) {
        char *room = packed ? cr_channel_claim(channel, stride * (size_t)peers)
                            : cr_channel_claim_pairs(channel, op->run.longest);
        if (!room)
            return CR_BLOCKED;
        for (int index = 0; index < peers && !at->chunk; index++) {
            int peer = cr_nth_peer(channel, index);
            const cr_span *stream = cr_stream(op, op->send, peer);
            cr_stream_read(op, stream, cr_stream_chunk(op, stream, chunk_bytes),
                           packed ? room + (size_t)index * stride : cr_channel_outbox(channel, peer));
        }
        cr_post(op, 0, 0, AWAIT);
    }
    cr_step step = cr_await_operands(op);
    if (step != CR_FINISHED)
        return step;
    for (int index = 0; index < peers; index++) {
        int peer = cr_nth_peer(channel, index);
        group->bases[peer] =
            packed ? cr_channel_payload(channel, peer) + (size_t)cr_own_turn(channel, peer) * stride
                   : cr_channel_inbox(channel, peer);
    }
    const cr_span *own = cr_stream(op, op->send, channel->rank);
    cr_range range = cr_stream_chunk(op, own, chunk_bytes);
    if (op->run.longest > chunk_bytes)
        reduce_and_refill(op, own, range);
    else
        cr_stream_reduce(op, own, range, CR_TO_SELF);
    if (!packed)
        cr_channel_swap_all(channel, range.bytes);
    cr_channel_next_round(channel);
    at->phase = POST;
    return ++at->chunk * chunk_bytes < op->run.longest ? CR_ADVANCED : CR_FINISHED;
}
