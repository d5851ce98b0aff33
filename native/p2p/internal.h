/* What the endpoint's own files share. */
#ifndef COLLRT_P2P_INTERNAL_H
#define COLLRT_P2P_INTERNAL_H

#include "p2p/endpoint.h"

#define CR_MESSAGE_CHANNEL 0              /* the channel id of the endpoint's events */
#define CR_ANY_PACKET ((uint64_t)1 << 63) /* the event that every new packet is as well */
#define CR_ACCESS_LOCAL 1u /* beside CR_FLAG_HEAP and CR_FLAG_CMA: a rank's message to itself */
#define CR_ACCESS_RELAY 2u /* a message from another host; see api/relay.h */

#define CR_RECEIPT                                                                                           \
    ((uint64_t)1 << 63) /* in the id of an eager synchronous message, with its count in the pair */

static inline uint64_t cr_context_of(const cr_channel *channel, uint32_t flags) {
    return flags & CR_INTERNAL ? ~channel->id : channel->id;
}

static inline uint64_t cr_message_context(const cr_op *op) {
    return cr_context_of(&op->group->channel, op->message.flags);
}

static inline uint64_t cr_packet_event(int rank) {
    return cr_event(CR_MESSAGE_CHANNEL, rank);
}

static inline void cr_announce_packets(cr_endpoint *endpoint, cr_peer *peer) {
    if (peer->unannounced && cr_anyone_sleeps(endpoint->job))
        cr_doorbell_notify(endpoint->job, peer->rank, cr_packet_event(endpoint->job->rank) | CR_ANY_PACKET);
    peer->unannounced = false;
}

/* Returns the call's number. */
static inline uint64_t cr_count_call(cr_endpoint *endpoint) {
    pthread_t caller = pthread_self();
    endpoint->several_threads |= endpoint->issued && !pthread_equal(endpoint->caller, caller);
    endpoint->caller = caller;
    return ++endpoint->issued;
}

/* transfers.c */
uint64_t cr_inbox_offset(const cr_endpoint *endpoint, int rank);
uint64_t cr_ring_offset(const cr_endpoint *endpoint, int writer, int reader);
/* Breaks the op's group for lack of that many bytes, and ends the op. */
void cr_end_for_memory(cr_endpoint *endpoint, cr_op *op, size_t bytes);
/* Takes the transfer out of whatever holds it. */
void cr_transfer_detach(cr_endpoint *endpoint, cr_peer *peer, cr_transfer *transfer);
/* Lists a detached transfer as its new phase requires. */
void cr_transfer_enter(cr_endpoint *endpoint, cr_peer *peer, cr_transfer *transfer, cr_phase phase);
/* The transfer in that phase, CR_REQUESTED or CR_ARRIVING, or NULL if it was given up. */
cr_transfer *cr_transfer_find(const cr_endpoint *endpoint, const cr_peer *peer, cr_phase phase, uint64_t id);
/* All its bytes have arrived, or left. */
void cr_transfer_complete(cr_endpoint *endpoint, cr_peer *peer, cr_transfer *transfer);

static inline void cr_mark_busy(cr_endpoint *endpoint, cr_peer *peer) {
    if (!peer->busy.next) {
        cr_list_append(&endpoint->busy, &peer->busy);
        endpoint->busy_count++;
    }
}

/* Time-outs go by these counts. */
static inline void cr_count_move(cr_endpoint *endpoint, cr_peer *peer, const cr_transfer *transfer) {
    if (transfer->op) {
        peer->moves++;
        endpoint->moves++;
        endpoint->last_moved = peer->last_moved = transfer->op->message.number;
    }
}

/* send.c */
bool cr_prepare_send(cr_endpoint *endpoint, cr_peer *peer, const cr_op *op);
bool cr_send_step(cr_endpoint *endpoint, cr_peer *peer);

/* recv.c */
bool cr_read_inbox(cr_endpoint *endpoint);
/* With `forced`, the bound on unexpected messages does not hold it up. */
bool cr_read_ring(cr_endpoint *endpoint, cr_peer *peer, bool forced);
void cr_read_flags(cr_endpoint *endpoint);

/* match.c */
void cr_post_receive(cr_endpoint *endpoint, cr_op *op);
bool cr_has_unexpected(const cr_endpoint *endpoint, uint64_t context, int sender,
                       const cr_short_message *wanted);
void cr_endpoint_forget_group(cr_endpoint *endpoint, uint64_t group_id);
void cr_unpost_receive(cr_endpoint *endpoint, cr_op *op);
/* Gives an EAGER or RTS packet to a receive or to the unexpected-message queue, and returns its transfer.
 * That is NULL if its receive failed or its group is closed. Returns false if the message has to stay where
 * it is. */
bool cr_match_packet(cr_endpoint *endpoint, cr_peer *peer, const cr_packet *packet, bool forced,
                     cr_transfer **transfer);
/* Asks for the bytes of an unexpected rendezvous, if they are within the bound. */
bool cr_buffer_rendezvous(cr_endpoint *endpoint, cr_peer *peer, cr_unexpected *message);

/* rendezvous.c */
/* How the receiver could read the send in place, or 0. */
uint32_t cr_send_access(const cr_endpoint *endpoint, const cr_peer *peer, const cr_op *op);
/* For a receive that has matched an RTS. */
void cr_begin_rendezvous(cr_endpoint *endpoint, cr_peer *peer, cr_transfer *transfer);
bool cr_pull_step(cr_endpoint *endpoint, cr_peer *peer);
bool cr_help_step(cr_endpoint *endpoint, cr_peer *peer);
/* For the first pull, which is given up. Returns whether the sender will write no more. */
bool cr_call_off_help(cr_peer *peer);

#endif
