#include "shm/pair_ring.h"

#include <stdlib.h>
#include <sys/mman.h>

/* In mid-page: large arrays start just after a page does, and a copy is up to twice as slow if its target's
 * place in a page is just after its source's. */
#define BUFFER_OFFSET (sizeof(cr_pair_header) / 4096 * 4096 + 2048)

_Static_assert(BUFFER_OFFSET >= sizeof(cr_pair_header), "the buffer follows the slots");

size_t cr_pair_ring_bytes(cr_pair_shape shape) {
    return cr_round_up(BUFFER_OFFSET + shape.buffer_bytes + shape.area_bytes, cr_page_bytes());
}

cr_pair_ring *cr_pair_ring_open(const cr_job *job, cr_pair_shape shape, uint64_t offset, bool writer) {
    if (writer && !cr_reserve(job->fd, offset, sizeof(cr_pair_header)))
        return NULL;
    cr_pair_ring *ring = malloc(sizeof *ring);
    char *base = ring ? cr_map(job->fd, offset, cr_pair_ring_bytes(shape)) : NULL;
    if (!base) {
        free(ring);
        return NULL;
    }
    *ring = (cr_pair_ring){.header = (cr_pair_header *)base,
                           .buffer = base + BUFFER_OFFSET,
                           .area = base + BUFFER_OFFSET + shape.buffer_bytes,
                           .shape = shape,
                           .offset = offset};
    return ring;
}

void cr_pair_ring_close(cr_pair_ring *ring) {
    if (ring)
        munmap(ring->header, cr_pair_ring_bytes(ring->shape));
    free(ring);
}

bool cr_pair_ring_reserve_area(cr_pair_ring *ring, const cr_job *job) {
    return ring->has_area = cr_reserve(job->fd, ring->offset, cr_pair_ring_bytes(ring->shape));
}

bool cr_pair_ring_refresh(cr_pair_ring *ring) {
    uint64_t released = atomic_load_explicit(&ring->header->released, memory_order_acquire);
    for (; ring->released < released; ring->released++)
        ring->used -= ring->lengths[ring->released % CR_PAIR_SLOTS];
    return released == ring->position;
}

static bool has_room(const cr_pair_ring *ring, size_t length) {
    return ring->position - ring->released < CR_PAIR_SLOTS && ring->used + length <= ring->shape.area_bytes;
}

cr_packet *cr_pair_ring_claim(cr_pair_ring *ring, size_t *bytes) {
    size_t fitting = cr_min(*bytes, ring->shape.area_bytes - ring->head), length = cr_round_up(fitting, 128);
    if (!has_room(ring, length)) {
        cr_pair_ring_refresh(ring);
        if (!has_room(ring, length))
            return NULL;
    }
    cr_packet *slot = &ring->header->slots[ring->position % CR_PAIR_SLOTS];
    ring->lengths[ring->position % CR_PAIR_SLOTS] = (uint32_t)length;
    if (length) {
        slot->chunk.offset = (uint32_t)ring->head;
        slot->chunk.bytes = (uint32_t)(*bytes = fitting);
        ring->used += length;
        ring->head = ring->head + length == ring->shape.area_bytes ? 0 : ring->head + length;
    }
    return slot;
}
