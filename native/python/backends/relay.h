/* The core's relay for collrt/_backends/hosts: its session, and a group that spans hosts. */
#ifndef COLLRT_PYTHON_BACKENDS_RELAY_H
#define COLLRT_PYTHON_BACKENDS_RELAY_H

#include "api/relay.h"
#include "python/backends/engine_group.h"
#include "python/job.h"

typedef struct {
    Job job;
    cr_relay *relay;
} Relay;

/* Python's subclass runs the collectives, and has a `flush` that hands the parcels to the link. */
typedef struct {
    EngineGroup group;
    EngineGroup *local;
    cr_spanning *spanning; /* NULL once closed */
} SpanningGroup;

extern PyTypeObject RelayType;

static inline bool spanning_is_live(const SpanningGroup *self) {
    return self->spanning && !self->group.closed && job_is_open(self->group.job);
}

/* Tells the members what is new. Keeps a raised exception, and returns whether there is none. */
bool spanning_flush(SpanningGroup *self);

#endif
