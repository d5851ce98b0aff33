/* The part of an op that only a send or a receive uses. engine/messages.h shows how to fill it in. */
#ifndef COLLRT_MESSAGE_H
#define COLLRT_MESSAGE_H

#include "shm/table.h"

enum {
    /* For a send. */
    CR_SYNCHRONOUS = 1 << 0, /* ends only once a receive has matched it */
    /* For a receive. Without these, a message of another size or dtype breaks the group. */
    CR_ANY_TAG = 1 << 1,
    CR_ANY_DTYPE = 1 << 2,
    CR_UP_TO = 1 << 3,    /* a shorter message will do */
    CR_TRUNCATE = 1 << 4, /* a longer one fills the buffer, and the rest is dropped */
    CR_ALLOCATE = 1 << 5, /* any size: one that does not fit the buffer goes to `allocated` */
    CR_PROBE = 1 << 6,    /* only describes the message, which stays where it is */
    CR_CLAIM = 1 << 7,    /* with CR_PROBE, a matched probe: no other receive can get the message */
    /* A receive whose senders have all left cleanly fails once it is waited for or polled, so that it can
     * still be cancelled. With this, only a wait without a deadline fails it. */
    CR_PATIENT = 1 << 8,
    /* For both. The binding's own message, which only matches a receive that has this flag too. */
    CR_INTERNAL = 1 << 9,
    CR_EAGER = 1 << 11, /* a send that must end even if it is never received */
    CR_SIDE_MESSAGE = CR_INTERNAL | CR_EAGER,
    /* For a receive from any source. Another thread of this rank may be the sender, once all others have
       left. */
    CR_SELF_MAY_SEND = 1 << 10,
    CR_TRIED = 1 << 12, /* the binding has tried the short path */
    /* Set by api/relay_messages.c. */
    CR_RELAYED = 1 << 16,  /* a send that the relay carries, and ends */
    CR_PIECE = 1 << 17,    /* of a collective, so it may follow its sender's last message */
    CR_ALL_SENT = 1 << 18, /* a receive whose bytes have all left their sender, who may now go */
};

/* A send or a receive that has no op; see engine/messages.h. */
typedef struct {
    int member; /* the other side */
    uint32_t flags;
    int64_t tag;
    char *data;
    size_t bytes;
    uint32_t dtype;
} cr_short_message;

#define CR_OBJECT_DTYPE UINT32_MAX /* of a message that holds a pickle */

/* What a receive or a probe has matched. */
typedef struct {
    int sender, member; /* its world rank, and its rank in the group */
    int64_t tag;
    size_t bytes;   /* as sent: more than the buffer's if it was truncated */
    uint32_t dtype; /* the upper half of the sent span's `form` */
} cr_envelope;

/* Whether a wait for shared memory is over. It runs on any thread, under the engine's lock, and not again
 * once it has returned true, so it may take a lock. Otherwise it may set `member` to the only one who can end
 * the wait, or to CR_ANY_RANK. */
typedef bool cr_condition(void *context, int *member);

/* An entry of the unexpected-message queue. */
typedef struct cr_unexpected cr_unexpected;

/* Where an incoming message's bytes go, and how far they are. Bytes past `capacity` are dropped. */
typedef struct {
    cr_link link;   /* in one of its sender's lists, during a rendezvous */
    cr_entry entry; /* among the posted receives, or among the transfers that await a packet */
    struct cr_op *op;
    cr_unexpected *unexpected; /* the owner, if there is no op */
    char *data;
    size_t capacity, bytes, position;
    uint64_t id, address; /* of a rendezvous */
    uint64_t receipt;     /* of an eager synchronous message: the id of the FIN that follows its last byte */
    uint8_t phase, access;
} cr_transfer;

typedef struct {
    /* Every op has these three, and only a message the rest. The results are valid once it has succeeded. */
    uint32_t flags;
    bool cancelled;
    char *allocated; /* the caller's to free, even after a failure */

    char *(*allocate)(size_t bytes); /* for CR_ALLOCATE, on any thread; NULL for malloc */
    cr_condition *condition;         /* makes a receive wait for this, and for no message */
    void *context;
    cr_envelope envelope; /* what a receive has matched */
    /* A matched probe's result. Set it in a receive, which then takes that message and no other. It is
     * valid until then, or until the group is closed. */
    cr_unexpected *claimed;

    /* The core's. */
    cr_transfer transfer;
    struct cr_queue *group_queue;
    uint64_t number;                        /* in the order of issue */
    uint64_t horizon, moves_seen, progress; /* for its time-out; see engine/health.c */
    bool examined;                          /* for a lost partner */
} cr_message;

#endif
