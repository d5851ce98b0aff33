/* The limits of the cache of blocks, and where sharing a result pays. */
#ifndef COLLRT_PYTHON_MEMORY_TUNING_H
#define COLLRT_PYTHON_MEMORY_TUNING_H

#include "api/collrt.h"

#define SMALLEST_KEPT ((size_t)64 << 10) /* malloc reuses smaller blocks by itself */
#define MOST_KEPT ((size_t)128 << 20)    /* of all idle blocks in a process, but for buffers */
#define KEPT_BLOCKS 32
#define KEPT_BUFFERS 8          /* of any size, since a model asks for the same ones at every step */
#define MOST_SHARED_BLOCKS 4096 /* each takes two of a process's 65,530 mappings */
#define REDUCED_RINGS 16        /* in one pass of a reduction; a copy of the input skips the passes done */

/* From this size of a result, or of what a member sends in an all_to_all, the members share a block. Copying
 * goes through buffers that stay in the cache, so it wins for longer the fewer members there are: at the
 * default ring up to 15 MiB for two, 3.75 MiB for four, and 2 MiB from six on. */
static inline size_t smallest_shared(size_t ring_bytes, size_t members) {
    return members < 2 ? SIZE_MAX : cr_max(2 * ring_bytes, 60 * ring_bytes / (members * members));
}

/* A write to a shared result copies a page at a time, at several times the cost of one copy. This is for how
 * many calls the members copy instead, once that many results in a row were mostly overwritten. */
static inline unsigned pause_after(unsigned overwritten) {
    return overwritten < 2 ? 0 : overwritten < 4 ? 1u << 2 * overwritten : 256;
}

/* Room beyond `bytes`, which lets sizes that vary a little use one block. */
static inline size_t spare_for(size_t bytes) {
    return bytes < MOST_KEPT / 2 ? bytes / 8 : 0;
}

/* How long a functional call waits for its peers before it copies its input, for each KiB of that. Ranks that
 * share a core take turns; the others leave it to cr_run_or_detach. */
static inline uint64_t patience_per_kib(const cr_machine *machine) {
    return cr_oversubscribed(machine) ? 1024 * (uint64_t)machine->ranks / (uint64_t)machine->cpus : 0;
}

#endif
