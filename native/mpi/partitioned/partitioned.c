/* Partitioned messages (MPI 4.1, chapter 4).
 *
 * The buffer travels as one message once its last partition is ready, so the two sides may cut it
 * differently. The n-th send and the n-th receive that two ranks initialize with a tag belong together. Their
 * message is an internal one, which has n in the upper half of its tag. */
#include "mpi/requests/request.h"

typedef struct {
    bool sends;
    int peer, partitions;
    int64_t tag;
    buffer data;
    pthread_mutex_t lock; /* for threads that ask a receive for its partitions */

    /* A send's request waits for the message that the last MPI_Pready starts. */
    _Atomic int unready;
    enum { HELD, SENT, REFUSED } _Atomic stage;
    transfer message;
    cr_span span;
    _Atomic bool ready[];
} partitioned;

static bool plan_whole_buffer(transfer *self, const partitioned *what) {
    if ((self->idle = what->peer == MPI_PROC_NULL))
        return true;
    begin_op(self, what->sends ? CR_SEND : CR_RECV, 1, 0);
    set_root(self, self->comm->remote.first + what->peer);
    self->op.call.tag = what->tag;
    self->op.call.is_template = true;
    strcat(self->op.call.name, what->sends ? " dst=" CR_SHOW_ROOT : " src=" CR_SHOW_ROOT);
    self->op.message.flags =
        CR_INTERNAL | (what->sends ? 0 : CR_ANY_DTYPE | CR_UP_TO | CR_TRUNCATE | CR_PATIENT);
    sign_bytes(self, what->data.bytes);
    return place(self, self->op.send, &what->data, what->sends ? READ : WRITE) && seal(self, 1);
}

static bool send_whole_buffer(request *self, partitioned *what) {
    transfer *message = begin(&what->message, self->transfer.comm, self->transfer.name, &what->span);
    bool started = start(message, plan_whole_buffer(message, what));
    what->stage = started ? SENT : REFUSED;
    return started;
}

/* Until all partitions are ready, only this rank can end the wait. */
static bool has_been_sent(void *context, int *member) {
    partitioned *what = context;
    int stage = what->stage;
    if (stage != SENT || what->message.idle)
        return stage != HELD;
    *member = what->message.op.root;
    return cr_message_done(&what->message.op);
}

static bool end_message(partitioned *what) {
    if (atomic_exchange(&what->stage, HELD) != SENT)
        return fail(MPI_ERR_OTHER, "the message could not be started");
    if (!what->message.idle)
        cr_wait_until(&what->message.op, CR_NEVER);
    return conclude(&what->message, NULL);
}

static bool finish_send(transfer *self, UNUSED MPI_Status *status) {
    return end_message(self->steps);
}

/* After a wait that failed or was cancelled. */
static void drop_message(partitioned *what) {
    if (what->stage != HELD)
        end_message(what);
}

static bool restart(request *self) {
    partitioned *what = self->saved;
    transfer *waiting = &self->transfer;
    if (!what->sends)
        return plan_whole_buffer(waiting, what);
    drop_message(what);
    for (int index = 0; index < what->partitions; index++)
        atomic_store_explicit(&what->ready[index], false, memory_order_relaxed);
    what->unready = what->partitions;
    waiting->steps = what;
    waiting->finish = finish_send;
    return (what->partitions || send_whole_buffer(self, what)) &&
           plan_condition(waiting, has_been_sent, what, waiting->comm->local.first + waiting->comm->rank);
}

static void forget(void *saved) {
    partitioned *what = saved;
    drop_message(what);
    release(what->data.type);
    free(what);
}

static bool initialize(const char *name, bool sends, const void *address, int partitions, MPI_Count count,
                       MPI_Datatype type, int peer, int tag, communicator *comm, MPI_Info hints,
                       MPI_Request *handle) {
    buffer data;
    MPI_Count total;
    uint64_t number;
    if (!comm || !check_hints(hints))
        return false;
    if (partitions < 0)
        return fail(MPI_ERR_ARG, "the number of partitions is negative: %d", partitions);
    if (count < 0 || __builtin_mul_overflow(count, partitions, &total))
        return fail(MPI_ERR_COUNT, "the count is not valid: %lld", count);
    if ((unsigned)peer >= (unsigned)comm->remote.size && peer != MPI_PROC_NULL)
        return fail(MPI_ERR_RANK, "there is no rank %d in a communicator of %d", peer, comm->remote.size);
    if (tag < 0)
        return fail(MPI_ERR_TAG, "the tag is negative: %d", tag);
    if (!open_buffer(&data, address, peer == MPI_PROC_NULL ? 0 : total, type))
        return false;
    partitioned *what = allocate(1, sizeof *what + (sends ? (size_t)partitions : 0));
    if (!what || !count_on_comm(comm, (uint64_t)(uint32_t)peer << 32 | (uint64_t)tag << 1 | sends, &number))
        return free(what), false;
    what->sends = sends;
    what->peer = peer;
    what->partitions = partitions;
    what->tag = (int64_t)((number % INT32_MAX + 1) << 32 | (uint64_t)tag);
    what->data = data;
    retain(data.type);
    pthread_mutex_init(&what->lock, NULL);
    return keep_request(new_request(comm, name, 1), restart, what, forget, handle);
}

API int MPI_Psend_init(const void *address, int partitions, MPI_Count count, MPI_Datatype type, int peer,
                       int tag, MPI_Comm comm, MPI_Info hints, MPI_Request *handle) {
    return RESULT(comm, initialize(__func__, true, address, partitions, count, type, peer, tag,
                                   find_comm(comm), hints, handle));
}

API int MPI_Precv_init(void *address, int partitions, MPI_Count count, MPI_Datatype type, int peer, int tag,
                       MPI_Comm comm, MPI_Info hints, MPI_Request *handle) {
    return RESULT(comm, initialize(__func__, false, address, partitions, count, type, peer, tag,
                                   find_comm(comm), hints, handle));
}

static request *find_partitioned(MPI_Request handle, bool sends) {
    request *self = find_request(handle);
    return !self || (self->restart == restart && ((partitioned *)self->saved)->sends == sends) ||
                   fail(MPI_ERR_REQUEST, "this is not a partitioned %s", sends ? "send" : "receive")
               ? self
               : NULL;
}

static int comm_of(const request *self) {
    return self ? self->transfer.comm->head.handle : NO_HANDLE;
}

static bool check_partition(const partitioned *what, long index) {
    return (index >= 0 && index < what->partitions) ||
           fail(MPI_ERR_ARG, "there is no partition %ld among %d", index, what->partitions);
}

/* The partitions are those in `list`, or else the numbers from `first` on. */
static int mark_ready(const char *name, MPI_Request handle, long first, long count, const int *list) {
    request *self = find_partitioned(handle, true);
    partitioned *what = self ? self->saved : NULL;
    int comm = comm_of(self);
    bool valid = self && (self->state == PENDING || fail(MPI_ERR_REQUEST, "the send has not been started")) &&
                 (count >= 0 || fail(MPI_ERR_ARG, "the list or range of partitions is not valid"));
    for (long turn = 0; valid && turn < count; turn++) {
        long index = list ? list[turn] : first + turn;
        valid = check_partition(what, index) && (!atomic_exchange(&what->ready[index], true) ||
                                                 fail(MPI_ERR_ARG, "partition %ld is ready already", index));
        if (valid && !--what->unready) {
            /* Another thread may complete and free the request as soon as the message is out. */
            communicator *kept = retain(self->transfer.comm);
            valid = send_whole_buffer(self, what) &&
                    (turn + 1 == count || fail(MPI_ERR_ARG, "there are more partitions than were left"));
            cr_comm_notify(&kept->core, kept->local.first + kept->rank);
            release(kept);
        }
    }
    return valid ? MPI_SUCCESS : handle_error(comm, error_code(name));
}

API int MPI_Pready(int partition, MPI_Request handle) {
    return mark_ready(__func__, handle, partition, 1, NULL);
}

API int MPI_Pready_range(int low, int high, MPI_Request handle) {
    return mark_ready(__func__, handle, low, (long)high - low + 1, NULL);
}

API int MPI_Pready_list(int length, const int partitions[], MPI_Request handle) {
    return mark_ready(__func__, handle, 0, length && !partitions ? -1 : length, partitions);
}

API int MPI_Parrived(MPI_Request handle, int partition, int *flag) {
    if (handle == MPI_REQUEST_NULL)
        return *flag = true, MPI_SUCCESS;
    request *self = find_partitioned(handle, false);
    partitioned *what = self ? self->saved : NULL;
    if (!self || !check_partition(what, partition))
        return RAISE(comm_of(self));
    pthread_mutex_lock(&what->lock);
    *flag = request_has_ended(self, true);
    int code = *flag && self->state != INACTIVE ? report_request(self, NULL) : MPI_SUCCESS;
    pthread_mutex_unlock(&what->lock);
    return code ? handle_error(comm_of(self), code) : MPI_SUCCESS;
}
