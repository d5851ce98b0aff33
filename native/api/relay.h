/* The core's matching and fault tracking for a job that spans hosts.
 *
 * Each rank has a session of the whole job to itself. The other ranks never open it: the relay acts for them,
 * by putting their messages into the endpoint and their states into its groups' records. What this rank has
 * to tell them comes out as parcels, for the binding to carry over any link that keeps their order.
 *
 * Collectives are the binding's. It runs them as steps in a group within the host and as pieces, which are
 * messages of the spanning group. A fault in either ends the call and reaches every member.
 *
 * Only one thread at a time may call these functions, or submit to the session. Any number may wait. */
#ifndef COLLRT_RELAY_H
#define COLLRT_RELAY_H

#include "api/collrt.h"

#define CR_RELAY_EAGER_BYTES ((size_t)64 << 10)

typedef struct cr_relay cr_relay;

typedef struct {
    int rank, size;
    size_t unexpected_bytes; /* that a rank holds at most; each sender has an equal share */
    size_t block_bytes;      /* the most in one parcel */
    void (*hold)(cr_op *op); /* called for each parcel that points into the op's memory */
} cr_relay_options;

cr_relay *cr_relay_open(const cr_relay_options *options, cr_error *error);
cr_session *cr_relay_session(cr_relay *relay);
/* After its parcels have been taken. The session is the caller's to leave. */
void cr_relay_free(cr_relay *relay);

/* A packet needs no receive. The k-th block that goes to a peer meets the k-th that the peer receives. */
typedef enum { CR_PARCEL_PACKET, CR_PARCEL_SEND, CR_PARCEL_RECEIVE } cr_parcel_kind;

typedef struct {
    cr_link link;
    cr_parcel_kind kind;
    int peer;
    uint64_t id; /* of a block's message */
    cr_op *op;   /* whose block it is; NULL for one that only keeps the order, and has no `data` */
    char *data;
    size_t bytes;
} cr_parcel;

bool cr_relay_has_parcels(const cr_relay *relay);
/* The oldest, or NULL. It is the caller's to free. A packet may be sent twice if that is in doubt. */
cr_parcel *cr_relay_take(cr_relay *relay);
/* The link is done with a block. */
void cr_relay_moved(cr_relay *relay, cr_parcel_kind kind, int peer, uint64_t id, size_t bytes, bool arrived);
/* Takes a packet. Returns false if it was the peer's last. */
bool cr_relay_receive(cr_relay *relay, int peer, const char *packet, size_t capacity);
void cr_relay_lose(cr_relay *relay, int peer);
/* Whether a call ever has, so that a host may be out of reach. */
bool cr_relay_has_timed_out(const cr_relay *relay);
/* Sends each rank this one's last packet, which it answers with its own. */
void cr_relay_say_goodbye(cr_relay *relay);

/* A group whose members are on several hosts. */
typedef struct cr_spanning cr_spanning;

/* `comm` is the group in the relay's session, and `local` its members on this host. NULL without memory. */
cr_spanning *cr_spanning_open(cr_relay *relay, cr_comm *comm, cr_comm *local);
/* `grace` is added for waits on other hosts, whose own ranks know better who is absent there. */
void cr_spanning_set_timeout(cr_spanning *group, uint64_t timeout, uint64_t grace);
/* Around the cr_submit of each message. */
void cr_spanning_prepare(cr_spanning *group, cr_op *op, bool is_piece);
void cr_spanning_submitted(cr_spanning *group, cr_op *op);
/* Passes on what has become of the group. Call it after anything that may have broken it. */
void cr_spanning_settle(cr_spanning *group);

/* The next collective runs from here until it is finished. One of several steps may begin again. */
void cr_spanning_begin(cr_spanning *group, const cr_call *call);
void cr_spanning_finish(cr_spanning *group);

/* What a member says of a piece of the running collective. */
typedef struct {
    cr_call call;
    cr_piece piece;
} cr_piece_header;

cr_piece_header cr_spanning_header(const cr_spanning *group, cr_piece piece);
/* Breaks the group unless the peer is in the same call and sends what is expected. */
void cr_spanning_check(cr_spanning *group, int peer, const cr_piece_header *sent, cr_piece expected);
/* After a failed step: breaks the group for the reason for which `local` has broken. */
void cr_spanning_fail_as_local(cr_spanning *group);
/* Breaks the group in the running collective, if there is one, or else in `call`. */
void cr_spanning_abort(cr_spanning *group, const cr_call *call);
/* As cr_comm_retire, for a rank that has issued that many collectives. */
void cr_spanning_retire(cr_spanning *group, uint64_t issued, bool sent_all);
/* Closes `comm` too, and frees the group. */
void cr_spanning_close(cr_spanning *group);

#endif
