/* The collectives' sizes and thresholds, derived in one place from the machine and the number of ranks. */
#ifndef COLLRT_TUNING_H
#define COLLRT_TUNING_H

#include "coll/topology.h"

/* COLLRT_ALGORITHM: a reduction algorithm to use wherever it can run. The last two also give groups of any
 * size all that large groups have. */
typedef enum {
    CR_AUTO,
    CR_FORCE_ONESHOT,
    CR_FORCE_TWOSHOT,
    CR_FORCE_TREE,
    CR_FORCE_CHAIN,
    CR_FORCED_COUNT
} cr_forced;
extern const char *const cr_forced_names[CR_FORCED_COUNT + 1]; /* ends with NULL */

/* All ranks of a job must pass the same values. */
typedef struct {
    int ranks;           /* in the job */
    int cpus;            /* that they may use between them */
    size_t ring_bytes;   /* a power of two, from 1 KiB */
    size_t cache_bytes;  /* of the last level */
    bool single_copy;    /* whether to try process_vm_readv */
    bool quick_copy;     /* whether that copies as fast as we do */
    bool slow_streaming; /* whether non-temporal stores pay only once memory is saturated */
    cr_forced forced;
    cr_topology topology;
} cr_machine;

typedef struct {
    bool large;           /* the group is too large for the flat algorithms alone */
    bool tree;            /* its rounds end through a combining tree */
    int part_members;     /* with fewer than this on average, its sockets or domains are ignored */
    size_t tile_bytes;    /* what a chain or a relay moves in one round */
    size_t socket_bytes;  /* from here, data crosses between sockets only once */
    size_t ring_bytes;    /* a member's ring */
    size_t post_bytes;    /* the most that one round puts into it */
    size_t pair_bytes;    /* one buffer of a pair */
    size_t slice_bytes;   /* the part of one that a large all_reduce uses, so that its tile stays in cache */
    size_t packed_bytes;  /* up to here, the pieces for all peers share one payload */
    size_t oneshot_bytes; /* up to here, a reduction takes one round */
    size_t scan_bytes;    /* the same for a scan */
    size_t scan_chunk_bytes; /* of such a scan in one round; short, so that the next member starts early */
    size_t heap_bytes;       /* from here, peers use a shared array in place */
    size_t piece_bytes;      /* from here, peers may read their piece with a single copy (CMA) */
    size_t broadcast_bytes;  /* from here, both sides of a broadcast to one peer copy half */
    size_t streaming_bytes;  /* from here, output is written with non-temporal stores */
    size_t step_bytes;       /* the most that is copied before a step returns to its driver */
} cr_tuning;

static inline bool cr_oversubscribed(const cr_machine *machine) {
    return machine->ranks > machine->cpus;
}

cr_tuning cr_tune(const cr_machine *machine, int group_size);
/* Enough room in the arena for any group of the job. */
size_t cr_group_stride(const cr_machine *machine);

#endif
