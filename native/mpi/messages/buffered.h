#ifndef COLLRT_MPI_BUFFERED_H
#define COLLRT_MPI_BUFFERED_H

#include "mpi/messages/message.h"

/* Starts the send of a copy, which then goes on by itself. */
bool send_buffered(communicator *comm, const char *name, const message *what);
/* For a communicator's id or a session's handle, as an unsigned number, that goes. Its sends go on. */
void forget_buffer(uint64_t owner);

#endif
