/* Starting and ending (MPI 4.1, chapter 11).
 *
 * The process joins its job at the first MPI_Init or MPI_Session_init. It leaves once it has called
 * MPI_Finalize and has no session, or else at exit, since a program may begin another session at any time. */
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "api/launcher.h"
#include "mpi/environment/environment.h"
#include "mpi/requests/request.h"

#define RANK_IS_TAKEN "another process is rank" /* as the core words it */
#define LONGEST_PAUSE 20000
/* How long a rank that fails lets its peers finish, so that a failed test run still gets its report. The
 * launcher waits longer for a rank that is blamed. */
#define FAILING_WAIT (2000 * CR_MILLISECOND)

struct process process;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic enum { NOT_STARTED, RUNNING, FINALIZED } world;
static _Atomic int users; /* the sessions, and the world while it runs */
static bool in_python, has_parent;
static communicator *closing; /* from this rank's arrival in MPI_Finalize until the others' */

extern int Py_IsInitialized(void) __attribute__((weak));

bool check_initialized(void) {
    return users || fail(MPI_ERR_OTHER,
                         in_child ? "a rank's child, forked or started, is not a rank, and cannot communicate"
                         : world == FINALIZED ? "MPI_Finalize has been called"
                                              : "MPI_Init has not been called");
}

const char *thread_level_name(void) {
    static const char *const names[] = {"MPI_THREAD_SINGLE", "MPI_THREAD_FUNNELED", "MPI_THREAD_SERIALIZED",
                                        "MPI_THREAD_MULTIPLE"};
    return names[process.thread_level];
}

static void after_fork(void) {
    in_child = true;
    users = 0;
    comm_world.usable = false;
    process.session = NULL;
    close_descriptors_after_fork();
}

static int number_in(const char *variable, int otherwise) {
    const char *text = getenv(variable);
    return text && *text ? atoi(text) : otherwise;
}

static int usable_cpus(void) {
    cpu_set_t mask[8] = {0};
    sched_getaffinity(0, sizeof mask, mask);
    double quota = cr_cpu_quota(CR_CGROUP_ROOT, CR_OWN_CGROUPS), count = CPU_COUNT_S(sizeof mask, mask);
    return cr_assumed_cpus() > 0 ? cr_assumed_cpus() : (int)(quota < count ? quota : count);
}

static bool describe_process(const cr_placement *placement, int level) {
    bool launched = placement->launcher && !strcmp(placement->launcher, "collrt-launch");
    /* The jobs of one rank that no launcher has started all have the same name. */
    uint64_t job = placement->size > 1 ? placement->job[0] : cr_mix(cr_now(), (uint64_t)getpid());
    family = first_of_job = job << RANK_BITS;
    has_parent = launched && getenv(PARENT_VARIABLE);
    in_python = Py_IsInitialized && Py_IsInitialized();
    int cpus = usable_cpus();
    process.rank = placement->rank;
    process.size = placement->size;
    process.appnum = launched ? number_in("COLLRT_APPNUM", 0) : 0;
    process.universe_size = number_in("MPIEXEC_UNIVERSE_SIZE", cpus > process.size ? cpus : process.size);
    process.main_thread = pthread_self();
    process.thread_level = level < MPI_THREAD_SINGLE     ? MPI_THREAD_SINGLE
                           : level > MPI_THREAD_MULTIPLE ? MPI_THREAD_MULTIPLE
                                                         : level;
    pthread_atfork(NULL, NULL, after_fork);
    char size[16];
    sprintf(size, "%d", process.size);
    return set_hint(MPI_INFO_ENV, "command", program_invocation_name) &&
           set_hint(MPI_INFO_ENV, "maxprocs", size) &&
           set_hint(MPI_INFO_ENV, "thread_level", thread_level_name());
}

/* A worker of multiprocessing imports the script again, and with it mpi4py. If that failed, its pool would
 * start new workers for ever. So it takes its rank's place in name only, as a forked child does. */
static bool become_child(const cr_placement *placement, const cr_error *error) {
    if (!in_python || error->kind != CR_ERROR_STATE || !strstr(error->text, RANK_IS_TAKEN))
        return fail_from_core(error);
    comm_world.rank = placement->rank;
    comm_world.local.size = placement->size;
    comm_self.local.size = 1;
    return in_child = true;
}

static bool join_job(int level) {
    cr_error error;
    cr_placement placement;
    if (in_child || process.session)
        return in_child ? check_initialized() : users || open_self();
    bool placed = cr_find_placement(&placement, &error);
    if (!process.size && !describe_process(&placement, level))
        return false;
    cr_join_options options = join_options();
    if (!placed || !(process.session = cr_join(&placement, &options, &error)))
        return become_child(&placement, &error);
    process.kernels = cr_session_kernels(process.session);
    return open_self();
}

static bool unlock(bool succeeded) {
    pthread_mutex_unlock(&lock);
    return succeeded;
}

static bool initialize(int level) {
    pthread_mutex_lock(&lock);
    if (world != NOT_STARTED)
        return unlock(fail(MPI_ERR_OTHER, "MPI can be initialized only once"));
    if (!join_job(level) || (!in_child && !open_world()))
        return unlock(false);
    process.main_thread = pthread_self();
    users += !in_child;
    world = RUNNING;
    return unlock(in_child || !has_parent || connect_to_parent(getenv(PARENT_VARIABLE)));
}

API int MPI_Init(UNUSED int *count, UNUSED char ***arguments) {
    return RESULT(NO_HANDLE, initialize(MPI_THREAD_SINGLE));
}

API int MPI_Init_thread(UNUSED int *count, UNUSED char ***arguments, int required, int *provided) {
    if (!initialize(required))
        return RAISE(NO_HANDLE);
    *provided = process.thread_level;
    return MPI_SUCCESS;
}

bool begin_session(void) {
    pthread_mutex_lock(&lock);
    return unlock(join_job(MPI_THREAD_MULTIPLE) && (in_child ? check_initialized() : ++users));
}

/* Goes through the communicators, from NULL and an index of 0. */
static communicator *next_comm(const communicator *previous, unsigned *index) {
    return !previous ? &comm_world : previous == &comm_world ? &comm_self : next_object(MPI_COMM_NULL, index);
}

/* Finishes this rank's sends and closes its communicators, so that a peer that still needs it gets an error.
 */
static bool close_everything(void) {
    unsigned index = 0;
    finish_receives();
    for (communicator *comm = NULL; (comm = next_comm(comm, &index));)
        if (comm != closing)
            cr_comm_retire(&comm->core, false);
    bool finished = finish_requests();
    index = 0;
    for (communicator *comm = NULL; (comm = next_comm(comm, &index));) {
        comm->usable = false;
        if (comm != closing)
            cr_comm_close(&comm->core);
    }
    parent_comm = MPI_COMM_NULL;
    close_descriptors(PORT_PREFIX);
    if (close_descriptors(CR_SHM_FOLDER)) /* names that are still published */
        cr_segment_sweep();
    index = 0;
    for (connection *link; (link = next_object(CONNECTION_KIND, &index));)
        if (!link->first_spawned)
            leave_connection(link);
    return finished;
}

/* Spawned ranks that are still connected leave when they finalize. */
static void await_spawned_ranks(void) {
    unsigned index = 0;
    for (connection *link; (link = next_object(CONNECTION_KIND, &index)); leave_connection(link))
        for (int rank = link->first_spawned; link->session && rank < link->processes->size; rank++)
            for (useconds_t pause = 100; !cr_rank_gone(link->session, rank);
                 pause = (useconds_t)cr_min(2 * pause, LONGEST_PAUSE))
                usleep(pause);
}

/* Unlike a barrier, this goes on after a death, so that what the other ranks did is ordered all the same. */
static bool all_have_arrived(void *context, int *member) {
    int *first_absent = context, size = member_count(closing);
    while (*first_absent < size && cr_member_retired(&closing->core, *first_absent))
        ++*first_absent;
    *member = *first_absent < size ? *first_absent : CR_ANY_RANK;
    return *first_absent == size;
}

static bool announce_arrival(void) {
    uint64_t salt = salt_of(CR_WORLD_ID, 0); /* the world counts its children from 1 */
    if (!(closing = new_comm(&comm_world, NULL, salt, NULL, process.size, process.size)))
        return false;
    cr_comm_retire(&closing->core, false);
    cr_comm_notify(&closing->core, CR_ANY_RANK);
    return true;
}

static bool await_others(void) {
    bool arrived =
        !closing || await_condition(closing, "MPI_Finalize", all_have_arrived, &(int){0}, CR_ANY_RANK);
    release(closing);
    closing = NULL;
    if (users)
        return arrived;
    await_spawned_ranks();
    if (world == FINALIZED && process.session) {
        cr_leave(process.session);
        process.session = NULL;
    }
    return arrived;
}

bool end_session(void) {
    if (in_child)
        return true;
    pthread_mutex_lock(&lock);
    if (users > 1)
        return unlock(users--);
    bool finished = close_everything();
    users--;
    return unlock(await_others() && finished);
}

/* While sessions are open, only what comes from the world ends. */
static bool retire_world(void) {
    unsigned index = 0;
    for (communicator *comm = NULL; (comm = next_comm(comm, &index));) {
        if (comm->session || comm == closing)
            continue;
        comm->usable = false;
        if (comm != &comm_self)
            cr_comm_retire(&comm->core, false);
    }
    return true;
}

/* mpi4py calls this when Python has shut down, also after an uncaught exception. Nothing of the program can
 * follow then, so the wait is put off until the exit status is known: a rank that fails must end the job. */
API int MPI_Finalize(void) {
    if (in_child && world == RUNNING) /* the parent's exit handlers run in the child too */
        return MPI_SUCCESS;
    if (!find_comm(MPI_COMM_WORLD) || !delete_attributes(&comm_self.head) ||
        !delete_attributes(&comm_world.head))
        return RAISE(NO_HANDLE);
    pthread_mutex_lock(&lock);
    bool finished = users > 1 ? retire_world() : close_everything();
    finished &= announce_arrival();
    users--;
    world = FINALIZED;
    if (!in_python || Py_IsInitialized())
        finished &= await_others();
    return RESULT(NO_HANDLE, unlock(finished));
}

static void end_process(int status, UNUSED void *context) {
    if (in_child || !process.size)
        return;
    if (!status && world != RUNNING && !pthread_mutex_trylock(&lock)) {
        if (users) /* sessions that the program has left open */
            close_everything();
        users = 0;
        world = FINALIZED;
        unlock(await_others());
    }
    uint64_t deadline = cr_now() + FAILING_WAIT;
    for (int absent = 0; status && closing && !all_have_arrived(&absent, &(int){0}) && cr_now() < deadline;)
        usleep(2000);
    int failure = end_spawned_jobs(status);
    if (failure && !status) {
        fprintf(stderr, "collrt: rank %d exits with status %d, as a job that it spawned did\n", process.rank,
                failure);
        exit(failure); /* glibc goes on with the remaining handlers */
    }
}

/* Registered this early so that it runs after the program's own handlers, which may call MPI_Finalize. */
__attribute__((constructor)) static void watch_for_exit(void) {
    on_exit(end_process, NULL);
}

/* A connected job is ended too only if the communicator reaches it. Otherwise it sees this one's ranks die.
 */
API int MPI_Abort(MPI_Comm handle, int status) {
    const communicator *comm = object_with(handle, MPI_COMM_NULL);
    fprintf(stderr, "collrt: rank %d called MPI_Abort with error code %d\n", process.rank, status);
    fflush(NULL);
    cr_abort(comm && comm->connection ? NULL : process.session,
             status && !(status & 0xff) ? 1 : status & 0xff);
}

#define ANSWER(name, value)                                                                                  \
    API int name(int *result) {                                                                              \
        *result = value;                                                                                     \
        return MPI_SUCCESS;                                                                                  \
    }

ANSWER(MPI_Initialized, world != NOT_STARTED)
ANSWER(MPI_Finalized, world == FINALIZED)
ANSWER(MPI_Query_thread, process.thread_level)
ANSWER(MPI_Is_thread_main, pthread_equal(process.main_thread, pthread_self()) != 0)
