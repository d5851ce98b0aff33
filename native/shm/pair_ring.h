/* A ring of packets from one rank to one other, with a circular area for the bytes that do not fit a slot.
 * Its place in the arena follows from the two ranks, and it costs nothing until the writer opens it. */
#ifndef COLLRT_PAIR_RING_H
#define COLLRT_PAIR_RING_H

#include "shm/job.h"
#include "shm/packet.h"

typedef struct {
    size_t buffer_bytes, area_bytes; /* multiples of 128 */
} cr_pair_shape;

/* The writer's or the reader's view. */
typedef struct {
    cr_pair_header *header;
    char *buffer, *area;
    cr_pair_shape shape;
    uint64_t offset;   /* in the arena */
    uint64_t position; /* packets written, or read */

    /* The writer's. */
    bool has_area; /* its pages, and the buffer's, have been reserved */
    uint64_t released;
    size_t head, used;               /* of the area */
    uint32_t lengths[CR_PAIR_SLOTS]; /* what each slot holds of the area */
} cr_pair_ring;

size_t cr_pair_ring_bytes(cr_pair_shape shape);
/* The writer reserves the slots, so the reader opens a ring only once it has been told of a packet. */
cr_pair_ring *cr_pair_ring_open(const cr_job *job, cr_pair_shape shape, uint64_t offset, bool writer);
void cr_pair_ring_close(cr_pair_ring *ring);
bool cr_pair_ring_reserve_area(cr_pair_ring *ring, const cr_job *job);

/* Learns what the reader has released, and returns whether that is everything. */
bool cr_pair_ring_refresh(cr_pair_ring *ring);
/* The next slot, which must then be published; NULL while the reader holds it or the room. If `*bytes` is not
 * 0, the slot's `chunk` is that much of the area, or less where the area ends. */
cr_packet *cr_pair_ring_claim(cr_pair_ring *ring, size_t *bytes);

static inline void cr_pair_ring_publish(cr_pair_ring *ring, cr_packet *slot) {
    atomic_store_explicit(&slot->stamp, ++ring->position, memory_order_release);
}

static inline const cr_packet *cr_pair_ring_peek(const cr_pair_ring *ring) {
    const cr_packet *slot = &ring->header->slots[ring->position % CR_PAIR_SLOTS];
    return atomic_load_explicit(&slot->stamp, memory_order_acquire) == ring->position + 1 ? slot : NULL;
}

static inline void cr_pair_ring_release(cr_pair_ring *ring) {
    atomic_store_explicit(&ring->header->released, ++ring->position, memory_order_release);
}

/* False while the writer is still busy with a request that was given up. */
static inline bool cr_help_possible(const cr_pair_ring *ring) {
    return atomic_load_explicit(&ring->header->help_state, memory_order_acquire) != CR_HELP_BEGUN;
}

static inline void cr_help_ask(cr_pair_ring *ring, cr_help help) {
    ring->header->help = help;
    atomic_store_explicit(&ring->header->help_state, CR_HELP_ASKED, memory_order_release);
}

/* Takes the request back unless the writer has begun on it. Returns the state that it was in. */
static inline uint32_t cr_help_settle(cr_pair_ring *ring) {
    uint32_t state = CR_HELP_ASKED;
    atomic_compare_exchange_strong(&ring->header->help_state, &state, CR_HELP_NONE);
    return state;
}

/* For the writer: the reader's request, now its own to end, or NULL. */
static inline const cr_help *cr_help_begin(cr_pair_ring *ring) {
    uint32_t state = atomic_load_explicit(&ring->header->help_state, memory_order_relaxed);
    bool begun = state == CR_HELP_ASKED &&
                 atomic_compare_exchange_strong(&ring->header->help_state, &state, CR_HELP_BEGUN);
    return begun ? &ring->header->help : NULL;
}

static inline void cr_help_end(cr_pair_ring *ring, bool done) {
    atomic_store_explicit(&ring->header->help_state, done ? CR_HELP_DONE : CR_HELP_FAILED,
                          memory_order_release);
}

#endif
