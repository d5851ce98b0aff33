#include "api/suspects.h"

#include <stdio.h>
#include <stdlib.h>

#include "api/session.h"

#define SECOND (1000 * CR_MILLISECOND)
#define WARN_AFTER (10 * SECOND)
#define TRY_FOR SECOND
#define TRY_EVERY (4 * SECOND)
#define SHORT_TIMEOUT (5 * SECOND) /* ends the wait soon enough, and says so in its own words */

/* A rank of one of this process's sessions, and what its record said. */
typedef struct cr_suspect {
    uint64_t session, episode, looks, reach, home;
    int rank, awaited, home_rank;
    bool doubtful;
} suspect;

static const suspect *end_of(const cr_watch *watch) {
    return watch->suspects + watch->suspect_count;
}

static cr_job *job_of(const cr_census *census, uint64_t session) {
    for (int index = 0; index < census->session_count; index++)
        if (census->sessions[index].id == session)
            return &census->sessions[index].session->engine.job;
    return NULL;
}

void cr_forget_suspects(cr_watch *watch) {
    free(watch->suspects);
    watch->suspects = NULL;
    watch->suspect_count = 0;
    watch->backoff.short_sleeps = false;
}

/* NULL if the rank is not stuck. */
static const suspect *add_suspect(cr_watch *watch, const cr_membership *in, int rank) {
    const cr_job *job = &in->session->engine.job;
    cr_wait_record record = cr_wait_record_read(job, rank);
    if (!record.episode || cr_job_departure(job, rank))
        return NULL;
    suspect *added = &watch->suspects[watch->suspect_count++];
    *added = (suspect){.session = in->id,
                       .episode = record.episode,
                       .looks = record.looks,
                       .reach = record.reach,
                       .home = record.home,
                       .rank = rank,
                       .awaited = record.awaited,
                       .home_rank = record.home_rank,
                       .doubtful = record.doubtful};
    return added;
}

/* Whether all that are left of the session are stuck, and wait within it or within the sessions of `reach`.
 */
static bool add_all(cr_watch *watch, const cr_membership *in, uint64_t reach) {
    const cr_job *job = &in->session->engine.job;
    for (int rank = 0; rank < job->size; rank++) {
        if (cr_job_departure(job, rank))
            continue;
        const suspect *added = add_suspect(watch, in, rank);
        if (!added || (added->awaited == CR_AWAITS_OUTSIDER && !(reach && added->reach == reach)))
            return false;
    }
    return true;
}

/* Lists a cycle, or all that are left. Returns false if this rank's wait leads to one that may go on. */
static bool find_within(cr_watch *watch, const cr_membership *in) {
    watch->suspect_count = 0;
    for (int rank = in->session->engine.job.rank; rank != CR_AWAITS_ANY;) {
        for (const suspect *each = watch->suspects; each < end_of(watch); each++)
            if (each->rank == rank) /* a cycle that this rank only waits on is its members' to find */
                return each == watch->suspects;
        const suspect *added = rank == CR_AWAITS_OUTSIDER ? NULL : add_suspect(watch, in, rank);
        if (!added)
            return false;
        rank = added->awaited;
    }
    watch->suspect_count = 0;
    return add_all(watch, in, 0);
}

/* For a process that waits for several jobs at once, such as two that it has spawned. */
static bool find_across(cr_watch *watch, const cr_census *census) {
    const cr_job *job = &census->sessions->session->engine.job;
    uint64_t reach = cr_wait_record_read(job, job->rank).reach;
    bool found = reach;
    watch->suspect_count = 0;
    for (int index = 0; found && index < census->session_count; index++)
        found = !census->sessions[index].busy || add_all(watch, &census->sessions[index], reach);
    return found;
}

static bool find_suspects(cr_watch *watch, const cr_census *census) {
    size_t ranks = 0;
    for (int index = 0; index < census->session_count; index++)
        ranks += (size_t)census->sessions[index].session->engine.job.size;
    if (!(watch->suspects = malloc(ranks * sizeof(suspect))))
        return false;
    /* Those that it waits in come first, so that ranks are named as in the call. */
    for (int busy = 1; busy >= 0; busy--)
        for (int index = 0; index < census->session_count; index++)
            if (census->sessions[index].busy == busy && find_within(watch, &census->sessions[index]))
                return true;
    return find_across(watch, census);
}

/* One that sleeps in a session that this process is not in looks again when that sleep ends. */
static void wake_suspects(const cr_watch *watch, const cr_census *census) {
    for (const suspect *each = watch->suspects; each < end_of(watch); each++) {
        cr_job *job = job_of(census, each->home);
        if (job && (unsigned)each->home_rank < (unsigned)job->size && cr_anyone_sleeps(job))
            cr_doorbell_notify(job, each->home_rank, CR_EVERY_EVENT);
    }
}

typedef enum { ONE_MAY_GO_ON, SOME_HAVE_NOT_LOOKED, ALL_STILL_WAIT } finding;

/* Two looks, since the first may have begun before the suspects were listed. Sets the shortest time-out. */
static finding read_again(const cr_watch *watch, const cr_census *census, uint64_t *timeout) {
    finding found = ALL_STILL_WAIT;
    *timeout = CR_NEVER;
    for (const suspect *each = watch->suspects; each < end_of(watch); each++) {
        const cr_job *job = job_of(census, each->session);
        if (!job || cr_job_departure(job, each->rank))
            return ONE_MAY_GO_ON;
        cr_wait_record record = cr_wait_record_read(job, each->rank);
        if (record.episode != each->episode || record.awaited != each->awaited ||
            record.reach != each->reach || record.doubtful)
            return ONE_MAY_GO_ON;
        if (record.looks < each->looks + 2)
            found = SOME_HAVE_NOT_LOOKED;
        *timeout = cr_min(*timeout, record.timeout);
    }
    return found;
}

static void pass_verdict(const cr_watch *watch, const cr_census *census, uint64_t timeout) {
    uint64_t id = 0; /* the same whichever rank finds it, in whichever session */
    for (const suspect *each = watch->suspects; each < end_of(watch); each++)
        id += cr_mix(each->episode, (uint64_t)each->home_rank);
    /* First the list, so that it is whole when a rank fails. */
    for (const suspect *each = watch->suspects; each < end_of(watch); each++)
        cr_wait_record_set(job_of(census, each->session), each->rank, offsetof(cr_wait_record, verdict.id),
                           id);
    for (const suspect *each = watch->suspects; each < end_of(watch); each++) {
        const cr_job *job = job_of(census, each->session);
        if (cr_wait_record_read(job, each->rank).timeout == timeout)
            cr_wait_record_set(job, each->rank, offsetof(cr_wait_record, verdict.failing_episode),
                               each->episode);
    }
}

/* Of several ranks that have a doubt, the first in rank order speaks. */
static void warn(const cr_watch *watch, const cr_census *census, const char *doubt) {
    const cr_job *job = job_of(census, watch->suspects->session);
    for (const suspect *each = watch->suspects; each < end_of(watch); each++)
        if (each->doubtful && each->session == watch->suspects->session && each->rank < job->rank)
            return;
    char buffer[4096];
    cr_text text = CR_TEXT_IN(buffer);
    cr_append(
        &text,
        "collrt: these ranks wait for each other. Rank %d has %s that may yet act, so they keep waiting:",
        job->rank, doubt);
    for (const suspect *each = watch->suspects; each < end_of(watch); each++)
        if (each < watch->suspects + CR_SHOWN_WAITS)
            cr_append_wait(&text, job_of(census, each->session), each->rank);
    fprintf(stderr, "%s\n", buffer);
}

static void open_case(cr_watch *watch, const cr_census *census, const char *doubt, uint64_t now) {
    bool found = find_suspects(watch, census) && watch->suspect_count, doubtful = false;
    for (int index = 0; found && index < watch->suspect_count; index++)
        doubtful |= watch->suspects[index].doubtful;
    if (found && doubt && !watch->warned && now - watch->quiet_since >= WARN_AFTER) {
        watch->warned = true;
        warn(watch, census, doubt);
    }
    if (!found || doubtful)
        cr_forget_suspects(watch);
}

void cr_search(cr_watch *watch, const cr_census *census, const char *doubt, uint64_t now) {
    uint64_t timeout;
    finding found = watch->suspects ? read_again(watch, census, &timeout) : ONE_MAY_GO_ON;
    if (found == ALL_STILL_WAIT) {
        if (timeout > SHORT_TIMEOUT)
            pass_verdict(watch, census, timeout);
        wake_suspects(watch, census);
    }
    if (found != SOME_HAVE_NOT_LOOKED)
        cr_forget_suspects(watch);
    if (found != ALL_STILL_WAIT && now - watch->tried_at >= TRY_EVERY) {
        if (!watch->suspects)
            open_case(watch, census, doubt, now);
        if (watch->suspects)
            watch->tried_at = now;
    }
    /* Only for a while, since one of them may be stopped. */
    if ((watch->backoff.short_sleeps = watch->suspects && now - watch->tried_at < TRY_FOR))
        wake_suspects(watch, census);
}
