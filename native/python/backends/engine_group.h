/* A group's part of the engine. */
#ifndef COLLRT_PYTHON_BACKENDS_ENGINE_GROUP_H
#define COLLRT_PYTHON_BACKENDS_ENGINE_GROUP_H

#include "python/numpy.h"

typedef struct {
    PyObject_HEAD struct Job *job;
    int *local_ranks; /* the members as the engine numbers them: among the ranks of this host */
    bool closed;
    cr_comm comm;
} EngineGroup;

extern PyTypeObject EngineGroupType, SpanningGroupType; /* the second is a subtype; see relay.h */
void engine_group_close(EngineGroup *group);

#endif
