#include "api/rendezvous.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "api/board.h"
#include "api/host.h"
#include "api/segment.h"
#include "api/session.h"
#include "api/text.h"
#include "shm/files.h"

#define STRING(value) #value
#define MAGIC_OF(version) "collrt layout " STRING(version) "\n"
#define MAGIC MAGIC_OF(CR_LAYOUT_VERSION)
/* Before the job's header, in case the segment becomes the arena. */
#define TABLE_OFFSET ((uint64_t)1 << 20)
#define MOST_CPUS 8192
#define CHECK_INTERVAL (100 * CR_MILLISECOND)
#define LONGEST_SLEEP (20 * CHECK_INTERVAL)

/* The low bits of the outcome. After a failure, the rank that caused it is in the bits above. */
enum { WAITING, COMPLETE, LOST_A_RANK, TIMED_OUT, OUTCOME_KINDS };

typedef struct {
    _Atomic bool arrived;
    int16_t first_cpu, last_cpu; /* of its affinity mask */
} arrival;

typedef struct {
    char magic[32];
    char arena[CR_ADDRESS_BYTES];
    _Atomic uint32_t outcome; /* a futex; it changes once */
    _Atomic int arrivals, cpu_quota;
    _Atomic uint64_t last_arrival, checked_at;
    _Atomic bool arena_unreachable, no_single_copy, no_quick_copy;
    _Atomic uint64_t cpus[MOST_CPUS / 64]; /* the union of the affinity masks */
    cr_machine machine;                    /* the first rank's, completed by the last */
    arrival ranks[];
} table;

_Static_assert(TABLE_OFFSET + sizeof(table) + CR_MAX_RANKS * sizeof(arrival) <= CR_JOB_OFFSET,
               "the table must end before the job's header");

typedef struct {
    cr_session *session;
    const cr_machine *machine;
    cr_error *error;
    int rank, size;
    uint64_t deadline;
    char path[CR_SEGMENT_PATH_BYTES];
    table *table;
} rendezvous;

typedef enum { FAILED, DONE, RETRY } attempt;

static size_t table_bytes(int size) {
    return sizeof(table) + (size_t)size * sizeof(arrival);
}

static void release_segment(rendezvous *self) {
    if (self->table)
        munmap(self->table, table_bytes(self->size));
    self->table = NULL;
    cr_close_descriptor(&self->session->segment);
}

/* Returns the outcome that stands, which may be another rank's. */
static uint32_t decide(table *shared, int kind, int rank) {
    uint32_t outcome = WAITING, wanted = (uint32_t)(kind + rank * OUTCOME_KINDS);
    if (!atomic_compare_exchange_strong(&shared->outcome, &outcome, wanted))
        return outcome;
    cr_futex_wake(&shared->outcome);
    return wanted;
}

static bool interrupted(const rendezvous *self) {
    const cr_join_options *options = &self->session->options;
    return options->interrupted && options->interrupted(options->context) &&
           !cr_fail(self->error, CR_ERROR_INTERRUPTED, "init was interrupted");
}

static bool fail_for_space(const rendezvous *self) {
    if (errno != ENOSPC)
        return cr_fail(self->error, CR_ERROR_SYSTEM, "cannot set up %s: %m", self->path);
    return cr_fail(self->error, CR_ERROR_MEMORY,
                   CR_SHM_FOLDER " is full, and ranks need %zu KiB there to meet",
                   cr_round_up(table_bytes(self->size), cr_page_bytes()) >> 10);
}

/* The first rank does this under the exclusive lock. */
static bool create_table(rendezvous *self) {
    cr_session *session = self->session;
    size_t bytes = table_bytes(self->size);
    if (ftruncate(session->segment, 0) || !cr_reserve(session->segment, TABLE_OFFSET, bytes) ||
        !(self->table = cr_map(session->segment, TABLE_OFFSET, bytes)))
        return fail_for_space(self);
    if ((session->arena = cr_create_file(CR_ARENA_LABEL)) < 0)
        return cr_fail(self->error, CR_ERROR_SYSTEM, "cannot create the job's shared memory: %m");
    cr_file_address(session->arena, self->table->arena);
    self->table->machine = *self->machine;
    self->table->cpu_quota = INT_MAX;
    memcpy(self->table->magic, MAGIC, sizeof MAGIC);
    return cr_set_lock(session->segment, F_RDLCK, CR_GUARD_BYTE, 1) || fail_for_space(self);
}

static attempt open_table(rendezvous *self) {
    cr_session *session = self->session;
    table header = {0};
    if (pread(session->segment, &header, sizeof header, TABLE_OFFSET) <= 0 || !header.magic[0])
        return RETRY; /* the rank that was creating it has died */
    if (memcmp(header.magic, MAGIC, sizeof MAGIC))
        return cr_fail(self->error, CR_ERROR_COLLECTIVE,
                       "the job's other ranks run a version of collrt with another memory layout");
    if (header.machine.ranks != self->size)
        return cr_fail(self->error, CR_ERROR_MISMATCH,
                       "rank %d joins '%s' with a world size of %d, but the ranks that are there have %d",
                       self->rank, session->placement.name, self->size, header.machine.ranks);
    if (!(self->table = cr_map(session->segment, TABLE_OFFSET, table_bytes(self->size))))
        return fail_for_space(self);
    session->arena = cr_open_address(header.arena, O_RDWR);
    return session->arena >= 0 || (errno != EMFILE && errno != ENFILE) || fail_for_space(self);
}

static attempt try_to_enter(rendezvous *self) {
    cr_session *session = self->session;
    int fd = session->segment = cr_segment_open(self->path, self->error);
    if (fd < 0)
        return FAILED;
    bool first = cr_set_lock(fd, F_WRLCK, CR_GUARD_BYTE, 1);
    if (!(first || cr_set_lock(fd, F_RDLCK, CR_GUARD_BYTE, 1)) || !cr_segment_linked(fd))
        return RETRY;
    attempt result = first ? create_table(self) : open_table(self);
    if (result != DONE)
        return result;
    if (!cr_set_lock(fd, F_WRLCK, (size_t)cr_rank_byte(self->rank), 1))
        return cr_fail(self->error, CR_ERROR_VALUE, "another process has joined '%s' as rank %d",
                       session->placement.name, self->rank);
    if (!atomic_load(&self->table->ranks[self->rank].arrived))
        return DONE;
    /* This rank has been here before, and died or gave up. The others must leave before it starts again. */
    decide(self->table, LOST_A_RANK, self->rank);
    return RETRY;
}

/* Polls, since a blocking lock could not time out. It waits only while the first rank creates the table. */
static bool enter(rendezvous *self) {
    for (useconds_t pause = 50;; pause = (useconds_t)cr_min(2 * pause, 20000)) {
        attempt result = try_to_enter(self);
        if (result != RETRY)
            return result == DONE;
        release_segment(self);
        cr_close_descriptor(&self->session->arena);
        if (cr_now() >= self->deadline)
            return cr_fail(self->error, CR_ERROR_TIMEOUT,
                           "init timed out: a rank stopped while it was joining");
        usleep(pause + (useconds_t)(cr_mix(cr_now(), 0) % pause));
        if (interrupted(self))
            return false;
    }
}

static void add_cpus(table *shared, arrival *own) {
    cpu_set_t mask[MOST_CPUS / CPU_SETSIZE] = {0};
    sched_getaffinity(0, sizeof mask, mask);
    own->first_cpu = own->last_cpu = -1;
    for (int16_t cpu = 0; cpu < MOST_CPUS; cpu++) {
        if (!CPU_ISSET_S((size_t)cpu, sizeof mask, mask))
            continue;
        own->first_cpu = own->first_cpu < 0 ? cpu : own->first_cpu;
        own->last_cpu = cpu;
        uint64_t bit = (uint64_t)1 << cpu % 64;
        if (!(atomic_load(&shared->cpus[cpu / 64]) & bit))
            atomic_fetch_or(&shared->cpus[cpu / 64], bit);
    }
    double quota = cr_cpu_quota(CR_CGROUP_ROOT, CR_OWN_CGROUPS);
    for (int least = atomic_load(&shared->cpu_quota);
         quota < least && !atomic_compare_exchange_weak(&shared->cpu_quota, &least, (int)quota);) {
    }
}

/* The last rank to arrive does this, with every rank's limits in the table. */
static void complete_machine(rendezvous *self) {
    table *shared = self->table;
    cr_machine *machine = &shared->machine;
    size_t cpus = 0;
    for (int word = 0; word < MOST_CPUS / 64; word++)
        cpus += (size_t)__builtin_popcountll(shared->cpus[word]);
    cpus = cr_max(1, cr_min(cpus, (size_t)shared->cpu_quota));
    /* Threads share the GIL, so they wait as if they shared one CPU. */
    if (!self->session->placement.is_thread)
        machine->cpus = cr_assumed_cpus() > 0 ? cr_assumed_cpus() : (int)cpus;
    machine->single_copy = !shared->no_single_copy;
    machine->quick_copy = !shared->no_quick_copy;
    /* A pipeline along the topology needs its stages to run at the same time. */
    if (machine->topology.described || cr_oversubscribed(machine))
        return;
    int first_cpu[CR_MAX_RANKS], last_cpu[CR_MAX_RANKS];
    for (int rank = 0; rank < self->size; rank++) {
        first_cpu[rank] = shared->ranks[rank].first_cpu;
        last_cpu[rank] = shared->ranks[rank].last_cpu;
    }
    cr_topology_read(&machine->topology, self->size, first_cpu, last_cpu, CR_CPUS_FOLDER);
}

/* Returns how many ranks had arrived before. */
static int arrive(rendezvous *self) {
    table *shared = self->table;
    int arena = self->session->arena;
    if (arena < 0 || !cr_set_lock(arena, F_WRLCK, (size_t)cr_rank_byte(self->rank), 1))
        atomic_store(&shared->arena_unreachable, true);
    if (!self->machine->single_copy)
        atomic_store(&shared->no_single_copy, true);
    if (!self->machine->quick_copy)
        atomic_store(&shared->no_quick_copy, true);
    add_cpus(shared, &shared->ranks[self->rank]);
    atomic_store(&shared->last_arrival, cr_now());
    atomic_store(&shared->ranks[self->rank].arrived, true);
    int before = atomic_fetch_add(&shared->arrivals, 1);
    if (before == self->size - 1) {
        complete_machine(self);
        unlink(self->path);
        decide(shared, COMPLETE, 0);
    }
    return before;
}

/* A rank that has arrived and gone, or that the launcher has seen end; else -1. */
static int find_lost_rank(const rendezvous *self) {
    for (int rank = 0; rank < self->size; rank++)
        if (rank != self->rank && atomic_load(&self->table->ranks[rank].arrived) &&
            cr_unlocked(self->session->segment, (size_t)cr_rank_byte(rank), 1))
            return rank;
    return cr_board_first_ended(self->session->board, self->size);
}

static bool explain_failure(const rendezvous *self, uint32_t outcome) {
    const cr_session *session = self->session;
    int rank = (int)(outcome / OUTCOME_KINDS), returncode, absent[CR_MAX_RANKS];
    cr_text text = CR_TEXT_IN(self->error->text);
    if (outcome % OUTCOME_KINDS == LOST_A_RANK) {
        self->error->kind = CR_ERROR_PEER_LOST;
        cr_append(&text, "init needs rank %d, which ", rank);
        if (cr_board_blame(session->board, self->rank, rank, true, &returncode))
            cr_append_exit(&text, returncode);
        else
            cr_append(&text, "died or gave up");
        return false;
    }
    self->error->kind = CR_ERROR_TIMEOUT;
    if (rank == self->rank)
        cr_append(&text, "init timed out after %g s", (double)session->options.timeout / 1e9);
    else
        cr_append(&text, "init timed out on rank %d", rank);
    size_t count = 0;
    for (int other = 0; other < self->size; other++)
        if (!atomic_load(&self->table->ranks[other].arrived))
            absent[count++] = other;
    if (count) {
        cr_append(&text, " waiting for ");
        cr_append_ranks(&text, absent, count);
    }
    return false;
}

/* One rank in each interval looks for lost ranks on behalf of all. Later arrivals sleep longer, so the job's
 * wake-ups hardly grow with its size. */
static bool await_others(rendezvous *self, int earlier_arrivals) {
    table *shared = self->table;
    uint64_t nap = cr_min(CHECK_INTERVAL * (uint64_t)(1 + earlier_arrivals / 4), LONGEST_SLEEP);
    uint32_t outcome;
    while ((outcome = atomic_load(&shared->outcome)) == WAITING) {
        uint64_t now = cr_now();
        int lost = cr_take_turn(&shared->checked_at, now, CHECK_INTERVAL) ? find_lost_rank(self) : -1;
        if (lost >= 0 || now >= self->deadline) {
            decide(shared, lost >= 0 ? LOST_A_RANK : TIMED_OUT, lost >= 0 ? lost : self->rank);
            continue;
        }
        cr_futex_wait(&shared->outcome, WAITING, cr_min(nap, self->deadline - now));
        if (interrupted(self)) {
            decide(shared, LOST_A_RANK, self->rank);
            return false;
        }
    }
    return outcome == COMPLETE || explain_failure(self, outcome);
}

bool cr_rendezvous(cr_session *session, cr_machine *machine, cr_error *error) {
    rendezvous self = {.session = session,
                       .machine = machine,
                       .error = error,
                       .rank = session->placement.rank,
                       .size = session->placement.size,
                       .deadline = cr_deadline_after(session->options.timeout)};
    cr_segment_path(&session->placement, session->options.binding, self.path);
    bool entered = enter(&self), opened = session->segment >= 0;
    bool joined = entered && await_others(&self, arrive(&self));
    if (joined)
        *machine = self.table->machine;
    if (joined && (session->arena_in_shm = self.table->arena_unreachable)) {
        cr_set_lock(session->segment, F_UNLCK, CR_GUARD_BYTE, 1);
        session->segment = atomic_exchange(&session->arena, session->segment);
    }
    release_segment(&self);
    if (!joined && opened)
        cr_segment_remove_if_unused(self.path);
    return joined;
}

int cr_rendezvous_inspect(int fd, bool arrived[CR_MAX_RANKS], uint64_t *last_arrival) {
    table header;
    arrival ranks[CR_MAX_RANKS] = {0};
    if (pread(fd, &header, sizeof header, TABLE_OFFSET) != sizeof header ||
        memcmp(header.magic, MAGIC, sizeof MAGIC) || (unsigned)header.machine.ranks > CR_MAX_RANKS ||
        pread(fd, ranks, sizeof ranks, TABLE_OFFSET + offsetof(table, ranks)) < 0)
        return 0;
    for (int rank = 0; rank < header.machine.ranks; rank++)
        arrived[rank] = ranks[rank].arrived;
    *last_arrival = header.last_arrival;
    return header.machine.ranks;
}
