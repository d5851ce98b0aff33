/* Checking a message's arguments and planning its op, for the files that send and receive. */
#ifndef COLLRT_MPI_MESSAGE_H
#define COLLRT_MPI_MESSAGE_H

#include "mpi/requests/request.h"

#define RECEIVE_FLAGS (CR_ANY_DTYPE | CR_UP_TO | CR_TRUNCATE | CR_PATIENT)
#define NEIGHBOUR_TAG (MPI_ANY_TAG - 1) /* internal; see send_bytes */

/* A call's arguments, before they are checked. */
typedef struct {
    mode mode;
    const void *address;
    MPI_Count count;
    MPI_Datatype type;
    int peer, tag;
    bool internal; /* the tag may be negative */
} arguments;

static inline bool check_envelope(const communicator *comm, int peer, int tag, bool receives) {
    if ((unsigned)peer >= (unsigned)comm->remote.size && peer != MPI_PROC_NULL &&
        !(receives && peer == MPI_ANY_SOURCE))
        return fail(MPI_ERR_RANK, "there is no rank %d in a communicator of %d", peer, comm->remote.size);
    return tag >= 0 || (receives && tag == MPI_ANY_TAG) || fail(MPI_ERR_TAG, "the tag is negative: %d", tag);
}

static inline bool open_message(message *self, const communicator *comm, arguments given) {
    self->mode = given.mode;
    self->peer = given.peer;
    self->tag = given.tag;
    return comm && check_envelope(comm, given.peer, given.internal ? 0 : given.tag, given.mode == RECEIVE) &&
           open_buffer(&self->data, given.address, given.peer == MPI_PROC_NULL ? 0 : given.count, given.type);
}

static inline uint32_t flags_of(const message *what) {
    uint32_t flags = what->mode == RECEIVE       ? RECEIVE_FLAGS | (what->tag == MPI_ANY_TAG ? CR_ANY_TAG : 0)
                     : what->mode == SYNCHRONOUS ? CR_SYNCHRONOUS
                                                 : 0;
    return flags | (what->tag < MPI_ANY_TAG ? CR_INTERNAL : 0);
}

/* For cr_try_send and cr_try_receive. False if the message cannot take a short path. */
static inline bool shorten(cr_short_message *self, const communicator *comm, const message *what) {
    *self = (cr_short_message){comm->remote.first + what->peer, flags_of(what),   what->tag,
                               first_byte(&what->data),         what->data.bytes, 0};
    return what->peer >= 0 && what->mode <= STANDARD && is_contiguous(&what->data);
}

/* Plans one of the transfer's ops, for a peer that is not MPI_PROC_NULL. `extra` is 0 or COPY. */
bool plan_message_op(transfer *self, cr_op *op, cr_span *span, const message *what, int extra);

static inline bool plan_message(transfer *self, const message *what, int extra) {
    return (self->idle = what->peer == MPI_PROC_NULL) ||
           plan_message_op(self, &self->op, self->spans, what, extra);
}

#endif
