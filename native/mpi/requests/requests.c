/* The life of a request, and generalized requests (MPI 3.1, sections 3.7 to 3.9 and 12.2). */
#include "mpi/requests/request.h"

pthread_mutex_t generalized_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t generalized_done = PTHREAD_COND_INITIALIZER;

static void destroy_request(void *object) {
    request *self = object;
    release(self->message.data.type);
    if (self->forget)
        self->forget(self->saved);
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
    request *self = object_new(MPI_REQUEST_NULL, sizeof *self, destroy_request);
    if (self) {
        self->state = COMPLETE;
        self->status = status ? *status : (MPI_Status){.MPI_SOURCE = MPI_ANY_SOURCE, .MPI_TAG = MPI_ANY_TAG};
        self->status.MPI_ERROR = MPI_SUCCESS;
    }
    return give_handle(self, handle);
}

void free_request(request *self) {
    release(self);
}

void await_request(request *self) {
    if (pending_op(self))
        cr_wait_until(pending_op(self), CR_NEVER);
    if (!is_generalized(self))
        return;
    pthread_mutex_lock(&generalized_lock);
    while (!self->generalized.done)
        pthread_cond_wait(&generalized_done, &generalized_lock);
    pthread_mutex_unlock(&generalized_lock);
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
    if (--self->generalized.users)
        return MPI_SUCCESS;
    int code = self->generalized.free(self->generalized.state);
    release(self);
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
