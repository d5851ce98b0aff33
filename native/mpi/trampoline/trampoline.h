#ifndef COLLRT_MPI_TRAMPOLINE_H
#define COLLRT_MPI_TRAMPOLINE_H

#include "mpi/base/exports.h"

/* Ends the job with this reason. */
_Noreturn void stop(const char *reason);

#endif
