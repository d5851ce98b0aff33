/* broadcast: the root writes each byte once, into its ring, and every receiver copies it out.
 *
 * Cost per member: N copied, and a round for each post_bytes. A single copy (CMA) would cost receivers more.
 *
 * A broadcast waits for every member only if it differs from the call before it. In any mismatch some
 * member's call does differ, so that member finds it, while a run of equal broadcasts lets the root get
 * ahead of its receivers. */
#include "coll/move.h"

static bool is_root(const cr_op *op) {
    return op->root == op->group->channel.rank;
}

static bool post(cr_op *op, size_t chunk_bytes) {
    return cr_move_post_stream(op, is_root(op) ? cr_move_unfinished(op) : 0, chunk_bytes);
}

cr_step cr_await_root(cr_op *op) {
    if (!op->run.repeats && !op->run.at.chunk)
        return cr_await_all(op);
    if (!is_root(op))
        return cr_await(op, op->root);
    cr_channel_wake_early(&op->group->channel);
    return CR_FINISHED;
}

static const cr_span *stream_from(const cr_op *op, int peer) {
    return peer == op->root ? op->recv : NULL;
}

CR_HOT_SHARED cr_step cr_broadcast(cr_op *op) {
    cr_route route = {
        .chunk_bytes = op->group->tuning.post_bytes,
        .post = post,
        .await = cr_await_root,
        .stream_from = stream_from,
        .locate = cr_move_payload,
    };
    return cr_move(op, &route);
}
