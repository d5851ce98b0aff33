/* Runs the ranks' steps in turn, as each rank's queue would. */
#include "count/model.h"

static model_rank *everyone;
static uint64_t wake_ups;

/* In place of the system call. The word is a rank's doorbell. */
void __wrap_cr_futex_ring(_Atomic uint32_t *word) {
    model_rank *sleeper =
        &everyone[((char *)word - (char *)everyone->job.header->ranks) / sizeof(cr_rank_record)];
    wake_ups += sleeper->asleep;
    if (sleeper->asleep)
        cr_doorbell_disarm(&sleeper->job);
    sleeper->asleep = false;
}

/* Steps the rank until it finishes or is blocked. Returns whether anything happened. */
static bool take_turn(model_rank *self, bool sleeping) {
    cr_channel *channel = &self->group.channel;
    cr_op *op = &self->op;
    bool moved = !self->started;
    run_as(channel->rank);
    if (!self->started) {
        op->run = (struct cr_run){.number = op->run.number + 1};
        op->run.repeats = cr_channel_start_call(channel, op->run.number, &op->call);
        op->run.algorithm = cr_select(op);
        self->first_round = channel->round;
        self->started = true;
    }
    cr_step step = CR_ADVANCED;
    while (step == CR_ADVANCED) {
        step = op->run.algorithm(op);
        moved |= step != CR_BLOCKED || channel->unannounced;
        cr_channel_announce(channel);
    }
    if (step == CR_FAILED)
        fail("the call failed on rank %d", channel->rank);
    if ((self->finished = step == CR_FINISHED))
        cr_channel_finish_call(channel, op->run.number);
    else if ((self->asleep = sleeping && channel->round == self->first_round))
        cr_doorbell_arm(&self->job, cr_channel_interest(channel));
    return moved || self->asleep;
}

uint64_t run_call(model_rank *ranks, int size, bool sleeping) {
    everyone = ranks;
    wake_ups = 0;
    for (int rank = 0; rank < size; rank++)
        ranks[rank].started = ranks[rank].finished = false;
    /* After each arrival, those who are there and awake run until none can go on. */
    for (int arrived = 1; arrived <= size; arrived++) {
        for (bool moved = true; moved;) {
            moved = false;
            for (model_rank *each = ranks; each < ranks + arrived; each++)
                moved |= !each->finished && !each->asleep && take_turn(each, sleeping);
        }
    }
    for (int rank = 0; rank < size; rank++)
        if (!ranks[rank].finished)
            fail("rank %d %s", rank, ranks[rank].asleep ? "was never woken" : "is stuck");
    return wake_ups;
}
