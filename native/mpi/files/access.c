/* The calls that read and write (MPI 4.1, section 14.4).
 *
 * A nonblocking or split call does its work before it returns. A nonblocking collective does so as an
 * independent call, since it must not wait for the other ranks. */
#include "mpi/files/access.h"
#include "mpi/requests/request.h"

typedef struct {
    const char *name;
    bool writing, collective;
    enum { EXPLICIT, INDIVIDUAL, SHARED } start;
    MPI_Offset etypes; /* the explicit offset */
    const void *address;
    MPI_Count count;
    MPI_Datatype type;
} access_call;

/* Describes the program's buffer as `user`, and the same data in the file's representation as `self->data`.
 */
static bool open_data(file_access *self, const access_call *call, buffer *user) {
    const file *owner = self->file;
    if (call->writing ? !check_writable(owner)
                      : owner->mode & MPI_MODE_WRONLY &&
                            !fail(MPI_ERR_ACCESS, "%s was opened with MPI_MODE_WRONLY", owner->path))
        return false;
    if ((call->start != SHARED && !check_seekable(owner)) ||
        !open_buffer(user, call->address, call->count, call->type))
        return false;
    self->data = *user;
    if (owner->view.external) {
        MPI_Count bytes = user->count * user->type->external_size;
        if (!reserve(&self->converted, (size_t)bytes))
            return false;
        self->data = (buffer){self->converted.data, bytes, find_type(MPI_BYTE), (size_t)bytes};
        if (call->writing)
            move_external(user, 0, user->bytes, self->converted.data, false);
    }
    if (self->data.bytes % (size_t)owner->view.unit)
        return fail(MPI_ERR_IO, "%zu bytes are not a whole number of etypes of %lld", self->data.bytes,
                    owner->view.unit);
    if (!owner->view.layout->size && call->writing && self->data.bytes)
        return fail(MPI_ERR_IO, "the filetype is empty, so the view has no room for %zu bytes",
                    self->data.bytes);
    self->data.bytes = owner->view.layout->size ? self->data.bytes : 0;
    return true;
}

/* The ranks' data follows the shared file pointer in rank order. */
static bool take_turn(file_access *self, bool valid) {
    file *owner = self->file;
    int rank = owner->comm->rank;
    if (!share_report(owner, self->name, valid, (report){.values = {(MPI_Offset)self->data.bytes}}))
        return false;
    size_t before = 0, total = 0;
    for (int other = 0; other < owner->comm->local.size; other++) {
        before = other == rank ? total : before;
        total += (size_t)owner->reports[other].values[0];
    }
    if (rank == 0)
        advance_shared(owner, total, &self->position);
    if (!broadcast_bytes(owner->comm, self->name, &self->position, sizeof self->position, 0))
        return false;
    self->position += (MPI_Offset)before;
    return true;
}

static bool find_start(file_access *self, const access_call *call) {
    if (call->start == INDIVIDUAL)
        self->position =
            atomic_fetch_add(&self->file->position, self->advanced = (MPI_Offset)self->data.bytes);
    if (call->start == EXPLICIT)
        return position_of(&self->file->view, call->etypes, &self->position);
    return call->start == INDIVIDUAL || call->collective ||
           advance_shared(self->file, self->data.bytes, &self->position);
}

static bool find_place(file_access *self) {
    return find_range(&self->file->view, self->position, self->data.bytes, &self->low, &self->high,
                      &self->ascending) &&
           (!self->writing || (size_t)(self->high - self->low) >= self->data.bytes ||
            fail(MPI_ERR_TYPE, "the filetype overlaps itself, so it cannot be written through"));
}

/* Gives how many bytes of the program's buffer were moved. A rank that is not `valid` only tells the others.
 */
static bool move_data(file *owner, const access_call *call, bool valid, size_t *bytes) {
    file_access self = {.file = owner, .name = call->name, .writing = call->writing};
    buffer user = {0};
    valid = valid && open_data(&self, call, &user);
    bool moved = call->start != SHARED || !call->collective || take_turn(&self, valid);
    if (moved) {
        valid = valid && find_start(&self, call) && find_place(&self);
        moved = call->collective ? move_together(&self, valid) : valid && move_alone(&self);
    }
    *bytes = moved ? self.data.bytes : 0;
    /* As in MPICH, the individual file pointer stops where the file ends. */
    if (self.advanced > (MPI_Offset)*bytes)
        owner->position -= self.advanced - (MPI_Offset)*bytes;
    if (moved && owner->view.external) {
        *bytes = native_bytes(user.type, *bytes);
        if (!call->writing)
            move_external(&user, 0, *bytes, self.converted.data, true);
    }
    free_access(&self);
    return moved;
}

static void report_bytes(MPI_Status *status, size_t bytes) {
    if (!wanted(status))
        return;
    clear_status(status, MPI_ANY_SOURCE);
    set_status_bytes(status, (MPI_Count)bytes, false);
}

static bool blocking(file *self, const access_call *call, MPI_Status *status) {
    size_t bytes = 0;
    bool moved = self && move_data(self, call, true, &bytes);
    report_bytes(status, bytes);
    return moved;
}

static bool nonblocking(file *self, const access_call *call, MPI_Request *request) {
    MPI_Status status = {0};
    *request = MPI_REQUEST_NULL;
    return blocking(self, call, &status) && give_finished_request(&status, request);
}

static bool begin_split(file *self, const access_call *call) {
    if (!self)
        return false;
    bool idle =
        !self->split.name || fail(MPI_ERR_IO, "the %s on this file has not been ended", self->split.name);
    size_t bytes;
    if (!move_data(self, call, idle, &bytes))
        return false;
    self->split.name = call->name;
    self->split.bytes = bytes;
    return true;
}

static bool end_split(file *self, const char *beginning, MPI_Status *status) {
    if (!self)
        return false;
    if (!self->split.name || strcmp(self->split.name, beginning))
        return fail(MPI_ERR_IO, "no %s is under way on this file", beginning);
    self->split.name = NULL;
    report_bytes(status, self->split.bytes);
    return true;
}

/* The exported functions. Those that start at an EXPLICIT offset have it as one more parameter. */

#define OFFSET_EXPLICIT MPI_Offset etypes,
#define OFFSET_INDIVIDUAL
#define OFFSET_SHARED
#define ETYPES_EXPLICIT etypes
#define ETYPES_INDIVIDUAL 0
#define ETYPES_SHARED 0
#define DATA_read void
#define DATA_write const void
#define WRITING_read false
#define WRITING_write true

#define PARAMETERS(verb, start, Count)                                                                       \
    MPI_File handle, OFFSET_##start DATA_##verb *address, Count count, MPI_Datatype type
#define CALL(name, verb, start, collective)                                                                  \
    find_file(handle), &(access_call) {                                                                      \
        #name, WRITING_##verb, collective, start, ETYPES_##start, address, count, type                       \
    }

#define BLOCKING(name, suffix, Count, verb, start, collective)                                               \
    API int name##suffix(PARAMETERS(verb, start, Count), MPI_Status *status) {                               \
        return FILE_RESULT(blocking(CALL(name, verb, start, collective), status));                           \
    }
#define NONBLOCKING(name, suffix, Count, verb, start)                                                        \
    API int name##suffix(PARAMETERS(verb, start, Count), MPI_Request *request) {                             \
        return FILE_RESULT(nonblocking(CALL(name, verb, start, false), request));                            \
    }
#define BEGIN(name, suffix, Count, verb, start)                                                              \
    API int name##suffix(PARAMETERS(verb, start, Count)) {                                                   \
        return FILE_RESULT(begin_split(CALL(name, verb, start, true)));                                      \
    }
#define BOTH_FORMS(FORM, name, ...) FORM(name, , int, __VA_ARGS__) FORM(name, _c, MPI_Count, __VA_ARGS__)

#define FAMILY(verb, start, alone, together)                                                                 \
    BOTH_FORMS(BLOCKING, MPI_File_##verb##alone, verb, start, false)                                         \
    BOTH_FORMS(BLOCKING, MPI_File_##verb##together, verb, start, true)                                       \
    BOTH_FORMS(NONBLOCKING, MPI_File_i##verb##alone, verb, start)                                            \
    BOTH_FORMS(BEGIN, MPI_File_##verb##together##_begin, verb, start)                                        \
    API int MPI_File_##verb##together##_end(MPI_File handle, UNUSED DATA_##verb *address,                    \
                                            MPI_Status *status) {                                            \
        return FILE_RESULT(end_split(find_file(handle), "MPI_File_" #verb #together "_begin", status));      \
    }
#define FAMILIES(verb)                                                                                       \
    FAMILY(verb, EXPLICIT, _at, _at_all)                                                                     \
    FAMILY(verb, INDIVIDUAL, , _all)                                                                         \
    FAMILY(verb, SHARED, _shared, _ordered)                                                                  \
    BOTH_FORMS(NONBLOCKING, MPI_File_i##verb##_at_all, verb, EXPLICIT)                                       \
    BOTH_FORMS(NONBLOCKING, MPI_File_i##verb##_all, verb, INDIVIDUAL)

FAMILIES(read)
FAMILIES(write)
