/* How to write into a ring. Its lines were last in the readers' caches. Taking them back is quick if the
 * readers share a cache with the writer, and several times slower than writing to memory if they do not.
 * Which holds changes as the system moves ranks about, so the writer times a few of its copies. */
#ifndef COLLRT_STORE_POLICY_H
#define COLLRT_STORE_POLICY_H

#include "kernels/kernels.h"

typedef struct {
    unsigned copies;
    bool streaming;
    uint64_t cost[2]; /* of the latest timed copy, through the cache and past it, in picoseconds a byte */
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
