/* The writer's side of a ring: one slot per round, and a circular area for payloads too large for a slot.
 *
 * The writer claims room, fills it and publishes. A reader peeks at the round's slot, and afterwards raises
 * its `released` counter. The ring's owner passes the lowest of those counters to cr_ring_release. */
#ifndef COLLRT_RING_H
#define COLLRT_RING_H

#include "shm/layout.h"
#include "shm/system.h"

typedef struct {
    cr_slot *slots;
    size_t slot_step; /* a group keeps the slots of one round side by side, on one page */
    char *area;
    size_t area_bytes;
    uint64_t released;
    size_t head;             /* where the newest payload ends */
    uint32_t claimed_offset; /* for the slot about to be published */
    struct {
        uint64_t round;
        size_t offset;
    } held[CR_SLOTS]; /* payloads that a reader may still need, oldest first */
    unsigned first_held, held_count;
} cr_ring;

void cr_ring_init(cr_ring *ring, cr_slot *slots, size_t slot_step, char *area, size_t area_bytes,
                  uint64_t round);
char *cr_ring_claim_area(cr_ring *ring, uint64_t round, size_t bytes);

static inline cr_slot *cr_ring_slot(const cr_ring *ring, uint64_t round) {
    return ring->slots + round % CR_SLOTS * ring->slot_step;
}

static inline void cr_ring_release(cr_ring *ring, uint64_t released) {
    if (released > ring->released)
        ring->released = released;
}

/* Room for the round's payload, or NULL while readers hold it. A claim must be published. */
static inline char *cr_ring_claim(cr_ring *ring, uint64_t round, size_t bytes) {
    if (round - ring->released >= CR_SLOTS)
        return NULL;
    if (bytes > CR_INLINE_BYTES)
        return cr_ring_claim_area(ring, round, bytes);
    ring->claimed_offset = CR_IN_SLOT;
    return cr_ring_slot(ring, round)->payload;
}

static inline void cr_ring_publish(cr_ring *ring, uint64_t round, uint64_t signature, uint32_t flags,
                                   uint64_t extra) {
    cr_slot *slot = cr_ring_slot(ring, round);
    slot->signature = signature;
    slot->extra = extra;
    slot->flags = flags;
    slot->offset = ring->claimed_offset;
    /* Hands over the header, the payload, and all else that the writer did before. */
    atomic_store_explicit(&slot->round, round, memory_order_release);
}

static inline bool cr_slot_holds(const cr_slot *slot, uint64_t round) {
    return atomic_load_explicit(&slot->round, memory_order_acquire) == round;
}

static inline const char *cr_slot_payload(const cr_slot *slot, const char *area) {
    return slot->offset == CR_IN_SLOT ? slot->payload : area + slot->offset;
}

#endif
