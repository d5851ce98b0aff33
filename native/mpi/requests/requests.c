/* The life of a request, and generalized requests (MPI 3.1, sections 3.7 to 3.9 and 12.2). */
#include "mpi/requests/request.h"

#define MOST_SPARES 4096

request finished_request = {.head.handle = FINISHED_REQUEST,
                            .state = COMPLETE,
                            .status = {.MPI_SOURCE = MPI_ANY_SOURCE, .MPI_TAG = MPI_ANY_TAG}};

/* Freed requests keep their memory and their handles, so a new one costs no allocation. */
static struct {
    cr_lock lock;
    request *first;
    int count;
    _Atomic uint64_t started;
} spares;

static cr_lock generalized_lock; /* guards their `users` */

static void destroy_request(void *self) {
    free(((request *)self)->spans);
}

static request *take_request(void) {
    cr_take_lock(&spares.lock);
    request *self = spares.first;
    if (self) {
        spares.first = self->next;
        spares.count--;
    }
    cr_unlock(&spares.lock);
    if (!self)
        return object_new(MPI_REQUEST_NULL, sizeof *self, destroy_request);
    self->state = INACTIVE;
    self->next = NULL;
    return self;
}

void free_request(request *self) {
    if (!self || self == &finished_request)
        return;
    if (self->forget)
        self->forget(self->saved);
    if (self->restart)
        release(self->message.data.type);
    release(self->transfer.comm);
    self->state = SPARE;
    self->restart = NULL;
    self->forget = NULL;
    self->generalized.query = NULL;
    self->message.data.type = NULL;
    self->transfer.comm = NULL;
    cr_take_lock(&spares.lock);
    bool kept = spares.count < MOST_SPARES;
    if (kept) {
        self->next = spares.first;
        spares.first = self;
        spares.count++;
    }
    cr_unlock(&spares.lock);
    if (!kept)
        release(self);
}

static CR_COLD bool grow_spans(request *self, int count) {
    free(self->spans);
    self->spans = allocate((size_t)count, sizeof(cr_span));
    self->span_capacity = self->spans ? count : 0;
    return self->spans;
}

request *new_request(communicator *comm, const char *name, int span_count) {
    request *self = comm ? take_request() : NULL;
    if (self && span_count > self->span_capacity && !grow_spans(self, span_count)) {
        free_request(self);
        return NULL;
    }
    if (self)
        begin(&self->transfer, retain(comm), name, self->spans);
    return self;
}

request *find_request(MPI_Request handle) {
    request *self = check_initialized() ? request_with(handle) : NULL;
    if (!self && check_initialized() && object_find(handle, MPI_REQUEST_NULL, MPI_ERR_REQUEST, "request"))
        fail(MPI_ERR_REQUEST, "%#x is not a valid request, or it was freed", (unsigned)handle);
    return self;
}

/* Two threads may get the same number, which does no harm. */
static void enter_state(request *self, int state) {
    self->state = state;
    self->serial = atomic_load_explicit(&spares.started, memory_order_relaxed) + 1;
    atomic_store_explicit(&spares.started, self->serial, memory_order_relaxed);
}

bool start_request(request *self, bool planned, MPI_Request *handle) {
    if (self && start(&self->transfer, planned)) {
        enter_state(self, PENDING);
        return give_handle(self, handle);
    }
    free_request(self);
    return false;
}

bool restart_request(request *self) {
    transfer *next = &self->transfer;
    begin(next, next->comm, next->name, next->spans);
    if (!start(next, self->restart(self)))
        return false;
    enter_state(self, PENDING);
    return true;
}

bool keep_request(request *self, bool (*restart)(request *self), void *saved, void (*forget)(void *saved),
                  MPI_Request *handle) {
    if (self) {
        self->restart = restart;
        self->saved = saved;
        self->forget = forget;
    } else if (forget) {
        forget(saved);
    }
    return give_handle(self, handle);
}

bool give_finished_request(const MPI_Status *status, MPI_Request *handle) {
    request *self = status ? take_request() : &finished_request;
    if (self && status) {
        enter_state(self, COMPLETE);
        self->status = *status;
        self->status.MPI_ERROR = MPI_SUCCESS;
    }
    return give_handle(self, handle);
}

static bool is_done(void *self, UNUSED int *member) {
    return ((request *)self)->generalized.done;
}

bool await_request(request *self) {
    for (cr_op *op; (op = pending_op(self));)
        cr_wait_until(op, CR_NEVER);
    return !is_generalized(self) ||
           await_condition(&comm_self, "MPI_Wait for MPI_Grequest_complete", is_done, self, 0);
}

int report_request(request *self, MPI_Status *status) {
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

int release_generalized(request *self) {
    cr_take_lock(&generalized_lock);
    bool last = !--self->generalized.users;
    cr_unlock(&generalized_lock);
    if (!last)
        return MPI_SUCCESS;
    int code = self->generalized.free(self->generalized.state);
    free_request(self);
    return code;
}

API int MPI_Request_free(MPI_Request *handle) {
    request *self = find_request(*handle);
    if (!self)
        return RAISE(NO_HANDLE);
    *handle = MPI_REQUEST_NULL;
    if (is_generalized(self))
        return RESULT(NO_HANDLE, callback_succeeded(release_generalized(self)));
    if (self->state == PENDING)
        detach_request(self);
    else
        free_request(self);
    return MPI_SUCCESS;
}

/* A send is never withdrawn: it completes, and its status says that it was not cancelled. */
API int MPI_Cancel(MPI_Request *handle) {
    request *self = find_request(*handle);
    if (self && is_generalized(self))
        return RESULT(NO_HANDLE, callback_succeeded(self->generalized.cancel(self->generalized.state,
                                                                             self->generalized.done)));
    if (self && self->state == PENDING && !self->transfer.idle)
        cr_withdraw(&self->transfer.op);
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
    request *self = valid ? take_request() : NULL;
    if (self) {
        self->generalized = (struct generalized){query, free, cancel, state, 2, false};
        enter_state(self, PENDING);
    }
    return RESULT(NO_HANDLE, give_handle(self, handle));
}

API int MPI_Grequest_complete(MPI_Request handle) {
    request *self = find_request(handle);
    if (!self || ((!is_generalized(self) || self->generalized.done) &&
                  !fail(MPI_ERR_REQUEST, "this is not a pending generalized request")))
        return RAISE(NO_HANDLE);
    /* If the program still has its handle, the call that completes it must be the one to free it. */
    cr_take_lock(&generalized_lock);
    bool last = !--self->generalized.users;
    self->generalized.done = true;
    cr_unlock(&generalized_lock);
    if (last) {
        int code = self->generalized.free(self->generalized.state);
        free_request(self);
        return RESULT(NO_HANDLE, callback_succeeded(code));
    }
    cr_comm_notify(&comm_self.core, 0);
    return MPI_SUCCESS;
}

#define STATUS_FIELD(name, field)                                                                            \
    API int MPI_Status_get_##name(const MPI_Status *status, int *value) {                                    \
        *value = status->field;                                                                              \
        return MPI_SUCCESS;                                                                                  \
    }                                                                                                        \
    API int MPI_Status_set_##name(MPI_Status *status, int value) {                                           \
        status->field = value;                                                                               \
        return MPI_SUCCESS;                                                                                  \
    }

STATUS_FIELD(source, MPI_SOURCE)
STATUS_FIELD(tag, MPI_TAG)
STATUS_FIELD(error, MPI_ERROR)
