#include "mpi/messages/message.h"

bool plan_message_op(transfer *self, cr_op *op, cr_span *span, const message *what, int extra) {
    bool receives = what->mode == RECEIVE;
    cr_op_init(op, receives ? CR_RECV : CR_SEND, span, 1, 1, 0);
    strcpy(op->call.name, self->name);
    if (what->peer != MPI_ANY_SOURCE) {
        op->root = self->comm->remote.first + what->peer;
        op->call.root = world_ranks_of(self->comm, self->comm->remote)[what->peer];
    }
    op->call.tag = what->tag;
    /* The callers have tried the short path wherever it could work. */
    op->message.flags = flags_of(what) | CR_TRIED;
    /* Another thread may be the sender. If none can be, the wait ends as a deadlock. */
    if (what->peer == MPI_ANY_SOURCE && process.thread_level == MPI_THREAD_MULTIPLE)
        op->message.flags |= CR_SELF_MAY_SEND;
    cr_op_sign_array(op, &untyped, &(int64_t){(int64_t)what->data.bytes}, 1, 0);
    if (!place(self, span, &what->data, (receives ? WRITE : READ) | extra))
        return false;
    cr_op_seal(op, 1);
    return true;
}
