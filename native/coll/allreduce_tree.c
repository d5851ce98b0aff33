/* Small all_reduce in a group with a combining tree (shm/tree.h). Each member publishes its array. The last
 * to arrive reduces them all, in rank order, before it publishes the round's summary; the others copy the
 * result.
 *
 * Cost: 2 N copied per member, P N reduced once, and one round. */
#include "coll/algorithms.h"
#include "coll/reduce.h"

enum { POST, AWAIT };

/* A result that does not fit the summary replaces the first member's operands. */
static char *result_in(const cr_op *op, const cr_summary *summary) {
    return (char *)(op->run.longest <= sizeof summary->payload ? summary->payload
                                                               : cr_channel_payload(&op->group->channel, 0));
}

static void reduce_for_all(const cr_op *op, cr_range all, char *result) {
    cr_group *group = op->group;
    for (cr_part part = cr_parts(op, op->send, all); cr_next_part(&part);) {
        for (int member = 0; member < group->channel.size; member++)
            group->sources[member] = cr_channel_payload(&group->channel, member) + part.in_range;
        cr_reduce_many(group, op->send[part.index].reduce, result + part.in_range, group->channel.size,
                       part.bytes);
    }
}

cr_step cr_allreduce_tree(cr_op *op) {
    cr_channel *channel = &op->group->channel;
    cr_range all = {0, op->run.longest};
    if (op->run.at.phase == POST) {
        char *room = cr_channel_claim(channel, all.bytes);
        if (!room)
            return CR_BLOCKED;
        cr_stream_read(op, op->send, all, room);
        cr_post_slot(op, 0, 0, AWAIT);
        cr_summary *summary = cr_channel_arrive(channel);
        if (summary && !summary->digest.mixed && !(summary->digest.any_flags & CR_FLAG_HEAP))
            reduce_for_all(op, all, result_in(op, summary));
        if (summary)
            cr_channel_complete(channel, summary);
    }
    cr_step step = cr_await_operands(op);
    if (step != CR_FINISHED)
        return step;
    cr_stream_write(op, op->recv, all, result_in(op, cr_tree_peek(&channel->tree, channel->round)));
    cr_channel_next_round(channel);
    return CR_FINISHED;
}
