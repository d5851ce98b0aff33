/* The library that jaxlib loads through MPItrampoline: the calls of XLA's CPU collectives, in MPIwrapper's
 * ABI.
 *
 * XLA makes a group, which it calls a clique, with a split of the world whenever its members first need it.
 * The other ranks may be elsewhere, so that split would hang, or join ranks of different cliques. Instead
 * collrt/jax/_cliques.py names the members in advance, and the split only hands out their communicator. */
#include "mpi/trampoline/trampoline.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define CREATION_TAG (-0x7a78) /* a negative one waits for no other rank */

API const int mpiabi_version_major = 2, mpiabi_version_minor = 10, mpiabi_version_patch = 0;
API const int mpiwrapper_version_major = 2, mpiwrapper_version_minor = 11, mpiwrapper_version_patch = 0;
API void mpiwrapper_export_fortran_constants_(void) {}

static _Atomic MPI_Comm expected = MPI_COMM_NULL;
static bool owns_mpi; /* unless mpi4py has started it */

_Noreturn void stop(const char *reason) {
    fprintf(stderr, "collrt: %s\n", reason);
    fflush(NULL);
    _Exit(1);
}

/* For Python */

API MPI_Comm collrt_expect_clique(const int *ranks, int size) {
    MPI_Group world, members;
    MPI_Comm comm;
    if (MPI_Comm_group(MPI_COMM_WORLD, &world) || MPI_Group_incl(world, size, ranks, &members) ||
        MPI_Comm_create_group(MPI_COMM_WORLD, members, CREATION_TAG, &comm))
        stop("cannot make a group of ranks for JAX");
    /* JAX reports an error only to a program that reads the result. */
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_ARE_FATAL);
    MPI_Group_free(&members);
    MPI_Group_free(&world);
    return expected = comm;
}

/* A peer that still waits for this rank gets an error. */
API void collrt_leave_cliques(MPI_Comm *comms, int count) {
    int finalized;
    MPI_Finalized(&finalized);
    for (int index = 0; index < count && !finalized; index++)
        MPI_Comm_free(&comms[index]);
    if (owns_mpi && !finalized)
        MPI_Finalize();
}

/* For XLA */

/* XLA asks for less, and then calls from any of its threads. */
API int MPIABI_Init_thread(int *count, char ***arguments, UNUSED int required, int *provided) {
    int initialized;
    MPI_Initialized(&initialized);
    if (initialized)
        return MPI_Query_thread(provided);
    owns_mpi = true;
    return MPI_Init_thread(count, arguments, MPI_THREAD_MULTIPLE, provided);
}

API int MPIABI_Is_thread_main(int *answer) {
    *answer = true;
    return MPI_SUCCESS;
}

API int MPIABI_Comm_split(UNUSED intptr_t world, UNUSED int color, UNUSED int key, intptr_t *result) {
    if ((*result = atomic_exchange(&expected, MPI_COMM_NULL)) == MPI_COMM_NULL)
        stop("JAX needs a group of ranks that collrt did not find in the compiled program");
    return MPI_SUCCESS;
}

/* JAX finalizes while collectives may be running, and frees afterwards. collrt_leave_cliques does both. */
API int MPIABI_Finalize(void) {
    return MPI_SUCCESS;
}

API int MPIABI_Comm_free(UNUSED intptr_t *comm) {
    return MPI_SUCCESS;
}

/* XLA gives one buffer for both when it can reuse the input. */
API int MPIABI_Allreduce(const void *from, void *to, int count, intptr_t type, intptr_t op, intptr_t comm) {
    return MPI_Allreduce(from == to ? MPI_IN_PLACE : from, to, count, (int)type, (int)op, (int)comm);
}

/* XLA ignores every status. */
API int MPIABI_Sendrecv(const void *from, int count, intptr_t type, int target, int tag, void *to,
                        int to_count, intptr_t to_type, int source, int to_tag, intptr_t comm,
                        UNUSED void *status) {
    return MPI_Sendrecv(from, count, (int)type, target, tag, to, to_count, (int)to_type, source, to_tag,
                        (int)comm, MPI_STATUS_IGNORE);
}

/* A request lies in the first half of XLA's handle. */
API int MPIABI_Isend(const void *from, int count, intptr_t type, int target, int tag, intptr_t comm,
                     MPI_Request *request) {
    return MPI_Isend(from, count, (int)type, target, tag, (int)comm, request);
}

API int MPIABI_Irecv(void *to, int count, intptr_t type, int source, int tag, intptr_t comm,
                     MPI_Request *request) {
    return MPI_Irecv(to, count, (int)type, source, tag, (int)comm, request);
}

API int MPIABI_Wait(MPI_Request *request, UNUSED void *status) {
    return MPI_Wait(request, MPI_STATUS_IGNORE);
}
