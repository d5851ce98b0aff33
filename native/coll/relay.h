/* Brings a tile into another socket once. The members there each copy a slice of it into their socket's relay
 * buffer, and read all of it from there a round later. Otherwise each cache domain would fetch it anew. */
#ifndef COLLRT_RELAY_H
#define COLLRT_RELAY_H

#include "coll/reduce.h"

/* The tile that is `delay` rounds behind the call's current round; empty before the first and after the last.
 */
static inline cr_range cr_delayed_tile(const cr_op *op, size_t total, size_t delay) {
    size_t round = op->run.at.chunk;
    return round < delay ? CR_NO_RANGE : cr_chunk(total, round - delay, op->group->tuning.tile_bytes);
}

static inline size_t cr_tile_count(const cr_op *op, size_t total) {
    return (total + op->group->tuning.tile_bytes - 1) / op->group->tuning.tile_bytes;
}

/* This member's slice of a tile that its part of the group works on together. */
static inline cr_range cr_own_slice(const cr_op *op, const cr_partition *parts, cr_range tile) {
    return cr_slice(tile, parts->size, op->group->channel.rank - parts->first);
}

static inline bool cr_relay_reserve(cr_group *group, size_t total) {
    return cr_channel_reserve_staging(&group->channel, group->sockets.first, CR_STAGING_RELAY,
                                      cr_min(total, group->tuning.tile_bytes));
}

/* Relays the tile that is at `source` in this round, and delivers the one before it to the call's output. */
static inline void cr_relay(const cr_op *op, const char *source, size_t total, size_t delay) {
    const cr_group *group = op->group;
    const cr_channel *channel = &group->channel;
    size_t round = op->run.at.chunk;
    cr_range tile = cr_delayed_tile(op, total, delay), slice = cr_own_slice(op, &group->sockets, tile);
    char *filling = cr_channel_staging(channel, group->sockets.first, CR_STAGING_RELAY, round);
    if (slice.bytes)
        group->kernels->copy(filling + (slice.start - tile.start), source + (slice.start - tile.start),
                             slice.bytes);
    cr_stream_write(op, op->recv, cr_delayed_tile(op, total, delay + 1),
                    cr_channel_staging(channel, group->sockets.first, CR_STAGING_RELAY, round - 1));
}

#endif
