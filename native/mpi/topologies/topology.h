/* The topology of a communicator: a Cartesian grid, a graph or a distributed graph. */
#ifndef COLLRT_MPI_TOPOLOGY_H
#define COLLRT_MPI_TOPOLOGY_H

#include "mpi/communicators/communicator.h"

/* It never changes, so duplicates of a communicator share it. The arrays lie in `values`. */
struct topology {
    object head;
    int kind;
    neighbours sources, destinations;
    int axes, *sizes, *periodic;               /* of a grid */
    int nodes, edge_count, *ends, *edges;      /* of a graph */
    int *source_weights, *destination_weights; /* of a distributed graph, unless it is unweighted */
    int used, values[];
};

topology *new_topology(int kind, size_t values);
void copy_ints(int *to, int room, const int *from, int count);
/* The next `count` of its values, copied from `from` unless that is NULL. */
int *keep_ints(topology *self, const int *from, int count);
/* A kind of 0 accepts any. */
const topology *find_topology(const communicator *comm, int kind);
bool check_rank_below(int rank, int size);
/* Splits the communicator and gives the part this topology, whose reference it takes over. */
bool attach_topology(topology *self, communicator *parent, const char *name, int color, MPI_Comm *result);

#endif
