/* Shared windows and their synchronization (MPI 3.1, sections 11.2.3 and 11.5).
 *
 * A window is one block in its first rank's shared heap: a lock for each rank, and then the ranks' segments
 * in a row. Programs reach it with loads and stores, so each synchronizing call is also a memory fence. */
#include <sched.h>
#include <time.h>

#include "mpi/requests/transfer.h"

#define YIELDS 200 /* for a lock, before sleeping */
#define LOCK_PAUSE (100 * CR_MICROSECOND)

enum { POSTED_TAG, COMPLETED_TAG };

/* The number of shared holders, or -1 - the world rank of the exclusive one. */
typedef struct {
    CR_APART _Atomic int holders;
} lock;

typedef struct {
    MPI_Aint bytes;
    int unit;
    int held; /* this rank's lock on it: 0, a lock type, or MPI_MODE_NOCHECK */
    char *base;
} segment;

/* The ranks in an epoch of MPI_Win_post or MPI_Win_start. */
typedef struct {
    int *ranks, count;
} epoch;

struct window {
    object head;
    communicator *comm; /* its own */
    lock *locks;
    epoch exposure, access;
    bool locked_all;
    segment segments[];
};

window *find_window(MPI_Win handle) {
    return check_initialized() ? object_find(handle, MPI_WIN_NULL, MPI_ERR_WIN, "window") : NULL;
}

bool window_attribute(window *self, int key, void **value) {
    static int flavor = MPI_WIN_FLAVOR_SHARED, model = MPI_WIN_UNIFIED;
    segment *own = &self->segments[self->comm->rank];
    void *found = key == MPI_WIN_BASE            ? (void *)own->base
                  : key == MPI_WIN_SIZE          ? (void *)&own->bytes
                  : key == MPI_WIN_DISP_UNIT     ? &own->unit
                  : key == MPI_WIN_CREATE_FLAVOR ? &flavor
                  : key == MPI_WIN_MODEL         ? &model
                                                 : NULL;
    if (found)
        *value = found;
    return found;
}

static void destroy_window(void *object) {
    window *self = object;
    if (self->locks && self->comm->rank == 0)
        cr_heap_free(cr_process_heap(), self->locks);
    release(self->comm);
}

static bool fence(void) {
    atomic_thread_fence(memory_order_seq_cst);
    return true;
}

/* Every rank sees all arguments and all outcomes, so they succeed or fail together. */
static bool map_memory(window *self, const char *name, MPI_Aint own_bytes, MPI_Aint unit) {
    communicator *comm = self->comm;
    int size = comm->local.size;
    segment own = {.bytes = own_bytes, .unit = unit > INT_MAX ? 0 : (int)unit};
    if (!all_gather_bytes(comm, name, &own, self->segments, sizeof own))
        return false;
    size_t start = cr_round_up((size_t)size * sizeof(lock), 4096), bytes = start;
    for (const segment *item = self->segments; item < self->segments + size; bytes += (size_t)item++->bytes) {
        int rank = (int)(item - self->segments);
        if (item->bytes < 0 || (size_t)item->bytes > LONG_MAX - bytes)
            return fail(MPI_ERR_SIZE, "rank %d asks for %ld bytes", rank, item->bytes);
        if (item->unit <= 0)
            return fail(MPI_ERR_DISP, "the displacement unit of rank %d is not a positive int", rank);
    }
    uint64_t offset = UINT64_MAX;
    if (comm->rank == 0 && cr_process_heap() && cr_memory_suffices(bytes) &&
        (self->locks = cr_heap_allocate(cr_process_heap(), bytes)))
        cr_heap_find(cr_process_heap(), self->locks, &offset);
    if (!broadcast_bytes(comm, name, &offset, sizeof offset, 0))
        return false;
    if (offset == UINT64_MAX)
        return fail(MPI_ERR_NO_MEM, "cannot allocate %zu bytes of shared memory", bytes - start);
    if (comm->rank)
        self->locks =
            cr_peer_memory(self->comm->core.session, *world_ranks_of(comm, comm->local), offset, bytes);
    own.base = (char *)self->locks;
    if (!all_gather_bytes(comm, name, &own, self->segments, sizeof own))
        return false;
    for (int rank = 0; rank < size; start += (size_t)self->segments[rank++].bytes) {
        if (!self->segments[rank].base)
            return fail(MPI_ERR_RMA_SHARED, "the system does not let rank %d map the memory of rank 0", rank);
        self->segments[rank].base = displaced(self->locks, (MPI_Aint)start);
    }
    return true;
}

static bool allocate_shared(MPI_Aint bytes, MPI_Aint unit, MPI_Info hints, MPI_Comm parent_handle,
                            void **base, MPI_Win *handle) {
    const char *name = "MPI_Win_allocate_shared";
    communicator *parent = check_hints(hints) ? find_intracomm(parent_handle) : NULL;
    window *self = parent
                       ? object_new(MPI_WIN_NULL, sizeof *self + (size_t)parent->local.size * sizeof(segment),
                                    destroy_window)
                       : NULL;
    if (self && split(parent, name, 0, 0, &self->comm) && map_memory(self, name, bytes, unit)) {
        *base = self->segments[parent->rank].base;
        return give_handle(self, handle);
    }
    release(self);
    return false;
}

static segment *find_segment(window *self, int rank) {
    if (self && (rank < 0 || rank >= self->comm->local.size)) {
        fail(MPI_ERR_RANK, "there is no rank %d in a window of %d", rank, self->comm->local.size);
        return NULL;
    }
    return self ? &self->segments[rank] : NULL;
}

/* MPI_PROC_NULL stands for the first rank that has memory. */
static const segment *query(window *self, int rank) {
    for (int other = 0; self && rank == MPI_PROC_NULL; other++)
        if (self->segments[other].bytes || other == self->comm->local.size - 1)
            rank = other;
    return find_segment(self, rank);
}

#define WINDOW_FUNCTIONS(suffix, Unit)                                                                       \
    API int MPI_Win_allocate_shared##suffix(MPI_Aint bytes, Unit unit, MPI_Info hints, MPI_Comm comm,        \
                                            void *base, MPI_Win *handle) {                                   \
        return RESULT(comm, allocate_shared(bytes, unit, hints, comm, base, handle));                        \
    }                                                                                                        \
    API int MPI_Win_shared_query##suffix(MPI_Win handle, int rank, MPI_Aint *bytes, Unit *unit,              \
                                         void *base) {                                                       \
        const segment *found = query(find_window(handle), rank);                                             \
        if (!found)                                                                                          \
            return RAISE(handle);                                                                            \
        *bytes = found->bytes;                                                                               \
        *unit = found->unit;                                                                                 \
        *(void **)base = found->base;                                                                        \
        return MPI_SUCCESS;                                                                                  \
    }

WINDOW_FUNCTIONS(, int)
WINDOW_FUNCTIONS(_c, MPI_Aint)

static bool check_no_epoch(const window *self) {
    bool open = self->exposure.ranks || self->access.ranks;
    for (int rank = 0; rank < self->comm->local.size; rank++)
        open |= self->segments[rank].held;
    return !open || fail(MPI_ERR_RMA_SYNC, "the window is still locked, or in an epoch");
}

API int MPI_Win_free(MPI_Win *handle) {
    window *self = find_window(*handle);
    return RESULT(*handle, self && check_no_epoch(self) && delete_attributes(&self->head) &&
                               barrier(self->comm, __func__) && free_handle(self, handle, MPI_WIN_NULL));
}

API int MPI_Win_fence(UNUSED int assertions, MPI_Win handle) {
    window *self = find_window(handle);
    return RESULT(handle, self && fence() && barrier(self->comm, __func__) && fence());
}

/* Locks */

/* A rank that died may have held any lock, and one that has left may still be the exclusive holder. */
static bool check_holders(const window *self, int holders) {
    cr_job *job = &cr_session_engine(self->comm->core.session)->job;
    cr_job_check_peers(job, cr_now());
    for (int rank = 0; !cr_job_whole(job) && rank < self->comm->local.size; rank++) {
        int world_rank = world_ranks_of(self->comm, self->comm->local)[rank];
        cr_fault_kind gone = cr_job_departure(job, world_rank);
        if (gone == CR_FAULT_DIED || (gone && (holders > 0 || holders == -1 - world_rank)))
            return fail(MPI_ERR_PROC_ABORTED, "rank %d %s while this rank waited for a window's lock",
                        world_rank, gone == CR_FAULT_DIED ? "died" : "finalized without freeing the window");
    }
    return true;
}

static bool take_lock(window *self, int rank, int type, int assertions) {
    segment *target = find_segment(self, rank);
    if (!target || (target->held && !fail(MPI_ERR_RMA_SYNC, "rank %d is locked already", rank)))
        return false;
    _Atomic int *word = &self->locks[rank].holders;
    for (unsigned tries = 0; !(assertions & MPI_MODE_NOCHECK); tries++) {
        int holders = *word;
        if (type == MPI_LOCK_SHARED ? holders >= 0 : holders == 0) {
            if (atomic_compare_exchange_weak(word, &holders,
                                             type == MPI_LOCK_SHARED ? holders + 1 : -1 - process.rank))
                break;
        } else if (tries < YIELDS) {
            sched_yield();
        } else if (check_holders(self, holders) || *word != holders) {
            nanosleep(&(struct timespec){.tv_nsec = LOCK_PAUSE}, NULL);
        } else {
            return false;
        }
    }
    target->held = assertions & MPI_MODE_NOCHECK ? MPI_MODE_NOCHECK : type;
    return fence();
}

static bool check_locked(window *self, int rank) {
    const segment *target = find_segment(self, rank);
    return target && (target->held || fail(MPI_ERR_RMA_SYNC, "rank %d is not locked", rank));
}

static bool drop_lock(window *self, int rank) {
    int held = self->segments[rank].held;
    self->segments[rank].held = 0;
    fence();
    if (held == MPI_LOCK_SHARED)
        self->locks[rank].holders--;
    else if (held == MPI_LOCK_EXCLUSIVE)
        self->locks[rank].holders = 0;
    return true;
}

API int MPI_Win_lock(int type, int rank, int assertions, MPI_Win handle) {
    window *self = find_window(handle);
    return RESULT(handle, self &&
                              (type == MPI_LOCK_SHARED || type == MPI_LOCK_EXCLUSIVE ||
                               fail(MPI_ERR_LOCKTYPE, "%d is not a type of lock", type)) &&
                              (rank == MPI_PROC_NULL || take_lock(self, rank, type, assertions)));
}

API int MPI_Win_unlock(int rank, MPI_Win handle) {
    window *self = find_window(handle);
    return RESULT(handle,
                  self && (!self->locked_all || fail(MPI_ERR_RMA_SYNC, "this needs MPI_Win_unlock_all")) &&
                      (rank == MPI_PROC_NULL || (check_locked(self, rank) && drop_lock(self, rank))));
}

API int MPI_Win_lock_all(int assertions, MPI_Win handle) {
    window *self = find_window(handle);
    if (!self)
        return RAISE(handle);
    int locked = 0;
    while (locked < self->comm->local.size && take_lock(self, locked, MPI_LOCK_SHARED, assertions))
        locked++;
    if (locked == self->comm->local.size)
        return self->locked_all = true, MPI_SUCCESS;
    while (locked--)
        drop_lock(self, locked);
    return RAISE(handle);
}

API int MPI_Win_unlock_all(MPI_Win handle) {
    window *self = find_window(handle);
    if (!self || (!self->locked_all && !fail(MPI_ERR_RMA_SYNC, "MPI_Win_lock_all has not been called")))
        return RAISE(handle);
    for (int rank = 0; rank < self->comm->local.size; rank++)
        drop_lock(self, rank);
    self->locked_all = false;
    return MPI_SUCCESS;
}

API int MPI_Win_sync(MPI_Win handle) {
    return RESULT(handle, find_window(handle) && fence());
}

API int MPI_Win_flush(int rank, MPI_Win handle) {
    window *self = find_window(handle);
    return RESULT(handle, self && (rank == MPI_PROC_NULL || check_locked(self, rank)) && fence());
}

ALIAS(MPI_Win_flush_local, MPI_Win_flush);
ALIAS(MPI_Win_flush_all, MPI_Win_sync);
ALIAS(MPI_Win_flush_local_all, MPI_Win_sync);

/* Post, start, complete and wait, as empty messages */

static bool open_epoch(const window *self, epoch *opened, MPI_Group handle) {
    const group *members = find_group(handle);
    if (!members || (opened->ranks && !fail(MPI_ERR_RMA_SYNC, "the last epoch has not been ended")))
        return false;
    *opened = (epoch){ranks_in(self->comm, members), members->size};
    return opened->ranks;
}

static bool check_open(const epoch *current) {
    return current->ranks || fail(MPI_ERR_RMA_SYNC, "no such epoch has been started");
}

static bool signal_all(const window *self, const char *name, const epoch *current, bool sends, int tag) {
    bool signalled = check_open(current) && fence();
    for (int index = 0; signalled && index < current->count; index++)
        signalled = sends ? send_bytes(self->comm, name, NULL, 0, current->ranks[index], tag)
                          : receive_bytes(self->comm, name, NULL, 0, current->ranks[index], tag);
    return signalled && fence();
}

static bool close_epoch(const window *self, const char *name, epoch *current, bool sends) {
    bool signalled = signal_all(self, name, current, sends, COMPLETED_TAG);
    free(current->ranks);
    *current = (epoch){0};
    return signalled;
}

API int MPI_Win_post(MPI_Group members, UNUSED int assertions, MPI_Win handle) {
    window *self = find_window(handle);
    return RESULT(handle, self && open_epoch(self, &self->exposure, members) &&
                              signal_all(self, __func__, &self->exposure, true, POSTED_TAG));
}

API int MPI_Win_start(MPI_Group members, UNUSED int assertions, MPI_Win handle) {
    window *self = find_window(handle);
    return RESULT(handle, self && open_epoch(self, &self->access, members) &&
                              signal_all(self, __func__, &self->access, false, POSTED_TAG));
}

API int MPI_Win_complete(MPI_Win handle) {
    window *self = find_window(handle);
    return RESULT(handle, self && close_epoch(self, __func__, &self->access, true));
}

API int MPI_Win_wait(MPI_Win handle) {
    window *self = find_window(handle);
    return RESULT(handle, self && close_epoch(self, __func__, &self->exposure, false));
}

API int MPI_Win_test(MPI_Win handle, int *flag) {
    window *self = find_window(handle);
    bool valid = self && check_open(&self->exposure), all = true;
    for (int index = 0; valid && all && index < self->exposure.count; index++)
        valid = has_arrived(self->comm, __func__, self->exposure.ranks[index], COMPLETED_TAG, &all);
    *flag = valid && all;
    return RESULT(handle, valid && (!all || close_epoch(self, __func__, &self->exposure, false)));
}

API int MPI_Win_get_group(MPI_Win handle, MPI_Group *result) {
    const window *self = find_window(handle);
    return RESULT(handle, self && give_group_of(self->comm, self->comm->local, result));
}

API int MPI_Win_set_info(MPI_Win handle, MPI_Info hints) {
    return RESULT(handle, find_window(handle) && check_hints(hints));
}

API int MPI_Win_get_info(MPI_Win handle, MPI_Info *hints) {
    return RESULT(handle, find_window(handle) && give_empty_info(hints));
}

API int MPI_Win_set_name(MPI_Win handle, const char *name) {
    return RESULT(handle, set_name((object *)find_window(handle), name));
}

API int MPI_Win_get_name(MPI_Win handle, char *name, int *length) {
    return RESULT(handle, get_name((object *)find_window(handle), "", name, length));
}
