/* Reading an input in its turn. Most calls leave that to the queue. One that copies or pickles its input when
 * it is issued first waits for the pending collectives that write to that memory. */
#ifndef COLLRT_PYTHON_WORK_WRITERS_H
#define COLLRT_PYTHON_WORK_WRITERS_H

#include "python/work/tracker.h"

/* These raise the error of a writer that fails. */
bool await_writers_of_view(const view *array);
/* Takes any object, and looks only at those that have memory of their own. Returns None. */
PyObject *await_writers(PyObject *module, PyObject *object);

static inline bool any_call_pending(void) {
    const CallTracker *tracker = trackers;
    while (tracker && !tracker->pending)
        tracker = tracker->next;
    return tracker;
}

static inline bool await_turn_to_read(const view *array) {
    return !any_call_pending() || await_writers_of_view(array);
}

#endif
