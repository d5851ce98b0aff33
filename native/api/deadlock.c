#include "api/deadlock.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#include "api/session.h"

#define SECOND (1000 * CR_MILLISECOND)
#define FIRST_LOOK (SECOND / 3)
#define STUCK_AFTER SECOND
#define WARN_AFTER (10 * SECOND)
#define TRY_FOR SECOND
#define TRY_EVERY (4 * SECOND)
#define SHORT_TIMEOUT (5 * SECOND) /* ends the wait soon enough, and says so in its own words */
#define SHOWN_RANKS 8

enum { ALL_RANKS = -1 };

/* Read and written with pread and pwrite. A torn one does no harm, since nothing is decided on one reading.
 */
typedef struct {
    uint64_t episode; /* changes with any progress; 0 while the rank is not stuck */
    uint64_t looks, timeout;
    int32_t awaited; /* the only rank that could end the wait, or ALL_RANKS */
    int32_t peer;    /* for people */
    uint32_t doubtful;
    char call[CR_DESCRIPTION_BYTES], place[CR_PLACE_BYTES];
    struct verdict { /* written by the rank that found the deadlock */
        uint64_t id, failing_episode;
    } verdict;
} wait_record;

_Static_assert(sizeof(wait_record) <= CR_WAIT_RECORD_BYTES, "a record fits its place");

struct cr_suspect {
    int rank;
    uint64_t episode, looks;
};

static off_t offset_of(int rank) {
    return (off_t)(CR_WAIT_RECORDS_OFFSET + (uint64_t)rank * CR_WAIT_RECORD_BYTES);
}

static wait_record read_record(const cr_job *job, int rank) {
    wait_record record = {0};
    if (pread(job->fd, &record, sizeof record, offset_of(rank)) != sizeof record ||
        record.awaited >= job->size)
        record.episode = 0;
    return record;
}

bool cr_inspect_stuck(int arena_fd, int rank, int *awaited, char place[CR_PLACE_BYTES]) {
    wait_record record = read_record(&(cr_job){.fd = arena_fd, .size = CR_MAX_RANKS}, rank);
    *awaited = record.awaited;
    snprintf(place, CR_PLACE_BYTES, "%.*s", CR_PLACE_BYTES - 1, record.place);
    return record.episode;
}

/* If there is no memory for it, the wait ends by its time-out. */
static bool write_part(const cr_job *job, int rank, size_t start, const void *part, size_t bytes) {
    return pwrite(job->fd, part, bytes, offset_of(rank) + (off_t)start) == (ssize_t)bytes;
}

static bool has_timer(void) {
    struct itimerval timer;
    bool found = !getitimer(ITIMER_REAL, &timer) && timerisset(&timer.it_value);
    FILE *timers = fopen("/proc/self/timers", "re");
    found |= timers && fgetc(timers) != EOF;
    if (timers)
        fclose(timers);
    return found;
}

/* The signals that programs use to make something happen. Those that end a program do not count. */
static uint64_t prompting_signals(void) {
    return 1ull << (SIGUSR1 - 1) | 1ull << (SIGUSR2 - 1) | 1ull << (SIGCHLD - 1) | 1ull << (SIGIO - 1);
}

static const char *doubt_from_the_system(cr_engine *engine, bool count_threads) {
    FILE *status = fopen("/proc/self/status", "re");
    if (!status)
        return "no /proc to say what else it is doing";
    unsigned long long tracer = 0, threads = 0, caught = 0;
    for (char line[256]; fgets(line, sizeof line, status);)
        if (!sscanf(line, "TracerPid: %llu", &tracer) && !sscanf(line, "Threads: %llu", &threads))
            sscanf(line, "SigCgt: %llx", &caught);
    fclose(status);
    unsigned own_threads = 2 + atomic_load(&engine->progress.started); /* this one and the monitor */
    return tracer                                   ? "a debugger"
           : has_timer()                            ? "a timer"
           : caught & prompting_signals()           ? "a signal handler"
           : count_threads && threads > own_threads ? "another thread"
                                                    : NULL;
}

/* With other calls pending, any rank's progress might end this wait by way of theirs. */
static void find_awaited(cr_engine *engine, cr_op *op, size_t pending, wait_record *record) {
    cr_queue *queue = op->run.queue;
    const cr_channel *channel = &op->group->channel;
    pthread_mutex_lock(&queue->lock);
    if (cr_op_ended(op)) { /* another thread may have closed its group */
        record->episode = 0;
        pthread_mutex_unlock(&queue->lock);
        return;
    }
    record->awaited = record->peer = queue->group ? cr_channel_straggler(channel) : cr_message_partner(op);
    for (int member = 0; queue->group && member < channel->size; member++)
        if (channel->world_ranks[member] == record->peer &&
            atomic_load(&channel->header->members[member].started) >= op->run.number)
            record->awaited = ALL_RANKS;
    /* One is a wait for a rank that is in mid-write, and the other gets an error of its own. */
    if (!queue->group &&
        (engine->endpoint.inbox_writer != CR_ANY_RANK || cr_message_behind_bound(&engine->endpoint, op)))
        record->episode = 0;
    pthread_mutex_unlock(&queue->lock);
    if (pending > 1)
        record->awaited = ALL_RANKS;
}

static void forget_suspects(cr_watch *watch) {
    free(watch->suspects);
    watch->suspects = NULL;
    watch->backoff.short_sleeps = false;
}

static void withdraw(cr_watch *watch, const cr_job *job) {
    if (watch->episode)
        write_part(job, job->rank, offsetof(wait_record, episode), &(uint64_t){0}, sizeof(uint64_t));
    watch->episode = 0;
    forget_suspects(watch);
}

void cr_watch_end(cr_watch *watch, cr_engine *engine) {
    if (watch->episode)
        withdraw(watch, &engine->job);
}

/* Lists the ranks that keep each other waiting: a cycle, or all that are left. Returns their number, which is
 * 0 if this rank's wait leads to one that may go on. */
static int find_suspects(const cr_job *job, struct cr_suspect *suspects, bool *doubtful) {
    int count = 0, rank = job->rank;
    while (rank != ALL_RANKS) {
        for (int index = 0; index < count; index++)
            if (suspects[index].rank == rank)
                return index ? 0 : count; /* a cycle that this rank only waits on is its members' to find */
        wait_record record = read_record(job, rank);
        if (!record.episode || cr_job_departure(job, rank))
            return 0;
        suspects[count++] = (struct cr_suspect){rank, record.episode, record.looks};
        *doubtful |= record.doubtful;
        rank = record.awaited;
    }
    for (count = rank = 0; rank < job->size; rank++) {
        if (cr_job_departure(job, rank))
            continue;
        wait_record record = read_record(job, rank);
        if (!record.episode)
            return 0;
        suspects[count++] = (struct cr_suspect){rank, record.episode, record.looks};
        *doubtful |= record.doubtful;
    }
    return count;
}

static void wake_suspects(const cr_watch *watch, cr_job *job) {
    for (int index = 0; index < watch->suspect_count && cr_anyone_sleeps(job); index++)
        cr_doorbell_notify(job, watch->suspects[index].rank, CR_EVERY_EVENT);
}

/* Two looks, since the first may have begun before the suspects were listed. Sets the shortest time-out. */
static bool all_looked_again(const cr_watch *watch, const cr_job *job, uint64_t *timeout) {
    *timeout = CR_NEVER;
    for (const struct cr_suspect *each = watch->suspects; each < watch->suspects + watch->suspect_count;
         each++) {
        wait_record record = read_record(job, each->rank);
        if (record.episode != each->episode || record.looks < each->looks + 2 || record.doubtful)
            return false;
        *timeout = cr_min(*timeout, record.timeout);
    }
    return true;
}

static void pass_verdict(const cr_watch *watch, cr_job *job, uint64_t timeout) {
    uint64_t id = 0; /* the same whichever rank finds it */
    for (int index = 0; index < watch->suspect_count; index++)
        id += cr_mix(watch->suspects[index].episode, (uint64_t)watch->suspects[index].rank);
    /* First the list, so that it is whole when a rank fails. */
    for (int failing = 0; failing < 2; failing++) {
        for (const struct cr_suspect *each = watch->suspects; each < watch->suspects + watch->suspect_count;
             each++) {
            if (!failing)
                write_part(job, each->rank, offsetof(wait_record, verdict.id), &id, sizeof id);
            else if (read_record(job, each->rank).timeout == timeout)
                write_part(job, each->rank, offsetof(wait_record, verdict.failing_episode), &each->episode,
                           sizeof id);
        }
    }
}

static void append_rank(cr_text *text, const cr_job *job, int rank) {
    wait_record record = read_record(job, rank);
    cr_append(text, "\n  rank %d waits for ", rank);
    cr_append(text, record.peer >= 0 ? "rank %d" : "any rank", record.peer);
    cr_append(text, " in %.*s%s%.*s", CR_DESCRIPTION_BYTES, record.call, record.place[0] ? " at " : "",
              CR_PLACE_BYTES, record.place);
}

/* A wait for any rank outlasts those that leave, though one of them may have been meant to end it. */
static void append_departed(cr_text *text, const cr_job *job, uint64_t verdict_id) {
    int *departed = malloc((size_t)job->size * sizeof *departed);
    size_t count = 0;
    for (int rank = 0; departed && rank < job->size; rank++)
        if (cr_job_departure(job, rank) && read_record(job, rank).verdict.id != verdict_id)
            departed[count++] = rank;
    if (count) {
        cr_append(text, "\n  already gone: ");
        cr_append_ranks(text, departed, count);
    }
    free(departed);
}

bool cr_append_deadlock(cr_text *text, const cr_job *job, int rank) {
    uint64_t id = read_record(job, rank).verdict.id;
    int count = 0;
    bool waits_for_any = false;
    for (int each = 0; id && each < job->size; each++) {
        wait_record record = read_record(job, each);
        if (record.verdict.id != id)
            continue;
        waits_for_any |= record.peer < 0;
        if (count++ < SHOWN_RANKS)
            append_rank(text, job, each);
    }
    if (count > SHOWN_RANKS)
        cr_append(text, "\n  ... and %d more ranks", count - SHOWN_RANKS);
    if (waits_for_any)
        append_departed(text, job, id);
    return count;
}

static void warn(const cr_watch *watch, const cr_job *job, const char *doubt) {
    char buffer[4096];
    cr_text text = CR_TEXT_IN(buffer);
    cr_append(
        &text,
        "collrt: these ranks wait for each other. Rank %d has %s that may yet act, so they keep waiting:",
        job->rank, doubt);
    for (int index = 0; index < watch->suspect_count && index < SHOWN_RANKS; index++)
        append_rank(&text, job, watch->suspects[index].rank);
    fprintf(stderr, "%s\n", buffer);
}

/* Of several ranks that have a doubt, the first in rank order speaks. */
static bool first_doubtful(const cr_watch *watch, const cr_job *job) {
    for (int index = 0; index < watch->suspect_count; index++)
        if (watch->suspects[index].rank < job->rank && read_record(job, watch->suspects[index].rank).doubtful)
            return false;
    return true;
}

static void search(cr_watch *watch, cr_job *job, const char *doubt, uint64_t now) {
    uint64_t timeout;
    if (watch->suspects && all_looked_again(watch, job, &timeout)) {
        if (timeout > SHORT_TIMEOUT)
            pass_verdict(watch, job, timeout);
        wake_suspects(watch, job);
        forget_suspects(watch);
    } else if (watch->suspects && now - watch->tried_at >= TRY_FOR) { /* one of them is stopped, or went on */
        forget_suspects(watch);
    } else if (watch->suspects) {
        wake_suspects(watch, job);
    } else if (now - watch->tried_at >= TRY_EVERY &&
               (watch->suspects = malloc((size_t)job->size * sizeof *watch->suspects))) {
        bool doubtful = false;
        watch->suspect_count = find_suspects(job, watch->suspects, &doubtful);
        if (watch->suspect_count && doubt && !watch->warned && now - watch->quiet_since >= WARN_AFTER) {
            watch->warned = true;
            if (first_doubtful(watch, job))
                warn(watch, job, doubt);
        }
        if (!watch->suspect_count || doubtful) {
            forget_suspects(watch);
            return;
        }
        watch->tried_at = now;
        watch->backoff.short_sleeps = true;
        wake_suspects(watch, job);
    }
}

static bool fail_if_judged(const cr_watch *watch, cr_engine *engine, cr_op *op) {
    if (!watch->episode ||
        read_record(&engine->job, engine->job.rank).verdict.failing_episode != watch->episode)
        return false;
    cr_fail_op(op, CR_FAULT_DEADLOCK);
    return true;
}

void cr_watch_step(cr_watch *watch, cr_op *op) {
    cr_engine *engine = op->run.queue->engine;
    const cr_session *session = CR_CONTAINER(engine, cr_session, engine);
    cr_job *job = &engine->job;
    uint64_t now = cr_now(), moves;
    /* Threads have simulate's own search, and ranks on other hosts have no records here. */
    if (session->placement.is_thread || session->labels || fail_if_judged(watch, engine, op))
        return;
    if (!watch->look_at)
        watch->look_at = now + FIRST_LOOK;
    if (now < watch->look_at)
        return;
    size_t pending;
    if (!cr_engine_survey(engine, &moves, &pending) || moves != watch->moves || !watch->quiet_since) {
        withdraw(watch, job);
        watch->moves = moves;
        watch->quiet_since = now;
        watch->look_at = now + FIRST_LOOK;
    }
    if (now - watch->quiet_since < STUCK_AFTER)
        return;
    wait_record record = {
        .episode = watch->quiet_since, .looks = ++watch->looks, .timeout = op->group->timeout};
    const char *doubt = watch->assess ? watch->assess(record.place) : NULL;
    doubt = doubt ? doubt : doubt_from_the_system(engine, !watch->assess);
    record.doubtful = doubt != NULL;
    find_awaited(engine, op, pending, &record);
    cr_describe(&op->call, record.call);
    write_part(job, job->rank, 0, &record, offsetof(wait_record, verdict));
    if ((watch->episode = record.episode))
        search(watch, job, doubt, now);
    else
        forget_suspects(watch);
    fail_if_judged(watch, engine, op);
}
