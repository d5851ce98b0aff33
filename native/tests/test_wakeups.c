/* Every sleeper is woken by what it waits for, and no call is left without a driver. No tick helps out here
 * (see interpose.h), so a lost wake-up fails the test. */
#include <semaphore.h>

#include "engine/queue.h"
#include "tests/calls.h"
#include "tests/interpose.h"

#define DOZING_OVER (60 * CR_MILLISECOND) /* by then the progress thread sleeps until it is woken */

static const call_plan barrier = {.kind = CR_BARRIER};

/* One rank after the other comes when all the rest are asleep, in a group that reverses the world. */
static void latecomers(test_rank *self) {
    test_group *group = open_group(self, 1, (int[]){3, 2, 1, 0}, self->size);
    uint32_t first_bell = atomic_load(&self->engine.job.self->doorbell);
    for (int step = 0; step < 40; step++) {
        meet();
        if (step % self->size == self->rank)
            await_sleepers(self, (uint32_t)self->size - 1);
        perform(group,
                (call_plan){CR_ALL_REDUCE, (size_t)step * 20, .placement = MIXED, .seed = (uint64_t)step});
    }
    REQUIRE(atomic_load(&self->engine.job.self->doorbell) < first_bell); /* it has wrapped */
    close_group(group);
}

/* Races each post against its reader's way to sleep. */
static void ping_pong(test_rank *self) {
    for (int step = 0; step < 3000; step++) {
        cr_kind kind = (step + self->rank) % 2 ? CR_SEND : CR_RECV;
        perform(self->world, step % 8 < 4 ? barrier : (call_plan){kind, 1, .root = !self->rank});
    }
}

/* Finds the progress thread awake, dozing and fast asleep, with and without another call to look after. */
static void hand_overs(test_rank *self) {
    static const uint64_t pauses[] = {0, 100 * CR_MICROSECOND, 2 * CR_MILLISECOND, DOZING_OVER};
    call_plan last = {CR_RECV, 1, .root = !self->rank};
    test_call *blocked = self->setup->variant ? start(self->world, last) : NULL;
    for (size_t step = 0; step < 3 * COUNT(pauses); step++) {
        nap(pauses[(step + (size_t)self->rank * (step / COUNT(pauses))) % COUNT(pauses)]);
        finish_idly(start(self->world, (call_plan){CR_ALL_REDUCE, 3000, .seed = step}));
    }
    if (blocked) {
        last.kind = CR_SEND;
        perform(self->world, last);
        finish_idly(blocked);
    }
}

/* The progress thread keeps off a queue while a caller waits on it, and must take it back however that wait
 * ends: with the call, or with a pause after which the caller gives up. */
static void caller_leaves(test_rank *self) {
    bool gives_up = self->setup->variant;
    test_group *other = open_group(self, 1, (int[]){0, 1}, 2);
    if (self->rank == 0) {
        test_call *background = start(self->world, (call_plan){CR_RECV, 3000, .root = 1});
        test_call *call = submit(prepare(other, (call_plan){CR_RECV, 1, .root = 1}));
        if (gives_up) {
            drive(op_of(call), &(cr_backoff){0}, cr_now() + CR_TICK * 9 / 10);
            cr_engine_break_group(&other->queue, CR_FAULT_INTERRUPTED);
        }
        REQUIRE(succeeds(call) != gives_up);
        discard(call);
        meet();
        finish_idly(background);
    } else {
        if (!gives_up) {
            nap(DOZING_OVER);
            perform(other, (call_plan){CR_SEND, 1, .root = 0});
        }
        meet();
        perform(self->world, (call_plan){CR_SEND, 3000, .root = 0});
    }
    close_group(other);
}

static void *receive_tag_one(void *group) {
    for (uint64_t step = 0; step < 200; step++)
        perform(group, (call_plan){CR_RECV, step * 5, .root = 1, .tag = 1, .seed = step});
    return NULL;
}

/* Two threads of a rank share its queue of messages and its doorbell, and end each other's calls. */
static void two_callers(test_rank *self) {
    pthread_t second;
    if (self->rank == 0)
        REQUIRE(pthread_create(&second, NULL, receive_tag_one, self->world) == 0);
    for (uint64_t step = 0; step < 200; step++) {
        call_plan plan = {self->rank ? CR_SEND : CR_RECV, step * 5, .root = self->rank ? 0 : 2, .seed = step};
        plan.tag = self->rank == 1;
        perform(self->world, plan);
    }
    if (self->rank == 0)
        pthread_join(second, NULL);
}

static void *receive_from_one(void *group) {
    perform(group, (call_plan){CR_RECV, 1, .root = 1});
    return NULL;
}

/* A sleeping caller is the queue's only driver, so it must hear of a new call that waits on another peer. */
static void call_behind_a_sleeper(test_rank *self) {
    pthread_t sleeper;
    test_call *call = NULL;
    if (self->rank == 0) {
        REQUIRE(pthread_create(&sleeper, NULL, receive_from_one, self->world) == 0);
        await_sleepers(self, 1);
        call = start(self->world, (call_plan){CR_RECV, 1, .root = 2});
    }
    meet();
    if (self->rank == 0)
        finish_idly(call);
    if (self->rank == 2)
        perform(self->world, (call_plan){CR_SEND, 1, .root = 0});
    meet();
    if (self->rank == 0)
        pthread_join(sleeper, NULL);
    if (self->rank == 1)
        perform(self->world, (call_plan){CR_SEND, 1, .root = 0});
}

static sem_t notice;

static void post_notice(cr_op *op) {
    REQUIRE(cr_op_ended(op));
    sem_post(&notice);
}

static void notices(test_rank *self) {
    if (self->rank) {
        meet();
        perform(self->world, barrier);
        return;
    }
    test_call *call = start(self->world, barrier);
    sem_init(&notice, 0, 0);
    op_of(call)->on_end = post_notice;
    REQUIRE(!(atomic_fetch_or(&op_of(call)->run.state, CR_OP_NOTIFY) & CR_OP_ENDED));
    meet();
    REQUIRE(sem_wait(&notice) == 0 && cr_op_ended(op_of(call)));
    finish(call);
}

/* A sleeper hears that the rank it waits for will never come. */
static void bad_news(test_rank *self) {
    bool message = self->setup->variant;
    if (self->rank) {
        test_call *call =
            submit(prepare(self->world, message ? (call_plan){CR_RECV, 1, .root = 0} : barrier));
        REQUIRE(!succeeds(call) && self->world->group.fault.kind == CR_FAULT_CLOSED);
        discard(call);
    } else {
        await_sleepers(self, (uint32_t)self->size - 1);
        cr_engine_retire_group(&self->world->queue, message ? CR_MEMBER_SENT_ALL : 0);
    }
    meet();
}

/* A fault in one of a rank's queues wakes the driver of the other, though no peer stirs. */
static void own_fault(test_rank *self) {
    if (self->rank == 0) {
        test_call *call = start(self->world, (call_plan){CR_RECV, 1, .root = 1});
        nap(DOZING_OVER);
        cr_group_break(&self->world->group, &(cr_fault){.kind = CR_FAULT_INTERRUPTED});
        while (!cr_op_ended(op_of(call)))
            nap(CR_MILLISECOND);
        REQUIRE(!succeeds(call));
        discard(call);
    }
    meet();
}

int main(void) {
    for (pace pace = 0; pace < PACE_COUNT; pace++) {
        run_job("latecomers", (job_setup){4, .pace = pace}, latecomers);
        REQUIRE(long_sleeps > 0);
        run_job("ping-pong", (job_setup){2, .pace = pace}, ping_pong);
        run_job("two callers", (job_setup){3, .pace = pace}, two_callers);
        run_job("a call behind a sleeper", (job_setup){3, .pace = pace}, call_behind_a_sleeper);
        run_job("notices", (job_setup){2, .pace = pace}, notices);
        run_job("its own fault", (job_setup){2, .pace = pace}, own_fault);
        for (int variant = 0; variant < 2; variant++) {
            run_job("hand-overs", (job_setup){2, .pace = pace, .variant = variant}, hand_overs);
            run_job("a caller leaves", (job_setup){2, .pace = pace, .variant = variant}, caller_leaves);
            run_job("bad news", (job_setup){3, .pace = pace, .variant = variant}, bad_news);
        }
    }
    return 0;
}
