/* Building an operation, and running it without a binding's help. */
#include <string.h>

#include "api/session.h"

void cr_op_init(cr_op *op, cr_kind kind, cr_span *spans, int width, int send_streams, int recv_streams) {
    if (kind == CR_SEND || kind == CR_RECV) {
        memset(op, 0, sizeof *op);
    } else {
        memset(op, 0, offsetof(cr_op, call.name) + sizeof(uint64_t));
        memset(&op->send, 0, offsetof(cr_op, message.allocate) - offsetof(cr_op, send));
    }
    memset(spans, 0, (size_t)width * (size_t)(send_streams + recv_streams) * sizeof *spans);
    op->call.kind = (uint16_t)kind;
    op->call.root = op->root = CR_ANY_RANK;
    op->width = width;
    op->send = spans;
    op->recv = spans + (recv_streams ? width * send_streams : 0);
}

uint64_t cr_shape_hash(const cr_dtype *dtype, const int64_t *shape, int axes, int first_axis) {
    uint64_t hash = dtype->id;
    for (int axis = first_axis; axis < axes; axis++)
        hash = cr_mix(hash + 1, (uint64_t)shape[axis]);
    return hash;
}

void cr_op_sign_array(cr_op *op, const cr_dtype *dtype, const int64_t *shape, int axes, int first_axis) {
    cr_call *call = &op->call;
    call->signature = cr_mix(call->signature + 1, cr_shape_hash(dtype, shape, axes, first_axis));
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
        op->call.root = cr_state_of(comm)->group.channel.world_ranks[op->root = member];
    op->message.condition = condition;
    op->message.context = context;
    cr_op_seal(op, 1);
}

void cr_comm_notify(cr_comm *comm, int member) {
    const cr_channel *channel = &cr_state_of(comm)->group.channel;
    bool all = member == CR_ANY_RANK;
    if (cr_anyone_sleeps(channel->job))
        for (int each = all ? 0 : member; each < (all ? channel->size : member + 1); each++)
            cr_doorbell_notify(channel->job, channel->world_ranks[each], CR_CONDITION_EVENT);
}

bool cr_issue(cr_comm *comm, cr_op *op, cr_manner manner, cr_error *error) {
    if (!comm->session)
        return cr_fail(error, CR_ERROR_VALUE, "the group is closed");
    if (cr_session_forked(comm->session))
        return cr_fail(error, CR_ERROR_STATE,
                       "a forked child cannot use its parent's group: it is not a rank");
    cr_engine *engine = &comm->session->engine;
    if (manner != CR_BLOCKING && !cr_progress_start(engine))
        return cr_fail(error, CR_ERROR_SYSTEM, "cannot start the progress thread: %m");
    return cr_submit(&cr_state_of(comm)->queue, op, manner) ||
           cr_fail_for_memory(error, "a ring for messages", cr_pair_ring_bytes(engine->endpoint.tuning.ring));
}

static bool submit(cr_comm *comm, cr_op *op, cr_manner manner, cr_error *error) {
    if (op->stage_count && (op->call.kind == CR_SEND || op->call.kind == CR_RECV))
        cr_stage_step(op, false, SIZE_MAX);
    return cr_issue(comm, op, manner, error);
}

void cr_leave_running(const cr_op *op, bool urgent) {
    cr_hand_over(op, urgent || cr_op_heavy(op));
}

void cr_run_or_copy(cr_op *op, size_t input_bytes, void (*copy_input)(cr_op *op)) {
    cr_run_or_detach(op, input_bytes, copy_input);
}

void cr_look(cr_comm *comm, cr_op *op) {
    cr_probe_now(&cr_state_of(comm)->queue, op);
}

bool cr_withdraw(cr_op *op) {
    return cr_cancel(op);
}

bool cr_message_done(const cr_op *op) {
    return cr_op_ended(op) || op->message.transfer.phase >= CR_DONE;
}

/* The kernel clears a new page through the cache, so that is best written there too. */
cr_copy_fn *cr_result_copy(const cr_op *op, size_t bytes, bool has_pages) {
    const cr_group *group = op->group;
    return has_pages && bytes >= group->tuning.streaming_bytes ? group->kernels->copy_streaming
                                                               : group->kernels->copy;
}

bool cr_try_send(cr_comm *comm, const cr_short_message *message) {
    return cr_comm_is_open(comm) && cr_send_at_once(&cr_state_of(comm)->queue, message);
}

bool cr_try_receive(cr_comm *comm, const cr_short_message *message, bool waits, cr_envelope *envelope) {
    return cr_comm_is_open(comm) && cr_receive_at_once(&cr_state_of(comm)->queue, message,
                                                       waits ? CR_BLOCKING : CR_BACKGROUND, envelope);
}

bool cr_run(cr_comm *comm, cr_op *op, cr_error *error) {
    return submit(comm, op, CR_BLOCKING, error) && cr_wait_until(op, CR_NEVER) &&
           (!cr_op_failed(op) || cr_comm_error(comm, error));
}

bool cr_start(cr_comm *comm, cr_op *op, cr_error *error) {
    if (!submit(comm, op, CR_BACKGROUND, error))
        return false;
    cr_leave_running(op, false);
    return true;
}

void cr_advance(cr_op *op) {
    if (!cr_op_ended(op))
        cr_advance_others(op->run.queue->engine);
}

bool cr_test(cr_op *op) {
    cr_poll(op, true);
    return cr_op_ended(op);
}

bool cr_session_give_way(cr_session *session) {
    return session && session->connected && cr_give_way(&session->engine);
}
