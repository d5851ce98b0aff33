/* The engine's queue of point-to-point messages: taking them in, stepping them, and ending them. */
#include "engine/messages.h"

#include <inttypes.h>
#include <stdio.h>

#include "engine/queue.h"
#include "shm/dtype.h"

#define FIRST_STEPS 256 /* bounds what other messages can add to a call that only issues or looks */
#define FEW_PENDING 16
#define PROBES_PER_CHECK 64
#define SHOWN_KINDS 8

CR_NOINLINE void cr_trim_stage(cr_op *op) {
    size_t bytes = op->message.allocated ? 0 : cr_min(op->message.envelope.bytes, op->recv->bytes);
    if (op->stage_count)
        op->stages->count = bytes / op->stages->array.item_bytes;
}

bool cr_messages_collect(cr_queue *queue) {
    cr_engine *engine = queue->engine;
    cr_link **ended = &engine->endpoint.ended;
    bool any = *ended;
    while (*ended) {
        cr_op *op = CR_CONTAINER(*ended, cr_transfer, link)->op;
        cr_queue *group_queue = op->message.group_queue;
        bool failed = op->message.transfer.phase == CR_BROKEN;
        cr_list_remove(ended, *ended);
        if (!failed && op->stage_count && op->call.kind == CR_RECV) {
            cr_trim_stage(op);
            cr_stage_step(op, true, SIZE_MAX);
        }
        engine->heavy_messages -= cr_op_heavy(op);
        if (!--group_queue->messages.pending)
            cr_list_remove(&engine->groups_with_messages, &group_queue->messages.link);
        cr_queue_end(queue, op, failed);
    }
    return any;
}

CR_HOT_SHARED bool cr_messages_advance(cr_queue *queue) {
    if (!queue->first)
        return false;
    cr_endpoint *endpoint = &queue->engine->endpoint;
    bool moved = cr_endpoint_advance(endpoint);
    queue->interest = endpoint->interest;
    queue->moves += moved;
    return cr_messages_collect(queue) || moved;
}

bool cr_messages_purge(cr_queue *queue) {
    for (cr_op *op = queue->first; op; op = op->run.next)
        if (cr_group_broken(op->group))
            cr_endpoint_end(&queue->engine->endpoint, op, CR_BROKEN);
    return cr_messages_collect(queue);
}

/* These steps may run under the caller's locks, so they stop at anything heavy. */
static void take_light_steps(cr_queue *queue, const cr_op *op) {
    for (int steps = 0; steps < FIRST_STEPS && !cr_op_ended(op) && !queue->engine->heavy_messages &&
                        op->message.transfer.capacity <= CR_LIGHT_BYTES && cr_messages_advance(queue);)
        steps++;
}

/* Called with the lock. */
static bool enqueue(cr_queue *group_queue, cr_op *op) {
    cr_engine *engine = group_queue->engine;
    cr_queue *queue = &engine->messages;
    cr_fault fault;
    /* A short send would fit the ring and seem to succeed. */
    if (op->call.kind == CR_SEND && cr_message_partner_lost(op, &fault))
        cr_group_break(op->group, &fault);
    if (cr_group_broken(op->group)) {
        op->message.transfer.op = op;
        cr_endpoint_end(&engine->endpoint, op, CR_BROKEN);
    } else if (!cr_endpoint_add(&engine->endpoint, op)) {
        return false;
    }
    op->message.group_queue = group_queue;
    if (!group_queue->messages.pending++)
        cr_list_append(&engine->groups_with_messages, &group_queue->messages.link);
    engine->heavy_messages += cr_op_heavy(op);
    cr_queue_append(queue, op);
    if (engine->trace_fd >= 0)
        cr_trace_begin(queue, op);
    cr_messages_collect(queue);
    return true;
}

static cr_queue *prepare(cr_queue *group_queue, cr_op *op) {
    op->group = group_queue->group;
    if (op->message.flags & CR_ANY_TAG)
        op->call.tag = CR_SHOWN_ANY_TAG;
    return op->run.queue = &group_queue->engine->messages;
}

static bool is_plain(const cr_queue *group_queue) {
    return cr_channel_untroubled(&group_queue->group->channel) && group_queue->engine->trace_fd < 0;
}

CR_HOT_SHARED bool cr_send_at_once(cr_queue *group_queue, const cr_short_message *message) {
    cr_engine *engine = group_queue->engine;
    if (message->bytes > engine->endpoint.tuning.chunk_bytes || !is_plain(group_queue))
        return false;
    cr_queue_lock(&engine->messages);
    bool sent = cr_endpoint_send_at_once(&engine->endpoint, &group_queue->group->channel, message);
    engine->messages.moves += sent;
    cr_queue_unlock(&engine->messages);
    return sent;
}

CR_HOT_SHARED bool cr_receive_at_once(cr_queue *group_queue, const cr_short_message *message,
                                      cr_manner manner, cr_envelope *envelope) {
    cr_engine *engine = group_queue->engine;
    if (message->member == CR_ANY_RANK)
        return false;
    for (cr_backoff backoff = {0}; is_plain(group_queue);) {
        cr_queue_lock(&engine->messages);
        cr_step step =
            cr_endpoint_receive_at_once(&engine->endpoint, &group_queue->group->channel, message, envelope);
        engine->messages.moves += step == CR_FINISHED;
        cr_queue_unlock(&engine->messages);
        if (step != CR_BLOCKED || !cr_linger(engine, &backoff, NULL, manner))
            return step == CR_FINISHED;
    }
    return false;
}

/* Tries the short path for a message that has an op already. */
static bool run_unqueued(cr_queue *group_queue, cr_op *op, cr_manner manner) {
    const cr_message *own = &op->message;
    cr_short_message message = cr_message_of(op);
    if ((own->flags & (CR_SYNCHRONOUS | CR_PROBE)) || own->condition || own->claimed)
        return false;
    return op->call.kind == CR_SEND
               ? cr_send_at_once(group_queue, &message)
               : !op->stage_count && manner != CR_BACKGROUND &&
                     cr_receive_at_once(group_queue, &message, manner, &op->message.envelope);
}

CR_NOINLINE bool cr_submit_message(cr_queue *group_queue, cr_op *op, cr_manner manner) {
    op->run.attended = manner != CR_BACKGROUND;
    cr_queue *queue = prepare(group_queue, op);
    if (!(op->message.flags & CR_TRIED) && run_unqueued(group_queue, op, manner)) {
        cr_op_end_unqueued(op);
        return true;
    }
    cr_queue_lock(queue);
    bool issued = enqueue(group_queue, op);
    /* A receive that is only posted leaves the rings alone: a look would take their lines from the senders.
     */
    bool only_posted = manner == CR_BACKGROUND && op->message.transfer.phase <= CR_POSTED;
    if (issued && !only_posted &&
        (op->run.attended || atomic_load_explicit(&queue->pending, memory_order_relaxed) <= FEW_PENDING))
        take_light_steps(queue, op);
    cr_queue_attend(queue);
    cr_queue_wake(queue); /* they would not look for what this call waits on */
    cr_queue_unlock(queue);
    return issued;
}

/* For a caller that has stepped the queue and now leaves it. */
static void unlock_and_hand_over(cr_queue *queue, uint64_t moves_before) {
    bool moved = queue->moves != moves_before && queue->first;
    cr_queue_unlock(queue);
    if (moved)
        cr_progress_poke(queue->engine, false);
}

static bool cancel(cr_queue *queue, cr_op *op) {
    if (cr_op_ended(op) || op->message.transfer.phase > CR_POSTED)
        return false;
    op->message.cancelled = true;
    cr_endpoint_end(&queue->engine->endpoint, op, CR_DONE);
    return cr_messages_collect(queue);
}

bool cr_cancel(cr_op *op) {
    if (op->call.kind != CR_RECV || cr_op_ended(op))
        return false;
    cr_queue *queue = op->run.queue;
    cr_queue_lock(queue);
    bool cancelled = cancel(queue, op);
    cr_queue_unlock(queue);
    return cancelled;
}

bool cr_probe_now(cr_queue *group_queue, cr_op *op) {
    cr_queue *queue = prepare(group_queue, op);
    cr_queue_lock(queue);
    uint64_t moves = queue->moves;
    enqueue(group_queue, op); /* only a send can be refused */
    for (int steps = 0; steps < 64 * FIRST_STEPS && !cr_op_ended(op) && cr_messages_advance(queue);)
        steps++;
    /* A program may wait by probing in a loop, and must learn of a death that way too. */
    if (!cr_op_ended(op) && (!is_plain(group_queue) || queue->engine->endpoint.lacking ||
                             ++queue->engine->probes % PROBES_PER_CHECK == 0))
        cr_queue_check(queue, cr_now());
    bool moved = queue->moves != moves;
    if (cancel(queue, op) && !moved)
        moves = queue->moves; /* its own end is nothing to hand over */
    cr_queue_attend(queue);
    unlock_and_hand_over(queue, moves);
    return true;
}

/* Unexpected messages of one sender and tag. */
typedef struct {
    cr_envelope first;
    size_t count;
} message_kind;

void cr_describe_size(size_t bytes, uint32_t dtype_id, char text[CR_SIZE_TEXT_BYTES]) {
    const cr_dtype *dtype = cr_dtype_with_id(dtype_id);
    if (dtype_id == CR_OBJECT_DTYPE)
        snprintf(text, CR_SIZE_TEXT_BYTES, "an object");
    else if (dtype && dtype->bytes)
        snprintf(text, CR_SIZE_TEXT_BYTES, "%zu x %s", bytes / dtype->bytes, dtype->name);
    else
        snprintf(text, CR_SIZE_TEXT_BYTES, "%zu bytes", bytes);
}

static int describe_kind(const message_kind *kind, const int *labels, char *text, size_t capacity) {
    const cr_envelope *first = &kind->first;
    char size[CR_SIZE_TEXT_BYTES], more[48] = "";
    cr_describe_size(first->bytes, first->dtype, size);
    if (kind->count > 1)
        snprintf(more, sizeof more, ", and %zu more", kind->count - 1);
    return snprintf(text, capacity, "\n  unreceived: from rank %d with tag=%" PRId64 ", %s%s",
                    labels ? labels[first->sender] : first->sender, first->tag, size, more);
}

void cr_describe_unexpected(cr_queue *group_queue, const int *labels, char *text, size_t capacity) {
    cr_engine *engine = group_queue->engine;
    uint64_t id = group_queue->group->channel.id;
    message_kind kinds[SHOWN_KINDS];
    size_t count = 0, others = 0, used = 0;
    cr_queue_lock(&engine->messages);
    uint64_t moves = engine->messages.moves;
    cr_endpoint_catch_up(&engine->endpoint, CR_ANY_RANK); /* the rings that no receive has read */
    cr_messages_collect(&engine->messages);
    for (const cr_unexpected *each = NULL;
         (each = cr_endpoint_next_unexpected(&engine->endpoint, id, each));) {
        size_t index = 0;
        while (index < count && (kinds[index].first.sender != each->envelope.sender ||
                                 kinds[index].first.tag != each->envelope.tag))
            index++;
        if (index < count)
            kinds[index].count++;
        else if (count < SHOWN_KINDS)
            kinds[count++] = (message_kind){each->envelope, 1};
        else
            others++;
    }
    unlock_and_hand_over(&engine->messages, moves);
    text[0] = '\0';
    for (size_t index = 0; index < count && used < capacity; index++)
        used += (size_t)describe_kind(&kinds[index], labels, text + used, capacity - used);
    if (others && used < capacity)
        snprintf(text + used, capacity - used, "\n  unreceived: %zu other messages", others);
}
