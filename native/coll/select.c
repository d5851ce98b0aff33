/* Picks a call's algorithm. The choice depends only on what all members know, except for whether their arrays
 * are in the shared heap, which the first round settles. */
#include "coll/algorithms.h"
#include "coll/scan.h"
#include "coll/self_describing.h"

static size_t longest_stream(const cr_op *op, cr_span *streams, int count) {
    size_t longest = 0;
    for (int member = 0; member < count; member++)
        longest = cr_max(longest, cr_stream_bytes(op, cr_stream(op, streams, member)));
    return longest;
}

/* A chain over the topology, if the call is large enough and a stage can go on from another's result. */
static CR_NOINLINE cr_algorithm *select_chain(const cr_op *op) {
    const cr_group *group = op->group;
    size_t total = op->run.longest;
    const cr_span *own = op->send;
    if (op->call.kind == CR_REDUCE_SCATTER) {
        for (int member = 0; member < group->channel.size; member++)
            if (op->width > 1 || op->send[member].bytes != op->run.longest)
                return NULL;
        total *= (size_t)group->channel.size;
        own += group->channel.rank;
    }
    if (total <= group->tuning.oneshot_bytes || total < group->tuning.socket_bytes)
        return NULL;
    for (int index = 0; index < op->width; index++)
        if (!cr_resumable(group->kernels, own[index].reduce))
            return NULL;
    /* A chain takes a round per stage to fill, so it needs at least as many tiles as stages. */
    if (group->domains.count > 1 && total >= (size_t)group->domains.count * group->tuning.tile_bytes)
        return cr_allreduce_chain_domains;
    return group->sockets.count > 1 ? cr_allreduce_chain_sockets : NULL;
}

cr_algorithm *cr_select_buffered_reduction(const cr_op *op) {
    const cr_tuning *tuning = &op->group->tuning;
    if (op->call.kind == CR_REDUCE_SCATTER)
        return cr_reduce_scatter;
    if (op->run.longest > tuning->oneshot_bytes)
        return tuning->tree ? cr_allreduce_sliced : cr_allreduce_twoshot;
    return tuning->tree && op->call.kind == CR_ALL_REDUCE ? cr_allreduce_tree : cr_allreduce_oneshot;
}

static bool in_shared_heap(const cr_op *op, const cr_span *spans, size_t count) {
    return cr_rendezvous_kind(op, spans, count, op->run.longest, SIZE_MAX);
}

static cr_algorithm *select_reduction(cr_op *op, int streams) {
    const cr_tuning *tuning = &op->group->tuning;
    size_t width = (size_t)op->width, spans = width * (size_t)streams;
    op->run.longest = longest_stream(op, op->send, streams);
    cr_algorithm *chain =
        op->group->domains.count > 1 || op->group->sockets.count > 1 ? select_chain(op) : NULL;
    if (chain)
        return chain;
    /* Peers write into the output too, except in a reduce_scatter. */
    bool whole = op->call.kind != CR_REDUCE_SCATTER;
    if (op->run.longest >= tuning->heap_bytes &&
        (whole ? 2 * width : spans) * sizeof(uint64_t) <= tuning->post_bytes &&
        in_shared_heap(op, op->send, spans) &&
        (!whole || op->recv == op->send || !cr_wants_result(op) || in_shared_heap(op, op->recv, width)))
        return cr_allreduce_zerocopy;
    return cr_select_buffered_reduction(op);
}

bool cr_should_stream(const cr_op *op, int streams, size_t bytes) {
    if (bytes < op->group->tuning.streaming_bytes)
        return false;
    const cr_span *longest = op->recv;
    for (const cr_span *span = op->recv; span < cr_stream(op, op->recv, streams); span++)
        if (span->bytes > longest->bytes)
            longest = span;
    /* The kernel clears a new page through the cache, so a fresh output is best written there too. */
    return longest->bytes && cr_resident(longest->data + longest->bytes / 2);
}

static cr_step alone(cr_op *op) {
    cr_run_locally(op, 0, 1);
    return CR_FINISHED;
}

cr_algorithm *cr_select(cr_op *op) {
    int size = op->group->channel.size;
    if (size == 1)
        return alone;
    if (op->length_prefixed && cr_length_prefixed_fits(op))
        return cr_length_prefixed;
    switch ((cr_kind)op->call.kind) {
    case CR_ALL_REDUCE:
    case CR_REDUCE:
        return select_reduction(op, 1);
    case CR_REDUCE_SCATTER:
        op->run.streaming = cr_should_stream(op, 1, 2 * cr_stream_bytes(op, op->recv));
        return select_reduction(op, size);
    case CR_SCAN:
    case CR_EXSCAN:
        op->run.longest = op->send->bytes;
        return op->run.longest <= op->group->tuning.scan_bytes ? cr_scan_oneshot : cr_allreduce_twoshot;
    case CR_ALL_GATHER:
        op->run.longest = longest_stream(op, op->recv, size);
        op->run.streaming = cr_should_stream(op, size, op->bytes);
        return cr_allgather;
    case CR_BROADCAST:
        op->run.longest = cr_stream_bytes(op, op->recv);
        op->run.streaming = cr_should_stream(op, 1, op->bytes);
        if (op->group->sockets.count > 1 && op->run.longest >= op->group->tuning.socket_bytes)
            return cr_broadcast_relay;
        return op->run.longest >= op->group->tuning.broadcast_bytes && op->width == 1 ? cr_broadcast_pair
                                                                                      : cr_broadcast;
    case CR_BARRIER:
        return cr_barrier;
    default:
        op->run.streaming = cr_should_stream(op, size, op->bytes);
        return cr_alltoall;
    }
}
