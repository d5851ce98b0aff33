#include "shm/ring.h"

#define NO_ROOM SIZE_MAX

void cr_ring_init(cr_ring *ring, cr_slot *slots, size_t slot_step, char *area, size_t area_bytes,
                  uint64_t round) {
    ring->slots = slots;
    ring->slot_step = slot_step;
    ring->area = area;
    ring->area_bytes = area_bytes;
    ring->released = round;
    ring->head = ring->first_held = ring->held_count = 0;
}

/* Goes back to the start as soon as there is room, which keeps ranks in lockstep on few pages. */
static size_t find_room(const cr_ring *ring, size_t bytes) {
    bool fits_ahead = ring->head + bytes <= ring->area_bytes;
    if (!ring->held_count)
        return 0;
    size_t oldest = ring->held[ring->first_held].offset;
    if (ring->head <= oldest)
        return ring->head + bytes <= oldest ? ring->head : NO_ROOM;
    if (bytes <= oldest && (!fits_ahead || ring->held_count == 1))
        return 0;
    return fits_ahead ? ring->head : NO_ROOM;
}

char *cr_ring_claim_area(cr_ring *ring, uint64_t round, size_t bytes) {
    while (ring->held_count && ring->held[ring->first_held].round < ring->released) {
        ring->first_held = (ring->first_held + 1) % CR_SLOTS;
        ring->held_count--;
    }
    bytes = cr_round_up(bytes, 128);
    size_t offset = find_room(ring, bytes);
    if (offset == NO_ROOM)
        return NULL;
    unsigned index = (ring->first_held + ring->held_count++) % CR_SLOTS;
    ring->held[index].round = round;
    ring->held[index].offset = offset;
    ring->head = offset + bytes;
    ring->claimed_offset = (uint32_t)offset;
    return ring->area + offset;
}
