/* Graph topologies, of which every rank knows the whole. */
#include "mpi/topologies/topology.h"

static neighbours node_neighbours(const topology *self, int node) {
    int start = node ? self->ends[node - 1] : 0;
    return (neighbours){self->edges + start, self->ends[node] - start, false};
}

static bool check_graph(const communicator *comm, int nodes, const int *ends, const int *edges) {
    if (!comm || ((nodes < 0 || nodes > comm->local.size) &&
                  !fail(MPI_ERR_ARG, "a graph of %d nodes does not fit %d ranks", nodes, comm->local.size)))
        return false;
    for (int node = 0, edge = 0; node < nodes; node++) {
        if (ends[node] < edge)
            return fail(MPI_ERR_ARG, "the index decreases at node %d", node);
        for (; edge < ends[node]; edge++)
            if (!check_rank_below(edges[edge], nodes))
                return false;
    }
    return true;
}

API int MPI_Graph_create(MPI_Comm handle, int nodes, const int ends[], const int edges[], UNUSED int reorder,
                         MPI_Comm *result) {
    communicator *comm = find_intracomm(handle);
    if (!check_graph(comm, nodes, ends, edges))
        return RAISE(handle);
    int edge_count = nodes ? ends[nodes - 1] : 0;
    topology *self = new_topology(MPI_GRAPH, (size_t)nodes + (size_t)edge_count);
    if (self) {
        self->ends = keep_ints(self, ends, self->nodes = nodes);
        self->edges = keep_ints(self, edges, self->edge_count = edge_count);
        if (comm->rank < nodes)
            self->sources = self->destinations = node_neighbours(self, comm->rank);
    }
    return RESULT(handle,
                  attach_topology(self, comm, __func__, comm->rank < nodes ? 0 : MPI_UNDEFINED, result));
}

API int MPI_Graph_map(MPI_Comm handle, int nodes, const int ends[], const int edges[], int *rank) {
    const communicator *comm = find_intracomm(handle);
    if (!check_graph(comm, nodes, ends, edges))
        return RAISE(handle);
    *rank = comm->rank < nodes ? comm->rank : MPI_UNDEFINED;
    return MPI_SUCCESS;
}

API int MPI_Graphdims_get(MPI_Comm handle, int *nodes, int *edges) {
    const topology *self = find_topology(find_comm(handle), MPI_GRAPH);
    if (self) {
        *nodes = self->nodes;
        *edges = self->edge_count;
    }
    return RESULT(handle, self);
}

API int MPI_Graph_get(MPI_Comm handle, int node_room, int edge_room, int ends[], int edges[]) {
    const topology *self = find_topology(find_comm(handle), MPI_GRAPH);
    if (self) {
        copy_ints(ends, node_room, self->ends, self->nodes);
        copy_ints(edges, edge_room, self->edges, self->edge_count);
    }
    return RESULT(handle, self);
}

static bool list_node_neighbours(MPI_Comm handle, int node, int *count, int room, int *ranks) {
    const topology *self = find_topology(find_comm(handle), MPI_GRAPH);
    if (!self || !check_rank_below(node, self->nodes))
        return false;
    neighbours list = node_neighbours(self, node);
    copy_ints(ranks, room, list.ranks, *count = list.count);
    return true;
}

API int MPI_Graph_neighbors_count(MPI_Comm handle, int node, int *count) {
    return RESULT(handle, list_node_neighbours(handle, node, count, 0, NULL));
}

API int MPI_Graph_neighbors(MPI_Comm handle, int node, int room, int ranks[]) {
    return RESULT(handle, list_node_neighbours(handle, node, &(int){0}, room, ranks));
}
