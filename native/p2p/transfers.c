/* Opening an endpoint, the lists that a transfer passes through, and the step that moves them all. */
#include <stdlib.h>

#include "p2p/internal.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

static cr_message_tuning tune(const cr_machine *machine) {
    size_t ranks = (size_t)machine->ranks, ring = machine->ring_bytes, never = SIZE_MAX;
    cr_message_tuning tuning = {.polled_rings = ring < 16 * KIB ? 2 : 16, .step_bytes = 2 * ring};
    tuning.ring.area_bytes = cr_min(2 * ring, cr_round_up(cr_max(8 * MIB / ranks, 32 * KIB), 4 * KIB));
    tuning.ring.buffer_bytes = cr_min(256 * KIB, tuning.ring.area_bytes / 4);
    if (ranks > tuning.polled_rings) { /* room for two packets from every rank */
        for (tuning.inbox.slots = cr_min(256, ring / 128); tuning.inbox.slots < 2 * ranks;)
            tuning.inbox.slots *= 2;
        tuning.inbox.payload_bytes = cr_min(cr_min(MIB / tuning.inbox.slots, 4 * KIB), ring / 2);
    }
    tuning.chunk_bytes = cr_min(tuning.ring.area_bytes / 4, (cr_oversubscribed(machine) ? 64 : 32) * KIB);
    tuning.async_cma_bytes = !machine->single_copy ? never : machine->quick_copy ? ring / 2 : 2 * ring;
    /* Two ranks that each copy once through a ring outrun a slow kernel. */
    tuning.blocking_cma_bytes = machine->quick_copy ? tuning.async_cma_bytes : never;
    tuning.help_bytes = machine->single_copy && !cr_oversubscribed(machine) ? ring / 8 : never;
    return tuning;
}

uint64_t cr_inbox_offset(const cr_endpoint *endpoint, int rank) {
    return CR_MESSAGES_OFFSET + (uint64_t)rank * cr_inbox_bytes(endpoint->tuning.inbox);
}

uint64_t cr_ring_offset(const cr_endpoint *endpoint, int writer, int reader) {
    int size = endpoint->job->size;
    return cr_inbox_offset(endpoint, size) +
           ((uint64_t)writer * (uint64_t)size + (uint64_t)reader) * cr_pair_ring_bytes(endpoint->tuning.ring);
}

uint64_t cr_endpoint_arena_end(const cr_endpoint *endpoint) {
    return cr_round_up(cr_ring_offset(endpoint, endpoint->job->size, 0), CR_HUGE_PAGE);
}

bool cr_endpoint_open(cr_endpoint *endpoint, cr_job *job, const cr_machine *machine,
                      const cr_kernels *kernels) {
    *endpoint = (cr_endpoint){.job = job,
                              .tuning = tune(machine),
                              .kernels = kernels,
                              .peers = calloc((size_t)job->size, sizeof(cr_peer)),
                              .unexpected_limit = CR_UNEXPECTED_BYTES,
                              .inbox_writer = CR_ANY_RANK};
    for (int rank = 0; endpoint->peers && rank < job->size; rank++)
        endpoint->peers[rank].rank = rank;
    if (endpoint->peers && cr_table_open(&endpoint->posted) && cr_table_open(&endpoint->unexpected) &&
        cr_table_open(&endpoint->transfers) && cr_table_open(&endpoint->groups) &&
        cr_inbox_open(&endpoint->inbox, job, endpoint->tuning.inbox, cr_inbox_offset(endpoint, job->rank)))
        return true;
    cr_endpoint_close(endpoint);
    return false;
}

void cr_endpoint_close(cr_endpoint *endpoint) {
    cr_table *unexpected = &endpoint->unexpected;
    for (size_t index = 0; unexpected->keys; index++)
        while (unexpected->buckets[index])
            cr_endpoint_forget_group(endpoint, unexpected->buckets[index]->key.group);
    for (int rank = 0; endpoint->peers && rank < endpoint->job->size; rank++) {
        cr_inbox_close(&endpoint->peers[rank].inbox, endpoint->tuning.inbox);
        cr_pair_ring_close(endpoint->peers[rank].out);
        cr_pair_ring_close(endpoint->peers[rank].in);
    }
    cr_inbox_close(&endpoint->inbox, endpoint->tuning.inbox);
    cr_table_close(&endpoint->posted);
    cr_table_close(unexpected);
    cr_table_close(&endpoint->transfers);
    cr_table_close(&endpoint->groups);
    free(endpoint->peers);
}

static cr_key transfer_key(const cr_peer *peer, cr_phase phase, uint64_t id) {
    return (cr_key){.tag = (int64_t)id, .rank = peer->rank, .kind = phase};
}

cr_transfer *cr_transfer_find(const cr_endpoint *endpoint, const cr_peer *peer, cr_phase phase, uint64_t id) {
    cr_entry *entry = cr_table_first(&endpoint->transfers, transfer_key(peer, phase, id));
    return entry ? CR_CONTAINER(entry, cr_transfer, entry) : NULL;
}

static cr_link **list_for(cr_peer *peer, const cr_transfer *transfer) {
    switch (transfer->phase) {
    case CR_QUEUED:
    case CR_SENDING:
        return &peer->sends;
    case CR_DEFERRED:
        return transfer->unexpected->flags & CR_RTS_SYNCHRONOUS ? NULL : &peer->deferred;
    case CR_PULLING:
        return &peer->pulls;
    case CR_OWES_CTS:
    case CR_OWES_FIN:
        return &peer->replies;
    default:
        return NULL;
    }
}

static bool awaits_packets(const cr_transfer *transfer) {
    return transfer->phase == CR_REQUESTED || transfer->phase == CR_ARRIVING;
}

CR_NOINLINE void cr_transfer_enter(cr_endpoint *endpoint, cr_peer *peer, cr_transfer *transfer,
                                   cr_phase phase) {
    transfer->phase = (uint8_t)phase;
    cr_link **list = list_for(peer, transfer);
    if (list)
        cr_list_append(list, &transfer->link);
    if (awaits_packets(transfer)) {
        if (transfer->id)
            cr_table_append(&endpoint->transfers, &transfer->entry, transfer_key(peer, phase, transfer->id));
        else
            peer->eager = transfer;
        peer->wanted += transfer->op != NULL;
        endpoint->wanted += transfer->op != NULL;
    }
    cr_mark_busy(endpoint, peer);
    cr_fault fault;
    if (transfer->op && transfer->op->root == CR_ANY_RANK && cr_message_partner_lost(transfer->op, &fault))
        endpoint->rescan = true;
}

void cr_transfer_detach(cr_endpoint *endpoint, cr_peer *peer, cr_transfer *transfer) {
    cr_link **list = list_for(peer, transfer);
    if (list)
        cr_list_remove(list, &transfer->link);
    if (awaits_packets(transfer)) {
        if (transfer->id)
            cr_table_remove(&endpoint->transfers, &transfer->entry);
        else
            peer->eager = NULL;
        peer->wanted -= transfer->op != NULL;
        endpoint->wanted -= transfer->op != NULL;
    }
    transfer->phase = CR_IDLE;
}

void cr_transfer_complete(cr_endpoint *endpoint, cr_peer *peer, cr_transfer *transfer) {
    cr_transfer_detach(endpoint, peer, transfer);
    cr_count_move(endpoint, peer, transfer);
    if (transfer->op && transfer->receipt) {
        transfer->id = transfer->receipt;
        transfer->receipt = 0;
        cr_transfer_enter(endpoint, peer, transfer,
                          transfer->op->call.kind == CR_SEND ? CR_REQUESTED : CR_OWES_FIN);
    } else if (transfer->op) {
        transfer->op->run.exposed = false;
        transfer->phase = CR_DONE;
        cr_list_append(&endpoint->ended, &transfer->link);
    }
}

CR_NOINLINE void cr_endpoint_end(cr_endpoint *endpoint, cr_op *op, cr_phase phase) {
    cr_transfer *transfer = &op->message.transfer;
    if (transfer->phase >= CR_DONE)
        return;
    if (transfer->phase == CR_POSTED) {
        cr_unpost_receive(endpoint, op);
    } else if (transfer->phase == CR_WATCHING) {
        cr_list_remove(&endpoint->conditions, &transfer->link);
    } else if (transfer->phase != CR_IDLE) {
        cr_peer *peer = &endpoint->peers[cr_message_partner(op)];
        if (peer->pulls == &transfer->link)
            op->run.exposed = !cr_call_off_help(peer);
        cr_transfer_detach(endpoint, peer, transfer);
    }
    transfer->phase = (uint8_t)phase;
    cr_list_append(&endpoint->ended, &transfer->link);
}

void cr_end_for_memory(cr_endpoint *endpoint, cr_op *op, size_t bytes) {
    cr_fault fault = cr_fault_in(op, CR_FAULT_MEMORY);
    fault.expected.bytes = bytes;
    cr_group_break(op->group, &fault);
    cr_endpoint_end(endpoint, op, CR_BROKEN);
}

static bool check_condition(cr_endpoint *endpoint, cr_op *op) {
    int member = op->root;
    if (op->message.condition(op->message.context, &member)) {
        cr_endpoint_end(endpoint, op, CR_DONE);
        return true;
    }
    if (member != op->root) {
        op->root = member;
        op->call.root = member == CR_ANY_RANK ? member : op->group->channel.world_ranks[member];
        endpoint->rescan = true;
    }
    return false;
}

static CR_NOINLINE bool check_conditions(cr_endpoint *endpoint) {
    bool ended = false;
    for (cr_link *link = endpoint->conditions, *next; link; link = next) {
        next = cr_list_next(endpoint->conditions, link);
        ended |= check_condition(endpoint, CR_CONTAINER(link, cr_transfer, link)->op);
    }
    return ended;
}

bool cr_endpoint_add(cr_endpoint *endpoint, cr_op *op) {
    cr_transfer *transfer = &op->message.transfer;
    op->message.number = cr_count_call(endpoint);
    transfer->op = op;
    if (op->message.condition) {
        transfer->phase = CR_WATCHING;
        cr_list_append(&endpoint->conditions, &transfer->link);
        check_condition(endpoint, op);
        return true;
    }
    if (op->call.kind == CR_RECV) {
        endpoint->draining = false;
        cr_post_receive(endpoint, op);
        return true;
    }
    cr_peer *peer = &endpoint->peers[op->call.root];
    transfer->data = op->send->data;
    transfer->bytes = op->send->bytes;
    if (op->message.flags & CR_RELAYED) {
        transfer->id = op->message.number;
        cr_transfer_enter(endpoint, peer, transfer, CR_REQUESTED);
        return true;
    }
    if (!cr_prepare_send(endpoint, peer, op))
        return false;
    cr_transfer_enter(endpoint, peer, transfer, CR_QUEUED);
    /* However much else is pending, a send that is one short packet need not wait for a step. */
    if (peer->sends == &transfer->link && transfer->bytes <= endpoint->tuning.chunk_bytes) {
        cr_send_step(endpoint, peer);
        cr_announce_packets(endpoint, peer);
    }
    return true;
}

static cr_unexpected *deferred_message(cr_link *link) {
    return CR_CONTAINER(link, cr_transfer, link)->unexpected;
}

/* A sender that waits in a rendezvous that nothing matches cannot get to the message that a receive wants. */
static bool release_blocked_sender(cr_endpoint *endpoint, cr_peer *peer) {
    cr_unexpected *newest = deferred_message(peer->deferred->previous);
    return (newest->flags & CR_RTS_BLOCKING) && cr_buffer_rendezvous(endpoint, peer, newest);
}

/* Whether the rank can send nothing more until some unexpected messages have been received. */
static bool stalls(const cr_endpoint *endpoint, int rank) {
    const cr_peer *peer = &endpoint->peers[rank];
    const cr_unexpected *newest = peer->deferred ? deferred_message(peer->deferred->previous) : NULL;
    return peer->stalled ||
           (newest && (newest->flags & CR_RTS_BLOCKING) &&
            endpoint->unexpected_bytes + newest->envelope.bytes > endpoint->unexpected_limit);
}

static bool visit(cr_endpoint *endpoint, cr_peer *peer) {
    bool moved = peer->wanted && peer->ready.next && cr_read_ring(endpoint, peer, false);
    if (peer->posted && peer->deferred && !moved)
        moved = release_blocked_sender(endpoint, peer);
    if (peer->pulls)
        moved |= cr_pull_step(endpoint, peer);
    if (peer->sends || peer->replies)
        moved |= cr_send_step(endpoint, peer);
    if (!moved && peer->wanted > peer->posted && peer->out)
        moved = cr_help_step(endpoint, peer);
    cr_announce_packets(endpoint, peer);
    return moved;
}

static bool visit_busy_peers(cr_endpoint *endpoint) {
    bool moved = false;
    cr_link *link = endpoint->busy;
    for (size_t count = endpoint->busy_count; count; count--) {
        cr_peer *peer = CR_CONTAINER(link, cr_peer, busy);
        moved |= visit(endpoint, peer);
        link = link->next;
        if (peer->wanted || peer->pulls || peer->sends || peer->replies) {
            endpoint->interest |= cr_packet_event(peer->rank);
        } else {
            cr_list_remove(&endpoint->busy, &peer->busy);
            endpoint->busy_count--;
        }
    }
    return moved;
}

static bool reads_everything(const cr_endpoint *endpoint) {
    return endpoint->any_source || endpoint->draining;
}

/* The list keeps turning, so that one busy sender cannot take every receive from any source. */
static bool read_ready_rings(cr_endpoint *endpoint) {
    bool moved = false;
    for (size_t count = endpoint->ready_count; count && reads_everything(endpoint); count--) {
        cr_peer *peer = CR_CONTAINER(endpoint->ready, cr_peer, ready);
        endpoint->ready = endpoint->ready->next;
        moved |= cr_read_ring(endpoint, peer, false);
        cr_announce_packets(endpoint, peer);
    }
    return moved;
}

bool cr_endpoint_advance(cr_endpoint *endpoint) {
    bool moved = false;
    endpoint->interest = endpoint->lacking = 0;
    if (endpoint->wanted || endpoint->draining) {
        bool rings_first = endpoint->turn & 1;
        cr_read_flags(endpoint);
        if (rings_first)
            moved = read_ready_rings(endpoint);
        if (endpoint->tuning.inbox.slots && (endpoint->wanted || endpoint->draining))
            moved |= cr_read_inbox(endpoint);
        if (!rings_first)
            moved |= read_ready_rings(endpoint);
        endpoint->turn += moved;
    }
    moved |= visit_busy_peers(endpoint);
    if (endpoint->conditions) {
        moved |= check_conditions(endpoint);
        endpoint->interest |= CR_CONDITION_EVENT;
    }
    if (reads_everything(endpoint))
        endpoint->interest |= CR_ANY_PACKET;
    if (endpoint->inbox_writer != CR_ANY_RANK)
        endpoint->interest |= cr_packet_event(endpoint->inbox_writer);
    return moved;
}

static void drain_ring(cr_endpoint *endpoint, cr_peer *peer) {
    for (int count = 0; count < CR_PAIR_SLOTS && peer->ready.next && cr_read_ring(endpoint, peer, true);)
        count++;
    cr_announce_packets(endpoint, peer);
}

bool cr_endpoint_catch_up(cr_endpoint *endpoint, int rank) {
    uint64_t end = atomic_load(&endpoint->inbox.header->tail);
    while (endpoint->inbox.head < end && cr_read_inbox(endpoint)) {
    }
    cr_read_flags(endpoint);
    bool any = rank == CR_ANY_RANK;
    for (int each = any ? 0 : rank; each < (any ? endpoint->job->size : rank + 1); each++)
        drain_ring(endpoint, &endpoint->peers[each]);
    check_conditions(endpoint);
    return endpoint->inbox.head >= end;
}

static bool buffer_deferred(cr_endpoint *endpoint, cr_peer *peer) {
    /* The oldest first, as its sender may wait for them in turn. */
    return peer->deferred && cr_buffer_rendezvous(endpoint, peer, deferred_message(peer->deferred));
}

/* Once for each time that the ring fills, or two ranks could wake each other for ever. */
static void report_full_ring(cr_endpoint *endpoint, cr_peer *peer) {
    if (!peer->out || peer->reported_at == peer->out->position + 1)
        return;
    peer->reported_at = peer->out->position + 1;
    atomic_store(&peer->inbox.header->sender_blocked, true);
    if (cr_anyone_sleeps(endpoint->job))
        cr_doorbell_notify(endpoint->job, peer->rank, CR_EVERY_EVENT);
}

bool cr_endpoint_relieve_rings(cr_endpoint *endpoint) {
    bool moved = false;
    for (cr_link *link = endpoint->busy; link; link = cr_list_next(endpoint->busy, link)) {
        cr_peer *peer = CR_CONTAINER(link, cr_peer, busy);
        if (peer->sends || peer->replies)
            report_full_ring(endpoint, peer);
    }
    if (cr_endpoint_blocks_a_sender(endpoint)) {
        atomic_exchange(&endpoint->inbox.header->sender_blocked, false);
        endpoint->draining = true;
        /* With several rounds, a sender that refills its ring meanwhile need not ask again. */
        for (int round = 0; round < 16 * CR_PAIR_SLOTS && cr_endpoint_advance(endpoint); round++)
            moved = true;
    }
    return moved;
}

bool cr_endpoint_unblock(cr_endpoint *endpoint) {
    bool moved = false;
    for (cr_link *link = endpoint->busy; link; link = cr_list_next(endpoint->busy, link)) {
        cr_peer *peer = CR_CONTAINER(link, cr_peer, busy);
        while (peer->posted && buffer_deferred(endpoint, peer))
            moved = true;
    }
    for (int rank = 0; endpoint->any_source && endpoint->unexpected.keys && rank < endpoint->job->size;
         rank++)
        while (buffer_deferred(endpoint, &endpoint->peers[rank]))
            moved = true;
    return cr_endpoint_relieve_rings(endpoint) || moved;
}

/* Any one sender will do, so a clean exit counts only when nobody is left; a death or a fault always does. */
static bool every_sender_lost(const cr_channel *channel, bool self_may_send, cr_fault *fault) {
    int lost = 0;
    for (int member = 0; member < channel->size; member++) {
        if (member == channel->rank || !cr_channel_member_lost(channel, member, CR_MEMBER_SENT_ALL, fault))
            continue;
        if (fault->kind != CR_FAULT_LEFT && fault->kind != CR_FAULT_CLOSED)
            return true;
        lost++;
    }
    return lost && lost == channel->size - 1 && !self_may_send;
}

CR_NOINLINE bool cr_message_partner_lost(const cr_op *op, cr_fault *fault) {
    const cr_channel *channel = &op->group->channel;
    if (cr_channel_untroubled(channel) || (op->message.flags & CR_ALL_SENT))
        return false;
    *fault = cr_fault_in(op, CR_FAULT_NONE);
    int member = cr_message_matched(op) ? op->message.envelope.member : op->root;
    if (member == CR_ANY_RANK)
        return every_sender_lost(channel, op->message.flags & CR_SELF_MAY_SEND, fault);
    bool needs_a_send = op->call.kind == CR_RECV && !(op->message.flags & CR_PIECE);
    return cr_channel_member_lost(channel, member, needs_a_send ? CR_MEMBER_SENT_ALL : 0, fault);
}

bool cr_message_behind_bound(const cr_endpoint *endpoint, const cr_op *op) {
    const cr_channel *channel = &op->group->channel;
    int partner = cr_message_partner(op), stalled = 0;
    if (endpoint->several_threads)
        return false;
    if (partner != CR_ANY_RANK)
        return stalls(endpoint, partner) && endpoint->peers[partner].wanted;
    for (int member = 0; member < channel->size; member++) {
        cr_fault fault;
        if (stalls(endpoint, channel->world_ranks[member]))
            stalled++;
        else if (member != channel->rank &&
                 !cr_channel_member_lost(channel, member, CR_MEMBER_SENT_ALL, &fault))
            return false;
    }
    return stalled;
}
