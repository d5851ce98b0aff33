/* Memory that other ranks can map, and MPI_Alloc_mem (MPI 4.1, section 9.2). */
#include <errno.h>
#include <search.h>

#include "mpi/windows/window.h"

#define GUARD_SPINS 100
/* A block of the heap takes whole pages, so only this many of the program's may be smaller than one. */
#define MOST_SMALL_BLOCKS 1024

void *allocate_shared(size_t bytes) {
    void *block = cr_process_heap() ? cr_heap_allocate(cr_process_heap(), bytes) : NULL;
    if (!block)
        fail(MPI_ERR_NO_MEM, "cannot allocate %zu bytes of shared memory", bytes);
    return block;
}

void free_shared(void *block) {
    if (block)
        cr_heap_free(cr_heap_holding(block), block);
}

region region_at(void *address, MPI_Aint bytes) {
    uint64_t offset;
    bool shared = cr_process_heap() && cr_heap_find(cr_process_heap(), address, &offset);
    return (region){address, bytes, shared ? offset : NOT_IN_HEAP};
}

char *map_region(const window *self, int rank, region where) {
    if (rank == self->comm->rank)
        return where.address;
    return where.offset == NOT_IN_HEAP ? NULL
                                       : cr_peer_memory(self->comm->core.session, session_rank_of(self, rank),
                                                        where.offset, (size_t)where.bytes);
}

char *map_target(window *self, int rank) {
    target *peer = &self->targets[rank];
    char *mapped = atomic_load_explicit(&peer->mapped, memory_order_acquire);
    if (!mapped && (mapped = map_region(self, rank, peer->memory)))
        atomic_store_explicit(&peer->mapped, mapped, memory_order_release);
    return mapped;
}

void init_guard(pthread_mutex_t *guard) {
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    if (pthread_mutex_init(guard, &kind)) { /* emulators lack robust futexes */
        pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_STALLED);
        pthread_mutex_init(guard, &kind);
    }
    pthread_mutexattr_destroy(&kind);
}

bool take_guard(pthread_mutex_t *guard) {
    int outcome = pthread_mutex_trylock(guard);
    for (int spins = 0; outcome == EBUSY; spins++) {
        cr_relax();
        outcome = spins < GUARD_SPINS ? pthread_mutex_trylock(guard) : pthread_mutex_lock(guard);
    }
    if (outcome == EOWNERDEAD)
        pthread_mutex_unlock(guard); /* which leaves it unusable, so that all other ranks learn of it too */
    return !outcome ||
           fail(MPI_ERR_PROC_ABORTED, "a rank died in the middle of an access to the same target");
}

/* MPI_Alloc_mem */

typedef struct {
    void *address;
    bool small; /* and in the heap */
} allocation;

static pthread_mutex_t allocation_lock = PTHREAD_MUTEX_INITIALIZER;
static void *allocations;
static _Atomic int small_blocks;

static int by_address(const void *left, const void *right) {
    uintptr_t a = (uintptr_t)((const allocation *)left)->address,
              b = (uintptr_t)((const allocation *)right)->address;
    return (a > b) - (a < b);
}

static void discard(allocation *self) {
    small_blocks -= self->small;
    if (cr_heap_holding(self->address))
        free_shared(self->address);
    else
        free(self->address);
    free(self);
}

/* Private memory will do too. A window on it is only slower. */
static bool allocate_for_program(size_t bytes, size_t alignment, void **address) {
    allocation *self = allocate(1, sizeof *self);
    if (!self)
        return false;
    bool small = bytes < cr_page_bytes();
    if (alignment <= cr_page_bytes() && (!small || small_blocks < MOST_SMALL_BLOCKS))
        self->address = allocate_shared(bytes);
    small_blocks += self->small = small && self->address;
    bool made = self->address || !posix_memalign(&self->address, alignment, cr_max(bytes, 1));
    pthread_mutex_lock(&allocation_lock);
    made = made && tsearch(self, &allocations, by_address);
    pthread_mutex_unlock(&allocation_lock);
    if (made)
        *address = self->address;
    else
        discard(self);
    return made || fail(MPI_ERR_NO_MEM, "cannot allocate %zu bytes", bytes);
}

static size_t alignment_in(MPI_Info hints) {
    char value[MPI_MAX_INFO_VAL + 1];
    size_t wanted = get_hint(hints, "mpi_minimum_memory_alignment", value) ? strtoul(value, NULL, 10) : 0;
    return wanted & (wanted - 1) ? 16 : cr_max(wanted, 16);
}

API int MPI_Alloc_mem(MPI_Aint bytes, MPI_Info hints, void *address) {
    return RESULT(NO_HANDLE, check_hints(hints) &&
                                 (bytes >= 0 || fail(MPI_ERR_ARG, "the size is negative: %ld", bytes)) &&
                                 allocate_for_program((size_t)bytes, alignment_in(hints), address));
}

API int MPI_Free_mem(void *address) {
    pthread_mutex_lock(&allocation_lock);
    allocation **node = tfind(&(allocation){.address = address}, &allocations, by_address),
               *found = node ? *node : NULL;
    if (found)
        tdelete(found, &allocations, by_address);
    pthread_mutex_unlock(&allocation_lock);
    bool known = node;
    if (known)
        discard(found);
    return RESULT(NO_HANDLE, known || !address ||
                                 fail(MPI_ERR_BASE, "%p is not from MPI_Alloc_mem, or was freed", address));
}
