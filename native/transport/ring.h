/* The writer's side of a ring: one cell per round, and a circular area for payloads too large for a cell.
 *
 * The writer claims room, fills it and publishes. A reader peeks at the round's cell, and afterwards raises
 * its `released` counter. The ring's owner passes the lowest of those counters to cr_ring_release. */
#ifndef COLLRT_RING_H
#define COLLRT_RING_H

#include "transport/layout.h"
#include "transport/system.h"

typedef struct {
    cr_cell *cells;
    size_t cell_step; /* a group keeps the cells of one round side by side, on one page */
    char *area;
    size_t area_bytes;
    /* Whether to go back to the start as soon as there is room. That keeps ranks in lockstep on few pages;
     * a stream does better to go on, and reach lines that have left its reader's cache. */
    bool compact;
    uint64_t released;
    size_t head;             /* where the newest payload ends */
    uint32_t claimed_offset; /* for the cell about to be published */
    struct {
        uint64_t round;
        size_t offset;
    } held[CR_CELLS]; /* payloads that a reader may still need, oldest first */
    unsigned first_held, held_count;
} cr_ring;

void cr_ring_init(cr_ring *ring, cr_cell *cells, size_t cell_step, char *area, size_t area_bytes);
char *cr_ring_claim_area(cr_ring *ring, uint64_t round, size_t bytes);

static inline cr_cell *cr_ring_cell(const cr_ring *ring, uint64_t round) {
    return ring->cells + round % CR_CELLS * ring->cell_step;
}

static inline void cr_ring_release(cr_ring *ring, uint64_t released) {
    if (released > ring->released)
        ring->released = released;
}

/* Room for the round's payload, or NULL while readers hold it. A claim must be published. */
static inline char *cr_ring_claim(cr_ring *ring, uint64_t round, size_t bytes) {
    if (round - ring->released >= CR_CELLS)
        return NULL;
    if (bytes > CR_INLINE_BYTES)
        return cr_ring_claim_area(ring, round, bytes);
    ring->claimed_offset = CR_IN_CELL;
    return cr_ring_cell(ring, round)->payload;
}

static inline void cr_ring_publish(cr_ring *ring, uint64_t round, uint64_t signature, uint32_t flags,
                                   uint64_t extra) {
    cr_cell *cell = cr_ring_cell(ring, round);
    cell->signature = signature;
    cell->extra = extra;
    cell->flags = flags;
    cell->offset = ring->claimed_offset;
    /* Hands over the header, the payload, and all else that the writer did before. */
    atomic_store_explicit(&cell->round, round, memory_order_release);
}

static inline bool cr_cell_holds(const cr_cell *cell, uint64_t round) {
    return atomic_load_explicit(&cell->round, memory_order_acquire) == round;
}

static inline const char *cr_cell_payload(const cr_cell *cell, const char *area) {
    return cell->offset == CR_IN_CELL ? cell->payload : area + cell->offset;
}

#endif
