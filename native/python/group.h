/* The native half of ProcessGroup. */
#ifndef COLLRT_PYTHON_GROUP_H
#define COLLRT_PYTHON_GROUP_H

#include "python/backends/interface.h"
#include "python/memory/blocks.h"

struct Group {
    PyObject_HEAD int rank, size; /* the rank is -1 for no member */
    int *world_ranks;
    bool closing;
    const backend *backend;
    PyObject *data_path;         /* the back end's own state */
    PyObject *communicator;      /* words the group's error */
    struct CallTracker *tracker; /* NULL for a group outside any world, which is fake */
    const cr_kernels *kernels;
    PyObject *dtypes; /* what has been announced to peers and by them, or NULL; see probe.c */
    /* See memory/tuning.h. */
    size_t smallest_shared, ring_bytes;
    uint64_t patience_per_kib;
    block_home *home; /* NULL until a call may share its result */
    /* See operation.h. */
    struct run *holder;
    struct Group *next_held;
    Work *parked, *last_parked; /* owned */
    uint64_t steps;             /* of the holder */
    uint64_t inner_steps;       /* of all holders so far, but for each one's first */
};

extern PyTypeObject GroupType;
extern PyObject *world_variable;
PyObject *set_world(PyObject *module, PyObject *group);
PyObject *get_world(PyObject *module, PyObject *unused);
/* The argument, or the world for NULL and None, as a borrowed reference to a group that can take a call. */
Group *group_resolve(PyObject *argument);
/* NULL if memory is short. */
block_home *group_home(Group *group);
bool group_usable(Group *group);
/* Raises the error of a broken group and returns NULL. */
CR_COLD PyObject *group_raise(Group *group);

#endif
