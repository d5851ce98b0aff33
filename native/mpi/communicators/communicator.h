/* Communicators, and the windows that are made from them. */
#ifndef COLLRT_MPI_COMMUNICATOR_H
#define COLLRT_MPI_COMMUNICATOR_H

#include "mpi/communicators/group.h"

/* Consecutive members of the core's group. */
typedef struct {
    int first, size;
} side;

typedef struct topology topology;

#define CONNECTION_KIND 0x34000000

/* A session of the core whose ranks come from several jobs. It is left when its last communicator goes. */
typedef struct {
    object head;
    cr_session *session; /* NULL once it has been left */
    group *processes;    /* in the order of the session's ranks */
    int first_spawned;   /* the ranks from here on were spawned by this side; 0 if none were */
    void (*on_leave)(void *context);
    void *context;
} connection;

/* An intercommunicator is one group of the core, with one side after the other. In an intracommunicator both
 * sides are the whole group. */
typedef struct {
    object head;
    bool usable;        /* until it is freed, which pending requests outlive */
    uint8_t assertions; /* a bit for each hint that the program has set */
    int rank;           /* on the local side */
    side local, remote;
    MPI_Session session; /* that it comes from, or 0 for the world */
    cr_span *spans;      /* two for each member, for blocking collectives; threads may not overlap those */
    uint64_t id, children;
    void *counts; /* see count_on_comm */
    topology *topology;
    connection *connection; /* NULL in the job's own session */
    cr_comm core;
} communicator;

/* communicators.c */

extern communicator comm_world, comm_self;
extern MPI_Comm parent_comm;
extern bool in_child; /* of a rank, whose place it has inherited */

bool open_world(void);
/* The library itself waits on it, so it is open for sessions too. */
bool open_self(void);
communicator *find_other_comm(MPI_Comm handle);

static inline communicator *find_comm(MPI_Comm handle) {
    return handle == MPI_COMM_WORLD && comm_world.usable ? &comm_world : find_other_comm(handle);
}

/* For calls that do not communicate, which a rank's child may make on the predefined communicators. */
communicator *find_comm_to_ask(MPI_Comm handle);
communicator *find_intracomm(MPI_Comm handle);
communicator *find_intercomm(MPI_Comm handle);

static inline bool is_inter(const communicator *comm) {
    return comm->local.first != comm->remote.first;
}

static inline int member_count(const communicator *comm) {
    return comm->core.size;
}

/* The ranks in the communicator's session. */
static inline const int *world_ranks_of(const communicator *comm, side which) {
    return comm->core.world_ranks + which.first;
}

/* Opens a group of the core, with the parent's error handler if there is a parent. All members pass the same
 * `salt`, which no other communicator has. The first `first_side` ranks are one side, and any others the
 * other. */
communicator *new_comm(const communicator *parent, connection *link, uint64_t salt, const int *ranks,
                       int size, int first_side);
/* The same for processes of this job. */
communicator *new_comm_in_job(const communicator *parent, uint64_t salt, const group *members,
                              int first_side);

/* cr_mix starts with an exclusive or, so two small numbers, such as the world's id and a count, would cancel.
 */
static inline uint64_t salt_of(uint64_t first, uint64_t second) {
    return cr_mix(cr_mix(first, 0x243f6a8885a308d3u), second);
}

static inline uint64_t next_salt(communicator *parent) {
    return salt_of(parent->id, ++parent->children);
}

bool free_comm(communicator *comm, MPI_Comm *handle);
bool take_hints(communicator *comm, MPI_Info hints);
/* A new reference. */
group *group_of(const communicator *comm, side which);
bool give_group_of(const communicator *comm, side which, MPI_Group *handle);
/* The rank of each member on the local side. The caller frees the list. */
int *ranks_in(const communicator *comm, const group *members);
/* Takes NULL for MPI_COMM_NULL. Returns true. */
bool give_comm(const communicator *comm, MPI_Comm *handle);

/* constructors.c */

/* A collective, reported under `name`. `*result` is NULL for a rank that gets no communicator. */
bool split(communicator *comm, const char *name, int color, int key, communicator **result);
/* A copy for the library's own use, with the parent's topology and error handler. All members make it at the
 * same point among the parent's constructors, but none waits. `release` closes it. */
communicator *duplicate_privately(communicator *parent);
/* Gives how often this key has been counted on the communicator, this time included. */
bool count_on_comm(communicator *comm, uint64_t key, uint64_t *count);

/* meetings.c */

/* How the leaders of two groups reach each other. Only the leaders call these functions. */
typedef struct meeting {
    const char *name;                   /* of the MPI function */
    int error_class;                    /* for the ranks that only hear of their leader's failure */
    int order;                          /* the side with the lower one comes first */
    bool (*open)(struct meeting *self); /* may be NULL */
    bool (*swap)(struct meeting *self, const void *out, size_t out_bytes, void *in, size_t in_bytes);
} meeting;

/* A collective of both groups, which gives the intercommunicator between them. */
communicator *meet(communicator *local, int leader, meeting *how);
void leave_connection(connection *self);

/* For the job's session and for connections. */
static inline cr_join_options join_options(void) {
    return (cr_join_options){.binding = CR_BINDING_MPI, .timeout = CR_NEVER};
}

/* errors.c */

void inherit_errhandler(object *self, const object *parent);

/* topologies.c */

/* The neighbours of this rank, in the order of a neighbourhood collective's blocks. */
typedef struct {
    const int *ranks;
    int count;
    bool swapped; /* of two blocks that come from one rank, the second arrives first */
} neighbours;

bool find_neighbours(const communicator *comm, neighbours *sources, neighbours *destinations);

/* windows.c */

typedef struct window window;

window *find_window(MPI_Win handle);
/* False if the key is not a predefined one. */
bool window_attribute(window *self, int key, void **value);

#endif
