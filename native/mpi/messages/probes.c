/* Probes, and the receives of the messages that they claim (MPI 4.1, section 3.8). */
#include "mpi/messages/message.h"

#define MESSAGE_KIND 0x28000000 /* MPI_MESSAGE_NULL equals MPI_REQUEST_NULL, so it cannot be the kind */

/* A message that a matched probe has claimed. */
typedef struct {
    object head;
    communicator *comm;
    cr_envelope envelope;
    cr_unexpected *claimed;
} claim;

static void destroy_claim(void *self) {
    release(((claim *)self)->comm);
}

static bool look(transfer *self, int peer, int tag, bool waits, bool claims) {
    cr_error error;
    plan_message(self, &(message){.mode = RECEIVE, .peer = peer, .tag = tag}, 0);
    self->op.message.flags |= CR_PROBE | (claims ? CR_CLAIM : 0);
    if (waits)
        return cr_run(&self->comm->core, &self->op, &error) || fail_from_core(&error);
    cr_look(&self->comm->core, &self->op);
    if (self->op.message.cancelled)
        cr_session_give_way(self->comm->core.session);
    return !cr_op_failed(&self->op) || conclude(self, NULL);
}

/* It waits unless there is a `flag`, and claims the message if there is a `handle`. */
static bool probe(communicator *comm, const char *name, int peer, int tag, bool internal, int *flag,
                  MPI_Message *handle, MPI_Status *status) {
    transfer self;
    cr_span span;
    if (!begin(&self, comm, name, &span) || !check_envelope(comm, peer, internal ? 0 : tag, true))
        return false;
    if (peer == MPI_PROC_NULL) {
        clear_status(wanted(status), MPI_PROC_NULL);
        *(flag ? flag : &(int){0}) = true;
        *(handle ? handle : &(int){0}) = MPI_MESSAGE_NO_PROC;
        return true;
    }
    claim *taken = handle ? object_new(MESSAGE_KIND, sizeof *taken, destroy_claim) : NULL;
    bool looked = (taken || !handle) && look(&self, peer, tag, !flag, handle);
    bool found = looked && !self.op.message.cancelled;
    if (flag)
        *flag = found;
    if (found)
        describe_arrival(comm, &self.op.message.envelope, wanted(status));
    if (found && taken) {
        taken->comm = retain(comm);
        taken->envelope = self.op.message.envelope;
        taken->claimed = self.op.message.claimed;
        return give_handle(taken, handle);
    }
    release(taken);
    if (handle)
        *handle = MPI_MESSAGE_NULL;
    return looked;
}

bool has_arrived(communicator *comm, const char *name, int peer, int tag, bool *found) {
    int flag = false;
    bool looked = probe(comm, name, peer, tag, true, &flag, NULL, NULL);
    *found = flag;
    return looked;
}

API int MPI_Probe(int source, int tag, MPI_Comm comm, MPI_Status *status) {
    return RESULT(comm, probe(find_comm(comm), __func__, source, tag, false, NULL, NULL, status));
}

API int MPI_Iprobe(int source, int tag, MPI_Comm comm, int *flag, MPI_Status *status) {
    return RESULT(comm, probe(find_comm(comm), __func__, source, tag, false, flag, NULL, status));
}

API int MPI_Mprobe(int source, int tag, MPI_Comm comm, MPI_Message *handle, MPI_Status *status) {
    return RESULT(comm, probe(find_comm(comm), __func__, source, tag, false, NULL, handle, status));
}

API int MPI_Improbe(int source, int tag, MPI_Comm comm, int *flag, MPI_Message *handle, MPI_Status *status) {
    return RESULT(comm, probe(find_comm(comm), __func__, source, tag, false, flag, handle, status));
}

/* It waits unless there is a `request_handle`. Returns an error code. */
static int receive_claimed(const char *name, void *address, MPI_Count count, MPI_Datatype type,
                           MPI_Message *handle, MPI_Status *status, MPI_Request *request_handle) {
    claim nothing = {.comm = &comm_self, .envelope.member = MPI_PROC_NULL};
    claim *taken = !check_initialized() ? NULL
                   : *handle == MPI_MESSAGE_NO_PROC
                       ? &nothing
                       : object_find(*handle, MESSAGE_KIND, MPI_ERR_REQUEST, "message");
    if (!taken)
        return handle_error(NO_HANDLE, error_code(name));
    communicator *comm = taken->comm;
    arguments given = {
        RECEIVE, address, count, type, taken->envelope.member - comm->remote.first, (int)taken->envelope.tag,
        true};
    message what;
    transfer local, *self = begin(&local, comm, name, &(cr_span){0});
    request *pending = request_handle ? new_request(comm, name, 1) : NULL;
    self = pending ? &pending->transfer : self;
    bool planned =
        (pending || !request_handle) && open_message(&what, comm, given) && plan_message(self, &what, 0);
    self->op.message.claimed = taken->claimed;
    bool done =
        request_handle ? start_request(pending, planned, request_handle) : run(self, planned, wanted(status));
    int code = done ? MPI_SUCCESS : handle_error(comm->head.handle, error_code(name));
    if (planned) {
        *handle = MPI_MESSAGE_NULL;
        release(taken);
    }
    return code;
}

#define CLAIMED_RECEIVES(suffix, Count)                                                                      \
    API int MPI_Mrecv##suffix(void *address, Count count, MPI_Datatype type, MPI_Message *claimed,           \
                              MPI_Status *status) {                                                          \
        return receive_claimed("MPI_Mrecv", address, count, type, claimed, status, NULL);                    \
    }                                                                                                        \
    API int MPI_Imrecv##suffix(void *address, Count count, MPI_Datatype type, MPI_Message *claimed,          \
                               MPI_Request *handle) {                                                        \
        return receive_claimed("MPI_Imrecv", address, count, type, claimed, NULL, handle);                   \
    }

CLAIMED_RECEIVES(, int)
CLAIMED_RECEIVES(_c, MPI_Count)
