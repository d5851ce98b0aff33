/* One-shot all_reduce and reduce, for small arrays: each member publishes its array and reduces all of them.
 *
 * Cost per member: N copied, P N reduced, one round. */
#include "coll/reduce.h"

enum { POST, AWAIT };

CR_HOT_SHARED cr_step cr_allreduce_oneshot(cr_op *op) {
    cr_group *group = op->group;
    cr_channel *channel = &group->channel;
    cr_range all = {0, op->run.longest};
    bool pairs = channel->size == 2 && all.bytes > CR_INLINE_BYTES;
    if (op->run.at.phase == POST) {
        char *room =
            pairs ? cr_channel_claim_pairs(channel, all.bytes) : cr_channel_claim(channel, all.bytes);
        if (!room)
            return CR_BLOCKED;
        if (op->root != channel->rank && pairs)
            cr_stream_read(op, op->send, all, cr_channel_outbox(channel, !channel->rank));
        else if (op->root != channel->rank)
            cr_stream_post(op, op->send, all, room);
        cr_post(op, 0, 0, AWAIT);
    }
    cr_step step = cr_await_operands(op);
    if (step != CR_FINISHED)
        return step;
    if (cr_wants_result(op)) {
        for (int index = 0; index < channel->size - 1; index++) {
            int peer = cr_nth_peer(channel, index);
            group->bases[peer] = pairs ? cr_channel_inbox(channel, peer) : cr_channel_payload(channel, peer);
        }
        cr_stream_reduce(op, op->send, all, CR_TO_SELF);
    }
    if (pairs)
        cr_channel_swap_all(channel, all.bytes);
    cr_channel_next_round(channel);
    return CR_FINISHED;
}
