/* barrier: one empty round. Cost: one store, and one load for each peer. */
#include "coll/round.h"

enum { POST, AWAIT };

CR_HOT_SHARED cr_step cr_barrier(cr_op *op) {
    cr_channel *channel = &op->group->channel;
    if (op->run.at.phase == POST) {
        if (!cr_channel_claim(channel, 0))
            return CR_BLOCKED;
        cr_post(op, 0, 0, AWAIT);
    }
    cr_step step = cr_await_all(op);
    if (step == CR_FINISHED)
        cr_channel_next_round(channel);
    return step;
}
