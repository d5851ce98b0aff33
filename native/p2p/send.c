/* Writing packets: choosing the protocol and the route, and copying the bytes in. */
#include "coll/round.h"
#include "p2p/internal.h"

#define PACKETS_BEFORE_POLLING 32 /* through the inbox, before a sender asks to have its ring polled */
#define FIRST_PIECE_BYTES 4096
#define LONGEST_PIECE_BYTES 32768

/* A packet that has been claimed, and where its bytes go. */
typedef struct {
    cr_packet *packet;
    char *room;
    size_t bytes;
    cr_packet_place place;
    bool in_inbox;
} claim;

typedef enum { CLAIMED, FULL, NO_MEMORY } claim_result;

static bool open_inbox(cr_endpoint *endpoint, cr_peer *peer) {
    return peer->inbox.header || cr_inbox_open(&peer->inbox, endpoint->job, endpoint->tuning.inbox,
                                               cr_inbox_offset(endpoint, peer->rank));
}

static CR_NOINLINE bool open_ring(cr_endpoint *endpoint, cr_peer *peer, bool with_area) {
    cr_job *job = endpoint->job;
    if (!peer->out && !(peer->out = cr_pair_ring_open(job, endpoint->tuning.ring,
                                                      cr_ring_offset(endpoint, job->rank, peer->rank), true)))
        return false;
    if (!with_area || peer->out->has_area)
        return true;
    if (!cr_pair_ring_reserve_area(peer->out, job))
        return false;
    if (peer->rank != job->rank) { /* below any buffer that a message has brought */
        peer->buffers[1] = peer->buffers[0];
        peer->buffers[0] = CR_PLACE_RING_BUFFER;
        peer->buffer_count++;
    }
    return true;
}

static bool congested(const cr_peer *peer) {
    return atomic_load_explicit(&peer->inbox.header->congested, memory_order_relaxed);
}

static bool suits_inbox(const cr_endpoint *endpoint, const cr_peer *peer, size_t bytes) {
    cr_inbox_shape shape = endpoint->tuning.inbox;
    return !peer->polled && shape.slots && bytes <= cr_max(shape.payload_bytes, CR_PACKET_INLINE_BYTES);
}

static bool needs_rendezvous(const cr_endpoint *endpoint, const cr_peer *peer, const cr_op *op) {
    size_t bytes = op->send->bytes;
    return bytes > (op->message.flags & CR_SYNCHRONOUS ? endpoint->tuning.chunk_bytes
                                                       : endpoint->tuning.ring.area_bytes) ||
           (bytes > CR_PACKET_INLINE_BYTES && congested(peer));
}

bool cr_prepare_send(cr_endpoint *endpoint, cr_peer *peer, const cr_op *op) {
    size_t bytes = op->send->bytes;
    return open_inbox(endpoint, peer) &&
           (suits_inbox(endpoint, peer, bytes) || open_ring(endpoint, peer, bytes > CR_PACKET_INLINE_BYTES));
}

/* The receiver polls a bounded number of rings. They go to the first senders that prove busy. */
static CR_NOINLINE void ask_for_polling(cr_endpoint *endpoint, cr_peer *peer) {
    _Atomic uint32_t *count = &peer->inbox.header->polled_rings;
    unsigned limit = endpoint->tuning.polled_rings;
    if (atomic_load_explicit(count, memory_order_relaxed) < limit && open_ring(endpoint, peer, false) &&
        atomic_fetch_add(count, 1) < limit) {
        atomic_store(&peer->out->header->polled, true);
        peer->polled = true;
    }
}

static CR_NOINLINE bool claim_in_inbox(cr_endpoint *endpoint, cr_peer *peer, claim *found) {
    cr_inbox_shape shape = endpoint->tuning.inbox;
    /* Only behind an empty ring, so that no packet in the inbox has to wait for one in a ring. */
    if (congested(peer) || (peer->out && !cr_pair_ring_refresh(peer->out)))
        return false;
    bool with_payload = found->bytes > CR_PACKET_INLINE_BYTES;
    cr_packet *packet = found->packet = cr_inbox_claim(&peer->inbox, endpoint->job, shape, with_payload);
    if (!packet)
        return false;
    found->room = packet->data;
    if (with_payload) {
        packet->chunk.offset = (uint32_t)((size_t)(packet - peer->inbox.slots) * shape.payload_bytes);
        packet->chunk.bytes = (uint32_t)found->bytes;
        found->room = peer->inbox.payloads + packet->chunk.offset;
        found->place = CR_PLACE_AREA;
    }
    return found->in_inbox = true;
}

/* Short chunks let the reader start early, and long ones copy faster. */
static size_t chunk_bytes(const cr_message_tuning *tuning, size_t message_bytes) {
    size_t longest = cr_min(4 * tuning->chunk_bytes, tuning->ring.area_bytes / 4);
    return cr_max(tuning->chunk_bytes, cr_min(message_bytes / 16 / 128 * 128, longest));
}

/* Claims a packet for up to `bytes` of a message of `message_bytes`. */
static claim_result claim_packet(cr_endpoint *endpoint, cr_peer *peer, size_t bytes, size_t message_bytes,
                                 bool ring_only, claim *found) {
    *found = (claim){.bytes = bytes, .place = CR_PLACE_INLINE};
    if (!peer->polled) {
        if (!open_inbox(endpoint, peer))
            return NO_MEMORY;
        uint64_t sent = peer->inbox_sent + (peer->out ? peer->out->position : 0);
        if (sent >= PACKETS_BEFORE_POLLING || !endpoint->tuning.inbox.slots)
            ask_for_polling(endpoint, peer);
        if (!ring_only && suits_inbox(endpoint, peer, bytes) && claim_in_inbox(endpoint, peer, found))
            return CLAIMED;
    }
    bool fits_slot = bytes <= CR_PACKET_INLINE_BYTES;
    if (!(peer->out && (fits_slot || peer->out->has_area)) && !open_ring(endpoint, peer, !fits_slot))
        return NO_MEMORY;
    cr_pair_ring *ring = peer->out;
    bool traded = !fits_slot && peer->buffer_count && message_bytes <= ring->shape.buffer_bytes;
    size_t in_area = fits_slot || traded ? 0 : cr_min(bytes, chunk_bytes(&endpoint->tuning, message_bytes));
    if (!(found->packet = cr_pair_ring_claim(ring, &in_area)))
        return FULL;
    if (fits_slot) {
        found->room = found->packet->data;
    } else if (traded) {
        found->place = peer->buffers[--peer->buffer_count];
        found->room = (found->place == CR_PLACE_RING_BUFFER ? ring : peer->in)->buffer;
        found->packet->chunk.bytes = (uint32_t)bytes;
    } else {
        *found =
            (claim){found->packet, ring->area + found->packet->chunk.offset, in_area, CR_PLACE_AREA, false};
    }
    return CLAIMED;
}

static void publish(cr_endpoint *endpoint, cr_peer *peer, const claim *claimed) {
    peer->unannounced = true;
    if (claimed->in_inbox) {
        peer->inbox_sent++;
        cr_inbox_publish(claimed->packet);
        return;
    }
    claimed->packet->after_inbox = (uint16_t)peer->inbox_sent;
    cr_pair_ring_publish(peer->out, claimed->packet);
    if (!peer->knows_polled) {
        cr_inbox_flag(&peer->inbox, endpoint->job->rank);
        peer->knows_polled = peer->polled;
    }
}

static void write_header(const claim *claimed, cr_packet_type type, unsigned flags, uint64_t bytes) {
    cr_packet *packet = claimed->packet;
    packet->bytes = bytes;
    packet->type = type;
    packet->place = claimed->place;
    packet->flags = flags;
}

static void write_envelope(const claim *claimed, cr_packet_type type, unsigned flags,
                           const cr_channel *channel, const cr_short_message *message) {
    cr_packet *packet = claimed->packet;
    write_header(claimed, type, flags, message->bytes);
    packet->group = cr_context_of(channel, message->flags);
    packet->tag = message->tag;
    packet->dtype = message->dtype;
    packet->member = (uint16_t)channel->rank;
}

/* The packet is published after the first piece, so the reader copies out while the rest is copied in. */
static void fill_traded_buffer(cr_endpoint *endpoint, cr_peer *peer, const claim *claimed,
                               const char *source) {
    size_t filled = 0;
    for (size_t piece = FIRST_PIECE_BYTES; filled < claimed->bytes;
         piece = cr_min(2 * piece, LONGEST_PIECE_BYTES)) {
        size_t start = filled;
        filled = cr_min(start + piece, claimed->bytes);
        endpoint->kernels->copy(claimed->room + start, source + start, filled - start);
        atomic_store_explicit(&claimed->packet->chunk.filled, (uint32_t)filled, memory_order_release);
        if (!start)
            publish(endpoint, peer, claimed);
    }
}

static claim_result send_bytes(cr_endpoint *endpoint, cr_peer *peer, cr_transfer *transfer) {
    bool first = transfer->phase == CR_QUEUED;
    claim claimed;
    claim_result result =
        claim_packet(endpoint, peer, transfer->bytes - transfer->position, transfer->bytes, !first, &claimed);
    if (result != CLAIMED)
        return result;
    const char *source = claimed.bytes ? transfer->data + transfer->position : NULL;
    /* The bytes first: the reader polls the header's cache line, and would take it away in between. */
    if (claimed.bytes && claimed.place <= CR_PLACE_AREA)
        cr_ring_copy(&peer->store_policy, endpoint->kernels, claimed.room, source, claimed.bytes);
    if (first) {
        cr_short_message message = cr_message_of(transfer->op);
        bool synchronous = message.flags & CR_SYNCHRONOUS;
        write_envelope(&claimed, CR_PACKET_EAGER, synchronous ? CR_RTS_SYNCHRONOUS : 0,
                       &transfer->op->group->channel, &message);
        transfer->receipt = synchronous ? CR_RECEIPT | ++peer->synchronous_sent : 0;
    } else {
        write_header(&claimed, CR_PACKET_DATA, 0, claimed.bytes);
        claimed.packet->id = transfer->id;
    }
    if (claimed.place <= CR_PLACE_AREA)
        publish(endpoint, peer, &claimed);
    else
        fill_traded_buffer(endpoint, peer, &claimed, source);
    transfer->phase = CR_SENDING;
    if ((transfer->position += claimed.bytes) == transfer->bytes)
        cr_transfer_complete(endpoint, peer, transfer);
    else
        cr_count_move(endpoint, peer, transfer);
    return CLAIMED;
}

static claim_result send_request(cr_endpoint *endpoint, cr_peer *peer, cr_transfer *transfer,
                                 uint32_t access) {
    cr_op *op = transfer->op;
    claim claimed;
    claim_result result =
        claim_packet(endpoint, peer, 0, 0, access, &claimed); /* help is asked in the ring */
    if (result != CLAIMED)
        return result;
    unsigned flags = op->message.flags & CR_SYNCHRONOUS ? CR_RTS_SYNCHRONOUS
                     : op->run.attended                 ? CR_RTS_BLOCKING
                                                        : 0;
    cr_short_message message = cr_message_of(op);
    write_envelope(&claimed, CR_PACKET_RTS, flags, &op->group->channel, &message);
    claimed.packet->rts.id = transfer->id = op->message.number;
    claimed.packet->rts.access = transfer->access = (uint8_t)access;
    claimed.packet->rts.address =
        access & CR_FLAG_RENDEZVOUS ? cr_expose(op, access, op->send) : (uintptr_t)transfer->data;
    publish(endpoint, peer, &claimed);
    cr_transfer_detach(endpoint, peer, transfer);
    cr_transfer_enter(endpoint, peer, transfer, CR_REQUESTED);
    cr_count_move(endpoint, peer, transfer);
    return CLAIMED;
}

static claim_result send_reply(cr_endpoint *endpoint, cr_peer *peer, cr_transfer *transfer) {
    claim claimed;
    claim_result result = claim_packet(endpoint, peer, 0, 0, false, &claimed);
    if (result != CLAIMED)
        return result;
    bool finished = transfer->phase == CR_OWES_FIN;
    write_header(&claimed, finished ? CR_PACKET_FIN : CR_PACKET_CTS, transfer->access ? CR_CTS_DENIED : 0, 0);
    claimed.packet->id = transfer->id;
    publish(endpoint, peer, &claimed);
    if (finished) {
        cr_transfer_complete(endpoint, peer, transfer);
    } else {
        cr_transfer_detach(endpoint, peer, transfer);
        cr_transfer_enter(endpoint, peer, transfer, CR_ARRIVING);
    }
    return CLAIMED;
}

static claim_result begin_send(cr_endpoint *endpoint, cr_peer *peer, cr_transfer *transfer) {
    if (transfer->op->message.flags & CR_EAGER)
        return send_bytes(endpoint, peer, transfer);
    uint32_t access = cr_send_access(endpoint, peer, transfer->op);
    bool rendezvous = needs_rendezvous(endpoint, peer, transfer->op);
    if (rendezvous && peer->rank == endpoint->job->rank)
        access = CR_ACCESS_LOCAL;
    return rendezvous || access ? send_request(endpoint, peer, transfer, access)
                                : send_bytes(endpoint, peer, transfer);
}

CR_NOINLINE bool cr_send_step(cr_endpoint *endpoint, cr_peer *peer) {
    cr_transfer *transfer = CR_CONTAINER(peer->replies ? peer->replies : peer->sends, cr_transfer, link);
    claim_result result = peer->replies                  ? send_reply(endpoint, peer, transfer)
                          : transfer->phase == CR_QUEUED ? begin_send(endpoint, peer, transfer)
                                                         : send_bytes(endpoint, peer, transfer);
    if (result != NO_MEMORY)
        return result == CLAIMED;
    size_t bytes = cr_pair_ring_bytes(endpoint->tuning.ring);
    if (transfer->op)
        cr_end_for_memory(endpoint, transfer->op, bytes);
    else
        endpoint->lacking = bytes;
    return transfer->op;
}

bool cr_endpoint_send_at_once(cr_endpoint *endpoint, const cr_channel *channel,
                              const cr_short_message *message) {
    cr_peer *peer = &endpoint->peers[channel->world_ranks[message->member]];
    size_t bytes = message->bytes;
    const cr_pair_ring *ring = peer->out;
    /* The end of the ring's area would cut it in two. */
    bool long_one = bytes > CR_PACKET_INLINE_BYTES,
         cut = long_one && ring && ring->head + bytes > ring->shape.area_bytes;
    claim claimed;
    if (peer->sends || peer->replies || !peer->inbox.header || cut || (long_one && congested(peer)) ||
        claim_packet(endpoint, peer, bytes, bytes, false, &claimed) != CLAIMED)
        return false;
    if (bytes && claimed.place <= CR_PLACE_AREA)
        cr_ring_copy(&peer->store_policy, endpoint->kernels, claimed.room, message->data, bytes);
    write_envelope(&claimed, CR_PACKET_EAGER, 0, channel, message);
    if (claimed.place <= CR_PLACE_AREA)
        publish(endpoint, peer, &claimed);
    else
        fill_traded_buffer(endpoint, peer, &claimed, message->data);
    cr_count_call(endpoint);
    cr_announce_packets(endpoint, peer);
    return true;
}
