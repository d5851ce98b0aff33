/* One member's view of a group's shared memory.
 *
 * Members go through the same numbered rounds, and each posts (publishes) one slot in every round. Data for
 * all peers goes into the member's ring. Data for one peer goes into one of the two buffers that each pair of
 * members has. The pair swaps them after every use, so a member always writes lines that it has just read:
 * they are in its cache, which halves the traffic between cores. In a round that uses pair buffers every
 * member must wait for every other, since that is their only acknowledgement. */
#ifndef COLLRT_CHANNEL_H
#define COLLRT_CHANNEL_H

#include "shm/job.h"
#include "shm/ring.h"

typedef struct {
    cr_job *job;
    uint64_t id, offset;
    int rank, size;
    const int *world_ranks;
    size_t ring_bytes, pair_bytes;
    cr_group_header *header;
    cr_member *self;
    cr_slot *slots;
    char *rings, *pairs;
    cr_ring ring;
    uint64_t round;
    bool *swapped;    /* for each peer, which of the pair's two buffers each side holds */
    unsigned shown;   /* which of the member's `calls` is current */
    bool unannounced; /* posted or released since the last check for sleepers */
    bool ring_reserved, pairs_reserved;
    int awaited;    /* the member that the last claim or peek was held up by */
    size_t lacking; /* bytes that could not be reserved */
} cr_channel;

#define CR_SHOWN_FLAG 1u /* the lowest bit of a slot's flags belongs to the channel */

size_t cr_channel_bytes(int size, size_t ring_bytes, size_t pair_bytes);
/* The caller sets the fields up to `pair_bytes`. Does not wait for the other members. */
bool cr_channel_open(cr_channel *channel);
void cr_channel_close(cr_channel *channel);

char *cr_channel_claim_slowly(cr_channel *channel, size_t bytes);
bool cr_channel_reserve_pairs(cr_channel *channel);
void cr_channel_wake(cr_channel *channel, uint64_t events);

/* Room for this round's payload; NULL while a reader holds it, or with `lacking` set. */
static inline char *cr_channel_claim(cr_channel *channel, size_t bytes) {
    bool usable = bytes <= CR_INLINE_BYTES || channel->ring_reserved;
    char *room = usable ? cr_ring_claim(&channel->ring, channel->round, bytes) : NULL;
    return room ? room : cr_channel_claim_slowly(channel, bytes);
}

/* The same for a payload that goes with data in the pair buffers. */
static inline char *cr_channel_claim_pairs(cr_channel *channel, size_t bytes) {
    return channel->pairs_reserved || cr_channel_reserve_pairs(channel) ? cr_channel_claim(channel, bytes)
                                                                        : NULL;
}

static inline void cr_channel_post(cr_channel *channel, uint64_t signature, uint32_t flags, uint64_t extra) {
    cr_ring_publish(&channel->ring, channel->round, signature, flags | channel->shown, extra);
    channel->unannounced = true;
}

static inline const cr_slot *cr_channel_slot(const cr_channel *channel, int member) {
    return channel->slots + channel->round % CR_SLOTS * (size_t)channel->size + member;
}

/* The member's slot for this round, or NULL if it has not come. */
static inline const cr_slot *cr_channel_peek(cr_channel *channel, int member) {
    const cr_slot *slot = cr_channel_slot(channel, member);
    if (cr_slot_holds(slot, channel->round))
        return slot;
    __builtin_prefetch((const char *)slot +
                       64); /* or the payload's second line would cost a trip of its own */
    channel->awaited = member;
    return NULL;
}

static inline const char *cr_channel_payload(const cr_channel *channel, int member) {
    return cr_slot_payload(cr_channel_slot(channel, member),
                           channel->rings + (size_t)member * channel->ring_bytes);
}

static inline char *cr_channel_pair(const cr_channel *channel, int peer, bool own_row) {
    size_t row = (size_t)(own_row ? channel->rank : peer), column = (size_t)(own_row ? peer : channel->rank);
    return channel->pairs + (row * (size_t)channel->size + column) * channel->pair_bytes;
}

static inline char *cr_channel_outbox(const cr_channel *channel, int peer) {
    return cr_channel_pair(channel, peer, !channel->swapped[peer]);
}

static inline char *cr_channel_inbox(const cr_channel *channel, int peer) {
    return cr_channel_pair(channel, peer, channel->swapped[peer]);
}

/* The inbox becomes the outbox. Both sides must do this after any round in which either used its outbox. */
static inline void cr_channel_swap(cr_channel *channel, int peer) {
    channel->swapped[peer] ^= true;
}

static inline void cr_channel_swap_all(cr_channel *channel) {
    for (int member = 0; member < channel->size; member++)
        cr_channel_swap(channel, member);
}

/* Releases this round's slots and payloads, and goes on to the next. */
static inline void cr_channel_next_round(cr_channel *channel) {
    /* Orders the reads of this round before the writer's reuse; pairs with cr_channel_claim_slowly. */
    atomic_store_explicit(&channel->self->released, ++channel->round, memory_order_release);
    channel->unannounced = true;
}

/* Wakes those who sleep on this member. Done once for a step, so its fence never delays a peek. */
static inline void cr_channel_announce(cr_channel *channel) {
    if (channel->unannounced && cr_anyone_sleeps(channel->job))
        cr_channel_wake(channel, cr_event(channel->id, channel->rank));
    channel->unannounced = false;
}

/* Whether a member whose slot for this round is missing last waited on that CPU. */
bool cr_channel_awaits_cpu(const cr_channel *channel, int cpu);

/* Returns whether the call repeats the one before it. */
bool cr_channel_start_call(cr_channel *channel, uint64_t number, const cr_call *call);

static inline void cr_channel_finish_call(cr_channel *channel, uint64_t number) {
    atomic_store_explicit(&channel->self->finished, number, memory_order_release);
}

static inline bool cr_channel_untroubled(const cr_channel *channel) {
    return !atomic_load_explicit(&channel->header->changes, memory_order_acquire) &&
           cr_job_whole(channel->job);
}

void cr_channel_set_state(cr_channel *channel, uint32_t state);
/* Whether the member has reached one of `states`, faulted or gone. Sets the fault's kind and peer, or
 * copies the member's own record. */
bool cr_channel_member_lost(const cr_channel *channel, int member, uint32_t states, cr_fault *fault);
/* The same for any member that will never finish the collective with that number. */
bool cr_channel_call_doomed(const cr_channel *channel, uint64_t number, cr_fault *fault);

#endif
