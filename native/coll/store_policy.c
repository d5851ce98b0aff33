#include "coll/store_policy.h"

#include "shm/system.h"

#define TIME_EVERY 8
#define TRY_OTHER_EVERY 128

CR_NOINLINE void cr_ring_copy_large(cr_store_policy *store_policy, const cr_kernels *kernels, char *ring,
                                    const char *source, size_t bytes) {
    unsigned turn = store_policy->copies++;
    bool timed = turn % TIME_EVERY == 0,
         streaming = store_policy->streaming != (turn % TRY_OTHER_EVERY == TIME_EVERY);
    uint64_t start = timed ? cr_now() : 0;
    (streaming ? kernels->copy_streaming : kernels->copy)(ring, source, bytes);
    if (!timed)
        return;
    atomic_thread_fence(memory_order_seq_cst); /* not for ordering: the stores must have landed to be timed */
    uint64_t cost = 1000 * (cr_now() - start) / bytes, *kept = &store_policy->cost[streaming];
    *kept = *kept ? cr_min(cost, 2 * *kept) : cost; /* one interruption must not decide */
    /* Readers then have to fetch from memory, so streaming must win clearly. */
    store_policy->streaming =
        store_policy->cost[true] && 2 * store_policy->cost[false] > 3 * store_policy->cost[true];
}
