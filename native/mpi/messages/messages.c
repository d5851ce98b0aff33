/* Point-to-point communication (MPI 3.1, chapter 3). A ready send is a standard one. */
#include "mpi/requests/request.h"

#define MESSAGE_KIND 0x28000000 /* MPI_MESSAGE_NULL equals MPI_REQUEST_NULL, so it cannot be the kind */
#define RECEIVE_FLAGS (CR_ANY_DTYPE | CR_UP_TO | CR_TRUNCATE | CR_PATIENT)

/* A message that a matched probe has claimed. */
typedef struct {
    object head;
    communicator *comm;
    cr_envelope envelope;
    cr_unexpected *claimed;
} claim;

/* A buffered send is copied to memory of its own; the attached buffer only sets the limit for those. */
static struct {
    pthread_mutex_t lock;
    bool present;
    void *address;
    MPI_Count bytes;
} attached = {.lock = PTHREAD_MUTEX_INITIALIZER};

static inline bool check_envelope(const communicator *comm, int peer, int tag, bool receives) {
    if ((unsigned)peer >= (unsigned)comm->remote.size && peer != MPI_PROC_NULL &&
        !(receives && peer == MPI_ANY_SOURCE))
        return fail(MPI_ERR_RANK, "there is no rank %d in a communicator of %d", peer, comm->remote.size);
    return tag >= 0 || (receives && tag == MPI_ANY_TAG) || fail(MPI_ERR_TAG, "the tag is negative: %d", tag);
}

/* A call's arguments, before they are checked. */
typedef struct {
    mode mode;
    const void *address;
    MPI_Count count;
    MPI_Datatype type;
    int peer, tag;
    bool internal; /* the tag may be negative */
} arguments;

static inline bool open_message(message *self, const communicator *comm, arguments given) {
    self->mode = given.mode;
    self->peer = given.peer;
    self->tag = given.tag;
    return comm && check_envelope(comm, given.peer, given.internal ? 0 : given.tag, given.mode == RECEIVE) &&
           open_buffer(&self->data, given.address, given.peer == MPI_PROC_NULL ? 0 : given.count, given.type);
}

/* `extra` is 0 or COPY. */
static inline bool plan_message(transfer *self, const message *what, int extra) {
    bool receives = what->mode == RECEIVE;
    if ((self->idle = what->peer == MPI_PROC_NULL))
        return true;
    begin_op(self, receives ? CR_RECV : CR_SEND, 1, 0);
    if (what->peer != MPI_ANY_SOURCE)
        set_root(self, self->comm->remote.first + what->peer);
    self->op.call.tag = what->tag;
    self->op.message.flags = receives ? RECEIVE_FLAGS | (what->tag == MPI_ANY_TAG ? CR_ANY_TAG : 0)
                             : what->mode == SYNCHRONOUS ? CR_SYNCHRONOUS
                                                         : 0;
    if (what->tag < MPI_ANY_TAG)
        self->op.message.flags |= CR_INTERNAL;
    if (what->peer == MPI_ANY_SOURCE && !pthread_equal(process.main_thread, pthread_self()))
        self->op.message.flags |= CR_SELF_MAY_SEND;
    sign_bytes(self, what->data.bytes);
    return place(self, self->op.send, &what->data, (receives ? WRITE : READ) | extra) && seal(self, 1);
}

static bool send_buffered(communicator *comm, const char *name, const message *what) {
    size_t bytes = what->data.bytes + MPI_BSEND_OVERHEAD;
    pthread_mutex_lock(&attached.lock);
    size_t room = (size_t)attached.bytes;
    bool fits =
        buffered_bytes(false) + bytes <= room || buffered_bytes(true) + bytes <= room ||
        fail(MPI_ERR_BUFFER, "the message needs %zu bytes, but the attached buffer has %zu free of %zu",
             bytes, room - cr_min(room, buffered_bytes(false)), room);
    request *copy = fits ? new_request(comm, name, 1) : NULL;
    bool started = start_request(copy, copy && plan_message(&copy->transfer, what, COPY), &(int){0});
    if (started) {
        copy->buffered_bytes = bytes;
        detach_request(copy);
    }
    pthread_mutex_unlock(&attached.lock);
    return started;
}

/* A buffered send goes on by itself, and leaves nothing for its own transfer to do. */
static inline bool plan(transfer *self, const message *what) {
    if (what->mode != BUFFERED || what->peer == MPI_PROC_NULL)
        return plan_message(self, what, 0);
    self->idle = true;
    return send_buffered(self->comm, self->name, what);
}

static bool run_message(communicator *comm, const char *name, arguments given, MPI_Status *status) {
    message what;
    transfer self;
    cr_span span;
    return open_message(&what, comm, given) &&
           run(&self, plan(begin(&self, comm, name, &span), &what), wanted(status));
}

static bool start_message(communicator *comm, const char *name, arguments given, MPI_Request *handle) {
    message what;
    request *self = open_message(&what, comm, given) ? new_request(comm, name, 1) : NULL;
    return self && start_request(self, plan(&self->transfer, &what), handle);
}

static bool plan_again(request *self) {
    return plan(&self->transfer, &self->message);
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

/* The send is started first, so that it is on its way while the receive waits. With `extra` set to COPY, both
 * may use the same buffer. */
static bool send_and_receive(communicator *comm, const char *name, arguments out, arguments in, int extra,
                             MPI_Status *status) {
    message sent, expected;
    transfer sending, receiving;
    cr_span spans[2];
    if (!open_message(&sent, comm, out) || !open_message(&expected, comm, in) ||
        !start(&sending, plan_message(begin(&sending, comm, name, &spans[0]), &sent, extra)))
        return false;
    bool received =
        run(&receiving, plan_message(begin(&receiving, comm, name, &spans[1]), &expected, 0), wanted(status));
    if (!sending.idle)
        cr_wait_until(&sending.op, CR_NEVER);
    return conclude(&sending, NULL) && received;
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
                            NULL);
}

/* Probes */

static void destroy_claim(void *self) {
    release(((claim *)self)->comm);
}

static bool look(transfer *self, int peer, int tag, bool waits, bool claims) {
    cr_error error;
    plan_message(self, &(message){.mode = RECEIVE, .peer = peer, .tag = tag}, 0);
    self->op.message.flags |= CR_PROBE | (claims ? CR_CLAIM : 0);
    if (waits)
        return cr_run(&self->comm->core, &self->op, &error) || fail_from_core(&error);
    cr_probe_now(&self->comm->core.queue, &self->op);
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

/* Persistent requests */

static int start_persistent(const char *name, MPI_Request handle) {
    request *self = find_request(handle);
    if (!self || ((!self->restart || self->state != INACTIVE) &&
                  !fail(MPI_ERR_REQUEST, "this is not an inactive persistent request")))
        return handle_error(NO_HANDLE, error_code(name));
    transfer *next = &self->transfer;
    begin(next, next->comm, next->name, next->spans);
    if (!start(next, self->restart(self)))
        return handle_error(self->transfer.comm->head.handle, error_code(name));
    self->state = PENDING;
    return MPI_SUCCESS;
}

API int MPI_Start(MPI_Request *handle) {
    return start_persistent(__func__, *handle);
}

API int MPI_Startall(int count, MPI_Request handles[]) {
    int code = MPI_SUCCESS;
    for (int index = 0; index < count && !code; index++)
        code = start_persistent(__func__, handles[index]);
    return code;
}

/* The attached buffer */

static bool attach(void *address, MPI_Count bytes) {
    pthread_mutex_lock(&attached.lock);
    bool valid = (bytes >= 0 || fail(MPI_ERR_ARG, "the size is negative: %lld", bytes)) &&
                 (!attached.present || fail(MPI_ERR_BUFFER, "a buffer is attached already"));
    if (valid) {
        attached.present = true;
        attached.address = address;
        attached.bytes = bytes;
    }
    pthread_mutex_unlock(&attached.lock);
    return valid;
}

static bool detach(void **address, MPI_Count *bytes) {
    pthread_mutex_lock(&attached.lock);
    *address = attached.address;
    *bytes = attached.bytes;
    attached.present = false;
    attached.address = NULL;
    attached.bytes = 0;
    pthread_mutex_unlock(&attached.lock);
    return flush_buffered();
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

#define MESSAGE_FUNCTIONS(suffix, Count)                                                                     \
    SENDS(Send, send, STANDARD, suffix, Count)                                                               \
    SENDS(Rsend, rsend, STANDARD, suffix, Count)                                                             \
    SENDS(Ssend, ssend, SYNCHRONOUS, suffix, Count)                                                          \
    SENDS(Bsend, bsend, BUFFERED, suffix, Count)                                                             \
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
    }                                                                                                        \
    API int MPI_Mrecv##suffix(void *address, Count count, MPI_Datatype type, MPI_Message *claimed,           \
                              MPI_Status *status) {                                                          \
        return receive_claimed("MPI_Mrecv", address, count, type, claimed, status, NULL);                    \
    }                                                                                                        \
    API int MPI_Imrecv##suffix(void *address, Count count, MPI_Datatype type, MPI_Message *claimed,          \
                               MPI_Request *handle) {                                                        \
        return receive_claimed("MPI_Imrecv", address, count, type, claimed, NULL, handle);                   \
    }                                                                                                        \
    API int MPI_Sendrecv##suffix(const void *from, Count from_count, MPI_Datatype from_type,                 \
                                 int destination, int send_tag, void *to, Count to_count,                    \
                                 MPI_Datatype to_type, ENVELOPE, MPI_Status *status) {                       \
        arguments out = {STANDARD, from, from_count, from_type, destination, send_tag, false};               \
        arguments in = {RECEIVE, to, to_count, to_type, peer, tag, false};                                   \
        return RESULT(comm, send_and_receive(find_comm(comm), "MPI_Sendrecv", out, in, 0, status));          \
    }                                                                                                        \
    API int MPI_Sendrecv_replace##suffix(void *address, Count count, MPI_Datatype type, int destination,     \
                                         int send_tag, ENVELOPE, MPI_Status *status) {                       \
        arguments out = {STANDARD, address, count, type, destination, send_tag, false};                      \
        arguments in = {RECEIVE, address, count, type, peer, tag, false};                                    \
        return RESULT(comm,                                                                                  \
                      send_and_receive(find_comm(comm), "MPI_Sendrecv_replace", out, in, COPY, status));     \
    }                                                                                                        \
    API int MPI_Buffer_attach##suffix(void *address, Count bytes) {                                          \
        return RESULT(NO_HANDLE, attach(address, bytes));                                                    \
    }                                                                                                        \
    API int MPI_Buffer_detach##suffix(void *address, Count *size) {                                          \
        MPI_Count bytes;                                                                                     \
        bool sent = detach(address, &bytes);                                                                 \
        *size = (Count)bytes == bytes ? (Count)bytes : MPI_UNDEFINED;                                        \
        return RESULT(NO_HANDLE, sent);                                                                      \
    }

MESSAGE_FUNCTIONS(, int)
MESSAGE_FUNCTIONS(_c, MPI_Count)
