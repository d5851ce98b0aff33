/* Requests that the program does not complete: those freed while pending, and those left at MPI_Finalize. */
#include "mpi/requests/request.h"

#define FINALIZE_POLL (10 * CR_MILLISECOND)

/* Requests that were freed while pending, oldest first. */
typedef struct {
    pthread_mutex_t lock;
    request *first, **end;
    _Atomic size_t count;
    size_t sweep_at;
} request_list;

static request_list sends = {.lock = PTHREAD_MUTEX_INITIALIZER, .end = &sends.first},
                    receives = {.lock = PTHREAD_MUTEX_INITIALIZER, .end = &receives.first};

/* Frees those that have ended. Unless `all`, it stops at the first that has not. Needs the lock. */
static void sweep(request_list *list, bool all) {
    all |= list->count >= list->sweep_at;
    request **link = &list->first;
    for (request *self; (self = *link);) {
        if (!request_has_ended(self, false)) {
            if (!all)
                break;
            link = &self->next;
            continue;
        }
        if (!(*link = self->next))
            list->end = link;
        list->count--;
        report_request(self, NULL); /* a failure has broken the communicator, whose next call reports it */
        free_request(self);
    }
    if (all)
        list->sweep_at = 2 * list->count + 16;
}

/* The same for all, after taking in what has arrived for them. */
static void catch_up(request_list *list) {
    cr_op *op = NULL;
    for (request *self = list->first; self && !op; self = self->next)
        op = pending_op(self);
    if (op)
        cr_wait_until(op, 0);
    sweep(list, true);
}

/* A program learns from some later call that a freed receive has its data, so that must be unpacked by then.
 */
static void finish_freed_receives(void) {
    pthread_mutex_lock(&receives.lock);
    catch_up(&receives);
    if (!receives.count)
        after_each_call = NULL;
    pthread_mutex_unlock(&receives.lock);
}

void sweep_detached(void) {
    if (!atomic_load_explicit(&sends.count, memory_order_relaxed))
        return;
    pthread_mutex_lock(&sends.lock);
    sweep(&sends, false);
    pthread_mutex_unlock(&sends.lock);
}

void sweep_all_detached(void) {
    pthread_mutex_lock(&sends.lock);
    catch_up(&sends);
    pthread_mutex_unlock(&sends.lock);
}

static bool is_receive(const request *self) {
    return self->state == PENDING && !is_generalized(self) && !self->transfer.idle &&
           self->transfer.op.call.kind == CR_RECV;
}

void detach_request(request *self) {
    request_list *list = is_receive(self) ? &receives : &sends;
    pthread_mutex_lock(&list->lock);
    *list->end = self;
    list->end = &self->next;
    list->count++;
    if (list == &receives)
        after_each_call = finish_freed_receives;
    sweep(list, false);
    pthread_mutex_unlock(&list->lock);
}

static bool finish(request *self) {
    return await_request(self) && callback_succeeded(report_request(self, NULL));
}

void finish_receives(void) {
    end_call();
    unsigned index = 0;
    for (request *self; (self = next_object(MPI_REQUEST_NULL, &index));) {
        if (is_receive(self)) {
            cr_test(&self->transfer.op);
            cr_withdraw(&self->transfer.op);
            if (!self->transfer.part_count)
                finish(self);
        }
    }
}

/* A receiver that has retired is in MPI_Finalize too, and past its last receive. */
static bool is_received(const communicator *comm, cr_op *send) {
    for (;;) {
        bool retired = cr_member_retired(&comm->core, send->root);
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
        finished &=
            !op || ((op->call.kind != CR_SEND || is_received(self->transfer.comm, op)) && finish(self));
    }
    sweep_all_detached();
    end_call();
    return finished;
}
