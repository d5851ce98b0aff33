/* A world's async calls. */
#ifndef COLLRT_PYTHON_WORK_TRACKER_H
#define COLLRT_PYTHON_WORK_TRACKER_H

#include "python/work/work.h"

#include <semaphore.h>

/* A number that differs in each forked child. */
extern unsigned this_process;

typedef struct CallTracker {
    PyObject_HEAD Work *oldest, *newest; /* owned */
    int pending;
    _Atomic(Work *) ended;            /* a stack, which any thread pushes onto */
    Work *collected, *last_collected; /* taken from it, and not retired yet */
    PyObject *ready;                  /* the watchers of calls that have ended */
    sem_t wake_up;
    _Atomic int idle_threads; /* asleep on it */
    void *written;            /* see writers.c */
    int indexed;
    bool closed;
    unsigned process;
    struct CallTracker *next;
} CallTracker;

extern PyTypeObject CallTrackerType;
extern CallTracker *trackers; /* all of them, linked through `next` */
/* A list of the calls that have not ended and the failures that nobody has seen, oldest first. */
PyObject *tracker_unfinished(CallTracker *tracker, PyObject *unused);
bool tracker_has_room(CallTracker *tracker);
/* Takes in an async call that has just been submitted. */
void tracker_add(CallTracker *tracker, Work *work);
/* Lets go of the calls that have ended. Any code may run. */
void tracker_collect(CallTracker *tracker);
/* The back end's wait, for a caller that collects afterwards. */
bool tracker_wait(Work *work, uint64_t deadline);
bool tracker_wait_any(Work *const *works, size_t count, uint64_t deadline);
/* How many threads are waiting to settle futures. */
int tracker_idle_threads(void);
/* Lets go of a call whose end the program has seen. */
void tracker_observe(Work *work);

#endif
