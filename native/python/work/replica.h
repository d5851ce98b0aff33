/* The state of a large call that gives every member the same array; replicate.c runs it. */
#ifndef COLLRT_PYTHON_WORK_REPLICA_H
#define COLLRT_PYTHON_WORK_REPLICA_H

#include "python/memory/sharing.h"
#include "python/numpy.h"

typedef enum { REPLICA_IN_PLACE, REPLICA_REDUCED, REPLICA_BROADCAST, REPLICA_ASSEMBLED } replica_kind;

struct replica {
    replica_kind kind;
    sharing *sharing;
    char *result; /* a block; whoever takes it sets this to NULL */
    size_t bytes, done;
    bool copies;
    uint8_t vote;
    cr_span spans[2];

    /* What this member gives. */
    char *input;
    cr_reduce_fn *reduce;
    const cr_strided *box; /* where an assembled result takes it; `data` is an offset */
    size_t box_items;

    /* The call as it was planned. */
    cr_kind planned_kind;
    int root;
    cr_span *planned_span;

    /* Of a new result. */
    PyArray_Descr *dtype;
    bool swapped;
    int axes;
    npy_intp shape[CR_MAX_AXES];
};

static inline void replica_free(struct replica *self, bool succeeded) {
    block_free(self->result);
    if (self->sharing)
        sharing_free(self->sharing, succeeded);
    Py_XDECREF(self->dtype);
    PyMem_Free(self);
}

#endif
