/* When something goes wrong, every call ends: with the right result, or with the fault that names the cause.
 * Peers may use a failed call's arrays until they notice, so those are kept until the ranks have met. */
#include <stdlib.h>

#include "tests/calls.h"
#include "tests/interpose.h"

static const call_plan barrier = {.kind = CR_BARRIER};

static test_call *attempt(test_group *group, call_plan plan) {
    test_call *call = submit(prepare(group, plan));
    if (!succeeds(call))
        return call;
    discard(call);
    return NULL;
}

/* A root may pass a call that fails elsewhere, but no rank passes the barrier after it. */
static test_call *fail_by_barrier(test_group *group, call_plan plan) {
    test_call *failed = attempt(group, plan);
    failed = failed ? failed : attempt(group, barrier);
    REQUIRE(failed);
    return failed;
}

static const cr_fault *require_fault(const test_group *group, cr_fault_kind kind) {
    REQUIRE(cr_group_broken(&group->group));
    if (group->group.fault.kind != kind)
        fail("member %d has fault %d, not %d", group->rank, (int)group->group.fault.kind, (int)kind);
    return &group->group.fault;
}

static void meet_and_discard(test_call *call) {
    meet();
    if (call)
        discard(call);
}

static call_plan warm_up(test_rank *self) {
    for (size_t steps = roll(&self->dice, 4); steps; steps--)
        perform(self->world, random_collective(&self->dice, self->size, 8 * TINY_RING));
    call_plan next = random_collective(&self->dice, self->size, 8 * TINY_RING);
    next.items += self->setup->seed % 2 * 2 * TINY_RING; /* half the time, large enough for a rendezvous */
    return next;
}

static void mismatch(test_rank *self) {
    call_plan plan = warm_up(self);
    int odd = (int)roll(&self->dice, (size_t)self->size);
    if (self->setup->variant) { /* after a run of broadcasts, which are not checked by all */
        plan = (call_plan){CR_BROADCAST, plan.items, .root = plan.root, .placement = plan.placement};
        perform(self->world, plan);
        perform(self->world, plan);
    }
    cr_kind usual = plan.kind, other = usual == CR_ALL_REDUCE ? CR_ALL_GATHER : CR_ALL_REDUCE;
    plan.kind = self->rank == odd ? other : usual;
    test_call *failed = fail_by_barrier(self->world, plan);
    const cr_fault *fault = require_fault(self->world, CR_FAULT_CALL);
    REQUIRE((fault->rank == odd) != (fault->peer == odd));
    REQUIRE(fault->call.kind == (fault->rank == odd ? other : usual));
    REQUIRE(fault->peer_call.kind == (fault->peer == odd ? other : usual));
    meet_and_discard(failed);
}

static void wrong_piece(test_rank *self) {
    size_t items = 2 + random_items(&self->dice, 8 * TINY_RING);
    test_call *call = prepare(self->world, (call_plan){CR_ALL_TO_ALL, items, .placement = MIXED});
    if (self->rank == 1)
        op_of(call)->recv[0].bytes -= sizeof(float);
    REQUIRE(!succeeds(submit(call)));
    const cr_fault *fault = require_fault(self->world, CR_FAULT_PIECE);
    REQUIRE(fault->rank == 1 && fault->peer == 0 && fault->sent.bytes == items * sizeof(float));
    meet_and_discard(call);
}

/* The fault also ends the collectives that are pending, on all ranks. */
static void wrong_message(test_rank *self) {
    size_t items = random_items(&self->dice, 8 * TINY_RING);
    test_call *pending = self->rank == 2 ? NULL : start(self->world, barrier), *failed = NULL;
    if (self->rank == 0)
        failed = attempt(self->world, (call_plan){CR_SEND, items, .root = 1});
    else
        REQUIRE((failed = attempt(self->world, (call_plan){CR_RECV, items + 1, .root = 0})));
    if (pending) {
        REQUIRE(!succeeds(pending));
        discard(pending);
    }
    const cr_fault *fault = require_fault(self->world, CR_FAULT_PIECE);
    REQUIRE(fault->rank == 1 && fault->peer == 0 && fault->expected.bytes == (items + 1) * sizeof(float));
    meet_and_discard(failed);
}

static test_call *go_part_way(test_rank *self, call_plan plan) {
    test_call *call = submit(prepare(self->world, plan));
    for (size_t polls = roll(&self->dice, 6); polls; polls--) {
        nap(200 * CR_MICROSECOND);
        cr_poll(op_of(call), false);
    }
    return call;
}

static void interruption(test_rank *self) {
    call_plan plan = warm_up(self);
    test_call *call;
    if (self->rank == 1) {
        call = go_part_way(self, plan);
        if (cr_op_ended(op_of(call))) {
            finish(call);
            cr_group_break(&self->world->group, &(cr_fault){.kind = CR_FAULT_INTERRUPTED, .rank = 1});
            call = NULL;
        } else {
            cr_engine_break_group(&self->world->queue, CR_FAULT_INTERRUPTED);
            REQUIRE(!succeeds(call));
            if (!WATCHING_RACES) /* a race by design: readers check afterwards whether the owner gave up */
                scribble(call);
        }
    } else {
        call = fail_by_barrier(self->world, plan);
    }
    REQUIRE(require_fault(self->world, CR_FAULT_INTERRUPTED)->rank == 1);
    meet_and_discard(call);
}

/* The owner has posted all its rounds, gives up and changes its array. Only then does the reader look. */
static void stale_rendezvous(test_rank *self) {
    call_plan plan = {self->setup->variant, 3000, .root = 1, .placement = (placement)self->setup->seed};
    test_call *call = prepare(self->world, plan);
    if (self->rank == 0)
        submit(call);
    meet();
    if (self->rank == 1) {
        submit(call);
        cr_engine_break_group(&self->world->queue, CR_FAULT_INTERRUPTED);
        scribble(call);
    }
    meet();
    if (self->rank == 0 && !succeeds(call))
        REQUIRE(require_fault(self->world, CR_FAULT_INTERRUPTED)->rank == 1);
    meet_and_discard(call);
}

static void death(test_rank *self) {
    call_plan plan = warm_up(self);
    test_call *call;
    if (self->rank == 1) {
        call = go_part_way(self, plan);
        drop_lock(self);
        meet();
        cr_engine_abandon(&self->engine, CR_FAULT_INTERRUPTED);
        discard(call);
        return;
    }
    if (self->rank == 2 && self->setup->variant)
        REQUIRE((call = attempt(self->world, (call_plan){CR_RECV, 1, .root = 1})));
    else
        call = fail_by_barrier(self->world, plan);
    REQUIRE(require_fault(self->world, CR_FAULT_DIED)->peer == 1);
    meet_and_discard(call);
}

/* What a rank sent before it left still arrives; only then is it missed. */
static void departure(test_rank *self) {
    call_plan broadcast = {CR_BROADCAST, 5, .root = 0};
    perform(self->world, broadcast);
    if (self->rank == 0) {
        perform(self->world, broadcast);
        perform(self->world, (call_plan){CR_SEND, 9, .root = 1});
        close_group(self->world);
        self->world = NULL;
        leave(self);
        meet();
        return;
    }
    meet();
    perform(self->world, broadcast);
    perform(self->world, (call_plan){CR_RECV, 9, .root = 0});
    call_plan next[] = {
        broadcast, {CR_RECV, 9, .root = 0}, {CR_RECV, 9, .root = CR_ANY_RANK}, {CR_SEND, 9, .root = 0}};
    test_call *failed = attempt(self->world, next[self->setup->variant]);
    REQUIRE(failed && require_fault(self->world, CR_FAULT_LEFT)->peer == 0);
    discard(failed);
}

static void closing_with_pending_work(test_rank *self) {
    test_group *group = open_group(self, 1, (int[]){0, 1}, 2);
    test_call *calls[3] = {0};
    if (self->rank == 0) {
        calls[0] = start(group, (call_plan){CR_ALL_REDUCE, 3000, .placement = PRIVATE});
        calls[1] = start(group, (call_plan){CR_SEND, 3000, .root = 1, .placement = self->setup->variant});
        calls[2] = start(group, (call_plan){CR_RECV, 1, .root = CR_ANY_RANK});
        nap(CR_MILLISECOND);
        cr_engine_remove_group(&group->queue);
        cr_group_close(&group->group);
        for (size_t index = 0; index < COUNT(calls); index++)
            REQUIRE(cr_op_state(op_of(calls[index])) & CR_OP_FAILED);
        scribble(calls[1]);
    }
    meet();
    if (self->rank == 1) { /* the message was cut short or withdrawn, and must not pass for whole */
        REQUIRE((calls[0] = attempt(group, (call_plan){CR_RECV, 3000, .root = 0})));
        require_fault(group, CR_FAULT_INTERRUPTED);
        cr_engine_remove_group(&group->queue);
        cr_group_close(&group->group);
    }
    /* The ring is shared with the world, which carries on. */
    perform(self->world, (call_plan){self->rank ? CR_RECV : CR_SEND, 3000, .root = !self->rank, .seed = 1});
    for (size_t index = 0; index < COUNT(calls) && calls[index]; index++)
        discard(calls[index]);
    free(group);
}

/* Rank 0 waits for a message that rank 1 has yet to send, which is what a search for deadlocks asks about. */
static void probing(test_rank *self) {
    uint64_t before, after;
    test_call *call = self->rank ? NULL : submit(prepare(self->world, (call_plan){CR_RECV, 1, .root = 1}));
    if (call) {
        REQUIRE(!cr_engine_probe(&self->engine, &before));
        atomic_fetch_or(&op_of(call)->run.state, CR_OP_AWAITED);
        REQUIRE(cr_engine_probe(&self->engine, &after) && after == before);
    }
    meet();
    if (!call)
        perform(self->world, (call_plan){CR_SEND, 1, .root = 0});
    meet();
    if (call) {
        REQUIRE(!cr_engine_probe(&self->engine, &after) && after != before);
        finish(call);
    }
}

static void time_out(test_rank *self) {
    test_call *failed = NULL;
    if (self->rank == 0) {
        self->world->group.timeout = 20 * CR_MILLISECOND;
        failed = attempt(self->world, self->setup->variant ? barrier : (call_plan){CR_RECV, 1, .root = 1});
        REQUIRE(failed && require_fault(self->world, CR_FAULT_TIMEOUT)->peer == 1);
    }
    meet_and_discard(failed);
}

/* A shortage that lasts is a fault on all ranks. One that passes is forgotten. */
static void shortage(test_rank *self) {
    bool lasting = self->setup->variant;
    call_plan plan = {CR_ALL_REDUCE, 3000, .placement = PRIVATE};
    meet();
    if (self->rank == 0)
        failing_reservations = lasting ? INT32_MAX : 1;
    else
        await_sleepers(self, !lasting);
    if (lasting)
        meet();
    test_call *failed = attempt(self->world, plan);
    REQUIRE(lasting ? require_fault(self->world, CR_FAULT_MEMORY)->expected.bytes > 0 : !failed);
    meet_and_discard(failed);
}

int main(void) {
    for (uint64_t seed = 0; seed < 96; seed++) {
        job_setup setup = {2 + (int)(seed / 2 % 3), .pace = (pace)(seed / 6 % PACE_COUNT), .seed = seed};
        setup.variant = seed % 48 >= 24;
        if (seed >= 48) {
            setup.forced = seed / 3 % 2 ? CR_FORCE_CHAIN : CR_FORCE_TREE;
            setup.topology = seed % 5 ? "2x1" : "1x1";
        }
        run_job("a mismatch", setup, mismatch);
        run_job("an interruption", setup, interruption);
        setup.ranks = 3;
        if (seed % 4 == 0) {
            run_job("a wrong piece", setup, wrong_piece);
            run_job("a wrong message", setup, wrong_message);
        }
        setup.ticking = true;
        if (seed % 3 == 0)
            run_job("a death", setup, death);
    }
    for (cr_kind kind = CR_ALL_REDUCE; kind <= CR_ALL_TO_ALL; kind++)
        for (placement place = PRIVATE; place <= SHARED; place++)
            run_job("a stale rendezvous", (job_setup){2, .seed = place, .variant = kind}, stale_rendezvous);
    for (int variant = 0; variant < 4; variant++)
        run_job("a departure", (job_setup){2, .variant = variant}, departure);
    for (placement place = PRIVATE; place <= SHARED; place++)
        for (int buffers_only = 0; buffers_only < 2; buffers_only++)
            run_job("closing with pending work",
                    (job_setup){2, .buffers_only = buffers_only, .variant = place},
                    closing_with_pending_work);
    for (int variant = 0; variant < 2; variant++) {
        run_job("a time-out", (job_setup){2, .ticking = true, .variant = variant}, time_out);
        run_job("a time-out", (job_setup){2, .ticking = true, .forced = CR_FORCE_TREE, .variant = variant},
                time_out);
        run_job("a shortage", (job_setup){2, .forced = CR_FORCE_CHAIN, .topology = "2x1", .variant = variant},
                shortage);
        run_job("a shortage", (job_setup){2, .variant = variant}, shortage);
    }
    run_job("probing", (job_setup){.ranks = 2}, probing);
    return 0;
}
