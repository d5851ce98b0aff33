/* The engine's queue of point-to-point messages: taking them in, stepping them, and ending them. */
#include "engine/queue.h"

#define LINGER_SPINS 100

static bool collect_messages(cr_queue *queue) {
    cr_line *ended = &queue->engine->mailbox.ended;
    bool any = ended->first;
    for (cr_op *op; (op = ended->first);) {
        bool failed = op->run.at.phase == CR_MESSAGE_FAILED;
        cr_line_remove(ended, op);
        if (!failed)
            cr_stage_step(op, true, SIZE_MAX);
        cr_queue_end(queue, op, failed);
    }
    return any;
}

bool cr_messages_advance(cr_queue *queue) {
    if (!queue->first)
        return false;
    cr_mailbox *mailbox = &queue->engine->mailbox;
    bool moved = cr_mailbox_advance(mailbox);
    queue->interest = mailbox->interest;
    queue->moves += moved;
    return collect_messages(queue) || moved;
}

bool cr_messages_purge(cr_queue *queue) {
    bool any = collect_messages(queue);
    for (cr_op *op = queue->first, *next; op; op = next) {
        next = op->run.next;
        if (cr_group_broken(op->group))
            cr_mailbox_cancel(&queue->engine->mailbox, op);
    }
    return collect_messages(queue) || any;
}

static bool take_message(cr_queue *queue, cr_op *op) {
    cr_engine *engine = queue->engine;
    cr_fault fault;
    if (!cr_mailbox_add(&engine->mailbox, op))
        return false;
    cr_job_show_call(&engine->job, op->group->channel.id, 0, &op->call);
    /* A small send would fit the lane and seem to succeed. */
    if (op->call.kind == CR_SEND && cr_message_partner_lost(op, &fault))
        cr_group_break(op->group, &fault);
    return true;
}

static void take_first_steps(cr_queue *queue, cr_op *op, int spins) {
    while (!cr_op_ended(op)) {
        if (cr_queue_advance(queue))
            continue;
        if (spins-- == 0)
            return;
        cr_relax();
    }
}

/* Other messages may be heavy; with a few pending, looking costs little. */
static bool may_step_now(const cr_queue *queue) {
    int seen = 0;
    for (const cr_op *other = queue->first; other; other = other->run.next)
        if (cr_op_heavy(other) || ++seen > 16)
            return false;
    return true;
}

bool cr_submit_message(cr_queue *group_queue, cr_op *op, bool attended) {
    cr_engine *engine = group_queue->engine;
    cr_queue *queue = op->run.queue = &engine->messages;
    op->group = group_queue->group;
    op->run.attended = attended;
    cr_queue_lock(queue);
    if (!take_message(queue, op)) {
        cr_queue_unlock(queue);
        return false;
    }
    cr_queue_link(queue, op, queue->last);
    if (engine->trace_fd >= 0)
        cr_trace_begin(queue, op);
    if (cr_group_broken(op->group))
        cr_messages_purge(queue);
    else
        collect_messages(queue);
    if (!cr_op_ended(op) && may_step_now(queue))
        take_first_steps(queue, op, attended && !cr_oversubscribed(&engine->machine) ? LINGER_SPINS : 0);
    cr_queue_wake(queue); /* they would not look for what this call waits on */
    cr_queue_unlock(queue);
    return true;
}

void cr_poll_message(cr_op *op) {
    cr_queue *queue = op->run.queue;
    if (cr_op_ended(op) || pthread_mutex_trylock(&queue->lock))
        return;
    uint64_t moves = queue->moves;
    if (!cr_op_ended(op) && may_step_now(queue))
        take_first_steps(queue, op, 0);
    bool moved = queue->moves != moves && queue->first;
    cr_queue_unlock(queue);
    if (moved)
        cr_progress_poke(queue->engine, false);
}
