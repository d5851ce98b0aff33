/* The loop shared by the collectives that move data without reducing it.
 *
 * In each round a member publishes, copies its own piece while the others catch up, waits, and collects. In a
 * rendezvous the sender publishes addresses instead of data: receivers copy straight from its array in the
 * first round, and a closing round keeps it from returning before they are done. If the system denies such a
 * copy, the group stops using that kind of rendezvous and the call restarts. */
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
    /* The peer's data for this round if it is eager, or else an address for each span. */
    const char *(*locate)(const cr_op *op, int peer, uint32_t flags);
    /* Takes `got` out of the peer's inbox, which is the next round's outbox, and fills it for that round. */
    void (*relay)(cr_op *op, int peer, cr_range got);
    void (*take_streamed)(cr_op *op, int peer); /* for a peer with CR_FLAG_STREAM */
    void (*swap)(cr_op *op);                    /* after a round in which some member used pair buffers */
} cr_route;

static inline bool cr_move_own_piece(cr_op *op, const cr_route *route) {
    cr_cursor *at = &op->run.at;
    size_t total = cr_stream_bytes(op, route->own_from);
    cr_range chunk = cr_stream_chunk(op, route->own_from, route->chunk_bytes);
    size_t end = at->posted & CR_FLAG_MORE ? cr_min(total, chunk.start + chunk.bytes) : total;
    cr_range range = cr_range_within(end, at->copied, op->group->tuning.step_bytes);
    for (cr_part part = cr_parts(op, route->own_from, range); cr_next_part(&part);) {
        const cr_span *from = &route->own_from[part.index];
        if (from->data != route->own_to[part.index].data)
            cr_span_read(from, part.in_span, part.bytes, cr_part_in(&part, route->own_to),
                         cr_output_copy(op));
    }
    at->copied += range.bytes;
    return at->copied >= end;
}

/* Copies the next slice of a peer's exposed array, and returns whether that was the last. */
bool cr_move_pull(cr_op *op, int peer, uint32_t kind, const cr_span *stream, const char *addresses);
cr_step cr_move_close(cr_op *op);

/* For a sender whose one stream of `bytes` goes to all peers: how they can read it in place, or 0. */
static inline uint32_t cr_move_rendezvous_kind(const cr_op *op, size_t bytes) {
    const cr_tuning *tuning = &op->group->tuning;
    size_t width = (size_t)op->width;
    if (op->run.at.chunk || bytes < tuning->heap_bytes || width * sizeof(uint64_t) > tuning->post_bytes)
        return 0;
    return cr_rendezvous_kind(op, op->send, width, bytes / width, SIZE_MAX);
}

bool cr_move_post_addresses(cr_op *op, uint32_t kind);

/* The bytes of the sender's stream, or 0 once it has published all of it. */
static inline size_t cr_move_unfinished(const cr_op *op) {
    return !op->run.at.chunk || (op->run.at.posted & CR_FLAG_MORE) ? cr_stream_bytes(op, op->send) : 0;
}

/* Publishes this round's chunk of such a stream in the member's ring, or its addresses. */
static inline bool cr_move_post_stream(cr_op *op, size_t bytes, size_t chunk_bytes) {
    uint32_t rendezvous = cr_move_rendezvous_kind(op, bytes);
    if (rendezvous)
        return cr_move_post_addresses(op, rendezvous);
    cr_range range = cr_chunk(bytes, op->run.at.chunk, chunk_bytes);
    char *room = cr_channel_claim(&op->group->channel, range.bytes);
    if (!room)
        return false;
    cr_stream_post(op, op->send, range, room);
    cr_post(op, (range.bytes ? CR_FLAG_EAGER : 0) | (cr_ends_before(range, bytes) ? CR_FLAG_MORE : 0), 0,
            CR_MOVE_OWN);
    return true;
}

static inline const char *cr_move_payload(const cr_op *op, int peer, uint32_t flags) {
    (void)flags;
    return cr_channel_payload(&op->group->channel, peer);
}

__attribute__((always_inline)) static inline bool cr_move_collect(cr_op *op, const cr_route *route) {
    const cr_channel *channel = &op->group->channel;
    cr_cursor *at = &op->run.at;
    while (at->peer < channel->size - 1) {
        int peer = cr_nth_peer(channel, at->peer);
        const cr_span *stream = route->stream_from(op, peer);
        uint32_t flags = stream ? cr_channel_slot(channel, peer)->flags : 0;
        if ((flags & CR_FLAG_RENDEZVOUS) &&
            !cr_move_pull(op, peer, flags & CR_FLAG_RENDEZVOUS, stream, route->locate(op, peer, flags)))
            return false;
        if (flags & CR_FLAG_EAGER)
            cr_stream_write(op, stream, cr_stream_chunk(op, stream, op->group->tuning.post_bytes),
                            route->locate(op, peer, flags));
        if (route->take_streamed && (flags & CR_FLAG_STREAM))
            route->take_streamed(op, peer);
        cr_range got = flags & CR_FLAG_PAIRS ? cr_stream_chunk(op, stream, route->chunk_bytes) : CR_NO_RANGE;
        if (route->relay && (at->posted & CR_FLAG_PAIRS) && (at->posted & CR_FLAG_MORE))
            route->relay(op, peer, got);
        else if (got.bytes)
            cr_stream_write(op, stream, got, cr_channel_inbox(channel, peer));
        at->peer++;
        if (flags & CR_FLAG_RENDEZVOUS) /* that was enough for one step */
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
        at->rendezvous |= at->any_flags & CR_FLAG_RENDEZVOUS;
        at->peer = 0;
        at->phase = CR_MOVE_COLLECT;
    }
    if (!cr_move_collect(op, route))
        return CR_ADVANCED;
    if (route->swap && (at->any_flags & CR_FLAG_PAIRS))
        route->swap(op);
    cr_channel_next_round(&op->group->channel);
    at->chunk++;
    at->phase = at->any_flags & CR_FLAG_MORE ? CR_MOVE_POST : CR_MOVE_CLOSE;
    return at->phase == CR_MOVE_POST || at->rendezvous ? CR_ADVANCED : CR_FINISHED;
}

#endif
