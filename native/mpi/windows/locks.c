/* Locks and flushes (MPI 4.1, sections 12.5.3 and 12.5.4).
 *
 * A rank's lock is one word. MPI_Win_lock_all only counts itself in another, and then reads those words; an
 * exclusive locker writes its word and then reads the count. So of two that conflict, at least one sees the
 * other and backs off. A rank marks what it shares before it takes it, so that a waiter can name a holder. */
#include <sched.h>

#include "mpi/windows/window.h"

#define ALL_RANKS (-1)
#define POLLS_PER_YIELD 32

typedef struct {
    window *window;
    int rank, type;
} lock_wish;

static _Atomic bool *share_flag(const window *self, int holder, int rank) {
    int size = self->comm->local.size;
    return (_Atomic bool *)(self->control->ranks + size) + (size_t)holder * FLAG_ROW_BYTES(size) + rank;
}

static bool wake_waiters(window *self) {
    bool any = self->control->waiters;
    if (any)
        cr_comm_notify(&self->comm->core, CR_ANY_RANK);
    return any;
}

/* Returns whether another rank waits for some lock. */
static bool give_back(const lock_wish *wish) {
    window *self = wish->window;
    window_control *control = self->control;
    int own = self->comm->rank;
    if (wish->rank == ALL_RANKS) {
        control->all_lockers--;
        atomic_store_explicit(&control->ranks[own].locks_all, false, memory_order_release);
    } else if (wish->type == MPI_LOCK_SHARED) {
        control->ranks[wish->rank].holders--;
        atomic_store_explicit(share_flag(self, own, wish->rank), false, memory_order_release);
    } else {
        control->ranks[wish->rank].holders = 0;
    }
    return wake_waiters(self);
}

static bool none_exclusive(const window *self, int *holder) {
    for (int rank = 0; rank < self->comm->local.size; rank++) {
        int holders = self->control->ranks[rank].holders;
        if (holders < 0)
            return *holder = -1 - holders, false;
    }
    return true;
}

static bool try_all(const lock_wish *wish, int *holder) {
    window *self = wish->window;
    if (!none_exclusive(self, holder))
        return false;
    atomic_store_explicit(&self->control->ranks[self->comm->rank].locks_all, true, memory_order_relaxed);
    self->control->all_lockers++;
    return none_exclusive(self, holder) || (give_back(wish), false);
}

static bool try_shared(const lock_wish *wish, int *holder) {
    window *self = wish->window;
    _Atomic int *word = &self->control->ranks[wish->rank].holders;
    _Atomic bool *flag = share_flag(self, self->comm->rank, wish->rank);
    int holders = *word;
    if (holders >= 0)
        atomic_store_explicit(flag, true, memory_order_relaxed);
    while (holders >= 0)
        if (atomic_compare_exchange_weak(word, &holders, holders + 1))
            return true;
    atomic_store_explicit(flag, false, memory_order_relaxed);
    *holder = -1 - holders;
    return false;
}

/* The one that was named last, if it still shares the lock. CR_ANY_RANK if all have just let go. */
static int find_sharer(const window *self, int rank, int named) {
    int size = self->comm->local.size;
    for (int turn = 0; turn < size; turn++) {
        int other = (turn + (named < 0 ? 0 : named)) % size;
        if (self->control->ranks[other].locks_all || *share_flag(self, other, rank))
            return other;
    }
    return CR_ANY_RANK;
}

static bool try_exclusive(const lock_wish *wish, int *holder) {
    window *self = wish->window;
    _Atomic int *word = &self->control->ranks[wish->rank].holders;
    int holders = *word;
    if (!holders && !self->control->all_lockers &&
        atomic_compare_exchange_strong(word, &holders, -1 - self->comm->rank)) {
        if (!self->control->all_lockers)
            return true;
        give_back(wish);
    }
    *holder = holders < 0 ? -1 - holders : find_sharer(self, wish->rank, *holder);
    return false;
}

static bool try_lock(void *context, int *holder) {
    const lock_wish *wish = context;
    return wish->rank == ALL_RANKS         ? try_all(wish, holder)
           : wish->type == MPI_LOCK_SHARED ? try_shared(wish, holder)
                                           : try_exclusive(wish, holder);
}

/* Sets `*held` once it has the lock. */
static bool take_lock(lock_wish wish, const char *name, int assertions, int *held) {
    window *self = wish.window;
    int holder = CR_ANY_RANK;
    if (self->access.ranks)
        return fail(MPI_ERR_RMA_SYNC, "the epoch of MPI_Win_start has not been completed");
    if (!(assertions & MPI_MODE_NOCHECK) && !try_lock(&wish, &holder)) {
        self->control->waiters++;
        bool taken = await_condition(self->comm, name, try_lock, &wish, holder);
        self->control->waiters--;
        if (!taken)
            return false;
    }
    *held = assertions & MPI_MODE_NOCHECK ? MPI_MODE_NOCHECK : wish.type;
    atomic_store_explicit(&self->fenced, false, memory_order_relaxed);
    return order_memory();
}

/* A rank that keeps looking at the same memory waits for another, which may need its core. */
static bool complete_accesses(window *self) {
    unsigned polls = atomic_load_explicit(&self->polls, memory_order_relaxed) + 1;
    atomic_store_explicit(&self->polls, polls, memory_order_relaxed);
    if (polls % POLLS_PER_YIELD == 0 && cr_oversubscribed(cr_session_machine(self->comm->core.session)))
        sched_yield();
    return order_memory();
}

static bool drop_lock(window *self, int rank, int *held) {
    int type = *held;
    *held = 0;
    order_memory();
    /* Or a rank that locks again at once would starve the waiter. */
    if (type != MPI_MODE_NOCHECK && give_back(&(lock_wish){self, rank, type}))
        sched_yield();
    return complete_accesses(self);
}

bool holds_a_lock(const window *self) {
    bool any = self->locked_all;
    for (int rank = 0; !any && rank < self->comm->local.size; rank++)
        any = self->targets[rank].held;
    return any;
}

API int MPI_Win_lock(int type, int rank, int assertions, MPI_Win handle) {
    window *self = find_own_window(handle);
    if (!self || (type != MPI_LOCK_SHARED && type != MPI_LOCK_EXCLUSIVE &&
                  !fail(MPI_ERR_LOCKTYPE, "%d is not a type of lock", type)))
        return RAISE(handle);
    if (rank == MPI_PROC_NULL)
        return MPI_SUCCESS;
    target *peer = find_target(self, rank);
    return RESULT(handle, peer &&
                              (!(peer->held || self->locked_all) ||
                               fail(MPI_ERR_RMA_SYNC, "rank %d is locked already", rank)) &&
                              take_lock((lock_wish){self, rank, type}, __func__, assertions, &peer->held));
}

API int MPI_Win_lock_all(int assertions, MPI_Win handle) {
    window *self = find_own_window(handle);
    return RESULT(handle,
                  self && (!holds_a_lock(self) || fail(MPI_ERR_RMA_SYNC, "the window is locked already")) &&
                      take_lock((lock_wish){self, ALL_RANKS, MPI_LOCK_SHARED}, __func__, assertions,
                                &self->locked_all));
}

static bool check_locked(window *self, int rank) {
    const target *peer = find_target(self, rank);
    return peer && (self->locked_all || peer->held || fail(MPI_ERR_RMA_SYNC, "rank %d is not locked", rank));
}

API int MPI_Win_unlock(int rank, MPI_Win handle) {
    window *self = find_own_window(handle);
    return RESULT(handle,
                  self && (!self->locked_all || fail(MPI_ERR_RMA_SYNC, "this needs MPI_Win_unlock_all")) &&
                      (rank == MPI_PROC_NULL ||
                       (check_locked(self, rank) && drop_lock(self, rank, &self->targets[rank].held))));
}

API int MPI_Win_unlock_all(MPI_Win handle) {
    window *self = find_own_window(handle);
    return RESULT(handle,
                  self &&
                      (self->locked_all || fail(MPI_ERR_RMA_SYNC, "MPI_Win_lock_all has not been called")) &&
                      drop_lock(self, ALL_RANKS, &self->locked_all));
}

static bool flush(window *self, int rank) {
    return self && (rank == MPI_PROC_NULL || check_locked(self, rank)) && complete_accesses(self);
}

API int MPI_Win_flush(int rank, MPI_Win handle) {
    return RESULT(handle, flush(find_own_window(handle), rank));
}

API int MPI_Win_flush_local(int rank, MPI_Win handle) {
    return RESULT(handle, flush(find_own_window(handle), rank));
}

/* Outside an epoch these three are still a fence, which is all that a program with a shared window wants. */
API int MPI_Win_flush_all(MPI_Win handle) {
    return RESULT(handle, flush(find_own_window(handle), MPI_PROC_NULL));
}

API int MPI_Win_flush_local_all(MPI_Win handle) {
    return RESULT(handle, flush(find_own_window(handle), MPI_PROC_NULL));
}

API int MPI_Win_sync(MPI_Win handle) {
    return RESULT(handle, flush(find_window(handle), MPI_PROC_NULL));
}
