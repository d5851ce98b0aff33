/* Chooses normal or non-temporal stores for ring writes. Normal stores win when the readers share the
 * writer's L3, and lose several times over when they don't. Placement changes at run time, so the writer
 * samples its copy times. */
#ifndef COLLRT_STORE_POLICY_H
#define COLLRT_STORE_POLICY_H

#include <string.h>

#include "coll/op.h"

typedef struct {
    unsigned copies;
    bool streaming;
    uint64_t cost[2]; /* picoseconds a byte in the latest sample: normal, non-temporal */
} cr_store_policy;

#define CR_SAMPLED_BYTES 2048

void cr_ring_copy_large(cr_store_policy *store_policy, const cr_kernels *kernels, char *ring,
                        const char *source, size_t bytes);

/* Short copies are inline, since a guest or hardened kernel may not predict an indirect call. */
static inline void cr_copy_with(cr_copy_fn *copy, char *target, const char *source, size_t bytes) {
    if (bytes < 4 || bytes > 64) {
        copy(target, source, bytes);
        return;
    }
#define COPY_ENDS(size)                                                                                      \
    (memcpy(target, source, size), memcpy(target + bytes - size, source + bytes - size, size))
    if (bytes >= 32)
        COPY_ENDS(32);
    else if (bytes >= 16)
        COPY_ENDS(16);
    else if (bytes >= 8)
        COPY_ENDS(8);
    else
        COPY_ENDS(4);
#undef COPY_ENDS
}

static inline void cr_ring_copy(cr_store_policy *store_policy, const cr_kernels *kernels, char *ring,
                                const char *source, size_t bytes) {
    if (bytes < CR_SAMPLED_BYTES)
        cr_copy_with(kernels->copy, ring, source, bytes);
    else
        cr_ring_copy_large(store_policy, kernels, ring, source, bytes);
}

#endif
