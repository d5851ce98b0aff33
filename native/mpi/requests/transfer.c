/* Running a planned transfer, and the packed copies of its buffers. */
#include "mpi/requests/transfer.h"

const cr_dtype untyped = {.type = -1, .bytes = 1, .name = "bytes"};

_Atomic(void (*)(void)) after_each_call;

static stage *add_stage(transfer *self, size_t bytes) {
    stage *item = bytes <= PTRDIFF_MAX - sizeof *item ? malloc(sizeof *item + bytes) : NULL;
    if (!item) {
        fail(MPI_ERR_NO_MEM, "cannot allocate %zu bytes of temporary memory", bytes);
        return NULL;
    }
    *item = (stage){.next = self->stages, .packed = item->memory};
    return self->stages = item;
}

CR_NOINLINE void *scratch(transfer *self, size_t bytes) {
    stage *item = add_stage(self, bytes);
    return item ? item->memory : NULL;
}

CR_NOINLINE char *stage_buffer(transfer *self, const buffer *user, int access, char *packed) {
    stage *item = add_stage(self, packed ? 0 : user->bytes);
    if (!item)
        return NULL;
    item->user = *user;
    item->access = access;
    item->packed = packed ? packed : item->memory;
    retain(user->type);
    if (access & READ)
        pack(user, item->packed);
    return item->packed;
}

CR_NOINLINE void end_stages(transfer *self, size_t received) {
    for (const stage *item = self->stages; item; item = item->next)
        if (item->access & WRITE)
            unpack(&item->user, item->packed, cr_min(received, item->user.bytes));
    for (stage *item; (item = self->stages); free(item)) {
        self->stages = item->next;
        release(item->user.type);
    }
}

void clear_status(MPI_Status *status, int source) {
    if (!status)
        return;
    status->MPI_SOURCE = source;
    status->MPI_TAG = MPI_ANY_TAG;
    set_status_bytes(status, 0, false);
}

void describe_arrival(const communicator *comm, const cr_envelope *envelope, MPI_Status *status) {
    if (!status)
        return;
    status->MPI_SOURCE = envelope->member - comm->remote.first;
    status->MPI_TAG = (int)envelope->tag;
    set_status_bytes(status, (MPI_Count)envelope->bytes, false);
}

static CR_COLD bool give_up(transfer *self, const cr_error *error) {
    /* A peer that has not yet noticed the failure may still read or write the memory that it was shown. */
    bool exposed = !self->idle && self->op.run.exposed;
    for (int index = 0; index < self->part_count; index++)
        exposed |= self->parts[index].op.run.exposed;
    if (exposed)
        self->stages = NULL;
    self->part_count = 0;
    end_stages(self, 0);
    return fail_from_core(error);
}

static CR_NOINLINE bool conclude_receive(transfer *self, MPI_Status *status) {
    cr_envelope arrived = self->op.message.envelope;
    size_t sent = arrived.bytes, room = self->op.recv->bytes;
    arrived.bytes = cr_min(sent, room);
    if (self->stages)
        end_stages(self, arrived.bytes);
    describe_arrival(self->comm, &arrived, status);
    return sent <= room ||
           fail(MPI_ERR_TRUNCATE,
                "message truncated: rank %d sent %zu bytes with tag %d, but the buffer holds %zu",
                arrived.member - self->comm->remote.first, sent, (int)arrived.tag, room);
}

static bool discard(transfer *self) {
    if (self) {
        self->part_count = 0;
        end_stages(self, 0);
    }
    return false;
}

static bool succeed(transfer *self, MPI_Status *status) {
    bool cancelled = !self->idle && self->op.message.cancelled;
    bool received = !self->idle && self->op.call.kind == CR_RECV && !cancelled && !self->op.message.condition;
    clear_status(status, self->idle ? MPI_PROC_NULL : MPI_ANY_SOURCE);
    if (self->finish && !cancelled && !self->finish(self, status))
        return discard(self);
    self->part_count = 0; /* they may lie in a stage */
    if (received)
        return conclude_receive(self, status);
    if (self->stages)
        end_stages(self, cancelled ? 0 : SIZE_MAX);
    if (status && cancelled)
        set_status_bytes(status, 0, true);
    return true;
}

static CR_COLD bool give_up_broken(transfer *self) {
    cr_error error;
    cr_comm_error(&self->comm->core, &error);
    return give_up(self, &error);
}

bool conclude(transfer *self, MPI_Status *status) {
    bool failed = !self->idle && cr_op_failed(&self->op);
    for (int index = 0; index < self->part_count; index++)
        failed |= cr_op_failed(&self->parts[index].op);
    return failed ? give_up_broken(self) : succeed(self, status);
}

/* The parts that have started are failed, since their memory goes. */
static CR_COLD bool abandon(transfer *self, int started, const cr_error *error) {
    if (started)
        cr_comm_abort(&self->comm->core, &self->parts->op.call);
    return give_up(self, error);
}

static CR_NOINLINE bool start_parts(transfer *self) {
    cr_error error;
    for (int index = 0; index < self->part_count; index++)
        if (!cr_start(&self->comm->core, &self->parts[index].op, &error))
            return abandon(self, index, &error);
    return true;
}

static CR_NOINLINE bool run_with_parts(transfer *self, MPI_Status *status) {
    if (!start(self, true))
        return false;
    for (cr_op *op; (op = unfinished_op(self));)
        cr_wait_until(op, CR_NEVER);
    return conclude(self, status);
}

CR_HOT_SHARED bool run(transfer *self, bool planned, MPI_Status *status) {
    cr_error error;
    if (!planned)
        return discard(self);
    if (self->part_count)
        return run_with_parts(self, status) && end_call();
    return self->idle || cr_run(&self->comm->core, &self->op, &error) ? succeed(self, status) && end_call()
                                                                      : give_up(self, &error);
}

CR_NOINLINE bool start(transfer *self, bool planned) {
    cr_error error;
    if (!planned)
        return discard(self);
    return (!self->part_count || start_parts(self)) &&
           (self->idle || cr_start(&self->comm->core, &self->op, &error) ||
            abandon(self, self->part_count, &error));
}

bool await_condition(communicator *comm, const char *name, cr_condition *condition, void *context,
                     int member) {
    transfer self;
    cr_span span;
    return condition(context, &member) ||
           run(&self, plan_condition(begin(&self, comm, name, &span), condition, context, member), NULL);
}
