/* A rank's endpoint: all its point-to-point messages, for all its groups. The engine's lock guards it.
 *
 * A short message is eager: its bytes travel with its envelope, and the send ends at once, or if it is
 * synchronous with the receiver's FIN. A long one is a rendezvous: the envelope travels alone, and once it is
 * matched the receiver either copies the bytes from the sender's memory or asks for them in packets.
 *
 * Packets go through the receiver's inbox, which all senders share, or through the pair's own ring if they
 * are large, the inbox is full, or the sender is one of the few whose rings the receiver polls. A ring is
 * read only while some call needs that sender, so a slow receiver holds its sender back. A message that no
 * posted receive matches goes to the unexpected-message queue, whose size is bounded. */
#ifndef COLLRT_ENDPOINT_H
#define COLLRT_ENDPOINT_H

#include <pthread.h>

#include "coll/group.h"
#include "shm/inbox.h"
#include "shm/pair_ring.h"

#define CR_CONDITION_EVENT ((uint64_t)1 << 62)
#define CR_UNEXPECTED_BYTES ((size_t)256 << 20) /* the default bound */

typedef struct {
    cr_inbox_shape inbox;
    cr_pair_shape ring;
    unsigned polled_rings;                      /* the most that a receiver polls */
    size_t chunk_bytes;                         /* what one packet carries, but for long messages */
    size_t async_cma_bytes, blocking_cma_bytes; /* from here, a send is read with a single copy */
    size_t help_bytes;                          /* from here, the sender does half of a single copy */
    size_t step_bytes;                          /* the most that a single copy does in one step */
} cr_message_tuning;

/* A transfer's phase, and where it is listed. */
typedef enum {
    CR_IDLE,      /* nowhere: new, or an unexpected message that is complete */
    CR_WATCHING,  /* a condition that does not hold yet; in `conditions` */
    CR_POSTED,    /* a receive that has matched nothing; in `posted` */
    CR_QUEUED,    /* a send that has not begun; in its peer's `sends` */
    CR_SENDING,   /* the same with packets to go */
    CR_REQUESTED, /* a send that awaits the answer to its RTS; in `transfers` */
    CR_DEFERRED,  /* an unexpected RTS; in its peer's `deferred` unless it is synchronous */
    CR_PULLING,   /* in its peer's `pulls` */
    CR_OWES_CTS,  /* in its peer's `replies` */
    CR_OWES_FIN,  /* the same */
    CR_ARRIVING,  /* awaits DATA; in `transfers`, or its peer's `eager` */
    CR_CUT_SHORT, /* nowhere: its sender gave it up, and that fault will fail its receive */
    CR_DONE,      /* in `ended` */
    CR_BROKEN,    /* the same, since its group broke */
} cr_phase;

/* What this rank keeps about one other, or about itself. */
typedef struct {
    int rank;
    unsigned wanted; /* pending calls that need its packets */
    unsigned posted; /* of those, unmatched receives */
    cr_link busy, ready;
    bool unannounced;           /* packets were published or released since the last look for sleepers */
    uint64_t moves, last_moved; /* steps of calls with it, and the number of the latest such call */

    /* Sending. */
    cr_inbox inbox;
    cr_pair_ring *out;
    cr_link *sends, *replies;
    uint64_t inbox_sent, synchronous_sent;
    uint64_t reported_at; /* one more than the position of `out` when it was last reported as full */
    bool polled, knows_polled;
    uint32_t denied; /* kinds of access to this rank's memory that it does not get */
    cr_store_policy store_policy;
    /* The pair has two buffers, which change hands with each message in them. A reply then goes into the
     * cache lines that its writer has just read. These are the ones that this side holds, newest last. */
    uint8_t buffers[2], buffer_count;

    /* Receiving. */
    cr_pair_ring *in;
    uint64_t inbox_received, synchronous_received;
    size_t packet_read; /* of the ring's first packet, if that is a traded buffer */
    bool stalled;       /* its next message would exceed the bound on unexpected ones */
    cr_transfer *eager;
    cr_link *deferred, *pulls;
    bool pull_denied;
    size_t help_from, help_to; /* the part of the first pull that it was asked to copy; 0 and 0 for none */
} cr_peer;

/* A pattern says which of the source and the tag are wildcards. */
enum { CR_WILD_SOURCE = 1, CR_WILD_TAG = 2, CR_PATTERNS = 4 };

struct cr_unexpected {
    cr_entry entries[CR_PATTERNS]; /* under each pattern that matches it; once claimed, only the first */
    cr_transfer transfer;
    cr_envelope envelope;
    uint64_t group;
    unsigned flags; /* of its RTS */
    bool claimed;
    char bytes[]; /* of a short message */
};

typedef struct {
    cr_job *job;
    cr_message_tuning tuning;
    const cr_kernels *kernels;
    cr_inbox inbox;
    cr_peer *peers; /* by world rank */
    cr_link *busy;  /* peers with something to send or to wait for */
    cr_link *ready; /* peers whose rings are polled or have been flagged */
    cr_link *conditions;
    size_t busy_count, ready_count;
    unsigned turn;

    cr_table posted, unexpected, transfers, groups;
    /* May be NULL. Whether a group that is not open here has been closed, rather than not opened yet. */
    bool (*was_closed)(void *owner, uint64_t group_id);
    void *owner;
    size_t posted_count[CR_PATTERNS];
    size_t wanted;     /* pending calls that need packets from anyone */
    size_t any_source; /* of those, unmatched receives from any source */
    bool draining;     /* read every ring, since a sender is blocked and so is this rank */
    size_t unexpected_bytes, unexpected_limit;
    size_t lacking;   /* bytes that a receive step could not get */
    int inbox_writer; /* the rank that was filling the inbox's next slot at the last look */
    bool rescan;      /* a receive has matched a message of a rank that is lost */

    pthread_t caller;     /* of the last message */
    bool several_threads; /* have issued messages */
    uint64_t issued, moves, last_moved;
    cr_link *ended;    /* for the engine to take */
    uint64_t interest; /* the events that the last advance was held up by */
} cr_endpoint;

/* Failures return false and leave errno set. */
bool cr_endpoint_open(cr_endpoint *endpoint, cr_job *job, const cr_machine *machine,
                      const cr_kernels *kernels);
void cr_endpoint_close(cr_endpoint *endpoint);
/* Where the inboxes and rings end, and the groups' regions may begin. */
uint64_t cr_endpoint_arena_end(const cr_endpoint *endpoint);

/* False, and nothing has happened, if a send's shared memory could not be had. */
bool cr_endpoint_add(cr_endpoint *endpoint, cr_op *op);
/* See cr_send_at_once. The receive is CR_BLOCKED while its message may yet come that way, and CR_FAILED if it
 * needs an op. */
bool cr_endpoint_send_at_once(cr_endpoint *endpoint, const cr_channel *channel,
                              const cr_short_message *message);
cr_step cr_endpoint_receive_at_once(cr_endpoint *endpoint, const cr_channel *channel,
                                    const cr_short_message *message, cr_envelope *envelope);
/* Moves a packet or so for each peer, and returns whether anything moved. */
bool cr_endpoint_advance(cr_endpoint *endpoint);
/* Takes in all that the rank, or any rank, has published so far. False if some of it cannot be reached yet.
 */
bool cr_endpoint_catch_up(cr_endpoint *endpoint, int rank);
/* For a rank that is about to sleep. Buffers the messages whose senders may be holding it up, and tells the
 * receivers that hold it up to do the same. Returns whether anything moved. */
bool cr_endpoint_unblock(cr_endpoint *endpoint);
/* The part of that which concerns full rings, and is cheap enough for a rank that only yields. */
bool cr_endpoint_relieve_rings(cr_endpoint *endpoint);
/* Whether the op can only go on once this rank has received some of its unexpected messages. */
bool cr_message_behind_bound(const cr_endpoint *endpoint, const cr_op *op);
/* Ends a pending op in that phase, CR_DONE or CR_BROKEN, wherever it stands. */
void cr_endpoint_end(cr_endpoint *endpoint, cr_op *op, cr_phase phase);
void cr_endpoint_open_group(cr_endpoint *endpoint, cr_entry *entry, uint64_t group_id);
/* Drops its unexpected messages. */
void cr_endpoint_close_group(cr_endpoint *endpoint, cr_entry *entry);
/* The group's oldest unexpected message, and the one after `previous`. */
const cr_unexpected *cr_endpoint_next_unexpected(const cr_endpoint *endpoint, uint64_t group_id,
                                                 const cr_unexpected *previous);

static inline bool cr_endpoint_blocks_a_sender(const cr_endpoint *endpoint) {
    return atomic_load_explicit(&endpoint->inbox.header->sender_blocked, memory_order_relaxed);
}

static inline cr_short_message cr_message_of(const cr_op *op) {
    return (cr_short_message){op->root,       op->message.flags, op->call.tag,
                              op->send->data, op->send->bytes,   (uint32_t)(op->send->form >> 32)};
}

static inline bool cr_message_matched(const cr_op *op) {
    return op->call.kind == CR_RECV && op->message.transfer.phase > CR_POSTED;
}

/* The world rank on the other side, or CR_ANY_RANK while a receive has none. */
static inline int cr_message_partner(const cr_op *op) {
    return cr_message_matched(op) ? op->message.envelope.sender : op->call.root;
}

/* Whether the receive's buffer and flags admit the message. */
bool cr_message_fits(const cr_op *op, cr_envelope envelope);
/* Whether the other side can no longer do its part. It may have done it already, so catch up first. */
bool cr_message_partner_lost(const cr_op *op, cr_fault *fault);

#endif
