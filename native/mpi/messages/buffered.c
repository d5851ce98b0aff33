/* Buffered sends (MPI 4.1, section 3.6). A message is copied to memory of its own, and the attached buffer
 * only sets the limit for those. */
#include "mpi/messages/buffered.h"

/* The buffer of a communicator, a session or the process. */
typedef struct attached {
    object head;
    struct attached *next;
    uint64_t owner; /* the communicator's id, the session's handle, or 0 */
    void *address;
    size_t bytes;
    struct copy *copies; /* pending, newest first */
    size_t used;
} attached;

typedef struct copy {
    struct copy *next, **link;
    attached *buffer;
    request *send;
    size_t bytes;
    uint64_t number;
} copy;

#define ATTACHED_KIND 0x3c000000

/* Guards all of the above. Never held while calling the core, whose conditions take it. */
static cr_lock lock;
static attached *buffers;
static uint64_t copies_made;
static _Atomic bool ever_attached;

static attached **link_of(uint64_t owner) {
    attached **link = &buffers;
    while (*link && (*link)->owner != owner)
        link = &(*link)->next;
    return link;
}

static uint64_t owner_of_session(MPI_Session handle) {
    return (unsigned)handle;
}

/* A new reference, or NULL. */
static attached *buffer_of(uint64_t owner) {
    cr_take_lock(&lock);
    attached *found = retain(*link_of(owner));
    cr_unlock(&lock);
    return found;
}

static void forget_copy(void *saved) {
    copy *self = saved;
    cr_take_lock(&lock);
    if ((*self->link = self->next))
        self->next->link = self->link;
    self->buffer->used -= self->bytes;
    cr_unlock(&lock);
    release(self->buffer);
    free(self);
}

static bool take_room(copy *self) {
    attached *buffer = self->buffer;
    cr_take_lock(&lock);
    bool fits = buffer->address == MPI_BUFFER_AUTOMATIC || buffer->used + self->bytes <= buffer->bytes;
    if (fits) {
        buffer->used += self->bytes;
        self->number = ++copies_made;
        if ((self->next = buffer->copies))
            self->next->link = &self->next;
        *(self->link = &buffer->copies) = self;
    }
    cr_unlock(&lock);
    return fits;
}

static copy *new_copy(const communicator *comm, size_t bytes) {
    attached *buffer = buffer_of(comm->id);
    buffer = buffer ? buffer : comm->session ? buffer_of(owner_of_session(comm->session)) : NULL;
    buffer = buffer ? buffer : buffer_of(0);
    copy *self = buffer ? allocate(1, sizeof *self) : NULL;
    if (self) {
        *self = (copy){.buffer = buffer, .bytes = bytes};
        if (take_room(self) || (sweep_all_detached(), take_room(self)))
            return self;
    }
    if (self || !buffer)
        fail(MPI_ERR_BUFFER, "the message needs %zu bytes, but the attached buffer has %zu free of %zu",
             bytes, buffer ? buffer->bytes - buffer->used : 0, buffer ? buffer->bytes : 0);
    free(self);
    release(buffer);
    return NULL;
}

bool send_buffered(communicator *comm, const char *name, const message *what) {
    copy *room = new_copy(comm, what->data.bytes + MPI_BSEND_OVERHEAD);
    if (!room)
        return false;
    request *send = new_request(comm, name, 1);
    if (!keep_request(send, NULL, room, forget_copy, &(int){0}) ||
        !start_request(send, plan_message(&send->transfer, what, COPY), &(int){0}))
        return false;
    cr_take_lock(&lock);
    room->send = send;
    cr_unlock(&lock);
    detach_request(send);
    return true;
}

/* A wait for the sends that a buffer holds at its start. */
typedef struct {
    attached *buffer;
    uint64_t last;
    bool failed;
} flush;

static bool is_flushed(void *context, UNUSED int *member) {
    flush *self = context;
    bool flushed = true;
    cr_take_lock(&lock);
    for (const copy *each = self->buffer->copies; each && flushed; each = each->next) {
        if (each->number <= self->last && each->send) {
            flushed = cr_op_ended(&each->send->transfer.op);
            self->failed |= cr_op_failed(&each->send->transfer.op);
        }
    }
    cr_unlock(&lock);
    return flushed;
}

static bool report_flush(transfer *self, UNUSED MPI_Status *status) {
    return !((flush *)self->op.message.context)->failed ||
           fail(MPI_ERR_OTHER,
                "a buffered message could not be delivered, since its communicator has broken");
}

static void forget_flush(void *saved) {
    release(((flush *)saved)->buffer);
    free(saved);
}

/* Takes the reference to the buffer, which may be NULL. It waits unless there is a `handle`. */
static bool flush_buffer(attached *buffer, const char *name, MPI_Request *handle) {
    flush *state = buffer && buffer->copies ? allocate(1, sizeof *state) : NULL;
    if (!state) {
        bool empty = !buffer || !buffer->copies;
        release(buffer);
        return empty && (!handle || give_finished_request(NULL, handle));
    }
    cr_take_lock(&lock);
    *state = (flush){buffer, copies_made, false};
    /* In the session of the sends, whose progress then ends the wait at once. */
    request *newest = buffer->copies ? buffer->copies->send : NULL;
    communicator *comm = retain(newest ? newest->transfer.comm : &comm_self);
    cr_unlock(&lock);
    request *self = new_request(comm, name, 1);
    release(comm);
    if (!keep_request(self, NULL, state, forget_flush, &(int){0}))
        return false;
    self->transfer.finish = report_flush;
    plan_condition(&self->transfer, is_flushed, state, comm->local.first + comm->rank);
    if (handle)
        return start_request(self, true, handle);
    bool flushed = run(&self->transfer, true, NULL);
    free_request(self);
    sweep_all_detached();
    return flushed;
}

static bool attach(uint64_t owner, void *address, MPI_Count bytes) {
    bool automatic = address == MPI_BUFFER_AUTOMATIC;
    if (bytes < 0 && !automatic)
        return fail(MPI_ERR_ARG, "the size is negative: %lld", bytes);
    attached *self = object_new(ATTACHED_KIND, sizeof *self, holds_nothing);
    if (!self)
        return false;
    ever_attached = true;
    self->owner = owner;
    self->address = address;
    self->bytes = automatic ? 0 : (size_t)bytes;
    cr_take_lock(&lock);
    attached **link = link_of(owner);
    bool first = !*link;
    if (first)
        *link = self;
    cr_unlock(&lock);
    if (!first)
        release(self);
    return first || fail(MPI_ERR_BUFFER, "a buffer is attached already");
}

static attached *take_buffer(uint64_t owner) {
    cr_take_lock(&lock);
    attached **link = link_of(owner), *self = *link;
    if (self)
        *link = self->next;
    cr_unlock(&lock);
    return self;
}

void forget_buffer(uint64_t owner) {
    if (atomic_load_explicit(&ever_attached, memory_order_relaxed))
        release(take_buffer(owner));
}

static bool detach(uint64_t owner, const char *name, void **address, MPI_Count *bytes) {
    attached *self = take_buffer(owner);
    *address = self ? self->address : NULL;
    *bytes = self ? (MPI_Count)self->bytes : 0;
    return flush_buffer(self, name, NULL);
}

static bool find_comm_owner(MPI_Comm handle, uint64_t *owner) {
    const communicator *comm = find_comm(handle);
    *owner = comm ? comm->id : 0;
    return comm;
}

static bool find_session_owner(MPI_Session handle, uint64_t *owner) {
    *owner = owner_of_session(handle);
    return object_find(handle, MPI_SESSION_NULL, MPI_ERR_SESSION, "session");
}

/* `found` sets `owner`, and the last arguments are the parameters that it uses, with `handle` among them. */
#define SIZED_FUNCTIONS(Attach, Detach, Count, handle, found, ...)                                           \
    API int Attach(__VA_ARGS__ void *address, Count bytes) {                                                 \
        uint64_t owner = 0;                                                                                  \
        return RESULT(handle, found && attach(owner, address, bytes));                                       \
    }                                                                                                        \
    API int Detach(__VA_ARGS__ void *address, Count *size) {                                                 \
        uint64_t owner = 0;                                                                                  \
        MPI_Count bytes = 0;                                                                                 \
        bool sent = found && detach(owner, __func__, address, &bytes);                                       \
        *size = (Count)bytes == bytes ? (Count)bytes : MPI_UNDEFINED;                                        \
        return RESULT(handle, sent);                                                                         \
    }
#define SCOPED_FUNCTIONS(Scope, find)                                                                        \
    SIZED_FUNCTIONS(Scope##_attach_buffer, Scope##_detach_buffer, int, scope, find(scope, &owner),           \
                    Scope scope, )                                                                           \
    SIZED_FUNCTIONS(Scope##_attach_buffer_c, Scope##_detach_buffer_c, MPI_Count, scope, find(scope, &owner), \
                    Scope scope, )                                                                           \
    API int Scope##_flush_buffer(Scope scope) {                                                              \
        uint64_t owner;                                                                                      \
        return RESULT(scope, find(scope, &owner) && flush_buffer(buffer_of(owner), __func__, NULL));         \
    }                                                                                                        \
    API int Scope##_iflush_buffer(Scope scope, MPI_Request *handle) {                                        \
        uint64_t owner;                                                                                      \
        return RESULT(scope, find(scope, &owner) && flush_buffer(buffer_of(owner), __func__, handle));       \
    }

SIZED_FUNCTIONS(MPI_Buffer_attach, MPI_Buffer_detach, int, NO_HANDLE, true, )
SIZED_FUNCTIONS(MPI_Buffer_attach_c, MPI_Buffer_detach_c, MPI_Count, NO_HANDLE, true, )
SCOPED_FUNCTIONS(MPI_Comm, find_comm_owner)
SCOPED_FUNCTIONS(MPI_Session, find_session_owner)

API int MPI_Buffer_flush(void) {
    return RESULT(NO_HANDLE, flush_buffer(buffer_of(0), __func__, NULL));
}

API int MPI_Buffer_iflush(MPI_Request *handle) {
    return RESULT(NO_HANDLE, flush_buffer(buffer_of(0), __func__, handle));
}
