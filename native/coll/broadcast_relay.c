/* A large broadcast over several sockets. The root publishes a tile in each round. Its own socket copies that
 * out, and every other socket relays it (relay.h).
 *
 * Cost: N copied per member, N sent to each other socket, and a round for each tile and one more. */
#include "coll/algorithms.h"
#include "coll/relay.h"

enum { POST, AWAIT };

cr_step cr_broadcast_relay(cr_op *op) {
    cr_group *group = op->group;
    cr_channel *channel = &group->channel;
    cr_cursor *at = &op->run.at;
    size_t total = op->run.longest;
    cr_range tile = cr_delayed_tile(op, total, 0);
    bool is_root = op->root == channel->rank;
    bool remote = op->root < group->sockets.first || op->root >= group->sockets.first + group->sockets.size;
    if (at->phase == POST) {
        char *room = remote && !cr_relay_reserve(group, total)
                         ? NULL
                         : cr_channel_claim(channel, is_root ? tile.bytes : 0);
        if (!room)
            return CR_BLOCKED;
        if (is_root)
            cr_stream_post(op, op->send, tile, room);
        cr_post(op, 0, 0, AWAIT);
    }
    cr_step step = cr_await_all(op);
    if (step != CR_FINISHED)
        return step;
    if (remote)
        cr_relay(op, cr_channel_payload(channel, op->root), total, 0);
    else if (!is_root)
        cr_stream_write(op, op->recv, tile, cr_channel_payload(channel, op->root));
    cr_channel_next_round(channel);
    at->phase = POST;
    return ++at->chunk <= cr_tile_count(op, total) ? CR_ADVANCED : CR_FINISHED;
}
