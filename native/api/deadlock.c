/* A waiting thread's look at its own process: is it stuck, and who could end that? */
#include "api/deadlock.h"

#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#include "api/doubts.h"
#include "api/session.h"
#include "api/suspects.h"
#include "engine/queue.h"

#define FIRST_LOOK (333 * CR_MILLISECOND)
#define STUCK_AFTER (1000 * CR_MILLISECOND)

/* One thread's wait, in the numbers of its session. */
typedef struct {
    cr_session *session;
    cr_op *op; /* or NULL */
    const cr_call *call;
    int awaited, peer;
    uint64_t timeout;
} own_wait;

static cr_job *job_at(const cr_census *census, int index) {
    return &census->sessions[index].session->engine.job;
}

static bool others_have_sent_all(const cr_channel *channel) {
    for (int member = 0; member < channel->size; member++)
        if (member != channel->rank &&
            !cr_channel_member_lost(channel, member, CR_MEMBER_SENT_ALL, &(cr_fault){0}))
            return false;
    return true;
}

/* Returns false if the op will end without another rank's help. */
static bool find_awaited(own_wait *wait) {
    cr_op *op = wait->op;
    cr_queue *queue = op->run.queue;
    cr_endpoint *endpoint = &queue->engine->endpoint;
    const cr_channel *channel = &op->group->channel;
    cr_queue_lock(queue);
    /* Another thread may have closed its group. A rank that is in mid-write will finish, and a receive
     * behind the bound gets an error of its own. */
    bool stuck =
        !cr_op_ended(op) &&
        (queue->group || (endpoint->inbox_writer == CR_ANY_RANK && !cr_message_behind_bound(endpoint, op)));
    if (stuck)
        wait->awaited = wait->peer = queue->group ? cr_channel_straggler(channel) : cr_message_partner(op);
    if (stuck && !queue->group && wait->peer == CR_ANY_RANK && others_have_sent_all(channel))
        wait->awaited = channel->job->rank;
    for (int member = 0; stuck && queue->group && member < channel->size; member++)
        if (channel->world_ranks[member] == wait->peer &&
            atomic_load(&channel->header->members[member].started) >= op->run.number)
            wait->awaited = CR_AWAITS_ANY;
    cr_queue_unlock(queue);
    return stuck;
}

/* The number in `to` of a rank of `from`, trying `guess` first. */
static int same_process(const cr_job *from, int rank, const cr_job *to, int guess) {
    if (from == to)
        return rank;
    for (int step = 0; step < to->size; step++) {
        int other = (guess + step) % to->size;
        if (to->header->ranks[other].pid == from->header->ranks[rank].pid && !cr_job_departure(to, other))
            return other;
    }
    return CR_AWAITS_OUTSIDER;
}

/* Whether `job` has every live rank of the busy sessions. */
static bool covers_busy_sessions(const cr_census *census, const cr_job *job) {
    for (int index = 0; index < census->session_count; index++) {
        const cr_job *busy = job_at(census, index);
        for (int rank = 0, found = 0; census->sessions[index].busy && rank < busy->size; rank++)
            if (rank != busy->rank && !cr_job_departure(busy, rank) &&
                (found = same_process(busy, rank, job, found + 1)) < 0)
                return false;
    }
    return true;
}

static void publish(const cr_census *census, const own_wait *wait, cr_wait_record record) {
    const cr_job *home = &wait->session->engine.job;
    for (int index = 0; index < census->session_count; index++) {
        const cr_membership *each = &census->sessions[index];
        record.home = each->session == wait->session ? each->id : record.home;
        record.reach += each->busy && wait->awaited == CR_AWAITS_ANY ? each->id : 0;
    }
    for (int index = 0; index < census->session_count; index++) {
        const cr_job *job = job_at(census, index);
        record.peer = wait->peer < 0 ? CR_AWAITS_ANY : same_process(home, wait->peer, job, wait->peer);
        record.awaited = wait->awaited >= 0 ? same_process(home, wait->awaited, job, wait->awaited)
                         : covers_busy_sessions(census, job) ? CR_AWAITS_ANY
                                                             : CR_AWAITS_OUTSIDER;
        cr_wait_record_publish(job, &record);
    }
}

static void set_everywhere(const cr_census *census, size_t field_offset, uint64_t value) {
    for (int index = 0; index < census->session_count; index++)
        cr_wait_record_set(job_at(census, index), job_at(census, index)->rank, field_offset, value);
}

static void withdraw(cr_watch *watch, const cr_census *census) {
    if (watch->episode)
        set_everywhere(census, offsetof(cr_wait_record, episode), 0);
    watch->episode = 0;
    cr_forget_suspects(watch);
}

static bool is_judged(const cr_watch *watch, const cr_census *census) {
    for (int index = 0; watch->episode && index < census->session_count; index++) {
        cr_wait_record record = cr_wait_record_read(job_at(census, index), job_at(census, index)->rank);
        if (record.verdict.failing_episode == watch->episode) {
            set_everywhere(census, offsetof(cr_wait_record, verdict.id), record.verdict.id);
            return true;
        }
    }
    return false;
}

/* Marks the busy sessions. Returns whether all are blocked, and counts as cr_engine_survey does. */
static bool survey(cr_census *census, uint64_t *moves, size_t *pending) {
    bool blocked = true;
    *moves = *pending = 0;
    for (cr_membership *each = census->sessions; each < census->sessions + census->session_count; each++) {
        uint64_t its_moves;
        size_t its_pending;
        blocked &= cr_engine_survey(&each->session->engine, &its_moves, &its_pending);
        *moves += its_moves;
        *pending += its_pending;
        each->busy = its_pending;
        for (int index = 0; index < census->waiter_count; index++)
            each->busy |= census->waiters[index].session == each->session;
    }
    return blocked;
}

/* Of several waiting threads, the one that would time out first speaks for the process. */
static bool speaks(const cr_census *census, uint64_t timeout) {
    int thread = (int)syscall(SYS_gettid);
    for (const cr_waiter *each = census->waiters; each < census->waiters + census->waiter_count; each++)
        if (each->timeout < timeout || (each->timeout == timeout && each->thread < thread))
            return false;
    return true;
}

/* A look counts once the other waiters have shown that they still wait. This wakes those that have not. */
static bool others_still_wait(const cr_watch *watch, const cr_census *census) {
    bool all = true;
    for (const cr_waiter *each = census->waiters; each < census->waiters + census->waiter_count; each++) {
        cr_job *job = &each->session->engine.job;
        if (each->seen_at <= watch->counted_at && cr_anyone_sleeps(job))
            cr_doorbell_notify(job, job->rank, CR_EVERY_EVENT);
        all &= each->seen_at > watch->counted_at;
    }
    return all;
}

/* Where only Python has joined, a thread that Python does not know cannot make a call. */
static bool any_thread_can_call(const cr_census *census) {
    for (int index = 0; index < census->session_count; index++)
        if (census->sessions[index].session->options.binding != CR_BINDING_PYTHON)
            return true;
    return false;
}

static const char *find_doubt(const cr_watch *watch, const cr_census *census, const char *assessed,
                              bool needs_itself) {
    if (assessed && strcmp(assessed, CR_ANOTHER_THREAD))
        return assessed;
    cr_threads threads = assessed || !watch->assess || any_thread_can_call(census) ? cr_other_threads(census)
                                                                                   : CR_THREADS_NONE;
    /* Only a thread could end an MPI call that needs no other rank, since a signal handler may make none. */
    bool alone = !watch->assess && threads == CR_THREADS_NONE && needs_itself;
    const char *doubt = alone ? NULL : cr_doubt_from_outside();
    return doubt ? doubt : threads == CR_THREADS_MAY_ACT ? CR_ANOTHER_THREAD : NULL;
}

static void look(cr_watch *watch, cr_census *census, own_wait *wait, const char *assessed,
                 cr_wait_record *record, uint64_t now) {
    /* The threads come first: whatever one did before it parked then shows in the survey. */
    bool due = watch->quiet_since && now - watch->quiet_since >= STUCK_AFTER && speaks(census, wait->timeout);
    due = due && (!wait->op || find_awaited(wait));
    const char *doubt = due ? find_doubt(watch, census, assessed, wait->awaited == record->home_rank) : NULL;
    uint64_t moves;
    size_t pending;
    if (!survey(census, &moves, &pending) || moves != watch->moves || !watch->quiet_since) {
        due = false;
        watch->moves = moves;
        watch->quiet_since = now;
        watch->look_at = now + FIRST_LOOK;
    }
    if (!due || (wait->op && !find_awaited(wait))) {
        withdraw(watch, census);
        return;
    }
    /* With other calls pending, any rank's progress might end this wait by way of theirs. */
    if (pending > (wait->op != NULL) || census->waiter_count > 1)
        wait->awaited = CR_AWAITS_ANY;
    if (others_still_wait(watch, census)) {
        watch->looks++;
        watch->counted_at = cr_now();
    }
    record->episode = watch->episode = watch->quiet_since;
    record->looks = watch->looks;
    record->doubtful = doubt != NULL;
    cr_describe(wait->call, record->call);
    publish(census, wait, *record);
    cr_search(watch, census, doubt, now);
}

static bool is_listed(const cr_census *census, const cr_session *session) {
    for (int index = 0; index < census->session_count; index++)
        if (census->sessions[index].session == session)
            return true;
    return false;
}

/* Returns whether the wait must fail. */
static bool step(cr_watch *watch, own_wait *wait) {
    uint64_t now = cr_now();
    if (!watch->look_at)
        watch->look_at = now + FIRST_LOOK;
    /* Threads have simulate's own search, and ranks on other hosts have no records here. */
    if (now < watch->look_at || wait->session->placement.is_thread || wait->session->labels)
        return false;
    cr_wait_record record = {.timeout = wait->timeout, .home_rank = wait->session->placement.rank};
    /* Before the census, whose locks a thread that holds the GIL may want. */
    bool due = watch->quiet_since && now - watch->quiet_since >= STUCK_AFTER;
    const char *assessed = due && watch->assess ? watch->assess(record.place) : NULL;
    cr_roster_add_waiter(wait->session, wait->timeout);
    watch->listed = true;
    cr_census *census = cr_census_take();
    if (!census)
        return false;
    if (is_listed(census, wait->session) && !is_judged(watch, census))
        look(watch, census, wait, assessed, &record, now);
    bool judged = is_judged(watch, census);
    cr_census_end(census);
    return judged;
}

void cr_watch_step(cr_watch *watch, cr_op *op) {
    own_wait wait = {.session = CR_CONTAINER(op->run.queue->engine, cr_session, engine),
                     .op = op,
                     .call = &op->call,
                     .timeout = op->group->timeout};
    /* Of endless waits, that of a rank which is only closing, as in MPI_Finalize, is the last to fail. */
    wait.timeout -= wait.timeout == CR_NEVER && !CR_CONTAINER(op->group, cr_comm_state, group)->retired;
    if (step(watch, &wait))
        cr_fail_op(op, CR_FAULT_DEADLOCK);
}

void cr_watch_rank(cr_watch *watch, cr_engine *engine, const cr_call *call, int awaited, uint64_t timeout) {
    step(watch, &(own_wait){CR_CONTAINER(engine, cr_session, engine), NULL, call, awaited, awaited, timeout});
}

bool cr_watch_judged(const cr_watch *watch) {
    cr_census *census = watch->episode ? cr_census_take() : NULL;
    bool judged = census && is_judged(watch, census);
    if (census)
        cr_census_end(census);
    return judged;
}

void cr_watch_end(cr_watch *watch) {
    if (watch->listed)
        cr_roster_remove_waiter();
    watch->listed = false;
    cr_census *census = watch->episode ? cr_census_take() : NULL;
    if (census) {
        withdraw(watch, census);
        cr_census_end(census);
    }
}

/* The verdict was passed in one session, which need not be the call's. */
bool cr_append_deadlock(cr_text *text, const cr_job *job, int rank) {
    uint64_t id = cr_wait_record_read(job, rank).verdict.id;
    cr_census *census = id ? cr_census_take() : NULL;
    if (!census)
        return false;
    int most = cr_count_deadlocked(job, id);
    for (int index = 0; index < census->session_count; index++) {
        int count = cr_count_deadlocked(job_at(census, index), id);
        if (count > most) {
            most = count;
            job = job_at(census, index);
        }
    }
    cr_append_deadlocked(text, job, id);
    cr_census_end(census);
    return true;
}
