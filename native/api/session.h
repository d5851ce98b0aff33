/* The inside of a session, for the files of this folder. */
#ifndef COLLRT_SESSION_H
#define COLLRT_SESSION_H

#include <unistd.h>

#include "api/collrt.h"
#include "api/directory.h"
#include "engine/messages.h"

#define CR_KEPT_GROUPS 16

/* A closed group's mapping and tables, for the next one that gets its region while that is warm. */
typedef struct cr_kept_group {
    int entry;
    uint32_t generation;
    cr_group group;
} cr_kept_group;

/* What a communicator hides. */
typedef struct {
    cr_queue queue;
    cr_link link;        /* among the session's */
    cr_kept_group *kept; /* room for what outlasts it, or NULL */
    int entry;           /* in the job's directory of groups */
    uint32_t shrinks;    /* that it has finished */
    bool retired;
    cr_group group;
} cr_comm_state;

_Static_assert(sizeof(cr_comm_state) <= sizeof(((cr_comm *)0)->hidden), "the state must fit");

static inline cr_comm_state *cr_state_of(const cr_comm *comm) {
    return (cr_comm_state *)comm->hidden;
}

static inline cr_comm *cr_comm_with(cr_comm_state *state) {
    return CR_CONTAINER(state, cr_comm, hidden);
}

struct cr_session {
    cr_engine engine;
    cr_directory directory;
    cr_lock comms_lock; /* guards the next three */
    cr_link *comms;
    cr_kept_group *kept[CR_KEPT_GROUPS]; /* oldest first */
    int kept_count;
    cr_placement placement;
    cr_join_options options;
    /* Or -1. A forked child closes them, since its copies would keep this rank's locks alive. */
    _Atomic int board, segment, arena, trace;
    bool arena_in_shm; /* some rank could not open the anonymous arena, so the segment serves as it */
    bool connected, forked;
    int *labels; /* see cr_label_ranks */
    cr_session *next;
};

static inline bool cr_comm_is_open(const cr_comm *comm) {
    return comm->session && comm->session->connected;
}

/* Closes the communicators that are open, and frees what is kept of others. */
void cr_close_comms(cr_session *session);

static inline void cr_close_descriptor(_Atomic int *descriptor) {
    int fd = atomic_exchange(descriptor, -1);
    if (fd >= 0)
        close(fd);
}

#endif
