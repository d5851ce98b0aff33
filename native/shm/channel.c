#include "shm/channel.h"

#include <stdlib.h>
#include <sys/mman.h>

static size_t slots_offset(int size) {
    return cr_round_up(sizeof(cr_group_header) + (size_t)size * sizeof(cr_member), 4096);
}

/* The buffers start in mid-page to avoid 4K aliasing: large arrays start just after a page boundary, and a
 * copy is up to twice as slow if its target's offset in a page is just after its source's. */
static size_t rings_offset(int size) {
    return cr_round_up(slots_offset(size) + CR_SLOTS * (size_t)size * sizeof(cr_slot), 4096) + 2048;
}

size_t cr_channel_bytes(int size, size_t ring_bytes, size_t pair_bytes) {
    return rings_offset(size) + (size_t)size * (ring_bytes + (size_t)size * pair_bytes);
}

bool cr_channel_open(cr_channel *channel) {
    int fd = channel->job->fd, size = channel->size;
    if (!cr_reserve(fd, channel->offset, rings_offset(size)))
        return false;
    char *base =
        cr_map(fd, channel->offset, cr_channel_bytes(size, channel->ring_bytes, channel->pair_bytes));
    if (!base)
        return false;
    if (!(channel->swapped = calloc((size_t)size, sizeof(bool)))) {
        munmap(base, cr_channel_bytes(size, channel->ring_bytes, channel->pair_bytes));
        return false;
    }
    channel->header = (cr_group_header *)base;
    channel->self = &channel->header->members[channel->rank];
    channel->slots = (cr_slot *)(base + slots_offset(size));
    channel->rings = base + rings_offset(size);
    channel->pairs = channel->rings + (size_t)size * channel->ring_bytes;
    channel->round = CR_FIRST_ROUND;
    cr_ring_init(&channel->ring, channel->slots + channel->rank, (size_t)size,
                 channel->rings + (size_t)channel->rank * channel->ring_bytes, channel->ring_bytes);
    channel->ring.compact = true;
    return true;
}

void cr_channel_close(cr_channel *channel) {
    cr_channel_set_state(channel, CR_MEMBER_CLOSED);
    free(channel->swapped);
    munmap(channel->header, cr_channel_bytes(channel->size, channel->ring_bytes, channel->pair_bytes));
}

/* Buffers are reserved at their first use, by a rank that uses them: an idle group costs little, and the
 * pages come from that rank's memory node. */
static bool reserve(cr_channel *channel, const char *start, size_t bytes) {
    uint64_t offset = channel->offset + (uint64_t)(start - (char *)channel->header);
    bool reserved = cr_reserve(channel->job->fd, offset, bytes);
    channel->lacking =
        reserved ? 0 : cr_channel_bytes(channel->size, channel->ring_bytes, channel->pair_bytes);
    return reserved;
}

bool cr_channel_reserve_pairs(cr_channel *channel) {
    for (int peer = 0; peer < channel->size; peer++)
        if (peer != channel->rank &&
            !(reserve(channel, cr_channel_outbox(channel, peer), channel->pair_bytes) &&
              reserve(channel, cr_channel_inbox(channel, peer), channel->pair_bytes)))
            return false;
    return channel->pairs_reserved = true;
}

char *cr_channel_claim_slowly(cr_channel *channel, size_t bytes) {
    if (bytes > CR_INLINE_BYTES && !channel->ring_reserved) {
        if (!reserve(channel, channel->ring.area, channel->ring_bytes))
            return NULL;
        channel->ring_reserved = true;
    }
    uint64_t lowest = channel->round;
    for (int member = 0; member < channel->size; member++) {
        uint64_t released =
            atomic_load_explicit(&channel->header->members[member].released, memory_order_acquire);
        if (released < lowest && member != channel->rank) {
            lowest = released;
            channel->awaited = member;
        }
    }
    cr_ring_release(&channel->ring, lowest);
    return cr_ring_claim(&channel->ring, channel->round, bytes);
}

void cr_channel_wake(cr_channel *channel, uint64_t events) {
    for (int member = 0; member < channel->size; member++)
        if (member != channel->rank)
            cr_doorbell_notify(channel->job, channel->world_ranks[member], events);
}

bool cr_channel_awaits_cpu(const cr_channel *channel, int cpu) {
    for (int member = 0; member < channel->size; member++)
        if (cr_job_cpu_of(channel->job, channel->world_ranks[member]) == cpu &&
            !cr_slot_holds(cr_channel_slot(channel, member), channel->round))
            return true;
    return false;
}

bool cr_channel_start_call(cr_channel *channel, uint64_t number, const cr_call *call) {
    cr_member *self = channel->self;
    atomic_store_explicit(&self->started, number, memory_order_relaxed);
    cr_job_show_call(channel->job, channel->id, number, call);
    if (self->calls[channel->shown].signature == call->signature)
        return true;
    channel->shown ^= CR_SHOWN_FLAG;
    self->calls[channel->shown] = *call;
    return false;
}

void cr_channel_set_state(cr_channel *channel, uint32_t state) {
    atomic_fetch_or(&channel->self->state, state);
    atomic_fetch_add(&channel->header->changes, 1);
    if (cr_anyone_sleeps(channel->job))
        cr_channel_wake(channel, CR_EVERY_EVENT);
}

bool cr_channel_member_lost(const cr_channel *channel, int member, uint32_t states, cr_fault *fault) {
    const cr_member *peer = &channel->header->members[member];
    /* The departure first: what the member recorded before it went is then visible, and says more. */
    cr_fault_kind departure = cr_job_departure(channel->job, channel->world_ranks[member]);
    uint32_t state = atomic_load_explicit(&peer->state, memory_order_acquire);
    if (state & CR_MEMBER_FAULTED) {
        *fault = peer->fault;
    } else if (departure || (state & (states | CR_MEMBER_CLOSED))) {
        fault->kind = departure ? departure : CR_FAULT_CLOSED;
        fault->peer = channel->world_ranks[member];
    } else {
        return false;
    }
    return true;
}

static bool never_finishes(const cr_channel *channel, int member, uint64_t number, cr_fault *fault) {
    const cr_member *peer = &channel->header->members[member];
    bool never_issued = (atomic_load_explicit(&peer->state, memory_order_acquire) & CR_MEMBER_ISSUED_ALL) &&
                        peer->last_number < number;
    return cr_channel_member_lost(channel, member, never_issued ? CR_MEMBER_ISSUED_ALL : 0, fault) &&
           atomic_load_explicit(&peer->finished, memory_order_acquire) < number;
}

/* A rank that merely left may have done so because of what went wrong elsewhere. */
static int weight(cr_fault_kind kind) {
    return kind == CR_FAULT_NONE ? 0 : kind == CR_FAULT_LEFT || kind == CR_FAULT_CLOSED ? 1 : 2;
}

bool cr_channel_call_doomed(const cr_channel *channel, uint64_t number, cr_fault *fault) {
    const cr_fault blank = *fault;
    for (int member = 0; member < channel->size; member++) {
        cr_fault found = blank;
        if (member != channel->rank && never_finishes(channel, member, number, &found) &&
            weight(found.kind) > weight(fault->kind))
            *fault = found;
    }
    return fault->kind != CR_FAULT_NONE;
}
