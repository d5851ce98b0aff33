#include "shm/inbox.h"

#include <sys/mman.h>

/* A stamp is the number of times that the slot has been used, then the sender's rank, then its state. */
enum { FREE, CLAIMED, PUBLISHED, STATE_BITS = 2, LAP_SHIFT = 16 };

_Static_assert(CR_MAX_RANKS << STATE_BITS <= 1 << LAP_SHIFT, "a stamp holds any rank");
_Static_assert(sizeof(cr_inbox_header) <= 4096, "the header is one page");

static uint64_t free_stamp(cr_inbox_shape shape, uint64_t position) {
    return position >> __builtin_ctzll(shape.slots) << LAP_SHIFT;
}

size_t cr_inbox_bytes(cr_inbox_shape shape) {
    size_t page = cr_page_bytes();
    return page + cr_round_up(shape.slots * (sizeof(cr_packet) + shape.payload_bytes), page);
}

CR_NOINLINE bool cr_inbox_open(cr_inbox *inbox, const cr_job *job, cr_inbox_shape shape, uint64_t offset) {
    char *base = cr_reserve(job->fd, offset, sizeof(cr_inbox_header))
                     ? cr_map(job->fd, offset, cr_inbox_bytes(shape))
                     : NULL;
    if (!base)
        return false;
    cr_packet *slots = (cr_packet *)(base + cr_page_bytes());
    *inbox = (cr_inbox){(cr_inbox_header *)base, slots, (char *)(slots + shape.slots), offset, 0};
    return true;
}

void cr_inbox_close(cr_inbox *inbox, cr_inbox_shape shape) {
    if (inbox->header)
        munmap(inbox->header, cr_inbox_bytes(shape));
}

static bool reserve_once(const cr_inbox *inbox, const cr_job *job, _Atomic bool *reserved, const void *start,
                         size_t bytes) {
    if (atomic_load_explicit(reserved, memory_order_acquire))
        return true;
    if (!cr_reserve(job->fd, inbox->offset + (uint64_t)((const char *)start - (char *)inbox->header), bytes))
        return false;
    atomic_store(reserved, true);
    return true;
}

cr_packet *cr_inbox_claim(cr_inbox *inbox, const cr_job *job, cr_inbox_shape shape, bool with_payload) {
    cr_inbox_header *header = inbox->header;
    if (!reserve_once(inbox, job, &header->has_slots, inbox->slots, shape.slots * sizeof(cr_packet)) ||
        (with_payload && !reserve_once(inbox, job, &header->has_payloads, inbox->payloads,
                                       shape.slots * shape.payload_bytes)))
        return NULL;
    for (;;) {
        uint64_t position = atomic_load(&header->tail), vacant = free_stamp(shape, position), found = vacant;
        cr_packet *slot = &inbox->slots[position & (shape.slots - 1)];
        bool claimed = atomic_compare_exchange_strong(&slot->stamp, &found,
                                                      vacant | (uint64_t)job->rank << STATE_BITS | CLAIMED);
        if (found < vacant)
            return NULL;
        /* Every sender moves the tail past a taken slot, since the one that took it may have died. */
        atomic_compare_exchange_strong(&header->tail, &position, position + 1);
        if (claimed)
            return slot;
    }
}

void cr_inbox_publish(cr_packet *slot) {
    uint64_t stamp = atomic_load_explicit(&slot->stamp, memory_order_relaxed);
    atomic_store_explicit(&slot->stamp, stamp - CLAIMED + PUBLISHED, memory_order_release);
}

const cr_packet *cr_inbox_peek(cr_inbox *inbox, const cr_job *job, cr_inbox_shape shape, int *sender) {
    *sender = CR_ANY_RANK;
    if (!atomic_load_explicit(&inbox->header->has_slots, memory_order_acquire))
        return NULL;
    for (;;) {
        cr_packet *slot = &inbox->slots[inbox->head & (shape.slots - 1)];
        uint64_t stamp = atomic_load_explicit(&slot->stamp, memory_order_acquire);
        unsigned state = stamp & ((1 << STATE_BITS) - 1);
        *sender = state == FREE ? CR_ANY_RANK : (int)(stamp % (1 << LAP_SHIFT) >> STATE_BITS);
        if (state == PUBLISHED)
            return slot;
        if (state == FREE || !cr_job_departure(job, *sender))
            return NULL;
        if (atomic_load(&slot->stamp) == stamp) /* it may have published just before it went */
            cr_inbox_release(inbox, shape);
    }
}

void cr_inbox_release(cr_inbox *inbox, cr_inbox_shape shape) {
    atomic_store_explicit(&inbox->slots[inbox->head & (shape.slots - 1)].stamp,
                          free_stamp(shape, inbox->head + shape.slots), memory_order_release);
    inbox->head++;
}
