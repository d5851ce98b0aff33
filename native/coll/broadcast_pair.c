/* A large broadcast between two members, by rendezvous. Both expose their arrays, so that both cores copy:
 * the receiver reads the first half, and the root writes the second.
 *
 * Cost per member: N / 2 copied, two rounds. */
#include "coll/move.h"

static void copy_range(cr_op *op, cr_range range) {
    const cr_channel *channel = &op->group->channel;
    int peer = !channel->rank;
    cr_remote remote = {channel->world_ranks[peer],
                        cr_channel_slot(channel, peer)->flags & CR_FLAG_RENDEZVOUS,
                        *(const uint64_t *)cr_channel_payload(channel, peer) + range.start};
    char *own = op->send->data + range.start;
    if (!(op->root == peer ? cr_remote_read : cr_remote_write)(channel->job, remote, own, range.bytes,
                                                               cr_output_copy(op)))
        op->run.at.denied = remote.kind;
}

cr_step cr_broadcast_pair(cr_op *op) {
    cr_group *group = op->group;
    cr_channel *channel = &group->channel;
    cr_cursor *at = &op->run.at;
    size_t bytes = op->send->bytes, half = bytes / 2 / 64 * 64;
    if (at->phase >= CR_MOVE_CLOSE)
        return cr_move_close(op);
    if (at->phase == CR_MOVE_POST) {
        if (group->denied) /* this call has restarted */
            return (op->run.algorithm = cr_broadcast)(op);
        uint64_t *room = (uint64_t *)cr_channel_claim(channel, sizeof *room);
        if (!room)
            return CR_BLOCKED;
        uint32_t kind = cr_rendezvous_kind(op, op->send, 1, bytes, 0);
        *room = kind ? cr_expose(op, kind, op->send) : 0;
        cr_post(op, kind, 0, CR_MOVE_AWAIT);
    }
    cr_step step = cr_await_all(op);
    if (step != CR_FINISHED)
        return step;
    if (!(at->posted & CR_FLAG_RENDEZVOUS) ||
        !(cr_channel_slot(channel, !channel->rank)->flags & CR_FLAG_RENDEZVOUS))
        return cr_restart(op, cr_broadcast); /* one side keeps its array private */
    if (cr_doomed(op))                       /* a member that gave up is using its array again */
        return CR_FAILED;
    bool is_root = op->root == channel->rank;
    size_t start = is_root ? half : 0, end = is_root ? bytes : half;
    cr_range range = cr_range_within(end, start + at->copied, group->tuning.step_bytes);
    copy_range(op, range);
    at->copied += range.bytes;
    if (at->denied || start + at->copied == end) {
        cr_channel_next_round(channel);
        at->phase = CR_MOVE_CLOSE;
    }
    return CR_ADVANCED;
}
