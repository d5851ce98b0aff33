/* What all kinds of topology share (MPI 3.1, section 7.5). Ranks are never reordered. */
#include "mpi/requests/transfer.h"
#include "mpi/topologies/topology.h"

#define TOPOLOGY_KIND 0x30000000

topology *new_topology(int kind, size_t values) {
    topology *self = object_new(TOPOLOGY_KIND, sizeof *self + values * sizeof(int), holds_nothing);
    if (self)
        self->kind = kind;
    return self;
}

void copy_ints(int *to, int room, const int *from, int count) {
    for (int index = 0; index < room && index < count; index++)
        to[index] = from[index];
}

int *keep_ints(topology *self, const int *from, int count) {
    int *kept = self->values + self->used;
    self->used += count;
    copy_ints(kept, from ? count : 0, from, count);
    return kept;
}

const topology *find_topology(const communicator *comm, int kind) {
    if (!comm || (comm->topology && (!kind || comm->topology->kind == kind)))
        return comm ? comm->topology : NULL;
    fail(MPI_ERR_TOPOLOGY, "the communicator has no %stopology",
         kind == MPI_CART         ? "Cartesian "
         : kind == MPI_GRAPH      ? "graph "
         : kind == MPI_DIST_GRAPH ? "distributed graph "
                                  : "");
    return NULL;
}

bool find_neighbours(const communicator *comm, neighbours *sources, neighbours *destinations) {
    const topology *self = find_topology(comm, 0);
    if (self) {
        *sources = self->sources;
        *destinations = self->destinations;
    }
    return self;
}

bool check_rank_below(int rank, int size) {
    return (rank >= 0 && rank < size) || fail(MPI_ERR_RANK, "there is no rank %d among %d", rank, size);
}

bool attach_topology(topology *self, communicator *parent, const char *name, int color, MPI_Comm *result) {
    communicator *comm = NULL;
    /* A distributed graph has all ranks, in their order, so there is nothing to gather. */
    bool made = self &&
                (self->kind == MPI_DIST_GRAPH ? barrier(parent, name) && (comm = duplicate_privately(parent))
                                              : split(parent, name, color, 0, &comm)) &&
                give_comm(comm, result);
    release(comm ? comm->topology : self);
    if (comm)
        comm->topology = self;
    return made;
}

API int MPI_Topo_test(MPI_Comm handle, int *kind) {
    const communicator *comm = find_comm(handle);
    if (comm)
        *kind = comm->topology ? comm->topology->kind : MPI_UNDEFINED;
    return RESULT(handle, comm);
}
