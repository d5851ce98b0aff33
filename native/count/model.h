/* The counting model: runs the real algorithms for any number of ranks in one thread, and counts what they
 * would cost on a machine with a core for each. native/model/README.md describes it. */
#ifndef COLLRT_COUNT_MODEL_H
#define COLLRT_COUNT_MODEL_H

#include "coll/group.h"

typedef struct {
    uint64_t transfers, between_domains, between_sockets; /* of cache lines */
    uint64_t invalidations; /* writes that take a line from other caches without fetching it */
    uint64_t chain;         /* the longest sequence of transfers that depend on each other */
} traffic;

typedef struct {
    cr_job job;
    cr_heap heap;
    cr_group group;
    cr_op op;
    bool started, finished, asleep;
    uint64_t first_round;
} model_rank;

__attribute__((format(printf, 1, 2))) _Noreturn void fail(const char *format, ...);
/* Zeros that take no memory until they are touched. */
void *allocate(size_t bytes);

/* caches.c */
char *open_arena(const cr_machine *machine, size_t bytes);
void run_as(int rank);
void observe(const volatile void *address, size_t bytes, bool writes);
/* Returns the traffic since the last time. */
traffic take_traffic(void);
size_t reserved_bytes(void);

/* calls.c */
void plan_call(cr_op *op, const char *name, size_t bytes, int rank, int size);
void check_and_clear_results(model_rank *ranks, int size);

/* schedule.c: runs every rank's call to its end, and returns the wake-ups. Ranks arrive one by one. With
 * `sleeping`, they sleep while they wait in the call's first round, as when some rank comes late. */
uint64_t run_call(model_rank *ranks, int size, bool sleeping);

#endif
