/* A thread is parked if it sleeps without a time limit on a futex that no other process can reach. That is
 * how idle workers wait, in BLAS, OpenMP and any pool. If all threads are parked, none can wake another.
 *
 * Some libraries also keep service threads, which wake for heartbeats or sockets and never run the program's
 * code. They are known by their stacks, which hold only those libraries' code. One of them could still wake a
 * parked thread of the program, so the two together count as able to act. */
#include "api/doubts.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include "shm/call.h"
#include "shm/files.h"
#include "shm/system.h"

#define DEEPEST_STACK ((size_t)256 << 10)
#define SMALL_INT 4096

/* Parts of paths. */
static const char *const runtimes[] = {"/libc.so",  "/libc-",    "/libm.so", "/libpthread", "/libstdc++",
                                       "/libgcc_s", "/ld-linux", "/ld-2.",   "[vdso]",      NULL};
static const char *const libraries[] = {"openblas",  "/libblis", "/libmkl",  "/libgomp",     "/libiomp",
                                        "/libomp",   "/libtbb",  "jemalloc", "/libzmq",      "/libcuda.",
                                        "/libtorch", "/libc10",  "/jaxlib/", "/tensorflow/", "/grpc/",
                                        "/libarrow", NULL};

static bool has_timer(void) {
    struct itimerval timer;
    char timers[2];
    return (!getitimer(ITIMER_REAL, &timer) && timerisset(&timer.it_value)) ||
           cr_read_text(timers, sizeof timers, "/proc/self/timers");
}

/* The signals that programs use to make something happen. Those that end a program do not count. */
static uint64_t prompting_signals(void) {
    return 1ull << (SIGUSR1 - 1) | 1ull << (SIGUSR2 - 1) | 1ull << (SIGCHLD - 1) | 1ull << (SIGIO - 1);
}

const char *cr_doubt_from_outside(void) {
    FILE *file = fopen("/proc/self/status", "re");
    if (!file)
        return "no /proc to say what else it is doing";
    uint64_t tracer = 0, caught = 0;
    for (char line[256]; fgets(line, sizeof line, file);)
        if (!sscanf(line, "TracerPid: %" SCNu64, &tracer))
            sscanf(line, "SigCgt: %" SCNx64, &caught);
    fclose(file);
    return tracer                         ? "a debugger"
           : has_timer()                  ? "a timer"
           : caught & prompting_signals() ? "a signal handler"
                                          : NULL;
}

typedef struct {
    uintptr_t start, end;
    enum { SHARED_DATA, LIBRARY_CODE, PROGRAM_CODE } kind;
} region;

/* The mappings that matter here, in order. They are read when they are first needed. */
typedef struct {
    region *regions;
    size_t count;
    bool read, whole;
} address_space;

static bool names_one_of(const char *path, const char *const *parts) {
    while (*parts && !strstr(path, *parts))
        parts++;
    return *parts;
}

static bool read_regions(address_space *space) {
    if (space->read)
        return space->whole;
    space->read = true;
    FILE *file = fopen("/proc/self/maps", "re");
    char *line = NULL, access[5];
    size_t capacity = 0;
    region each;
    for (space->whole = file; space->whole && getline(&line, &capacity, file) > 0;) {
        if (sscanf(line, "%" SCNxPTR "-%" SCNxPTR " %4s", &each.start, &each.end, access) != 3 ||
            (access[2] != 'x' && access[3] != 's') || names_one_of(line, runtimes))
            continue;
        each.kind = access[3] == 's'                ? SHARED_DATA
                    : names_one_of(line, libraries) ? LIBRARY_CODE
                                                    : PROGRAM_CODE;
        region *grown = realloc(space->regions, (space->count + 1) * sizeof each);
        if ((space->whole = grown))
            (space->regions = grown)[space->count++] = each;
    }
    free(line);
    if (file)
        fclose(file);
    return space->whole;
}

static int compare_to_region(const void *address, const void *entry) {
    const region *each = entry;
    return (uintptr_t)address < each->start ? -1 : (uintptr_t)address >= each->end;
}

static const region *region_of(const address_space *space, uintptr_t address) {
    return space->count && address
               ? bsearch((void *)address, space->regions, space->count, sizeof(region), compare_to_region)
               : NULL;
}

/* An old pointer whose lower half a small int has overwritten. It points near a multiple of 4 GiB, which is
 * within the program's code in about one process in a hundred. */
static bool is_half_overwritten(uintptr_t word) {
    return (uint32_t)(word + SMALL_INT) < 2 * SMALL_INT;
}

/* Any other word that points into code counts as a return address, which errs on the side of the program. The
 * C library keeps a thread's robust list just above its stack. */
static bool runs_only_libraries(address_space *space, int thread, uintptr_t stack_pointer) {
    uintptr_t top;
    size_t unused;
    if (syscall(SYS_get_robust_list, thread, &top, &unused) || top - stack_pointer > DEEPEST_STACK ||
        !read_regions(space))
        return false;
    size_t bytes = top - stack_pointer;
    uintptr_t *words = malloc(bytes);
    int memory = cr_open_file("/proc/self/mem", O_RDONLY);
    bool program = !words || pread(memory, words, bytes, (off_t)stack_pointer) != (ssize_t)bytes;
    bool library = false;
    for (size_t index = 0; !program && index < bytes / sizeof *words; index++) {
        const region *found = is_half_overwritten(words[index]) ? NULL : region_of(space, words[index]);
        library |= found && found->kind == LIBRARY_CODE;
        program |= found && found->kind == PROGRAM_CODE;
    }
    if (memory >= 0)
        close(memory);
    free(words);
    return library && !program;
}

typedef struct {
    char name[16], state;
    uint64_t switches;
} status;

static bool read_status(int thread, status *found) {
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%d/status", thread);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    *found = (status){0};
    for (char line[256]; fgets(line, sizeof line, file);) {
        const char *switches = strstr(line, "ctxt_switches:");
        found->switches += switches ? strtoull(strchr(switches, ':') + 1, NULL, 10) : 0;
        sscanf(line, "Name: %15[^\n]", found->name);
        sscanf(line, "State: %c", &found->state);
    }
    fclose(file);
    return true;
}

/* The system call in which a thread is blocked; see proc_pid_syscall(5). */
typedef struct {
    long number;
    uintptr_t address, operation, timeout, stack_pointer; /* the first three as futex(2) names them */
} blockage;

static bool read_blockage(int thread, blockage *call) {
    char text[256];
    cr_read_text(text, sizeof text, "/proc/self/task/%d/syscall", thread);
    return sscanf(text, "%ld %" SCNxPTR " %" SCNxPTR " %*s %" SCNxPTR " %*s %*s %" SCNxPTR, &call->number,
                  &call->address, &call->operation, &call->timeout, &call->stack_pointer) == 5;
}

/* pthread_join leaves out the private flag, so without it the address decides. */
static bool is_parked(address_space *space, const blockage *call) {
    int command = (int)call->operation & FUTEX_CMD_MASK;
    return call->number == SYS_futex && (command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET) &&
           !call->timeout &&
           (call->operation & FUTEX_PRIVATE_FLAG ||
            (read_regions(space) && !region_of(space, call->address)));
}

typedef struct {
    const cr_census *census;
    address_space space;
    uint64_t history; /* changes if a parked thread has run */
    bool services, parked_program;
} scan;

static bool is_waiter(const cr_census *census, int thread) {
    for (int index = 0; index < census->waiter_count; index++)
        if (census->waiters[index].thread == thread)
            return true;
    return false;
}

/* The census has what the progress thread could do, and jemalloc is often linked into the program. */
static bool never_acts(const char *name) {
    return !strcmp(name, "collrt") || !strcmp(name, "collrt-monitor") || !strcmp(name, "jemalloc_bg_thd");
}

static bool is_idle(scan *self, int thread) {
    status found;
    blockage call;
    if (!read_status(thread, &found))
        return false;
    if (found.state == 'Z' || never_acts(found.name))
        return true;
    if (!read_blockage(thread, &call))
        return false;
    bool serves_peers = !strcmp(found.name, "collrt-rma"); /* they can wake it, but only while they act */
    if (!serves_peers && !is_parked(&self->space, &call))
        return self->services = runs_only_libraries(&self->space, thread, call.stack_pointer);
    self->history += cr_mix((uint64_t)thread, found.switches);
    self->parked_program = self->parked_program ||
                           (!serves_peers && !runs_only_libraries(&self->space, thread, call.stack_pointer));
    return true;
}

static bool all_are_idle(scan *self) {
    DIR *folder = opendir("/proc/self/task");
    bool idle = folder;
    int caller = (int)syscall(SYS_gettid);
    self->history = 0;
    for (const struct dirent *entry; idle && (entry = readdir(folder));) {
        int thread = atoi(entry->d_name);
        idle = !thread || thread == caller || is_waiter(self->census, thread) || is_idle(self, thread);
    }
    if (folder)
        closedir(folder);
    return idle && !(self->services && self->parked_program);
}

/* Twice, since a thread may wake one that has been looked at, and then park before its own turn. */
cr_threads cr_other_threads(const cr_census *census) {
    scan self = {.census = census};
    bool idle = all_are_idle(&self);
    uint64_t history = self.history;
    idle = idle && all_are_idle(&self) && self.history == history;
    free(self.space.regions);
    return !idle ? CR_THREADS_MAY_ACT : self.parked_program ? CR_THREADS_PARKED : CR_THREADS_NONE;
}
