/* What the buffered reductions share. */
#ifndef COLLRT_REDUCE_H
#define COLLRT_REDUCE_H

#include "coll/round.h"
#include "kernels/properties.h"

/* Waits for a round. If other members began the zero-copy algorithm, all restart with this one. */
static inline cr_step cr_await_operands(cr_op *op) {
    cr_step step = cr_await_all(op);
    return step == CR_FINISHED && (op->run.at.any_flags & CR_FLAG_HEAP) ? cr_restart(op, op->run.algorithm)
                                                                        : step;
}

static inline void cr_operands_in_inboxes(cr_group *group) {
    for (int member = 0; member < group->channel.size; member++)
        group->bases[member] = cr_channel_inbox(&group->channel, member);
}

/* Reduces the group's first `count` sources into `target`, which may be the first of them. Hardware
 * prefetchers follow only a few streams, so long sources are taken a batch at a time. */
static inline void cr_reduce_many(cr_group *group, cr_reduce_fn *kernel, char *target, int count,
                                  size_t bytes) {
    enum { BATCH = 8, LONG_BYTES = 512 };
    const char **sources = group->sources;
    bool batches = count > BATCH && bytes >= LONG_BYTES && cr_resumable(group->kernels, kernel);
    for (; batches && count > BATCH; count -= BATCH - 1) {
        cr_reduce_in_default_mode(kernel, &target, 1, sources, BATCH, bytes);
        sources += BATCH - 1;
        *sources = target;
    }
    cr_reduce_in_default_mode(kernel, &target, 1, sources, count, bytes);
}

static inline bool cr_wants_result(const cr_op *op) {
    return op->root == CR_ANY_RANK || op->root == op->group->channel.rank;
}

/* The member's share when `whole` is cut evenly, at cache lines. */
static inline cr_range cr_slice(cr_range whole, int size, int member) {
    size_t share = cr_round_up((whole.bytes + (size_t)size - 1) / (size_t)size, 64);
    return cr_range_within(whole.start + whole.bytes, whole.start + (size_t)member * share, share);
}

#endif
