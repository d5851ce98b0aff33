/* Building an operation, and running it without a binding's help. */
#include <string.h>

#include "api/collrt.h"

void cr_op_init(cr_op *op, cr_kind kind, cr_span *spans, int width, int send_streams, int recv_streams) {
    memset(op, 0, sizeof *op);
    memset(spans, 0, (size_t)width * (size_t)(send_streams + recv_streams) * sizeof *spans);
    op->call.kind = (uint16_t)kind;
    op->call.root = op->root = CR_ANY_RANK;
    op->width = width;
    op->send = spans;
    op->recv = spans + (recv_streams ? width * send_streams : 0);
}

void cr_op_sign_array(cr_op *op, const cr_dtype *dtype, const int64_t *shape, int axes, int first_axis) {
    cr_call *call = &op->call;
    uint64_t hash = dtype->id;
    for (int axis = first_axis; axis < axes; axis++)
        hash = cr_mix(hash + 1, (uint64_t)shape[axis]);
    call->signature = cr_mix(call->signature + 1, hash);
    if (call->dtype[0])
        return;
    memcpy(call->dtype, dtype->name, sizeof call->dtype);
    call->axes = (uint16_t)axes;
    for (int axis = 0; axis < axes && axis < CR_SHOWN_AXES; axis++)
        call->shape[axis] = shape[axis];
}

void cr_op_seal(cr_op *op, int streams) {
    cr_call *call = &op->call;
    uint64_t form = (uint64_t)call->kind << 56 | (uint64_t)call->reduction << 48 | (uint32_t)call->root;
    call->signature = cr_mix(cr_mix(call->signature + call->arrays, form), (uint64_t)call->tag);
    cr_span *span = op->send;
    for (int stream = 0; stream < streams; stream++) {
        size_t offset = 0;
        for (int column = 0; column < op->width; column++, span++) {
            span->offset = offset;
            offset = cr_round_up(offset + span->bytes, 16);
            op->bytes += span->bytes;
        }
    }
}

void cr_op_init_condition(cr_op *op, cr_span *span, const cr_comm *comm, const char *name,
                          cr_condition *condition, void *context, int member) {
    cr_op_init(op, CR_RECV, span, 1, 1, 0);
    op->call.is_template = true;
    for (size_t index = 0; name[index] && index < CR_NAME_BYTES - 1; index++) {
        op->call.name[index] = name[index];
        op->call.name[index + 1] = '\0';
        op->call.signature = cr_mix(op->call.signature, (uint64_t)name[index]);
    }
    if (member != CR_ANY_RANK)
        op->call.root = comm->group.channel.world_ranks[op->root = member];
    op->message.condition = condition;
    op->message.context = context;
    cr_op_seal(op, 1);
}

void cr_comm_notify(cr_comm *comm, int member) {
    const cr_channel *channel = &comm->group.channel;
    bool all = member == CR_ANY_RANK;
    if (cr_anyone_sleeps(channel->job))
        for (int each = all ? 0 : member; each < (all ? channel->size : member + 1); each++)
            cr_doorbell_notify(channel->job, channel->world_ranks[each], CR_CONDITION_EVENT);
}

static bool submit(cr_comm *comm, cr_op *op, bool attended, cr_error *error) {
    if (!comm->session)
        return cr_fail(error, CR_ERROR_VALUE, "the group is closed");
    if (cr_session_forked(comm->session))
        return cr_fail(error, CR_ERROR_STATE,
                       "a forked child cannot use its parent's group: it is not a rank");
    if (!attended && !cr_progress_start(comm->queue.engine))
        return cr_fail(error, CR_ERROR_SYSTEM, "cannot start the progress thread: %m");
    if (op->stage_count && (op->call.kind == CR_SEND || op->call.kind == CR_RECV))
        cr_stage_step(op, false, SIZE_MAX);
    return cr_submit(&comm->queue, op, attended) ||
           cr_fail_for_memory(error, "a ring for messages",
                              cr_pair_ring_bytes(comm->queue.engine->endpoint.tuning.ring));
}

bool cr_run(cr_comm *comm, cr_op *op, cr_error *error) {
    return submit(comm, op, true, error) && cr_wait_until(op, CR_NEVER) &&
           (!cr_op_failed(op) || cr_comm_error(comm, error));
}

bool cr_start(cr_comm *comm, cr_op *op, cr_error *error) {
    if (!submit(comm, op, false, error))
        return false;
    cr_hand_over(op, cr_op_heavy(op));
    return true;
}

bool cr_test(cr_op *op) {
    cr_poll(op);
    return cr_op_ended(op);
}

bool cr_wait_until(cr_op *op, uint64_t deadline) {
    if (cr_op_ended(op))
        return true;
    cr_watch watch = {0};
    while (!cr_op_ended(op) && cr_wait(op, &watch.backoff, deadline) != CR_WAIT_OVER) {
        if (deadline == CR_NEVER) {
            atomic_fetch_or(&op->run.state, CR_OP_AWAITED);
            cr_watch_step(&watch, op);
        } else if (cr_now() >= deadline) {
            cr_hand_over(op, true);
            break;
        }
    }
    cr_watch_end(&watch, op->run.queue->engine);
    return cr_op_ended(op);
}
