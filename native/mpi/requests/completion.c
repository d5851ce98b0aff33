/* MPI_Wait, MPI_Test and their forms for many requests.
 *
 * The core's progress thread advances every pending request, so waiting for one never holds up another. */
#include "mpi/requests/request.h"

/* How often a wait for both kinds of request looks at the generalized ones. */
#define GENERALIZED_POLL CR_MILLISECOND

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
    int code = report_request(self, status);
    communicator *comm = code && !call->code ? retain(self->transfer.comm) : NULL;
    if (self->restart) {
        self->state = INACTIVE;
    } else {
        call->handles[index] = MPI_REQUEST_NULL;
        int freed = is_generalized(self) ? release_generalized(self) : (release(self), MPI_SUCCESS);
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
    sweep_detached();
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
        if (self && request_has_ended(self, advance))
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
    if (watch.look_at)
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
            await_request(self);
        else if (self && !request_has_ended(self, true))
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
        if (active(call, index) && request_has_ended(active(call, index), true)) {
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
    *flag = !self || request_has_ended(self, true);
    if (!self)
        report_nothing(wanted(status));
    else if (*flag && (call->code = report_request(self, wanted(status))))
        call->comm = retain(self->transfer.comm);
    return outcome(call, false);
}
