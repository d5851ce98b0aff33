/* send and recv: in a slot, in chunks, by rendezvous, out of order, from any rank, and beside collectives. */
#include "tests/calls.h"
#include "tests/interpose.h"

#define TAGS 4

static call_plan random_message(test_rank *self, int64_t tag) {
    size_t ring = self->setup->ring_bytes;
    call_plan plan = {.tag = tag, .items = random_items(&self->dice, (ring == TINY_RING ? 12 : 3) * ring)};
    plan.placement = (placement)roll(&self->dice, MIXED + 1);
    plan.seed = roll(&self->dice, INT32_MAX);
    return plan;
}

static call_plan directed(call_plan plan, cr_kind kind, int partner) {
    plan.kind = kind;
    plan.root = partner;
    return plan;
}

/* Receives come in another order than the sends, so messages are unexpected, some while they arrive. The
 * distance 0 is a rank's message to itself. */
static void shifts(test_rank *self) {
    test_group *world = self->world;
    uint64_t own_dice = self->dice + (uint64_t)self->rank + 1;
    for (int step = 0; step < self->setup->variant; step++) {
        int distance = step % self->size, first = (int)roll(&own_dice, TAGS);
        int to = (self->rank + distance) % self->size,
            from = (self->rank + self->size - distance) % self->size;
        call_plan plans[TAGS];
        test_call *calls[2 * TAGS + 1];
        int count = 0;
        calls[count++] = start(world, random_collective(&self->dice, self->size, 8 * TINY_RING));
        for (int tag = 0; tag < TAGS; tag++) {
            plans[tag] = random_message(self, tag);
            calls[count++] = start(world, directed(plans[tag], CR_SEND, to));
        }
        for (int turn = 0; turn < TAGS; turn++) {
            call_plan plan = directed(plans[(first + turn) % TAGS], CR_RECV, from);
            if (roll(&own_dice, 2))
                perform(world, plan);
            else
                calls[count++] = start(world, plan);
        }
        while (count--)
            step % 2 ? (void)finish(calls[count]) : finish_idly(calls[count]);
    }
}

/* Each message arrives once, and is credited to its sender. */
static void from_any_rank(test_rank *self) {
    enum { EACH = 5, MOST_RANKS = 8 };
    for (int64_t tag = 0; tag < 12; tag++) {
        call_plan plan = random_message(self, tag);
        int received[MOST_RANKS] = {0};
        for (int index = 0; self->rank && index < EACH; index++)
            perform(self->world, directed(plan, CR_SEND, 0));
        for (int index = 0; !self->rank && index < EACH * (self->size - 1); index++)
            REQUIRE(++received[perform(self->world, directed(plan, CR_RECV, CR_ANY_RANK))] <= EACH);
        REQUIRE(!received[0]);
    }
}

static void slow_receiver(test_rank *self) {
    for (uint64_t step = 0; step < 6 * CR_SLOTS; step++) {
        if (self->rank && step % (2 * CR_SLOTS) == 0)
            await_sleepers(self, 1);
        size_t items = step < 3 * CR_SLOTS ? 3 : 40 + step % 50;
        perform(self->world,
                (call_plan){self->rank ? CR_RECV : CR_SEND, items, .root = !self->rank, .seed = step});
    }
}

static void same_tag_in_two_groups(test_rank *self) {
    test_group *reversed = open_group(self, 1, (int[]){1, 0}, 2);
    call_plan in_world = {.items = 2000, .seed = 1}, in_reversed = {.items = 2000, .seed = 2};
    if (self->rank == 0) {
        test_call *first = start(self->world, directed(in_world, CR_SEND, 1));
        perform(reversed, directed(in_reversed, CR_SEND, 0));
        finish(first);
    } else {
        REQUIRE(perform(reversed, directed(in_reversed, CR_RECV, CR_ANY_RANK)) == 0);
        perform(self->world, directed(in_world, CR_RECV, 0));
    }
    close_group(reversed);
}

/* The receiver closes a group whose message is on its way: into a receive, or as an unexpected message. The
 * rest of it goes nowhere, and the ring carries on. Only polls move anything, so the message is caught
 * midway. */
static void closed_midway(test_rank *self) {
    bool received = self->setup->variant;
    test_group *doomed = open_group(self, 1, (int[]){0, 1}, 2);
    call_plan lost = {.items = 3000, .seed = 1}, kept = {.items = 3000, .seed = 2};
    if (self->rank == 0) {
        test_call *first = submit(prepare(doomed, directed(lost, CR_SEND, 1)));
        meet();
        meet();
        succeeds(first);
        discard(first);
        perform(self->world, directed(kept, CR_SEND, 1));
        close_group(doomed);
        return;
    }
    meet();
    test_call *cut = received ? submit(prepare(doomed, directed(lost, CR_RECV, 0))) : NULL;
    test_call *next = submit(prepare(self->world, directed(kept, CR_RECV, 0)));
    close_group(doomed);
    if (cut) {
        REQUIRE(cr_op_state(op_of(cut)) & CR_OP_FAILED);
        discard(cut);
    }
    meet();
    finish(next);
}

int main(void) {
    uint64_t seed = 0;
    for (pace pace = 0; pace < PACE_COUNT; pace++) {
        for (int ranks = 1; ranks <= 5; ranks += 2)
            run_job("shifts", (job_setup){ranks, .pace = pace, .seed = ++seed, .variant = 30}, shifts);
        run_job("shifts with a hidden rank",
                (job_setup){3, .pace = pace, .hidden = 1, .seed = ++seed, .variant = 20}, shifts);
        REQUIRE(process_reads > 0);
        run_job("from any rank", (job_setup){4, .pace = pace, .seed = ++seed}, from_any_rank);
        run_job("a slow receiver", (job_setup){2, .pace = pace}, slow_receiver);
        run_job("one tag in two groups", (job_setup){2, .pace = pace}, same_tag_in_two_groups);
    }
    for (int variant = 0; variant < 2; variant++)
        run_job("closed midway", (job_setup){2, .buffers_only = true, .variant = variant}, closed_midway);
    for (int limit = 1; limit <= 8; limit++)
        run_job("reads denied midway", (job_setup){2, .read_limit = limit, .seed = ++seed, .variant = 10},
                shifts);
    run_job("shifts", (job_setup){3, USUAL_RING, .seed = ++seed, .variant = 6}, shifts);
    run_job("shifts", (job_setup){2, USUAL_RING, .buffers_only = true, .seed = ++seed, .variant = 6}, shifts);
    REQUIRE(process_reads == 0);
    return 0;
}
