#include "shm/channel.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define KEPT_BYTES ((size_t)128 << 10) /* of buffers, for each member of a closed group */

static size_t slots_offset(int size) {
    return cr_round_up(cr_channel_ranks_offset(size) + (size_t)size * sizeof(int32_t), 4096);
}

static size_t tree_offset(int size) {
    return cr_round_up(slots_offset(size) + CR_SLOTS * (size_t)size * sizeof(cr_slot), 4096);
}

/* The buffers start in mid-page to avoid 4K aliasing: large arrays start just after a page boundary, and a
 * copy is up to twice as slow if its target's offset in a page is just after its source's. */
static size_t rings_offset(int size) {
    return cr_round_up(tree_offset(size) + cr_tree_bytes(size), 4096) + 2048;
}

/* Buffers a power of two apart map to the same cache sets, and a reduction reads one from every member. With
 * more members than a set has ways, they are padded. Rows of pair buffers have an odd length for that reason.
 */
static size_t stride(int size, size_t bytes) {
    return bytes + (size > 8 ? 384 : 0);
}

size_t cr_channel_bytes(int size, size_t ring_bytes, size_t pair_bytes) {
    return rings_offset(size) +
           (size_t)size * (2 * stride(size, ring_bytes) + ((size_t)size | 1) * stride(size, pair_bytes));
}

static size_t mapped_bytes(const cr_channel *channel) {
    return cr_channel_bytes(channel->size, channel->ring_bytes, channel->pair_bytes);
}

bool cr_channel_open(cr_channel *channel) {
    int fd = channel->job->fd, size = channel->size;
    if (!cr_reserve(fd, channel->offset, slots_offset(size)))
        return false;
    char *base = cr_map(fd, channel->offset, mapped_bytes(channel));
    if (!base)
        return false;
    if (!(channel->peers = calloc((size_t)size, sizeof(cr_peer_buffers)))) {
        munmap(base, mapped_bytes(channel));
        return false;
    }
    channel->header = (cr_group_header *)base;
    channel->self = &channel->header->members[channel->rank];
    channel->slots = (cr_slot *)(base + slots_offset(size));
    channel->tree.summaries = (cr_summary *)(base + tree_offset(size));
    channel->ring_stride = stride(size, channel->ring_bytes);
    channel->pair_stride = stride(size, channel->pair_bytes);
    channel->rings = base + rings_offset(size);
    channel->staging = channel->rings + (size_t)size * channel->ring_stride;
    channel->pairs = channel->staging + (size_t)size * channel->ring_stride;
    return true;
}

/* The rounds go on from where the group before ended, so that no slot needs clearing. */
void cr_channel_enter(cr_channel *channel, uint64_t id) {
    cr_member *self = channel->self;
    channel->id = id;
    channel->round = cr_max(atomic_load_explicit(&self->released, memory_order_relaxed), CR_FIRST_ROUND);
    channel->shown = 0;
    channel->awaited = 0;
    channel->lacking = 0;
    self->calls[0].signature = 0;
    for (int peer = 0; peer < channel->size; peer++)
        channel->peers[peer].swapped = false;
    cr_ring_init(&channel->ring, channel->slots + channel->rank, (size_t)channel->size,
                 channel->rings + (size_t)channel->rank * channel->ring_stride, channel->ring_bytes,
                 channel->round);
}

void cr_channel_leave(cr_channel *channel) {
    cr_channel_set_state(channel, CR_MEMBER_CLOSED |
                                      (channel->buffers_reserved > KEPT_BYTES ? CR_MEMBER_HOLDS_MUCH : 0));
}

bool cr_channel_renew(cr_channel *channel) {
    cr_member *members = channel->header->members, *end = members + channel->size;
    for (const cr_member *each = members; each < end; each++)
        if ((each->state & CR_MEMBER_SPOILS) || each->released != members->released)
            return false;
    for (cr_member *each = members; each < end; each++) {
        atomic_store_explicit(&each->started, 0, memory_order_relaxed);
        atomic_store_explicit(&each->finished, 0, memory_order_relaxed);
        atomic_store_explicit(&each->state, 0, memory_order_relaxed);
        atomic_store_explicit(&each->shrinks_entered, 0, memory_order_relaxed);
        atomic_store_explicit(&each->shrink_verdict, 0, memory_order_relaxed);
    }
    atomic_store_explicit(&channel->header->changes, 0, memory_order_relaxed);
    return true;
}

void cr_channel_close(cr_channel *channel) {
    free(channel->peers);
    munmap(channel->header, mapped_bytes(channel));
}

static bool reserve(cr_channel *channel, const char *start, size_t bytes) {
    uint64_t offset = channel->offset + (uint64_t)(start - (char *)channel->header);
    bool reserved = cr_reserve(channel->job->fd, offset, bytes);
    channel->lacking = reserved ? 0 : mapped_bytes(channel);
    return reserved;
}

bool cr_channel_reserve_slots(cr_channel *channel) {
    int size = channel->size, leaves = channel->tree.leaves;
    size_t bytes = tree_offset(size) - slots_offset(size) + (leaves ? cr_tree_bytes(leaves) : 0);
    return channel->has_slots = size == 1 || reserve(channel, (char *)channel->slots, bytes);
}

/* Reserves the first `bytes` of one or two buffers of that capacity, doubling so that it is seldom needed.
 * `reserved` becomes SIZE_MAX once they are whole. */
static bool grow(cr_channel *channel, size_t *reserved, const char *first, const char *second, size_t bytes,
                 size_t capacity) {
    if (bytes <= *reserved)
        return true;
    size_t wanted = 2048;
    while (wanted < cr_min(bytes, capacity))
        wanted *= 2;
    wanted = cr_min(wanted, capacity);
    if (!reserve(channel, first, wanted) || (second && !reserve(channel, second, wanted)))
        return false;
    channel->buffers_reserved += wanted - *reserved;
    *reserved = wanted < capacity ? wanted : SIZE_MAX;
    return true;
}

CR_COLD bool cr_channel_grow_pair(cr_channel *channel, int peer, size_t bytes) {
    return grow(channel, &channel->peers[peer].pair_reserved, cr_channel_outbox(channel, peer),
                cr_channel_inbox(channel, peer), bytes, channel->pair_bytes);
}

CR_COLD bool cr_channel_grow_pairs(cr_channel *channel, size_t bytes) {
    size_t least = SIZE_MAX;
    for (int peer = 0; peer < channel->size; peer++) {
        if (peer == channel->rank)
            continue;
        if (!cr_channel_grow_pair(channel, peer, bytes))
            return false;
        least = cr_min(least, channel->peers[peer].pair_reserved);
    }
    channel->pairs_reserved = least;
    return true;
}

bool cr_channel_reserve_staging(cr_channel *channel, int owner, cr_staging kind, size_t bytes) {
    return grow(channel, &channel->peers[owner].staging_reserved[kind],
                cr_channel_staging(channel, owner, kind, 0), cr_channel_staging(channel, owner, kind, 1),
                bytes, channel->ring_bytes / 4);
}

static uint64_t released_by_counters(cr_channel *channel) {
    uint64_t lowest = channel->round;
    for (int member = 0; member < channel->size; member++) {
        uint64_t released =
            atomic_load_explicit(&channel->header->members[member].released, memory_order_acquire);
        if (released < lowest && member != channel->rank) {
            lowest = released;
            channel->awaited = member;
        }
    }
    return lowest;
}

/* A round's summary shows that all members are done with the rounds before it. That always frees enough: the
 * previous round's payload fills at most a quarter of the ring. */
static uint64_t released_by_summaries(cr_channel *channel) {
    uint64_t released = channel->ring.released;
    while (cr_tree_peek(&channel->tree, released + 1))
        released++;
    channel->awaited = CR_ANY_RANK;
    channel->awaited_round = released + 1;
    return released;
}

CR_NOINLINE char *cr_channel_claim_slowly(cr_channel *channel, size_t bytes) {
    cr_ring *ring = &channel->ring;
    if (bytes > CR_INLINE_BYTES &&
        !grow(channel, &channel->ring_reserved, ring->area, NULL, ring->head + bytes, channel->ring_bytes))
        return NULL;
    cr_ring_release(ring,
                    channel->tree.leaves ? released_by_summaries(channel) : released_by_counters(channel));
    return cr_ring_claim(ring, channel->round, bytes);
}

int cr_channel_straggler(const cr_channel *channel) {
    if (channel->awaited != CR_ANY_RANK)
        return channel->world_ranks[channel->awaited];
    const cr_slot *slots = channel->slots + channel->awaited_round % CR_SLOTS * (size_t)channel->size;
    int member = channel->rank;
    for (int left = channel->size - 1; left > 0; left--) {
        member = (member + 1) % channel->size;
        if (!cr_slot_holds(&slots[member], channel->awaited_round))
            break;
    }
    return channel->world_ranks[member];
}

CR_NOINLINE void cr_channel_wake(cr_channel *channel, uint64_t events) {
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
    /* Calls of different names, such as all_reduce and functional.all_reduce, may share a signature. */
    const cr_call *last = &self->calls[channel->shown];
    if (last->signature == call->signature && !memcmp(last->name, call->name, sizeof(uint64_t)))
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
