/* Finds this process's job and rank in the environment variables of whichever launcher started it. */
#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/collrt.h"
#include "api/host.h"
#include "api/rendezvous.h"
#include "api/text.h"

#define SLURM_RESERVED_STEPS 0xFFFFFFF0 /* batch scripts and the shell of salloc have these step numbers */
#define SLURM_DAEMON "slurmstepd"
#define MPICH_PROXY                                                                                          \
    "hydra_pmi_proxy" /* inside another MPICH job, it may have the very variables that it sets */

typedef struct {
    const char *name;
    const char *marker; /* a variable that only this launcher sets */
    const char *rank, *size;
    const char *local_size; /* how many of the ranks are on this host */
    const char *job[4];     /* the same for all ranks of a job, and different for any other job or attempt */
} launcher;

enum { COLLRT_LAUNCH, TORCHRUN, OPEN_MPI, MPICH, SRUN, LAUNCHER_COUNT };

/* Launchers nest. The one that is usually innermost comes first. */
static const launcher launchers[LAUNCHER_COUNT] = {
    [COLLRT_LAUNCH] = {"collrt-launch", "COLLRT_JOB", "RANK", "WORLD_SIZE", "WORLD_SIZE", {0}},
    [TORCHRUN] = {"torchrun",
                  "TORCHELASTIC_RUN_ID",
                  "RANK",
                  "WORLD_SIZE",
                  "LOCAL_WORLD_SIZE",
                  {"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT"}},
    [OPEN_MPI] = {"mpiexec",
                  "OMPI_COMM_WORLD_RANK",
                  "OMPI_COMM_WORLD_RANK",
                  "OMPI_COMM_WORLD_SIZE",
                  "OMPI_COMM_WORLD_LOCAL_SIZE",
                  {"PMIX_NAMESPACE", "PMIX_SERVER_URI2", "OMPI_MCA_ess_base_jobid",
                   "OMPI_MCA_orte_precondition_transports"}},
    [MPICH] = {"mpiexec", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", {0}},
    [SRUN] = {"srun",
              "SLURM_STEP_ID",
              "SLURM_PROCID",
              "SLURM_STEP_NUM_TASKS",
              NULL,
              {"SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"}},
};

static const char *value_of(const char *variable) {
    const char *value = getenv(variable);
    return value ? value : "";
}

static bool is_set(const char *variable) {
    return *value_of(variable);
}

/* -1 unless the value is all digits. */
static long long number_in(const char *variable) {
    const char *value = value_of(variable);
    char *end;
    long long number = strtoll(value, &end, 10);
    return isdigit((unsigned char)*value) && !*end ? number : -1;
}

cr_placement cr_named_placement(const char *name, size_t name_bytes, int rank, int size) {
    cr_placement placement = {.rank = rank, .size = size, .job = {name_bytes, ~name_bytes}};
    for (size_t index = 0; index < name_bytes; index++) {
        placement.job[0] = cr_mix(placement.job[0] + 1, (unsigned char)name[index]);
        placement.job[1] = cr_mix(placement.job[1] + 1, placement.job[0]);
    }
    snprintf(placement.name, sizeof placement.name, "%.*s", (int)cr_min(name_bytes, INT_MAX), name);
    return placement;
}

/* Both lists end with NULL. Returns true if none of `needed` is missing. */
static bool require(const char *const *needed, const char *const *present, const char *launcher_name,
                    cr_error *error) {
    char has[256], lacks[256];
    cr_text found = CR_TEXT_IN(has), missing = CR_TEXT_IN(lacks);
    for (; *present; present++)
        if (is_set(*present))
            cr_append(&found, found.length ? ", %s" : "%s", *present);
    for (; *needed; needed++)
        if (!is_set(*needed))
            cr_append(&missing, missing.length ? ", %s" : "%s", *needed);
    return !found.length || !missing.length ||
           cr_fail(
               error, CR_ERROR_STATE,
               "the environment is half that of a launched rank: it has %s but not %s. Start the program "
               "with %s, join with init(name=, rank=, world_size=), or unset those variables to run alone",
               has, lacks, launcher_name);
}

/* The nearest ancestor that was started without one of these variables, which end with NULL: the launcher
 * that set them. Returns how many generations up it is; 0 if this process set them itself. */
static int find_setter(const char *const *variables, int *pid, cr_process *process) {
    *pid = getpid();
    for (int generations = 0;; generations++, *pid = process->parent) {
        if (!cr_read_process(*pid, process))
            return INT_MAX;
        if (!strcmp(process->name, MPICH_PROXY) && !strcmp(*variables, launchers[MPICH].marker))
            return generations;
        for (const char *const *variable = variables; *variable; variable++)
            if (!cr_process_shares_variable(*pid, *variable))
                return generations;
    }
}

/* How near the launcher is among this process's ancestors. Slurm's daemon hides its environment, and so would
 * tie with every launcher that is further out. */
static long long distance_to(int index) {
    int pid;
    cr_process process = {0};
    /* Open MPI's marker is a rank, which may well be that of the outer job. */
    const char *job = index == OPEN_MPI && is_set("PMIX_NAMESPACE") ? "PMIX_NAMESPACE" : NULL;
    int generations = find_setter((const char *[]){launchers[index].marker, job, NULL}, &pid, &process);
    return 2LL * generations - (index == SRUN && !strcmp(process.name, SLURM_DAEMON));
}

/* For MPI programs, collrt-launch also sets the rank and size variables of mpiexec. A real one has more. */
static bool mpiexec_is_imitated(void) {
    return number_in("PMI_FD") == INT_MAX && !is_set("PMI_PORT") && !is_set("PMIX_NAMESPACE");
}

static bool has_started_us(int index) {
    if ((index == OPEN_MPI || index == MPICH) && mpiexec_is_imitated())
        return false;
    long long step = number_in("SLURM_STEP_ID");
    return is_set(launchers[index].marker) && (index != SRUN || (step >= 0 && step < SLURM_RESERVED_STEPS));
}

/* A job that a rank starts inherits the outer job's variables, so the innermost launcher counts. */
static int innermost_launcher(void) {
    int found = -1;
    for (int index = 0; index < LAUNCHER_COUNT; index++)
        if (has_started_us(index) && (found < 0 || distance_to(index) < distance_to(found)))
            found = index;
    return found;
}

/* `srun --pty bash` makes a shell task 0 of a step. A command typed there has no peers to wait for. A step
 * that is started from that shell inherits its variables, but its tasks have no terminal. */
static bool in_slurm_terminal(void) {
    cr_process self = {0}, ancestor = {0};
    if (!is_set("SLURM_PTY_PORT") || number_in("SLURM_PROCID") != 0)
        return false;
    cr_read_process(getpid(), &self);
    for (int pid = self.parent; cr_read_process(pid, &ancestor); pid = ancestor.parent)
        if (!strcmp(ancestor.name, SLURM_DAEMON))
            return pid != self.parent && self.terminal;
    return true;
}

static bool append_job_name(cr_text *name, int index, cr_error *error) {
    const launcher *starter = &launchers[index];
    cr_append(name, "%s", starter->name);
    for (int part = 0; part < 4 && starter->job[part]; part++)
        cr_append(name, " %s", value_of(starter->job[part]));
    if (index == TORCHRUN) { /* each attempt has a temporary folder, with a folder for each rank in it */
        const char *file = value_of("TORCHELASTIC_ERROR_FILE"), *end = strrchr(file, '/');
        end = end ? memrchr(file, '/', (size_t)(end - file)) : NULL;
        cr_append(name, " %.*s", end ? (int)(end - file) : 0, file);
    } else if (index == MPICH) { /* its variables name no job, so its proxy process does */
        int pid;
        cr_process proxy;
        struct stat namespace;
        int generations = find_setter((const char *[]){starter->marker, starter->rank, NULL}, &pid, &proxy);
        if (generations == INT_MAX || stat("/proc/self/ns/pid", &namespace) ||
            (!generations && !cr_read_process(pid = getppid(), &proxy)))
            return cr_fail(error, CR_ERROR_STATE,
                           "this rank cannot see mpiexec's process in /proc, so nothing tells its job from "
                           "others; join with init(name=, rank=, world_size=)");
        cr_append(name, " %ju %d %llu", (uintmax_t)namespace.st_ino, pid, proxy.started_at);
    }
    return true;
}

/* Whether an ancestor has joined as this same rank. Its child would wait for ranks that never come.
 * Under collrt-launch, the status board tells that. */
static bool inherited_from_rank(const launcher *starter) {
    cr_process process;
    for (int pid = getppid(); cr_read_process(pid, &process); pid = process.parent) {
        bool same = cr_process_shares_variable(pid, starter->marker) &&
                    cr_process_shares_variable(pid, starter->rank);
        for (int part = 0; same && part < 4 && starter->job[part]; part++)
            same = !getenv(starter->job[part]) || cr_process_shares_variable(pid, starter->job[part]);
        if (!same || !strcmp(process.name, MPICH_PROXY))
            return false;
        if (cr_process_holds_file(pid, CR_ARENA_LABEL))
            return true;
    }
    return false;
}

static bool place_under(int index, cr_placement *placement, cr_error *error) {
    const launcher *starter = &launchers[index];
    const char *needed[] = {starter->marker, starter->rank, starter->size, NULL};
    const char *const *distinct = needed + !strcmp(starter->marker, starter->rank);
    if (!require(distinct, distinct, starter->name, error))
        return false;
    long long rank = number_in(starter->rank), size = number_in(starter->size);
    if (rank < 0 || rank >= size || size > INT_MAX)
        return cr_fail(error, CR_ERROR_STATE, "%s=%s and %s=%s do not name a rank of a job", starter->rank,
                       value_of(starter->rank), starter->size, value_of(starter->size));
    placement->rank = (int)rank; /* a rank's worker may ask whose it is */
    placement->size = (int)size;
    if (size > 1 && index != COLLRT_LAUNCH && inherited_from_rank(starter))
        return cr_fail(
            error, CR_ERROR_STATE,
            "another process is rank %lld of this job. A rank's child inherits its environment, but is no "
            "rank: let it join by name, or give it a launcher of its own",
            rank);
    bool one_host = size == 1 || (index == SRUN ? number_in("SLURM_STEP_NUM_NODES") == 1
                                                : number_in(starter->local_size) == size);
    char buffer[PATH_MAX];
    cr_text name = CR_TEXT_IN(buffer);
    if (one_host && index != COLLRT_LAUNCH && !append_job_name(&name, index, error))
        return false;
    const char *job = index == COLLRT_LAUNCH ? value_of(starter->marker) : buffer;
    *placement = cr_named_placement(job, strlen(job), (int)rank, (int)size);
    placement->launcher = starter->name;
    placement->spans_hosts = !one_host;
    if (index == COLLRT_LAUNCH)
        snprintf(placement->board, sizeof placement->board, "%s", value_of("COLLRT_BOARD"));
    return true;
}

/* Without a launcher that we know, these variables still mean that other ranks exist. */
static bool check_alone(cr_error *error) {
    static const char *const ours[] = {"COLLRT_JOB", "RANK", "WORLD_SIZE", NULL};
    static const char *const any[] = {"RANK",      "WORLD_SIZE",           "PMI_RANK",
                                      "PMIX_RANK", "OMPI_COMM_WORLD_SIZE", NULL};
    static const char *const plain[] = {"RANK", "WORLD_SIZE", NULL};
    static const char *const step[] = {"SLURM_STEP_ID", NULL};
    static const char *const task[] = {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", NULL};
    bool slurm_task = number_in("SLURM_PROCID") > 0 || number_in("SLURM_STEP_NUM_TASKS") > 1;
    return require(ours, mpiexec_is_imitated() ? plain : any, "collrt-launch, torchrun, mpiexec or srun",
                   error) &&
           (!slurm_task || require(step, task, "srun", error));
}

bool cr_find_placement(cr_placement *placement, cr_error *error) {
    int index = innermost_launcher();
    *placement = cr_named_placement("", 0, 0, 1);
    if (index < 0)
        return check_alone(error);
    if (index != SRUN || number_in("SLURM_STEP_NUM_TASKS") == 1 || !in_slurm_terminal())
        return place_under(index, placement, error);
    /* An interactive shell gives each command a process group of its own. A script does not, and the step's
     * other tasks may be running it too. */
    return getpgrp() != getsid(0) ||
           cr_fail(
               error, CR_ERROR_STATE,
               "this is task 0 of `srun --pty`, and its other tasks may never join. Start ranks with srun "
               "without --pty or with collrt-launch, or unset SLURM_STEP_ID and SLURM_STEP_NUM_TASKS to "
               "run alone");
}
