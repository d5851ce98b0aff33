/* Distributed graph topologies, of which every rank knows its own edges. */
#include "mpi/requests/transfer.h"
#include "mpi/topologies/topology.h"

static int unweighted, weights_empty;
API int *const MPI_UNWEIGHTED = &unweighted;
API int *const MPI_WEIGHTS_EMPTY = &weights_empty;

static bool check_ranks(const communicator *comm, int count, const int *ranks) {
    for (int index = 0; index < count; index++)
        if (!check_rank_below(ranks[index], comm->local.size))
            return false;
    return count >= 0 || fail(MPI_ERR_ARG, "a degree is negative: %d", count);
}

/* The arrays may be NULL, and are then left to be filled in. */
static topology *new_distributed_graph(int in, const int *sources, const int *source_weights, int out,
                                       const int *destinations, const int *destination_weights,
                                       bool weighted) {
    topology *self = new_topology(MPI_DIST_GRAPH, 2 * ((size_t)in + (size_t)out));
    if (self) {
        self->sources = (neighbours){keep_ints(self, sources, in), in, false};
        self->destinations = (neighbours){keep_ints(self, destinations, out), out, false};
        self->source_weights = weighted ? keep_ints(self, source_weights, in) : NULL;
        self->destination_weights = weighted ? keep_ints(self, destination_weights, out) : NULL;
    }
    return self;
}

API int MPI_Dist_graph_create_adjacent(MPI_Comm handle, int in, const int sources[],
                                       const int source_weights[], int out, const int destinations[],
                                       const int destination_weights[], MPI_Info hints, UNUSED int reorder,
                                       MPI_Comm *result) {
    communicator *comm = find_intracomm(handle);
    bool weighted = source_weights != MPI_UNWEIGHTED && destination_weights != MPI_UNWEIGHTED;
    return RESULT(handle,
                  comm && check_hints(hints) && check_ranks(comm, in, sources) &&
                      check_ranks(comm, out, destinations) &&
                      attach_topology(new_distributed_graph(in, sources, source_weights, out, destinations,
                                                            destination_weights, weighted),
                                      comm, __func__, 0, result));
}

/* One end of an edge, on its way to the rank that it belongs to. */
typedef struct {
    int owner, other, weight, incoming, order;
} edge_end;

static int by_owner(const void *left, const void *right) {
    const edge_end *a = left, *b = right;
    return a->owner != b->owner ? a->owner - b->owner : a->order - b->order;
}

/* Sends every rank a run of `from`, and receives the runs in `to`. Without counts, a run is one item. */
static bool exchange(communicator *comm, void *from, const int *send_counts, void *to, const int *recv_counts,
                     size_t item_bytes) {
    transfer self;
    int size = comm->local.size;
    begin_op(begin(&self, comm, "MPI_Dist_graph_create", NULL), CR_ALL_TO_ALL, size, size);
    cr_span sent = {.data = from}, received = {.data = to};
    for (int rank = 0; rank < size; rank++, sent.data += sent.bytes, received.data += received.bytes) {
        sent.bytes = item_bytes * (size_t)(send_counts ? send_counts[rank] : 1);
        received.bytes = item_bytes * (size_t)(recv_counts ? recv_counts[rank] : 1);
        self.op.send[rank] = sent;
        self.op.recv[rank] = received;
    }
    return run(&self, seal(&self, 2 * size), NULL);
}

static topology *collect_own_edges(communicator *comm, edge_end *given, size_t count, bool weighted) {
    int size = comm->local.size, *counts = allocate(2 * (size_t)size, sizeof *counts), total = 0, in = 0;
    qsort(given, count, sizeof *given, by_owner);
    for (size_t index = 0; counts && index < count; index++)
        counts[given[index].owner]++;
    bool valid = counts && exchange(comm, counts, NULL, counts + size, NULL, sizeof *counts);
    for (int rank = 0; valid && rank < size; rank++)
        total += counts[size + rank];
    edge_end *own = valid ? allocate((size_t)total, sizeof *own) : NULL;
    valid = own && exchange(comm, given, counts, own, counts + size, sizeof *own);
    for (int index = 0; valid && index < total; index++)
        in += own[index].incoming;
    topology *self = valid ? new_distributed_graph(in, NULL, NULL, total - in, NULL, NULL, weighted) : NULL;
    int next[] = {in, 0}; /* the sources come first in `values`, and their weights after all ranks */
    for (int index = 0; self && index < total; index++) {
        int place = next[own[index].incoming]++;
        self->values[place] = own[index].other;
        self->values[total + place] = own[index].weight;
    }
    free(counts);
    free(own);
    return self;
}

API int MPI_Dist_graph_create(MPI_Comm handle, int count, const int sources[], const int degrees[],
                              const int destinations[], const int weights[], MPI_Info hints,
                              UNUSED int reorder, MPI_Comm *result) {
    communicator *comm = find_intracomm(handle);
    bool weighted = weights != MPI_UNWEIGHTED,
         valid = comm && check_hints(hints) && check_ranks(comm, count, sources);
    size_t edges = 0;
    for (int index = 0; valid && index < count; edges += (size_t)degrees[index++])
        valid = !degrees[index] || check_ranks(comm, degrees[index], destinations + edges);
    edge_end *ends = valid ? allocate(2 * edges, sizeof *ends) : NULL;
    for (int index = 0, edge = 0; ends && index < count; index++) {
        for (int last = edge + degrees[index]; edge < last; edge++) {
            int weight = weighted ? weights[edge] : 1;
            ends[2 * edge] = (edge_end){sources[index], destinations[edge], weight, false, edge};
            ends[2 * edge + 1] = (edge_end){destinations[edge], sources[index], weight, true, edge};
        }
    }
    valid = ends &&
            attach_topology(collect_own_edges(comm, ends, 2 * edges, weighted), comm, __func__, 0, result);
    free(ends);
    return RESULT(handle, valid);
}

API int MPI_Dist_graph_neighbors_count(MPI_Comm handle, int *in, int *out, int *weighted) {
    const topology *self = find_topology(find_comm(handle), MPI_DIST_GRAPH);
    if (self) {
        *in = self->sources.count;
        *out = self->destinations.count;
        *weighted = self->source_weights != NULL;
    }
    return RESULT(handle, self);
}

static void list_edges(neighbours list, const int *kept_weights, int room, int *ranks, int *weights) {
    copy_ints(ranks, room, list.ranks, list.count);
    if (kept_weights && weights != MPI_UNWEIGHTED)
        copy_ints(weights, room, kept_weights, list.count);
}

API int MPI_Dist_graph_neighbors(MPI_Comm handle, int in, int sources[], int source_weights[], int out,
                                 int destinations[], int destination_weights[]) {
    const topology *self = find_topology(find_comm(handle), MPI_DIST_GRAPH);
    if (self) {
        list_edges(self->sources, self->source_weights, in, sources, source_weights);
        list_edges(self->destinations, self->destination_weights, out, destinations, destination_weights);
    }
    return RESULT(handle, self);
}
