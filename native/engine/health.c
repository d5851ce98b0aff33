/* What a driver looks at before it sleeps, and now and then while it is busy: is a peer gone, has a call run
 * out of time? A look covers the messages that are new or waited for. It covers all only when a peer's state
 * has changed, and at intervals that grow with their number. */
#include "coll/round.h"
#include "engine/queue.h"

#define SECOND (1000 * CR_MILLISECOND)
#define OVERFLOW_PATIENCE (2 * SECOND)    /* for a thread that has yet to start receiving */
#define SCAN_SPACING (2 * CR_MICROSECOND) /* for each pending message, between scans for time-outs */

/* Time counts while a call makes no progress. A gap much longer than a sleep is this process having been
 * stopped, as with Ctrl-Z, and its peers were probably stopped with it. */
static bool out_of_time(cr_op *op, uint64_t moves, uint64_t now) {
    if (!op->run.checked_at || op->run.moves_seen != moves)
        op->run.idle = 0;
    else if (now > op->run.checked_at)
        op->run.idle +=
            cr_min(now - op->run.checked_at, cr_max(SECOND, CR_TICK + cr_longest_sleep(op->group->timeout)));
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

static void break_for(cr_op *op, cr_fault_kind kind, int peer, size_t bytes) {
    cr_fault fault = cr_fault_in(op, kind);
    fault.peer = peer;
    fault.expected.bytes = bytes;
    cr_group_break(op->group, &fault);
}

static bool unblock_senders(cr_queue *messages) {
    bool moved = cr_endpoint_unblock(&messages->engine->endpoint);
    messages->moves += moved;
    return cr_messages_collect(messages) || moved;
}

CR_NOINLINE void cr_relieve_rings(cr_engine *engine) {
    cr_queue *queue = &engine->messages;
    if (!atomic_load_explicit(&queue->pending, memory_order_relaxed) &&
        !cr_endpoint_blocks_a_sender(&engine->endpoint))
        return;
    cr_queue_lock(queue);
    bool moved = cr_endpoint_relieve_rings(&engine->endpoint);
    queue->moves += moved;
    moved |= cr_messages_collect(queue);
    bool left = queue->first;
    if (moved)
        cr_queue_wake(queue);
    cr_queue_unlock(queue);
    if (moved && left)
        cr_progress_poke(engine, false);
}

static void check_collective(cr_queue *queue, cr_op *op, uint64_t now) {
    const cr_channel *channel = &op->group->channel;
    cr_engine *engine = queue->engine;
    int awaited = cr_channel_straggler(channel);
    if (channel->lacking) {
        break_for(op, CR_FAULT_MEMORY, CR_ANY_RANK, channel->lacking);
    } else if (!cr_doomed(op)) {
        show_wait(op, awaited, now);
        if (out_of_time(op, queue->moves, now))
            break_for(op, CR_FAULT_TIMEOUT, awaited, 0);
    }
    if (cr_endpoint_blocks_a_sender(&engine->endpoint)) { /* it may be the member that is late */
        cr_queue_lock(&engine->messages);
        bool others = unblock_senders(&engine->messages) && engine->messages.first;
        cr_queue_wake(&engine->messages);
        cr_queue_unlock(&engine->messages);
        if (others)
            cr_progress_poke(engine, false);
    }
}

static bool left_cleanly(const cr_fault *fault) {
    return fault->kind == CR_FAULT_LEFT || fault->kind == CR_FAULT_CLOSED;
}

/* Breaks the op's group if its partner is lost. A receive that nobody looks at outlives a clean exit, since
 * it may yet be cancelled. Returns false if that cannot be decided yet. */
static bool judge_partner(cr_endpoint *endpoint, cr_op *op, bool watched) {
    int partner = CR_ANY_RANK;
    for (bool caught_up = false; op->message.transfer.phase < CR_DONE; caught_up = true) {
        cr_fault fault;
        if (cr_group_broken(op->group) || !cr_message_partner_lost(op, &fault) ||
            (!watched && op->message.transfer.phase == CR_POSTED && left_cleanly(&fault)))
            break;
        if (caught_up && partner == cr_message_partner(op)) /* a condition may have turned to another */
            cr_group_break(op->group, &fault);
        else if (!cr_endpoint_catch_up(endpoint, partner = cr_message_partner(op)))
            return false;
    }
    return true;
}

/* Ends what a look at this op has settled. */
static bool settle(cr_queue *queue, const cr_op *op) {
    return cr_group_broken(op->group) ? cr_messages_purge(queue) : cr_messages_collect(queue);
}

bool cr_check_partner(cr_queue *queue, cr_op *op) {
    judge_partner(&queue->engine->endpoint, op, true);
    return settle(queue, op);
}

/* A message may be queued behind others, so theirs is progress too. Only those count that were issued before
 * the wait began, or else a rank that keeps exchanging other messages would never time out. */
static uint64_t progress_of(const cr_endpoint *endpoint, cr_op *op) {
    cr_message *message = &op->message;
    int partner = cr_message_partner(op);
    const cr_peer *peer = partner == CR_ANY_RANK ? NULL : &endpoint->peers[partner];
    uint64_t moves = peer ? peer->moves : endpoint->moves;
    if (!op->run.checked_at)
        message->horizon = endpoint->issued;
    message->progress +=
        moves != message->moves_seen && (peer ? peer->last_moved : endpoint->last_moved) <= message->horizon;
    message->moves_seen = moves;
    return message->progress + message->transfer.position;
}

static void check_time(cr_endpoint *endpoint, cr_op *op, uint64_t now) {
    if (op->message.transfer.phase < CR_DONE && out_of_time(op, progress_of(endpoint, op), now))
        break_for(op, CR_FAULT_TIMEOUT, cr_message_partner(op), 0);
}

static bool is_pending_in(const cr_queue *queue, const cr_op *op) {
    return op && op->run.queue == queue && !cr_op_ended(op);
}

static cr_op *first_pending(const cr_queue *queue, cr_op *const *ops, size_t count) {
    for (size_t index = 0; index < count; index++)
        if (is_pending_in(queue, ops[index]))
            return ops[index];
    return NULL;
}

static bool outlives_exit(const cr_op *op, bool blocking) {
    return !blocking && (op->message.flags & CR_PATIENT);
}

/* Of several receives, one whose sender has left is no fault while another can still end the wait. */
static bool some_can_end(const cr_queue *queue, cr_op *const *ops, size_t count) {
    cr_fault fault;
    for (size_t index = 0; index < count; index++)
        if (ops[index] && !(is_pending_in(queue, ops[index]) && cr_message_partner_lost(ops[index], &fault)))
            return true;
    return false;
}

bool cr_check_waiters(cr_queue *queue, cr_op *const *ops, size_t count, uint64_t now, bool blocking) {
    cr_endpoint *endpoint = &queue->engine->endpoint;
    cr_op *op = first_pending(queue, ops, count);
    if (!op)
        return false;
    if (!some_can_end(queue, ops, count))
        judge_partner(endpoint, op, !outlives_exit(op, blocking));
    show_wait(op, cr_message_partner(op), now);
    if (blocking || !(op->message.flags & CR_PROBE))
        check_time(endpoint, op, now);
    if (blocking && count == 1 && op->run.idle >= OVERFLOW_PATIENCE && cr_message_behind_bound(endpoint, op))
        break_for(op, CR_FAULT_OVERFLOW, cr_message_partner(op), endpoint->unexpected_limit);
    return settle(queue, op);
}

CR_NOINLINE void cr_stop_waiting(cr_queue *queue, cr_op *const *ops, size_t count) {
    cr_queue_lock(queue);
    cr_op *op = first_pending(queue, ops, count);
    if (op && op->run.waiting_since) {
        cr_job_show_wait(&queue->engine->job, CR_ANY_RANK, 0);
        op->run.waiting_since = 0;
        if (!(cr_op_state(op) & CR_OP_WATCHED))
            op->run.checked_at = op->run.idle = 0;
    }
    cr_queue_unlock(queue);
}

/* Whether a member of some group with pending messages has changed its state, or a rank has gone. */
static bool peers_changed(cr_engine *engine) {
    bool changed = engine->endpoint.rescan;
    uint64_t departures = atomic_load_explicit(&engine->job.header->departures, memory_order_acquire);
    for (cr_link *list = engine->groups_with_messages, *link = list; link; link = cr_list_next(list, link)) {
        cr_queue *group_queue = CR_CONTAINER(link, cr_queue, messages.link);
        uint64_t changes = departures + atomic_load(&group_queue->group->channel.header->changes);
        changed |= changes != group_queue->messages.changes_seen;
        group_queue->messages.changes_seen = changes;
    }
    engine->endpoint.rescan = false;
    return changed;
}

static bool check_messages(cr_queue *queue, uint64_t now) {
    cr_engine *engine = queue->engine;
    cr_endpoint *endpoint = &engine->endpoint;
    if (endpoint->lacking) {
        cr_op *op = queue->first;
        while (op->call.kind != CR_RECV && op->run.next)
            op = op->run.next;
        break_for(op, CR_FAULT_MEMORY, CR_ANY_RANK, endpoint->lacking);
        endpoint->lacking = 0;
        return cr_messages_purge(queue);
    }
    bool all = peers_changed(engine), broken = false;
    /* A future waits without a thread in cr_wait, so only a scan finds it. */
    if (now - engine->messages_scanned_at >= CR_TICK / 2 + SCAN_SPACING * (uint64_t)queue->pending) {
        engine->messages_scanned_at = now;
        all = true;
    }
    for (cr_op *op = queue->last; op && (all || !op->message.examined); op = op->run.previous) {
        bool watched = cr_op_state(op) & CR_OP_WATCHED;
        endpoint->rescan |= !judge_partner(endpoint, op, watched);
        if (watched)
            check_time(endpoint, op, now);
        op->message.examined = true;
        broken |= cr_group_broken(op->group);
    }
    bool ended = broken && cr_messages_purge(queue);
    return unblock_senders(queue) || ended;
}

bool cr_queue_check(cr_queue *queue, uint64_t now) {
    if (!queue->first)
        return false;
    cr_job_check_peers(&queue->engine->job, now);
    if (!queue->group)
        return check_messages(queue, now);
    check_collective(queue, queue->first, now);
    return cr_group_broken(queue->group) && cr_queue_purge(queue);
}

uint64_t cr_queue_timeout(const cr_queue *queue) {
    if (queue->group)
        return queue->group->timeout;
    uint64_t timeout = CR_NEVER;
    for (cr_link *list = queue->engine->groups_with_messages, *link = list; link;
         link = cr_list_next(list, link))
        timeout = cr_min(timeout, CR_CONTAINER(link, cr_queue, messages.link)->group->timeout);
    return timeout;
}

void cr_fail_op(cr_op *op, cr_fault_kind kind) {
    cr_queue *queue = op->run.queue;
    cr_queue_lock(queue);
    if (!cr_op_ended(op)) {
        break_for(op, kind, queue->group ? cr_channel_straggler(&op->group->channel) : cr_message_partner(op),
                  0);
        cr_queue_purge(queue);
    }
    cr_queue_unlock(queue);
}
