/* The monitor thread, through which the kernel reports a rank's death at once.
 *
 * Each rank's monitor registers its `life` word as a robust futex, so the kernel marks that word and wakes a
 * sleeper on it when the process dies or execs. That happens before the process's memory is torn down, and it
 * works across pid namespaces. Each monitor sleeps on the words of the next few live ranks, so a stopped rank
 * hides no death. The one that is woken records the death and wakes every waiting rank.
 *
 * The kernel keeps one robust list for each thread, and walks it when that thread ends. So the word needs a
 * thread of its own: the program's threads may end first, and the C library uses their lists. */
#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "shm/job.h"

#define WATCHED_RANKS 8
#define STACK_BYTES ((size_t)256 << 10)
#define POLL_INTERVAL (100 * CR_MILLISECOND)

/* The values of `life`. In between, it holds the monitor's thread id and FUTEX_WAITERS. */
#define UNREGISTERED 0
#define UNANNOUNCED (FUTEX_OWNER_DIED | FUTEX_WAITERS) /* set by the kernel */
#define ANNOUNCED FUTEX_OWNER_DIED /* the departure is recorded, and the peers are woken */

/* futex_waitv(2), from Linux 5.16. Older headers lack it. */
#define FUTEX_WAITV_NUMBER 449
#define FUTEX_32_BITS 2

typedef struct {
    uint64_t value, address;
    uint32_t flags, reserved;
} waiter;

static waiter waiter_on(_Atomic uint32_t *word, uint32_t value) {
    return (waiter){.value = value, .address = (uintptr_t)word, .flags = FUTEX_32_BITS};
}

static void register_life(cr_job *job) {
    cr_monitor *monitor = &job->monitor;
    monitor->entry.next = &monitor->list.list;
    monitor->list = (struct robust_list_head){
        .list = {&monitor->entry},
        .futex_offset = (long)((uintptr_t)&job->self->life - (uintptr_t)&monitor->entry),
    };
    if (syscall(SYS_set_robust_list, &monitor->list, sizeof monitor->list))
        return; /* as under an emulator; the peers then poll this rank's lock */
    atomic_store(&job->self->life, (uint32_t)syscall(SYS_gettid) | FUTEX_WAITERS);
    cr_futex_wake(&job->self->life);
}

static void mark_announced(_Atomic uint32_t *life) {
    atomic_store(life, ANNOUNCED);
    cr_futex_wake(life); /* its other monitors must move on to the next rank */
}

/* Announces the deaths that it finds on the way. Returns how many ranks there are to watch. */
static int choose_ranks(cr_job *job, waiter *waiters, bool *must_poll) {
    int count = 0;
    for (int step = 1; step < job->size && count < WATCHED_RANKS; step++) {
        int rank = (job->rank + step) % job->size;
        _Atomic uint32_t *life = &job->header->ranks[rank].life;
        uint32_t value = atomic_load(life);
        if (value == UNANNOUNCED) {
            cr_job_record_end(job, rank);
            mark_announced(life);
        } else if (value != ANNOUNCED && (value != UNREGISTERED || !cr_job_departure(job, rank))) {
            waiters[count++] = waiter_on(life, value);
            *must_poll |= value == UNREGISTERED;
        }
    }
    return count;
}

static void sleep_on(cr_job *job, waiter *waiters, int count, bool must_poll) {
    cr_monitor *monitor = &job->monitor;
    uint64_t deadline = cr_now() + POLL_INTERVAL, second = 1000 * CR_MILLISECOND;
    struct timespec limit = {(time_t)(deadline / second), (long)(deadline % second)};
    waiters[count] = waiter_on(&monitor->stop, false);
    waiters[count + 1] = waiter_on(&job->header->aborted, 0);
    if (syscall(FUTEX_WAITV_NUMBER, waiters, count + 2, 0, must_poll ? &limit : NULL, CLOCK_MONOTONIC) >= 0 ||
        errno == EAGAIN || errno == ETIMEDOUT || errno == EINTR)
        return;
    /* An older kernel can watch one word. The others are polled. */
    _Atomic uint32_t *word = (_Atomic uint32_t *)(uintptr_t)waiters[0].address;
    atomic_store(&monitor->sleeps_on, word);
    if (!atomic_load(&monitor->stop))
        cr_futex_wait(word, (uint32_t)waiters[0].value, must_poll ? POLL_INTERVAL : 5 * POLL_INTERVAL);
}

static void *run(void *argument) {
    cr_job *job = argument;
    register_life(job);
    while (!atomic_load(&job->monitor.stop)) {
        waiter waiters[WATCHED_RANKS + 2];
        bool must_poll = false;
        int count = choose_ranks(job, waiters, &must_poll);
        cr_job_obey_abort(job);
        sleep_on(job, waiters, count, must_poll);
        if (must_poll) /* a rank can die before it has registered */
            cr_job_check_peers(job, cr_now());
    }
    mark_announced(&job->self->life);
    return NULL;
}

bool cr_monitor_start(cr_job *job) {
    pthread_attr_t attributes;
    sigset_t all, previous; /* signals belong to the program's own threads */
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(&job->monitor.thread, &attributes, run, job);
    if (error == EINVAL) /* the program's thread-local data does not fit the small stack */
        error = pthread_create(&job->monitor.thread, NULL, run, job);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    if (!error)
        pthread_setname_np(job->monitor.thread, "collrt-monitor");
    errno = error;
    return job->monitor.started = !error;
}

void cr_monitor_stop(cr_job *job) {
    cr_monitor *monitor = &job->monitor;
    if (!monitor->started)
        return;
    cr_futex_ring(&monitor->stop);
    _Atomic uint32_t *word = atomic_load(&monitor->sleeps_on);
    if (word)
        cr_futex_wake(word); /* if it comes too early, the sleep's time limit ends the wait */
    pthread_join(monitor->thread, NULL);
}
