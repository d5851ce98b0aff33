/* A request is a transfer that outlives its call. */
#ifndef COLLRT_MPI_REQUEST_H
#define COLLRT_MPI_REQUEST_H

#include "mpi/requests/transfer.h"

typedef enum { RECEIVE, STANDARD, SYNCHRONOUS, BUFFERED } mode;

/* The checked arguments of a send or a receive. */
typedef struct {
    mode mode;
    buffer data;
    int peer, tag;
} message;

typedef struct request {
    object head;
    enum { INACTIVE, PENDING, COMPLETE } state;
    MPI_Status status; /* once it is complete, with the error code */
    /* A persistent request's: plans its transfer again, from `message` or `saved`. */
    bool (*restart)(struct request *self);
    message message;
    void *saved;
    void (*forget)(void *saved); /* called when the request goes, unless it is NULL */
    size_t buffered_bytes;       /* of the attached buffer */
    struct request *next;        /* among those that were freed while pending */
    struct generalized {
        MPI_Grequest_query_function *query;
        MPI_Grequest_free_function *free;
        MPI_Grequest_cancel_function *cancel;
        void *state;
        _Atomic int users; /* the program's handle and its MPI_Grequest_complete */
        _Atomic bool done;
    } generalized;
    transfer transfer; /* without a communicator for a generalized or a finished request */
    cr_span spans[];
} request;

static inline bool is_generalized(const request *self) {
    return self->generalized.query;
}

/* The op that is still to be waited for, if there is one. */
static inline cr_op *pending_op(request *self) {
    return self->state == PENDING && !is_generalized(self) && !self->transfer.idle ? &self->transfer.op
                                                                                   : NULL;
}

static inline bool request_has_ended(request *self, bool advance) {
    cr_op *op = pending_op(self);
    return is_generalized(self) ? self->generalized.done : !op || (advance ? cr_test(op) : cr_op_ended(op));
}

/* requests.c */

/* Signalled when a generalized request is done. */
extern pthread_mutex_t generalized_lock;
extern pthread_cond_t generalized_done;

request *new_request(communicator *comm, const char *name, int span_count);

static inline request *new_collective(communicator *comm, const char *name) {
    return new_request(comm, name, comm ? 2 * member_count(comm) : 0);
}

request *find_request(MPI_Request handle);
/* Starts a new request if it was planned, and frees it otherwise. */
bool start_request(request *self, bool planned, MPI_Request *handle);
/* The same for a persistent one, which stays inactive. It takes `saved` in any case; `self` may be NULL. */
bool keep_request(request *self, bool (*restart)(request *self), void *saved, void (*forget)(void *saved),
                  MPI_Request *handle);
/* For a call that did its work at once. `status` may be NULL. */
bool give_finished_request(const MPI_Status *status, MPI_Request *handle);
/* For one that is not pending. Takes NULL too. */
void free_request(request *self);
void await_request(request *self);
/* For a request that has ended. Returns its error code. */
int report_request(request *self, MPI_Status *status);
/* The last of its two users frees a generalized request. */
int release_generalized(request *self);

/* request_cleanup.c */

/* Takes over a pending request, and frees it when it has ended. */
void detach_request(request *self);
/* Frees the oldest of them that have ended. */
void sweep_detached(void);
/* Waits for the buffered sends among them. */
bool flush_buffered(void);
/* How much of the attached buffer those use; unless `exactly`, a cheap upper bound. */
size_t buffered_bytes(bool exactly);
/* For MPI_Finalize: cancels the pending receives; and then waits for the sends and collectives. */
void finish_receives(void);
bool finish_requests(void);

#endif
