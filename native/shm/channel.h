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
#include "shm/tree.h"

/* Each member also has two pairs of staging buffers, for the part of the group that it is the first of. */
typedef enum { CR_STAGING_RESULT, CR_STAGING_RELAY, CR_STAGING_KINDS } cr_staging;

/* The state of the buffers that concern one peer. They are reserved as far as they are used, by a rank that
 * uses them: memory follows the data, and its pages come from that rank's NUMA node. */
typedef struct {
    size_t pair_reserved, staging_reserved[CR_STAGING_KINDS];
    bool swapped; /* which of the pair's two buffers each side holds */
} cr_peer_buffers;

typedef struct {
    cr_job *job;
    uint64_t id, offset;
    int rank, size;
    const int *world_ranks;
    size_t ring_bytes, pair_bytes;
    cr_tree tree;
    cr_group_header *header;
    cr_member *self;
    cr_slot *slots;
    char *rings, *staging, *pairs;
    size_t ring_stride, pair_stride;
    cr_ring ring;
    uint64_t round, posted_round;
    cr_peer_buffers *peers;
    size_t ring_reserved, pairs_reserved; /* of its own ring, and of its buffers with every peer */
    size_t buffers_reserved;              /* of all kinds, by this member */
    bool has_slots;
    unsigned shown;         /* which of the member's `calls` is current */
    bool unannounced;       /* posted or released since the last check for sleepers */
    uint64_t events;        /* with a tree: those to announce */
    int awaited;            /* the member that held up the last claim or peek, or CR_ANY_RANK for a summary */
    uint64_t awaited_round; /* of that summary */
    size_t lacking;         /* bytes that could not be reserved */
} cr_channel;

#define CR_SHOWN_FLAG 1u /* the lowest bit of a slot's flags belongs to the channel */

size_t cr_channel_bytes(int size, size_t ring_bytes, size_t pair_bytes);
/* The caller sets the fields up to `tree`. Does not wait for the other members. */
bool cr_channel_open(cr_channel *channel);
/* Makes an open channel that of a new group with the same members, on memory that is new or was renewed. */
void cr_channel_enter(cr_channel *channel, uint64_t id);
/* Tells the members. It then touches its memory no more, unless it is the last and renews it. */
void cr_channel_leave(cr_channel *channel);
/* Once all have left: readies the memory for another group with the same members. False if it is not worth
 * keeping, or the members ended in different rounds. */
bool cr_channel_renew(cr_channel *channel);
void cr_channel_close(cr_channel *channel);
/* Must come before the first round. False, with `lacking` set, if there is no memory for them. */
bool cr_channel_reserve_slots(cr_channel *channel);

static inline size_t cr_channel_ranks_offset(int size) {
    return sizeof(cr_group_header) + (size_t)size * sizeof(cr_member);
}

char *cr_channel_claim_slowly(cr_channel *channel, size_t bytes);
bool cr_channel_grow_pair(cr_channel *channel, int peer, size_t bytes);
bool cr_channel_grow_pairs(cr_channel *channel, size_t bytes);
void cr_channel_wake(cr_channel *channel, uint64_t events);

/* Room for this round's payload; NULL while a reader holds it, or with `lacking` set. */
static inline char *cr_channel_claim(cr_channel *channel, size_t bytes) {
    bool usable = bytes <= CR_INLINE_BYTES || channel->ring.head + bytes <= channel->ring_reserved;
    char *room = usable ? cr_ring_claim(&channel->ring, channel->round, bytes) : NULL;
    return room ? room : cr_channel_claim_slowly(channel, bytes);
}

/* Claims an empty payload for a round that puts up to `bytes` into the buffers of every pair. */
static inline char *cr_channel_claim_pairs(cr_channel *channel, size_t bytes) {
    return bytes <= channel->pairs_reserved || cr_channel_grow_pairs(channel, bytes)
               ? cr_channel_claim(channel, 0)
               : NULL;
}

/* These two return false with `lacking` set. */
static inline bool cr_channel_reserve_pair(cr_channel *channel, int peer, size_t bytes) {
    return bytes <= channel->peers[peer].pair_reserved || cr_channel_grow_pair(channel, peer, bytes);
}
bool cr_channel_reserve_staging(cr_channel *channel, int owner, cr_staging kind, size_t bytes);

/* A quarter of a ring long. Consecutive turns get different buffers, so one is filled while the other is
 * read. */
static inline char *cr_channel_staging(const cr_channel *channel, int owner, cr_staging kind, size_t turn) {
    return channel->staging + (size_t)owner * channel->ring_stride +
           (2 * kind + turn % 2) * (channel->ring_bytes / 4);
}

static inline void cr_channel_post(cr_channel *channel, uint64_t signature, uint32_t flags, uint64_t extra) {
    cr_ring_publish(&channel->ring, channel->round, signature, flags | channel->shown, extra);
    channel->posted_round = channel->round;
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

/* Whether this member has posted, and the slot that it last missed is still missing. */
static inline bool cr_channel_still_awaits(cr_channel *channel) {
    return channel->posted_round == channel->round && channel->awaited != CR_ANY_RANK &&
           !cr_channel_peek(channel, channel->awaited);
}

/* With a tree, sleepers wait for one of two events, so that a round wakes each of them once. */
enum { CR_EVENT_SUMMARY, CR_EVENT_EARLY };

/* See cr_tree_arrive. Whoever gets the summary passes it to cr_channel_complete. */
static inline cr_summary *cr_channel_arrive(cr_channel *channel) {
    return cr_tree_arrive(&channel->tree, channel->round, cr_channel_slot(channel, 0));
}

static inline void cr_channel_complete(cr_channel *channel, cr_summary *summary) {
    cr_tree_publish(summary, channel->round);
    channel->events |= cr_event(channel->id, CR_EVENT_SUMMARY);
}

/* For a member whose slot others wait for by itself. With a tree they would else sleep until the round ends.
 */
static inline void cr_channel_wake_early(cr_channel *channel) {
    channel->events |= cr_event(channel->id, CR_EVENT_EARLY);
}

static inline const cr_summary *cr_channel_peek_summary(cr_channel *channel) {
    channel->awaited = CR_ANY_RANK;
    channel->awaited_round = channel->round;
    return cr_tree_peek(&channel->tree, channel->round);
}

static inline const char *cr_channel_payload(const cr_channel *channel, int member) {
    return cr_slot_payload(cr_channel_slot(channel, member),
                           channel->rings + (size_t)member * channel->ring_stride);
}

static inline char *cr_channel_pair(const cr_channel *channel, int peer, bool own_row) {
    size_t row = (size_t)(own_row ? channel->rank : peer), column = (size_t)(own_row ? peer : channel->rank);
    return channel->pairs + (row * ((size_t)channel->size | 1) + column) * channel->pair_stride;
}

static inline char *cr_channel_outbox(const cr_channel *channel, int peer) {
    return cr_channel_pair(channel, peer, !channel->peers[peer].swapped);
}

static inline char *cr_channel_inbox(const cr_channel *channel, int peer) {
    return cr_channel_pair(channel, peer, channel->peers[peer].swapped);
}

#define CR_CLAIMED_BYTES 4096 /* beside more, the stall is small */

/* The inbox becomes the outbox. Both sides must do this after any round in which either used its outbox.
 * The peer's cache still shares the `bytes_read`, which would stall the first stores of the next round. */
static inline void cr_channel_swap(cr_channel *channel, int peer, size_t bytes_read) {
    channel->peers[peer].swapped ^= true;
    size_t claimed = peer == channel->rank ? 0 : cr_min(bytes_read, CR_CLAIMED_BYTES);
    for (size_t at = 0; at < claimed; at += 64)
        cr_prefetch_to_write(cr_channel_outbox(channel, peer) + at);
}

static inline void cr_channel_swap_all(cr_channel *channel, size_t bytes_read) {
    for (int member = 0; member < channel->size; member++)
        cr_channel_swap(channel, member, bytes_read);
}

/* Releases this round's slots and payloads, and goes on to the next. */
static inline void cr_channel_next_round(cr_channel *channel) {
    /* Orders the reads of this round before the writer's reuse; pairs with cr_channel_claim_slowly. */
    atomic_store_explicit(&channel->self->released, ++channel->round, memory_order_release);
    channel->unannounced = true;
}

/* Wakes those who sleep on this member. Done once for a step, so its fence never delays a peek. */
static inline void cr_channel_announce(cr_channel *channel) {
    uint64_t events = channel->tree.leaves ? channel->events : cr_event(channel->id, channel->rank);
    if (channel->unannounced && events && cr_anyone_sleeps(channel->job))
        cr_channel_wake(channel, events);
    channel->unannounced = false;
    channel->events = 0;
}

/* The events that could unblock this member. */
static inline uint64_t cr_channel_interest(const cr_channel *channel) {
    if (!channel->tree.leaves)
        return cr_event(channel->id, channel->awaited);
    return cr_event(channel->id, CR_EVENT_SUMMARY) |
           (channel->awaited == CR_ANY_RANK ? 0 : cr_event(channel->id, CR_EVENT_EARLY));
}

/* The world rank of a member that holds this one up. It may read every slot, so it is for reports. */
int cr_channel_straggler(const cr_channel *channel);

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
CR_COLD bool cr_channel_call_doomed(const cr_channel *channel, uint64_t number, cr_fault *fault);

#endif
