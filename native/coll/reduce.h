/* What the buffered reductions share. */
#ifndef COLLRT_REDUCE_H
#define COLLRT_REDUCE_H

#include "coll/round.h"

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

static inline bool cr_wants_result(const cr_op *op) {
    return op->root == CR_ANY_RANK || op->root == op->group->channel.rank;
}

/* The member's share when `whole` is cut evenly, at cache lines. */
static inline cr_range cr_slice(cr_range whole, int size, int member) {
    size_t share = cr_round_up((whole.bytes + (size_t)size - 1) / (size_t)size, 64);
    return cr_range_within(whole.start + whole.bytes, whole.start + (size_t)member * share, share);
}

#endif
