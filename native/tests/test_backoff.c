/* How a waiting rank shares its CPU, counted on a simulated clock and scheduler. */
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "engine/queue.h"
#include "tests/harness.h"

#define TIME_SLICE (3 * CR_MILLISECOND)
#define CALL_TIME (20 * CR_MICROSECOND) /* from one wait to the next */
#define CALLS 10000

/* Zero outside the simulation. Reading the clock takes 50 ns, and a yield `yield_takes`. */
static _Thread_local uint64_t simulated_now, yield_takes;
static _Thread_local int yields;

/* These three take the place of the C library's. */
int clock_gettime(clockid_t clock, struct timespec *time) {
    if (!simulated_now)
        return (int)syscall(SYS_clock_gettime, clock, time);
    simulated_now += 50;
    *time = (struct timespec){(time_t)(simulated_now / 1000000000), (long)(simulated_now % 1000000000)};
    return 0;
}

int sched_yield(void) {
    if (!simulated_now)
        return (int)syscall(SYS_sched_yield);
    simulated_now += yield_takes;
    yields++;
    return 0;
}

int sched_getcpu(void) {
    return 0;
}

/* Backs off until the rank gives up its CPU, by a yield or by sleeping. Returns the number of spins. */
static int spins_before_giving_way(cr_engine *engine) {
    cr_backoff backoff = {0};
    int spins = 0;
    for (int before = yields; cr_back_off(engine, &backoff, false) && yields == before;)
        REQUIRE(++spins < 2000); /* a tenth of a millisecond */
    return spins;
}

static void share_the_cpu(test_rank *self) {
    cr_engine *engine = &self->engine;
    bool oversubscribed = self->setup->variant;
    engine->machine.ranks = oversubscribed ? engine->machine.cpus + 1 : engine->machine.cpus;
    simulated_now = cr_now();

    /* A peer on the same CPU hands it back at once, so every wait yields to it. */
    yield_takes = CR_MICROSECOND;
    for (int call = 0; call < CALLS; call++, simulated_now += CALL_TIME)
        REQUIRE((spins_before_giving_way(engine) == 0) == oversubscribed);
    REQUIRE(yields == CALLS);

    /* Another process keeps it for a whole time slice, so almost every wait sleeps instead. */
    yield_takes = TIME_SLICE;
    yields = 0;
    for (int call = 0; call < CALLS; call++, simulated_now += CALL_TIME)
        REQUIRE((spins_before_giving_way(engine) == 0) == oversubscribed);
    REQUIRE(0 < yields && yields < CALLS / 100);

    /* Once that process is gone, the yields come back. */
    yield_takes = CR_MICROSECOND;
    yields = 0;
    for (int call = 0; call < CALLS; call++, simulated_now += CALL_TIME)
        spins_before_giving_way(engine);
    REQUIRE(yields > CALLS / 2);

    /* A rank that polls gives way at once if others need its CPU, and else only after a while. */
    yields = 0;
    for (int poll = 0; poll < 100; poll++)
        cr_give_way(engine);
    REQUIRE(yields == (oversubscribed ? 100 : 0));
    for (int poll = 0; poll < 1000; poll++)
        cr_give_way(engine);
    REQUIRE(yields > 0);
    simulated_now = 0;
}

int main(void) {
    run_job("a CPU for each rank", (job_setup){1, .variant = false}, share_the_cpu);
    run_job("more ranks than CPUs", (job_setup){1, .variant = true}, share_the_cpu);
    return 0;
}
