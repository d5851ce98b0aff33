/* How the live members of a group agree on its survivors; native/model/shrink.pml checks it.
 *
 * Each member announces that it has entered, and waits until every other has entered or is gone. Then it goes
 * through the members and settles each one's verdict with a compare-and-swap: the first opinion stands. So
 * all read the same verdicts, and there is no leader or lock whose death could hold up the others. A member
 * that dies after its verdict is in the new group, which then fails and can be shrunk again. */
#include <stdlib.h>

#include "api/board.h"
#include "api/deadlock.h"
#include "api/session.h"

/* Counts as gone a member that has closed the group, since it can no longer enter. */
static cr_fault_kind departure_of(const cr_channel *channel, int member) {
    cr_fault_kind departure = cr_job_departure(channel->job, channel->world_ranks[member]);
    uint32_t state = atomic_load(&channel->header->members[member].state);
    return departure                                           ? departure
           : state & (CR_MEMBER_ISSUED_ALL | CR_MEMBER_CLOSED) ? CR_FAULT_CLOSED
                                                               : CR_FAULT_NONE;
}

static const cr_call shrink_call = {.signature = 1, .kind = CR_BARRIER, .name = "shrink"};

static void revoke_group(cr_comm *comm, cr_fault_kind kind, int lost_rank) {
    cr_fault fault = {
        .kind = kind, .rank = comm->session->placement.rank, .peer = lost_rank, .call = shrink_call};
    cr_group_break(&cr_state_of(comm)->group, &fault);
    cr_engine_break_group(&cr_state_of(comm)->queue, kind);
}

static void find_awaited(cr_comm *comm, cr_shrink *shrink, uint32_t number) {
    const cr_channel *channel = &cr_state_of(comm)->group.channel;
    shrink->count = 0;
    for (int member = 0; member < channel->size; member++) {
        cr_fault_kind departure = departure_of(channel, member);
        bool entered = atomic_load(&channel->header->members[member].shrinks_entered) >= number;
        /* One that has entered may have finished, and closed the group. */
        if (departure && (!entered || departure == CR_FAULT_DIED) && !cr_comm_broken(comm))
            revoke_group(comm, departure, channel->world_ranks[member]);
        if (!departure && !entered)
            shrink->members[shrink->count++] = member;
    }
}

/* A verdict is twice the number of its shrink, plus 1 for a survivor. The next shrink cannot overwrite it
 * before every live member has entered that one, and so has read it. */
static void settle_verdicts(const cr_channel *channel, cr_shrink *shrink, uint32_t number) {
    for (int member = 0; member < channel->size; member++) {
        _Atomic uint32_t *shared = &channel->header->members[member].shrink_verdict;
        uint32_t opinion = 2 * number + !departure_of(channel, member), verdict = atomic_load(shared);
        if (verdict / 2 < number && atomic_compare_exchange_strong(shared, &verdict, opinion))
            verdict = opinion;
        if (verdict % 2)
            shrink->members[shrink->count++] = member;
    }
}

bool cr_shrink_poll(cr_comm *comm, cr_shrink *shrink) {
    cr_channel *channel = &cr_state_of(comm)->group.channel;
    cr_job *job = channel->job;
    uint32_t number = cr_state_of(comm)->shrinks + 1;
    bool entering = atomic_exchange(&channel->self->shrinks_entered, number) != number;
    shrink->since = shrink->since ? shrink->since : cr_now();
    shrink->ticket = cr_doorbell_arm(job, cr_event(channel->id, channel->rank));
    cr_job_check_peers(job, cr_now());
    find_awaited(comm, shrink, number);
    cr_job_show_call(job, channel->id, 0, &shrink_call);
    if (shrink->count) {
        shrink->awaited = channel->world_ranks[shrink->members[0]];
        shrink->timeout = cr_state_of(comm)->group.timeout;
        cr_job_show_wait(job, shrink->awaited, shrink->since);
        return false;
    }
    cr_job_show_wait(job, CR_ANY_RANK, 0);
    cr_doorbell_disarm(job);
    if (entering) /* as the last; a departure wakes everyone by itself */
        cr_channel_wake(channel, CR_EVERY_EVENT);
    settle_verdicts(channel, shrink, number);
    shrink->salt = cr_mix(channel->id, cr_state_of(comm)->shrinks = number);
    /* If this rank fails from here on, the ranks that it has outlived are not the cause. */
    cr_board_write(comm->session->board, job->rank, CR_BOARD_BLAMED, -1);
    return true;
}

bool cr_shrink_sleep(cr_session *session, cr_shrink *shrink, uint64_t timeout, cr_error *error) {
    static const cr_call call = {.is_template = true, .name = "shrink"};
    cr_job *job = &session->engine.job;
    if (!shrink->watch && (shrink->watch = calloc(1, sizeof *shrink->watch)))
        shrink->watch->assess = shrink->assess;
    if (shrink->watch)
        cr_watch_rank(shrink->watch, &session->engine, &call, shrink->awaited, shrink->timeout);
    cr_doorbell_sleep(job, shrink->ticket, timeout);
    cr_doorbell_disarm(job);
    cr_job_show_wait(job, CR_ANY_RANK, 0);
    if (!shrink->watch || !cr_watch_judged(shrink->watch))
        return true;
    error->kind = CR_ERROR_TIMEOUT;
    cr_text text = CR_TEXT_IN(error->text);
    cr_append(&text,
              "deadlock: shrink on rank %d can never end, since these ranks wait for each other:", job->rank);
    cr_append_deadlock(&text, job, job->rank);
    return false;
}

void cr_shrink_end(cr_shrink *shrink) {
    if (shrink->watch)
        cr_watch_end(shrink->watch);
    free(shrink->watch);
}
