#include "coll/move.h"

#include <string.h>

CR_NOINLINE bool cr_move_pull(cr_op *op, int peer, uint32_t kind, const cr_span *stream,
                              const char *addresses) {
    const cr_channel *channel = &op->group->channel;
    cr_cursor *at = &op->run.at;
    cr_range range = cr_range_within(cr_stream_bytes(op, stream), at->pulled, op->group->tuning.step_bytes);
    for (cr_part part = cr_parts(op, stream, range); !at->denied && cr_next_part(&part);) {
        uint64_t address;
        memcpy(&address, addresses + (size_t)part.index * sizeof address, sizeof address);
        cr_remote remote = {channel->world_ranks[peer], kind, address + part.in_span};
        if (!cr_remote_read(channel->job, remote, cr_part_in(&part, stream), part.bytes, cr_output_copy(op)))
            at->denied = kind;
    }
    at->pulled += range.bytes;
    if (at->pulled < cr_stream_bytes(op, stream) && !at->denied)
        return false;
    at->pulled = 0;
    return true;
}

CR_NOINLINE bool cr_move_post_addresses(cr_op *op, uint32_t kind) {
    char *room = cr_channel_claim(&op->group->channel, (size_t)op->width * sizeof(uint64_t));
    if (!room)
        return false;
    for (int index = 0; index < op->width; index++)
        ((uint64_t *)room)[index] = cr_expose(op, kind, &op->send[index]);
    cr_post(op, kind, 0, CR_MOVE_OWN);
    return true;
}

CR_NOINLINE cr_step cr_move_close(cr_op *op) {
    cr_cursor *at = &op->run.at;
    if (at->phase == CR_MOVE_CLOSE) {
        if (!cr_channel_claim(&op->group->channel, 0))
            return CR_BLOCKED;
        cr_post(op, at->denied, 0, CR_MOVE_AWAIT_CLOSE);
    }
    cr_step step = cr_await_all(op);
    if (step != CR_FINISHED)
        return step;
    if (!(at->any_flags & CR_FLAG_RENDEZVOUS))
        return cr_confirm(op);
    op->group->denied |= at->any_flags & CR_FLAG_RENDEZVOUS;
    return cr_restart(op, op->run.algorithm);
}
