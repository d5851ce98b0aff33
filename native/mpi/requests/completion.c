/* MPI_Wait, MPI_Test and their forms for many requests. A wait for one request advances all the others. */
#include "mpi/requests/request.h"

#define FEW_REQUESTS 64

/* One call that completes requests. */
typedef struct {
    const char *function;
    int count;
    MPI_Request *handles;
    bool keeps;         /* it only reports, as MPI_Request_get_status does */
    int code, failed;   /* of the first request that failed, and its index */
    communicator *comm; /* that request's */
} completion;

/* NULL for a null or inactive request. */
static request *active(const completion *call, int index) {
    request *self = request_with(call->handles[index]);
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
    if (self->restart && !call->keeps) {
        self->state = INACTIVE;
    } else if (!call->keeps) {
        call->handles[index] = MPI_REQUEST_NULL;
        int freed = is_generalized(self) ? release_generalized(self) : (free_request(self), MPI_SUCCESS);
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
    end_call();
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
    return of_many ? MPI_ERR_IN_STATUS : call->code; /* programs compare with the class itself */
}

enum { NONE_ENDED = -1 };

/* Of the active requests that have ended, the one that was started first, so that none starves. Otherwise
 * NONE_ENDED, or MPI_UNDEFINED if none is active. */
static int oldest_ended(const completion *call) {
    int found = MPI_UNDEFINED;
    uint64_t serial = UINT64_MAX;
    for (int index = 0; index < call->count; index++) {
        request *self = active(call, index);
        if (self && self->serial < serial && request_has_ended(self, false)) {
            serial = self->serial;
            found = index;
        } else if (self && found == MPI_UNDEFINED) {
            found = NONE_ENDED;
        }
    }
    return found;
}

/* Advances each queue that the requests are in, mostly once. Returns the communicator of a pending one. */
static communicator *poll_requests(const completion *call) {
    communicator *comm = NULL;
    const cr_op *polled = NULL;
    for (int index = 0; index < call->count; index++) {
        request *self = active(call, index);
        cr_op *op = self ? pending_op(self) : NULL;
        if (op && !(polled && cr_share_a_queue(op, polled)) && !cr_test(op))
            polled = op;
        comm = op ? self->transfer.comm : self && !comm && is_generalized(self) ? &comm_self : comm;
    }
    return comm;
}

static int test_any(const completion *call) {
    communicator *comm = poll_requests(call);
    int found = oldest_ended(call);
    if (found != NONE_ENDED || !comm || !cr_session_give_way(comm->core.session))
        return found;
    poll_requests(call);
    return oldest_ended(call);
}

static bool some_generalized_done(void *context, UNUSED int *member) {
    const completion *call = context;
    for (int index = 0; index < call->count; index++) {
        request *self = active(call, index);
        if (self && is_generalized(self) && self->generalized.done)
            return true;
    }
    return false;
}

/* Until an op of one of them has ended. `ops` has room for one each. */
static bool await_some_op(const completion *call, cr_op **ops) {
    size_t count = 0;
    bool generalized = false;
    for (int index = 0; index < call->count; index++) {
        request *self = active(call, index);
        if (self && is_generalized(self))
            generalized = true;
        else if (self && !(ops[count++] = pending_op(self)))
            return true;
    }
    if (!generalized)
        return cr_wait(ops, count, CR_NEVER, NULL);
    transfer done;
    begin(&done, &comm_self, call->function, &(cr_span){0});
    if (!start(&done, plan_condition(&done, some_generalized_done, (void *)call, 0)))
        return false;
    ops[count++] = &done.op;
    cr_wait(ops, count, CR_NEVER, NULL);
    cr_withdraw(&done.op);
    return conclude(&done, NULL);
}

static bool await_any(const completion *call, int *found) {
    poll_requests(call);
    if ((*found = oldest_ended(call)) != NONE_ENDED)
        return true;
    cr_op *few[FEW_REQUESTS],
        **ops = call->count <= FEW_REQUESTS ? few : allocate((size_t)call->count, sizeof *ops);
    bool valid = ops;
    while (valid && *found == NONE_ENDED && (valid = await_some_op(call, ops)))
        *found = oldest_ended(call);
    if (ops != few)
        free(ops);
    return valid;
}

/* In these three, a call that waits has no `flag`. */
static int complete_any(completion *call, int *index, int *flag, MPI_Status *status) {
    int found;
    if (!check_requests(call) || (!flag && !await_any(call, &found)))
        return handle_error(NO_HANDLE, error_code(call->function));
    if (flag)
        *flag = (found = test_any(call)) != NONE_ENDED;
    *index = found < 0 ? MPI_UNDEFINED : found;
    if (found >= 0)
        complete(call, found, wanted(status));
    else if (found == MPI_UNDEFINED)
        report_nothing(wanted(status));
    return outcome(call, false);
}

/* After it has let other ranks run, what it tests for has often come. */
static bool test_one(request *self) {
    if (request_has_ended(self, true))
        return true;
    communicator *comm = is_generalized(self) ? &comm_self : self->transfer.comm;
    return cr_session_give_way(comm->core.session) && request_has_ended(self, true);
}

static int complete_all(completion *call, int *flag, MPI_Status *statuses, bool of_many) {
    if (!check_requests(call))
        return handle_error(NO_HANDLE, error_code(call->function));
    for (int index = 0; index < call->count; index++) {
        request *self = active(call, index);
        if (self && flag && !test_one(self))
            return *flag = false, MPI_SUCCESS;
        if (self && !flag && !await_request(self))
            return handle_error(NO_HANDLE, error_code(call->function));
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
        found = test_any(call);
    *count = found == MPI_UNDEFINED ? MPI_UNDEFINED : 0;
    for (int index = 0; found >= 0 && index < call->count; index++) {
        request *self = active(call, index);
        if (self && request_has_ended(self, false)) {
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

#define LOOK(how_many, list)                                                                                 \
    &(completion){.function = __func__, .count = how_many, .handles = (MPI_Request *)list, .keeps = true}

API int MPI_Request_get_status(MPI_Request handle, int *flag, MPI_Status *status) {
    return complete_all(LOOK(1, &handle), flag, status, false);
}

API int MPI_Request_get_status_all(int count, const MPI_Request handles[], int *flag, MPI_Status *statuses) {
    return complete_all(LOOK(count, handles), flag, statuses, true);
}

API int MPI_Request_get_status_any(int count, const MPI_Request handles[], int *index, int *flag,
                                   MPI_Status *status) {
    return complete_any(LOOK(count, handles), index, flag, status);
}

API int MPI_Request_get_status_some(int count, const MPI_Request handles[], int *ended, int indices[],
                                    MPI_Status *statuses) {
    return complete_some(LOOK(count, handles), false, ended, indices, statuses);
}

static int start_persistent(const char *name, MPI_Request handle) {
    request *self = find_request(handle);
    if (!self || ((!self->restart || self->state != INACTIVE) &&
                  !fail(MPI_ERR_REQUEST, "this is not an inactive persistent request")))
        return handle_error(NO_HANDLE, error_code(name));
    return restart_request(self) ? MPI_SUCCESS
                                 : handle_error(self->transfer.comm->head.handle, error_code(name));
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
