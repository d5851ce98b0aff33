/* What a stuck process publishes in each of its sessions, for the search in deadlock.c and for people. */
#ifndef COLLRT_WAIT_RECORD_H
#define COLLRT_WAIT_RECORD_H

#include "api/collrt.h"
#include "api/text.h"
#include "shm/job.h"

/* Values of `awaited` that are no rank: any of this session's could end the wait, or one outside it could. */
enum { CR_AWAITS_ANY = -1, CR_AWAITS_OUTSIDER = -2 };

/* Read and written with pread and pwrite. A torn one does no harm, since nothing is decided on one reading.
 */
typedef struct {
    uint64_t episode; /* when it last saw progress; 0 while the process is not stuck */
    uint64_t looks, timeout;
    uint64_t reach; /* a hash of the sessions whose ranks could end the wait, or 0 if only one rank could */
    uint64_t home;  /* the session on whose doorbell it sleeps, as `home_rank` */
    int32_t home_rank;
    int32_t awaited; /* the only rank that could end the wait */
    int32_t peer;    /* for people: a rank, or one of the values above */
    uint32_t doubtful;
    char call[CR_DESCRIPTION_BYTES], place[CR_PLACE_BYTES];
    struct { /* written by the rank that found the deadlock */
        uint64_t id, failing_episode;
    } verdict;
} cr_wait_record;

/* Needs only the job's `fd` and `size`. */
cr_wait_record cr_wait_record_read(const cr_job *job, int rank);
/* If there is no memory for these, the wait ends by its time-out. */
void cr_wait_record_publish(const cr_job *job, const cr_wait_record *record);
void cr_wait_record_set(const cr_job *job, int rank, size_t field_offset, uint64_t value);

/* A line that says whom the rank waits for, and where. */
void cr_append_wait(cr_text *text, const cr_job *job, int rank);
/* The number of this job's ranks that were in the deadlock with that id. */
int cr_count_deadlocked(const cr_job *job, uint64_t id);
void cr_append_deadlocked(cr_text *text, const cr_job *job, uint64_t id);

#define CR_SHOWN_WAITS 8

#endif
