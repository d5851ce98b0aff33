/* Copies that a sender makes for its receiver, taken step by step (see model/help.pml). Rank 0 sends. */
#include <string.h>

#include "engine/queue.h"
#include "tests/calls.h"
#include "tests/interpose.h"

#define ITEMS 40001 /* heavy, so that issuing the call takes no step */

enum { SENDER, RECEIVER };

static call_plan message(const test_rank *self, uint64_t seed) {
    return (call_plan){self->rank == SENDER ? CR_SEND : CR_RECV, ITEMS, .root = !self->rank,
                       .placement = (placement)self->setup->variant, .seed = seed};
}

/* One rank takes a step while the other stands still. Both then see the state of the request. */
static uint32_t step(test_rank *self, int rank) {
    cr_queue *queue = &self->engine.messages;
    if (self->rank == rank) {
        cr_queue_lock(queue);
        cr_queue_advance(queue);
        cr_queue_unlock(queue);
    }
    meet();
    const cr_peer *peer = &self->engine.endpoint.peers[!self->rank];
    const cr_pair_ring *ring = self->rank == SENDER ? peer->out : peer->in;
    uint32_t state = ring ? atomic_load(&ring->header->help_state) : CR_HELP_NONE;
    meet();
    return state;
}

static test_call *ask_for_help(test_rank *self, test_group *group) {
    test_call *call = submit(prepare(group, message(self, 1)));
    step(self, SENDER);
    REQUIRE(step(self, RECEIVER) == CR_HELP_ASKED);
    return call;
}

/* qemu has no process_vm_readv. */
static bool reachable(test_rank *self) {
    return self->setup->variant == SHARED || cr_job_read_process(&self->engine.job, self->rank, NULL, 0, 0);
}

static void idle_sender(test_rank *self) {
    test_call *call = ask_for_help(self, self->world);
    REQUIRE(step(self, SENDER) == (reachable(self) ? CR_HELP_DONE : CR_HELP_FAILED));
    finish(call);
}

static void busy_sender(test_rank *self) {
    test_call *call = ask_for_help(self, self->world);
    if (self->rank == RECEIVER && reachable(self))
        REQUIRE(succeeds(call));
    meet();
    finish(call);
}

/* The receiver copies that part too, and goes on making single copies. */
static void denied_write(test_rank *self) {
    writes_denied = true;
    test_call *call = ask_for_help(self, self->world);
    REQUIRE(step(self, SENDER) == CR_HELP_FAILED);
    finish(call);
    REQUIRE(self->rank == RECEIVER ||
            self->engine.endpoint.peers[RECEIVER].denied == !reachable(self) * (uint32_t)CR_FLAG_CMA);
}

/* The sender's part has arrived when the receiver is denied its own, and it all comes again in chunks. */
static void denied_read(test_rank *self) {
    test_call *call = ask_for_help(self, self->world);
    step(self, SENDER);
    finish(call);
    REQUIRE(self->rank == RECEIVER || self->engine.endpoint.peers[RECEIVER].denied);
    perform(self->world, message(self, 2));
}

static void receiver_gives_up(test_rank *self) {
    test_group *doomed = open_group(self, 1, (int[]){0, 1}, 2);
    test_call *call = ask_for_help(self, doomed);
    if (self->rank == RECEIVER) {
        cr_engine_break_group(&doomed->queue, CR_FAULT_INTERRUPTED);
        REQUIRE(!succeeds(call));
        scribble(call);
    }
    meet();
    REQUIRE(step(self, SENDER) == CR_HELP_NONE);
    perform(self->world, message(self, 2));
    REQUIRE(self->rank == SENDER ? !succeeds(call) : still_scribbled(call));
    discard(call);
    close_group(doomed);
}

static void slow_copy(char *target, const char *source, size_t bytes) {
    meet();
    nap(20 * CR_MILLISECOND);
    memcpy(target, source, bytes);
}

/* The receive does not end while its sender is writing. */
static void receiver_gives_up_midway(test_rank *self) {
    test_call *call = ask_for_help(self, self->world);
    cr_kernels slow = *self->engine.kernels;
    slow.copy = slow_copy;
    if (self->rank == SENDER) {
        self->engine.endpoint.kernels = &slow;
    } else {
        meet();
        cr_engine_break_group(&self->world->queue, CR_FAULT_INTERRUPTED);
        scribble(call);
    }
    REQUIRE(step(self, SENDER) == CR_HELP_DONE);
    self->engine.endpoint.kernels = self->engine.kernels;
    REQUIRE(!succeeds(call));
    REQUIRE(self->rank == SENDER || still_scribbled(call));
    discard(call);
}

/* The request outlives its message, and must not be served from the next one. */
static void sender_gives_up(test_rank *self) {
    test_group *doomed = open_group(self, 1, (int[]){0, 1}, 2);
    test_call *call = ask_for_help(self, doomed);
    if (self->rank == SENDER)
        cr_engine_break_group(&doomed->queue, CR_FAULT_INTERRUPTED);
    test_call *next = submit(prepare(self->world, message(self, 2)));
    step(self, SENDER);
    REQUIRE(step(self, SENDER) == CR_HELP_FAILED);
    finish(next);
    REQUIRE(!succeeds(call));
    discard(call);
    close_group(doomed);
}

/* Between two members, the root of a broadcast copies half. Without that, the call starts again. */
static void denied_write_in_broadcast(test_rank *self) {
    writes_denied = true;
    perform(self->world, (call_plan){CR_BROADCAST, ITEMS, .seed = 1});
    REQUIRE(self->world->group.denied == CR_FLAG_CMA);
    perform(self->world, (call_plan){CR_BROADCAST, ITEMS, .seed = 2});
}

int main(void) {
    for (placement place = PRIVATE; place <= SHARED; place++) {
        job_setup setup = {2, .variant = place};
        run_job("an idle sender", setup, idle_sender);
        run_job("a busy sender", setup, busy_sender);
        run_job("a receiver that gives up", setup, receiver_gives_up);
        run_job("a sender that gives up", setup, sender_gives_up);
    }
    run_job("a receiver that gives up midway", (job_setup){2, .variant = SHARED}, receiver_gives_up_midway);
    run_job("a denied write", (job_setup){2, .variant = PRIVATE}, denied_write);
    /* The first read is the sender's check of the receiver's token. */
    run_job("a denied read", (job_setup){2, .read_limit = 2, .variant = PRIVATE}, denied_read);
    run_job("a denied write in a broadcast", (job_setup){.ranks = 2}, denied_write_in_broadcast);
    return 0;
}
