/* Requests and their completion (MPI 3.1, sections 3.7 to 3.9 and 12.2).
 *
 * The core's progress thread advances every pending request, so waiting for one never holds up another. */
#include "mpi/transfer.h"

/* How often a wait for both kinds of request looks at the generalized ones. */
#define GENERALIZED_POLL CR_MILLISECOND
#define FINALIZE_POLL (10 * CR_MILLISECOND)

static pthread_mutex_t generalized_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t generalized_done = PTHREAD_COND_INITIALIZER;

static void destroy_request(void *object) {
    request *self = object;
    release(self->message.data.type);
    release(self->transfer.comm);
}

request *new_request(communicator *comm, const char *name, int span_count) {
    size_t bytes = sizeof(request) + (size_t)span_count * sizeof(cr_span);
    request *self = comm ? object_new(MPI_REQUEST_NULL, bytes, destroy_request) : NULL;
    if (self)
        begin(&self->transfer, retain(comm), name, self->spans);
    return self;
}

request *find_request(MPI_Request handle) {
    return check_initialized() ? object_find(handle, MPI_REQUEST_NULL, MPI_ERR_REQUEST, "request") : NULL;
}

bool start_request(request *self, bool planned, MPI_Request *handle) {
    if (self && start(&self->transfer, planned)) {
        self->state = PENDING;
        return give_handle(self, handle);
    }
    release(self);
    return false;
}

static bool is_generalized(const request *self) {
    return !self->transfer.comm;
}

/* The op that is still to be waited for, if there is one. */
static cr_op *pending_op(request *self) {
    return self->state == PENDING && !is_generalized(self) && !self->transfer.idle ? &self->transfer.op
                                                                                   : NULL;
}

static bool has_ended(request *self, bool advance) {
    cr_op *op = pending_op(self);
    return is_generalized(self) ? self->generalized.done : !op || (advance ? cr_test(op) : cr_op_ended(op));
}

static void await(request *self) {
    if (pending_op(self))
        cr_wait_until(pending_op(self), CR_NEVER);
    if (!is_generalized(self))
        return;
    pthread_mutex_lock(&generalized_lock);
    while (!self->generalized.done)
        pthread_cond_wait(&generalized_done, &generalized_lock);
    pthread_mutex_unlock(&generalized_lock);
}

/* For a request that has ended. Returns its error code. */
static int report(request *self, MPI_Status *status) {
    if (is_generalized(self)) {
        self->status = (MPI_Status){.MPI_SOURCE = MPI_ANY_SOURCE, .MPI_TAG = MPI_ANY_TAG};
        self->status.MPI_ERROR = self->generalized.query(self->generalized.state, &self->status);
    } else if (self->state == PENDING) {
        self->status = (MPI_Status){.MPI_SOURCE = MPI_ANY_SOURCE, .MPI_TAG = MPI_ANY_TAG};
        if (!conclude(&self->transfer, &self->status))
            self->status.MPI_ERROR = error_code(self->transfer.name);
        self->state = COMPLETE;
    }
    if (status) {
        int kept = status->MPI_ERROR;
        *status = self->status;
        status->MPI_ERROR = kept;
    }
    return self->status.MPI_ERROR;
}

/* The last of its two users frees a generalized request. */
static int let_go(request *self) {
    if (--self->generalized.users)
        return MPI_SUCCESS;
    int code = self->generalized.free(self->generalized.state);
    release(self);
    return code;
}

/* Requests that were freed while pending, oldest first. */
static struct {
    pthread_mutex_t lock;
    request *first, **end;
    size_t count, sweep_at, buffered_bytes;
} detached = {.lock = PTHREAD_MUTEX_INITIALIZER, .end = &detached.first};
static _Atomic bool any_detached;

/* Frees those that have ended. Unless `all`, it stops at the first that has not. */
static size_t sweep(bool all) {
    pthread_mutex_lock(&detached.lock);
    all |= detached.count >= detached.sweep_at;
    request **link = &detached.first;
    for (request *self; (self = *link);) {
        if (!has_ended(self, false)) {
            if (!all)
                break;
            link = &self->next;
            continue;
        }
        if (!(*link = self->next))
            detached.end = link;
        detached.count--;
        detached.buffered_bytes -= self->buffered_bytes;
        report(self, NULL); /* a failure has broken the communicator, whose next call reports it */
        release(self);
    }
    if (all)
        detached.sweep_at = 2 * detached.count + 16;
    any_detached = detached.count;
    size_t bytes = detached.buffered_bytes;
    pthread_mutex_unlock(&detached.lock);
    return bytes;
}

void detach_request(request *self) {
    pthread_mutex_lock(&detached.lock);
    *detached.end = self;
    detached.end = &self->next;
    detached.count++;
    detached.buffered_bytes += self->buffered_bytes;
    pthread_mutex_unlock(&detached.lock);
    sweep(false);
}

size_t buffered_bytes(bool exactly) {
    return sweep(exactly);
}

static bool finish(request *self) {
    await(self);
    return callback_succeeded(report(self, NULL));
}

bool flush_buffered(void) {
    pthread_mutex_lock(&detached.lock);
    request *rest = detached.first;
    detached.first = NULL;
    detached.end = &detached.first;
    detached.count = detached.buffered_bytes = 0;
    pthread_mutex_unlock(&detached.lock);
    bool sent = true;
    for (request *self; (self = rest); detach_request(self)) {
        rest = self->next;
        self->next = NULL;
        sent &= !self->buffered_bytes || finish(self);
    }
    return sent;
}

void finish_receives(void) {
    unsigned index = 0;
    for (request *self; (self = next_object(MPI_REQUEST_NULL, &index));) {
        if (pending_op(self) && self->transfer.op.call.kind == CR_RECV) {
            cr_cancel(&self->transfer.op);
            finish(self);
        }
    }
}

/* A receiver that has retired is in MPI_Finalize too, and past its last receive. */
static bool is_received(cr_op *send) {
    for (;;) {
        bool retired =
            cr_channel_member_lost(&send->group->channel, send->root, CR_MEMBER_ISSUED_ALL, &(cr_fault){0});
        if (cr_wait_until(send, cr_now() + FINALIZE_POLL))
            return true;
        if (retired)
            return fail(MPI_ERR_PENDING, "rank %d finalized without receiving the message with tag %d",
                        send->call.root, (int)send->call.tag);
    }
}

bool finish_requests(void) {
    bool finished = true;
    unsigned index = 0;
    for (request *self; (self = next_object(MPI_REQUEST_NULL, &index));) {
        cr_op *op = pending_op(self);
        finished &= !op || ((op->call.kind != CR_SEND || is_received(op)) && finish(self));
    }
    sweep(true);
    return finished;
}

/* Completing */

/* One call that completes requests. */
typedef struct {
    const char *function;
    int count;
    MPI_Request *handles;
    int code, failed;   /* of the first request that failed, and its index */
    communicator *comm; /* that request's */
} completion;

/* NULL for a null or inactive request. */
static request *active(const completion *call, int index) {
    request *self = object_with(call->handles[index], MPI_REQUEST_NULL);
    return self && self->state != INACTIVE ? self : NULL;
}

static bool check_requests(const completion *call) {
    for (int index = 0; index < call->count; index++)
        if (call->handles[index] != MPI_REQUEST_NULL && !find_request(call->handles[index]))
            return false;
    return call->count >= 0 || fail(MPI_ERR_COUNT, "the count is negative: %d", call->count);
}

static void report_nothing(MPI_Status *status) {
    clear_status(status, MPI_ANY_SOURCE);
    if (status)
        status->MPI_ERROR = MPI_SUCCESS;
}

/* Reports a request that has ended, and frees it or makes it inactive. Returns its error code. */
static int complete(completion *call, int index, MPI_Status *status) {
    request *self = active(call, index);
    if (!self) {
        report_nothing(status);
        return MPI_SUCCESS;
    }
    int code = report(self, status);
    communicator *comm = code && !call->code ? retain(self->transfer.comm) : NULL;
    if (self->persistent) {
        self->state = INACTIVE;
    } else {
        call->handles[index] = MPI_REQUEST_NULL;
        int freed = is_generalized(self) ? let_go(self) : (release(self), MPI_SUCCESS);
        code = code ? code : freed;
    }
    if (code && !call->code) {
        call->code = code;
        call->failed = index;
        call->comm = comm;
    }
    return code;
}

static void complete_one_of_many(completion *call, int index, MPI_Status *statuses, int place) {
    MPI_Status *status = wanted(statuses) ? &statuses[place] : NULL;
    int code = complete(call, index, status);
    if (status)
        status->MPI_ERROR = code;
}

static int outcome(completion *call, bool of_many) {
    if (atomic_load_explicit(&any_detached, memory_order_relaxed))
        sweep(false);
    if (!call->code)
        return MPI_SUCCESS;
    if (of_many) {
        char text[MPI_MAX_ERROR_STRING];
        error_text(call->code, text);
        fail(MPI_ERR_IN_STATUS, "request %d failed: %s", call->failed, text);
        call->code = error_code(call->function);
    }
    handle_error(call->comm ? call->comm->head.handle : NO_HANDLE, call->code);
    release(call->comm);
    return call->code;
}

enum { NONE_ENDED = -1 };

/* The index of an active request that has ended, or NONE_ENDED; MPI_UNDEFINED if none is active. */
static int first_ended(const completion *call, bool advance) {
    int found = MPI_UNDEFINED;
    for (int index = 0; index < call->count; index++) {
        request *self = active(call, index);
        if (self && has_ended(self, advance))
            return index;
        found = self ? NONE_ENDED : found;
    }
    return found;
}

static bool await_any(const completion *call, int *found) {
    if ((*found = first_ended(call, false)) != NONE_ENDED)
        return true;
    cr_op **ops = allocate((size_t)call->count, sizeof *ops);
    if (!ops)
        return false;
    size_t count = 0, which;
    bool generalized = false;
    for (int index = 0; index < call->count; index++) {
        request *self = active(call, index);
        if (self && is_generalized(self))
            generalized = true;
        else if (self)
            ops[count++] = pending_op(self);
    }
    cr_watch watch = {0};
    for (; count && *found == NONE_ENDED; *found = first_ended(call, false)) {
        uint64_t deadline = generalized ? cr_now() + GENERALIZED_POLL : CR_NEVER;
        if (cr_wait_any(ops, count, &which, &watch.backoff, deadline) != CR_WAIT_OVER && !generalized)
            cr_watch_step(&watch, *ops);
    }
    if (watch.episode)
        cr_watch_end(&watch, ops[0]->run.queue->engine);
    free(ops);
    if (count)
        return true;
    pthread_mutex_lock(&generalized_lock);
    while ((*found = first_ended(call, false)) == NONE_ENDED)
        pthread_cond_wait(&generalized_done, &generalized_lock);
    pthread_mutex_unlock(&generalized_lock);
    return true;
}

/* In these three, a call that waits has no `flag`. */
static int complete_any(completion *call, int *index, int *flag, MPI_Status *status) {
    int found;
    if (!check_requests(call) || (!flag && !await_any(call, &found)))
        return handle_error(NO_HANDLE, error_code(call->function));
    if (flag)
        *flag = (found = first_ended(call, true)) != NONE_ENDED;
    *index = found < 0 ? MPI_UNDEFINED : found;
    if (found >= 0)
        complete(call, found, wanted(status));
    else if (found == MPI_UNDEFINED)
        report_nothing(wanted(status));
    return outcome(call, false);
}

static int complete_all(completion *call, int *flag, MPI_Status *statuses, bool of_many) {
    if (!check_requests(call))
        return handle_error(NO_HANDLE, error_code(call->function));
    for (int index = 0; index < call->count; index++) {
        request *self = active(call, index);
        if (self && !flag)
            await(self);
        else if (self && !has_ended(self, true))
            return *flag = false, MPI_SUCCESS;
    }
    if (flag)
        *flag = true;
    for (int index = 0; of_many && index < call->count; index++)
        complete_one_of_many(call, index, statuses, index);
    if (!of_many)
        complete(call, 0, wanted(statuses));
    return outcome(call, of_many);
}

static int complete_some(completion *call, bool waits, int *count, int *indices, MPI_Status *statuses) {
    int found;
    if (!check_requests(call) || (waits && !await_any(call, &found)))
        return handle_error(NO_HANDLE, error_code(call->function));
    if (!waits)
        found = first_ended(call, true);
    *count = found == MPI_UNDEFINED ? MPI_UNDEFINED : 0;
    for (int index = found; found >= 0 && index < call->count; index++) {
        if (active(call, index) && has_ended(active(call, index), true)) {
            complete_one_of_many(call, index, statuses, *count);
            indices[(*count)++] = index;
        }
    }
    return outcome(call, true);
}

#define CALL(how_many, list) &(completion){.function = __func__, .count = how_many, .handles = list}

API int MPI_Wait(MPI_Request *handle, MPI_Status *status) {
    return complete_all(CALL(1, handle), NULL, status, false);
}

API int MPI_Test(MPI_Request *handle, int *flag, MPI_Status *status) {
    return complete_all(CALL(1, handle), flag, status, false);
}

API int MPI_Waitall(int count, MPI_Request handles[], MPI_Status *statuses) {
    return complete_all(CALL(count, handles), NULL, statuses, true);
}

API int MPI_Testall(int count, MPI_Request handles[], int *flag, MPI_Status *statuses) {
    return complete_all(CALL(count, handles), flag, statuses, true);
}

API int MPI_Waitany(int count, MPI_Request handles[], int *index, MPI_Status *status) {
    return complete_any(CALL(count, handles), index, NULL, status);
}

API int MPI_Testany(int count, MPI_Request handles[], int *index, int *flag, MPI_Status *status) {
    return complete_any(CALL(count, handles), index, flag, status);
}

API int MPI_Waitsome(int count, MPI_Request handles[], int *ended, int indices[], MPI_Status *statuses) {
    return complete_some(CALL(count, handles), true, ended, indices, statuses);
}

API int MPI_Testsome(int count, MPI_Request handles[], int *ended, int indices[], MPI_Status *statuses) {
    return complete_some(CALL(count, handles), false, ended, indices, statuses);
}

API int MPI_Request_get_status(MPI_Request handle, int *flag, MPI_Status *status) {
    completion *call = CALL(1, &handle);
    if (!check_requests(call))
        return RAISE(NO_HANDLE);
    request *self = active(call, 0);
    *flag = !self || has_ended(self, true);
    if (!self)
        report_nothing(wanted(status));
    else if (*flag && (call->code = report(self, wanted(status))))
        call->comm = retain(self->transfer.comm);
    return outcome(call, false);
}

API int MPI_Request_free(MPI_Request *handle) {
    request *self = find_request(*handle);
    if (!self)
        return RAISE(NO_HANDLE);
    *handle = MPI_REQUEST_NULL;
    if (is_generalized(self))
        return RESULT(NO_HANDLE, callback_succeeded(let_go(self)));
    if (self->state == PENDING)
        detach_request(self);
    else
        release(self);
    return MPI_SUCCESS;
}

/* A send is never withdrawn: it completes, and its status says that it was not cancelled. */
API int MPI_Cancel(MPI_Request *handle) {
    request *self = find_request(*handle);
    if (self && is_generalized(self))
        return RESULT(NO_HANDLE, callback_succeeded(self->generalized.cancel(self->generalized.state,
                                                                             self->generalized.done)));
    if (self && pending_op(self) && self->transfer.op.call.kind == CR_RECV)
        cr_cancel(&self->transfer.op);
    return RESULT(NO_HANDLE, self);
}

API int MPI_Test_cancelled(const MPI_Status *status, int *flag) {
    *flag = status->count_hi_and_cancelled & 1;
    return MPI_SUCCESS;
}

API int MPI_Status_set_cancelled(MPI_Status *status, int flag) {
    set_status_bytes(status, status_bytes(status), flag);
    return MPI_SUCCESS;
}

API int MPI_Grequest_start(MPI_Grequest_query_function *query, MPI_Grequest_free_function *free,
                           MPI_Grequest_cancel_function *cancel, void *state, MPI_Request *handle) {
    bool valid = (query && free && cancel) || fail(MPI_ERR_ARG, "a function is null");
    request *self = valid ? object_new(MPI_REQUEST_NULL, sizeof *self, destroy_request) : NULL;
    if (self) {
        self->generalized = (struct generalized){query, free, cancel, state, 2, false};
        self->state = PENDING;
    }
    return RESULT(NO_HANDLE, give_handle(self, handle));
}

API int MPI_Grequest_complete(MPI_Request handle) {
    request *self = find_request(handle);
    if (!self || ((!is_generalized(self) || self->generalized.done) &&
                  !fail(MPI_ERR_REQUEST, "this is not a pending generalized request")))
        return RAISE(NO_HANDLE);
    /* If the program still has its handle, the call that completes it must be the one to free it. */
    pthread_mutex_lock(&generalized_lock);
    retain(self);
    bool last = !--self->generalized.users;
    self->generalized.done = true;
    pthread_cond_broadcast(&generalized_done);
    pthread_mutex_unlock(&generalized_lock);
    int code = last ? self->generalized.free(self->generalized.state) : MPI_SUCCESS;
    if (last)
        release(self);
    release(self);
    return RESULT(NO_HANDLE, callback_succeeded(code));
}
