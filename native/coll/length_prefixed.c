/* A broadcast, all_gather or all_to_all of small pieces that each start with their own length, as a uint32_t.
 * Only that many bytes move, in one round. It is a shortcut: the ordinary algorithms move whole pieces. */
#include <string.h>

#include "coll/round.h"
#include "coll/self_describing.h"

enum { POST, AWAIT };

static size_t used_bytes(const char *piece, size_t limit) {
    return cr_min(*(const uint32_t *)piece, limit);
}

static bool is_all_to_all(const cr_op *op) {
    return op->call.kind == CR_ALL_TO_ALL;
}

/* An all_to_all's pieces follow a table of their offsets, unless there is only one. */
static size_t table_bytes(const cr_op *op) {
    size_t peers = (size_t)op->group->channel.size - 1;
    return is_all_to_all(op) && peers > 1 ? cr_round_up(peers * sizeof(uint32_t), 8) : 0;
}

bool cr_length_prefixed_fits(const cr_op *op) {
    size_t pieces = is_all_to_all(op) ? (size_t)op->group->channel.size - 1 : 1;
    return table_bytes(op) + pieces * op->send->bytes <= op->group->tuning.post_bytes;
}

static bool post(cr_op *op) {
    cr_channel *channel = &op->group->channel;
    bool sends = op->call.kind != CR_BROADCAST || op->root == channel->rank;
    int pieces = is_all_to_all(op) ? channel->size - 1 : sends;
    size_t table = table_bytes(op), bytes = table, limit = op->send->bytes;
    for (int index = 0; index < pieces; index++)
        bytes += used_bytes(op->send[is_all_to_all(op) ? cr_nth_peer(channel, index) : 0].data, limit);
    char *room = cr_channel_claim(channel, bytes);
    if (!room)
        return false;
    for (size_t index = 0, end = table; index < (size_t)pieces; index++) {
        const char *piece = op->send[is_all_to_all(op) ? cr_nth_peer(channel, (int)index) : 0].data;
        if (table)
            ((uint32_t *)room)[index] = (uint32_t)end;
        memcpy(room + end, piece, used_bytes(piece, limit));
        end += used_bytes(piece, limit);
    }
    cr_post(op, 0, 0, AWAIT);
    return true;
}

static void take(const cr_op *op, int member, const cr_span *into) {
    const cr_channel *channel = &op->group->channel;
    const char *piece = op->send[is_all_to_all(op) ? member : 0].data;
    if (member != channel->rank) {
        piece = cr_channel_payload(channel, member);
        piece += table_bytes(op) ? ((const uint32_t *)piece)[cr_own_turn(channel, member)] : 0;
    }
    memcpy(into->data, piece, used_bytes(piece, into->bytes));
}

cr_step cr_length_prefixed(cr_op *op) {
    cr_channel *channel = &op->group->channel;
    if (op->run.at.phase == POST && !post(op))
        return CR_BLOCKED;
    bool broadcast = op->call.kind == CR_BROADCAST, is_root = op->root == channel->rank;
    cr_step step = broadcast ? cr_await_root(op) : cr_await_all(op);
    if (step != CR_FINISHED)
        return step;
    if (broadcast && !is_root)
        take(op, op->root, op->recv);
    for (int member = 0; !broadcast && member < channel->size; member++)
        take(op, member, &op->recv[member]);
    cr_channel_next_round(channel);
    return CR_FINISHED;
}
