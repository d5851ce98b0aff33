/* Waiting for another thread of this process to change the binding's state. */
#ifndef COLLRT_PYTHON_WORK_CHANGE_H
#define COLLRT_PYTHON_WORK_CHANGE_H

#include "python/numpy.h"

/* Sleeps without the GIL until `announce_change` or for a moment; false with a signal handler's exception. */
bool await_change(uint64_t deadline);
void announce_change(void);

#endif
