/* Large all_reduce, reduce and reduce_scatter in a large group: a pipeline of tiles along a chain of stages.
 *
 * A stage is the consecutive members of one cache domain or one socket, or else the whole group. Its members
 * publish a tile in their rings, and each reduces one slice of it into the stage's buffer, starting from the
 * previous stage's running result. That keeps rank order, so the result is bitwise that of the flat
 * algorithms. The last stage's buffer holds the result, which reaches other sockets through relay.h.
 *
 * Cost, with S stages: 3 N copied or reduced per member, N sent from each stage to the next and N back to
 * each other socket, and a round for each tile and S or S + 1 more. Memory is two tiles per member. */
#include "coll/algorithms.h"
#include "coll/relay.h"

enum { POST, AWAIT };

/* A reduce_scatter is the reduction of its equal pieces laid end to end. */
static bool scatters(const cr_op *op) {
    return op->call.kind == CR_REDUCE_SCATTER;
}

static cr_range within_piece(const cr_op *op, cr_range tile, size_t member) {
    size_t piece = op->run.longest, start = cr_max(tile.start, member * piece);
    return cr_range_within(cr_min(tile.start + tile.bytes, (member + 1) * piece), start, piece);
}

static void publish_operands(const cr_op *op, cr_range tile, char *room) {
    size_t piece = op->run.longest;
    if (!scatters(op))
        cr_stream_read(op, op->send, tile, room);
    for (size_t member = tile.start / piece;
         scatters(op) && tile.bytes && member * piece < tile.start + tile.bytes; member++) {
        cr_range range = within_piece(op, tile, member);
        op->group->kernels->copy(room + (range.start - tile.start),
                                 op->send[member].data + (range.start - member * piece), range.bytes);
    }
}

static void deliver(const cr_op *op, cr_range tile, const char *result) {
    size_t rank = (size_t)op->group->channel.rank;
    cr_range own = scatters(op) ? within_piece(op, tile, rank) : tile;
    if (own.bytes && cr_wants_result(op))
        cr_stream_write(op, op->recv,
                        (cr_range){own.start - (scatters(op) ? rank * op->run.longest : 0), own.bytes},
                        result + (own.start - tile.start));
}

/* A stage's buffer is written in one round, and read by the next stage in the following round. */
static void reduce_slice(const cr_op *op, const cr_partition *stages, const cr_span *layout, cr_range tile) {
    cr_group *group = op->group;
    const cr_channel *channel = &group->channel;
    size_t round = op->run.at.chunk;
    for (cr_part part = cr_parts(op, layout, cr_own_slice(op, stages, tile)); cr_next_part(&part);) {
        size_t in_tile = part.range.start + part.in_range - tile.start;
        int count = 0;
        if (stages->own)
            group->sources[count++] =
                cr_channel_staging(channel, stages->previous, CR_STAGING_RESULT, round - 1) + in_tile;
        for (int member = stages->first; member < stages->first + stages->size; member++)
            group->sources[count++] = cr_channel_payload(channel, member) + in_tile;
        cr_reduce_many(group, layout[part.index].reduce,
                       cr_channel_staging(channel, stages->first, CR_STAGING_RESULT, round) + in_tile, count,
                       part.bytes);
    }
}

static cr_step chain(cr_op *op, const cr_partition *stages) {
    cr_group *group = op->group;
    cr_channel *channel = &group->channel;
    cr_cursor *at = &op->run.at;
    size_t total = op->run.longest * (scatters(op) ? (size_t)channel->size : 1),
           depth = (size_t)stages->count;
    cr_range tile = cr_delayed_tile(op, total, (size_t)stages->own);
    bool relays = op->call.kind == CR_ALL_REDUCE && depth > 1 && group->sockets.count > 1;
    bool remote = relays && group->sockets.own < group->sockets.count - 1;
    if (at->phase == POST) {
        bool reserved = cr_channel_reserve_staging(channel, stages->first, CR_STAGING_RESULT,
                                                   cr_min(total, group->tuning.tile_bytes)) &&
                        (!remote || cr_relay_reserve(group, total));
        char *room = reserved ? cr_channel_claim(channel, tile.bytes) : NULL;
        if (!room)
            return CR_BLOCKED;
        publish_operands(op, tile, room);
        cr_post(op, 0, 0, AWAIT);
    }
    cr_step step = cr_await_operands(op);
    if (step != CR_FINISHED)
        return step;
    cr_span pieces = {.bytes = total, .reduce = scatters(op) ? op->send[channel->rank].reduce : NULL};
    reduce_slice(op, stages, scatters(op) ? &pieces : op->send, tile);
    const char *result = cr_channel_staging(channel, stages->last, CR_STAGING_RESULT, at->chunk - 1);
    if (remote)
        cr_relay(op, result, total, depth);
    else
        deliver(op, cr_delayed_tile(op, total, depth), result);
    cr_channel_next_round(channel);
    at->phase = POST;
    return ++at->chunk < cr_tile_count(op, total) + depth + relays ? CR_ADVANCED : CR_FINISHED;
}

cr_step cr_allreduce_sliced(cr_op *op) {
    return chain(op, &(cr_partition){.count = 1, .size = op->group->channel.size});
}

cr_step cr_allreduce_chain_sockets(cr_op *op) {
    return chain(op, &op->group->sockets);
}

cr_step cr_allreduce_chain_domains(cr_op *op) {
    return chain(op, &op->group->domains);
}
