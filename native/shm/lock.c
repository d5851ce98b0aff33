#include "shm/lock.h"

#include <sched.h>
#include <unistd.h>

#define SPINS 40
#define YIELDS 200

void cr_pause_between_tries(unsigned tries) {
    if (tries < SPINS)
        cr_relax();
    else if (tries < SPINS + YIELDS)
        sched_yield();
    else /* a yield never reaches a holder of lower priority */
        usleep((useconds_t)cr_min(tries - SPINS - YIELDS + 20, 2000));
}

void cr_lock_slowly(cr_lock *lock) {
    atomic_fetch_add(&lock->contenders, 1);
    for (unsigned tries = 0; atomic_load_explicit(&lock->held, memory_order_relaxed) || !cr_try_lock(lock);)
        cr_pause_between_tries(tries++);
    atomic_fetch_sub(&lock->contenders, 1);
}

void cr_let_contenders_pass(cr_lock *lock) {
    for (unsigned tries = 0; cr_lock_contended(lock) && tries < SPINS + 2 * YIELDS;)
        cr_pause_between_tries(tries++);
}
