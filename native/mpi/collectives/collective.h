/* How a collective's arguments are described, and how its six exported forms are made from one plan. */
#ifndef COLLRT_MPI_COLLECTIVE_H
#define COLLRT_MPI_COLLECTIVE_H

#include "mpi/requests/request.h"

/* An array of counts or displacements, which are `int` or 64 bits wide. */
typedef struct {
    const void *values;
    bool wide;
} numbers;
#define NUMBERS(array) ((numbers){array, sizeof *(array) == 8})

static inline MPI_Count number_at(numbers list, int index) {
    if (!list.wide)
        return ((const int *)list.values)[index];
    MPI_Count value; /* the array may be of MPI_Aint, which is another type */
    memcpy(&value, (const char *)list.values + (size_t)index * sizeof value, sizeof value);
    return value;
}

/* In an intercommunicator, the root's side passes MPI_ROOT or MPI_PROC_NULL. */
static inline bool check_root(const communicator *comm, int root) {
    return (unsigned)root < (unsigned)comm->remote.size ||
           (is_inter(comm) && (root == MPI_ROOT || root == MPI_PROC_NULL)) ||
           fail(MPI_ERR_ROOT, "there is no rank %d in a communicator of %d", root, comm->remote.size);
}

/* One buffer argument, which has a piece for each peer. */
typedef struct {
    enum { SAME_FOR_ALL, IN_A_ROW, PLACED_IN_ITEMS, PLACED_IN_BYTES } shape;
    const void *address;
    MPI_Count count;
    MPI_Datatype type;
    numbers counts, displacements;
    const MPI_Datatype *types;
    int *used; /* NULL, or where to note how many pieces the plan has looked at */
} layout;

static inline void note_use(const layout *side, int pieces) {
    if (side->used && *side->used < pieces)
        *side->used = pieces;
}

static inline bool open_piece(buffer *piece, const layout *from, int index) {
    bool placed = from->shape >= PLACED_IN_ITEMS, in_bytes = from->shape == PLACED_IN_BYTES;
    if (placed && (!from->counts.values || !from->displacements.values || (in_bytes && !from->types)))
        return fail(MPI_ERR_ARG, "an array of counts, displacements or datatypes is null");
    note_use(from, index + 1);
    uint64_t start = placed                    ? (uint64_t)number_at(from->displacements, index)
                     : from->shape == IN_A_ROW ? (uint64_t)index * (uint64_t)from->count
                                               : 0;
    bool absolute = in_bytes && !from->address; /* displacements from MPI_BOTTOM are addresses */
    if (!open_buffer(piece, absolute ? (void *)start : from->address,
                     placed ? number_at(from->counts, index) : from->count,
                     in_bytes ? from->types[index] : from->type))
        return false;
    piece->address =
        displaced(from->address, (MPI_Aint)(start * (uint64_t)(in_bytes ? 1 : piece->type->extent)));
    return true;
}

/* The arguments of any collective. */
typedef struct {
    layout from, to;
    int root;
    MPI_Op op;
    bool blocks; /* so its plan may already communicate */
} collective;

typedef bool planner(transfer *self, const collective *call);
#define PLANNER(name, ...)                                                                                   \
    static inline bool name(transfer *self, const collective *call) {                                        \
        return __VA_ARGS__;                                                                                  \
    }

/* neighbours.c */
bool plan_neighbours(transfer *self, const collective *call);

/* persistent.c */
bool keep_collective(communicator *comm, const char *name, planner *plan, const collective *call,
                     MPI_Info hints, MPI_Request *handle);

/* `fields` makes a `collective` of the parameters, which are those before the communicator. */
#define UNWRAP(...) __VA_ARGS__
#define COLLECTIVE_FORMS(Name, name, suffix, plan, fields, ...)                                              \
    API int MPI_##Name##suffix(__VA_ARGS__ MPI_Comm comm) {                                                  \
        transfer local, *self = begin(&local, find_comm(comm), "MPI_" #Name, NULL);                          \
        collective call = {UNWRAP fields, .blocks = true};                                                   \
        return RESULT(comm, self && run(self, plan(self, &call), NULL));                                     \
    }                                                                                                        \
    API int MPI_I##name##suffix(__VA_ARGS__ MPI_Comm comm, MPI_Request *handle) {                            \
        request *pending = new_collective(find_comm(comm), "MPI_I" #name);                                   \
        collective call = {UNWRAP fields};                                                                   \
        return RESULT(comm, pending && start_request(pending, plan(&pending->transfer, &call), handle));     \
    }                                                                                                        \
    API int MPI_##Name##_init##suffix(__VA_ARGS__ MPI_Comm comm, MPI_Info hints, MPI_Request *handle) {      \
        collective call = {UNWRAP fields};                                                                   \
        return RESULT(comm,                                                                                  \
                      keep_collective(find_comm(comm), "MPI_" #Name "_init", plan, &call, hints, handle));   \
    }
#define COLLECTIVE(Name, name, PARAMETERS, plan, ...)                                                        \
    COLLECTIVE_FORMS(Name, name, , plan, (__VA_ARGS__), PARAMETERS(int, int), )                              \
    COLLECTIVE_FORMS(Name, name, _c, plan, (__VA_ARGS__), PARAMETERS(MPI_Count, MPI_Aint), )

#endif
