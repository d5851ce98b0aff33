/* all_gather and broadcast: a sender has one stream, and every peer wants all of it.
 *
 * The sender writes each byte once, into its ring, and each reader copies it out. Two members that gather
 * use their pair buffers instead. For S bytes from each of P members a member copies S in and P S out, and
 * waits once for each post_bytes of S. Reading through the kernel instead would cost every reader more.
 *
 * A broadcast waits for every member only if it differs from the call before it. In any mismatch some
 * member's call does differ, so that member finds it, while a run of equal broadcasts lets the root go
 * ahead of its readers. */
#include <string.h>

#include "coll/move.h"

static bool is_gather(const cr_op *op) {
    return op->root == CR_ANY_RANK;
}

static bool uses_pairs(const cr_op *op) {
    return is_gather(op) && op->group->channel.size == 2 && op->run.longest > CR_INLINE_BYTES;
}

static uint32_t offer_kind(const cr_op *op, size_t bytes) {
    const cr_tuning *tuning = &op->group->tuning;
    size_t width = (size_t)op->width;
    if (bytes < tuning->heap_bytes || width * sizeof(uint64_t) > tuning->post_bytes)
        return 0;
    return cr_offer_kind(op, op->send, width, bytes / width, SIZE_MAX);
}

static bool post_offer(cr_op *op, uint32_t kind) {
    char *room = cr_channel_claim(&op->group->channel, (size_t)op->width * sizeof(uint64_t));
    if (!room)
        return false;
    for (int index = 0; index < op->width; index++)
        ((uint64_t *)room)[index] = cr_offer_address(op, kind, &op->send[index]);
    cr_post(op, kind, 0, CR_MOVE_OWN);
    return true;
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
    cr_cursor *at = &op->run.at;
    bool sends = is_gather(op) || op->root == channel->rank;
    size_t bytes = sends && (!at->chunk || (at->posted & CR_POST_MORE)) ? cr_stream_bytes(op, op->send) : 0;
    uint32_t offer = at->chunk ? 0 : offer_kind(op, bytes);
    if (offer)
        return post_offer(op, offer);

    cr_range range = cr_chunk(bytes, at->chunk, chunk_bytes);
    bool pairs = uses_pairs(op);
    char *room = pairs ? cr_channel_claim_pairs(channel, 0) : cr_channel_claim(channel, range.bytes);
    if (!room)
        return false;
    if (pairs && !at->chunk)
        refill(op, cr_channel_outbox(channel, !channel->rank), CR_NO_RANGE, range);
    else if (!pairs)
        cr_stream_post(op, op->send, range, room);
    uint32_t flags = !range.bytes ? 0 : pairs ? CR_POST_PAIRS : CR_POST_DATA;
    cr_post(op, flags | (cr_ends_before(range, bytes) ? CR_POST_MORE : 0), 0, CR_MOVE_OWN);
    return true;
}

static cr_step await(cr_op *op) {
    if (is_gather(op) || !(op->run.repeats || op->run.at.chunk))
        return cr_await_all(op);
    return op->root == op->group->channel.rank ? CR_FINISHED : cr_await(op, op->root);
}

static const cr_span *stream_from(const cr_op *op, int peer) {
    return is_gather(op) ? cr_stream(op, op->recv, peer) : peer == op->root ? op->recv : NULL;
}

static const char *locate(const cr_op *op, int peer, uint32_t flags) {
    (void)flags;
    return cr_channel_payload(&op->group->channel, peer);
}

static void trade(cr_op *op) {
    cr_channel_trade_all(&op->group->channel);
}

cr_step cr_allgather(cr_op *op) {
    const cr_group *group = op->group;
    cr_route route = {
        .chunk_bytes = uses_pairs(op) ? group->tuning.pair_bytes : group->tuning.post_bytes,
        .own_from = is_gather(op) ? op->send : NULL,
        .own_to = is_gather(op) ? cr_stream(op, op->recv, group->channel.rank) : NULL,
        .post = post,
        .await = await,
        .stream_from = stream_from,
        .locate = locate,
        .relay = relay,
        .trade = trade,
    };
    return cr_move(op, &route);
}
