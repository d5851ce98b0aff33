/* Starting another job (MPI 4.1, section 11.8).
 *
 * The root opens a port and runs collrt-mpiexec, whose ranks connect to that port in MPI_Init. The root and
 * that launcher keep a socket, the lifeline; collrt/_cli/launch/mpiexec.py has its other end. The launcher
 * stops its job when the lifeline closes, and writes the job's exit status to it. The root writes a byte
 * when it lets go of the job, whose failure then no longer ends the root. */
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "api/launcher.h"
#include "mpi/environment/environment.h"

#define LAUNCHER "collrt-mpiexec"
#define LAUNCHER_FAILED 125
#define RUNNING (-1)

typedef struct spawned_job {
    struct spawned_job *next;
    pid_t launcher;
    int lifeline;
    char name[32]; /* of the lifeline */
    bool let_go;
} spawned_job;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static spawned_job *jobs;
static int first_failure;

static int status_of(const spawned_job *job, bool waits) {
    unsigned char status;
    ssize_t count;
    while ((count = recv(job->lifeline, &status, 1, waits ? 0 : MSG_DONTWAIT)) < 0 && errno == EINTR) {
    }
    return count > 0 ? status : count && errno == EAGAIN ? RUNNING : LAUNCHER_FAILED;
}

static void end_job(spawned_job *job) {
    close(find_descriptor(job->name, true));
    while (waitpid(job->launcher, NULL, 0) < 0 && errno == EINTR) {
    }
    free(job);
}

static void collect_jobs(bool at_exit, bool failing) {
    pthread_mutex_lock(&lock);
    for (spawned_job **link = &jobs, *job; (job = *link);) {
        int status = job->let_go || at_exit ? status_of(job, at_exit && job->let_go && !failing) : RUNNING;
        if (status == RUNNING && !at_exit) {
            link = &job->next;
            continue;
        }
        if (status > 0 && !first_failure)
            first_failure = status;
        *link = job->next;
        end_job(job);
    }
    pthread_mutex_unlock(&lock);
}

int end_spawned_jobs(bool failing) {
    collect_jobs(true, failing);
    return first_failure;
}

static void let_go(void *context) {
    pthread_mutex_lock(&lock);
    for (spawned_job *job = jobs; job; job = job->next)
        if (job == context && (job->let_go = true))
            send(job->lifeline, "", 1, MSG_NOSIGNAL);
    pthread_mutex_unlock(&lock);
}

/* The one that was installed with this library, in PREFIX/lib/pythonX.Y/site-packages/collrt/lib. For any
 * other layout it is left to PATH. */
static void find_launcher(char path[PATH_MAX]) {
    Dl_info self;
    bool known = dladdr(&jobs, &self) && realpath(self.dli_fname, path);
    for (int level = 0; known && level < 6; level++) {
        char *slash = strrchr(path, '/');
        if ((known = slash && (level != 2 || !strcmp(slash, "/collrt"))))
            *slash = '\0';
    }
    if (!known || access(strcat(path, "/bin/" LAUNCHER), X_OK))
        strcpy(path, LAUNCHER);
}

typedef struct {
    socket_meeting head;
    int count;
    char **commands, ***arguments;
    const int *sizes;
    const MPI_Info *hints;
    spawned_job *job;
} spawning;

static void add_word(FILE *words, const char *word) {
    fwrite(word, strlen(word) + 1, 1, words);
}

static void add_number(FILE *words, const char *flag, int number) {
    fprintf(words, "%s%c%d%c", flag, '\0', number, '\0');
}

/* Writes the launcher's command line, with a zero after each word. */
static bool write_command(const spawning *self, const char *port, FILE *words) {
    static const char *const flags[] = {"-wdir", "-path", "-host"}; /* the hints of the same names */
    char launcher[PATH_MAX], value[MPI_MAX_INFO_VAL + 1];
    find_launcher(launcher);
    add_word(words, launcher);
    add_word(words, "--spawned");
    add_word(words, "-genv");
    add_word(words, PARENT_VARIABLE);
    add_word(words, port);
    long total = 0;
    for (int index = 0; index < self->count; index++) {
        char **arguments = self->arguments ? self->arguments[index] : NULL;
        if (!check_hints(self->hints[index]))
            return false;
        if (!self->commands[index] || self->sizes[index] < 1)
            return fail(MPI_ERR_ARG, "each program needs a command and at least 1 process");
        total += self->sizes[index];
        if (index)
            add_word(words, ":");
        add_number(words, "-n", self->sizes[index]);
        for (int flag = 0; flag < LENGTH(flags); flag++) {
            if (get_hint(self->hints[index], flags[flag] + 1, value)) {
                add_word(words, flags[flag]);
                add_word(words, value);
            }
        }
        int count = 0;
        while (arguments && arguments[count])
            count++;
        add_number(words, "--words", 1 + count); /* so that an argument may be ":" */
        add_word(words, self->commands[index]);
        for (int argument = 0; argument < count; argument++)
            add_word(words, arguments[argument]);
    }
    return total > 0 && total <= CR_MAX_RANKS
               ? true
               : fail(MPI_ERR_SPAWN, "a job has from 1 to %d processes, not %ld", CR_MAX_RANKS, total);
}

/* The launcher's end of the lifeline is its stdin. */
static bool run_launcher(spawned_job *job, char **command) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return fail(MPI_ERR_SPAWN, "cannot make a socket: %m");
    sprintf(job->name, "lifeline %d", job->lifeline = ends[0]);
    bool kept = keep_descriptor(job->name, job->lifeline);
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    int error =
        kept ? posix_spawnp(&job->launcher, *command, &actions, &attributes, command, environ) : ENOMEM;
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (kept && error)
        close(find_descriptor(job->name, true));
    errno = error;
    return !error || fail(MPI_ERR_SPAWN, "cannot run %s: %m", *command);
}

static bool start_job(spawning *self, const char *port) {
    char *text = NULL, **command = NULL;
    size_t bytes = 0, count = 0;
    FILE *words = open_memstream(&text, &bytes);
    bool written = words ? write_command(self, port, words) : fail(MPI_ERR_NO_MEM, "out of memory");
    if (words && fclose(words))
        written = fail(MPI_ERR_NO_MEM, "out of memory");
    if (written && (command = allocate(bytes + 1, sizeof *command)))
        for (char *word = text; word < text + bytes; word += strlen(word) + 1)
            command[count++] = word;
    spawned_job *job = command ? allocate(1, sizeof *job) : NULL;
    if (job && run_launcher(job, command))
        self->job = job;
    else
        free(job);
    free(command);
    free(text);
    return self->job;
}

static bool open_by_spawning(meeting *how) {
    spawning *self = (spawning *)how;
    char port[MPI_MAX_PORT_NAME];
    collect_jobs(false, false);
    if (!open_port(port))
        return false;
    bool met = start_job(self, port) && accept_caller(&self->head, port, self->job->lifeline);
    int status = self->job && !met ? status_of(self->job, false) : RUNNING;
    close_port(port);
    if (status == RUNNING)
        return met;
    return fail(MPI_ERR_SPAWN,
                "the job that runs '%.200s' ended with status %d before its ranks had called MPI_Init%s",
                *self->commands, status,
                status == 127   ? "; a program was not found"
                : status == 126 ? "; a program cannot be run"
                : status        ? "; its launcher has printed why"
                                : "");
}

static bool spawn(spawning *self, const char *name, int root, MPI_Comm handle, MPI_Comm *result, int *codes) {
    communicator *local = find_intracomm(handle);
    self->head.head = (meeting){.name = name, .error_class = MPI_ERR_SPAWN, .open = open_by_spawning};
    communicator *comm = meet_over_socket(local, root, &self->head);
    if (comm)
        comm->connection->first_spawned = comm->remote.first;
    if (comm && self->job) {
        comm->connection->on_leave = let_go;
        comm->connection->context = self->job;
        pthread_mutex_lock(&lock);
        self->job->next = jobs;
        jobs = self->job;
        pthread_mutex_unlock(&lock);
    } else if (self->job) {
        end_job(self->job);
    }
    for (int rank = 0; codes && comm && rank < comm->remote.size; rank++)
        codes[rank] = MPI_SUCCESS;
    for (int index = 0; codes && !comm && local && local->rank == root && index < self->count; index++)
        for (int rank = 0; rank < self->sizes[index]; rank++)
            *codes++ = MPI_ERR_SPAWN;
    return give_comm(comm, result) && comm;
}

API int MPI_Comm_spawn(const char *command, char *arguments[], int size, MPI_Info hints, int root,
                       MPI_Comm handle, MPI_Comm *result, int codes[]) {
    spawning self = {.count = 1,
                     .commands = &(char *){(char *)command},
                     .arguments = &arguments,
                     .sizes = &size,
                     .hints = &hints};
    return RESULT(handle, spawn(&self, __func__, root, handle, result, codes));
}

API int MPI_Comm_spawn_multiple(int count, char *commands[], char **arguments[], const int sizes[],
                                const MPI_Info hints[], int root, MPI_Comm handle, MPI_Comm *result,
                                int codes[]) {
    spawning self = {
        .count = count, .commands = commands, .arguments = arguments, .sizes = sizes, .hints = hints};
    return RESULT(handle, spawn(&self, __func__, root, handle, result, codes));
}
