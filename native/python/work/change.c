#include "python/work/change.h"

static _Atomic uint32_t changes;
static int sleepers;

void announce_change(void) {
    if (sleepers)
        cr_futex_ring(&changes);
}

bool await_change(uint64_t deadline) {
    uint32_t seen = atomic_load(&changes);
    uint64_t now = cr_now();
    sleepers++;
    PyThreadState *thread = PyEval_SaveThread();
    cr_futex_wait(&changes, seen, now < deadline ? cr_min(deadline - now, 50 * CR_MILLISECOND) : 0);
    PyEval_RestoreThread(thread);
    sleepers--;
    return !PyErr_CheckSignals();
}
