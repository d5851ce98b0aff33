/* Put, get and the accumulations (MPI 4.1, section 12.3).
 *
 * An accumulation holds its target's guard. That makes it atomic for every type, size and kind of memory. */
#include "kernels/float_mode.h"
#include "mpi/collectives/operator.h"
#include "mpi/windows/window.h"

#define CHUNK_BYTES ((size_t)16 << 10) /* of data that passes through the stack */

/* A buffer argument, before it is checked. The target's address is its displacement. */
typedef struct {
    const void *address;
    MPI_Count count;
    MPI_Datatype type;
} argument;

/* The target's side of a call. Its data has addresses of this process if it is mapped, else the target's. */
typedef struct {
    window *window;
    int rank;
    bool mapped;
    buffer data;
} far_side;

static inline bool open_argument(buffer *self, argument given) {
    return open_buffer(self, given.address, given.count, given.type);
}

static inline bool check_epoch(const window *self, const target *peer, int rank) {
    return self->locked_all || peer->held || peer->started ||
           atomic_load_explicit(&self->fenced, memory_order_relaxed) ||
           fail(MPI_ERR_RMA_SYNC, "no fence, lock or MPI_Win_start has opened an access to rank %d", rank);
}

/* Gives the data its address, once it is known to lie in the window. */
static inline bool locate(far_side *self, const target *peer, MPI_Aint displacement) {
    buffer *data = &self->data;
    bool dynamic = self->window->flavor == MPI_WIN_FLAVOR_DYNAMIC;
    __int128 start = (__int128)displacement * peer->unit,
             along = (__int128)(data->count - 1) * data->type->extent;
    __int128 low = start + data->type->true_lower + (along < 0 ? along : 0);
    __int128 high = low + (along < 0 ? -along : along) + data->type->true_extent;
    if (displacement < 0 && !dynamic)
        return fail(MPI_ERR_DISP, "the displacement is negative: %ld", displacement);
    if (dynamic && (low < 0 || high > LONG_MAX))
        return fail(MPI_ERR_RMA_RANGE, "rank %d has attached no memory at %#lx", self->rank, displacement);
    if (!dynamic && (low < 0 || high > peer->memory.bytes))
        return fail(MPI_ERR_RMA_RANGE,
                    "bytes %.0Lf to %.0Lf are not all in the window of rank %d, which has %ld",
                    (long double)low, (long double)high, self->rank, peer->memory.bytes);
    data->address = displaced(peer->memory.address, (MPI_Aint)start);
    char *mapped = atomic_load_explicit(&peer->mapped, memory_order_acquire);
    if (dynamic && !find_attached(self->window, self->rank, data, (MPI_Aint)low, (MPI_Aint)high, &mapped))
        return false;
    if (!dynamic && !mapped)
        mapped = map_target(self->window, self->rank);
    self->mapped = mapped || self->rank == self->window->comm->rank;
    if (mapped)
        data->address = displaced(mapped, (MPI_Aint)(dynamic ? start - low : start));
    return true;
}

/* The data is empty for MPI_PROC_NULL. */
static inline bool open_far_side(far_side *self, window *found, int rank, argument given, bool reads) {
    self->window = found;
    self->rank = rank;
    if (!found || !open_buffer(&self->data, found, rank == MPI_PROC_NULL ? 0 : given.count, given.type))
        return false;
    if (rank == MPI_PROC_NULL)
        return true;
    const target *peer = find_target(found, rank);
    note_poll(found, reads ? ((uint64_t)given.address << 20) + (uint64_t)rank + 1 : 0);
    return peer && check_epoch(found, peer, rank) &&
           (!self->data.bytes || locate(self, peer, (MPI_Aint)given.address));
}

static inline bool check_fits(const buffer *from, const char *from_name, const buffer *to,
                              const char *to_name) {
    return from->bytes <= to->bytes ||
           fail(MPI_ERR_TRUNCATE, "the %s has %zu bytes of data, but the %s only %zu", from_name, from->bytes,
                to_name, to->bytes);
}

static bool move_part(const far_side *far, bool writes, size_t first, size_t bytes, char *packed) {
    if (!far->mapped)
        return move_remote(far->window, far->rank, writes, &far->data, first, bytes, packed);
    if (writes)
        unpack_part(&far->data, first, bytes, packed);
    else
        pack_part(&far->data, first, bytes, packed);
    return true;
}

static CR_NOINLINE bool move_in_chunks(const far_side *far, bool writes, const buffer *near, size_t total) {
    char chunk[CHUNK_BYTES];
    for (size_t done = 0, bytes; (bytes = cr_min(total - done, sizeof chunk)); done += bytes) {
        if (writes)
            pack_part(near, done, bytes, chunk);
        if (!move_part(far, writes, done, bytes, chunk))
            return false;
        if (!writes)
            unpack_part(near, done, bytes, chunk);
    }
    return true;
}

static inline bool move(const far_side *far, bool writes, const buffer *near, size_t bytes) {
    if (!bytes)
        return true;
    if (!far->mapped || !is_contiguous(&far->data))
        return is_contiguous(near) ? move_part(far, writes, 0, bytes, first_byte(near))
                                   : move_in_chunks(far, writes, near, bytes);
    char *there = first_byte(&far->data);
    if (is_contiguous(near))
        memmove(writes ? there : first_byte(near), writes ? first_byte(near) : there, bytes);
    else if (writes)
        pack_part(near, 0, bytes, there);
    else
        unpack_part(near, 0, bytes, there);
    return true;
}

static bool put_or_get(MPI_Win handle, bool writes, argument origin, int rank, argument remote) {
    far_side far;
    buffer near;
    if (!open_far_side(&far, find_own_window(handle), rank, remote, !writes))
        return false;
    return rank == MPI_PROC_NULL || (open_argument(&near, origin) &&
                                     (writes ? check_fits(&near, "origin", &far.data, "target")
                                             : check_fits(&far.data, "target", &near, "origin")) &&
                                     move(&far, writes, &near, writes ? near.bytes : far.data.bytes));
}

/* Accumulations */

typedef struct {
    far_side far;
    buffer origin, result; /* either may be empty */
    cr_reduce_fn *kernel;  /* NULL to replace */
    const void *expected;  /* only replace this value, unless it is NULL */
} accumulation;

static inline void apply(cr_reduce_fn *kernel, char *current, const char *operand, size_t bytes) {
    if (kernel)
        cr_reduce_in_default_mode(kernel, &current, 1, (const char *[]){current, operand}, 2, bytes);
    else
        memmove(current, operand, bytes);
}

static CR_NOINLINE bool accumulate_in_chunks(const accumulation *self) {
    _Alignas(64) char current[CHUNK_BYTES], operand[CHUNK_BYTES];
    size_t changed = self->origin.bytes, total = self->result.bytes ? self->far.data.bytes : changed;
    size_t step = CHUNK_BYTES - (self->kernel ? CHUNK_BYTES % (size_t)self->far.data.type->basic->size : 0);
    for (size_t done = 0, bytes; (bytes = cr_min(total - done, step)); done += bytes) {
        size_t written = done < changed ? cr_min(bytes, changed - done) : 0;
        if ((self->kernel || self->result.bytes) && !move_part(&self->far, false, done, bytes, current))
            return false;
        if (self->expected && memcmp(current, self->expected, bytes))
            written = 0;
        if (written)
            pack_part(&self->origin, done, written, operand);
        if (self->result.bytes)
            unpack_part(&self->result, done, bytes, current);
        if (written) {
            apply(self->kernel, current, operand, written);
            if (!move_part(&self->far, true, done, written, current))
                return false;
        }
    }
    return true;
}

static inline bool accumulate(const accumulation *self) {
    const far_side *far = &self->far;
    pthread_mutex_t *guard = &far->window->control->ranks[far->rank].guard;
    if (!take_guard(guard))
        return false;
    show_order();
    bool done = true;
    /* Programs pass one variable as both operand and result, which only the chunks allow for. */
    if (far->mapped && is_contiguous(&far->data) && is_contiguous(&self->origin) &&
        is_contiguous(&self->result) && self->origin.address != self->result.address) {
        char *there = first_byte(&far->data);
        bool changes =
            self->origin.bytes && !(self->expected && memcmp(there, self->expected, far->data.bytes));
        if (self->result.bytes)
            memmove(first_byte(&self->result), there, far->data.bytes);
        if (changes)
            apply(self->kernel, there, first_byte(&self->origin), self->origin.bytes);
    } else {
        done = accumulate_in_chunks(self);
    }
    show_order();
    pthread_mutex_unlock(guard);
    return done;
}

static inline bool check_same_elements(const buffer *near, const buffer *far) {
    const datatype *own = near->type->basic, *other = far->type->basic;
    return !near->bytes || own == other || (own && other && own->arithmetic == other->arithmetic) ||
           fail(MPI_ERR_TYPE, "the buffer is made of %s, but the target's data of %s",
                own ? own->label : "several types", other ? other->label : "several types");
}

static inline bool find_kernel(accumulation *self, MPI_Op op) {
    reducer how = {0};
    bool valid = op == MPI_REPLACE || op == MPI_NO_OP ||
                 (find_reducer(&how, op, self->far.data.type) &&
                  (how.kernel || fail(MPI_ERR_OP, "a one-sided call needs a predefined reduction")));
    self->kernel = how.kernel;
    return valid;
}

/* `result` is NULL in a call that fetches nothing. */
static bool fetch_and_accumulate(MPI_Win handle, argument origin, const argument *result, int rank,
                                 argument remote, MPI_Op op, const void *expected) {
    accumulation call;
    const buffer *far = &call.far.data;
    call.origin = call.result = (buffer){.type = find_type(MPI_BYTE)};
    call.expected = expected;
    if (!open_far_side(&call.far, find_own_window(handle), rank, remote, result))
        return false;
    if (rank == MPI_PROC_NULL)
        return true;
    if (op != MPI_NO_OP &&
        !(open_argument(&call.origin, origin) && check_fits(&call.origin, "origin", far, "target")))
        return false;
    if (result &&
        !(open_argument(&call.result, *result) && check_fits(far, "target", &call.result, "result")))
        return false;
    if (!far->bytes)
        return true;
    if (expected && !(far->type->label && far->type->elements == 1))
        return fail(MPI_ERR_TYPE, "a comparison needs a predefined type of one number");
    return check_same_elements(&call.origin, far) && check_same_elements(&call.result, far) &&
           find_kernel(&call, op) && accumulate(&call);
}

API int MPI_Fetch_and_op(const void *origin, void *result, MPI_Datatype type, int rank, MPI_Aint displacement,
                         MPI_Op op, MPI_Win handle) {
    return RESULT(handle,
                  fetch_and_accumulate(handle, (argument){origin, 1, type}, &(argument){result, 1, type},
                                       rank, (argument){(void *)displacement, 1, type}, op, NULL));
}

API int MPI_Compare_and_swap(const void *origin, const void *expected, void *result, MPI_Datatype type,
                             int rank, MPI_Aint displacement, MPI_Win handle) {
    return RESULT(
        handle,
        (expected || rank == MPI_PROC_NULL || fail(MPI_ERR_BUFFER, "the value to compare with is null")) &&
            fetch_and_accumulate(handle, (argument){origin, 1, type}, &(argument){result, 1, type}, rank,
                                 (argument){(void *)displacement, 1, type}, MPI_REPLACE, expected));
}

/* The other exported functions. C is the type of a count. */

#define BUFFER(name, C) void *name, C name##_count, MPI_Datatype name##_type
#define TARGET(C) int rank, MPI_Aint displacement, C remote_count, MPI_Datatype remote_type
#define GIVEN(name)                                                                                          \
    (argument) {                                                                                             \
        name, name##_count, name##_type                                                                      \
    }
#define AT_TARGET                                                                                            \
    rank, (argument) {                                                                                       \
        (void *)displacement, remote_count, remote_type                                                      \
    }

#define FORMS(Name, name, suffix, work, ...)                                                                 \
    API int MPI_##Name##suffix(__VA_ARGS__, MPI_Win handle) {                                                \
        return RESULT(handle, work);                                                                         \
    }                                                                                                        \
    API int MPI_R##name##suffix(__VA_ARGS__, MPI_Win handle, MPI_Request *finished) {                        \
        return RESULT(handle, work && order_memory() && give_finished_request(NULL, finished));              \
    }

#define ACCESS_FUNCTIONS(suffix, C)                                                                          \
    FORMS(Put, put, suffix, put_or_get(handle, true, GIVEN(origin), AT_TARGET), const BUFFER(origin, C),     \
          TARGET(C))                                                                                         \
    FORMS(Get, get, suffix, put_or_get(handle, false, GIVEN(origin), AT_TARGET), BUFFER(origin, C),          \
          TARGET(C))                                                                                         \
    FORMS(Accumulate, accumulate, suffix,                                                                    \
          fetch_and_accumulate(handle, GIVEN(origin), NULL, AT_TARGET, op, NULL), const BUFFER(origin, C),   \
          TARGET(C), MPI_Op op)                                                                              \
    FORMS(Get_accumulate, get_accumulate, suffix,                                                            \
          fetch_and_accumulate(handle, GIVEN(origin), &GIVEN(result), AT_TARGET, op, NULL),                  \
          const BUFFER(origin, C), BUFFER(result, C), TARGET(C), MPI_Op op)

ACCESS_FUNCTIONS(, int)
ACCESS_FUNCTIONS(_c, MPI_Count)
