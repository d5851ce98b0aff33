/* all_gather: each member writes its piece once, into its ring, and every peer copies it out. Two members
 * with pieces of about one size use their pair buffers instead.
 *
 * Cost per member, for pieces of N bytes: N copied in, P N copied out, and a round for each post_bytes. */
#include "coll/move.h"

/* Swapping buffers pays only while data flows both ways; one way alone is much slower than the ring. */
static bool uses_pairs(const cr_op *op) {
    const cr_channel *channel = &op->group->channel;
    if (channel->size != 2 || op->run.longest <= CR_INLINE_BYTES)
        return false;
    size_t sent = cr_stream_bytes(op, op->send);
    size_t received = cr_stream_bytes(op, cr_stream(op, op->recv, !channel->rank));
    return 4 * cr_min(sent, received) >= 3 * cr_max(sent, received);
}

/* The input is read once for the peer and for the member's own piece of the output. */
static void refill(cr_op *op, char *buffer, cr_range got, cr_range next) {
    int rank = op->group->channel.rank;
    const cr_span *own = cr_stream(op, op->recv, rank);
    bool in_place = op->width == 1 && own->data == op->send->data;
    cr_stream_relay(op, buffer, cr_stream(op, op->recv, !rank), got, op->send, next, in_place ? NULL : own);
    op->run.at.copied += next.bytes;
}

static void relay(cr_op *op, int peer, cr_range got) {
    const cr_channel *channel = &op->group->channel;
    refill(op, cr_channel_inbox(channel, peer), got, cr_next_chunk(op, op->send, channel->pair_bytes));
}

static bool post(cr_op *op, size_t chunk_bytes) {
    cr_channel *channel = &op->group->channel;
    size_t bytes = cr_move_unfinished(op);
    if (!uses_pairs(op) || cr_move_rendezvous_kind(op, bytes))
        return cr_move_post_stream(op, bytes, chunk_bytes);
    if (!cr_channel_claim_pairs(channel, op->run.longest))
        return false;
    cr_range range = cr_chunk(bytes, op->run.at.chunk, chunk_bytes);
    if (!op->run.at.chunk)
        refill(op, cr_channel_outbox(channel, !channel->rank), CR_NO_RANGE, range);
    cr_post(op, (range.bytes ? CR_FLAG_PAIRS : 0) | (cr_ends_before(range, bytes) ? CR_FLAG_MORE : 0), 0,
            CR_MOVE_OWN);
    return true;
}

static const cr_span *stream_from(const cr_op *op, int peer) {
    return cr_stream(op, op->recv, peer);
}

static void swap(cr_op *op) {
    cr_channel_swap_all(&op->group->channel, op->run.longest);
}

CR_HOT_SHARED cr_step cr_allgather(cr_op *op) {
    const cr_group *group = op->group;
    cr_route route = {
        .chunk_bytes = uses_pairs(op) ? group->tuning.pair_bytes : group->tuning.post_bytes,
        .own_from = op->send,
        .own_to = cr_stream(op, op->recv, group->channel.rank),
        .post = post,
        .await = cr_await_all,
        .stream_from = stream_from,
        .locate = cr_move_payload,
        .relay = relay,
        .swap = swap,
    };
    return cr_move(op, &route);
}
