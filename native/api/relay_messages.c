/* Messages between hosts.
 *
 * A short message is eager, and uses up its sender's credit until it is received. Any other is a rendezvous:
 * its blocks move once the receiver has matched the envelope and asked the link for them. So whatever is on
 * the link can finish without either program's help, and no link sees sizes that disagree. */
#include <stdlib.h>
#include <string.h>

#include "api/relay_groups.h"
#include "engine/queue.h"
#include "p2p/internal.h"

#define HEADER_ROOM 1024 /* beside the data of an eager piece */

_Static_assert(sizeof(cr_piece_header) <= HEADER_ROOM, "a short piece is eager with its header");

cr_relay *cr_relay_open(const cr_relay_options *options, cr_error *error) {
    cr_placement placement = {
        .rank = options->rank, .size = options->size, .is_thread = true, .is_relayed = true};
    if (options->size > CR_MAX_RANKS) {
        cr_fail(error, CR_ERROR_VALUE, "a job can have %d ranks, not %d", CR_MAX_RANKS, options->size);
        return NULL;
    }
    cr_relay *relay = calloc(1, sizeof *relay + (size_t)options->size * sizeof *relay->peers);
    if (!relay || !(relay->session = cr_join(&placement, &(cr_join_options){.timeout = CR_NEVER}, error))) {
        if (!relay)
            cr_fail(error, CR_ERROR_MEMORY, "out of memory");
        free(relay);
        return NULL;
    }
    relay->options = *options;
    cr_engine *engine = &relay->session->engine;
    engine->yield_time = 0; /* the link's threads need the CPU */
    engine->endpoint.unexpected_limit = options->unexpected_bytes;
    engine->endpoint.was_closed = NULL;
    for (int rank = 0; rank < options->size; rank++) {
        engine->job.header->ranks[rank].life = 1; /* as if monitored, or its missing lock would be a death */
        relay->peers[rank].credit = options->unexpected_bytes / (size_t)options->size;
    }
    return relay;
}

cr_session *cr_relay_session(cr_relay *relay) {
    return relay->session;
}

bool cr_relay_has_timed_out(const cr_relay *relay) {
    return relay->timed_out;
}

void cr_relay_free(cr_relay *relay) {
    cr_relay_free_groups(relay);
    free(relay);
}

static cr_endpoint *lock_endpoint(cr_relay *relay) {
    cr_queue_lock(&relay->session->engine.messages);
    return &relay->session->engine.endpoint;
}

static void unlock_endpoint(cr_relay *relay) {
    cr_queue *queue = &relay->session->engine.messages;
    queue->moves++;
    cr_messages_collect(queue);
    cr_queue_unlock(queue);
}

void cr_spanning_prepare(cr_spanning *group, cr_op *op, bool is_piece) {
    cr_message *message = &op->message;
    message->envelope.bytes = 0;
    if (op->call.kind == CR_SEND && op->root != cr_state_of(group->comm)->group.channel.rank)
        message->flags |= CR_RELAYED;
    if (is_piece) { /* its fault will be told as the collective's */
        message->flags |= CR_INTERNAL | CR_PIECE | (message->flags & CR_UP_TO ? CR_TRUNCATE : 0);
        op->call = (cr_call){.kind = op->call.kind, .tag = CR_PIECE_TAG, .is_template = true};
    }
}

static void start_send(cr_relay *relay, cr_endpoint *endpoint, cr_op *op) {
    cr_transfer *transfer = &op->message.transfer;
    int peer = op->call.root;
    cr_relay_packet packet = {.context = cr_message_context(op),
                              .bytes = transfer->bytes,
                              .tag = op->call.tag,
                              .dtype = (uint32_t)(op->send->form >> 32),
                              .member = (uint32_t)op->group->channel.rank,
                              .internal = op->message.flags & CR_INTERNAL};
    size_t cost = packet.internal ? 0 : cr_relay_cost(transfer->bytes);
    bool is_short = transfer->bytes <= CR_RELAY_EAGER_BYTES + (packet.internal ? HEADER_ROOM : 0);
    if (is_short && cost <= relay->peers[peer].credit) {
        relay->peers[peer].credit -= cost;
        packet.type = CR_RELAY_EAGER;
        cr_relay_send(relay, peer, packet, transfer->data, transfer->bytes);
        cr_transfer_complete(endpoint, &endpoint->peers[peer], transfer);
    } else {
        packet.type = CR_RELAY_RTS;
        packet.id = transfer->id;
        packet.stalled = is_short && op->run.attended;
        cr_relay_send(relay, peer, packet, NULL, 0);
    }
}

/* For a receive that has matched a rendezvous. */
static void ask_for_blocks(cr_relay *relay, cr_endpoint *endpoint, cr_op *op) {
    const cr_transfer *transfer = &op->message.transfer;
    int peer = op->message.envelope.sender;
    endpoint->peers[peer].stalled &= transfer->id != relay->peers[peer].stalled_id;
    cr_relay_send_blocks(relay, CR_PARCEL_RECEIVE, peer, transfer->id,
                         transfer->capacity == transfer->bytes ? op : NULL, transfer->bytes);
    cr_relay_send(relay, peer,
                  (cr_relay_packet){.type = CR_RELAY_CTS, .id = transfer->id, .bytes = transfer->bytes}, NULL,
                  0);
}

void cr_spanning_submitted(cr_spanning *group, cr_op *op) {
    cr_relay *relay = group->relay;
    const cr_message *message = &op->message;
    cr_endpoint *endpoint = lock_endpoint(relay);
    const cr_transfer *transfer = &message->transfer;
    bool took_eager = op->call.kind == CR_RECV && cr_op_ended(op) && !transfer->id &&
                      message->envelope.bytes <= CR_RELAY_EAGER_BYTES &&
                      !(message->flags & (CR_PROBE | CR_INTERNAL)) &&
                      (!cr_op_failed(op) || message->envelope.bytes);
    if ((message->flags & CR_RELAYED) && transfer->phase == CR_REQUESTED)
        start_send(relay, endpoint, op);
    else if (transfer->phase == CR_ARRIVING && transfer->access == CR_ACCESS_RELAY)
        ask_for_blocks(relay, endpoint, op);
    else if (took_eager && message->envelope.sender != relay->options.rank)
        cr_relay_repay(relay, message->envelope.sender, message->envelope.bytes);
    unlock_endpoint(relay);
    cr_spanning_settle(group);
}

/* Returns false if a receive may have failed. */
static bool take_envelope(cr_relay *relay, int sender, const cr_relay_packet *packet, const char *data) {
    bool eager = packet->type == CR_RELAY_EAGER;
    cr_packet envelope = {.group = packet->context,
                          .tag = packet->tag,
                          .bytes = packet->bytes,
                          .type = eager ? CR_PACKET_EAGER : CR_PACKET_RTS,
                          .flags = eager ? 0 : CR_RTS_SYNCHRONOUS,
                          .dtype = packet->dtype,
                          .member = (uint16_t)packet->member};
    cr_transfer *transfer = NULL;
    cr_endpoint *endpoint = lock_endpoint(relay);
    cr_peer *peer = &endpoint->peers[sender];
    uint64_t group_id = packet->internal ? ~packet->context : packet->context;
    bool dropped = !cr_table_first(&endpoint->groups, (cr_key){.group = group_id}) &&
                   cr_relay_has_closed(relay, group_id);
    if (!dropped && !cr_match_packet(endpoint, peer, &envelope, true, &transfer))
        cr_job_record_end(endpoint->job,
                          sender); /* for lack of memory; its later messages must not pass it */
    if (eager && !packet->internal && (!transfer || transfer->op))
        cr_relay_repay(relay, sender, packet->bytes);
    if (transfer && eager) {
        if (transfer->capacity)
            memcpy(transfer->data, data, transfer->capacity);
        transfer->position = transfer->bytes;
        cr_transfer_complete(endpoint, peer, transfer);
    } else if (transfer) {
        transfer->id = packet->id;
        transfer->access = CR_ACCESS_RELAY;
        cr_transfer_enter(endpoint, peer, transfer, transfer->op ? CR_ARRIVING : CR_DEFERRED);
        if (transfer->op)
            ask_for_blocks(relay, endpoint, transfer->op);
        else if ((peer->stalled = packet->stalled))
            relay->peers[sender].stalled_id = packet->id;
    }
    unlock_endpoint(relay);
    return transfer || dropped;
}

/* A send ends when its blocks have left, and a receive when they and the FIN are here. */
static void advance(cr_relay *relay, cr_endpoint *endpoint, int rank, cr_transfer *transfer, size_t bytes) {
    cr_peer *peer = &endpoint->peers[rank];
    bool sends = transfer->phase == CR_REQUESTED;
    transfer->position += bytes;
    cr_count_move(endpoint, peer, transfer);
    if (transfer->position < transfer->bytes || !(sends || (transfer->op->message.flags & CR_ALL_SENT)))
        return;
    if (sends)
        cr_relay_send(relay, rank, (cr_relay_packet){.type = CR_RELAY_FIN, .id = transfer->id}, NULL, 0);
    cr_transfer_complete(endpoint, peer, transfer);
}

/* The receiver's link awaits the blocks even if the send has been given up, and would take the next ones. */
static void take_reply(cr_relay *relay, int rank, const cr_relay_packet *packet) {
    cr_endpoint *endpoint = lock_endpoint(relay);
    bool clears = packet->type == CR_RELAY_CTS;
    cr_transfer *transfer =
        cr_transfer_find(endpoint, &endpoint->peers[rank], clears ? CR_REQUESTED : CR_ARRIVING, packet->id);
    if (clears)
        cr_relay_send_blocks(relay, CR_PARCEL_SEND, rank, packet->id, transfer ? transfer->op : NULL,
                             transfer ? transfer->bytes : packet->bytes);
    else if (transfer)
        transfer->op->message.flags |= CR_ALL_SENT;
    if (transfer)
        advance(relay, endpoint, rank, transfer, 0);
    unlock_endpoint(relay);
}

void cr_relay_moved(cr_relay *relay, cr_parcel_kind kind, int peer, uint64_t id, size_t bytes, bool arrived) {
    cr_endpoint *endpoint = lock_endpoint(relay);
    cr_phase phase = kind == CR_PARCEL_SEND ? CR_REQUESTED : CR_ARRIVING;
    cr_transfer *transfer = cr_transfer_find(endpoint, &endpoint->peers[peer], phase, id);
    if (transfer && arrived) {
        advance(relay, endpoint, peer, transfer, bytes);
    } else if (transfer) {
        cr_fault fault;
        if (!cr_message_partner_lost(transfer->op, &fault)) {
            fault = cr_fault_in(transfer->op, CR_FAULT_DIED);
            fault.peer = peer;
        }
        cr_group_break(transfer->op->group, &fault);
    }
    unlock_endpoint(relay);
    if (transfer && !arrived)
        cr_relay_settle_all(relay, CR_ANY_RANK);
}

void cr_relay_lose(cr_relay *relay, int peer) {
    cr_job_record_end(&relay->session->engine.job, peer);
    cr_relay_settle_all(relay, peer);
}

static void say_goodbye_to(cr_relay *relay, int peer) {
    cr_relay_send(relay, peer, (cr_relay_packet){.type = CR_RELAY_GOODBYE}, NULL, 0);
}

void cr_relay_say_goodbye(cr_relay *relay) {
    for (int peer = 0; peer < relay->options.size; peer++)
        if (peer != relay->options.rank)
            say_goodbye_to(relay, peer);
}

static void take_goodbye(cr_relay *relay, int peer) {
    uint32_t present = CR_RANK_PRESENT;
    say_goodbye_to(relay, peer);
    atomic_compare_exchange_strong(&relay->session->engine.job.header->ranks[peer].state, &present,
                                   CR_RANK_LEFT);
    cr_relay_lose(relay, peer);
}

static size_t bytes_behind(const cr_relay_packet *packet) {
    return packet->type == CR_RELAY_EAGER   ? packet->bytes
           : packet->type == CR_RELAY_STATE ? sizeof(cr_relay_state)
                                            : 0;
}

bool cr_relay_receive(cr_relay *relay, int peer, const char *bytes, size_t capacity) {
    cr_relay_packet packet = {0};
    cr_relay_state state;
    memcpy(&packet, bytes, cr_min(sizeof packet, capacity));
    uint64_t *received = &relay->peers[peer].received;
    if (packet.serial && packet.serial <= *received)
        return true;
    if (capacity < sizeof packet || packet.serial != ++*received ||
        bytes_behind(&packet) > capacity - sizeof packet) {
        cr_relay_lose(relay, peer); /* the link has dropped or spoilt a packet */
    } else if (packet.type == CR_RELAY_GOODBYE) {
        take_goodbye(relay, peer);
    } else if (packet.type == CR_RELAY_STATE) {
        memcpy(&state, bytes + sizeof packet, sizeof state);
        cr_relay_take_state(relay, packet.context, (uint16_t)packet.member, &state);
    } else if (packet.type == CR_RELAY_CREDIT) {
        relay->peers[peer].credit += packet.bytes;
    } else if (packet.type == CR_RELAY_CTS || packet.type == CR_RELAY_FIN) {
        take_reply(relay, peer, &packet);
    } else if (!cr_job_departure(&relay->session->engine.job, peer) &&
               !take_envelope(relay, peer, &packet, bytes + sizeof packet)) {
        cr_relay_settle_all(relay, CR_ANY_RANK);
    }
    return packet.type != CR_RELAY_GOODBYE;
}
