#include "shm/job.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shm/files.h"

#define WORD_OF(field) (offsetof(cr_call, field) / sizeof(uint64_t))
#define LOCK_CHECK_INTERVAL (100 * CR_MILLISECOND)

_Static_assert(sizeof(cr_job_header) + CR_MAX_RANKS * sizeof(cr_rank_record) <=
                   CR_WAIT_RECORDS_OFFSET - CR_JOB_OFFSET,
               "the rank records must end before the wait records");

bool cr_job_open(cr_job *job, int fd, int rank, int size, cr_heap *heap) {
    *job = (cr_job){.fd = fd, .rank = rank, .size = size, .heap = heap};
    job->token = cr_mix(cr_mix(cr_now(), (uint64_t)getpid()), (uint64_t)rank);
    if (!cr_reserve(fd, CR_JOB_OFFSET, cr_job_bytes(size)))
        return false;
    job->windows = calloc((size_t)size, sizeof *job->windows);
    job->header = job->windows ? cr_map(fd, CR_JOB_OFFSET, cr_job_bytes(size)) : NULL;
    if (!job->header) {
        free(job->windows);
        return false;
    }
    cr_rank_record *self = job->self = &job->header->ranks[rank];
    self->pid = getpid();
    self->heap_fd = heap->fd;
    self->heap_inode = heap->inode;
    self->token = job->token;
    self->token_address = (uintptr_t)&job->token;
    atomic_store(&self->doorbell, UINT32_MAX - 16); /* so that its wrap is an everyday event */
    atomic_store(&job->header->size, (uint32_t)size);
    atomic_store(&job->header->version, CR_LAYOUT_VERSION);
    return true;
}

static void record_departure(cr_job *job, int rank, cr_rank_state how) {
    uint32_t present = CR_RANK_PRESENT;
    if (!atomic_compare_exchange_strong(&job->header->ranks[rank].state, &present, how) && present != how)
        return;
    atomic_fetch_add(&job->header->departures, 1);
    if (cr_anyone_sleeps(job))
        for (int peer = 0; peer < job->size; peer++)
            cr_doorbell_notify(job, peer, CR_EVERY_EVENT);
}

void cr_job_leave(cr_job *job) {
    record_departure(job, job->rank, CR_RANK_LEFT);
    cr_monitor_stop(job);
    cr_job_unmap_heaps(job);
    free(job->windows);
    munmap(job->header, cr_job_bytes(job->size));
}

void cr_job_announce_abort(cr_job *job, int status) {
    uint32_t none = 0;
    atomic_compare_exchange_strong(&job->header->aborted, &none, CR_ABORTED | (uint8_t)status);
    cr_futex_wake(&job->header->aborted); /* the news of a death may go to a monitor that is itself ending */
}

void cr_job_obey_abort(const cr_job *job) {
    uint32_t aborted = atomic_load(&job->header->aborted);
    if (aborted)
        _exit((uint8_t)aborted);
}

void cr_job_record_end(cr_job *job, int rank) {
    cr_job_obey_abort(job);
    record_departure(job, rank, cr_job_departure(job, rank) == CR_FAULT_LEFT ? CR_RANK_LEFT : CR_RANK_DIED);
}

void cr_job_check_peers(cr_job *job, uint64_t now) {
    if (!cr_take_turn(&job->header->locks_checked_at, now, LOCK_CHECK_INTERVAL))
        return;
    for (int rank = 0; rank < job->size; rank++) {
        /* A rank can be killed between marking a departure and counting it. */
        bool counted = cr_job_departure(job, rank) && !cr_job_whole(job);
        /* The kernel searches a list of all locks, so spare it the ranks whose monitor is known to run. */
        bool monitored = atomic_load(&job->header->ranks[rank].life) & FUTEX_TID_MASK;
        if (rank != job->rank && !counted && !monitored &&
            cr_unlocked(job->fd, (size_t)cr_rank_byte(rank), 1))
            cr_job_record_end(job, rank);
    }
}

cr_fault_kind cr_job_departure(const cr_job *job, int rank) {
    uint32_t state = atomic_load_explicit(&job->header->ranks[rank].state, memory_order_acquire);
    return state == CR_RANK_DIED ? CR_FAULT_DIED : state == CR_RANK_LEFT ? CR_FAULT_LEFT : CR_FAULT_NONE;
}

void cr_job_show_call(cr_job *job, uint64_t group_id, uint64_t number, const cr_call *call) {
    cr_rank_record *self = job->self;
    atomic_store_explicit(&self->group_id, group_id, memory_order_relaxed);
    atomic_store_explicit(&self->number, number, memory_order_relaxed);
    atomic_store_explicit(&self->call[WORD_OF(inner_steps)], call->inner_steps, memory_order_relaxed);
    uint64_t name; /* calls with different public names may share a signature */
    memcpy(&name, call->name, sizeof name);
    if (atomic_load_explicit(&self->call[WORD_OF(signature)], memory_order_relaxed) == call->signature &&
        atomic_load_explicit(&self->call[WORD_OF(name)], memory_order_relaxed) == name)
        return;
    uint64_t words[CR_CALL_WORDS];
    memcpy(words, call, sizeof words);
    for (size_t index = 0; index < CR_CALL_WORDS; index++)
        atomic_store_explicit(&self->call[index], words[index], memory_order_relaxed);
}

void cr_job_show_wait(cr_job *job, int peer, uint64_t since) {
    atomic_store_explicit(&job->self->waiting_for, peer, memory_order_relaxed);
    atomic_store_explicit(&job->self->waiting_since, since, memory_order_relaxed);
}

void cr_record_read_call(const cr_rank_record *record, cr_call *call) {
    uint64_t words[CR_CALL_WORDS];
    for (size_t index = 0; index < CR_CALL_WORDS; index++)
        words[index] = atomic_load_explicit(&record->call[index], memory_order_relaxed);
    memcpy(call, words, sizeof words);
}

uint32_t cr_doorbell_arm(cr_job *job, uint64_t events) {
    /* The ticket comes first: whoever clears these events changes the doorbell afterwards, and so voids it.
     */
    uint32_t ticket = atomic_load(&job->self->doorbell);
    atomic_fetch_or(&job->self->interest, events);
    atomic_fetch_add(&job->header->sleepers, 1);
    /* Orders the arming before the sleeper's last look; pairs with the fence in cr_anyone_sleeps. */
    atomic_thread_fence(memory_order_seq_cst);
    return ticket;
}

void cr_doorbell_sleep(cr_job *job, uint32_t ticket, uint64_t nanoseconds) {
    cr_futex_wait(&job->self->doorbell, ticket, nanoseconds);
}

void cr_doorbell_disarm(cr_job *job) {
    atomic_fetch_sub(&job->header->sleepers, 1);
}

CR_NOINLINE void cr_doorbell_notify(cr_job *job, int rank, uint64_t events) {
    cr_rank_record *record = &job->header->ranks[rank];
    if ((atomic_load(&record->interest) & events) && atomic_exchange(&record->interest, 0))
        cr_futex_ring(&record->doorbell);
}
