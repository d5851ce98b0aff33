/* What a binding may ask of an open communicator, and how it breaks one. */
#include <stdio.h>

#include "api/session.h"

void cr_comm_set_timeout(cr_comm *comm, uint64_t timeout) {
    cr_state_of(comm)->group.timeout = timeout;
}

const cr_tuning *cr_comm_tuning(const cr_comm *comm) {
    return &cr_state_of(comm)->group.tuning;
}

bool cr_member_retired(const cr_comm *comm, int member) {
    return cr_channel_member_lost(&cr_state_of(comm)->group.channel, member, CR_MEMBER_ISSUED_ALL,
                                  &(cr_fault){0});
}

uint64_t cr_member_calls(const cr_comm *comm, int member) {
    return cr_state_of(comm)->group.channel.header->members[member].started;
}

bool cr_comm_broken(const cr_comm *comm) {
    return cr_group_broken(&cr_state_of(comm)->group);
}

bool cr_comm_lost_a_rank(const cr_comm *comm) {
    return cr_state_of(comm)->group.fault.kind == CR_FAULT_DIED;
}

bool cr_comm_mismatched(const cr_comm *comm) {
    const cr_fault *fault = &cr_state_of(comm)->group.fault;
    return fault->number && (fault->kind == CR_FAULT_CALL || fault->kind == CR_FAULT_PIECE);
}

void cr_comm_abort(cr_comm *comm, const cr_call *call) {
    if (cr_comm_is_open(comm))
        cr_engine_abort_group(&cr_state_of(comm)->queue, call, CR_FAULT_INTERRUPTED);
}

void cr_comm_interrupt(cr_comm *comm) {
    if (cr_comm_is_open(comm))
        cr_engine_break_group(&cr_state_of(comm)->queue, CR_FAULT_INTERRUPTED);
}

void cr_comm_refuse(cr_comm *comm, const cr_op *receive, const char *other_call) {
    cr_fault fault = cr_fault_in(receive, other_call ? CR_FAULT_CALL : CR_FAULT_PIECE);
    fault.peer = receive->message.envelope.sender;
    fault.sent.bytes = receive->message.envelope.bytes;
    fault.expected.bytes = receive->recv->bytes;
    fault.peer_call.is_template = true;
    snprintf(fault.peer_call.name, sizeof fault.peer_call.name, "%s", other_call ? other_call : "");
    cr_group_break(receive->group, &fault);
    cr_comm_interrupt(comm);
}
