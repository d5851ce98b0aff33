/* The members' states and faults of a group that spans hosts. The core judges them as it does on one host. */
#include "api/relay_groups.h"

#include <stdlib.h>

#include "p2p/endpoint.h"

/* A fault passes to the neighbours through the local group. There its number has this bit, and its kind. */
#define PASSED_ON ((uint64_t)1 << 63)
#define KIND_SHIFT 56

typedef struct early_state {
    struct early_state *next;
    int member;
    cr_relay_state state;
} early_state;

static cr_spanning *find(const cr_relay *relay, uint64_t id) {
    for (cr_link *link = relay->groups; link; link = cr_list_next(relay->groups, link))
        if (CR_CONTAINER(link, cr_spanning, link)->id == id)
            return CR_CONTAINER(link, cr_spanning, link);
    return NULL;
}

static cr_spanning *find_or_add(cr_relay *relay, uint64_t id) {
    cr_spanning *group = find(relay, id);
    if (!group && (group = malloc(sizeof *group))) {
        *group = (cr_spanning){.relay = relay, .id = id};
        cr_list_append(&relay->groups, &group->link);
    }
    return group;
}

static void free_group(cr_spanning *group) {
    for (early_state *each; (each = group->early); free(each))
        group->early = each->next;
    cr_list_remove(&group->relay->groups, &group->link);
    free(group);
}

void cr_relay_free_groups(cr_relay *relay) {
    while (relay->groups)
        free_group(CR_CONTAINER(relay->groups, cr_spanning, link));
}

static void count_closing(cr_spanning *group) {
    if (++group->closings == group->size && !group->comm)
        free_group(group);
}

bool cr_relay_has_closed(const cr_relay *relay, uint64_t id) {
    const cr_spanning *group = find(relay, id);
    return group && group->size && !group->comm;
}

static bool is_open(const cr_spanning *group) {
    return group->comm && cr_comm_is_open(group->comm);
}

static cr_channel *channel_of(const cr_spanning *group) {
    return &cr_state_of(group->comm)->group.channel;
}

static bool is_running(const cr_spanning *group) {
    return channel_of(group)->self->started > channel_of(group)->self->finished;
}

static cr_fault fault_in_call(const cr_spanning *group, cr_fault_kind kind, int peer) {
    return (cr_fault){.kind = kind,
                      .rank = group->relay->options.rank,
                      .peer = peer,
                      .number = channel_of(group)->self->started,
                      .call = group->call};
}

/* A member's fault spoils all from the first collective that it has not finished, messages too. Its mere
 * absence spoils only a collective that it will never make. */
static void judge(cr_spanning *group) {
    const cr_channel *channel = channel_of(group);
    cr_fault fault = fault_in_call(group, CR_FAULT_NONE, CR_ANY_RANK);
    uint64_t next = channel->self->finished + 1;
    if (is_running(group) && cr_channel_call_doomed(channel, next, &fault))
        cr_group_break(&cr_state_of(group->comm)->group, &fault);
    for (const cr_member *each = channel->header->members; each < channel->header->members + channel->size;
         each++)
        if ((each->state & CR_MEMBER_FAULTED) && each->finished < next)
            cr_group_break(&cr_state_of(group->comm)->group, &each->fault);
}

/* People know the collective, not its pieces. */
static void complete_fault(cr_spanning *group, cr_fault *fault) {
    bool in_piece = fault->call.is_template && !fault->call.name[0];
    if (fault->kind == CR_FAULT_TIMEOUT && !fault->timeout)
        fault->timeout = group->timeout;
    if (in_piece) {
        fault->call = group->call;
        fault->number = channel_of(group)->self->started;
        fault->between_hosts = true;
    }
}

static void stop_calls(cr_spanning *group) {
    cr_fault *fault = &cr_state_of(group->comm)->group.fault;
    complete_fault(group, fault);
    group->relay->timed_out |= fault->kind == CR_FAULT_TIMEOUT;
    cr_engine_break_group(&cr_state_of(group->comm)->queue, fault->kind);
    if (!cr_comm_is_open(group->local))
        return;
    cr_fault passed = *fault;
    passed.kind = CR_FAULT_INTERRUPTED; /* as the neighbours' steps must take it */
    passed.number |= PASSED_ON | (uint64_t)fault->kind << KIND_SHIFT;
    cr_group_break(&cr_state_of(group->local)->group, &passed);
    cr_engine_break_group(&cr_state_of(group->local)->queue, CR_FAULT_INTERRUPTED);
}

static void publish(cr_spanning *group, uint32_t state) {
    const cr_channel *channel = channel_of(group);
    if (state == group->published || (group->published & CR_MEMBER_CLOSED))
        return;
    group->published = state;
    cr_relay_packet packet = {
        .type = CR_RELAY_STATE, .context = group->id, .member = (uint32_t)channel->rank};
    cr_relay_state own = {state, channel->self->last_number, channel->self->finished, {0}};
    if (state & CR_MEMBER_FAULTED)
        own.fault = cr_state_of(group->comm)->group.fault;
    for (int member = 0; member < channel->size; member++)
        if (member != channel->rank)
            cr_relay_send(group->relay, channel->world_ranks[member], packet, &own, sizeof own);
}

void cr_spanning_settle(cr_spanning *group) {
    if (!is_open(group) || cr_channel_untroubled(channel_of(group)))
        return;
    if (!cr_comm_broken(group->comm))
        judge(group);
    uint32_t state = channel_of(group)->self->state & ~(uint32_t)CR_MEMBER_FAULTED;
    if (cr_comm_broken(group->comm) && !group->stopped) {
        group->stopped = true;
        stop_calls(group);
    }
    publish(group, state | (group->stopped ? CR_MEMBER_FAULTED : 0));
}

void cr_relay_settle_all(cr_relay *relay, int lost) {
    for (cr_link *link = relay->groups; link; link = cr_list_next(relay->groups, link)) {
        cr_spanning *group = CR_CONTAINER(link, cr_spanning, link);
        const cr_channel *channel = is_open(group) ? channel_of(group) : NULL;
        /* It may have done its part of the running call. If not, a step that needs it fails. */
        for (int member = 0; channel && lost != CR_ANY_RANK && member < channel->size; member++)
            if (channel->world_ranks[member] == lost && !channel->header->members[member].state)
                channel->header->members[member].finished = channel->self->started;
        cr_spanning_settle(group);
    }
}

static void record_state(cr_spanning *group, int member, const cr_relay_state *state) {
    cr_channel *channel = channel_of(group);
    cr_member *record = &channel->header->members[member];
    if (!(record->state & CR_MEMBER_FAULTED))
        record->fault = state->fault;
    if (!(record->state & CR_MEMBER_ISSUED_ALL))
        record->last_number = state->last_number;
    record->finished = cr_max(record->finished, state->finished);
    record->state |= (uint32_t)state->state;
    channel->header->changes++;
    if (cr_anyone_sleeps(channel->job))
        cr_doorbell_notify(channel->job, channel->job->rank, CR_EVERY_EVENT);
}

void cr_relay_take_state(cr_relay *relay, uint64_t id, int member, const cr_relay_state *state) {
    cr_spanning *group = find_or_add(relay, id);
    early_state *early = group && !group->size ? malloc(sizeof *early) : NULL;
    if (early) {
        *early = (early_state){group->early, member, *state};
        group->early = early;
    } else if (group && is_open(group) && member < group->size) {
        record_state(group, member, state);
        cr_spanning_settle(group);
    }
    if (group && (state->state & CR_MEMBER_CLOSED))
        count_closing(group);
}

cr_spanning *cr_spanning_open(cr_relay *relay, cr_comm *comm, cr_comm *local) {
    cr_spanning *group = find_or_add(relay, cr_state_of(comm)->group.channel.id);
    if (!group)
        return NULL;
    group->comm = comm;
    group->local = local;
    group->size = cr_state_of(comm)->group.channel.size;
    for (early_state *each; (each = group->early); free(each)) {
        if (each->member < group->size)
            record_state(group, each->member, &each->state);
        group->early = each->next;
    }
    cr_spanning_settle(group);
    return group;
}

void cr_spanning_set_timeout(cr_spanning *group, uint64_t timeout, uint64_t grace) {
    group->timeout = timeout;
    cr_state_of(group->comm)->group.timeout = timeout + cr_min(grace, CR_NEVER - timeout);
}

void cr_spanning_begin(cr_spanning *group, const cr_call *call) {
    channel_of(group)->self->started = channel_of(group)->self->finished + 1;
    group->call = *call;
    cr_spanning_settle(group);
}

void cr_spanning_finish(cr_spanning *group) {
    if (!group->stopped)
        channel_of(group)->self->finished = channel_of(group)->self->started;
    cr_spanning_settle(group);
}

static void fail(cr_spanning *group, const cr_fault *fault) {
    cr_group_break(&cr_state_of(group->comm)->group, fault);
    cr_spanning_settle(group);
}

cr_piece_header cr_spanning_header(const cr_spanning *group, cr_piece piece) {
    return (cr_piece_header){group->call, piece};
}

void cr_spanning_check(cr_spanning *group, int peer, const cr_piece_header *sent, cr_piece expected) {
    bool same_call = sent->call.signature == group->call.signature;
    if (same_call && sent->piece.bytes == expected.bytes && sent->piece.form == expected.form)
        return;
    cr_fault fault = fault_in_call(group, same_call ? CR_FAULT_PIECE : CR_FAULT_CALL, peer);
    fault.peer_call = sent->call;
    fault.sent = sent->piece;
    fault.expected = expected;
    fail(group, &fault);
}

void cr_spanning_fail_as_local(cr_spanning *group) {
    const int *labels = group->local->session ? group->local->session->labels : NULL;
    cr_fault fault = cr_state_of(group->local)->group.fault;
    if (!labels || !cr_comm_broken(group->local)) {
        cr_spanning_abort(group, &group->call);
        return;
    }
    if (fault.number & PASSED_ON) {
        fault.kind = (cr_fault_kind)((fault.number & ~PASSED_ON) >> KIND_SHIFT);
        fault.number &= ((uint64_t)1 << KIND_SHIFT) - 1;
    } else {
        fault.rank = labels[fault.rank];
        fault.peer = fault.peer < 0 ? fault.peer : labels[fault.peer];
        fault.number = channel_of(group)->self->started;
        fault.call = group->call;
    }
    fail(group, &fault);
}

void cr_spanning_abort(cr_spanning *group, const cr_call *call) {
    cr_fault fault = fault_in_call(group, CR_FAULT_INTERRUPTED, CR_ANY_RANK);
    fault.call = is_running(group) ? group->call : *call;
    fault.number = 0;
    fail(group, &fault);
}

/* With nothing pending, one packet to each member says all. */
void cr_spanning_retire(cr_spanning *group, uint64_t issued, bool sent_all) {
    cr_member *self = channel_of(group)->self;
    cr_state_of(group->comm)->queue.issued = issued;
    cr_comm_retire(group->comm, sent_all);
    if (self->finished == issued && !cr_state_of(group->comm)->queue.messages.pending)
        self->state |= CR_MEMBER_CLOSED;
    cr_spanning_settle(group);
}

static void repay_unreceived(cr_spanning *group) {
    cr_engine *engine = cr_state_of(group->comm)->queue.engine;
    cr_take_lock(&engine->messages.lock);
    for (const cr_unexpected *each = NULL;
         (each = cr_endpoint_next_unexpected(&engine->endpoint, group->id, each));)
        if (!each->transfer.id && each->envelope.sender != engine->job.rank)
            cr_relay_repay(group->relay, each->envelope.sender, each->envelope.bytes);
    cr_unlock(&engine->messages.lock);
}

void cr_spanning_close(cr_spanning *group) {
    cr_comm *comm = group->comm;
    if (is_open(group)) {
        cr_channel *channel = channel_of(group);
        cr_engine_break_group(&cr_state_of(comm)->queue, CR_FAULT_INTERRUPTED);
        cr_channel_set_state(channel, CR_MEMBER_CLOSED);
        cr_spanning_settle(group);
        repay_unreceived(group);
        /* The others have no part in this memory, so it goes with this member's close. */
        for (int member = 0; member < channel->size; member++)
            channel->header->members[member].state |= CR_MEMBER_CLOSED;
        for (int others = channel->size - 1; others; others--)
            cr_directory_release(&comm->session->directory, cr_state_of(comm)->entry, channel);
    }
    cr_comm_close(comm);
    group->comm = group->local = NULL;
    count_closing(group);
}
