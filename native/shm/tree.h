/* A combining tree, which tells a large group that a round is complete in O(P) cache-line transfers.
 *
 * After publishing its slot, a member increments its leaf's counter. The last to arrive at a leaf merges that
 * leaf's slots into a digest and increments the root's counter. The last to arrive there merges the digests
 * and publishes the round's summary, the only line that the others poll. No member has a fixed role, so the
 * tree adds no context switch when ranks share cores. A leaf is consecutive members of one cache domain. */
#ifndef COLLRT_TREE_H
#define COLLRT_TREE_H

#include "shm/layout.h"

/* What some slots of one round say together. */
typedef struct {
    uint64_t signature, extra_sum, extra_max;
    uint16_t any_flags, all_flags;
    bool mixed; /* their signatures differ */
} cr_digest;

typedef struct {
    CR_APART _Atomic uint32_t arrivals;
    cr_digest digest; /* a leaf's */
} cr_tree_node;

typedef struct {
    CR_APART _Atomic uint64_t round;
    cr_digest digest;
    char payload[CR_INLINE_BYTES]; /* for the last member to fill, if its algorithm wants to */
} cr_summary;

/* One member's view. In shared memory, CR_SLOTS summaries are followed by CR_SLOTS sets of nodes. */
typedef struct {
    int leaves;             /* 0 if the group has no tree */
    int leaf, first, count; /* this member's leaf, and the members in it */
    cr_summary *summaries;
} cr_tree;

static inline size_t cr_tree_bytes(int leaves) {
    return CR_SLOTS * (sizeof(cr_summary) + (1 + (size_t)leaves) * sizeof(cr_tree_node));
}

/* Counts a member that has published its slot among `slots`. The last one gets the summary with its digest,
 * may read every slot, and must publish it before it waits for anything. The others get NULL. */
cr_summary *cr_tree_arrive(const cr_tree *tree, uint64_t round, const cr_slot *slots);

static inline void cr_tree_publish(cr_summary *summary, uint64_t round) {
    /* Hands over the summary and, through the counters, all that any member did before it arrived. */
    atomic_store_explicit(&summary->round, round, memory_order_release);
}

/* NULL until every member has published its slot for that round. */
static inline const cr_summary *cr_tree_peek(const cr_tree *tree, uint64_t round) {
    const cr_summary *summary = &tree->summaries[round % CR_SLOTS];
    return atomic_load_explicit(&summary->round, memory_order_acquire) == round ? summary : NULL;
}

#endif
