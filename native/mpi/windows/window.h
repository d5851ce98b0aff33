/* One-sided communication (MPI 4.1, chapter 12).
 *
 * The origin does all the work, and each call is complete at both ends when it returns. So the target may
 * compute meanwhile, and a flush is only a memory fence. Memory in a rank's shared heap is mapped, and
 * reached with loads and stores. remote.c reaches any other. */
#ifndef COLLRT_MPI_WINDOW_H
#define COLLRT_MPI_WINDOW_H

#include "mpi/requests/request.h"

#define NOT_IN_HEAP UINT64_MAX

/* Some memory of a rank's, at its own address, and its offset in that rank's heap. */
typedef struct {
    char *address;
    MPI_Aint bytes;
    uint64_t offset;
} region;

/* What all ranks share about one of them. */
typedef struct {
    CR_APART _Atomic int holders; /* of its lock: how many share it, or -1 - the rank that has it alone */
    _Atomic bool locks_all;
    /* Held for the length of an accumulation on this rank's memory, and for the list below. */
    CR_APART pthread_mutex_t guard;
    uint64_t attached_offset; /* of its attached regions, sorted by address, in its heap */
    size_t attached_count;
} rank_record;

/* A block in the heap of rank 0. After the records, each rank has a row of flags for the locks it shares. */
typedef struct {
    CR_APART _Atomic int all_lockers;
    _Atomic int waiters;
    rank_record ranks[];
} window_control;

#define FLAG_ROW_BYTES(ranks) cr_round_up((size_t)(ranks), 128)

/* A rank as this one sees it. */
typedef struct {
    /* It tells the others these. */
    region memory;
    uint64_t mailbox, control; /* offsets in its heap */
    int unit, pid;
    int refusal; /* an error class, if it cannot take part */

    int held;                /* this rank's lock on it: 0, a lock type, or MPI_MODE_NOCHECK */
    bool started;            /* it is in the group of MPI_Win_start */
    _Atomic int single_copy; /* see remote.c */
    _Atomic(char *) mapped;  /* its memory, once that is known to have an address here */
} target;

/* The ranks in an epoch of MPI_Win_post or MPI_Win_start. */
typedef struct {
    int *ranks, count;
} epoch;

struct window {
    object head;
    communicator *comm; /* its own */
    int flavor;
    MPI_Info hints;
    window_control *control;
    void *block;    /* that this rank allocated for the program */
    void *borrowed; /* the mapping of rank 0's block, in a shared window */
    size_t borrowed_bytes;
    region *attached;
    size_t attached_room;

    _Atomic bool fenced;
    int locked_all; /* like a target's `held` */
    epoch exposure, access;
    _Atomic uint64_t last_read; /* with `polls`, see note_poll */
    _Atomic unsigned polls;
    target targets[];
};

static inline int session_rank_of(const window *self, int rank) {
    return world_ranks_of(self->comm, self->comm->local)[rank];
}

/* Takes NULL for a window that was not found. */
static inline target *find_target(window *self, int rank) {
    if (self && (unsigned)rank >= (unsigned)self->comm->local.size) {
        fail(MPI_ERR_RANK, "there is no rank %d in a window of %d", rank, self->comm->local.size);
        return NULL;
    }
    return self ? &self->targets[rank] : NULL;
}

/* Unlike find_window, it refuses a forked child, which has the window's memory but not its locks. */
static inline window *find_own_window(MPI_Win handle) {
    return check_initialized() ? object_find(handle, MPI_WIN_NULL, MPI_ERR_WIN, "window") : NULL;
}

/* memory.c */

/* Zeroed pages of the heap. */
void *allocate_shared(size_t bytes);
/* Takes NULL too. */
void free_shared(void *block);
region region_at(void *address, MPI_Aint bytes);
/* The address here of a rank's memory, or NULL if it is not in the heap or the system denies it. */
char *map_region(const window *self, int rank, region where);
char *map_target(window *self, int rank);

/* Takes a mutex between processes that is only held briefly. It fails if its holder has died. */
bool take_guard(pthread_mutex_t *guard);
void init_guard(pthread_mutex_t *guard);

/* dynamic.c */

/* Checks that a target's data, which spans the addresses from `low` to `high`, lies in attached memory.
 * `*mapped` is the address here of `low`, or NULL. */
bool find_attached(window *self, int rank, const buffer *data, MPI_Aint low, MPI_Aint high, char **mapped);

/* remote.c */

/* Makes this process's private memory reachable, and gives the offset of its mailbox. */
bool open_mailbox(uint64_t *offset);
/* For memory of that rank that cannot be mapped: fails with the cause. */
bool fail_to_reach(const window *self, int rank);
/* Reads or writes bytes [first, first + bytes) of a buffer that is at that rank's own addresses. */
bool move_remote(window *self, int rank, bool writes, const buffer *data, size_t first, size_t bytes,
                 char *packed);

#ifdef __SANITIZE_THREAD__
extern _Atomic int window_order;
#endif

/* ThreadSanitizer cannot see that other processes order the program and the mailbox's thread. */
static inline void show_order(void) {
#ifdef __SANITIZE_THREAD__
    window_order++;
#endif
}

/* Programs also reach windows with loads and stores, so each synchronizing call is a memory fence. */
static inline bool order_memory(void) {
    show_order();
    atomic_thread_fence(memory_order_seq_cst);
    return true;
}

/* locks.c */

bool holds_a_lock(const window *self);
/* For an access that may be part of a wait, which `what` identifies; or 0 for one that is not. */
static inline void note_poll(window *self, uint64_t what) {
    if (!what || what != atomic_load_explicit(&self->last_read, memory_order_relaxed)) {
        atomic_store_explicit(&self->last_read, what, memory_order_relaxed);
        atomic_store_explicit(&self->polls, 0, memory_order_relaxed);
    }
}

#endif
