/* The caches: one for each core and one for each domain, all unbounded. Only shared memory is modelled.
 *
 * A core that touches a line it does not hold fetches it: from its own domain if a core there holds it, and
 * otherwise from the domain of the line's last writer. A write leaves the writer as the only holder. */
#include "count/model.h"

#define LINE_BYTES 64
#define PAGE_BYTES 4096

typedef struct {
    uint32_t writer;     /* its rank plus one; 0 if the line was never written */
    uint32_t written_at; /* the writer's clock */
    uint64_t holders[];  /* a bit for each rank */
} line;

static const cr_topology *topology;
static char *arena, *lines;
static size_t arena_bytes, words, pages_reserved;
static bool *reserved;
static uint64_t domain_members[UINT8_MAX + 1][CR_MAX_RANKS / 64];
static int core;
static traffic counts;
/* A core's clock is the longest chain of transfers that it has waited for. Independent fetches overlap. */
static uint32_t clocks[CR_MAX_RANKS], started_at;

char *open_arena(const cr_machine *machine, size_t bytes) {
    topology = &machine->topology;
    words = ((size_t)machine->ranks + 63) / 64;
    for (int rank = 0; rank < machine->ranks; rank++)
        domain_members[topology->domains[rank]][rank / 64] |= (uint64_t)1 << rank % 64;
    lines = allocate(bytes / LINE_BYTES * (sizeof(line) + words * sizeof(uint64_t)));
    reserved = allocate(bytes / PAGE_BYTES);
    arena_bytes = bytes;
    return arena = allocate(bytes);
}

void run_as(int rank) {
    core = rank;
}

static void fetch(const line *state) {
    bool in_domain = false;
    for (size_t word = 0; word < words; word++)
        in_domain |= (state->holders[word] & domain_members[topology->domains[core]][word]) != 0;
    counts.transfers++;
    counts.between_domains += !in_domain;
    counts.between_sockets += !in_domain && topology->sockets[state->writer - 1] != topology->sockets[core];
    clocks[core] = (uint32_t)cr_max(clocks[core], cr_max(state->written_at, started_at) + 1);
}

static void touch(line *state, bool writes) {
    size_t own_word = (size_t)core / 64;
    uint64_t own_bit = (uint64_t)1 << core % 64, others = 0;
    bool held = state->holders[own_word] & own_bit;
    if (!held && state->writer)
        fetch(state);
    for (size_t word = 0; writes && word < words; word++) {
        others |= state->holders[word] & ~(word == own_word ? own_bit : 0);
        state->holders[word] = 0;
    }
    state->holders[own_word] |= own_bit;
    counts.invalidations += held && others;
    if (writes) {
        state->writer = (uint32_t)core + 1;
        state->written_at = clocks[core];
    }
}

void observe(const volatile void *address, size_t bytes, bool writes) {
    size_t start = (uintptr_t)address - (uintptr_t)arena;
    if (start >= arena_bytes || !bytes)
        return;
    for (size_t index = start / LINE_BYTES; index <= (start + bytes - 1) / LINE_BYTES; index++) {
        if (!reserved[index * LINE_BYTES / PAGE_BYTES])
            fail("rank %d touches byte %zu of the arena, which is not reserved", core, start);
        touch((line *)(lines + index * (sizeof(line) + words * sizeof(uint64_t))), writes);
    }
}

traffic take_traffic(void) {
    uint32_t latest = started_at;
    for (int rank = 0; rank < CR_MAX_RANKS; rank++)
        latest = (uint32_t)cr_max(latest, clocks[rank]);
    traffic taken = counts;
    taken.chain = latest - started_at;
    counts = (traffic){0};
    started_at = latest;
    return taken;
}

size_t reserved_bytes(void) {
    return pages_reserved * PAGE_BYTES;
}

/* The linker puts these two in place of the system's, so that all ranks see the arena at one address. */
void *__wrap_cr_map(int fd, uint64_t offset, size_t bytes) {
    (void)fd;
    return offset + bytes <= arena_bytes ? arena + offset : NULL;
}

bool __wrap_cr_reserve(int fd, uint64_t offset, size_t bytes) {
    (void)fd;
    for (size_t page = offset / PAGE_BYTES; page * PAGE_BYTES < offset + bytes; page++) {
        pages_reserved += !reserved[page];
        reserved[page] = true;
    }
    return true;
}
