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
    enum { INACTIVE, PENDING, COMPLETE, SPARE } state;
    uint64_t serial;   /* in the order in which requests were started */
    MPI_Status status; /* once it is complete, with the error code */
    /* A persistent request's: plans its transfer again, from `message` or `saved`. */
    bool (*restart)(struct request *self);
    message message;
    void *saved;
    void (*forget)(void *saved); /* called when the request goes, unless it is NULL */
    struct request *next;        /* among the spare ones, or those that were freed while pending */
    struct generalized {
        MPI_Grequest_query_function *query;
        MPI_Grequest_free_function *free;
        MPI_Grequest_cancel_function *cancel;
        void *state;
        int users; /* the program's handle and its MPI_Grequest_complete */
        _Atomic bool done;
    } generalized;
    transfer transfer; /* without a communicator for a generalized or a finished request */
    int span_capacity;
    cr_span *spans;
} request;

/* The one request of all calls that did their work at once and have no status to give. */
#define FINISHED_REQUEST 0x6c000001
extern request finished_request;

static inline bool is_generalized(const request *self) {
    return self->generalized.query;
}

/* An op that is still to be waited for, if there is one. */
static inline cr_op *pending_op(request *self) {
    return self->state == PENDING && !is_generalized(self) ? unfinished_op(&self->transfer) : NULL;
}

static inline bool request_has_ended(request *self, bool advance) {
    if (is_generalized(self))
        return self->generalized.done;
    for (cr_op *op; (op = pending_op(self));)
        if (!advance || !cr_test(op))
            return false;
    return true;
}

/* NULL, without an error, unless the program holds such a request. */
static inline request *request_with(MPI_Request handle) {
    request *self = handle == FINISHED_REQUEST ? &finished_request : object_with(handle, MPI_REQUEST_NULL);
    return self && self->state != SPARE ? self : NULL;
}

/* requests.c */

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
/* Starts a persistent one. */
bool restart_request(request *self);
/* Fails only for a generalized request, which may be waited for in vain. */
bool await_request(request *self);
/* For a request that has ended. Returns its error code. */
int report_request(request *self, MPI_Status *status);
/* The last of its two users frees a generalized request. */
int release_generalized(request *self);

/* cleanup.c */

/* Takes over a pending request, and frees it when it has ended. */
void detach_request(request *self);
/* These free the oldest of them that have ended, and every one that has. */
void sweep_detached(void);
void sweep_all_detached(void);
/* For MPI_Finalize: cancels the pending receives; and then waits for the sends and collectives. */
void finish_receives(void);
bool finish_requests(void);

#endif
