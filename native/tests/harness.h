/* Runs a job whose ranks are threads of the test, on the real protocol and real shared memory. */
#ifndef COLLRT_TESTS_HARNESS_H
#define COLLRT_TESTS_HARNESS_H

#include "engine/engine.h"
#include "tests/require.h"

#define TINY_RING ((size_t)1 << 10)
#define USUAL_RING ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef enum {
    SPINNING, /* as with a core for each rank */
    OVERSUBSCRIBED,
    SLEEPY, /* oversubscribed, and every wait goes to sleep at once */
    PACE_COUNT
} pace;

typedef struct {
    int ranks;
    size_t ring_bytes; /* 0 for TINY_RING */
    pace pace;
    bool buffers_only; /* never try process_vm_readv */
    bool ticking;      /* sleeps end by themselves, as deaths and time-outs need; see interpose.h */
    uint64_t hidden;   /* a bit for each rank whose heap and process its peers cannot reach */
    int read_limit;    /* if not 0, process_vm_readv is denied from that call on */
    cr_forced forced;
    const char *topology; /* as in COLLRT_TOPOLOGY, or NULL */
    uint64_t seed;
    int variant; /* for the test's own use */
} job_setup;

typedef struct {
    cr_queue queue;
    cr_group group;
    cr_heap *heap;
    int rank, size;
} test_group;

typedef struct {
    const job_setup *setup;
    int rank, size;
    uint64_t dice; /* starts alike on all ranks */
    cr_engine engine;
    cr_heap heap;
    test_group *world; /* closed after the body, unless that sets it to NULL */
} test_rank;

typedef void rank_body(test_rank *self);

void run_job(const char *name, job_setup setup, rank_body *body);

/* The world's id is 0. */
test_group *open_group(test_rank *self, uint64_t id, const int *world_ranks, int size);
void close_group(test_group *group);
/* Ends the rank's part in the job before its body is over. Its groups must be closed. */
void leave(test_rank *self);
/* What the kernel does for a killed rank. The rank must take no step afterwards. */
void drop_lock(test_rank *self);

/* A barrier that owes nothing to the engine. */
void meet(void);
void nap(uint64_t nanoseconds);
/* Returns once that many threads are asleep on a doorbell. */
void await_sleepers(const test_rank *self, uint32_t count);

static inline void drive(cr_op *op, cr_backoff *backoff, uint64_t deadline) {
    cr_drive(&op, 1, backoff, deadline);
}

static inline size_t roll(uint64_t *dice, size_t limit) {
    *dice = *dice * 6364136223846793005u + 1442695040888963407u;
    return (size_t)(*dice >> 33) % limit;
}

#endif
