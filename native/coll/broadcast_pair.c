/* A large broadcast between two members. Were only the reader to copy, the root's core would stand idle, so
 * both offer their arrays: the reader copies the first half in, and the root copies the second half over.
 * Each copies N / 2 and waits twice. */
#include "coll/move.h"

static void copy_range(cr_op *op, cr_range range) {
    const cr_channel *channel = &op->group->channel;
    int peer = !channel->rank;
    cr_offer offer = {channel->world_ranks[peer], cr_channel_slot(channel, peer)->flags & CR_POST_OFFER,
                      *(const uint64_t *)cr_channel_payload(channel, peer) + range.start};
    char *own = op->send->data + range.start;
    if (!(op->root == peer ? cr_read_offer : cr_write_offer)(channel->job, offer, own, range.bytes,
                                                             cr_delivery(op)))
        op->run.at.refusals = offer.kind;
}

cr_step cr_broadcast_pair(cr_op *op) {
    cr_group *group = op->group;
    cr_channel *channel = &group->channel;
    cr_cursor *at = &op->run.at;
    size_t bytes = op->send->bytes, half = bytes / 2 / 64 * 64;
    if (at->phase >= CR_MOVE_CLOSE)
        return cr_move_close(op);
    if (at->phase == CR_MOVE_POST) {
        if (group->denied) /* this call has started again */
            return (op->run.algorithm = cr_allgather)(op);
        uint64_t *room = (uint64_t *)cr_channel_claim(channel, sizeof *room);
        if (!room)
            return CR_BLOCKED;
        uint32_t kind = cr_offer_kind(op, op->send, 1, bytes, 0);
        *room = cr_offer_address(op, kind, op->send);
        cr_post(op, kind, 0, CR_MOVE_AWAIT);
    }
    cr_step step = cr_await_all(op);
    if (step != CR_FINISHED)
        return step;
    if (cr_doomed(op)) /* a member that gave up is using its array again */
        return CR_FAILED;
    bool is_root = op->root == channel->rank;
    size_t start = is_root ? half : 0, end = is_root ? bytes : half;
    cr_range range = cr_range_within(end, start + at->copied, group->tuning.step_bytes);
    copy_range(op, range);
    at->copied += range.bytes;
    if (at->refusals || start + at->copied == end) {
        cr_channel_next_round(channel);
        at->phase = CR_MOVE_CLOSE;
    }
    return CR_ADVANCED;
}
