/* How a driver waits: spin while every rank has a core, yield, then sleep. */
#include <sched.h>

#include "engine/queue.h"

#define SPINS 200
#define SPINS_PER_DETOUR 16 /* to the other queues */
#define POLLS_PER_CHECK 256
#define BACKGROUND_YIELD_TIME (200 * CR_MICROSECOND) /* the program has its own use for the core */
#define SPIN_TIME (50 * CR_MICROSECOND)              /* while yielding is suspended */
#define OVERSUBSCRIBED_SPIN_TIME (10 * CR_MICROSECOND)
#define HOME_INTERVAL (10 * CR_MILLISECOND)
#define LOST_SLICE CR_MILLISECOND
#define SHORTEST_PAUSE (2 * CR_MILLISECOND)
#define LONGEST_PAUSE (40 * CR_MILLISECOND)

/* Returns when a driver of this job was last seen on the CPU. */
static uint64_t check_in(cr_cpu_record *cpu, uint64_t now) {
    uint64_t before = atomic_load_explicit(&cpu->seen_at, memory_order_relaxed);
    atomic_store_explicit(&cpu->seen_at, now, memory_order_relaxed);
    return before;
}

static cr_cpu_record *this_cpu(const cr_engine *engine) {
    return &engine->job.header->cpus[(unsigned)sched_getcpu() % CR_CPU_RECORDS];
}

/* A yield to a process that never yields back costs a whole time slice, while a sleeper is woken at once.
 * A long yield alone proves nothing, since peers may have used the time; a long stretch in which none of
 * them checked in does. It suspends yielding on that CPU, for longer if it recurs right afterwards. */
static void yield_and_judge(const cr_engine *engine, cr_cpu_record *cpu, uint64_t now) {
    check_in(cpu, now);
    sched_yield();
    if (this_cpu(engine) != cpu)
        return;
    now = cr_now();
    uint64_t seen_at = check_in(cpu, now),
             resumed_at = atomic_load_explicit(&cpu->yield_again_at, memory_order_relaxed);
    if (now < seen_at + LOST_SLICE || now < resumed_at)
        return;
    uint64_t pause = atomic_load_explicit(&cpu->yield_pause, memory_order_relaxed);
    pause = seen_at < resumed_at + (now - seen_at) ? cr_min(4 * pause, LONGEST_PAUSE) : SHORTEST_PAUSE;
    atomic_store_explicit(&cpu->yield_pause, pause, memory_order_relaxed);
    atomic_store_explicit(&cpu->yield_again_at, now + pause, memory_order_relaxed);
}

/* The kernel spreads ranks that yield to each other slowly and unevenly. So one that has to wait anyway moves
 * to its home CPU, which its neighbours in rank order share. It is not bound there: the kernel may move it
 * again, as it should while some ranks compute and others sleep. */
static CR_COLD void go_home(cr_engine *engine, uint64_t now) {
    const cr_cpu_record *home = &engine->job.header->cpus[(unsigned)engine->home_cpu % CR_CPU_RECORDS];
    cpu_set_t allowed, only;
    atomic_store_explicit(&engine->went_home_at, now, memory_order_relaxed);
    bool taken = atomic_load_explicit(&home->yield_again_at, memory_order_relaxed) + HOME_INTERVAL > now;
    if (taken || sched_getaffinity(0, sizeof allowed, &allowed) || !CPU_ISSET(engine->home_cpu, &allowed))
        return;
    CPU_ZERO(&only);
    CPU_SET(engine->home_cpu, &only);
    if (!sched_setaffinity(0, sizeof only, &only))
        sched_setaffinity(0, sizeof allowed, &allowed);
}

static void stay_near_home(cr_engine *engine, uint64_t now) {
    if (engine->home_cpu >= 0 && sched_getcpu() != engine->home_cpu &&
        now - atomic_load_explicit(&engine->went_home_at, memory_order_relaxed) >= HOME_INTERVAL)
        go_home(engine, now);
}

int cr_home_cpu(int rank, const cr_machine *machine) {
    cpu_set_t allowed;
    if (!cr_oversubscribed(machine) || sched_getaffinity(0, sizeof allowed, &allowed) ||
        CPU_COUNT(&allowed) != machine->cpus)
        return -1;
    int cpu = -1;
    for (int skipped = rank * machine->cpus / machine->ranks; skipped >= 0;) {
        cpu++;
        skipped -= CPU_ISSET(cpu, &allowed) != 0;
    }
    return cpu;
}

CR_NOINLINE bool cr_back_off(cr_engine *engine, cr_backoff *backoff, bool background) {
    bool oversubscribed = cr_oversubscribed(&engine->machine);
    if (!oversubscribed && backoff->spins < SPINS) {
        backoff->spins++;
        cr_relax();
        return true;
    }
    uint64_t now = cr_now();
    if (!backoff->since)
        backoff->since = now;
    if (!background)
        stay_near_home(engine, now);
    cr_cpu_record *cpu = this_cpu(engine);
    /* A time far ahead comes from a rank in another time namespace. */
    if (atomic_load_explicit(&cpu->yield_again_at, memory_order_relaxed) - now <= LONGEST_PAUSE)
        return !oversubscribed && now - backoff->since < SPIN_TIME;
    if (now - backoff->since >= cr_min(engine->yield_time, background ? BACKGROUND_YIELD_TIME : CR_NEVER))
        return false;
    yield_and_judge(engine, cpu, now);
    return true;
}

void cr_check_in(cr_engine *engine, uint64_t now) {
    check_in(this_cpu(engine), now);
}

/* If all the ranks on this CPU have posted, a yield could only hand it to another that waits. The last of
 * them does better to stay, and go straight on to its next call. */
bool cr_last_on_its_cpu(cr_engine *engine, const cr_channel *round) {
    if (!cr_oversubscribed(&engine->machine) || !round || round->size < engine->job.size || !round->has_slots)
        return false;
    int cpu = sched_getcpu();
    cr_job_show_cpu(&engine->job, cpu);
    return !cr_channel_awaits_cpu(round, cpu);
}

bool cr_spin_briefly(cr_backoff *backoff) {
    uint64_t now = cr_now();
    if (!backoff->since)
        backoff->since = now;
    cr_relax();
    return now - backoff->since < OVERSUBSCRIBED_SPIN_TIME;
}

static CR_HOT_SHARED bool linger_on_shared_cpu(cr_engine *engine, cr_backoff *backoff,
                                               const cr_channel *round) {
    if (!engine->linger_time || (backoff->since && cr_now() - backoff->since >= engine->linger_time))
        return false;
    return cr_advance_others(engine) || (cr_last_on_its_cpu(engine, round) && cr_spin_briefly(backoff)) ||
           cr_back_off(engine, backoff, false);
}

bool cr_linger(cr_engine *engine, cr_backoff *backoff, const cr_channel *round, cr_manner manner) {
    if (cr_oversubscribed(&engine->machine))
        return manner == CR_BLOCKING && linger_on_shared_cpu(engine, backoff, round);
    if (manner == CR_BACKGROUND || ++backoff->spins > SPINS)
        return false;
    if (backoff->spins % SPINS_PER_DETOUR == 0)
        cr_advance_others(engine);
    cr_relax();
    return true;
}

/* A poll cannot sleep, so it yields even where a waiter would not. */
bool cr_give_way(cr_engine *engine) {
    unsigned polls = cr_advance_others(engine)
                         ? 0
                         : atomic_load_explicit(&engine->fruitless_polls, memory_order_relaxed) + 1;
    atomic_store_explicit(&engine->fruitless_polls, polls, memory_order_relaxed);
    if (!polls)
        return false;
    if (polls % POLLS_PER_CHECK == 0)
        cr_relieve_rings(engine);
    if (!cr_oversubscribed(&engine->machine) && (polls <= SPINS || polls % SPINS_PER_DETOUR))
        return false;
    uint64_t now = cr_now();
    stay_near_home(engine, now);
    cr_check_in(engine, now);
    sched_yield();
    return true;
}
