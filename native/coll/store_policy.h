/* Chooses normal or non-temporal stores for ring writes. Normal stores win when the readers share the
 * writer's L3, and lose several times over when they don't. Placement changes at run time, so the writer
 * samples its copy times. */
#ifndef COLLRT_STORE_POLICY_H
#define COLLRT_STORE_POLICY_H

#include "kernels/kernels.h"

typedef struct {
    unsigned copies;
    bool streaming;
    uint64_t cost[2]; /* picoseconds a byte in the latest sample: normal, non-temporal */
} cr_store_policy;

#define CR_SAMPLED_BYTES 2048

void cr_ring_copy_large(cr_store_policy *store_policy, const cr_kernels *kernels, char *ring,
                        const char *source, size_t bytes);

static inline void cr_ring_copy(cr_store_policy *store_policy, const cr_kernels *kernels, char *ring,
                                const char *source, size_t bytes) {
    if (bytes < CR_SAMPLED_BYTES)
        kernels->copy(ring, source, bytes);
    else
        cr_ring_copy_large(store_policy, kernels, ring, source, bytes);
}

#endif
