/* Sends and receives (MPI 4.1, chapter 3). A ready send is a standard one.
 *
 * Each call first tries the core's short path, which needs no op. A send that ends that way has no request of
 * its own either. */
#include "mpi/messages/buffered.h"

static inline bool send_at_once(communicator *comm, const message *what) {
    cr_short_message brief;
    return shorten(&brief, comm, what) && cr_try_send(&comm->core, &brief);
}

static inline bool receive_at_once(communicator *comm, const message *what, MPI_Status *status) {
    cr_short_message brief;
    cr_envelope envelope;
    if (!shorten(&brief, comm, what) || !cr_try_receive(&comm->core, &brief, true, &envelope))
        return false;
    describe_arrival(comm, &envelope, status);
    return end_call();
}

/* A buffered send goes on by itself, and leaves nothing for its own transfer to do. */
static inline bool plan(transfer *self, const message *what) {
    if (what->mode != BUFFERED || what->peer == MPI_PROC_NULL)
        return plan_message(self, what, 0);
    self->idle = true;
    return send_buffered(self->comm, self->name, what);
}

static CR_NOINLINE bool run_as_op(communicator *comm, const char *name, const message *what,
                                  MPI_Status *status) {
    transfer self;
    cr_span span;
    return run(&self, plan(begin(&self, comm, name, &span), what), status);
}

static inline bool run_message(communicator *comm, const char *name, arguments given, MPI_Status *status) {
    message what;
    return open_message(&what, comm, given) &&
           ((given.mode == RECEIVE ? receive_at_once(comm, &what, wanted(status))
                                   : send_at_once(comm, &what)) ||
            run_as_op(comm, name, &what, wanted(status)));
}

static CR_NOINLINE bool start_as_op(communicator *comm, const char *name, const message *what,
                                    MPI_Request *handle) {
    request *self = new_request(comm, name, 1);
    return self && start_request(self, plan(&self->transfer, what), handle);
}

static inline bool start_message(communicator *comm, const char *name, arguments given, MPI_Request *handle) {
    message what;
    if (!open_message(&what, comm, given))
        return false;
    if (given.mode == RECEIVE || !send_at_once(comm, &what))
        return start_as_op(comm, name, &what, handle);
    *handle = FINISHED_REQUEST;
    return true;
}

static bool plan_again(request *self) {
    const message *what = &self->message;
    return (self->transfer.idle = what->mode != RECEIVE && send_at_once(self->transfer.comm, what)) ||
           plan(&self->transfer, what);
}

static bool keep_message(communicator *comm, const char *name, arguments given, MPI_Request *handle) {
    message what;
    request *self = open_message(&what, comm, given) ? new_request(comm, name, 1) : NULL;
    if (self) {
        self->message = what;
        retain(what.data.type);
    }
    return keep_request(self, plan_again, NULL, NULL, handle);
}

/* With `extra` set to COPY, both may use the same buffer. */
static bool plan_both(transfer *self, part *sending, const message *sent, const message *expected,
                      int extra) {
    self->parts = sending;
    self->part_count = 1;
    return sending && plan_message_op(self, &sending->op, &sending->span, sent, extra) &&
           plan_message(self, expected, 0);
}

/* It waits unless there is a `handle`. */
static bool send_and_receive(communicator *comm, const char *name, arguments out, arguments in, int extra,
                             MPI_Status *status, MPI_Request *handle) {
    message sent, expected;
    if (!open_message(&sent, comm, out) || !open_message(&expected, comm, in))
        return false;
    bool has_left = sent.peer == MPI_PROC_NULL || send_at_once(comm, &sent);
    if (has_left)
        return handle ? start_as_op(comm, name, &expected, handle)
                      : receive_at_once(comm, &expected, wanted(status)) ||
                            run_as_op(comm, name, &expected, wanted(status));
    if (handle) {
        request *self = new_request(comm, name, 1);
        return self && start_request(self,
                                     plan_both(&self->transfer, scratch(&self->transfer, sizeof(part)), &sent,
                                               &expected, extra),
                                     handle);
    }
    transfer self;
    part sending;
    cr_span span;
    return run(&self, plan_both(begin(&self, comm, name, &span), &sending, &sent, &expected, extra),
               wanted(status));
}

#define BYTES(mode, address, bytes)                                                                          \
    (arguments) {                                                                                            \
        mode, address, (MPI_Count)bytes, MPI_BYTE, peer, tag, true                                           \
    }

bool send_bytes(communicator *comm, const char *name, const void *data, size_t bytes, int peer, int tag) {
    return run_message(comm, name, BYTES(STANDARD, data, bytes), NULL);
}

bool receive_bytes(communicator *comm, const char *name, void *data, size_t bytes, int peer, int tag) {
    return run_message(comm, name, BYTES(RECEIVE, data, bytes), NULL);
}

bool swap_bytes(communicator *comm, const char *name, const void *out, size_t out_bytes, void *in,
                size_t in_bytes, int peer, int tag) {
    return send_and_receive(comm, name, BYTES(STANDARD, out, out_bytes), BYTES(RECEIVE, in, in_bytes), 0,
                            NULL, NULL);
}

/* The exported functions, for `int` counts and for large ones. */

#define ENVELOPE int peer, int tag, MPI_Comm comm
#define MESSAGE(function, name, mode, last)                                                                  \
    RESULT(comm,                                                                                             \
           function(find_comm(comm), name, (arguments){mode, address, count, type, peer, tag, false}, last))

#define SENDS(Name, name, mode, suffix, Count)                                                               \
    API int MPI_##Name##suffix(const void *address, Count count, MPI_Datatype type, ENVELOPE) {              \
        return MESSAGE(run_message, "MPI_" #Name, mode, NULL);                                               \
    }                                                                                                        \
    API int MPI_I##name##suffix(const void *address, Count count, MPI_Datatype type, ENVELOPE,               \
                                MPI_Request *handle) {                                                       \
        return MESSAGE(start_message, "MPI_I" #name, mode, handle);                                          \
    }                                                                                                        \
    API int MPI_##Name##_init##suffix(const void *address, Count count, MPI_Datatype type, ENVELOPE,         \
                                      MPI_Request *handle) {                                                 \
        return MESSAGE(keep_message, "MPI_" #Name "_init", mode, handle);                                    \
    }

#define SEND_RECEIVES(Name, suffix, Count, Last, status, handle)                                             \
    API int Name##suffix(const void *from, Count from_count, MPI_Datatype from_type, int destination,        \
                         int send_tag, void *to, Count to_count, MPI_Datatype to_type, ENVELOPE,             \
                         Last *last) {                                                                       \
        arguments out = {STANDARD, from, from_count, from_type, destination, send_tag, false};               \
        arguments in = {RECEIVE, to, to_count, to_type, peer, tag, false};                                   \
        return RESULT(comm, send_and_receive(find_comm(comm), #Name, out, in, 0, status, handle));           \
    }                                                                                                        \
    API int Name##_replace##suffix(void *address, Count count, MPI_Datatype type, int destination,           \
                                   int send_tag, ENVELOPE, Last *last) {                                     \
        arguments out = {STANDARD, address, count, type, destination, send_tag, false};                      \
        arguments in = {RECEIVE, address, count, type, peer, tag, false};                                    \
        return RESULT(comm,                                                                                  \
                      send_and_receive(find_comm(comm), #Name "_replace", out, in, COPY, status, handle));   \
    }

#define MESSAGE_FUNCTIONS(suffix, Count)                                                                     \
    SENDS(Send, send, STANDARD, suffix, Count)                                                               \
    SENDS(Rsend, rsend, STANDARD, suffix, Count)                                                             \
    SENDS(Ssend, ssend, SYNCHRONOUS, suffix, Count)                                                          \
    SENDS(Bsend, bsend, BUFFERED, suffix, Count)                                                             \
    SEND_RECEIVES(MPI_Sendrecv, suffix, Count, MPI_Status, last, NULL)                                       \
    SEND_RECEIVES(MPI_Isendrecv, suffix, Count, MPI_Request, NULL, last)                                     \
    API int MPI_Recv##suffix(void *address, Count count, MPI_Datatype type, ENVELOPE, MPI_Status *status) {  \
        return MESSAGE(run_message, "MPI_Recv", RECEIVE, status);                                            \
    }                                                                                                        \
    API int MPI_Irecv##suffix(void *address, Count count, MPI_Datatype type, ENVELOPE,                       \
                              MPI_Request *handle) {                                                         \
        return MESSAGE(start_message, "MPI_Irecv", RECEIVE, handle);                                         \
    }                                                                                                        \
    API int MPI_Recv_init##suffix(void *address, Count count, MPI_Datatype type, ENVELOPE,                   \
                                  MPI_Request *handle) {                                                     \
        return MESSAGE(keep_message, "MPI_Recv_init", RECEIVE, handle);                                      \
    }

MESSAGE_FUNCTIONS(, int)
MESSAGE_FUNCTIONS(_c, MPI_Count)
