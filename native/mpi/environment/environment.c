/* Starting and ending, and what can be asked of the environment (MPI 3.1, chapter 8 and section 12.4). */
#include <stdio.h>
#include <sys/utsname.h>
#include <time.h>

#include "mpi/requests/request.h"

struct process process;

static _Atomic enum { NOT_STARTED, RUNNING, FINALIZED, FORKED } phase;

bool check_initialized(void) {
    return phase == RUNNING ||
           fail(MPI_ERR_OTHER, phase == NOT_STARTED ? "MPI_Init has not been called"
                               : phase == FINALIZED ? "MPI_Finalize has been called"
                                                    : "a forked child is not a rank, and cannot use MPI");
}

static void leave_phase_running(int next) {
    comm_world.usable = false;
    process.session = NULL;
    phase = next;
}

static void after_fork(void) {
    if (phase == RUNNING)
        leave_phase_running(FORKED);
}

static bool initialize(int level) {
    if (phase != NOT_STARTED)
        return fail(MPI_ERR_OTHER, "MPI can be initialized only once");
    cr_error error;
    cr_placement placement;
    cr_join_options options = {.binding = CR_BINDING_MPI, .timeout = CR_NEVER};
    if (!cr_find_placement(&placement, &error) || !(process.session = cr_join(&placement, &options, &error)))
        return fail_from_core(&error);
    process.rank = placement.rank;
    process.size = placement.size;
    process.kernels = cr_session_engine(process.session)->kernels;
    if (!open_predefined_comms())
        return false;
    pthread_atfork(NULL, NULL, after_fork);
    process.main_thread = pthread_self();
    process.thread_level = level < MPI_THREAD_SINGLE     ? MPI_THREAD_SINGLE
                           : level > MPI_THREAD_MULTIPLE ? MPI_THREAD_MULTIPLE
                                                         : level;
    phase = RUNNING;
    return true;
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

/* It waits for this rank's own sends and for nothing else. A peer that still expects a call gets an error. */
API int MPI_Finalize(void) {
    if (phase == FORKED) /* the parent's exit handlers run in the child too */
        return MPI_SUCCESS;
    if (!check_initialized() || !delete_attributes(&comm_self.head) || !delete_attributes(&comm_world.head))
        return RAISE(NO_HANDLE);
    finish_receives();
    unsigned index = 0;
    for (communicator *comm = &comm_world; comm; comm = next_object(MPI_COMM_NULL, &index))
        cr_comm_retire(&comm->core, false);
    int code = RESULT(NO_HANDLE, finish_requests());
    cr_leave(process.session);
    leave_phase_running(FINALIZED);
    return code;
}

API int MPI_Abort(UNUSED MPI_Comm comm, int status) {
    fprintf(stderr, "collrt: rank %d called MPI_Abort with error code %d\n", process.rank, status);
    fflush(NULL);
    cr_abort(process.session, status && !(status & 0xff) ? 1 : status & 0xff);
}

#define ANSWER(name, value)                                                                                  \
    API int name(int *result) {                                                                              \
        *result = value;                                                                                     \
        return MPI_SUCCESS;                                                                                  \
    }

ANSWER(MPI_Initialized, phase != NOT_STARTED)
ANSWER(MPI_Finalized, phase == FINALIZED)
ANSWER(MPI_Query_thread, process.thread_level)
ANSWER(MPI_Is_thread_main, pthread_equal(process.main_thread, pthread_self()) != 0)

API int MPI_Get_version(int *version, int *subversion) {
    *version = 3;
    *subversion = 1;
    return MPI_SUCCESS;
}

API int MPI_Get_library_version(char *text, int *length) {
    *length = sprintf(text, "collrt (MPI 3.1 on one host, with the ABI of libmpi.so.12)");
    return MPI_SUCCESS;
}

API int MPI_Get_processor_name(char *name, int *length) {
    struct utsname host;
    _Static_assert(sizeof host.nodename <= MPI_MAX_PROCESSOR_NAME, "a host's name must fit");
    uname(&host);
    *length = sprintf(name, "%s", host.nodename);
    return MPI_SUCCESS;
}

API double MPI_Wtime(void) {
    return (double)cr_now() / 1e9;
}

API double MPI_Wtick(void) {
    struct timespec tick;
    clock_getres(CLOCK_MONOTONIC, &tick);
    return (double)tick.tv_sec + (double)tick.tv_nsec / 1e9;
}

API int MPI_Pcontrol(UNUSED const int level, ...) {
    return MPI_SUCCESS; /* it is a hook for profilers, and the standard has it do nothing */
}

__attribute__((weak)) API int MPI_Alloc_mem(MPI_Aint bytes, MPI_Info hints, void *address) {
    return RESULT(NO_HANDLE, check_hints(hints) &&
                                 (bytes >= 0 || fail(MPI_ERR_ARG, "the size is negative: %ld", bytes)) &&
                                 (*(void **)address = allocate((size_t)bytes, 1)));
}

__attribute__((weak)) API int MPI_Free_mem(void *address) {
    free(address);
    return MPI_SUCCESS;
}

/* A status is the same five integers in Fortran. */
API int MPI_Status_c2f(const MPI_Status *status, MPI_Fint *fortran) {
    memcpy(fortran, status, sizeof *status);
    return MPI_SUCCESS;
}

API int MPI_Status_f2c(const MPI_Fint *fortran, MPI_Status *status) {
    memcpy(status, fortran, sizeof *status);
    return MPI_SUCCESS;
}
