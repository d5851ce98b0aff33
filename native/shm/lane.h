/* A ring from one rank to one other, for point-to-point messages. Its place in the arena follows from the
 * two ranks, so either side can open it first, and it costs nothing until one does. */
#ifndef COLLRT_LANE_H
#define COLLRT_LANE_H

#include "shm/job.h"
#include "shm/ring.h"

#define CR_LANE_EVENTS 0 /* the channel id under which lanes announce */

typedef struct {
    cr_lane_header *header;
    cr_ring ring; /* the reader uses it only to find slots and payloads */
    uint64_t round;
} cr_lane;

/* Where the lanes end and the groups' regions may begin. */
uint64_t cr_lanes_end(int size, size_t area_bytes);
cr_lane *cr_lane_open(const cr_job *job, int writer, int reader, size_t area_bytes);
void cr_lane_close(cr_lane *lane);

static inline void cr_lane_refresh(cr_lane *lane) {
    cr_ring_release(&lane->ring, atomic_load_explicit(&lane->header->released, memory_order_acquire));
}

static inline char *cr_lane_claim(cr_lane *lane, size_t bytes) {
    char *room = cr_ring_claim(&lane->ring, lane->round, bytes);
    if (room)
        return room;
    cr_lane_refresh(lane);
    return cr_ring_claim(&lane->ring, lane->round, bytes);
}

static inline void cr_lane_post(cr_lane *lane, uint64_t signature, uint32_t flags, uint64_t extra) {
    cr_ring_publish(&lane->ring, lane->round++, signature, flags, extra);
}

static inline bool cr_lane_drained(cr_lane *lane) {
    cr_lane_refresh(lane);
    return lane->ring.released == lane->round;
}

/* For the writer of a drained lane: whether the reader could not take the last post's offer. */
static inline bool cr_lane_refused(const cr_lane *lane) {
    return atomic_load_explicit(&lane->header->refused, memory_order_relaxed) == lane->round - 1;
}

/* Tells the reader that the memory of the last post's offer may change from now on. */
static inline void cr_lane_withdraw(cr_lane *lane) {
    atomic_store(&lane->header->withdrawn, lane->round - 1);
    atomic_thread_fence(memory_order_release); /* before those changes; pairs with cr_lane_offer_stood */
}

static inline const cr_slot *cr_lane_peek(const cr_lane *lane) {
    const cr_slot *slot = cr_ring_slot(&lane->ring, lane->round);
    return cr_slot_holds(slot, lane->round) ? slot : NULL;
}

/* For the reader, after it has read what this round offered: whether that was still valid. */
static inline bool cr_lane_offer_stood(const cr_lane *lane) {
    atomic_thread_fence(memory_order_acquire); /* orders the reads of the data before the look */
    return atomic_load_explicit(&lane->header->withdrawn, memory_order_relaxed) < lane->round;
}

static inline void cr_lane_ask_help(cr_lane *lane, cr_help help) {
    lane->header->help = help;
    atomic_store_explicit(&lane->header->help_state, CR_HELP_ASKED, memory_order_release);
}

/* Takes the request back unless the writer has begun on it. Returns the state that it was in. */
static inline uint32_t cr_lane_settle_help(cr_lane *lane) {
    uint32_t state = CR_HELP_ASKED;
    atomic_compare_exchange_strong(&lane->header->help_state, &state, CR_HELP_NONE);
    return state;
}

/* For the writer: the reader's request, now its own to end, or NULL. */
static inline const cr_help *cr_lane_begin_help(cr_lane *lane) {
    if (lane->ring.released != lane->round - 1) /* it would be for an offer that was withdrawn */
        return NULL;
    uint32_t state = atomic_load_explicit(&lane->header->help_state, memory_order_relaxed);
    bool begun = state == CR_HELP_ASKED &&
                 atomic_compare_exchange_strong(&lane->header->help_state, &state, CR_HELP_BEGUN);
    return begun ? &lane->header->help : NULL;
}

static inline void cr_lane_end_help(cr_lane *lane, bool done) {
    atomic_store_explicit(&lane->header->help_state, done ? CR_HELP_DONE : CR_HELP_FAILED,
                          memory_order_release);
}

static inline void cr_lane_next_round(cr_lane *lane, bool refuse) {
    if (refuse)
        atomic_store_explicit(&lane->header->refused, lane->round, memory_order_relaxed);
    /* Orders the reads of this round, and the refusal, before the writer's next step. */
    atomic_store_explicit(&lane->header->released, ++lane->round, memory_order_release);
}

#endif
