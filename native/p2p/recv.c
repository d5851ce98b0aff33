/* Reading packets from the inbox and the rings, and copying their bytes out. */
#include "coll/round.h"
#include "p2p/internal.h"

static void deliver(cr_endpoint *endpoint, cr_peer *peer, cr_transfer *transfer, const char *source,
                    size_t bytes) {
    if (!transfer) /* its receive or its group has gone */
        return;
    if (bytes && transfer->position < transfer->capacity)
        (transfer->op ? cr_output_copy(transfer->op)
                      : endpoint->kernels->copy)(transfer->data + transfer->position, source,
                                                 cr_min(bytes, transfer->capacity - transfer->position));
    if ((transfer->position += bytes) == transfer->bytes)
        cr_transfer_complete(endpoint, peer, transfer);
    else
        cr_count_move(endpoint, peer, transfer);
}

static size_t bytes_in(const cr_packet *packet) {
    return packet->place == CR_PLACE_INLINE ? packet->bytes : packet->chunk.bytes;
}

static cr_transfer *destination_of(const cr_endpoint *endpoint, const cr_peer *peer,
                                   const cr_packet *packet) {
    bool rendezvous = packet->type == CR_PACKET_DATA && packet->id;
    return rendezvous ? cr_transfer_find(endpoint, peer, CR_ARRIVING, packet->id) : peer->eager;
}

static void take_reply(cr_endpoint *endpoint, cr_peer *peer, const cr_packet *packet) {
    cr_transfer *transfer = cr_transfer_find(endpoint, peer, CR_REQUESTED, packet->id);
    if (!transfer)
        return;
    if (packet->type == CR_PACKET_FIN || !transfer->bytes) {
        cr_transfer_complete(endpoint, peer, transfer);
        return;
    }
    if (packet->flags & CR_CTS_DENIED)
        peer->denied |= transfer->access;
    transfer->op->run.exposed = false;
    cr_transfer_detach(endpoint, peer, transfer);
    cr_transfer_enter(endpoint, peer, transfer, CR_SENDING);
}

/* Acts on all of a packet but its bytes, and finds where those go. False if it has to stay where it is. */
static bool take_header(cr_endpoint *endpoint, cr_peer *peer, const cr_packet *packet, bool forced,
                        cr_transfer **destination) {
    *destination = NULL;
    if (packet->type == CR_PACKET_DATA) {
        *destination = destination_of(endpoint, peer, packet);
        return true;
    }
    if (packet->type == CR_PACKET_CTS || packet->type == CR_PACKET_FIN) {
        take_reply(endpoint, peer, packet);
        return true;
    }
    cr_transfer *transfer = peer->eager;
    if (transfer) {
        cr_transfer_detach(endpoint, peer, transfer);
        transfer->phase = CR_CUT_SHORT;
    }
    if (!cr_match_packet(endpoint, peer, packet, forced, &transfer))
        return false;
    bool wants_receipt = packet->type == CR_PACKET_EAGER && (packet->flags & CR_RTS_SYNCHRONOUS);
    peer->synchronous_received += wants_receipt;
    if (transfer && packet->type == CR_PACKET_EAGER) {
        transfer->receipt = wants_receipt ? CR_RECEIPT | peer->synchronous_received : 0;
        if (packet->place > CR_PLACE_AREA || bytes_in(packet) < packet->bytes)
            cr_transfer_enter(endpoint, peer, transfer, CR_ARRIVING);
        *destination = transfer;
    } else if (transfer) {
        transfer->id = packet->rts.id;
        transfer->address = packet->rts.address;
        transfer->access = (uint8_t)packet->rts.access;
        if (transfer->op)
            cr_begin_rendezvous(endpoint, peer, transfer);
        else
            cr_transfer_enter(endpoint, peer, transfer, CR_DEFERRED);
    }
    return true;
}

static const char *source_of(const cr_packet *packet, const char *area) {
    return packet->place == CR_PLACE_INLINE ? packet->data : area + packet->chunk.offset;
}

CR_NOINLINE bool cr_read_inbox(cr_endpoint *endpoint) {
    int sender;
    const cr_packet *packet = cr_inbox_peek(&endpoint->inbox, endpoint->job, endpoint->tuning.inbox, &sender);
    endpoint->inbox_writer = packet ? CR_ANY_RANK : sender;
    cr_transfer *destination;
    /* Forced, since others' packets are behind it. Senders stop using the inbox well before the bound. */
    if (!packet || !take_header(endpoint, &endpoint->peers[sender], packet, true, &destination))
        return false;
    cr_peer *peer = &endpoint->peers[sender];
    deliver(endpoint, peer, destination, source_of(packet, endpoint->inbox.payloads), bytes_in(packet));
    peer->inbox_received++;
    cr_inbox_release(&endpoint->inbox, endpoint->tuning.inbox);
    return true;
}

void cr_read_flags(cr_endpoint *endpoint) {
    cr_inbox_header *header = endpoint->inbox.header;
    if (!atomic_load_explicit(&header->flagged_words, memory_order_relaxed))
        return;
    for (uint64_t words = atomic_exchange(&header->flagged_words, 0); words; words &= words - 1) {
        int word = __builtin_ctzll(words);
        for (uint64_t bits = atomic_exchange(&header->flagged[word], 0); bits; bits &= bits - 1) {
            cr_peer *peer = &endpoint->peers[64 * word + __builtin_ctzll(bits)];
            if (!peer->ready.next) {
                cr_list_append(&endpoint->ready, &peer->ready);
                endpoint->ready_count++;
            }
        }
    }
}

static CR_NOINLINE bool open_incoming_ring(cr_endpoint *endpoint, cr_peer *peer) {
    cr_job *job = endpoint->job;
    peer->in =
        cr_pair_ring_open(job, endpoint->tuning.ring, cr_ring_offset(endpoint, peer->rank, job->rank), false);
    if (!peer->in)
        endpoint->lacking = cr_pair_ring_bytes(endpoint->tuning.ring);
    return peer->in;
}

static const char *traded_buffer(const cr_peer *peer, const cr_packet *packet) {
    return (packet->place == CR_PLACE_RING_BUFFER ? peer->in : peer->out)->buffer;
}

static void keep_traded_buffer(cr_peer *peer, const cr_packet *packet) {
    peer->buffers[peer->buffer_count++] =
        packet->place == CR_PLACE_RING_BUFFER ? CR_PLACE_REVERSE_BUFFER : CR_PLACE_RING_BUFFER;
}

/* Copies what the sender has filled so far. At the end the buffer is this side's. */
static bool read_traded_buffer(cr_endpoint *endpoint, cr_peer *peer, const cr_packet *packet) {
    size_t start = peer->packet_read,
           filled = atomic_load_explicit(&packet->chunk.filled, memory_order_acquire);
    if (filled == start)
        return false;
    deliver(endpoint, peer, destination_of(endpoint, peer, packet), traded_buffer(peer, packet) + start,
            filled - start);
    peer->packet_read = filled < packet->chunk.bytes ? filled : 0;
    if (!peer->packet_read)
        keep_traded_buffer(peer, packet);
    return true;
}

CR_HOT_SHARED bool cr_read_ring(cr_endpoint *endpoint, cr_peer *peer, bool forced) {
    if (!peer->in && !open_incoming_ring(endpoint, peer))
        return false;
    const cr_packet *packet = cr_pair_ring_peek(peer->in);
    if (!packet) {
        if (!atomic_load_explicit(&peer->in->header->polled, memory_order_relaxed)) {
            cr_list_remove(&endpoint->ready, &peer->ready);
            endpoint->ready_count--;
        }
        return false;
    }
    cr_transfer *destination = NULL;
    if (packet->after_inbox != (uint16_t)peer->inbox_received ||
        (!peer->packet_read && !take_header(endpoint, peer, packet, forced, &destination)))
        return false;
    if (packet->place <= CR_PLACE_AREA)
        deliver(endpoint, peer, destination, source_of(packet, peer->in->area), bytes_in(packet));
    else if (!read_traded_buffer(endpoint, peer, packet))
        return false;
    if (!peer->packet_read) {
        cr_pair_ring_release(peer->in);
        peer->unannounced = true;
    }
    return true;
}

static bool is_whole(const cr_packet *packet) {
    bool filled = packet->place <= CR_PLACE_AREA ||
                  atomic_load_explicit(&packet->chunk.filled, memory_order_acquire) == packet->bytes;
    return filled && bytes_in(packet) == packet->bytes;
}

static bool suits(const cr_packet *packet, uint64_t context, const cr_short_message *wanted) {
    uint32_t flags = wanted->flags;
    return packet->type == CR_PACKET_EAGER && !packet->flags && packet->group == context &&
           (packet->tag == wanted->tag || (flags & CR_ANY_TAG)) &&
           (packet->dtype == wanted->dtype || (flags & CR_ANY_DTYPE)) &&
           (packet->bytes == wanted->bytes ||
            (packet->bytes < wanted->bytes && (flags & (CR_UP_TO | CR_ALLOCATE))));
}

cr_step cr_endpoint_receive_at_once(cr_endpoint *endpoint, const cr_channel *channel,
                                    const cr_short_message *message, cr_envelope *envelope) {
    cr_peer *peer = &endpoint->peers[channel->world_ranks[message->member]];
    uint64_t context = cr_context_of(channel, message->flags);
    if (!peer->in || !peer->ready.next || peer->wanted || endpoint->any_source || peer->eager ||
        peer->packet_read || !atomic_load_explicit(&peer->in->header->polled, memory_order_relaxed) ||
        (endpoint->unexpected.keys && cr_has_unexpected(endpoint, context, peer->rank, message)))
        return CR_FAILED;
    const cr_packet *packet = cr_pair_ring_peek(peer->in);
    if (!packet)
        return CR_BLOCKED;
    if (packet->after_inbox != (uint16_t)peer->inbox_received || !suits(packet, context, message) ||
        packet->bytes > endpoint->tuning.chunk_bytes || !is_whole(packet))
        return CR_FAILED;
    *envelope = (cr_envelope){peer->rank, packet->member, packet->tag, packet->bytes, packet->dtype};
    bool traded = packet->place > CR_PLACE_AREA;
    if (envelope->bytes)
        endpoint->kernels->copy(message->data,
                                traded ? traded_buffer(peer, packet) : source_of(packet, peer->in->area),
                                envelope->bytes);
    if (traded)
        keep_traded_buffer(peer, packet);
    cr_pair_ring_release(peer->in);
    cr_count_call(endpoint);
    endpoint->draining = peer->stalled = false;
    peer->unannounced = true;
    cr_announce_packets(endpoint, peer);
    return CR_FINISHED;
}
