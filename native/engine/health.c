/* What a driver looks at before it sleeps: is a peer gone, has a call run out of time? */
#include "coll/round.h"
#include "engine/queue.h"

/* Time counts while a call makes no progress. A gap of over a second is this process having been stopped,
 * as with Ctrl-Z, and its peers were probably stopped with it. */
static bool out_of_time(cr_op *op, uint64_t moves, uint64_t now) {
    if (!op->run.checked_at || op->run.moves_seen != moves)
        op->run.idle = 0;
    else if (now > op->run.checked_at)
        op->run.idle += cr_min(now - op->run.checked_at, 1000 * CR_MILLISECOND);
    op->run.moves_seen = moves;
    op->run.checked_at = now;
    return op->run.idle >= op->group->timeout;
}

static void show_wait(cr_op *op, int peer, uint64_t now) {
    const cr_channel *channel = &op->group->channel;
    if (!op->run.waiting_since)
        op->run.waiting_since = now;
    cr_job_show_call(channel->job, channel->id, op->run.number, &op->call);
    cr_job_show_wait(channel->job, peer, op->run.waiting_since);
}

static void time_out(cr_op *op, int peer) {
    cr_fault fault = cr_fault_in(op, CR_FAULT_TIMEOUT);
    fault.peer = peer;
    cr_group_break(op->group, &fault);
}

static void check_collective(cr_queue *queue, cr_op *op, uint64_t now) {
    const cr_channel *channel = &op->group->channel;
    int awaited = channel->world_ranks[channel->awaited];
    if (channel->lacking) {
        cr_fault fault = cr_fault_in(op, CR_FAULT_MEMORY);
        fault.expected.bytes = channel->lacking;
        cr_group_break(op->group, &fault);
    } else if (!cr_doomed(op)) {
        show_wait(op, awaited, now);
        if (out_of_time(op, queue->moves, now))
            time_out(op, awaited);
    }
}

static bool check_messages(cr_queue *queue, uint64_t now) {
    const cr_mailbox *mailbox = &queue->engine->mailbox;
    for (cr_op *op = queue->first; op; op = op->run.next) {
        int partner = cr_message_partner(op);
        cr_fault fault;
        if (cr_message_partner_lost(op, &fault)) {
            if (cr_queue_advance(queue))
                return true;
            cr_group_break(op->group, &fault);
        } else if (out_of_time(op, partner == CR_ANY_RANK ? queue->moves : mailbox->peers[partner].moves,
                               now)) {
            time_out(op, partner);
        } else if (cr_op_state(op) & CR_OP_AWAITED) {
            show_wait(op, partner, now);
        }
    }
    return cr_queue_purge(queue);
}

bool cr_queue_check(cr_queue *queue, uint64_t now) {
    if (!queue->first)
        return false;
    cr_job_patrol(&queue->engine->job, now);
    if (!queue->group)
        return check_messages(queue, now);
    if (queue->first->call.kind != CR_RESERVED)
        check_collective(queue, queue->first, now);
    return cr_group_broken(queue->group) && cr_queue_purge(queue);
}
