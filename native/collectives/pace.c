#include "collectives/pace.h"

#include "transport/system.h"

#define TIME_EVERY 8
#define TRY_OTHER_EVERY 128

void cr_paced_copy_large(cr_pace *pace, const cr_kernels *kernels, char *ring, const char *source,
                         size_t bytes) {
    unsigned turn = pace->copies++;
    bool timed = turn % TIME_EVERY == 0,
         streaming = pace->streaming != (turn % TRY_OTHER_EVERY == TIME_EVERY);
    uint64_t start = timed ? cr_now() : 0;
    (streaming ? kernels->copy_streaming : kernels->copy)(ring, source, bytes);
    if (!timed)
        return;
    atomic_thread_fence(memory_order_seq_cst); /* not for ordering: the stores must have landed to be timed */
    uint64_t cost = 1000 * (cr_now() - start) / bytes, *kept = &pace->cost[streaming];
    *kept = *kept ? cr_min(cost, 2 * *kept) : cost; /* one interruption must not decide */
    /* Readers then have to fetch from memory, so streaming must win clearly. */
    pace->streaming = pace->cost[true] && 2 * pace->cost[false] > 3 * pace->cost[true];
}
