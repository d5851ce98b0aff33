/* all_to_all, all_to_all_single, gather and scatter: a member has a different piece for each peer.
 *
 * The first round publishes a table of the pieces. Small pieces follow it in the same payload. Larger ones go
 * through the pair buffers, a chunk for every peer in each round, or by rendezvous.
 *
 * Cost per member: one copy of what it sends and one of what it receives, in one pass, and a round for each
 * pair_bytes of the longest piece.
 *
 * No member knows all the sizes, so each publishes the hashes of what it sends minus those of what it
 * expects. The sum is zero only if every pair agrees, so all members notice a bad pair, not just its
 * receiver. */
#include "coll/move.h"

typedef struct {
    cr_piece piece;
    uint64_t where; /* an offset in the payload, or a rendezvous address */
} entry;

static cr_piece piece_of(const cr_span *span) {
    return (cr_piece){span->bytes, span->form};
}

static uint64_t pair_hash(int sender, int receiver, const cr_span *span) {
    return cr_mix(cr_mix(cr_mix(1, (uint64_t)sender << 32 | (uint64_t)receiver), span->bytes), span->form);
}

/* Returns the slot's flags. After the first round, `relay` has done the filling. */
static uint32_t fill_outboxes(cr_op *op, size_t chunk_bytes) {
    const cr_channel *channel = &op->group->channel;
    uint32_t flags = CR_FLAG_PAIRS;
    for (int index = 0; index < channel->size - 1; index++) {
        int peer = cr_nth_peer(channel, index);
        const cr_span *span = &op->send[peer];
        cr_range range = cr_stream_chunk(op, span, chunk_bytes);
        if (!op->run.at.chunk)
            cr_stream_read(op, span, range, cr_channel_outbox(channel, peer));
        if (cr_ends_before(range, span->bytes))
            flags |= CR_FLAG_MORE;
    }
    return flags;
}

static bool post_table(cr_op *op, size_t chunk_bytes) {
    cr_channel *channel = &op->group->channel;
    const cr_tuning *tuning = &op->group->tuning;
    int rank = channel->rank, peers = channel->size - 1;
    size_t table_bytes = (size_t)peers * sizeof(entry), bytes = 0, pieces = 0;
    bool strided = false;
    for (int member = 0; member <= peers; member++) {
        strided |= op->send[member].strided != NULL;
        bytes += member == rank ? 0 : op->send[member].bytes;
        pieces += member != rank && op->send[member].bytes;
    }
    /* A single copy (CMA) pins pages and is no faster than ours, so it beats two copies only where
     * one member would do all the filling, or where a round would move little. */
    bool sparse = op->root == CR_ANY_RANK && pieces * chunk_bytes < tuning->piece_bytes / 4;
    size_t cma_bytes = sparse || op->call.kind == CR_SCATTER ? tuning->piece_bytes : SIZE_MAX;
    bool packed = !bytes || table_bytes + bytes <= tuning->packed_bytes;
    uint32_t rendezvous =
        packed || strided ? 0
                          : cr_rendezvous_kind(op, op->send, (size_t)peers + 1, bytes / pieces, cma_bytes);
    char *room = packed || rendezvous ? cr_channel_claim(channel, table_bytes + (packed ? bytes : 0))
                                      : cr_channel_claim_pairs(channel, table_bytes);
    if (!room)
        return false;

    uint32_t flags = packed ? CR_FLAG_EAGER : rendezvous ? rendezvous : fill_outboxes(op, chunk_bytes);
    uint64_t balance = 0;
    size_t end = table_bytes;
    for (int index = 0; index < peers; index++) {
        int peer = cr_nth_peer(channel, index);
        const cr_span *span = &op->send[peer];
        balance += pair_hash(rank, peer, span) - pair_hash(peer, rank, &op->recv[peer]);
        if (packed && span->bytes)
            cr_span_read(span, 0, span->bytes, room + end, op->group->kernels->copy);
        ((entry *)room)[index] = (entry){piece_of(span), rendezvous ? cr_expose(op, rendezvous, span) : end};
        end += span->bytes;
    }
    cr_post(op, flags, balance, CR_MOVE_OWN);
    return true;
}

static bool post(cr_op *op, size_t chunk_bytes) {
    cr_cursor *at = &op->run.at;
    if (!at->chunk)
        return post_table(op, chunk_bytes);
    if (!cr_channel_claim(&op->group->channel, 0))
        return false;
    cr_post(op, at->posted & CR_FLAG_MORE ? fill_outboxes(op, chunk_bytes) : 0, 0, CR_MOVE_OWN);
    return true;
}

static const entry *entry_from(const cr_channel *channel, int peer) {
    return (const entry *)cr_channel_payload(channel, peer) + cr_own_turn(channel, peer);
}

/* The receiver of the bad pair reports it. Every other member waits for that report. */
static cr_step find_bad_pair(cr_op *op) {
    const cr_channel *channel = &op->group->channel;
    for (int index = 0; index < channel->size - 1; index++) {
        int peer = cr_nth_peer(channel, index);
        cr_fault fault = cr_fault_in(op, CR_FAULT_PIECE);
        fault.peer = channel->world_ranks[peer];
        fault.sent = entry_from(channel, peer)->piece;
        fault.expected = piece_of(&op->recv[peer]);
        if (fault.sent.bytes != fault.expected.bytes || fault.sent.form != fault.expected.form) {
            cr_group_break(op->group, &fault);
            return CR_FAILED;
        }
    }
    return CR_BLOCKED;
}

static cr_step await(cr_op *op) {
    cr_step step = cr_await_all(op);
    return step == CR_FINISHED && op->run.at.extra_sum ? find_bad_pair(op) : step;
}

static const cr_span *stream_from(const cr_op *op, int peer) {
    return op->recv[peer].bytes ? &op->recv[peer] : NULL;
}

static const char *locate(const cr_op *op, int peer, uint32_t flags) {
    const cr_channel *channel = &op->group->channel;
    const entry *found = entry_from(channel, peer);
    return flags & CR_FLAG_RENDEZVOUS ? (const char *)&found->where
                                      : cr_channel_payload(channel, peer) + found->where;
}

static void relay(cr_op *op, int peer, cr_range got) {
    const cr_channel *channel = &op->group->channel;
    cr_stream_relay(op, cr_channel_inbox(channel, peer), &op->recv[peer], got, &op->send[peer],
                    cr_next_chunk(op, &op->send[peer], channel->pair_bytes), NULL);
}

/* A pair that is done keeps its buffers as they are, so that its next use finds them in the right caches. */
static void swap(cr_op *op) {
    cr_channel *channel = &op->group->channel;
    for (int index = 0; index < channel->size - 1; index++) {
        int peer = cr_nth_peer(channel, index);
        if (cr_chunk(cr_max(op->send[peer].bytes, op->recv[peer].bytes), op->run.at.chunk,
                     channel->pair_bytes)
                .bytes)
            cr_channel_swap(channel, peer);
    }
}

cr_step cr_alltoall(cr_op *op) {
    int rank = op->group->channel.rank;
    cr_route route = {
        .chunk_bytes = op->group->tuning.pair_bytes,
        .own_from = &op->send[rank],
        .own_to = &op->recv[rank],
        .post = post,
        .await = await,
        .stream_from = stream_from,
        .locate = locate,
        .relay = relay,
        .swap = swap,
    };
    return cr_move(op, &route);
}
