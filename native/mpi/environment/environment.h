/* The life of an MPI process, and its ties to other jobs. */
#ifndef COLLRT_MPI_ENVIRONMENT_H
#define COLLRT_MPI_ENVIRONMENT_H

#include "mpi/communicators/communicator.h"

/* lifetime.c */

/* Each MPI_Session uses the library between these two calls. */
bool begin_session(void);
bool end_session(void);
const char *thread_level_name(void);

/* descriptors.c */

/* Keeps an open file under a name, which a forked child does not inherit. Closes it on failure. */
bool keep_descriptor(const char *name, int fd);
/* The file with that name, for the caller to close, or -1. It is a copy unless the name is to be forgotten.
 */
int find_descriptor(const char *name, bool forget);
/* Those whose names start with `prefix`. Returns whether there were any. */
bool close_descriptors(const char *prefix);
void close_descriptors_after_fork(void);

/* ports.c */

#define PORT_PREFIX "collrt-port-"

/* Shared by a job, the jobs that it spawns, and theirs. */
extern uint64_t family;

/* A meeting over a socket. */
typedef struct {
    meeting head;
    int socket; /* or -1 */
} socket_meeting;

bool open_port(char name[MPI_MAX_PORT_NAME]);
bool close_port(const char *name);
/* For a meeting's `open`. It gives up once `alarm` can be read, unless that is -1. */
bool accept_caller(socket_meeting *self, const char *port, int alarm);
/* Like `meet`, and fills in how the leaders swap. */
communicator *meet_over_socket(communicator *local, int leader, socket_meeting *how);
/* Sets the family and the parent communicator of a spawned job. */
bool connect_to_parent(const char *port);

/* spawn.c */

/* Holds the port at which the spawning ranks wait. */
#define PARENT_VARIABLE "COLLRT_PARENT"

/* At exit. Waits for the spawned jobs that have been let go, unless `failing`, and stops the others. Returns
 * the exit status of the first that failed, or 0. */
int end_spawned_jobs(bool failing);

#endif
