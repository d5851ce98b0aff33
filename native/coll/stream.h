/* Copies and reductions over a range of a stream, however many spans it crosses. */
#ifndef COLLRT_STREAM_H
#define COLLRT_STREAM_H

#include "coll/group.h"
#include "kernels/float_mode.h"

typedef struct {
    size_t start, bytes;
} cr_range;

#define CR_NO_RANGE ((cr_range){0, 0})

/* The part of a range that lies in one span. */
typedef struct {
    const cr_span *stream;
    int width;
    cr_range range;
    int index;
    size_t in_span, in_range, bytes;
} cr_part;

static inline cr_span *cr_stream(const cr_op *op, cr_span *streams, int member) {
    return streams + (size_t)member * (size_t)op->width;
}

static inline size_t cr_stream_bytes(const cr_op *op, const cr_span *stream) {
    return stream[op->width - 1].offset + stream[op->width - 1].bytes;
}

/* At most `limit` bytes from `start`; empty past the end. */
static inline cr_range cr_range_within(size_t total, size_t start, size_t limit) {
    return (cr_range){start, start < total ? cr_min(limit, total - start) : 0};
}

/* The index-th of the fewest chunks of at most `limit` bytes, a multiple of 128; empty past the end. They
 * are of one size, so that each side of a pair writes just the lines that it read the round before. */
static inline cr_range cr_chunk(size_t total, size_t index, size_t limit) {
    size_t count = total > limit ? (total + limit - 1) / limit : 1;
    size_t bytes = count > 1 ? cr_round_up((total + count - 1) / count, 128) : limit;
    return cr_range_within(total, index * bytes, bytes);
}

static inline cr_range cr_stream_chunk(const cr_op *op, const cr_span *stream, size_t limit) {
    return cr_chunk(cr_stream_bytes(op, stream), op->run.at.chunk, limit);
}

static inline cr_range cr_next_chunk(const cr_op *op, const cr_span *stream, size_t limit) {
    return cr_chunk(cr_stream_bytes(op, stream), op->run.at.chunk + 1, limit);
}

static inline bool cr_ends_before(cr_range range, size_t total) {
    return range.start + range.bytes < total;
}

static inline cr_part cr_parts(const cr_op *op, const cr_span *stream, cr_range range) {
    int low = 0, high = op->width - 1;
    while (low < high) {
        int middle = (low + high + 1) / 2;
        if (stream[middle].offset <= range.start)
            low = middle;
        else
            high = middle - 1;
    }
    return (cr_part){.stream = stream, .width = op->width, .range = range, .index = low - 1};
}

static inline bool cr_next_part(cr_part *part) {
    size_t end = part->range.start + part->range.bytes;
    while (++part->index < part->width && part->stream[part->index].offset < end) {
        const cr_span *span = &part->stream[part->index];
        size_t from = cr_max(span->offset, part->range.start), to = cr_min(span->offset + span->bytes, end);
        if (from < to) {
            part->in_span = from - span->offset;
            part->in_range = from - part->range.start;
            part->bytes = to - from;
            return true;
        }
    }
    return false;
}

static inline char *cr_part_in(const cr_part *part, const cr_span *stream) {
    return stream[part->index].data + part->in_span;
}

/* The copy for the caller's output: non-temporal if the call is too large for the cache. */
static inline cr_copy_fn *cr_output_copy(const cr_op *op) {
    return op->run.streaming ? op->group->kernels->copy_streaming : op->group->kernels->copy;
}

static inline void cr_span_read(const cr_span *span, size_t start, size_t bytes, char *target,
                                cr_copy_fn *copy) {
    if (span->strided)
        cr_pack(target - start, span->strided, start / span->strided->item_bytes,
                bytes / span->strided->item_bytes);
    else
        cr_copy_with(copy, target, span->data + start, bytes);
}

static inline void cr_stream_read(const cr_op *op, const cr_span *stream, cr_range range, char *buffer) {
    for (cr_part part = cr_parts(op, stream, range); cr_next_part(&part);)
        cr_span_read(&stream[part.index], part.in_span, part.bytes, buffer + part.in_range,
                     op->group->kernels->copy);
}

/* The same into the member's ring. */
static inline void cr_stream_post(const cr_op *op, const cr_span *stream, cr_range range, char *room) {
    cr_group *group = op->group;
    for (cr_part part = cr_parts(op, stream, range); cr_next_part(&part);)
        cr_ring_copy(&group->store_policy, group->kernels, room + part.in_range, cr_part_in(&part, stream),
                     part.bytes);
}

static inline void cr_stream_write(const cr_op *op, const cr_span *stream, cr_range range,
                                   const char *buffer) {
    for (cr_part part = cr_parts(op, stream, range); cr_next_part(&part);)
        cr_copy_with(cr_output_copy(op), cr_part_in(&part, stream), buffer + part.in_range, part.bytes);
}

/* Empties a pair's buffer into the range `got` of `to`, and refills it with the range `next` of `from`. That
 * range also goes to `twin`, unless it is NULL. */
static CR_NOINLINE __attribute__((unused)) void cr_stream_relay(const cr_op *op, char *buffer,
                                                                const cr_span *to, cr_range got,
                                                                const cr_span *from, cr_range next,
                                                                const cr_span *twin) {
    const cr_kernels *kernels = op->group->kernels;
    size_t both = op->width == 1 && !from->strided ? cr_min(got.bytes, next.bytes) : 0;
    if (both)
        kernels->relay(to->data + got.start, buffer, from->data + next.start,
                       twin ? twin->data + next.start : NULL, both, op->run.streaming);
    if (got.bytes > both)
        cr_stream_write(op, to, (cr_range){got.start + both, got.bytes - both}, buffer + both);
    if (next.bytes == both)
        return;
    cr_range rest = {next.start + both, next.bytes - both};
    if (!twin)
        cr_stream_read(op, from, rest, buffer + both);
    for (cr_part part = cr_parts(op, from, rest); twin && cr_next_part(&part);)
        kernels->copy_twice(buffer + both + part.in_range, cr_part_in(&part, twin), cr_part_in(&part, from),
                            part.bytes);
}

/* Reduces the group's `sources` into its first `targets`. */
static inline void cr_reduce(const cr_group *group, cr_reduce_fn *kernel, int targets, size_t bytes) {
    cr_reduce_in_default_mode(kernel, group->targets, targets, group->sources, group->channel.size, bytes);
}

/* Starts the first loads. A kernel with much arithmetic would otherwise take those misses one by one. */
static inline void cr_prefetch_start(const char *source, size_t bytes, int peers) {
    for (size_t at = 0; at < bytes && at * (size_t)peers < 4096; at += 64)
        __builtin_prefetch(source + at);
}

enum { CR_TO_SELF = 1, CR_TO_ROOT = 2, CR_TO_PEERS = 4, CR_TO_NEXT = 8 };

/* Reduces a range of `own` with the peers' copies of it, which start at the group's `bases`. The result goes
 * to the call's output, and over the root's, every peer's or the next member's copy, as `to` says. */
static inline void cr_stream_reduce(const cr_op *op, const cr_span *own, cr_range range, int to) {
    cr_group *group = op->group;
    int rank = group->channel.rank, size = group->channel.size;
    for (cr_part part = cr_parts(op, own, range); cr_next_part(&part);) {
        int targets = 0;
        if (to & CR_TO_SELF)
            group->targets[targets++] = cr_part_in(&part, op->recv);
        for (int member = 0; member < size; member++) {
            group->sources[member] =
                member == rank ? cr_part_in(&part, own) : group->bases[member] + part.in_range;
            if (member != rank)
                cr_prefetch_start(group->sources[member], part.bytes, size - 1);
            if (member != rank && ((to & CR_TO_PEERS) || ((to & CR_TO_ROOT) && member == op->root)))
                group->targets[targets++] = (char *)group->sources[member];
        }
        if (to & CR_TO_NEXT)
            group->targets[targets++] = (char *)group->sources[(rank + 1) % size];
        cr_reduce(group, own[part.index].reduce, targets, part.bytes);
    }
}

#endif
