/* all_to_all, all_to_all_single, gather and scatter: a member has a different piece for each peer.
 *
 * The first round publishes a table of the pieces. Small pieces follow it in the same payload. Larger ones go
 * through the pair buffers, a chunk for every peer in each round, or by rendezvous. In a large group those
 * buffers are small, so a member whose pieces are few or uneven streams them through its ring instead.
 *
 * Cost per member: one copy of what it sends and one of what it receives, in one pass, and a round for each
 * pair_bytes of the longest piece or for each post_bytes of the stream.
 *
 * No member knows all the sizes, so each publishes the hashes of what it sends minus those of what it
 * expects. The sum is zero only if every pair agrees, so all members notice a bad pair, not just its
 * receiver. */
#include "coll/move.h"

typedef struct {
    cr_piece piece;
    uint64_t where; /* an offset in the payload or the stream, or a rendezvous address */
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

/* In a stream, the table and each piece start at a multiple of this, so that no cut splits a strided item. */
#define STREAM_ALIGNMENT 64

static size_t table_bytes(const cr_op *op) {
    return (size_t)(op->group->channel.size - 1) * sizeof(entry);
}

/* What this round's chunk of a stream holds of the piece that starts at `where`. */
static cr_range in_chunk(const cr_op *op, size_t where, size_t bytes) {
    size_t chunk_bytes = op->group->tuning.post_bytes, start = op->run.at.chunk * chunk_bytes;
    return cr_range_within(cr_min(where + bytes, start + chunk_bytes), cr_max(where, start), chunk_bytes);
}

/* Copies this round's chunk of the stream to `room`, unless that is NULL. Returns the stream's length. */
static CR_NOINLINE size_t write_stream(const cr_op *op, char *room) {
    const cr_channel *channel = &op->group->channel;
    size_t end = table_bytes(op);
    for (int index = 0; index < channel->size - 1; index++) {
        const cr_span *span = &op->send[cr_nth_peer(channel, index)];
        size_t where = cr_round_up(end, STREAM_ALIGNMENT);
        cr_range range = in_chunk(op, where, span->bytes);
        if (room && range.bytes)
            cr_span_read(span, range.start - where, range.bytes,
                         room + range.start % op->group->tuning.post_bytes, op->group->kernels->copy);
        end = where + span->bytes;
    }
    return end;
}

static uint32_t fill_stream(const cr_op *op, char *room) {
    bool more = write_stream(op, room) > (op->run.at.chunk + 1) * op->group->tuning.post_bytes;
    return CR_FLAG_STREAM | (more ? CR_FLAG_MORE : 0);
}

static char *claim_stream(const cr_op *op) {
    return cr_channel_claim(&op->group->channel, in_chunk(op, 0, write_stream(op, NULL)).bytes);
}

static char *claim_outboxes(const cr_op *op) {
    cr_channel *channel = &op->group->channel;
    for (int peer = 0; peer < channel->size; peer++)
        if (peer != channel->rank && !cr_channel_reserve_pair(channel, peer, op->send[peer].bytes))
            return NULL;
    return cr_channel_claim(channel, table_bytes(op));
}

/* How this member's pieces travel, as a slot's flag. Sets `bytes` to their sum. */
static uint32_t choose_transport(const cr_op *op, size_t *bytes) {
    const cr_channel *channel = &op->group->channel;
    const cr_tuning *tuning = &op->group->tuning;
    size_t pieces = 0, longest = 0;
    bool strided = false;
    *bytes = 0;
    for (int member = 0; member < channel->size; member++) {
        size_t piece = member == channel->rank ? 0 : op->send[member].bytes;
        strided |= op->send[member].strided != NULL;
        *bytes += piece;
        pieces += piece > 0;
        longest = cr_max(longest, piece);
    }
    if (!*bytes || table_bytes(op) + *bytes <= tuning->packed_bytes)
        return CR_FLAG_EAGER;
    /* A single copy (CMA) pins pages and is no faster than ours, so it beats two copies only where one member
     * would do all the filling, or where a round would move little. */
    bool sparse = op->root == CR_ANY_RANK && pieces * tuning->pair_bytes < tuning->piece_bytes / 4;
    size_t cma_bytes = sparse || op->call.kind == CR_SCATTER ? tuning->piece_bytes : SIZE_MAX;
    uint32_t rendezvous =
        strided ? 0 : cr_rendezvous_kind(op, op->send, (size_t)channel->size, *bytes / pieces, cma_bytes);
    if (rendezvous)
        return rendezvous;
    bool fewer_rounds = tuning->large && (write_stream(op, NULL) - 1) / tuning->post_bytes <
                                             (longest - 1) / tuning->pair_bytes;
    return fewer_rounds ? CR_FLAG_STREAM : CR_FLAG_PAIRS;
}

static bool post_table(cr_op *op, size_t chunk_bytes) {
    cr_channel *channel = &op->group->channel;
    size_t bytes, end = table_bytes(op);
    uint32_t transport = choose_transport(op, &bytes), rendezvous = transport & CR_FLAG_RENDEZVOUS;
    char *room = transport == CR_FLAG_PAIRS    ? claim_outboxes(op)
                 : transport == CR_FLAG_STREAM ? claim_stream(op)
                                               : cr_channel_claim(channel, end + (rendezvous ? 0 : bytes));
    if (!room)
        return false;

    uint32_t flags = transport == CR_FLAG_PAIRS    ? fill_outboxes(op, chunk_bytes)
                     : transport == CR_FLAG_STREAM ? fill_stream(op, room)
                                                   : transport;
    uint64_t balance = 0;
    for (int index = 0; index < channel->size - 1; index++) {
        int peer = cr_nth_peer(channel, index);
        const cr_span *span = &op->send[peer];
        balance += pair_hash(channel->rank, peer, span) - pair_hash(peer, channel->rank, &op->recv[peer]);
        if (transport == CR_FLAG_STREAM)
            end = cr_round_up(end, STREAM_ALIGNMENT);
        if (transport == CR_FLAG_EAGER && span->bytes)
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
    bool more = at->posted & CR_FLAG_MORE, streams = more && (at->posted & CR_FLAG_STREAM);
    char *room = streams ? claim_stream(op) : cr_channel_claim(&op->group->channel, 0);
    if (!room)
        return false;
    cr_post(op, streams ? fill_stream(op, room) : more ? fill_outboxes(op, chunk_bytes) : 0, 0, CR_MOVE_OWN);
    return true;
}

static const entry *entry_from(const cr_channel *channel, int peer) {
    return (const entry *)cr_channel_payload(channel, peer) + cr_own_turn(channel, peer);
}

static CR_NOINLINE void take_streamed(cr_op *op, int peer) {
    cr_group *group = op->group;
    if (!op->run.at.chunk)
        group->offsets[peer] = entry_from(&group->channel, peer)->where;
    cr_range range = in_chunk(op, group->offsets[peer], op->recv[peer].bytes);
    if (range.bytes)
        cr_output_copy(op)(op->recv[peer].data + (range.start - group->offsets[peer]),
                           cr_channel_payload(&group->channel, peer) + range.start % group->tuning.post_bytes,
                           range.bytes);
}

/* The receiver of the bad pair reports it. Every other member waits for that report. */
static CR_COLD cr_step find_bad_pair(cr_op *op) {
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
            cr_channel_swap(channel, peer, op->recv[peer].bytes);
    }
}

CR_HOT_SHARED cr_step cr_alltoall(cr_op *op) {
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
        .take_streamed = take_streamed,
        .swap = swap,
    };
    return cr_move(op, &route);
}
