/* Requests that the program does not complete: those freed while pending, and those left at MPI_Finalize. */
#include "mpi/requests/request.h"

#define FINALIZE_POLL (10 * CR_MILLISECOND)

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
        if (!request_has_ended(self, false)) {
            if (!all)
                break;
            link = &self->next;
            continue;
        }
        if (!(*link = self->next))
            detached.end = link;
        detached.count--;
        detached.buffered_bytes -= self->buffered_bytes;
        report_request(self, NULL); /* a failure has broken the communicator, whose next call reports it */
        release(self);
    }
    if (all)
        detached.sweep_at = 2 * detached.count + 16;
    any_detached = detached.count;
    size_t bytes = detached.buffered_bytes;
    pthread_mutex_unlock(&detached.lock);
    return bytes;
}

void sweep_detached(void) {
    if (atomic_load_explicit(&any_detached, memory_order_relaxed))
        sweep(false);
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
    await_request(self);
    return callback_succeeded(report_request(self, NULL));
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
