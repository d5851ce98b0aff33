/* What could still act in a process while one of its threads waits, as far as /proc tells. */
#ifndef COLLRT_DOUBTS_H
#define COLLRT_DOUBTS_H

#include "api/roster.h"

/* "a debugger", "a timer", "a signal handler", or NULL. */
const char *cr_doubt_from_outside(void);

typedef enum {
    CR_THREADS_NONE,    /* but for waiters and libraries' idle threads */
    CR_THREADS_PARKED,  /* some are the program's, but only this process could wake them */
    CR_THREADS_MAY_ACT, /* one runs, sleeps for a time, or waits for something outside */
} cr_threads;

/* Of all threads but the caller and the census's waiters. */
cr_threads cr_other_threads(const cr_census *census);

#endif
