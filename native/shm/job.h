/* One rank's view of its job: who is alive, what each is doing, and the doorbells on which they sleep. */
#ifndef COLLRT_JOB_H
#define COLLRT_JOB_H

#include <linux/futex.h>

#include "shm/heap.h"
#include "shm/layout.h"

typedef struct cr_window cr_window;

/* The thread through which the kernel reports deaths; see monitor.c. */
typedef struct {
    pthread_t thread;
    bool started;
    _Atomic uint32_t stop;
    _Atomic(_Atomic uint32_t *) sleeps_on;
    struct robust_list_head list;
    struct robust_list entry;
} cr_monitor;

typedef struct {
    int fd; /* the arena; this open of it holds the rank's lock, byte rank + 1 */
    int rank, size;
    cr_job_header *header;
    cr_rank_record *self;
    cr_heap *heap;
    uint64_t token;
    _Atomic(cr_window *) *windows; /* on the peers' heaps */
    cr_monitor monitor;
} cr_job;

static inline size_t cr_job_bytes(int size) {
    return sizeof(cr_job_header) + (size_t)size * sizeof(cr_rank_record);
}

/* Borrows `fd` and `heap` until it leaves. Every rank must hold its lock before any opens the job. */
bool cr_job_open(cr_job *job, int fd, int rank, int size, cr_heap *heap);
void cr_job_leave(cr_job *job);

/* Once it runs, a peer's death wakes this job's sleepers at once. cr_job_leave stops it. */
bool cr_monitor_start(cr_job *job);
void cr_monitor_stop(cr_job *job);
/* Looks for ranks whose lock the kernel has dropped, in case no monitor has seen them die. One rank in each
 * interval does that for all. */
void cr_job_check_peers(cr_job *job, uint64_t now);
/* Records that the rank's process has ended, and wakes every sleeper. */
void cr_job_record_end(cr_job *job, int rank);
/* Makes every rank exit with that status when it notices a death. The caller then exits. */
void cr_job_announce_abort(cr_job *job, int status);
/* Exits if a rank has aborted the job. */
void cr_job_obey_abort(const cr_job *job);
/* CR_FAULT_DIED, CR_FAULT_LEFT or CR_FAULT_NONE. All that the rank published before it went is visible. */
cr_fault_kind cr_job_departure(const cr_job *job, int rank);

static inline bool cr_job_whole(const cr_job *job) {
    return !atomic_load_explicit(&job->header->departures, memory_order_acquire);
}

static inline int cr_job_cpu_of(const cr_job *job, int rank) {
    return atomic_load_explicit(&job->header->ranks[rank].cpu, memory_order_relaxed);
}

static inline void cr_job_show_cpu(cr_job *job, int cpu) {
    if (cr_job_cpu_of(job, job->rank) != cpu) /* its readers keep their copies of the line */
        atomic_store_explicit(&job->self->cpu, cpu, memory_order_relaxed);
}

void cr_job_show_call(cr_job *job, uint64_t group_id, uint64_t number, const cr_call *call);
/* `since` is 0 when the wait is over. */
void cr_job_show_wait(cr_job *job, int peer, uint64_t since);
void cr_record_read_call(const cr_rank_record *record, cr_call *call);

/* Sleeping. An event is "this rank posted or released in that channel", hashed to one bit of 64; a
 * collision costs a needless wake-up, no more. The sleeper arms, looks once more, sleeps and disarms. */
#define CR_EVERY_EVENT UINT64_MAX

static inline uint64_t cr_event(uint64_t channel_id, int rank) {
    return (uint64_t)1 << ((channel_id + (uint64_t)rank) & 63);
}

uint32_t cr_doorbell_arm(cr_job *job, uint64_t events);
void cr_doorbell_sleep(cr_job *job, uint32_t ticket, uint64_t nanoseconds);
void cr_doorbell_disarm(cr_job *job);
/* Wakes the rank if it waits for one of the events. Call cr_anyone_sleeps first, for its fence. */
void cr_doorbell_notify(cr_job *job, int rank, uint64_t events);

static inline bool cr_anyone_sleeps(const cr_job *job) {
    /* Orders what was published before the look for sleepers; pairs with the fence in cr_doorbell_arm. */
    atomic_thread_fence(memory_order_seq_cst);
    return atomic_load_explicit(&job->header->sleepers, memory_order_relaxed);
}

/* Peers' memory. Either may be denied, and the caller then falls back on the rings. */
char *cr_job_map_heap(cr_job *job, int rank, size_t bytes);
bool cr_job_read_process(const cr_job *job, int rank, char *target, uint64_t address, size_t bytes);
bool cr_job_write_process(const cr_job *job, int rank, char *source, uint64_t address, size_t bytes);
void cr_job_unmap_heaps(cr_job *job);

#endif
