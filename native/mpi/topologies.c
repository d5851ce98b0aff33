/* Cartesian, graph and distributed graph topologies (MPI 3.1, section 7.5). Ranks are never reordered. */
#include "mpi/transfer.h"

static int unweighted, weights_empty;
API int *const MPI_UNWEIGHTED = &unweighted;
API int *const MPI_WEIGHTS_EMPTY = &weights_empty;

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

#define TOPOLOGY_KIND 0x30000000

static topology *new_topology(int kind, size_t values) {
    topology *self = object_new(TOPOLOGY_KIND, sizeof *self + values * sizeof(int), holds_nothing);
    if (self)
        self->kind = kind;
    return self;
}

static void copy_ints(int *to, int room, const int *from, int count) {
    for (int index = 0; index < room && index < count; index++)
        to[index] = from[index];
}

/* The next `count` of its values, copied from `from` unless that is NULL. */
static int *keep(topology *self, const int *from, int count) {
    int *kept = self->values + self->used;
    self->used += count;
    copy_ints(kept, from ? count : 0, from, count);
    return kept;
}

static const topology *find_topology(const communicator *comm, int kind) {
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

static bool check_rank(int rank, int size) {
    return (rank >= 0 && rank < size) || fail(MPI_ERR_RANK, "there is no rank %d among %d", rank, size);
}

static void find_grid_neighbours(topology *self, int rank);

/* Splits the communicator and gives the part this topology, whose reference it takes over. */
static bool attach(topology *self, communicator *parent, const char *name, int color, MPI_Comm *result) {
    communicator *comm = NULL;
    bool made = self && split(parent, name, color, 0, &comm) && give_comm(comm, result);
    if (comm && self->kind == MPI_CART)
        find_grid_neighbours(self, comm->rank);
    if (comm)
        comm->topology = self;
    else
        release(self);
    return made;
}

API int MPI_Topo_test(MPI_Comm handle, int *kind) {
    const communicator *comm = find_comm(handle);
    if (comm)
        *kind = comm->topology ? comm->topology->kind : MPI_UNDEFINED;
    return RESULT(handle, comm);
}

/* Grids */

static bool count_cells(const communicator *comm, int axes, const int *sizes, int *cells) {
    if (!comm || (axes < 0 && !fail(MPI_ERR_DIMS, "the number of dimensions is negative: %d", axes)))
        return false;
    *cells = 1;
    for (int axis = 0; axis < axes; *cells *= sizes[axis++])
        if (sizes[axis] <= 0 || sizes[axis] > comm->local.size / *cells)
            return fail(MPI_ERR_DIMS, "with a dimension of %d, the grid does not fit %d ranks", sizes[axis],
                        comm->local.size);
    return true;
}

static topology *new_grid(int axes, const int *sizes, const int *periodic, const int *kept) {
    topology *self = new_topology(MPI_CART, 4 * (size_t)axes);
    if (!self)
        return NULL;
    self->sizes = keep(self, NULL, axes);
    self->periodic = keep(self, NULL, axes);
    for (int axis = 0; axis < axes; axis++) {
        if (!kept || kept[axis]) {
            self->sizes[self->axes] = sizes[axis];
            self->periodic[self->axes++] = periodic[axis] != 0;
        }
    }
    return self;
}

static int stride_of(const topology *self, int axis) {
    int stride = 1;
    while (++axis < self->axes)
        stride *= self->sizes[axis];
    return stride;
}

static int coordinate(const topology *self, int rank, int axis) {
    return rank / stride_of(self, axis) % self->sizes[axis];
}

static int shifted(const topology *self, int rank, int axis, long distance) {
    long size = self->sizes[axis], from = coordinate(self, rank, axis), to = from + distance;
    if (self->periodic[axis])
        to = (to % size + size) % size;
    return to < 0 || to >= size ? MPI_PROC_NULL : rank + (int)(to - from) * stride_of(self, axis);
}

/* What a rank sends downwards along an axis, its neighbour receives from above. */
static void find_grid_neighbours(topology *self, int rank) {
    int *ranks = keep(self, NULL, 2 * self->axes);
    for (int index = 0; index < 2 * self->axes; index++)
        ranks[index] = shifted(self, rank, index / 2, index % 2 ? 1 : -1);
    self->destinations = (neighbours){ranks, 2 * self->axes, false};
    self->sources = (neighbours){ranks, 2 * self->axes, true};
}

API int MPI_Cart_create(MPI_Comm handle, int axes, const int sizes[], const int periodic[],
                        UNUSED int reorder, MPI_Comm *result) {
    communicator *comm = find_intracomm(handle);
    int cells;
    return RESULT(handle, count_cells(comm, axes, sizes, &cells) &&
                              attach(new_grid(axes, sizes, periodic, NULL), comm, __func__,
                                     comm->rank < cells ? 0 : MPI_UNDEFINED, result));
}

API int MPI_Cart_map(MPI_Comm handle, int axes, const int sizes[], UNUSED const int periodic[], int *rank) {
    const communicator *comm = find_intracomm(handle);
    int cells;
    if (!count_cells(comm, axes, sizes, &cells))
        return RAISE(handle);
    *rank = comm->rank < cells ? comm->rank : MPI_UNDEFINED;
    return MPI_SUCCESS;
}

API int MPI_Cart_sub(MPI_Comm handle, const int kept[], MPI_Comm *result) {
    communicator *comm = find_comm(handle);
    const topology *self = find_topology(comm, MPI_CART);
    int color = 0;
    for (int axis = 0; self && axis < self->axes; axis++)
        color += kept[axis] ? 0 : coordinate(self, comm->rank, axis) * stride_of(self, axis);
    return RESULT(handle, self && attach(new_grid(self->axes, self->sizes, self->periodic, kept), comm,
                                         __func__, color, result));
}

API int MPI_Cartdim_get(MPI_Comm handle, int *axes) {
    const topology *self = find_topology(find_comm(handle), MPI_CART);
    if (self)
        *axes = self->axes;
    return RESULT(handle, self);
}

API int MPI_Cart_get(MPI_Comm handle, int room, int sizes[], int periodic[], int coordinates[]) {
    const communicator *comm = find_comm(handle);
    const topology *self = find_topology(comm, MPI_CART);
    for (int axis = 0; self && axis < self->axes && axis < room; axis++) {
        sizes[axis] = self->sizes[axis];
        periodic[axis] = self->periodic[axis];
        coordinates[axis] = coordinate(self, comm->rank, axis);
    }
    return RESULT(handle, self);
}

API int MPI_Cart_coords(MPI_Comm handle, int rank, int room, int coordinates[]) {
    const communicator *comm = find_comm(handle);
    const topology *self = find_topology(comm, MPI_CART);
    if (!self || !check_rank(rank, comm->local.size))
        return RAISE(handle);
    for (int axis = 0; axis < self->axes && axis < room; axis++)
        coordinates[axis] = coordinate(self, rank, axis);
    return MPI_SUCCESS;
}

API int MPI_Cart_rank(MPI_Comm handle, const int coordinates[], int *result) {
    const topology *self = find_topology(find_comm(handle), MPI_CART);
    int rank = 0;
    for (int axis = 0; self && axis < self->axes; axis++)
        if ((rank = shifted(self, rank, axis, coordinates[axis])) == MPI_PROC_NULL)
            return RESULT(handle, fail(MPI_ERR_ARG, "coordinate %d is outside dimension %d, of size %d",
                                       coordinates[axis], axis, self->sizes[axis]));
    *result = rank;
    return RESULT(handle, self);
}

API int MPI_Cart_shift(MPI_Comm handle, int axis, int distance, int *source, int *destination) {
    const communicator *comm = find_comm(handle);
    const topology *self = find_topology(comm, MPI_CART);
    if (!self || ((axis < 0 || axis >= self->axes) &&
                  !fail(MPI_ERR_DIMS, "there is no dimension %d in a grid of %d", axis, self->axes)))
        return RAISE(handle);
    *source = shifted(self, comm->rank, axis, -(long)distance);
    *destination = shifted(self, comm->rank, axis, distance);
    return MPI_SUCCESS;
}

#define MAX_DIVISORS 1600 /* of an int */
#define MAX_FACTORS 31

/* Splits `cells` into `count` factors in falling order, none above `limit` and each as small as can be. */
static bool factorize(int cells, int count, int limit, const int *divisors, int *factors) {
    if (!count || cells == 1)
        return cells == 1;
    for (const int *divisor = divisors; *divisor && *divisor <= limit; divisor++) {
        long reach = 1;
        for (int factor = 0; factor < count && reach < cells; factor++)
            reach *= *divisor;
        if (cells % *divisor == 0 && reach >= cells &&
            factorize(cells / *divisor, count - 1, *divisor, divisors, factors + 1))
            return (*factors = *divisor);
    }
    return false;
}

API int MPI_Dims_create(int cells, int axes, int sizes[]) {
    int rest = axes < 0 ? 0 : cells, open = 0;
    for (int axis = 0; rest > 0 && axis < axes; axis++) {
        open += !sizes[axis];
        rest = !sizes[axis] ? rest : sizes[axis] < 0 || rest % sizes[axis] ? 0 : rest / sizes[axis];
    }
    int divisors[MAX_DIVISORS + 1] = {0}, factors[MAX_FACTORS] = {0}, count = 0;
    for (int divisor = 1; divisor <= rest / divisor; divisor++)
        if (rest % divisor == 0)
            divisors[count++] = divisor;
    for (int index = count - 1; index >= 0; index--)
        if (rest / divisors[index] != divisors[index])
            divisors[count++] = rest / divisors[index];
    if (rest <= 0 || !factorize(rest, open < MAX_FACTORS ? open : MAX_FACTORS, rest, divisors, factors))
        return RESULT(NO_HANDLE, fail(MPI_ERR_DIMS, "no grid with the given dimensions has %d ranks", cells));
    for (int axis = 0, next = 0; axis < axes; axis++)
        if (!sizes[axis])
            sizes[axis] = next < MAX_FACTORS && factors[next] ? factors[next++] : 1;
    return MPI_SUCCESS;
}

/* Graphs */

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
            if (!check_rank(edges[edge], nodes))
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
        self->ends = keep(self, ends, self->nodes = nodes);
        self->edges = keep(self, edges, self->edge_count = edge_count);
        if (comm->rank < nodes)
            self->sources = self->destinations = node_neighbours(self, comm->rank);
    }
    return RESULT(handle, attach(self, comm, __func__, comm->rank < nodes ? 0 : MPI_UNDEFINED, result));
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
    if (!self || !check_rank(node, self->nodes))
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

/* Distributed graphs */

static bool check_ranks(const communicator *comm, int count, const int *ranks) {
    for (int index = 0; index < count; index++)
        if (!check_rank(ranks[index], comm->local.size))
            return false;
    return count >= 0 || fail(MPI_ERR_ARG, "a degree is negative: %d", count);
}

/* The arrays may be NULL, and are then left to be filled in. */
static topology *new_distributed_graph(int in, const int *sources, const int *source_weights, int out,
                                       const int *destinations, const int *destination_weights,
                                       bool weighted) {
    topology *self = new_topology(MPI_DIST_GRAPH, 2 * ((size_t)in + (size_t)out));
    if (self) {
        self->sources = (neighbours){keep(self, sources, in), in, false};
        self->destinations = (neighbours){keep(self, destinations, out), out, false};
        self->source_weights = weighted ? keep(self, source_weights, in) : NULL;
        self->destination_weights = weighted ? keep(self, destination_weights, out) : NULL;
    }
    return self;
}

API int MPI_Dist_graph_create_adjacent(MPI_Comm handle, int in, const int sources[],
                                       const int source_weights[], int out, const int destinations[],
                                       const int destination_weights[], MPI_Info hints, UNUSED int reorder,
                                       MPI_Comm *result) {
    communicator *comm = find_intracomm(handle);
    bool weighted = source_weights != MPI_UNWEIGHTED && destination_weights != MPI_UNWEIGHTED;
    return RESULT(handle, comm && check_hints(hints) && check_ranks(comm, in, sources) &&
                              check_ranks(comm, out, destinations) &&
                              attach(new_distributed_graph(in, sources, source_weights, out, destinations,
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
    valid = ends && attach(collect_own_edges(comm, ends, 2 * edges, weighted), comm, __func__, 0, result);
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
