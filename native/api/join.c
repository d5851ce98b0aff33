/* Joining and leaving a job, and what becomes of a session in a forked child. */
#include "api/session.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "api/board.h"
#include "api/host.h"
#include "api/rendezvous.h"
#include "api/roster.h"
#include "api/segment.h"
#include "api/settings.h"
#include "shm/files.h"

#define DESCRIPTORS 6 /* the board, the segment, the arena, the heap, the trace, and a file being read */

/* Those of this process, and those of its ancestors. */
static cr_session *sessions;
static pthread_mutex_t sessions_lock = PTHREAD_MUTEX_INITIALIZER;

static void close_descriptors(cr_session *session) {
    cr_close_descriptor(&session->segment);
    cr_close_descriptor(&session->arena);
    cr_close_descriptor(&session->trace);
    cr_close_descriptor(&session->board);
}

static void lock_sessions(void) {
    pthread_mutex_lock(&sessions_lock);
}

static void unlock_sessions(void) {
    pthread_mutex_unlock(&sessions_lock);
}

/* The child has none of the sessions' mappings or threads. */
static void disown_sessions(void) {
    for (cr_session *session = sessions; session; session = session->next) {
        session->forked = true;
        session->connected = false;
        close_descriptors(session);
    }
    unlock_sessions();
}

static void watch_for_forks(void) {
    pthread_atfork(lock_sessions, unlock_sessions, disown_sessions);
}

/* Returns whether an ancestor of this process had the same placement. */
static bool add_session(cr_session *session) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_for_forks);
    const cr_placement *own = &session->placement;
    bool inherited = false;
    lock_sessions();
    for (const cr_session *other = sessions; other; other = other->next)
        inherited |= other->forked && other->placement.name[0] && other->placement.rank == own->rank &&
                     !memcmp(other->placement.job, own->job, sizeof own->job);
    session->next = sessions;
    sessions = session;
    unlock_sessions();
    return inherited;
}

static void remove_session(cr_session *session) {
    lock_sessions();
    close_descriptors(session);
    for (cr_session **link = &sessions; *link; link = &(*link)->next) {
        if (*link == session) {
            *link = session->next;
            break;
        }
    }
    unlock_sessions();
}

static bool claim_rank(cr_session *session, bool inherited, cr_error *error) {
    const cr_placement *placement = &session->placement;
    session->board = cr_open_address(placement->board, O_RDWR);
    if (session->board < 0 && (errno == EMFILE || errno == ENFILE))
        return cr_fail(error, CR_ERROR_SYSTEM, "cannot open the launcher's status board: %m");
    size_t byte = (size_t)cr_rank_byte(placement->rank) + session->options.binding * CR_MAX_RANKS;
    return !(inherited || (session->board >= 0 && !cr_set_lock(session->board, F_WRLCK, byte, 1))) ||
           cr_fail(
               error, CR_ERROR_STATE,
               "another process is rank %d of this job. A rank's child inherits its environment, but is no "
               "rank: unset COLLRT_JOB, RANK and WORLD_SIZE for it, or give it a launcher of its own",
               placement->rank);
}

static bool open_arena(cr_session *session, cr_machine *machine, cr_error *error) {
    const cr_placement *placement = &session->placement;
    if (placement->size > 1 && !placement->is_relayed) {
        if (placement->rank == 0 && !placement->board[0]) /* a launcher does that itself */
            cr_segment_sweep();
        return cr_rendezvous(session, machine, error);
    }
    if ((session->arena = cr_create_file(placement->is_relayed ? "collrt-relay" : CR_ARENA_LABEL)) < 0)
        return cr_fail(error, CR_ERROR_SYSTEM, "cannot create the job's shared memory: %m");
    cr_set_lock(session->arena, F_WRLCK, (size_t)cr_rank_byte(0), 1);
    return true;
}

/* PyTorch's back end joins by name. If that gives the rank the place that it was launched in, the launcher
 * should still learn whom it blames. */
static void borrow_board(cr_session *session) {
    const cr_placement *own = &session->placement;
    cr_placement launched;
    cr_error ignored;
    if (!own->board[0] && !own->launcher && !own->is_thread && getenv("COLLRT_BOARD") &&
        cr_find_placement(&launched, &ignored) && launched.rank == own->rank && launched.size == own->size)
        session->board = cr_open_address(launched.board, O_RDWR);
}

static bool open_trace(cr_session *session, const char *folder, cr_error *error) {
    char path[PATH_MAX];
    if (!folder)
        return true;
    snprintf(path, sizeof path, "%s/%d.%d-%" PRIx64, folder, session->placement.rank, getpid(), cr_now());
    session->trace = cr_open_file(path, O_WRONLY | O_CREAT | O_APPEND);
    return session->trace >= 0 || cr_fail(error, CR_ERROR_SYSTEM, "cannot write a trace in %s: %m", folder);
}

static bool was_closed(void *directory, uint64_t group_id) {
    return cr_directory_was_closed(directory, group_id);
}

/* A later one may number the ranks in another way. */
static bool is_first_session(const cr_session *session) {
    lock_sessions();
    const cr_session *other = session->next;
    while (other && other->forked)
        other = other->next;
    unlock_sessions();
    return !other;
}

static bool open_engine(cr_session *session, const cr_settings *settings, cr_heap *heap, cr_error *error) {
    const cr_placement *placement = &session->placement;
    cr_engine *engine = &session->engine;
    if (!cr_engine_open(engine, session->arena, placement->rank, &settings->machine, settings->kernels, heap,
                        session->trace))
        return cr_fail_for_memory(error, "a job's table of ranks", cr_job_bytes(placement->size));
    engine->endpoint.was_closed = was_closed;
    engine->endpoint.owner = &session->directory;
    if (placement->is_thread) /* its peers may need a lock that it holds, such as Python's */
        engine->linger_time = 0;
    else if (is_first_session(session))
        engine->home_cpu = cr_home_cpu(placement->rank, &settings->machine);
    engine->trace_prefix = session->options.binding == CR_BINDING_MPI ? "mpi-" : "";
    if (placement->size > 1 && !placement->is_thread && !cr_monitor_start(&engine->job))
        cr_fail(error, CR_ERROR_SYSTEM, "cannot start the thread that watches for lost ranks: %m");
    else if (!cr_directory_open(&session->directory, engine))
        cr_fail_for_memory(error, "a job's table of groups", cr_page_bytes());
    else
        return session->connected = true;
    cr_engine_close(engine);
    return false;
}

static bool join(cr_session *session, cr_error *error) {
    const cr_placement *placement = &session->placement;
    cr_settings settings;
    bool inherited = add_session(session);
    if (placement->spans_hosts)
        return cr_fail(error, CR_ERROR_STATE,
                       "%s has put the ranks on several hosts, and this needs them on one",
                       placement->launcher);
    if (placement->size > CR_MAX_RANKS)
        return cr_fail(error, CR_ERROR_VALUE, "a host can hold %d ranks of a job, not %d", CR_MAX_RANKS,
                       placement->size);
    if (!cr_read_settings(&settings, placement, error) || !claim_rank(session, inherited, error))
        return false;
    if (session->board >= 0 && settings.machine.single_copy)
        cr_allow_reads_by_descendants_of(atoi(placement->board));
    cr_heap *heap = cr_process_heap();
    if (!heap)
        return cr_fail(error, CR_ERROR_SYSTEM, "cannot create the shared heap: %m");
    if (!open_trace(session, settings.trace_folder, error) || !open_arena(session, &settings.machine, error))
        return false;
    borrow_board(session);
    return open_engine(session, &settings, heap, error);
}

/* Says which limit to raise, whichever step ran into it. */
static void explain_limit(cr_error *error) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    errno = error->number;
    if (error->kind == CR_ERROR_SYSTEM && errno == EMFILE)
        cr_fail(error, CR_ERROR_SYSTEM,
                "joining needs %d free file descriptors; raise the limit of %ju (ulimit -n)", DESCRIPTORS,
                (uintmax_t)limit.rlim_cur);
    else if (error->kind == CR_ERROR_SYSTEM && errno == EFBIG)
        cr_fail(error, CR_ERROR_SYSTEM,
                "a job's shared memory is a large sparse file; lift the limit on file size (ulimit -f)");
}

cr_session *cr_join(const cr_placement *placement, const cr_join_options *options, cr_error *error) {
    cr_session *session = aligned_alloc(_Alignof(cr_session), sizeof *session);
    if (!session) {
        cr_fail(error, CR_ERROR_MEMORY, "out of memory");
        return NULL;
    }
    *session = (cr_session){
        .placement = *placement, .options = *options, .board = -1, .segment = -1, .arena = -1, .trace = -1};
    if (join(session, error)) {
        cr_roster_add(session);
        return session;
    }
    explain_limit(error);
    cr_leave(session);
    return NULL;
}

void cr_disconnect(cr_session *session) {
    cr_engine *engine = &session->engine;
    if (session->connected) {
        cr_roster_remove(session);
        cr_close_comms(session);
        session->connected = false;
        cr_directory_close(&session->directory);
        cr_engine_close(engine);
    }
    if (!session->forked) /* a child remembers whose placement it has inherited */
        remove_session(session);
}

void cr_leave(cr_session *session) {
    cr_disconnect(session);
    if (!session->forked) {
        free(session->labels);
        free(session);
    }
}

const cr_machine *cr_session_machine(const cr_session *session) {
    return &session->engine.machine;
}

const cr_kernels *cr_session_kernels(const cr_session *session) {
    return session->engine.kernels;
}

bool cr_session_probe(cr_session *session, uint64_t *moves) {
    return cr_engine_probe(&session->engine, moves);
}

void cr_session_abandon(cr_session *session, bool deadlocked) {
    cr_engine_abandon(&session->engine, deadlocked ? CR_FAULT_DEADLOCK : CR_FAULT_INTERRUPTED);
}

bool cr_session_forked(const cr_session *session) {
    return session->forked;
}

bool cr_rank_gone(cr_session *session, int world_rank) {
    cr_job_check_peers(&session->engine.job, cr_now());
    return cr_job_departure(&session->engine.job, world_rank) != CR_FAULT_NONE;
}

bool cr_rank_died(const cr_session *session, int world_rank) {
    return cr_job_departure(&session->engine.job, world_rank) == CR_FAULT_DIED;
}

/* The empty read also proves that the pid is that rank's. */
bool cr_rank_allows_single_copy(const cr_session *session, int world_rank) {
    return session->engine.machine.single_copy &&
           cr_job_read_process(&session->engine.job, world_rank, NULL, 0, 0);
}

bool cr_label_ranks(cr_session *session, const int *labels) {
    size_t bytes = (size_t)session->placement.size * sizeof *labels;
    free(session->labels);
    return (session->labels = malloc(bytes)) && memcpy(session->labels, labels, bytes);
}

void *cr_peer_memory(cr_session *session, int world_rank, uint64_t offset, size_t bytes) {
    cr_job *job = &session->engine.job;
    char *base = world_rank == job->rank ? atomic_load(&job->heap->base)
                                         : cr_job_map_heap(job, world_rank, offset + bytes);
    return base ? base + offset : NULL;
}

/* The peers end when they notice this process's death. The launcher is told that they are not to blame. */
void cr_abort(cr_session *session, int status) {
    lock_sessions();
    for (cr_session *each = sessions; each; each = each->next) {
        if (!each->connected || (session && each != session))
            continue;
        for (int rank = 0; rank < each->placement.size; rank++)
            cr_board_write(each->board, rank, CR_BOARD_BLAMED, each->placement.rank);
        cr_job_announce_abort(&each->engine.job, status);
    }
    _exit(status);
}
