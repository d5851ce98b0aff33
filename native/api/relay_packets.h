/* What relays send each other, and what the relay's own files share. */
#ifndef COLLRT_RELAY_PACKETS_H
#define COLLRT_RELAY_PACKETS_H

#include "api/relay.h"
#include "api/session.h"

#define CR_PIECE_TAG (-1) /* among the internal ones */

typedef enum {
    CR_RELAY_EAGER,   /* an envelope and its bytes */
    CR_RELAY_RTS,     /* an envelope alone */
    CR_RELAY_CTS,     /* a receive has matched it, and the link awaits its blocks */
    CR_RELAY_FIN,     /* they have left, and their send had not been given up */
    CR_RELAY_CREDIT,  /* `bytes` of eager messages have been received */
    CR_RELAY_STATE,   /* a cr_relay_state follows */
    CR_RELAY_GOODBYE, /* the last packet */
} cr_relay_type;

typedef struct {
    uint64_t serial, context, id, bytes;
    int64_t tag;
    uint32_t dtype, member;
    uint8_t type;
    bool internal; /* it costs no credit */
    bool stalled;  /* its sender is blocked for lack of credit */
} cr_relay_packet;

/* The part of a cr_member that other hosts need. */
typedef struct {
    uint64_t state, last_number, finished;
    cr_fault fault;
} cr_relay_state;

typedef struct {
    uint64_t sent, received; /* packets */
    size_t credit, owed;
    uint64_t stalled_id; /* of the message that it is blocked in for lack of credit */
    bool said_goodbye;
} cr_relay_peer;

struct cr_relay {
    cr_relay_options options;
    cr_session *session;
    cr_link *parcels, *groups;
    bool timed_out;
    cr_relay_peer peers[];
};

/* relay_packets.c */

/* Queues the packet, with `bytes` of `data` behind it. */
void cr_relay_send(cr_relay *relay, int peer, cr_relay_packet packet, const void *data, size_t bytes);
/* Queues the blocks of a message, or without an op as many that hold nothing. */
void cr_relay_send_blocks(cr_relay *relay, cr_parcel_kind kind, int peer, uint64_t id, cr_op *op,
                          size_t bytes);
/* What an eager message takes of its sender's credit, and giving that back. */
size_t cr_relay_cost(size_t bytes);
void cr_relay_repay(cr_relay *relay, int peer, size_t bytes);

#endif
