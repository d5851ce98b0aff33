/* Cartesian topologies. */
#include "mpi/topologies/topology.h"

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
    self->sizes = keep_ints(self, NULL, axes);
    self->periodic = keep_ints(self, NULL, axes);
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
    int *ranks = keep_ints(self, NULL, 2 * self->axes);
    for (int index = 0; index < 2 * self->axes; index++)
        ranks[index] = shifted(self, rank, index / 2, index % 2 ? 1 : -1);
    self->destinations = (neighbours){ranks, 2 * self->axes, false};
    self->sources = (neighbours){ranks, 2 * self->axes, true};
}

static bool attach_grid(topology *self, communicator *parent, const char *name, int color, MPI_Comm *result) {
    bool made = attach_topology(self, parent, name, color, result);
    if (made && *result != MPI_COMM_NULL)
        find_grid_neighbours(self, find_comm(*result)->rank);
    return made;
}

API int MPI_Cart_create(MPI_Comm handle, int axes, const int sizes[], const int periodic[],
                        UNUSED int reorder, MPI_Comm *result) {
    communicator *comm = find_intracomm(handle);
    int cells;
    return RESULT(handle, count_cells(comm, axes, sizes, &cells) &&
                              attach_grid(new_grid(axes, sizes, periodic, NULL), comm, __func__,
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
    return RESULT(handle, self && attach_grid(new_grid(self->axes, self->sizes, self->periodic, kept), comm,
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
    if (!self || !check_rank_below(rank, comm->local.size))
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
