/* A lock between the threads of one rank, for work that never waits.
 *
 * Taking it is one atomic instruction and releasing it a plain store, where a mutex costs two and two calls.
 * Nobody is woken, so a thread that finds it held polls. */
#ifndef COLLRT_LOCK_H
#define COLLRT_LOCK_H

#include "shm/system.h"

/* All zeros is a free lock. */
typedef struct {
    _Atomic bool held;
    _Atomic int contenders;
} cr_lock;

static inline bool cr_try_lock(cr_lock *lock) {
    return !atomic_exchange_explicit(&lock->held, true, memory_order_acquire);
}

CR_COLD void cr_lock_slowly(cr_lock *lock);
CR_COLD void cr_let_contenders_pass(cr_lock *lock);

static inline void cr_take_lock(cr_lock *lock) {
    if (!cr_try_lock(lock))
        cr_lock_slowly(lock);
}

static inline bool cr_lock_contended(const cr_lock *lock) {
    return atomic_load_explicit(&lock->contenders, memory_order_relaxed);
}

/* For a loop that takes the lock again and again, and would else keep the other threads out. */
static inline void cr_take_lock_fairly(cr_lock *lock) {
    if (cr_lock_contended(lock))
        cr_let_contenders_pass(lock);
    cr_take_lock(lock);
}

static inline void cr_unlock(cr_lock *lock) {
    atomic_store_explicit(&lock->held, false, memory_order_release);
}

/* Passes the time between two tries of a lock: it spins, then yields, then sleeps. `tries` counts from 0. */
void cr_pause_between_tries(unsigned tries);

#endif
