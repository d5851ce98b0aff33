#include "coll/move.h"

#include <string.h>

bool cr_move_pull(cr_op *op, int peer, uint32_t kind, const cr_span *stream, const char *addresses) {
    const cr_channel *channel = &op->group->channel;
    cr_cursor *at = &op->run.at;
    cr_range range = cr_range_within(cr_stream_bytes(op, stream), at->pulled, op->group->tuning.step_bytes);
    for (cr_part part = cr_parts(op, stream, range); !at->refusals && cr_next_part(&part);) {
        uint64_t address;
        memcpy(&address, addresses + (size_t)part.index * sizeof address, sizeof address);
        cr_offer offer = {channel->world_ranks[peer], kind, address + part.in_span};
        if (!cr_read_offer(channel->job, offer, cr_part_in(&part, stream), part.bytes, cr_delivery(op)))
            at->refusals = kind;
    }
    at->pulled += range.bytes;
    if (at->pulled < cr_stream_bytes(op, stream) && !at->refusals)
        return false;
    at->pulled = 0;
    return true;
}

cr_step cr_move_close(cr_op *op) {
    cr_cursor *at = &op->run.at;
    if (at->phase == CR_MOVE_CLOSE) {
        if (!cr_channel_claim(&op->group->channel, 0))
            return CR_BLOCKED;
        cr_post(op, at->refusals, 0, CR_MOVE_AWAIT_CLOSE);
    }
    cr_step step = cr_await_all(op);
    if (step != CR_FINISHED)
        return step;
    if (!(at->any_flags & CR_POST_OFFER))
        return cr_confirm(op);
    op->group->denied |= at->any_flags & CR_POST_OFFER;
    return cr_restart(op, op->run.algorithm);
}
