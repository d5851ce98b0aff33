/* Matching: the posted-receive queue and the unexpected-message queue.
 *
 * A posted receive is filed under its own pattern, and an arriving message looks under all four for the
 * oldest. An unexpected message is filed under all four, and a new receive looks under its own. */
#include <stdlib.h>
#include <string.h>

#include "coll/round.h"
#include "p2p/internal.h"

#define CLAIMED_KIND CR_PATTERNS
#define SHORT_BYTES 1024 /* up to here, an unexpected message is one allocation */

static cr_key key_for(unsigned pattern, uint64_t group, int sender, int64_t tag) {
    return (cr_key){group, pattern & CR_WILD_TAG ? 0 : tag, pattern & CR_WILD_SOURCE ? 0 : sender, pattern};
}

static cr_key key_of_receive(const cr_op *op) {
    unsigned pattern = (op->call.root == CR_ANY_RANK ? CR_WILD_SOURCE : 0) |
                       (op->message.flags & CR_ANY_TAG ? CR_WILD_TAG : 0);
    return key_for(pattern, cr_message_context(op), op->call.root, op->call.tag);
}

static cr_key key_of_claimed(uint64_t group) {
    return (cr_key){.group = group, .kind = CLAIMED_KIND};
}

static cr_unexpected *message_at(cr_entry *entry) {
    return entry ? CR_CONTAINER(entry - entry->key.kind % CR_PATTERNS, cr_unexpected, entries) : NULL;
}

/* From half of the bound on, senders keep all but their shortest messages until those are asked for. */
static void account(cr_endpoint *endpoint, size_t added, size_t removed) {
    bool before = endpoint->unexpected_bytes > endpoint->unexpected_limit / 2;
    endpoint->unexpected_bytes += added - removed;
    if (before != (endpoint->unexpected_bytes > endpoint->unexpected_limit / 2))
        atomic_store_explicit(&endpoint->inbox.header->congested, !before, memory_order_relaxed);
}

static bool within_bound(const cr_endpoint *endpoint, size_t bytes) {
    return endpoint->unexpected_bytes + bytes <= endpoint->unexpected_limit;
}

static void unfile(cr_endpoint *endpoint, cr_unexpected *message) {
    for (int pattern = 0; pattern < (message->claimed ? 1 : CR_PATTERNS); pattern++)
        cr_table_remove(&endpoint->unexpected, &message->entries[pattern]);
}

static void discard(cr_endpoint *endpoint, cr_unexpected *message) {
    unfile(endpoint, message);
    cr_transfer_detach(endpoint, &endpoint->peers[message->envelope.sender], &message->transfer);
    account(endpoint, 0, sizeof *message + message->transfer.capacity);
    if (message->transfer.data != message->bytes)
        free(message->transfer.data);
    free(message);
}

/* Files the message, with room for `bytes` of it. */
static CR_NOINLINE cr_unexpected *new_unexpected(cr_endpoint *endpoint, const cr_packet *packet,
                                                 cr_envelope envelope, size_t bytes) {
    bool is_short = bytes <= SHORT_BYTES;
    cr_unexpected *message = malloc(sizeof *message + (is_short ? bytes : 0));
    char *data = !message ? NULL : is_short ? message->bytes : malloc(bytes);
    if (!data) {
        free(message);
        endpoint->lacking = sizeof *message + bytes;
        return NULL;
    }
    message->transfer =
        (cr_transfer){.unexpected = message, .data = data, .capacity = bytes, .bytes = envelope.bytes};
    message->envelope = envelope;
    message->group = packet->group;
    message->flags = packet->flags;
    message->claimed = false;
    for (unsigned pattern = 0; pattern < CR_PATTERNS; pattern++)
        cr_table_append(&endpoint->unexpected, &message->entries[pattern],
                        key_for(pattern, packet->group, envelope.sender, envelope.tag));
    account(endpoint, sizeof *message + bytes, 0);
    return message;
}

CR_NOINLINE bool cr_buffer_rendezvous(cr_endpoint *endpoint, cr_peer *peer, cr_unexpected *message) {
    cr_transfer *transfer = &message->transfer;
    /* The sender of any other may be going on, so room is left for the envelopes that follow. */
    size_t spare = message->flags & CR_RTS_BLOCKING ? 0 : endpoint->unexpected_limit / 2;
    char *data = within_bound(endpoint, transfer->bytes + spare) ? malloc(transfer->bytes) : NULL;
    if (!data)
        return false;
    cr_transfer_detach(endpoint, peer, transfer);
    account(endpoint, transfer->bytes, 0);
    transfer->data = data;
    transfer->capacity = transfer->bytes;
    transfer->access = 0; /* whether a single copy was valid could only be told from the group */
    cr_transfer_enter(endpoint, peer, transfer, CR_OWES_CTS);
    return true;
}

void cr_endpoint_forget_group(cr_endpoint *endpoint, uint64_t group_id) {
    unsigned any = CR_WILD_SOURCE | CR_WILD_TAG;
    cr_key keys[] = {key_for(any, group_id, 0, 0), key_for(any, ~group_id, 0, 0), key_of_claimed(group_id)};
    for (size_t index = 0; index < sizeof keys / sizeof *keys; index++)
        for (cr_entry *entry; (entry = cr_table_first(&endpoint->unexpected, keys[index]));)
            discard(endpoint, message_at(entry));
}

void cr_endpoint_open_group(cr_endpoint *endpoint, cr_entry *entry, uint64_t group_id) {
    cr_table_append(&endpoint->groups, entry, (cr_key){.group = group_id});
}

void cr_endpoint_close_group(cr_endpoint *endpoint, cr_entry *entry) {
    if (endpoint->unexpected.keys)
        cr_endpoint_forget_group(endpoint, entry->key.group);
    cr_table_remove(&endpoint->groups, entry);
}

/* Nobody can receive such a message. Only the first of a group that is not open costs a question. */
static CR_NOINLINE bool is_for_closed_group(const cr_endpoint *endpoint, uint64_t context) {
    return endpoint->was_closed && !cr_table_first(&endpoint->groups, (cr_key){.group = context}) &&
           !cr_table_first(&endpoint->groups, (cr_key){.group = ~context}) &&
           !cr_table_first(&endpoint->unexpected, key_for(CR_WILD_SOURCE | CR_WILD_TAG, context, 0, 0)) &&
           endpoint->was_closed(endpoint->owner, context) && endpoint->was_closed(endpoint->owner, ~context);
}

bool cr_has_unexpected(const cr_endpoint *endpoint, uint64_t context, int sender,
                       const cr_short_message *wanted) {
    return cr_table_first(&endpoint->unexpected, key_for(wanted->flags & CR_ANY_TAG ? CR_WILD_TAG : 0,
                                                         context, sender, wanted->tag));
}

const cr_unexpected *cr_endpoint_next_unexpected(const cr_endpoint *endpoint, uint64_t group_id,
                                                 const cr_unexpected *previous) {
    unsigned pattern = CR_WILD_SOURCE | CR_WILD_TAG;
    cr_entry *first = cr_table_first(&endpoint->unexpected, key_for(pattern, group_id, 0, 0));
    if (!previous)
        return message_at(first);
    cr_link *next = cr_list_next(&first->link, &previous->entries[pattern].link);
    return next ? message_at(CR_CONTAINER(next, cr_entry, link)) : NULL;
}

static void count_posted(cr_endpoint *endpoint, const cr_op *op, int change) {
    endpoint->posted_count[op->message.transfer.entry.key.kind] += (size_t)change;
    endpoint->wanted += (size_t)change;
    if (op->call.root == CR_ANY_RANK) {
        endpoint->any_source += (size_t)change;
    } else {
        cr_peer *peer = &endpoint->peers[op->call.root];
        peer->wanted += (unsigned)change;
        peer->posted += (unsigned)change;
        cr_mark_busy(endpoint, peer);
    }
}

void cr_unpost_receive(cr_endpoint *endpoint, cr_op *op) {
    cr_table_remove(&endpoint->posted, &op->message.transfer.entry);
    count_posted(endpoint, op, -1);
    op->message.transfer.phase = CR_IDLE;
}

bool cr_message_fits(const cr_op *op, cr_envelope envelope) {
    uint32_t flags = op->message.flags;
    size_t capacity = op->recv->bytes;
    uint32_t allowing = CR_ALLOCATE | (envelope.bytes < capacity ? CR_UP_TO : CR_TRUNCATE);
    return ((flags & CR_ANY_DTYPE) || envelope.dtype == op->recv->form >> 32) &&
           (envelope.bytes == capacity || (flags & allowing));
}

/* Pairs a receive with a message, or fails it. `buffered` is the message's own memory, if the op can keep it.
 */
static bool accept(cr_endpoint *endpoint, cr_op *op, cr_envelope envelope, char *buffered) {
    cr_transfer *transfer = &op->message.transfer;
    op->message.envelope = envelope;
    if (!cr_message_fits(op, envelope)) {
        cr_fault fault = cr_fault_in(op, CR_FAULT_PIECE);
        fault.peer = envelope.sender;
        fault.sent = (cr_piece){envelope.bytes, (uint64_t)envelope.dtype << 32};
        fault.expected = (cr_piece){op->recv->bytes, op->recv->form};
        cr_group_break(op->group, &fault);
        cr_endpoint_end(endpoint, op, CR_BROKEN);
        return false;
    }
    transfer->bytes = envelope.bytes;
    if ((op->message.flags & CR_ALLOCATE) && envelope.bytes > op->recv->bytes) {
        transfer->capacity = envelope.bytes;
        transfer->data = op->message.allocated = op->message.allocate ? op->message.allocate(envelope.bytes)
                                                 : buffered           ? buffered
                                                                      : malloc(envelope.bytes);
        if (!transfer->data)
            cr_end_for_memory(endpoint, op, envelope.bytes);
        return transfer->data;
    }
    transfer->capacity = cr_min(envelope.bytes, op->recv->bytes);
    transfer->data = op->recv->data;
    op->run.streaming = cr_should_stream(op, 1, transfer->capacity);
    return true;
}

/* The receive carries on from wherever the message has got to. */
static void take_over(cr_endpoint *endpoint, cr_op *op, cr_unexpected *message) {
    cr_peer *peer = &endpoint->peers[message->envelope.sender];
    cr_transfer *from = &message->transfer, *to = &op->message.transfer;
    cr_phase phase = from->phase;
    if (!accept(endpoint, op, message->envelope, from->data == message->bytes ? NULL : from->data)) {
        discard(endpoint, message);
        return;
    }
    if (to->data == from->data)
        from->data = NULL;
    else if (from->position && to->capacity)
        memcpy(to->data, from->data, cr_min(from->position, to->capacity));
    to->position = from->position;
    to->id = from->id;
    to->receipt = from->receipt;
    to->address = from->address;
    to->access = from->access;
    discard(endpoint, message);
    if (phase == CR_DEFERRED)
        cr_begin_rendezvous(endpoint, peer, to);
    else if (phase == CR_IDLE)
        cr_transfer_complete(endpoint, peer, to);
    else
        cr_transfer_enter(endpoint, peer, to, phase);
}

static void answer_probe(cr_endpoint *endpoint, cr_op *op, cr_unexpected *message) {
    op->message.envelope = message->envelope;
    if (op->message.flags & CR_CLAIM) {
        unfile(endpoint, message);
        message->claimed = true;
        cr_table_append(&endpoint->unexpected, message->entries, key_of_claimed(message->group));
        op->message.claimed = message;
    }
    cr_endpoint_end(endpoint, op, CR_DONE);
}

void cr_post_receive(cr_endpoint *endpoint, cr_op *op) {
    cr_key key = key_of_receive(op);
    cr_unexpected *message =
        op->message.claimed ? op->message.claimed : message_at(cr_table_first(&endpoint->unexpected, key));
    if (!message) {
        op->message.transfer.phase = CR_POSTED;
        cr_table_append(&endpoint->posted, &op->message.transfer.entry, key);
        count_posted(endpoint, op, 1);
    } else if (op->message.flags & CR_PROBE) {
        answer_probe(endpoint, op, message);
    } else {
        take_over(endpoint, op, message);
    }
}

static cr_op *oldest_receive(const cr_endpoint *endpoint, uint64_t group, int sender, int64_t tag) {
    cr_op *oldest = NULL;
    for (unsigned pattern = 0; pattern < CR_PATTERNS; pattern++) {
        cr_entry *entry = endpoint->posted_count[pattern]
                              ? cr_table_first(&endpoint->posted, key_for(pattern, group, sender, tag))
                              : NULL;
        cr_op *op = entry ? CR_CONTAINER(entry, cr_transfer, entry)->op : NULL;
        if (op && (!oldest || op->message.number < oldest->message.number))
            oldest = op;
    }
    return oldest;
}

bool cr_match_packet(cr_endpoint *endpoint, cr_peer *peer, const cr_packet *packet, bool forced,
                     cr_transfer **transfer) {
    cr_envelope envelope = {peer->rank, packet->member, packet->tag, packet->bytes, packet->dtype};
    size_t carried = packet->type == CR_PACKET_EAGER ? envelope.bytes : 0;
    cr_op *op;
    /* A plain probe leaves the message to the receives behind it. */
    while ((op = oldest_receive(endpoint, packet->group, peer->rank, packet->tag)) &&
           (op->message.flags & (CR_PROBE | CR_CLAIM)) == CR_PROBE) {
        cr_unpost_receive(endpoint, op);
        op->message.envelope = envelope;
        cr_endpoint_end(endpoint, op, CR_DONE);
        forced = true;
    }
    if (!op && is_for_closed_group(endpoint, packet->group)) {
        *transfer = NULL;
        peer->stalled = false;
        return true;
    }
    peer->stalled = !op && !forced && !within_bound(endpoint, sizeof(cr_unexpected) + carried);
    if (op && !(op->message.flags & CR_PROBE)) {
        cr_unpost_receive(endpoint, op);
        *transfer = accept(endpoint, op, envelope, NULL) ? &op->message.transfer : NULL;
        return true;
    }
    cr_unexpected *message = peer->stalled ? NULL : new_unexpected(endpoint, packet, envelope, carried);
    if (!message)
        return false;
    if (op) {
        cr_unpost_receive(endpoint, op);
        answer_probe(endpoint, op, message);
    }
    *transfer = &message->transfer;
    return true;
}
