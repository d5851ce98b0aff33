/* One rank's session. */
#ifndef COLLRT_PYTHON_JOB_H
#define COLLRT_PYTHON_JOB_H

#include "python/numpy.h"

typedef struct Job {
    PyObject_HEAD cr_session *session;
    bool closed;
    int users; /* threads that are inside the engine without the GIL */
} Job;

static inline bool job_is_open(const Job *job) {
    return !job->closed && !cr_session_forked(job->session);
}

extern PyTypeObject JobType;

#endif
