/* Communicators, and the windows that are made from them. */
#ifndef COLLRT_MPI_COMMUNICATOR_H
#define COLLRT_MPI_COMMUNICATOR_H

#include "mpi/base/objects.h"

/* Consecutive members of the core's group. */
typedef struct {
    int first, size;
} side;

typedef struct topology topology;

/* An intercommunicator is one group of the core, with one side after the other. In an intracommunicator both
 * sides are the whole group. */
typedef struct {
    object head;
    bool usable; /* until it is freed, which pending requests outlive */
    int rank;    /* on the local side */
    side local, remote;
    cr_span *spans; /* two for each member, for blocking collectives; threads may not overlap those */
    uint64_t id, children;
    void *subgroup_counts; /* see MPI_Comm_create_group */
    topology *topology;
    cr_comm core;
} communicator;

/* communicators.c */

extern communicator comm_world, comm_self;

bool open_predefined_comms(void);
communicator *find_other_comm(MPI_Comm handle);

static inline communicator *find_comm(MPI_Comm handle) {
    return handle == MPI_COMM_WORLD && comm_world.usable ? &comm_world : find_other_comm(handle);
}

communicator *find_intracomm(MPI_Comm handle);

static inline bool is_inter(const communicator *comm) {
    return comm->local.first != comm->remote.first;
}

static inline int member_count(const communicator *comm) {
    return comm->core.group.channel.size;
}

static inline const int *world_ranks_of(const communicator *comm, side which) {
    return comm->core.group.channel.world_ranks + which.first;
}

/* A collective, reported under `name`. `*result` is NULL for a rank that gets no communicator. */
bool split(communicator *comm, const char *name, int color, int key, communicator **result);
/* A copy for the library's own use, with the parent's topology and error handler. All members make it at the
 * same point among the parent's constructors, but none waits. `release` closes it. */
communicator *duplicate_privately(communicator *parent);
bool give_group_of(const communicator *comm, side which, MPI_Group *handle);
/* The rank of each member on the local side. The caller frees the list. */
int *ranks_in(const communicator *comm, const group *members);
/* Takes NULL for MPI_COMM_NULL. Returns true. */
bool give_comm(const communicator *comm, MPI_Comm *handle);

/* errors.c */

void inherit_errhandler(object *self, const object *parent);

/* topologies.c */

/* The neighbours of this rank, in the order of a neighbourhood collective's blocks. */
typedef struct {
    const int *ranks;
    int count;
    bool swapped; /* of two blocks that come from one rank, the second arrives first */
} neighbours;

bool find_neighbours(const communicator *comm, neighbours *sources, neighbours *destinations);

/* windows.c */

typedef struct window window;

window *find_window(MPI_Win handle);
/* False if the key is not a predefined one. */
bool window_attribute(window *self, int key, void **value);

#endif
