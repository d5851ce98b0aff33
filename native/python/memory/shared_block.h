/* A block of results that a group's members write once and all read.
 *
 * It is an anonymous file, which the kernel frees with its last mapping. A member writes through a shared
 * mapping of all of it. Its results lie in a private mapping of its region, so a write to one copies the page
 * and nobody else sees it. Such a mapping does show later writes to the file, so a block is written again
 * only when it is idle on every member, and never after a fork during which it held results. None of this
 * needs the GIL. */
#ifndef COLLRT_PYTHON_MEMORY_SHARED_BLOCK_H
#define COLLRT_PYTHON_MEMORY_SHARED_BLOCK_H

#include "python/memory/tuning.h"

typedef enum { SHARE_GATHERED, SHARE_REDUCED, SHARE_BROADCAST, SHARE_PUSHED, SHARE_PURPOSES } share_purpose;

/* Pushed results are a region for each member. For the other purposes all have the same one. */
static inline bool has_regions(share_purpose purpose) {
    return purpose == SHARE_PUSHED;
}

/* What a program did with the results of one purpose and size; see pause_after. */
typedef struct {
    uint16_t overwritten, pause;
} share_habit;

/* One member's side of a group. Its blocks keep it alive. Only the group's running call changes it. */
typedef struct {
    _Atomic int references;
    _Atomic bool closed;
    uint64_t blocks_made; /* the same on all members */
    size_t last_region;   /* the bytes for which this member last made a region */
    share_habit habits[SHARE_PURPOSES][64];
} block_home;

typedef struct shared_block {
    block_home *home;
    uint64_t id;
    bool regions;
    _Atomic int references; /* its results, and the call that fills it; 0 while it is idle */
    bool spoiled;           /* its call failed, so a peer may still write to it */
    pid_t process;
    unsigned forks;     /* of this process, when the block was taken */
    share_habit *habit; /* of its last results */
    struct shared_block *next;
    char *file, *view;                        /* the two mappings */
    size_t file_bytes, start, capacity, used; /* the last three are of this member's region */
    size_t starts[];                          /* of each member's */
} shared_block;

block_home *home_new(void);
void home_release(block_home *home);

/* The bytes that a block needs whose regions are for that many bytes each. There may be only one. */
size_t shared_block_bytes(const size_t *wanted, int regions);
/* Maps the file, and reserves this member's share of its pages. NULL if the system refuses. */
shared_block *shared_block_open(block_home *home, int fd, const size_t *wanted, bool regions, int rank,
                                int size);
/* `unseen` says that no forked process has results in it. */
void shared_block_close(shared_block *block, bool unseen);

#endif
