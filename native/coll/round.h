/* A round, the unit of every algorithm: publish a slot, wait for the peers' slots, check their signatures. */
#ifndef COLLRT_ROUND_H
#define COLLRT_ROUND_H

#include "coll/stream.h"

/* The peers in turn, from the next rank on, so that members do not all start with the same one. */
static inline int cr_nth_peer(const cr_channel *channel, int index) {
    int peer = channel->rank + 1 + index;
    return peer < channel->size ? peer : peer - channel->size;
}

/* The `index` at which `member` comes to this rank. */
static inline int cr_own_turn(const cr_channel *channel, int member) {
    int index = channel->rank - member - 1;
    return index < 0 ? index + channel->size : index;
}

/* The first half of cr_post. In a group with a tree, cr_channel_arrive must follow. */
static inline void cr_post_slot(cr_op *op, uint32_t flags, uint64_t extra, int phase) {
    cr_cursor *at = &op->run.at;
    cr_channel_post(&op->group->channel, op->call.signature, flags, extra);
    at->posted = at->any_flags = at->all_flags = flags;
    at->extra_sum = at->extra_max = extra;
    at->peer = 0;
    at->phase = phase;
}

/* Publishes what was claimed, and enters `phase`. Flags have 16 bits. */
static inline void cr_post(cr_op *op, uint32_t flags, uint64_t extra, int phase) {
    cr_channel *channel = &op->group->channel;
    cr_post_slot(op, flags, extra, phase);
    cr_summary *summary = channel->tree.leaves ? cr_channel_arrive(channel) : NULL;
    if (summary)
        cr_channel_complete(channel, summary);
}

/* CR_FINISHED once the member's slot is there, belongs to the same call, and is counted in the cursor. */
cr_step cr_await(cr_op *op, int member);
cr_step cr_await_all(cr_op *op);
/* For a broadcast, whose root may run ahead; see broadcast.c. */
cr_step cr_await_root(cr_op *op);

/* Restarts the call with that algorithm, from the next round. */
cr_step cr_restart(cr_op *op, cr_algorithm *algorithm);
/* Breaks the group if a member will never finish this call. */
bool cr_doomed(cr_op *op);
/* Ends a call in which peers' arrays were read in place. An owner that gave up may have changed them. */
cr_step cr_confirm(cr_op *op);

/* How peers can access these spans in place, given their average size: CR_FLAG_HEAP, CR_FLAG_CMA or 0. */
uint32_t cr_rendezvous_kind(const cr_op *op, const cr_span *spans, size_t count, size_t average,
                            size_t cma_bytes);
/* The span's address for that kind of rendezvous. Marks the op as exposed. */
uint64_t cr_expose(cr_op *op, uint32_t kind, const cr_span *span);

/* An array in a peer's memory. */
typedef struct {
    int world_rank;
    uint32_t kind;
    uint64_t address;
} cr_remote;

/* Single copies from or to a peer's array; false if the system denies it. */
bool cr_remote_read(cr_job *job, cr_remote remote, char *own, size_t bytes, cr_copy_fn *copy);
bool cr_remote_write(cr_job *job, cr_remote remote, char *own, size_t bytes, cr_copy_fn *copy);

#endif
