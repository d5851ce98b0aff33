/* Every collective through every route: rings, pair buffers, shared heaps, single copy, and their denial. */
#include <string.h>

#include "tests/calls.h"
#include "tests/interpose.h"

#define IN_FLIGHT 6

static call_plan next_plan(test_rank *self, uint64_t *dice, const test_group *group) {
    size_t ring = self->setup->ring_bytes;
    return random_collective(dice, group->size, ring == TINY_RING ? 12 * ring : 3 * ring);
}

static void blocking_calls(test_rank *self) {
    for (int step = 0; step < self->setup->variant; step++)
        perform(self->world, next_plan(self, &self->dice, self->world));
}

/* Each rank decides by itself whether it waits, polls or leaves a call to the progress thread. */
static void async_calls(test_rank *self) {
    uint64_t own_dice = self->dice + (uint64_t)self->rank + 1;
    for (int batch = 0; batch < self->setup->variant; batch++) {
        test_call *calls[IN_FLIGHT];
        for (int index = 0; index < IN_FLIGHT; index++)
            calls[index] = start(self->world, next_plan(self, &self->dice, self->world));
        for (int index = 0, first = (int)roll(&own_dice, IN_FLIGHT); index < IN_FLIGHT; index++) {
            test_call *call = calls[(first + index) % IN_FLIGHT];
            if (roll(&own_dice, 2))
                cr_poll(op_of(call), false);
            if (roll(&own_dice, 2))
                finish(call);
            else
                finish_idly(call);
        }
    }
}

/* A group is denied a rendezvous only once, so each kind of call gets a new one. */
static void first_rendezvous_denied(test_rank *self) {
    static const cr_kind kinds[] = {CR_ALL_REDUCE, CR_REDUCE, CR_REDUCE_SCATTER, CR_ALL_GATHER,
                                    CR_BROADCAST,  CR_GATHER, CR_SCATTER,        CR_ALL_TO_ALL};
    uint64_t id = 0;
    for (size_t kind = 0; kind < COUNT(kinds); kind++) {
        for (placement place = PRIVATE; place <= MIXED; place++) {
            test_group *group = open_group(self, ++id, self->world->group.channel.world_ranks, self->size);
            for (uint64_t seed = id; seed < id + 2; seed++)
                perform(group, (call_plan){kinds[kind], 3000, .root = 1, .placement = place, .seed = seed});
            close_group(group);
        }
    }
}

/* The root of equal broadcasts gets ahead until its ring or its slots run out, and overwrites nothing. */
static void root_runs_ahead(test_rank *self) {
    static const size_t lengths[] = {1, 57, 64, 90, 200};
    for (size_t run = 0; run < COUNT(lengths); run++) {
        for (uint64_t step = 0; step < 3 * CR_SLOTS; step++) {
            if (self->rank == self->size - 1 && step % (CR_SLOTS + 9) == 1)
                await_sleepers(self, (uint32_t)self->size - 1);
            perform(self->world, (call_plan){CR_BROADCAST, lengths[run], .seed = step});
        }
        perform(self->world, (call_plan){CR_ALL_REDUCE, 700, .seed = run});
    }
    REQUIRE(self->world->group.channel.round > UINT32_MAX && CR_FIRST_ROUND < UINT32_MAX);
}

/* Each algorithm starts while the root has no slot left, and must wait for one. */
static void after_running_ahead(test_rank *self) {
    for (cr_kind kind = CR_BARRIER; kind <= CR_ALL_TO_ALL; kind++) {
        for (int form = 0; form < 3; form++) {
            for (uint64_t step = 0; step <= CR_SLOTS; step++) {
                if (self->rank && step == 1)
                    await_sleepers(self, 1);
                perform(self->world, (call_plan){CR_BROADCAST, 2, .seed = step});
            }
            perform(self->world,
                    (call_plan){kind, form ? 3000 : 9, .placement = form == 2 ? SHARED : PRIVATE});
            perform(self->world, (call_plan){.kind = CR_BARRIER});
        }
    }
}

/* Members in another order than the world's, and calls that ranks issue in different orders. */
static void overlapping_groups(test_rank *self) {
    static const int members[][3] = {{4, 2, 0}, {1, 2, 3}, {3, 0, 4}, {2, 4, 1}};
    test_group *groups[COUNT(members)] = {0};
    uint64_t dice[COUNT(members)];
    for (size_t index = 0; index < COUNT(members); index++) {
        dice[index] = self->dice + index;
        int size = index ? 3 : 2;
        for (int member = 0; member < size; member++)
            if (members[index][member] == self->rank)
                groups[index] = open_group(self, 1 + index, members[index], size);
    }
    for (int step = 0; step < 40; step++) {
        test_call *calls[COUNT(members)] = {0};
        for (size_t turn = 0; turn < COUNT(members); turn++) {
            size_t index = (turn + (size_t)self->rank) % COUNT(members);
            if (groups[index])
                calls[turn] = start(groups[index], next_plan(self, &dice[index], groups[index]));
        }
        perform(self->world, next_plan(self, &self->dice, self->world));
        for (size_t turn = 0; turn < COUNT(members); turn++)
            if (calls[turn])
                finish(calls[turn]);
    }
    for (size_t index = 0; index < COUNT(members); index++)
        if (groups[index])
            close_group(groups[index]);
}

/* More ranks than there are bits for events, and a table of pieces that outgrows the tiny ring. */
static void many_ranks(test_rank *self) {
    for (cr_kind kind = CR_BARRIER; kind <= CR_ALL_TO_ALL; kind++)
        for (size_t items = 1; items < 100; items += 70)
            perform(self->world, (call_plan){kind, items, .root = self->size - 1, .seed = items});
}

/* As MPI needs it: without a dtype there is no identity, and the first member's output is not written. */
static void exclusive_scan_without_identity(test_rank *self) {
    for (size_t items = 5; items < 5000; items *= 30) {
        test_call *call = prepare(self->world, (call_plan){CR_EXSCAN, items, .out_of_place = true});
        cr_op *op = op_of(call);
        if (self->rank) {
            finish(submit(call));
            continue;
        }
        op->recv->form = 0;
        memset(op->recv->data, 1, op->recv->bytes);
        for (submit(call); !cr_op_ended(op);)
            drive(op, &(cr_backoff){0}, CR_NEVER);
        for (size_t at = 0; at < op->recv->bytes; at++)
            REQUIRE(op->recv->data[at] == 1);
        discard(call);
    }
}

/* The algorithms of large groups, forced on small ones with topologies that do not divide them evenly. */
static void run_forced_algorithms(void) {
    static const job_setup setups[] = {
        {2, .forced = CR_FORCE_TREE},
        {5, .forced = CR_FORCE_TREE, .topology = "1x2"},
        {3, .forced = CR_FORCE_CHAIN, .topology = "3x1"},
        {7, .forced = CR_FORCE_CHAIN, .topology = "2x2"},
        {3, USUAL_RING, .forced = CR_FORCE_CHAIN, .topology = "2x1"},
        {3, .forced = CR_FORCE_ONESHOT},
        {2, .forced = CR_FORCE_TWOSHOT},
        {11, .topology = "2x2"},
    };
    for (size_t index = 0; index < COUNT(setups); index++) {
        job_setup setup = setups[index];
        setup.pace = (pace)((index + 2) % PACE_COUNT);
        setup.seed = index;
        setup.variant = setup.ring_bytes ? 30 : 80;
        run_job("blocking calls", setup, blocking_calls);
        setup.variant = setup.ring_bytes ? 1 : 4;
        run_job("async calls", setup, async_calls);
    }
    job_setup tree = {3, .pace = SLEEPY, .forced = CR_FORCE_TREE};
    run_job("a root that runs ahead", tree, root_runs_ahead);
    tree.hidden = 2;
    run_job("a hidden rank", tree, first_rendezvous_denied);
    run_job("after running ahead", (job_setup){2, .pace = SLEEPY, .forced = CR_FORCE_CHAIN},
            after_running_ahead);
    run_job("overlapping groups", (job_setup){5, .pace = SLEEPY, .forced = CR_FORCE_CHAIN, .topology = "2x2"},
            overlapping_groups);
}

int main(void) {
    static const int sizes[] = {1, 2, 3, 4, 7};
    uint64_t seed = 0;
    for (pace pace = 0; pace < PACE_COUNT; pace++) {
        for (size_t index = 0; index < COUNT(sizes); index++) {
            job_setup setup = {sizes[index], .pace = pace, .seed = ++seed, .variant = 120};
            setup.buffers_only = seed % 4 == 0;
            run_job("blocking calls", setup, blocking_calls);
            setup.variant = 8;
            run_job("async calls", setup, async_calls);
        }
        run_job("overlapping groups", (job_setup){5, .pace = pace, .seed = ++seed}, overlapping_groups);
    }
    for (int ranks = 2; ranks <= 3; ranks++) {
        job_setup usual = {ranks, USUAL_RING, .seed = ++seed, .variant = 50};
        run_job("blocking calls", usual, blocking_calls);
        usual.variant = 3;
        run_job("async calls", usual, async_calls);
        run_job("a root that runs ahead", (job_setup){ranks, .pace = SLEEPY}, root_runs_ahead);
        run_job("a hidden rank", (job_setup){ranks, .hidden = 2}, first_rendezvous_denied);
        REQUIRE(process_reads > 0);
        for (int limit = 2; limit < 40; limit += 12)
            run_job("reads denied midway", (job_setup){ranks, .read_limit = limit, .variant = limit},
                    first_rendezvous_denied);
    }
    run_job("after running ahead", (job_setup){2, .pace = SLEEPY}, after_running_ahead);
    run_job("many ranks", (job_setup){67, .pace = SLEEPY, .topology = "2x3"}, many_ranks);
    run_job("many ranks", (job_setup){67, .pace = SLEEPY, .forced = CR_FORCE_TWOSHOT}, many_ranks);
    run_job("an exclusive scan", (job_setup){.ranks = 4}, exclusive_scan_without_identity);
    run_forced_algorithms();
    return 0;
}
