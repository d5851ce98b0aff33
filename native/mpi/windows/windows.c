/* Making and freeing windows (MPI 4.1, section 12.2).
 *
 * An allocated window is a block in each rank's shared heap, and a shared window one block in that of rank 0.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "mpi/windows/window.h"

window *find_window(MPI_Win handle) {
    window *self = object_with(handle, MPI_WIN_NULL);
    return self && self->comm->core.session ? self : find_own_window(handle);
}

bool window_attribute(window *self, int key, void **value) {
    static int model = MPI_WIN_UNIFIED;
    target *own = &self->targets[self->comm->rank];
    switch (key) {
    case MPI_WIN_BASE:
        return *value = own->memory.address, true;
    case MPI_WIN_SIZE:
        return *value = &own->memory.bytes, true;
    case MPI_WIN_DISP_UNIT:
        return *value = &own->unit, true;
    case MPI_WIN_CREATE_FLAVOR:
        return *value = &self->flavor, true;
    case MPI_WIN_MODEL:
        return *value = &model, true;
    default:
        return false;
    }
}

static void unmap_block(window *self) {
    if (!self->borrowed)
        return;
    munmap(self->borrowed, self->borrowed_bytes);
    for (target *peer = self->targets; peer < self->targets + self->comm->local.size; peer++) {
        peer->memory = (region){.offset = NOT_IN_HEAP};
        peer->mapped = NULL;
    }
    self->borrowed = NULL;
}

static void destroy_window(void *object) {
    window *self = object;
    unmap_block(self);
    if (self->control && self->comm->rank == 0)
        free_shared(self->control);
    free_shared(self->block);
    free_shared(self->attached);
    release_info(self->hints);
    release(self->comm);
}

static size_t control_bytes(int size) {
    return sizeof(window_control) + (size_t)size * (sizeof(rank_record) + FLAG_ROW_BYTES(size));
}

/* A forked child shares it. */
static bool allocate_block(window *self, size_t bytes, cr_heap_address *address) {
    return cr_process_heap() && (self->block = cr_heap_allocate_common(cr_process_heap(), bytes, address));
}

/* Sets up this rank's part. Returns an error class. */
static int prepare(window *self, target *own) {
    int size = self->comm->local.size;
    if (own->memory.bytes < 0)
        return MPI_ERR_SIZE;
    if (own->unit <= 0)
        return MPI_ERR_DISP;
    if (self->flavor == MPI_WIN_FLAVOR_ALLOCATE && own->memory.bytes) {
        if (!allocate_block(self, (size_t)own->memory.bytes, &(cr_heap_address){0}))
            return MPI_ERR_NO_MEM;
        own->memory.address = self->block;
    }
    own->memory = region_at(own->memory.address, own->memory.bytes);
    bool private =
        self->flavor == MPI_WIN_FLAVOR_DYNAMIC ||
        (self->flavor == MPI_WIN_FLAVOR_CREATE && own->memory.bytes && own->memory.offset == NOT_IN_HEAP);
    if (private && size > 1 && !open_mailbox(&own->mailbox))
        return MPI_ERR_OTHER;
    if (self->comm->rank == 0) {
        if (!(self->control = allocate_shared(control_bytes(size))))
            return MPI_ERR_NO_MEM;
        for (int rank = 0; rank < size; rank++)
            init_guard(&self->control->ranks[rank].guard);
        own->control = region_at(self->control, 0).offset;
    }
    return MPI_SUCCESS;
}

static bool check_prepared(const window *self) {
    for (int rank = 0; rank < self->comm->local.size; rank++) {
        const target *peer = &self->targets[rank];
        if (peer->refusal == MPI_ERR_SIZE)
            return fail(MPI_ERR_SIZE, "rank %d asks for %ld bytes", rank, peer->memory.bytes);
        if (peer->refusal == MPI_ERR_DISP)
            return fail(MPI_ERR_DISP, "the displacement unit of rank %d is not a positive int", rank);
        if (peer->refusal)
            return fail(peer->refusal, "rank %d lacks the %s for a window of %ld bytes", rank,
                        peer->refusal == MPI_ERR_NO_MEM ? "shared memory" : "thread or memory",
                        peer->memory.bytes);
    }
    return true;
}

/* `*mapped` says whether this rank could map the block. */
static bool share_block(window *self, communicator *parent, const char *name, bool *mapped) {
    target *end = self->targets + parent->local.size;
    MPI_Aint bytes = 0;
    for (const target *peer = self->targets; peer < end; peer++)
        if (__builtin_add_overflow(bytes, peer->memory.bytes, &bytes))
            return fail(MPI_ERR_SIZE, "rank %td asks for %ld bytes", peer - self->targets,
                        peer->memory.bytes);
    cr_heap_address address = {.offset = NOT_IN_HEAP};
    self->borrowed_bytes = cr_max((size_t)bytes, 1);
    if (parent->rank == 0 && !allocate_block(self, self->borrowed_bytes, &address))
        address.offset = NOT_IN_HEAP;
    if (!broadcast_bytes(parent, name, &address, sizeof address, 0))
        return false;
    if (address.offset == NOT_IN_HEAP)
        return fail(MPI_ERR_NO_MEM, "cannot allocate %ld bytes of shared memory", bytes);
    char *next =
        parent->rank ? self->borrowed = cr_heap_map_common(&address, self->borrowed_bytes) : self->block;
    *mapped = next;
    for (target *peer = self->targets; *mapped && peer < end; next += peer++->memory.bytes)
        peer->mapped = peer->memory.address = next;
    return true;
}

/* Every rank sees all arguments and all outcomes, so they succeed or fail together. */
static bool connect_ranks(window *self, communicator *parent, const char *name, const target *own) {
    int size = parent->local.size;
    bool mapped = true;
    if (!all_gather_bytes(parent, name, own, self->targets, sizeof *own) || !check_prepared(self) ||
        (self->flavor == MPI_WIN_FLAVOR_SHARED && !share_block(self, parent, name, &mapped)))
        return false;
    region control = {(char *)self->control, (MPI_Aint)control_bytes(size), self->targets->control};
    mapped &= (self->control = (window_control *)map_region(self, 0, control)) != NULL;
    bool *all = allocate((size_t)size, sizeof *all);
    bool valid = all && all_gather_bytes(parent, name, &mapped, all, sizeof mapped);
    for (int rank = 0; valid && rank < size; rank++)
        valid = all[rank] ||
                fail(MPI_ERR_RMA_SHARED, "the system does not let rank %d map the memory of rank 0", rank);
    free(all);
    return valid;
}

/* `*base` is the program's memory, or receives the allocated memory. */
static bool create(const char *name, int flavor, void **base, MPI_Aint bytes, MPI_Aint unit, MPI_Info hints,
                   MPI_Comm parent_handle, MPI_Win *handle) {
    communicator *parent = check_hints(hints) ? find_intracomm(parent_handle) : NULL;
    window *self = parent
                       ? object_new(MPI_WIN_NULL, sizeof *self + (size_t)parent->local.size * sizeof(target),
                                    destroy_window)
                       : NULL;
    if (self && (self->comm = duplicate_privately(parent)) && copy_info(hints, &self->hints)) {
        target own = {.memory = {flavor == MPI_WIN_FLAVOR_CREATE ? *base : NULL, bytes, NOT_IN_HEAP},
                      .mailbox = NOT_IN_HEAP,
                      .unit = unit < 0 || unit > INT_MAX ? 0 : (int)unit,
                      .pid = getpid()};
        self->flavor = flavor;
        own.refusal = prepare(self, &own);
        if (order_memory() && connect_ranks(self, parent, name, &own)) {
            *base = self->targets[parent->rank].memory.address;
            return give_handle(self, handle);
        }
    }
    release(self);
    return false;
}

API int MPI_Win_create_dynamic(MPI_Info hints, MPI_Comm comm, MPI_Win *handle) {
    return RESULT(comm, create(__func__, MPI_WIN_FLAVOR_DYNAMIC, &(void *){0}, 0, 1, hints, comm, handle));
}

/* MPI_PROC_NULL stands for the first rank that has memory. Memory that cannot be mapped has no bytes. */
static bool query(window *self, int rank, MPI_Aint *bytes, int *unit, void **base) {
    if (self && self->flavor == MPI_WIN_FLAVOR_DYNAMIC)
        return fail(MPI_ERR_RMA_FLAVOR, "a dynamic window has no shared memory");
    for (int other = 0; self && rank == MPI_PROC_NULL; other++)
        if (self->targets[other].memory.bytes || other == self->comm->local.size - 1)
            rank = other;
    const target *peer = find_target(self, rank);
    /* A forked child could not map anything. */
    if (!peer || (self->flavor != MPI_WIN_FLAVOR_SHARED && rank != self->comm->rank && !check_initialized()))
        return false;
    *base = map_target(self, rank);
    *bytes = *base ? peer->memory.bytes : 0;
    *unit = peer->unit;
    size_t before = (uintptr_t)*base % cr_page_bytes();
    if (*bytes && self->flavor != MPI_WIN_FLAVOR_SHARED && rank != self->comm->rank)
        madvise((char *)*base - before, before + (size_t)*bytes,
                MADV_DOFORK); /* or a child would crash on it */
    return true;
}

#define WINDOW_FUNCTIONS(suffix, Unit)                                                                       \
    API int MPI_Win_create##suffix(void *base, MPI_Aint bytes, Unit unit, MPI_Info hints, MPI_Comm comm,     \
                                   MPI_Win *handle) {                                                        \
        return RESULT(                                                                                       \
            comm, create("MPI_Win_create", MPI_WIN_FLAVOR_CREATE, &base, bytes, unit, hints, comm, handle)); \
    }                                                                                                        \
    API int MPI_Win_allocate##suffix(MPI_Aint bytes, Unit unit, MPI_Info hints, MPI_Comm comm, void *base,   \
                                     MPI_Win *handle) {                                                      \
        return RESULT(comm, create("MPI_Win_allocate", MPI_WIN_FLAVOR_ALLOCATE, base, bytes, unit, hints,    \
                                   comm, handle));                                                           \
    }                                                                                                        \
    API int MPI_Win_allocate_shared##suffix(MPI_Aint bytes, Unit unit, MPI_Info hints, MPI_Comm comm,        \
                                            void *base, MPI_Win *handle) {                                   \
        return RESULT(comm, create("MPI_Win_allocate_shared", MPI_WIN_FLAVOR_SHARED, base, bytes, unit,      \
                                   hints, comm, handle));                                                    \
    }                                                                                                        \
    API int MPI_Win_shared_query##suffix(MPI_Win handle, int rank, MPI_Aint *bytes, Unit *unit,              \
                                         void *base) {                                                       \
        int narrow;                                                                                          \
        if (!query(find_window(handle), rank, bytes, &narrow, base))                                         \
            return RAISE(handle);                                                                            \
        *unit = narrow;                                                                                      \
        return MPI_SUCCESS;                                                                                  \
    }

WINDOW_FUNCTIONS(, int)
WINDOW_FUNCTIONS(_c, MPI_Aint)

static bool check_no_epoch(const window *self) {
    return !(self->exposure.ranks || self->access.ranks || holds_a_lock(self)) ||
           fail(MPI_ERR_RMA_SYNC, "the window is still locked, or in an epoch");
}

API int MPI_Win_free(MPI_Win *handle) {
    window *self = find_own_window(*handle);
    if (!self || !check_no_epoch(self) || !delete_attributes(&self->head))
        return RAISE(*handle);
    unmap_block(self); /* first, so that rank 0 can give the pages back */
    return RESULT(*handle,
                  barrier(self->comm, __func__) && order_memory() && free_handle(self, handle, MPI_WIN_NULL));
}

API int MPI_Win_get_group(MPI_Win handle, MPI_Group *result) {
    const window *self = find_own_window(handle);
    return RESULT(handle, self && give_group_of(self->comm, self->comm->local, result));
}

API int MPI_Win_set_info(MPI_Win handle, MPI_Info hints) {
    const window *self = find_own_window(handle);
    return RESULT(handle, self && check_hints(hints) && merge_info(hints, self->hints));
}

API int MPI_Win_get_info(MPI_Win handle, MPI_Info *hints) {
    const window *self = find_own_window(handle);
    return RESULT(handle, self && copy_info(self->hints, hints));
}

API int MPI_Win_set_name(MPI_Win handle, const char *name) {
    return RESULT(handle, set_name((object *)find_own_window(handle), name));
}

API int MPI_Win_get_name(MPI_Win handle, char *name, int *length) {
    if (handle == MPI_WIN_NULL)
        return RESULT(handle, get_name(&(object){0}, "MPI_WIN_NULL", name, length));
    return RESULT(handle, get_name((object *)find_own_window(handle), "", name, length));
}
