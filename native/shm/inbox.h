/* A rank's inbox: one bounded queue of packets that all its senders share.
 *
 * A sender takes a slot with one compare-and-swap that also writes its rank there, so the owner can skip the
 * slot of a sender that died while filling it. Nobody waits for room: a sender that finds the inbox full uses
 * its pair ring. model/inbox.pml checks the protocol. */
#ifndef COLLRT_INBOX_H
#define COLLRT_INBOX_H

#include "shm/job.h"
#include "shm/packet.h"

typedef struct {
    size_t slots;         /* a power of two, or 0 in a job so small that every ring is polled */
    size_t payload_bytes; /* for each slot */
} cr_inbox_shape;

/* One process's view of some rank's inbox. */
typedef struct {
    cr_inbox_header *header; /* NULL until it is opened */
    cr_packet *slots;
    char *payloads;
    uint64_t offset; /* in the arena */
    uint64_t head;   /* the owner's */
} cr_inbox;

size_t cr_inbox_bytes(cr_inbox_shape shape);
bool cr_inbox_open(cr_inbox *inbox, const cr_job *job, cr_inbox_shape shape, uint64_t offset);
void cr_inbox_close(cr_inbox *inbox, cr_inbox_shape shape);

/* A slot, which must then be published; NULL if the inbox is full or its pages cannot be reserved. */
cr_packet *cr_inbox_claim(cr_inbox *inbox, const cr_job *job, cr_inbox_shape shape, bool with_payload);
void cr_inbox_publish(cr_packet *slot);

/* The owner's next packet and its sender. Without one, `*sender` is the rank that is filling the slot, or
 * CR_ANY_RANK if the inbox is empty. */
const cr_packet *cr_inbox_peek(cr_inbox *inbox, const cr_job *job, cr_inbox_shape shape, int *sender);
void cr_inbox_release(cr_inbox *inbox, cr_inbox_shape shape);

/* Tells the owner that the sender's ring has a packet. */
static inline void cr_inbox_flag(cr_inbox *inbox, int sender) {
    atomic_fetch_or(&inbox->header->flagged[sender / 64], (uint64_t)1 << sender % 64);
    atomic_fetch_or(&inbox->header->flagged_words, (uint64_t)1 << sender / 64);
}

#endif
