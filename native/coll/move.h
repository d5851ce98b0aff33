/* The course of every call that moves data without folding it.
 *
 * In each round a member posts, copies its own piece while the others catch up, waits, and collects. A
 * sender may post an offer in place of data: its readers then copy straight from its array in the first
 * round, and a closing round keeps it from returning before they are done. If the system denied any of
 * those copies, the group gives up that kind of offer and the call starts again. */
#ifndef COLLRT_MOVE_H
#define COLLRT_MOVE_H

#include "coll/round.h"

enum { CR_MOVE_POST, CR_MOVE_OWN, CR_MOVE_AWAIT, CR_MOVE_COLLECT, CR_MOVE_CLOSE, CR_MOVE_AWAIT_CLOSE };

typedef struct {
    size_t chunk_bytes;                          /* of a stream in one round */
    const cr_span *own_from, *own_to;            /* NULL if the member keeps nothing for itself */
    bool (*post)(cr_op *op, size_t chunk_bytes); /* enters CR_MOVE_OWN, or returns false for lack of room */
    cr_algorithm *await;
    const cr_span *(*stream_from)(const cr_op *op, int peer); /* NULL if nothing comes from that peer */
    /* The peer's data for this round if it is in the post, or its offer: an address for each span. */
    const char *(*locate)(const cr_op *op, int peer, uint32_t flags);
    /* Takes `got` out of the peer's inbox, which is the next round's outbox, and fills it for that round. */
    void (*relay)(cr_op *op, int peer, cr_range got);
    void (*trade)(cr_op *op); /* after a round in which some member used pair buffers */
} cr_route;

static inline bool cr_move_own_piece(cr_op *op, const cr_route *route) {
    cr_cursor *at = &op->run.at;
    size_t total = cr_stream_bytes(op, route->own_from);
    cr_range chunk = cr_stream_chunk(op, route->own_from, route->chunk_bytes);
    size_t end = at->posted & CR_POST_MORE ? cr_min(total, chunk.start + chunk.bytes) : total;
    cr_range range = cr_range_within(end, at->copied, op->group->tuning.step_bytes);
    for (cr_part part = cr_parts(op, route->own_from, range); cr_next_part(&part);) {
        const cr_span *from = &route->own_from[part.index];
        if (from->data != route->own_to[part.index].data)
            cr_span_read(from, part.in_span, part.bytes, cr_part_in(&part, route->own_to), cr_delivery(op));
    }
    at->copied += range.bytes;
    return at->copied >= end;
}

/* Copies the next slice of a peer's offer, and returns whether that was the last. */
bool cr_move_pull(cr_op *op, int peer, uint32_t kind, const cr_span *stream, const char *addresses);
cr_step cr_move_close(cr_op *op);

__attribute__((always_inline)) static inline bool cr_move_collect(cr_op *op, const cr_route *route) {
    const cr_channel *channel = &op->group->channel;
    cr_cursor *at = &op->run.at;
    while (at->peer < channel->size - 1) {
        int peer = cr_nth_peer(channel, at->peer);
        const cr_span *stream = route->stream_from(op, peer);
        uint32_t flags = stream ? cr_channel_slot(channel, peer)->flags : 0;
        if ((flags & CR_POST_OFFER) &&
            !cr_move_pull(op, peer, flags & CR_POST_OFFER, stream, route->locate(op, peer, flags)))
            return false;
        if (flags & CR_POST_DATA)
            cr_stream_write(op, stream, cr_stream_chunk(op, stream, op->group->tuning.post_bytes),
                            route->locate(op, peer, flags));
        cr_range got = flags & CR_POST_PAIRS ? cr_stream_chunk(op, stream, route->chunk_bytes) : CR_NO_RANGE;
        if ((at->posted & CR_POST_PAIRS) && (at->posted & CR_POST_MORE))
            route->relay(op, peer, got);
        else if (got.bytes)
            cr_stream_write(op, stream, got, cr_channel_inbox(channel, peer));
        at->peer++;
        if (flags & CR_POST_OFFER) /* that was enough for one step */
            return false;
    }
    return true;
}

/* Inlined into each algorithm, where the route's functions become direct calls. */
__attribute__((always_inline)) static inline cr_step cr_move(cr_op *op, const cr_route *route) {
    cr_cursor *at = &op->run.at;
    if (at->phase >= CR_MOVE_CLOSE)
        return cr_move_close(op);
    if (at->phase == CR_MOVE_POST && !route->post(op, route->chunk_bytes))
        return CR_BLOCKED;
    if (at->phase == CR_MOVE_OWN) {
        if (route->own_from && !cr_move_own_piece(op, route))
            return CR_ADVANCED;
        at->phase = CR_MOVE_AWAIT;
    }
    if (at->phase == CR_MOVE_AWAIT) {
        cr_step step = route->await(op);
        if (step != CR_FINISHED)
            return step;
        at->offers |= at->any_flags & CR_POST_OFFER;
        at->peer = 0;
        at->phase = CR_MOVE_COLLECT;
    }
    if (!cr_move_collect(op, route))
        return CR_ADVANCED;
    if (at->any_flags & CR_POST_PAIRS)
        route->trade(op);
    cr_channel_next_round(&op->group->channel);
    at->chunk++;
    at->phase = at->any_flags & CR_POST_MORE ? CR_MOVE_POST : CR_MOVE_CLOSE;
    return at->phase == CR_MOVE_POST || at->offers ? CR_ADVANCED : CR_FINISHED;
}

#endif
