/* How a collective's arguments are described, and how its four exported forms are made from one plan. */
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

/* `PARAMETERS(Count, Displacement)` lists those before the communicator. `plan` uses them and `self`. */
#define COLLECTIVE_FORMS(Name, name, suffix, plan, ...)                                                      \
    API int MPI_##Name##suffix(__VA_ARGS__ MPI_Comm comm) {                                                  \
        transfer local, *self = begin(&local, find_comm(comm), "MPI_" #Name, NULL);                          \
        return RESULT(comm, self && run(self, plan, NULL));                                                  \
    }                                                                                                        \
    API int MPI_I##name##suffix(__VA_ARGS__ MPI_Comm comm, MPI_Request *handle) {                            \
        request *pending = new_collective(find_comm(comm), "MPI_I" #name);                                   \
        transfer *self = pending ? &pending->transfer : NULL;                                                \
        return RESULT(comm, self && start_request(pending, plan, handle));                                   \
    }
#define COLLECTIVE(Name, name, PARAMETERS, plan)                                                             \
    COLLECTIVE_FORMS(Name, name, , plan, PARAMETERS(int, int), )                                             \
    COLLECTIVE_FORMS(Name, name, _c, plan, PARAMETERS(MPI_Count, MPI_Aint), )

#endif
