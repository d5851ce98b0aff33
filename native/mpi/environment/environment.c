/* What can be asked of the environment (MPI 4.1, chapter 9). */
#include <stdio.h>
#include <sys/utsname.h>
#include <time.h>

#include "mpi/base/objects.h"

API int MPI_Get_version(int *version, int *subversion) {
    *version = 4;
    *subversion = 1;
    return MPI_SUCCESS;
}

/* Test runners look for "MPICH" in it, to choose the flags of mpiexec. */
API int MPI_Get_library_version(char *text, int *length) {
    *length = sprintf(text, "collrt (MPI 4.1 on one host, with the ABI of MPICH's libmpi.so.12)");
    return MPI_SUCCESS;
}

API int MPI_Get_processor_name(char *name, int *length) {
    struct utsname host;
    _Static_assert(sizeof host.nodename <= MPI_MAX_PROCESSOR_NAME, "a host's name must fit");
    uname(&host);
    *length = sprintf(name, "%s", host.nodename);
    return MPI_SUCCESS;
}

API double MPI_Wtime(void) {
    return (double)cr_now() / 1e9;
}

API double MPI_Wtick(void) {
    struct timespec tick;
    clock_getres(CLOCK_MONOTONIC, &tick);
    return (double)tick.tv_sec + (double)tick.tv_nsec / 1e9;
}

API int MPI_Pcontrol(UNUSED const int level, ...) {
    return MPI_SUCCESS; /* it is a hook for profilers, and the standard has it do nothing */
}

/* A status is the same five integers in Fortran. */
API int MPI_Status_c2f(const MPI_Status *status, MPI_Fint *fortran) {
    memcpy(fortran, status, sizeof *status);
    return MPI_SUCCESS;
}

API int MPI_Status_f2c(const MPI_Fint *fortran, MPI_Status *status) {
    memcpy(status, fortran, sizeof *status);
    return MPI_SUCCESS;
}
